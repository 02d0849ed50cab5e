//! A first try must not hurt production.

use anyhow::Result;
use testkit::insert_sql;

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

from_every_source!(
    a_large_backlog_in_an_existing_table_needs_start_all,
    start_now_skips_the_backlog_for_good,
    another_destination_needs_take_over,
    another_route_needs_take_over,
);

/// One more than a first start sends unasked.
const LARGE_BACKLOG: usize = 10_001;

async fn table_with_marker(source: Source) -> Result<Outbox> {
    let sequence = if source == Source::Sqlite { "" } else { "seq bigserial," };
    Outbox::existing(source, &format!("{sequence} {BARE_COLUMNS}, published_at timestamptz")).await
}

async fn a_large_backlog_in_an_existing_table_needs_start_all(source: Source) -> Result<()> {
    let mut outbox = table_with_marker(source).await?;
    outbox.write(LARGE_BACKLOG).await?;
    // Being refused once doesn't count as a first start.
    for _ in 0..2 {
        let refused = outbox.once().exits(1).await?;
        refused.explains(&["--start all", "--start now"])?;
        assert!(refused.stderr.replace(',', "").contains(&LARGE_BACKLOG.to_string()));
        assert!(refused.stdout.is_empty());
    }
    if source == Source::Tail {
        assert!(outbox.slots().await?.is_empty());
    }

    let mut records = outbox.once().args("--start all").succeeds().await?.records()?;
    // Only a first start asks.
    outbox.write(LARGE_BACKLOG).await?;
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_large_backlog_in_a_table_that_init_created_needs_no_flag() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    outbox.write(LARGE_BACKLOG).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)
}

#[tokio::test]
async fn adoption_does_not_lift_the_backlog_guard() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Poll, BARE_COLUMNS).await?;
    outbox.write(LARGE_BACKLOG).await?;
    outbox.init().succeeds().await?;
    outbox.once().exits(1).await?.explains(&["--start all", "--start now"])
}

