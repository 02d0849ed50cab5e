//! An outbox's routes go on from where format 1 left them.

use anyhow::Result;

use super::contents::everything;
use super::parked;
use super::released::{PARKED_AT_FIRST, Released};
use crate::fixture::Source;

from_every_source!(
    parked_events_block_their_keys_until_they_are_retried,
    dropping_a_parked_event_releases_its_key,
    dropped_and_parked_events_are_not_replayed,
    the_destination_is_still_protected,
    commands_that_only_look_change_nothing,
);

async fn parked_events_block_their_keys_until_they_are_retried(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    released.check_first_run().await?;
    released.check_retry().await?;
    assert_eq!(released.outbox.row_count().await?, 10, "the route had recorded --retention off");
    Ok(())
}

async fn dropping_a_parked_event_releases_its_key(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    released.check_first_run().await?;
    released.command("parked drop --all").succeeds().await?;
    let records = [released.drain().await?, released.drain().await?].concat();
    assert_eq!(released.outbox.unsent().await?, 0);
    released.ledger(&[3, 5, 10]).check_exactly_once(&records)
}

async fn dropped_and_parked_events_are_not_replayed(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    let replay = released.command("replay --all --to stdout");
    released.check_first_run().await?;
    released.ledger(&[1, 7, 8, 9]).check_exactly_once(&replay.succeeds().await?.records()?)?;
    released.check_retry().await?;
    let all_but_the_dropped = released.ledger(&[1, 2, 3, 4, 5, 7, 8, 9, 10]);
    all_but_the_dropped.check_exactly_once(&replay.succeeds().await?.records()?)
}

async fn the_destination_is_still_protected(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    released.check_bound_to("stdout").await?;
    released.check_first_run().await?;
    released.check_bound_to("stdout").await
}

async fn commands_that_only_look_change_nothing(source: Source) -> Result<()> {
    let released = Released::new(source).await?;
    let before = everything(&released.outbox.database).await?;
    released.command("check --to stdout").succeeds().await?;
    released.command("status --allow-down --max-parked 2").succeeds().await?;
    released.command("status --allow-down --max-parked 1").exits(1).await?;
    assert_eq!(released.parked().await?, PARKED_AT_FIRST);
    assert_eq!(everything(&released.outbox.database).await?, before);
    Ok(())
}

#[tokio::test]
async fn an_event_that_only_the_slot_has_arrives() -> Result<()> {
    let mut released = Released::new(Source::Tail).await?;
    let slots = released.outbox.slots().await?;
    released.outbox.ledger = released.ledger(&[8, 9]);
    released.outbox.write_and_delete().await?;
    let records = released.once().exits(3).await?.records()?;
    assert_eq!(released.outbox.slots().await?, slots);
    released.outbox.ledger.check_exactly_once(&records)
}

/// The rows of the reader's parked events are marked because the owner has sent them.
#[tokio::test]
async fn a_second_reader_and_the_owner_each_keep_their_place() -> Result<()> {
    let released = Released::load(Source::Tail, "second-reader", "").await?;
    let audit = released.once().args("--name audit");
    released.ledger(&[4, 5]).check_exactly_once(&audit.exits(3).await?.records()?)?;
    let mut sent_by_owner = released.drain().await?;

    let list = released.command("parked list --json --name audit");
    assert_eq!(parked(&list).await?, "2 rejected, 3 waiting");
    released.command("parked retry --all --name audit").succeeds().await?;
    released.ledger(&[2, 3]).check_exactly_once(&audit.succeeds().await?.records()?)?;
    sent_by_owner.extend(released.drain().await?);
    released.ledger(&[5]).check_exactly_once(&sent_by_owner)
}

#[tokio::test]
async fn a_second_reader_still_notices_a_slot_that_was_advanced() -> Result<()> {
    let released = Released::load(Source::Tail, "second-reader", "").await?;
    let (database, slot) = (&released.outbox.database, released.outbox.slots().await?.concat());
    let advance = format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())");
    database.execute(&advance).await?;
    let refused = released.once().args("--name audit").exits(1).await?;
    refused.explains(&["may be missing", "--accept-gap"])
}
