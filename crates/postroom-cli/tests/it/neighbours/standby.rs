//! `synchronous_standby_names = '*'` matches any reader of a slot.

use anyhow::Result;
use testkit::{Postgres, insert_sql, wait_until};

use crate::fixture::{Outbox, Source};

#[tokio::test]
async fn the_relay_neither_releases_a_commit_nor_holds_one_up() -> Result<()> {
    let primary = Postgres::private().await?;
    let mut outbox = Outbox::on(&primary, Source::Tail).await?;
    let (database, keep) = (outbox.database.clone(), outbox.run().args("--on-sent keep"));
    let relay = keep.start().await?;
    outbox.write(1).await?;
    outbox.wait_until_confirmed(&relay).await?;
    database.execute("ALTER SYSTEM SET synchronous_standby_names = '*'").await?;
    database.execute("SELECT pg_reload_conf()").await?;
    // Commits wait from when the checkpointer has read the setting.
    database.execute("CHECKPOINT").await?;

    // With no standby, a commit has to wait, though the relay has sent its event and has said so.
    let rows = outbox.rows(1);
    let (writer, insert) = (database.clone(), insert_sql("outbox", &rows));
    let commit = tokio::spawn(async move { writer.execute(&insert).await });
    outbox.ledger.commit(&rows);
    relay.wait_for_records(2).await?;
    for _ in 0..2 {
        let end = database.value("SELECT pg_current_wal_flush_lsn()").await?;
        let told =
            format!("pg_stat_replication WHERE write_lsn >= '{end}' AND sync_state = 'async'");
        let has_told = async || Ok(database.count(&told).await? == 1);
        relay.wait_until("the server knows how far the relay is", has_told).await?;
    }
    assert!(!commit.is_finished(), "a commit that no standby has was acknowledged");

    let _standby = primary.standby(&database).await?;
    commit.await??;
    outbox.wait_until_confirmed(&relay).await?;

    // A commit needs the standby and not the relay, which connected first.
    relay.freeze()?;
    outbox.write(1).await?;
    relay.thaw()?;

    // A long transaction keeps the slot back only until the relay stops.
    let mut long = database.session().await?;
    long.execute("BEGIN; SELECT pg_current_xact_id()").await?;
    outbox.write(1).await?;
    relay.wait_for_records(4).await?;
    let mut records = relay.terminate().await?.records()?;
    long.execute("ROLLBACK").await?;
    let is_free = async || Ok(database.count("pg_replication_slots WHERE active").await? == 1);
    wait_until("only the standby reads", is_free).await?;
    records.extend(keep.arg("--once").succeeds().await?.records()?);
    outbox.ledger.check_exactly_once(&records)
}
