//! Several relays on one route: standing by, taking over, and sharing lanes.

use anyhow::Result;
use testkit::{PgBouncer, Postgres, Postroom, Relay};

use crate::fixture::{Outbox, Source};

from_every_source!(a_standby_takes_over_from_a_stopped_leader_and_from_a_killed_one);
also_from_a_binlog!(a_standby_takes_over_from_a_stopped_leader_and_from_a_killed_one);
in_both_modes!(a_frozen_leader_that_wakes_causes_repeats_at_worst);
on_every_database!(lanes_are_shared_out_as_relays_come_and_go);

async fn standby(run: &Postroom) -> Result<Relay> {
    let relay = run.spawn()?;
    relay.wait_for_log("standing by").await?;
    Ok(relay)
}

/// How many lanes each relay holds, the fewest first.
async fn shares(outbox: &Outbox) -> Result<String> {
    let sql =
        "SELECT count(*) FROM postroom_leases WHERE holder IS NOT NULL GROUP BY holder ORDER BY 1";
    Ok(outbox.database.column(sql).await?.join(" "))
}

async fn a_standby_takes_over_from_a_stopped_leader_and_from_a_killed_one(
    source: Source,
) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let (kafka, mut writers) = (outbox.kafka().await?, outbox.start_writers().await?);
    let run = outbox.run_to(&kafka.url());
    let mut leader = run.start().await?;
    for is_killed in [false, true] {
        let next = standby(&run).await?;
        outbox.wait_for_progress(&leader).await?;
        assert!(!next.log().contains("relaying"));
        drop(if is_killed { leader.kill().await? } else { leader.terminate().await? });
        next.wait_for_log("relaying").await?;
        writers.wait_for_more(20).await?;
        leader = next;
    }
    let ledger = writers.finish().await?;
    outbox.finish(leader).await?;
    ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

async fn a_frozen_leader_that_wakes_causes_repeats_at_worst(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let (kafka, mut writers) = (outbox.kafka().await?, outbox.start_writers().await?);
    let run = outbox.run_to(&kafka.url());
    let (frozen, next) = (run.start().await?, standby(&run).await?);
    outbox.wait_for_progress(&frozen).await?;
    frozen.freeze()?;
    next.wait_for_log("relaying").await?;
    outbox.wait_for_progress(&next).await?;
    frozen.thaw()?;
    frozen.wait_for_log("standing by").await?;
    writers.wait_for_more(20).await?;
    let ledger = writers.finish().await?;
    outbox.finish(next).await?;
    frozen.terminate().await?;
    ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

#[tokio::test]
async fn behind_pgbouncer_there_is_one_leader() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let pooler = PgBouncer::start(Postgres::shared().await?).await?;
    outbox.url = pooler.url(&outbox.database);
    let (leader, other) = (outbox.run().start().await?, standby(&outbox.run()).await?);
    outbox.write(50).await?;
    outbox.wait_until_sent(&leader).await?;
    assert!(other.terminate().await?.stdout.is_empty());
    outbox.ledger.check_exactly_once(&leader.terminate().await?.records()?)
}

async fn lanes_are_shared_out_as_relays_come_and_go(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let (kafka, mut writers) = (outbox.kafka().await?, outbox.start_writers().await?);
    let run = outbox.run_to(&kafka.url());
    let first = run.clone().args("--lanes 6").start().await?;
    let wait_for = async |wanted: &str| {
        first.wait_until(wanted, async || Ok(shares(&outbox).await? == wanted)).await
    };
    wait_for("6").await?;
    // These are not told the number, which is stored.
    let (second, third) = (run.start().await?, run.start().await?);
    wait_for("2 2 2").await?;
    writers.wait_for_more(200).await?;
    third.kill().await?;
    wait_for("3 3").await?;
    writers.wait_for_more(100).await?;
    let log = second.terminate().await?.stderr;
    assert!(!log.contains("events delivered: 0"), "every relay publishes: {log}");
    wait_for("6").await?;

    let ledger = writers.finish().await?;
    outbox.finish(first).await?;
    ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

#[tokio::test]
async fn three_relays_keep_keys_in_order_while_sends_fail() -> Result<()> {
    let outbox = Outbox::new(Source::Poll).await?;
    let (kafka, mut writers) = (outbox.kafka().await?, outbox.start_writers().await?);
    let link = kafka.behind_proxy().await?;
    let run = outbox.run_to(&link.url()).args("--lanes 3");
    let [first, others @ ..] = [run.start().await?, run.start().await?, run.start().await?];
    for _ in 0..8 {
        outbox.wait_for_progress(&first).await?;
        link.proxy.withhold_replies();
        writers.wait_for_more(fastrand::usize(1..40)).await?;
        link.proxy.cut();
        link.proxy.heal();
    }
    let ledger = writers.finish().await?;
    outbox.finish(first).await?;
    drop(others);
    ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

#[tokio::test]
async fn relays_cannot_disagree_on_the_number_of_lanes() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let running = outbox.run().args("--lanes 4").start().await?;
    outbox.run().args("--lanes 2").exits(1).await?.explains(&["4 lanes, not 2"])?;
    running.terminate().await?;

    outbox.write(20).await?;
    let records = outbox.once().args("--lanes 2").succeeds().await?.records()?;
    assert_eq!(outbox.database.count("postroom_leases").await?, 2);
    outbox.ledger.check_exactly_once(&records)
}
