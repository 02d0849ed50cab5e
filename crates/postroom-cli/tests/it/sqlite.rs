//! What is particular to SQLite: files, and its single writer.

use anyhow::{Context, Result};
use testkit::Event;

use crate::fixture::{BARE_COLUMNS, Outbox, Source, postroom};

#[tokio::test]
async fn init_creates_the_file_and_run_does_not() -> Result<()> {
    let outbox = Outbox::absent(Source::Sqlite).await?;
    let file = outbox.database.file().context("no file")?;
    outbox.once().exits(1).await?.explains(&[&file.to_string_lossy(), "postroom init"])?;
    outbox.init().arg("--print").succeeds().await?;
    assert!(!file.exists());
    outbox.init().succeeds().await?;
    assert!(file.exists());
    Ok(())
}

#[tokio::test]
async fn two_slashes_name_a_file_in_the_current_folder() -> Result<()> {
    let mut outbox = Outbox::absent(Source::Sqlite).await?;
    let folder =
        outbox.database.file().and_then(|file| file.parent()).context("no file")?.to_owned();
    outbox.url = format!("sqlite://{}.db", outbox.database.name());
    outbox.init().in_folder(&folder).succeeds().await?;
    outbox.write(5).await?;
    outbox.ledger.check_exactly_once(&outbox.once().in_folder(&folder).succeeds().await?.records()?)
}

#[tokio::test]
async fn a_writer_never_finds_the_database_locked_behind_a_slow_sink() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let backlog = outbox.large_rows(1000);
    outbox.commit(&backlog).await?;
    let (relay, mut stdout) = outbox.run().spawn_piped()?;

    // The sink takes a little, then nothing until the writer has got on.
    let mut writers = outbox.start_writers().await?;
    let mut records = Vec::new();
    for _ in 0..10 {
        records.extend(stdout.read(backlog.len() / 10).await?);
        writers.wait_for_more(10).await?;
    }
    let mut ledger = writers.finish().await?;
    ledger.commit(&backlog);

    records.extend(stdout.read(ledger.len() - records.len()).await?);
    outbox.finish(relay).await?;
    ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn the_relay_waits_for_a_writer_that_holds_the_lock() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    outbox.drain().await?;
    outbox.write(20).await?;

    let mut writer = outbox.database.session().await?;
    writer.execute("BEGIN IMMEDIATE").await?;
    let relay = outbox.run().spawn()?;
    relay.wait_for_log("retrying").await?;
    writer.execute("COMMIT").await?;
    outbox.ledger.check(&outbox.finish(relay).await?).map(drop)
}

/// SQLite gives a new row the highest rowid plus one, so emptying a table starts them again.
#[tokio::test]
async fn reused_rowids_are_not_mistaken_for_sent_rows() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Sqlite, BARE_COLUMNS).await?;
    let relay = outbox.run().args("--on-sent delete").start().await?;
    for _ in 0..3 {
        outbox.write(5).await?;
        relay
            .wait_until("it is empty", async || Ok(outbox.database.count("outbox").await? == 0))
            .await?;
    }
    outbox.ledger.check_exactly_once(&relay.terminate().await?.records()?)
}

#[tokio::test]
async fn blobs_integers_and_nulls_come_through() -> Result<()> {
    let columns =
        "id INTEGER PRIMARY KEY, aggregate_id INTEGER, payload BLOB, sent INTEGER DEFAULT 0";
    let mut outbox = Outbox::existing(Source::Sqlite, columns).await?;
    let insert = "INSERT INTO outbox (aggregate_id, payload) VALUES (7, x'00ff'), (NULL, NULL)";
    outbox.database.execute(insert).await?;
    let topic = "outbox.event".to_owned();
    outbox.ledger.commit([
        Event {
            id: "1".into(),
            topic: topic.clone(),
            key: Some("7".into()),
            value: Some(vec![0, 255]),
        },
        Event { id: "2".into(), topic, key: None, value: None },
    ]);
    let records = outbox.drain().await?;
    assert_eq!(outbox.database.count("outbox WHERE sent = 1").await?, 2);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn tailing_is_refused() -> Result<()> {
    let outbox = Outbox::new(Source::Sqlite).await?;
    let tail = postroom("run --mode tail --to stdout").flag("--from", &outbox.url);
    tail.exits(2).await?.explains(&["--mode tail", "PostgreSQL"])
}
