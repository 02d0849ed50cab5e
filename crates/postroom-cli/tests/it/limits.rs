//! The largest event, and the memory that a relay needs.

use anyhow::Result;
use testkit::{Row, insert_sql};

use crate::fixture::{Outbox, SMALL_LIMIT, Source, ledger_of};

from_every_source!(
    a_payload_over_the_limit_is_parked_by_reference_to_its_row,
    memory_does_not_grow_with_a_transaction,
);

/// Well above the limit in docs/guarantees.md, to leave room for the allocator and the sink's copy.
const MEMORY_BUDGET_BYTES: usize = 64 << 20;

async fn a_payload_over_the_limit_is_parked_by_reference_to_its_row(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let once = outbox.once().args("--on-sent delete");
    let mut records = Vec::new();
    // When tailing, the first comes from the table and the second from the WAL.
    for _ in 0..2 {
        let [poison, behind, other] = outbox.commit_a_poison_event().await?;
        let passed = once.clone().args(SMALL_LIMIT).exits(3).await?.records()?;
        ledger_of([&other]).check_exactly_once(&passed)?;
        let kept = outbox.database.column("SELECT id FROM outbox ORDER BY seq").await?;
        assert_eq!(kept, [poison.id, behind.id]);
        assert_eq!(outbox.database.count("postroom_parked WHERE record_value IS NULL").await?, 1);

        outbox.command("parked retry --all").succeeds().await?;
        records.extend(passed.into_iter().chain(once.succeeds().await?.records()?));
        assert_eq!(outbox.row_count().await? + outbox.parked().await?, 0);
    }
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_payload_over_the_limit_that_has_no_row_stops_the_route() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    let rows = [outbox.row("1").with_size(200_000), outbox.row("1")];
    outbox
        .database
        .execute(&format!("{}; DELETE FROM outbox", insert_sql("outbox", &rows)))
        .await?;
    outbox.ledger.commit(&rows);

    outbox.once().args(SMALL_LIMIT).exits(1).await?.explains(&[&rows[0].id, "--max-event-size"])?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

async fn memory_does_not_grow_with_a_transaction(source: Source) -> Result<()> {
    const EVENT_BYTES: usize = 32 << 10;
    let mut outbox = Outbox::new(source).await?;
    let (relay, mut pipe) = outbox.run().spawn_piped()?;
    outbox.write(1).await?;
    pipe.read(1).await?;
    // Most of this is the code of a debug build.
    let idle_bytes = relay.peak_memory_bytes()?;

    let rows = outbox.rows(2 * MEMORY_BUDGET_BYTES / EVENT_BYTES);
    let payload = format!("\"{}\"", "x".repeat(EVENT_BYTES));
    let insert = insert_sql("staged", &rows);
    let columns = "id, aggregate_type, aggregate_id, event_type";
    let stage = format!("CREATE TABLE staged AS SELECT {columns}, payload FROM outbox WHERE 1 = 0");
    let copy = format!(
        "INSERT INTO outbox ({columns}, payload) SELECT {columns}, '{payload}' FROM staged"
    );
    outbox.database.execute(&format!("{stage}; {insert}; {copy}")).await?;

    let records = pipe.read(rows.len()).await?;
    let grown_bytes = relay.peak_memory_bytes()? - idle_bytes;
    assert!(grown_bytes < MEMORY_BUDGET_BYTES, "memory grew by {grown_bytes} bytes");
    let rows: Vec<_> =
        rows.into_iter().map(|row| Row { payload: payload.clone(), ..row }).collect();
    ledger_of(&rows).check_exactly_once(&records)
}

#[tokio::test]
async fn memory_does_not_grow_with_the_number_of_rows_in_a_transaction() -> Result<()> {
    const STEP: usize = 25_000;
    const STEPS: usize = 18;
    // The peak climbs by up to 15 MB over these, at no fixed step, and far more slowly afterwards.
    const WARM_UP_STEPS: usize = 12;
    // Its own, since so much WAL would slow down every other test's slot.
    let cluster = testkit::Postgres::private().await?;
    let outbox = Outbox::on(&cluster, Source::Tail).await?;
    outbox.drain().await?;
    let insert = format!(
        "INSERT INTO outbox (aggregate_type, aggregate_id, event_type)
         SELECT 'a', n, 'e' FROM generate_series(1, {}) n",
        STEP * STEPS
    );
    outbox.database.execute(&insert).await?;
    let (relay, mut pipe) = outbox.run().spawn_piped()?;
    let mut peaks = Vec::new();
    for _ in 0..STEPS {
        pipe.read(STEP).await?;
        peaks.push(relay.peak_memory_bytes()?);
    }
    assert!(peaks[STEPS - 1].saturating_sub(peaks[WARM_UP_STEPS - 1]) < 8 << 20, "{peaks:?}");
    Ok(())
}

#[tokio::test]
async fn an_oversized_row_that_is_decoded_before_it_is_visible_is_parked() -> Result<()> {
    let settings = &["synchronous_standby_names = 'absent'", "synchronous_commit = local"];
    let cluster = testkit::Postgres::with(testkit::PostgresOptions { settings, tls: None }).await?;
    let outbox = Outbox::on(&cluster, Source::Tail).await?;
    let relay = outbox.run().args(SMALL_LIMIT).start().await?;
    let insert = testkit::insert_sql("outbox", &[outbox.row("key").with_size(200_000)]);
    let insert = format!("SET synchronous_commit = on; {insert}");
    let release_after_a_miss = async {
        let waiting = "pg_stat_activity WHERE query LIKE 'SELECT pg_current_snapshot%'";
        relay
            .wait_until("it waits for the row", async || {
                Ok(outbox.database.count(waiting).await? > 0)
            })
            .await?;
        let release =
            "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        outbox.database.execute(release).await
    };
    tokio::try_join!(outbox.database.execute(&insert), release_after_a_miss)?;
    relay.wait_until("it is parked", async || Ok(outbox.parked().await? == 1)).await
}
