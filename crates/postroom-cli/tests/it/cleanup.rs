//! Retention of an outbox's sent rows, and of an inbox's processed ones.

use anyhow::Result;
use testkit::{Postgres, insert_sql};

use crate::fixture::{BARE_COLUMNS, LONG_AGO, Outbox, SMALL_LIMIT, Source, postroom};

from_every_source!(
    old_sent_rows_go_and_parked_ones_stay,
    a_mass_expiry_holds_up_neither_writers_nor_delivery,
);

on_every_database!(
    unsent_rows_stay_however_old,
    an_adopted_table_is_purged_only_on_request,
    a_run_without_the_flag_keeps_what_the_route_kept,
    an_inbox_forgets_only_its_consumers_old_processed_rows,
);

async fn old_sent_rows_go_and_parked_ones_stay(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let once = outbox.once().args(SMALL_LIMIT);
    outbox.write(10).await?;
    outbox.commit_a_poison_event().await?;
    outbox.age_rows().await?;
    let mut records = once.exits(3).await?.records()?;
    assert_eq!(outbox.row_count().await?, 13);

    outbox.age_rows().await?;
    outbox.write(3).await?;
    records.extend(once.exits(3).await?.records()?);
    assert_eq!(outbox.row_count().await?, 2 + 3);

    outbox.command("parked retry --all").succeeds().await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn a_mass_expiry_holds_up_neither_writers_nor_delivery(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    // More than one round of the purge.
    let expired = format!(
        "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, created_at, published_at)
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 150)
         SELECT 'old', 'old', 'old', {LONG_AGO}, {LONG_AGO} FROM n a, n b"
    );
    outbox.database.execute(&expired).await?;
    let mut writers = outbox.start_writers().await?;
    writers.wait_for_more(10).await?;
    let relay = outbox.run().start().await?;
    relay.wait_for_log("deleted 22500 sent rows").await?;
    let ledger = writers.finish().await?;
    assert_eq!(outbox.row_count().await?, ledger.len());
    ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn rows_are_deleted_in_small_batches_and_a_locked_one_holds_up_no_delivery() -> Result<()> {
    let cluster = Postgres::private().await?;
    let mut outbox = Outbox::on(&cluster, Source::Poll).await?;
    outbox.write(2500).await?;
    let mut records = outbox.drain().await?;
    outbox.age_rows().await?;
    let mut session = outbox.database.session().await?;
    session.execute("BEGIN; SELECT FROM outbox WHERE seq = 1500 FOR UPDATE").await?;

    let relay = outbox.run().args("--retention 2s").start().await?;
    relay.wait_for_log("cleanup of the outbox").await?;
    assert_eq!(outbox.row_count().await?, 1500);
    outbox.write(5).await?;
    relay.wait_for_records(5).await?;
    session.execute("COMMIT").await?;
    outbox.wait_for_row_count(&relay, 0).await?;
    records.extend(relay.terminate().await?.records()?);
    outbox.ledger.check_exactly_once(&records)
}

async fn unsent_rows_stay_however_old(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(10).await?;
    let mut records = outbox.drain().await?;
    outbox.write(10).await?;
    outbox.age_rows().await?;

    let nowhere = format!("kafka://127.0.0.1:{}", testkit::free_port()?);
    let relay = outbox.run_to(&nowhere).args("--take-over --retention 1s").start().await?;
    relay.wait_for_log("deleted 10 sent rows").await?;
    relay.kill().await?;
    assert_eq!(outbox.unsent().await?, 10);
    records.extend(outbox.once().arg("--take-over").succeeds().await?.records()?);
    outbox.ledger.check_exactly_once(&records)
}

async fn an_adopted_table_is_purged_only_on_request(source: Source) -> Result<()> {
    let columns = format!(
        "{BARE_COLUMNS}, status text DEFAULT 'NEW', created_at timestamptz DEFAULT {LONG_AGO}"
    );
    let mut outbox = Outbox::existing(source, &columns).await?;
    let foreign = insert_sql("outbox", &[outbox.row("foreign")]);
    outbox.database.execute(&format!("{foreign}; UPDATE outbox SET status = 'FAILED'")).await?;
    outbox.write(1200).await?;
    assert_eq!(outbox.drain().await?.len(), 1200);
    assert_eq!(outbox.row_count().await?, 1201);

    outbox.once().args("--retention 30d").succeeds().await?;
    assert_eq!(outbox.database.column("SELECT status FROM outbox").await?, ["FAILED"]);
    Ok(())
}

async fn a_run_without_the_flag_keeps_what_the_route_kept(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(5).await?;
    outbox.drain().await?;
    outbox.age_rows().await?;
    for flags in ["--retention off", "", "--retention 40y", ""] {
        outbox.once().args(flags).succeeds().await?;
        assert_eq!(outbox.row_count().await?, 5);
    }
    outbox.once().args("--retention 7d").succeeds().await?;
    assert_eq!(outbox.row_count().await?, 0);
    Ok(())
}

#[tokio::test]
async fn unmarked_rows_are_deleted_only_once_the_slot_has_passed_them() -> Result<()> {
    let columns = format!("{BARE_COLUMNS}, created_at timestamptz DEFAULT {LONG_AGO}");
    let mut outbox = Outbox::existing(Source::Tail, &columns).await?;
    outbox.drain().await?;
    outbox.commit(&outbox.large_rows(500)).await?;

    // Nobody reads its stdout, so most rows are old and undelivered.
    let (relay, mut pipe) = outbox.run().args("--retention 1s").spawn_piped()?;
    relay.wait_for_log("leaves its rows unmarked and is behind").await?;
    assert_eq!(outbox.row_count().await?, 500);
    let mut records = pipe.read(500).await?;
    outbox.wait_for_row_count(&relay, 0).await?;
    relay.terminate().await?;

    outbox.write(5).await?;
    records.extend(outbox.once().args("--retention 1s").succeeds().await?.records()?);
    assert_eq!(outbox.row_count().await?, 0);
    outbox.ledger.check_exactly_once(&records)
}

async fn an_inbox_forgets_only_its_consumers_old_processed_rows(source: Source) -> Result<()> {
    let (outbox, kitchen) = (Outbox::new(Source::Sqlite).await?, source.database().await?);
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    let rows = format!(
        "INSERT INTO inbox (consumer, event_id, received_at, processed_at) VALUES
         ('cook', 'expired', {LONG_AGO}, {LONG_AGO}), ('cook', 'recent', {LONG_AGO}, CURRENT_TIMESTAMP),
         ('cook', 'unprocessed', {LONG_AGO}, NULL), ('waiter', 'foreign', {LONG_AGO}, {LONG_AGO})"
    );
    kitchen.execute(&rows).await?;
    let once = outbox.run_to(kitchen.url()).args("--once --consumer cook");
    once.succeeds().await?;
    assert_eq!(kitchen.count("inbox").await?, 4);

    once.args("--inbox-retention 30d").succeeds().await?;
    let left = kitchen.column("SELECT event_id FROM inbox ORDER BY event_id").await?;
    assert_eq!(left, ["foreign", "recent", "unprocessed"]);
    Ok(())
}

#[tokio::test]
async fn a_route_that_takes_over_keeps_what_the_last_one_kept() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.write(3).await?;
    outbox.once().args("--retention off").succeeds().await?;
    outbox.age_rows().await?;
    for flags in ["--name heir --take-over", "--name heir"] {
        outbox.once().args(flags).succeeds().await?;
        assert_eq!(outbox.row_count().await?, 3);
    }
    Ok(())
}

