//! A real standby is promoted, or the database turns out to be another one.

use anyhow::Result;
use testkit::{Postgres, wait_until};

use crate::fixture::{Outbox, Source, postroom};
use crate::gaps::refusal;

in_both_modes!(
    a_running_relay_follows_a_promotion_through_a_url_of_several_hosts,
    exactly_once_holds_across_a_fork_and_skips_nothing_after_it,
);

/// An outbox whose relays are given both servers, the standby first.
async fn outbox_on(primary: &Postgres, source: Source) -> Result<(Outbox, Postgres)> {
    let mut outbox = Outbox::on(primary, source).await?;
    let standby = primary.standby(&outbox.database).await?;
    outbox.url = outbox.url.replace('@', &format!("@127.0.0.1:{},", standby.port()));
    Ok((outbox, standby))
}

async fn promote(standby: &Postgres, outbox: &mut Outbox) -> Result<()> {
    standby.promote().await?;
    outbox.database = standby.database(outbox.database.name());
    Ok(())
}

async fn a_running_relay_follows_a_promotion_through_a_url_of_several_hosts(
    source: Source,
) -> Result<()> {
    let primary = Postgres::private().await?;
    let (mut outbox, standby) = outbox_on(&primary, source).await?;
    let relay = outbox.run().start().await?;
    outbox.write(200).await?;
    standby.wait_until_level_with(&primary).await?;
    primary.crash().await?;
    promote(&standby, &mut outbox).await?;
    outbox.write(200).await?;
    relay.wait_for_log("was promoted or restored").await?;
    outbox.ledger.check(&outbox.finish(relay).await?).map(drop)
}

#[tokio::test]
async fn a_route_that_keeps_its_rows_refuses_a_promoted_standby_without_its_slot() -> Result<()> {
    let primary = Postgres::private().await?;
    let (mut outbox, standby) = outbox_on(&primary, Source::Tail).await?;
    outbox.once().args("--on-sent keep").succeeds().await?;
    outbox.write(5).await?;
    standby.wait_until_level_with(&primary).await?;
    primary.crash().await?;
    promote(&standby, &mut outbox).await?;
    refusal(&outbox, "gone after a failover").await.map(drop)
}

/// Only the slot can tell such a route what it hasn't sent.
#[tokio::test]
async fn with_failover_slots_a_route_that_keeps_its_rows_resumes() -> Result<()> {
    let primary = Postgres::with_failover_slots().await?;
    let (mut outbox, standby) = outbox_on(&primary, Source::Tail).await?;
    let relay = outbox.run().args("--on-sent keep").start().await?;
    let copy = standby.database(outbox.database.name());
    copy.execute("ALTER SYSTEM SET sync_replication_slots = on").await?;
    copy.execute("SELECT pg_reload_conf()").await?;
    // The copy is kept only once the slot has moved past the point where the standby made it.
    wait_until("the standby has the slot", async || {
        outbox.write(1).await?;
        outbox.database.execute("SELECT pg_log_standby_snapshot()").await?;
        Ok(copy.count("pg_replication_slots WHERE synced AND NOT temporary").await? == 1)
    })
    .await?;
    let mut records = relay.terminate().await?.records()?;

    outbox.write(20).await?;
    standby.wait_until_level_with(&primary).await?;
    primary.crash().await?;
    promote(&standby, &mut outbox).await?;
    outbox.write(20).await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check(&records).map(drop)
}

/// The old primary goes on far past the fork, so the new one writes events at positions, and with
/// sequence numbers, that the route has sent already.
async fn exactly_once_holds_across_a_fork_and_skips_nothing_after_it(source: Source) -> Result<()> {
    let primary = Postgres::private().await?;
    let (mut outbox, standby) = outbox_on(&primary, source).await?;
    let kafka = outbox.kafka().await?;
    let once = outbox.run_to(&kafka.url()).args("--exactly-once --once");
    outbox.write(10).await?;
    once.succeeds().await?;
    standby.wait_until_level_with(&primary).await?;
    standby.stop().await?;
    outbox.write(500).await?;
    once.succeeds().await?;

    primary.crash().await?;
    standby.start().await?;
    promote(&standby, &mut outbox).await?;
    let relay = outbox.run_to(&kafka.url()).args("--exactly-once").start().await?;
    outbox.write(10).await?;
    outbox.finish(relay).await?;
    outbox.ledger.check_exactly_once(&kafka.read(&outbox.topic()).await?)
}

#[tokio::test]
async fn a_dump_restored_into_another_cluster_is_noticed() -> Result<()> {
    let (old, new) = (Postgres::shared().await?, Postgres::private().await?);
    let outbox = Outbox::new(Source::Tail).await?;
    outbox.once().args("--on-sent keep").succeeds().await?;
    let copy = new.create_database_named(outbox.database.name()).await?;
    new.psql(&copy, &old.dump(&outbox.database).await?).await?;

    let copy = Outbox::in_database(copy, Source::Tail);
    let flag = refusal(&copy, "not the cluster").await?;
    let exit = copy.once().args(&flag).succeeds().await?;
    assert!(exit.stderr.contains("another cluster"));
    Ok(())
}

#[tokio::test]
async fn a_running_relay_refuses_a_database_that_has_never_heard_of_it() -> Result<()> {
    let (first, second) = (Postgres::private().await?, Postgres::shared().await?);
    let outbox = Outbox::on(&first, Source::Poll).await?;
    let stranger = second.create_database_named(outbox.database.name()).await?;
    postroom("init").arg(stranger.url()).succeeds().await?;
    let both = stranger.url().replace('@', &format!("@127.0.0.1:{},", first.port()));
    let relay = postroom("run --to stdout").flag("--from", both).start().await?;
    first.crash().await?;
    relay.exits(1).await?.explains(&["no longer have a record of route"])
}
