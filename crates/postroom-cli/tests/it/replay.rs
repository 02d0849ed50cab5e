//! Sending retained events again.

use anyhow::Result;
use testkit::{Record, Row};

use crate::consuming::Kitchen;
use crate::fixture::{BARE_COLUMNS, Outbox, SMALL_LIMIT, Source, ledger_of};

on_every_database!(events_are_selected_by_time_key_and_type, a_large_replay_is_whole_and_in_order);
from_every_source!(an_event_that_was_never_delivered_is_never_replayed);

async fn replay(outbox: &Outbox, filter: &str) -> Result<Vec<Record>> {
    outbox.command("replay --to stdout").args(filter).succeeds().await?.records()
}

async fn events_are_selected_by_time_key_and_type(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let old = [outbox.row("a"), outbox.row("b")];
    outbox.commit(&old).await?;
    outbox.age_rows().await?;
    let refund = Row { event_type: "order.refunded".to_owned(), ..outbox.row("a") };
    let new = [refund, outbox.row("A"), outbox.row("it's")];
    outbox.commit(&new).await?;
    let relay = outbox.run().args("--retention off").start().await?;
    outbox.wait_until_sent(&relay).await?;

    let all: Vec<_> = old.iter().chain(&new).collect();
    for (filter, expected) in [
        ("--all", &[0, 1, 2, 3, 4][..]),
        ("--since 1h", &[2, 3, 4]),
        ("--since 2019-12-30 --until 2020-01-03T00:00+01:00", &[0, 1]),
        ("--key a --key it's", &[0, 2, 4]),
        ("--key a --type order.paid", &[0]),
    ] {
        let ledger = ledger_of(expected.iter().map(|index| all[*index]));
        ledger.check_exactly_once(&replay(&outbox, filter).await?)?;
    }
    outbox.ledger.check_exactly_once(&outbox.finish(relay).await?)
}

async fn a_large_replay_is_whole_and_in_order(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    // Batches end by bytes at first, and then by rows.
    let heavy: Vec<_> = outbox.rows(20).into_iter().map(|row| row.with_size(200_000)).collect();
    outbox.commit(&heavy).await?;
    outbox.write(1500).await?;
    outbox.drain().await?;
    outbox.ledger.check_exactly_once(&replay(&outbox, "--all").await?)
}

async fn an_event_that_was_never_delivered_is_never_replayed(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let [_, _, other] = outbox.commit_a_poison_event().await?;
    outbox.once().args(SMALL_LIMIT).exits(3).await?;
    outbox.write(3).await?;
    let delivered = ledger_of([&other]);
    delivered.check_exactly_once(&replay(&outbox, "--all").await?)?;

    outbox.command("parked drop --all --with-waiting").succeeds().await?;
    delivered.check_exactly_once(&replay(&outbox, "--all").await?)
}

#[tokio::test]
async fn unmarked_rows_are_replayed_only_once_the_route_has_caught_up() -> Result<()> {
    let mut outbox = Outbox::existing(Source::Tail, BARE_COLUMNS).await?;
    outbox.drain().await?;
    outbox.write(10).await?;
    let refused = outbox.command("replay --all --to stdout").exits(1).await?;
    refused.explains(&["is behind"])?;
    assert!(refused.stdout.is_empty());

    outbox.drain().await?;
    outbox.ledger.check_exactly_once(&replay(&outbox, "--all").await?)
}

#[tokio::test]
async fn a_replay_that_is_unclear_or_incomplete_says_so() -> Result<()> {
    let mut outbox = Outbox::new(Source::Sqlite).await?;
    let command = outbox.command("replay --to stdout");
    let with = |flags| command.clone().args(flags);
    with("").exits(2).await?;
    with("--since 2026-03-01T15:30").exits(2).await?.explains(&["--since"])?;
    with("--since 1h --until 2h").exits(2).await?.explains(&["swap"])?;
    with("--all").exits(1).await?.explains(&["never run"])?;

    let [poison, follower, other] = outbox.commit_a_poison_event().await?;
    outbox.drain().await?;
    let partial = with("--all").args(SMALL_LIMIT).exits(1).await?;
    partial.explains(&[&poison.id])?;
    assert_eq!(outbox.parked().await?, 0);
    ledger_of([&follower, &other]).check_exactly_once(&partial.records()?)
}

#[tokio::test]
async fn a_replay_that_an_inbox_would_not_know_again_is_refused() -> Result<()> {
    let columns = "id int PRIMARY KEY, payload json, sent_at timestamptz";
    let (outbox, kitchen) =
        (Outbox::existing(Source::Poll, columns).await?, Kitchen::new(Source::Sqlite).await?);
    outbox.database.execute(r#"INSERT INTO outbox VALUES (1, '{"b":1,"a":2}')"#).await?;
    let command = |words| outbox.command(words).flag("--to", kitchen.database.url());
    command("run --once --consumer kitchen").succeeds().await?;
    command("replay --all").exits(1).await?.explains(&["\"kitchen\"", "--consumer"])?;
    let replay = command("replay --all --consumer kitchen");
    replay.succeeds().await?;

    outbox.database.execute("ALTER TABLE outbox ALTER payload TYPE jsonb").await?;
    replay.exits(1).await?.explains(&["jsonb", "--trust-ids", "--accept-risk columns"])?;
    replay.args("--trust-ids --accept-risk columns").succeeds().await?;
    assert_eq!(kitchen.database.count("inbox").await?, 1);
    Ok(())
}

#[tokio::test]
async fn a_new_event_under_a_dropped_events_id_is_replayed() -> Result<()> {
    let columns = "id int PRIMARY KEY, payload text, created_at timestamptz DEFAULT now(), sent_at timestamptz";
    let outbox = Outbox::existing(Source::Poll, columns).await?;
    outbox.database.execute("INSERT INTO outbox VALUES (1, repeat('x', 200000))").await?;
    outbox.once().args(SMALL_LIMIT).exits(3).await?;
    outbox.command("parked drop --id 1").succeeds().await?;
    assert!(replay(&outbox, "--all").await?.is_empty());
    outbox.database.execute("TRUNCATE outbox; INSERT INTO outbox VALUES (1, 'new')").await?;
    outbox.drain().await?;
    assert_eq!(crate::fixture::values(&replay(&outbox, "--all").await?), ["new"]);
    Ok(())
}
