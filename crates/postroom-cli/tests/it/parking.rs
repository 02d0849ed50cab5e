//! Events that can't be sent as they are.

use anyhow::Result;
use testkit::{Kafka, Ledger, Row, insert_sql};

use crate::fixture::{BARE_COLUMNS, Outbox, Source};

from_every_source!(
    an_oversized_event_is_parked_with_its_key_until_the_limit_is_raised,
    dropping_a_parked_event_releases_its_key,
    a_payload_over_the_relays_own_limit_stops_the_route,
);

in_both_modes!(an_event_without_a_topic_is_parked);

const RETRY: &str = "UPDATE postroom_parked SET reason = NULL";

/// The parked events' ids in order, each with whether it has a reason of its own.
async fn parked(outbox: &Outbox) -> Result<Vec<(String, bool)>> {
    let rows =
        outbox.database.rows("SELECT event_id, reason FROM postroom_parked ORDER BY n").await?;
    Ok(rows.iter().map(|row| (row[0].clone(), row[1] != "NULL")).collect())
}

fn ledger_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Ledger {
    let mut ledger = Ledger::default();
    ledger.commit(rows);
    ledger
}

/// Commits an event of 2 MB among others, and runs until it and its follower are parked. Returns
/// the rows: its predecessor, it, another key's, and its follower.
async fn park_an_oversized_event(outbox: &mut Outbox, kafka: &Kafka) -> Result<[Row; 4]> {
    let once = outbox.run_to(&kafka.url()).arg("--once");
    once.succeeds().await?;
    let oversized = outbox.row("stuck").with_size(2_000_000);
    let rows = [outbox.row("stuck"), oversized, outbox.row("other"), outbox.row("stuck")];
    outbox.commit(&rows).await?;
    once.exits(3).await?;

    let [before, oversized, other, after] = &rows;
    assert_eq!(parked(outbox).await?, [(oversized.id.clone(), true), (after.id.clone(), false)]);
    ledger_of([before, other]).check(&kafka.read(&outbox.topic()).await?)?;
    Ok(rows)
}

async fn an_oversized_event_is_parked_with_its_key_until_the_limit_is_raised(
    source: Source,
) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    park_an_oversized_event(&mut outbox, kafka).await?;
    let reason = outbox.database.value("SELECT reason FROM postroom_parked ORDER BY n").await?;
    assert!(reason.contains("large") || reason.contains("max.message.bytes"), "{reason}");

    // A new process knows that the key is blocked, and a retry too soon changes nothing.
    outbox.database.execute(RETRY).await?;
    outbox.commit(&[outbox.row("stuck"), outbox.row("other")]).await?;
    let relay = outbox.run_to(&kafka.url()).start().await?;
    let is_parked_again = async || {
        Ok(parked(&outbox)
            .await?
            .iter()
            .map(|(_, has_reason)| *has_reason)
            .eq([true, false, false]))
    };
    relay.wait_until("the event is parked again", is_parked_again).await?;

    kafka.configure_topic(&outbox.topic(), "max.message.bytes", "4000000").await?;
    outbox.database.execute(RETRY).await?;
    outbox.commit(&[outbox.row("stuck")]).await?;
    relay
        .wait_until("the key is released", async || {
            Ok(outbox.unsent().await? + outbox.parked().await? == 0)
        })
        .await?;
    outbox.finish(relay).await?;
    outbox.ledger.check(&kafka.read(&outbox.topic()).await?).map(drop)
}

async fn dropping_a_parked_event_releases_its_key(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let kafka = outbox.kafka().await?;
    let [before, _, other, after] = park_an_oversized_event(&mut outbox, kafka).await?;

    outbox.database.execute("DELETE FROM postroom_parked WHERE reason IS NOT NULL").await?;
    let newest = outbox.row("stuck");
    outbox.commit(std::slice::from_ref(&newest)).await?;
    outbox.run_to(&kafka.url()).arg("--once").succeeds().await?;
    assert_eq!(outbox.parked().await?, 0);
    ledger_of([&before, &other, &after, &newest])
        .check(&kafka.read(&outbox.topic()).await?)
        .map(drop)
}

async fn an_event_without_a_topic_is_parked(source: Source) -> Result<()> {
    let columns = format!("seq serial, {BARE_COLUMNS}, published_at timestamptz");
    let mut outbox = Outbox::existing(source, &columns).await?;
    let kafka = outbox.kafka().await?;
    let (illegal, null) = (Row::new("no spaces!", "1"), Row::new("becomes null", "2"));
    let insert = insert_sql("outbox", &[illegal.clone(), null.clone()]);
    outbox.database.execute(&insert.replace("'becomes null'", "NULL")).await?;
    outbox.write(10).await?;

    outbox.run_to(&kafka.url()).args("--once --create-topics 1").exits(3).await?;
    let mut found = parked(&outbox).await?;
    found.sort_by_key(|(id, _)| *id == null.id);
    assert_eq!(found, [(illegal.id, true), (null.id, true)]);
    outbox.ledger.check_exactly_once(&kafka.read(&outbox.topic()).await?)
}

async fn a_payload_over_the_relays_own_limit_stops_the_route(source: Source) -> Result<()> {
    let mut outbox = Outbox::new(source).await?;
    let mut records = Vec::new();
    // When tailing, the first comes from the table and the second from the WAL.
    for _ in 0..2 {
        let oversized = outbox.row("1").with_size(200_000);
        let id = oversized.id.clone();
        outbox.commit(&[outbox.row("1"), oversized, outbox.row("1")]).await?;
        let stopped = outbox.once().args("--max-event-size 100KiB").exits(1).await?;
        stopped.explains(&[&id, "--max-event-size"])?;
        assert!(outbox.unsent().await? >= 2);
        records.extend(stopped.records()?);
        records.extend(outbox.drain().await?);
    }
    outbox.ledger.check(&records).map(drop)
}