async fn start_now_skips_the_backlog_for_good(source: Source) -> Result<()> {
    let mut outbox = table_with_marker(source).await?;
    outbox.database.execute(&insert_sql("outbox", &outbox.rows(50))).await?;
    let start_now = outbox.once().args("--start now");
    let mut records = start_now.succeeds().await?.records()?;
    assert_eq!(outbox.sent().await?, 50);

    // Left in a service's command line, the flag must not skip what came during a restart.
    outbox.write(5).await?;
    records.extend(start_now.succeeds().await?.records()?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn polling_a_table_without_a_marker_asks_before_it_deletes() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Poll, &format!("seq serial, {BARE_COLUMNS}")).await?;
    outbox.write(5).await?;
    outbox.once().exits(1).await?.explains(&["postroom init", "--on-sent delete"])?;
    outbox
        .once()
        .args("--on-sent delete --start now")
        .exits(1)
        .await?
        .explains(&["--start now"])?;
    assert_eq!(outbox.database.count("outbox").await?, 5);

    let records = outbox.once().args("--on-sent delete").succeeds().await?.records()?;
    assert_eq!(outbox.database.count("outbox").await?, 0);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn tailing_a_table_without_a_marker_keeps_its_rows() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    let mut records = Vec::new();
    for _ in 0..2 {
        outbox.write(5).await?;
        records.extend(outbox.drain().await?);
    }
    assert_eq!(outbox.database.count("outbox").await?, 10);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn polling_without_a_sequence_is_refused_with_the_ways_on() -> Result<()> {
    let columns = format!("{BARE_COLUMNS}, published_at timestamptz");
    let mut outbox = Outbox::existing(Source::Poll, &columns).await?;
    outbox.write(1).await?;
    outbox.accepts_disorder = false;
    let ways = ["no sequence", "postroom init", "--mode tail", "--accept-risk order"];
    outbox.once().exits(1).await?.explains(&ways)?;
    let exit = outbox.once().args("--accept-risk order").succeeds().await?;
    outbox.ledger.check_exactly_once(&exit.records()?)
}

async fn another_destination_needs_take_over(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    outbox.write(5).await?;
    outbox.run_to(&kafka.url()).arg("--once").succeeds().await?;
    let mut records = kafka.read(&outbox.topic()).await?;

    outbox.write(5).await?;
    outbox.once().exits(1).await?.explains(&[&kafka.url(), "--take-over"])?;
    assert_eq!(outbox.unsent().await?, 5);

    records.extend(outbox.once().arg("--take-over").succeeds().await?.records()?);
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

async fn another_route_needs_take_over(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let (billing, search) =
        (outbox.once().args("--name billing"), outbox.once().args("--name search"));
    outbox.write(5).await?;
    let mut records = billing.succeeds().await?.records()?;

    outbox.write(5).await?;
    search.exits(1).await?.explains(&["billing", "--take-over"])?;
    assert_eq!(outbox.unsent().await?, 5);

    records.extend(search.arg("--take-over").succeeds().await?.records()?);
    billing.exits(1).await?.explains(&["search", "--take-over"])?;
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn a_further_route_may_tail_if_it_keeps_the_rows() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let audit = outbox.once().args("--name audit --on-sent keep");
    outbox.drain().await?;
    audit.succeeds().await?;

    outbox.write(10).await?;
    outbox.ledger.check_exactly_once(&outbox.drain().await?)?;
    outbox.ledger.check_exactly_once(&audit.succeeds().await?.records()?)
}

#[tokio::test]
async fn beginning_to_mark_sends_no_rows_that_were_passed_over() -> Result<()> {
    let mut outbox = table_with_marker(Source::Tail).await?;
    outbox.write(10_001).await?;
    outbox.once().args("--on-sent keep --start now").succeeds().await?;
    assert!(outbox.once().args("--on-sent mark").succeeds().await?.records()?.is_empty());
    assert_eq!(outbox.unsent().await?, 0);
    Ok(())
}

#[tokio::test]
async fn rows_that_nothing_tells_apart_are_not_settled_together() -> Result<()> {
    let columns = "id text, aggregate_id text, payload text, published_at timestamptz";
    let outbox = Outbox::existing(Source::Tail, columns).await?;
    outbox.drain().await?;
    let twins =
        "INSERT INTO outbox SELECT 'twin', 'key', repeat('x', 4000000) FROM generate_series(1, 2)";
    outbox.database.execute(twins).await?;
    outbox.once().exits(1).await?.explains(&["share one", "postroom init"])?;
    assert_eq!(outbox.unsent().await?, 2);
    Ok(())
}

#[tokio::test]
async fn tailing_refuses_a_table_whose_heirs_it_would_miss() -> Result<()> {
    let outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    outbox.database.execute("CREATE TABLE heir () INHERITS (outbox)").await?;
    outbox.once().exits(1).await?.explains(&["inherited from", "--mode poll"])
}

#[tokio::test]
async fn ids_that_sqlite_reuses_lose_no_event() -> Result<()> {
    let outbox = Outbox::absent(Source::Sqlite).await?;
    let table = "CREATE TABLE outbox (id INTEGER PRIMARY KEY, aggregate_type text, payload text)";
    outbox.database.execute(table).await?;
    let inbox = testkit::Database::sqlite()?;
    let refused = outbox.run_to(inbox.url()).args("--on-sent delete").exits(1).await?;
    refused.explains(&["dropped as repeats", "AUTOINCREMENT"])?;
    for parked in 1..=2 {
        outbox
            .database
            .execute("INSERT INTO outbox (aggregate_type, payload) VALUES ('', 'x')")
            .await?;
        outbox.once().args("--on-sent delete").exits(3).await?;
        assert_eq!(outbox.parked().await?, parked);
    }
    // With no topic, they stay parked.
    outbox.command("parked retry --all").succeeds().await?;
    assert!(outbox.once().exits(3).await?.records()?.is_empty());
    Ok(())
}

#[tokio::test]
async fn an_option_that_is_written_like_a_header_is_not_shown() -> Result<()> {
    let (outbox, option) =
        (Outbox::absent(Source::Sqlite).await?, format!("secret:{}==", testkit::PASSWORD));
    outbox.once().flag("--to-option", option).exits(2).await?.explains(&["NAME=VALUE"])
}
