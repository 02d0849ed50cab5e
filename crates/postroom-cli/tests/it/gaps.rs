//! Slots that no longer hold everything: recovery from the table, or a stop that names the gap.

use anyhow::{Context, Result};
use testkit::{Postgres, PostgresOptions, Record};

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

const ADVANCE: &str = "SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())
                       FROM pg_replication_slots WHERE database = current_database()";
const DROP: &str = "SELECT pg_drop_replication_slot(slot_name)
                    FROM pg_replication_slots WHERE database = current_database()";

/// What happens before the missed events, what after, and how the gap is named.
const HARMS: [(&str, &str, &str); 5] = [
    ("SELECT", DROP, "is gone"),
    ("SELECT", ADVANCE, "by someone else"),
    (
        "ALTER PUBLICATION postroom_outbox DROP TABLE outbox",
        "ALTER PUBLICATION postroom_outbox ADD TABLE outbox",
        "not fully published",
    ),
    (
        "ALTER PUBLICATION postroom_outbox SET (publish = '')",
        "ALTER PUBLICATION postroom_outbox SET (publish = 'insert')",
        "not fully published",
    ),
    ("DROP PUBLICATION postroom_outbox", "SELECT", "not fully published"),
];

/// Expects the route to stop at a gap, and returns the flag that it gives for accepting it.
pub(crate) async fn refusal(outbox: &Outbox, cause: &str) -> Result<String> {
    let exit = outbox.once().exits(1).await?;
    exit.explains(&[cause, "may be missing"])?;
    let position = exit.stderr.split_once("--accept-gap ").context("no flag is given")?.1;
    Ok(format!("--accept-gap {}", position.split(';').next().unwrap_or_default()))
}

async fn once_with(outbox: &Outbox, flags: &str) -> Result<Vec<Record>> {
    outbox.once().args(flags).succeeds().await?.records()
}

#[tokio::test]
async fn a_route_that_marks_its_rows_recovers_from_the_table() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let mut records = outbox.drain().await?;
    for (before, after, cause) in HARMS {
        outbox.database.execute(before).await?;
        outbox.write(5).await?;
        outbox.database.execute(after).await?;
        let exit = outbox.once().succeeds().await?;
        assert!(exit.stderr.contains(cause) && exit.stderr.contains("recovering from the table"));
        records.extend(exit.records()?);
    }
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_route_that_keeps_its_rows_stops_until_that_very_gap_is_accepted() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    let mut records = outbox.drain().await?;
    let mut earlier_flag = String::new();
    for (before, after, cause) in HARMS {
        outbox.database.execute(before).await?;
        outbox.database.execute(&testkit::insert_sql("outbox", &outbox.rows(3))).await?;
        outbox.database.execute(after).await?;
        outbox.once().args(&earlier_flag).exits(1).await?;
        earlier_flag = refusal(&outbox, cause).await?;
        assert!(once_with(&outbox, &earlier_flag).await?.is_empty());
        outbox.write(3).await?;
        records.extend(outbox.drain().await?);
    }
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn accepting_a_gap_keeps_what_the_slot_still_holds() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    outbox.drain().await?;
    let (leave, rejoin, cause) = HARMS[2];
    for statement in [leave, rejoin] {
        outbox.database.execute(statement).await?;
    }
    outbox.write(3).await?;
    let flag = refusal(&outbox, cause).await?;
    outbox.ledger.check_exactly_once(&once_with(&outbox, &flag).await?)
}

#[tokio::test]
async fn accepting_a_gap_with_start_all_sends_the_table_again() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    outbox.drain().await?;
    outbox.write(5).await?;
    outbox.database.execute(DROP).await?;
    let flags = refusal(&outbox, "is gone").await? + " --start all";
    outbox.ledger.check_exactly_once(&once_with(&outbox, &flags).await?)
}

#[tokio::test]
async fn a_slot_past_the_wal_cap_is_recovered_or_named() -> Result<()> {
    let settings = &["max_slot_wal_keep_size = 1MB"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let mut marking = Outbox::on(&cluster, Source::Tail).await?;
    let keeping = Outbox::on(&cluster, Source::Tail).await?;
    marking.drain().await?;
    once_with(&keeping, "--on-sent keep").await?;

    marking.write(5).await?;
    while marking.database.count("pg_replication_slots WHERE wal_status = 'lost'").await? < 2 {
        marking.database.execute("SELECT txid_current(), pg_switch_wal()").await?;
        marking.database.execute("CHECKPOINT").await?;
    }
    refusal(&keeping, "removed WAL").await?;
    marking.ledger.check_exactly_once(&marking.drain().await?)
}

#[tokio::test]
async fn a_slot_that_is_dropped_under_a_running_relay_is_replaced() -> Result<()> {
    let outbox = Outbox::new(Source::Tail).await?;
    let (relay, mut writers) = (outbox.run().start().await?, outbox.start_writers().await?);
    outbox.wait_for_progress(&relay).await?;
    let evict = format!(
        "SELECT pg_terminate_backend(active_pid, 5000) FROM pg_replication_slots
         WHERE database = current_database(); {DROP}"
    );
    let is_dropped = async || Ok(outbox.database.execute(&evict).await.is_ok());
    relay.wait_until("the slot is dropped", is_dropped).await?;
    relay.wait_for_log("recovering from the table").await?;
    writers.wait_for_more(50).await?;
    let ledger = writers.finish().await?;
    ledger.check(&outbox.finish(relay).await?).map(drop)
}

#[tokio::test]
async fn recovery_keeps_the_events_that_only_a_readable_slot_has() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    outbox.write_and_delete().await?;
    outbox.database.execute("ALTER PUBLICATION postroom_outbox OWNER TO certified").await?;
    outbox.ledger.check(&outbox.drain().await?).map(drop)
}

#[tokio::test]
async fn a_new_route_never_gets_the_slot_that_its_namesake_left_to_another() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    once_with(&outbox, "--name heir --take-over").await?;
    outbox.write_and_delete().await?;
    assert!(once_with(&outbox, "--on-sent keep").await?.is_empty());
    outbox.ledger.check_exactly_once(&once_with(&outbox, "--name heir").await?)
}

#[tokio::test]
async fn the_table_is_no_stand_in_once_the_application_has_deleted_an_unsent_row() -> Result<()> {
    for on_sent in ["mark", "delete"] {
        let mut outbox = Outbox::new(Source::Tail).await?;
        let relay = outbox.run().flag("--on-sent", on_sent).start().await?;
        outbox.write_and_delete().await?;
        relay.wait_for_records(1).await?;
        let mut records = outbox.finish(relay).await?;

        outbox.write(5).await?;
        outbox.database.execute(DROP).await?;
        refusal(&outbox, "is gone").await?;
        let flag = refusal(&outbox, "the application deletes rows").await?;
        records.extend(once_with(&outbox, &flag).await?);
        outbox.ledger.check_exactly_once(&records)?;
    }
    Ok(())
}
