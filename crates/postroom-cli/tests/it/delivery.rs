//! The main job from every source: `run`, `--once`, `peek`, and stopping.

use anyhow::Result;
use testkit::insert_sql;

use crate::fixture::{Outbox, Source};

from_every_source!(
    once_delivers_what_was_committed_and_marks_it,
    once_ends_though_writers_go_on,
    a_backlog_of_many_batches_reaches_kafka,
    clean_stops_under_load_repeat_nothing,
    on_sent_delete_removes_delivered_rows,
    peek_shows_unsent_events_and_consumes_none,
    a_closed_stdout_settles_nothing_more,
);
also_from_a_binlog!(once_ends_though_writers_go_on);

async fn once_delivers_what_was_committed_and_marks_it(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let mut records = outbox.drain().await?;
    for _ in 0..2 {
        let rolled_back = insert_sql("outbox", &outbox.rows(3));
        outbox.database.execute(&format!("BEGIN; {rolled_back}; ROLLBACK")).await?;
        outbox.write(20).await?;
        records.extend(outbox.drain().await?);
        assert_eq!((outbox.sent().await?, outbox.unsent().await?), (outbox.ledger.len(), 0));
    }
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn once_ends_though_writers_go_on(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let mut writers = outbox.start_writers().await?;
    let mut records = Vec::new();
    for _ in 0..3 {
        writers.wait_for_more(30).await?;
        let committed_before = outbox.database.count("outbox").await?;
        records.extend(outbox.drain().await?);
        assert!(records.len() >= committed_before);
    }
    let ledger = writers.finish().await?;
    records.extend(outbox.drain().await?);
    ledger.check(&records).map(drop)
}

async fn a_backlog_of_many_batches_reaches_kafka(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    // When tailing, the first half is drained from the table and the second is streamed.
    for _ in 0..2 {
        outbox.write(6000).await?;
        outbox.run_to(&kafka.url()).arg("--once").succeeds().await?;
    }
    assert_eq!(outbox.unsent().await?, 0);
    outbox.ledger.check_exactly_once(&kafka.read(&outbox.topic()).await?)
}

async fn clean_stops_under_load_repeat_nothing(source: Source) -> Result<()> {
    let outbox = Outbox::new(source).await?;
    let mut records = outbox.drain().await?;
    let mut writers = outbox.start_writers().await?;
    for round in 0..4 {
        let relay = outbox.run().start().await?;
        outbox.wait_for_progress(&relay).await?;
        writers.wait_for_more(20).await?;
        let exit =
            if round % 2 == 0 { relay.terminate().await? } else { relay.interrupt().await? };
        records.extend(exit.records()?);
        assert_eq!(outbox.sent().await?, records.len(), "all that was printed is marked");
    }
    let ledger = writers.finish().await?;
    records.extend(outbox.drain().await?);
    ledger.check_exactly_once(&records)
}

async fn on_sent_delete_removes_delivered_rows(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let mut records = Vec::new();
    for _ in 0..2 {
        outbox.write(20).await?;
        records.extend(outbox.once().args("--on-sent delete").succeeds().await?.records()?);
        assert_eq!(outbox.database.count("outbox").await?, 0);
    }
    outbox.ledger.check_exactly_once(&records)
}

async fn peek_shows_unsent_events_and_consumes_none(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(5).await?;
    let mut records = outbox.drain().await?;
    outbox.write(30).await?;

    let by_default = outbox.peek().succeeds().await?.records()?;
    let limited = outbox.peek().args("--limit 3").succeeds().await?.records()?;
    let delivered = outbox.drain().await?;
    assert_eq!(by_default, delivered[..20]);
    assert_eq!(limited, delivered[..3]);

    records.extend(delivered);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn peek_makes_no_slot_and_claims_no_table() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.write(5).await?;
    let records = outbox.peek().args("--mode tail").succeeds().await?.records()?;
    assert!(outbox.slots().await?.is_empty());
    assert_eq!(outbox.database.count("postroom_routes").await?, 0);
    assert_eq!(outbox.unsent().await?, 5);
    outbox.ledger.check_exactly_once(&records)
}

async fn a_closed_stdout_settles_nothing_more(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    outbox.write(5).await?;
    let (relay, mut stdout) = outbox.run().spawn_piped()?;
    let mut records = stdout.read(5).await?;
    outbox.wait_until_sent(&relay).await?;

    drop(stdout);
    outbox.write(8).await?;
    relay.exits(1).await?.explains(&["stdout"])?;
    assert_eq!(outbox.unsent().await?, 8);

    records.extend(outbox.drain().await?);
    outbox.ledger.check(&records).map(drop)
}

#[tokio::test]
async fn with_notify_the_trigger_calls_the_channel_that_the_poller_listens_on() -> Result<()> {
    let mut outbox = Outbox::absent(Source::Poll).await?;
    outbox.init().arg("--notify").succeeds().await?;
    let mut listener = sqlx::postgres::PgListener::connect(&outbox.url).await?;
    let relay = outbox.run().args("--notify --poll-interval 1h").start().await?;
    let listens = "pg_stat_activity WHERE datname = current_database() AND query ILIKE 'LISTEN%'";
    relay.wait_until("it listens", async || Ok(outbox.database.count(listens).await? > 0)).await?;

    // The trigger must notify the very channel that the relay listens on.
    let statement = outbox.database.value(&format!("SELECT query FROM {listens}")).await?;
    listener.listen(statement["LISTEN".len()..].trim_matches([' ', '"', ';'])).await?;
    outbox.write(3).await?;
    let notified = async || {
        sqlx::raw_sql("SELECT 1").execute(&mut listener).await?;
        Ok(listener.next_buffered().is_some())
    };
    relay.wait_until("the trigger notifies", notified).await?;
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

#[tokio::test]
async fn half_a_line_in_the_output_file_spoils_no_event() -> Result<()> {
    let (mut outbox, folder) =
        (Outbox::new(Source::Sqlite).await?, testkit::Sandbox::new("output")?);
    let file = folder.write("events.jsonl", r#"{"topic":"cut o"#)?;
    let script = r#"exec "$0" run --once --to stdout --from "$1" >> "$2""#;
    let shell =
        testkit::Postroom::new("sh").arg("-c").arg(script).arg(env!("CARGO_BIN_EXE_postroom"));
    for _ in 0..2 {
        outbox.write(2).await?;
        shell.clone().arg(&outbox.url).arg(&file).succeeds().await?;
    }
    let text = std::fs::read_to_string(file)?;
    let whole = text.strip_prefix("{\"topic\":\"cut o\n").unwrap_or(&text);
    assert_eq!(whole.lines().count(), 4);
    outbox.ledger.check_exactly_once(&testkit::parse_lines(whole.as_bytes())?)
}