#[tokio::test]
async fn a_retention_is_remembered_from_a_relay_that_does_no_cleanup() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let first = outbox.run().args("--lanes 2").start().await?;
    let second = outbox.run().args("--retention off").start().await?;
    outbox.write(3).await?;
    outbox.wait_until_sent(&first).await?;
    second.terminate().await?;
    first.terminate().await?;
    outbox.age_rows().await?;
    outbox.drain().await?;
    assert_eq!(outbox.row_count().await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_relay_stops_purging_once_another_has_recorded_that_rows_are_kept() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let relay = outbox.run().args("--retention 1s").start().await?;
    outbox.database.execute("UPDATE postroom_routes SET retention = 'off'").await?;
    outbox.write(3).await?;
    let expired = "outbox WHERE published_at < now() - interval '5 s'";
    relay
        .wait_until("they have expired", async || Ok(outbox.database.count(expired).await? == 3))
        .await
}

#[tokio::test]
async fn a_retention_that_cannot_work_is_refused() -> Result<()> {
    let mut outbox =
        Outbox::existing(Source::Poll, &format!("{BARE_COLUMNS}, sent boolean")).await?;
    outbox.write(1).await?;
    outbox.once().args("--retention 1d").exits(1).await?.explains(&["created_at"])?;
    outbox.once().args("--retention 7").exits(2).await?.explains(&["30d"])?;
    outbox.once().args("--inbox-retention 1d").exits(2).await?.explains(&["--retention"])?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}
