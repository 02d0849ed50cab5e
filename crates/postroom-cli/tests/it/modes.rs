//! Changing a route between polling and tailing.

use anyhow::Result;
use testkit::insert_sql;

use crate::fixture::{Outbox, Source, postroom};

#[tokio::test]
async fn changing_mode_under_load_loses_nothing_and_leaves_no_slot() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let mut writers = outbox.start_writers().await?;
    let mut records = Vec::new();
    for (source, is_killed) in [
        (Source::Poll, false),
        (Source::Tail, false),
        (Source::Poll, true),
        (Source::Tail, true),
        (Source::Poll, false),
    ] {
        outbox.source = source;
        writers.wait_for_more(50).await?;
        let relay = outbox.run().start().await?;
        let slots = usize::from(source == Source::Tail);
        let has_changed = async || Ok(outbox.slots().await?.len() == slots);
        relay.wait_until("only a tailing route has a slot", has_changed).await?;
        outbox.wait_for_progress(&relay).await?;
        let exit = if is_killed { relay.kill().await? } else { relay.terminate().await? };
        records.extend(exit.records()?);
    }
    let ledger = writers.finish().await?;
    records.extend(outbox.drain().await?);
    ledger.check(&records).map(drop)
}

#[tokio::test]
async fn leaving_tail_mode_first_sends_what_only_the_wal_holds() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    outbox.drain().await?;
    let fleeting = outbox.rows(3);
    let insert = insert_sql("outbox", &fleeting);
    outbox.database.execute(&format!("BEGIN; {insert}; DELETE FROM outbox; COMMIT")).await?;
    outbox.ledger.commit(&fleeting);
    outbox.write(10).await?;

    outbox.source = Source::Poll;
    let records = outbox.drain().await?;
    assert!(outbox.slots().await?.is_empty());
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn entering_tail_mode_sends_only_what_polling_had_not() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    outbox.write(10).await?;
    let mut records = outbox.drain().await?;
    outbox.write(10).await?;
    outbox.source = Source::Tail;
    records.extend(outbox.drain().await?);
    outbox.ledger.check_exactly_once(&records)
}

#[tokio::test]
async fn without_the_flag_a_route_keeps_its_mode_and_a_new_one_polls() -> Result<()> {
    let mut outbox = Outbox::new(Source::Tail).await?;
    let without_mode = postroom("run --once --to stdout").flag("--from", &outbox.url);
    without_mode.succeeds().await?;
    assert!(outbox.slots().await?.is_empty());

    outbox.drain().await?;
    outbox.write(5).await?;
    let records = without_mode.succeeds().await?.records()?;
    assert_eq!(outbox.slots().await?.len(), 1);
    outbox.ledger.check_exactly_once(&records)
}
