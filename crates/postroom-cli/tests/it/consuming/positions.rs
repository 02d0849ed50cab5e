//! The inbox's database has the last word: whichever side has gone back or been replaced, the route
//! reads again or names the gap.

use anyhow::{Context, Result};
use testkit::{Exit, Record, Relay};

use super::{Kitchen, Orders};
use crate::fixture::{Source, postroom};

on_every_database!(
    an_inbox_restored_under_an_idle_consumer_is_filled_again,
    no_effect_passes_those_that_a_restore_has_taken,
    a_topic_made_anew_under_a_consumer_is_a_gap_and_then_read_from_its_start,
);

/// With 11 keys, these many records reach every partition.
const BATCH: usize = 11;
const RESTORED: [&str; 5] =
    ["inbox", "meals", "postroom_positions", "postroom_writers", "postroom_parked"];

impl Kitchen {
    async fn back_up(&self) -> Result<()> {
        let copy = |table| format!("CREATE TABLE old_{table} AS SELECT * FROM {table};");
        self.database.execute(&RESTORED.map(copy).concat()).await
    }

    async fn restore(&self) -> Result<()> {
        let begin = if self.database.file().is_some() { "BEGIN IMMEDIATE" } else { "BEGIN" };
        // No event is parked at the backup.
        let tables = RESTORED.map(|table| match table {
            "postroom_parked" => format!("DELETE FROM {table};"),
            _ => format!("DELETE FROM {table}; INSERT INTO {table} SELECT * FROM old_{table};"),
        });
        self.database.execute(&format!("{begin}; {} COMMIT", tables.concat())).await
    }
}

impl Orders {
    /// Places a batch, and waits until the group's offsets are past it.
    pub(super) async fn serve(&mut self, kitchen: &Kitchen, consumer: &Relay) -> Result<()> {
        self.place(BATCH).await?;
        let is_over = async || Ok(self.committed_by(kitchen).await? == self.ledger.len());
        consumer.wait_until("the offsets are committed", is_over).await
    }
}

fn accepting(exit: &Exit) -> Result<String> {
    exit.explains(&["may be missing"])?;
    let rest = exit.stderr.split_once("--accept-gap ").context("no flag is given")?.1;
    Ok(format!("--accept-gap {}", rest.split_once(';').context("the flag has no end")?.0))
}

async fn an_inbox_restored_under_an_idle_consumer_is_filled_again(source: Source) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let consumer = orders.cooked_by(&kitchen).start().await?;
    orders.serve(&kitchen, &consumer).await?;
    kitchen.back_up().await?;
    orders.serve(&kitchen, &consumer).await?;
    kitchen.restore().await?;
    kitchen.wait_for_meals(&consumer, 2 * BATCH).await?;
    assert!(consumer.terminate().await?.stderr.contains("has lost commits"));
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn no_effect_passes_those_that_a_restore_has_taken(source: Source) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let consumer = orders.cooked_by(&kitchen).start().await?;
    orders.serve(&kitchen, &consumer).await?;
    kitchen.back_up().await?;
    orders.serve(&kitchen, &consumer).await?;
    // The second restore is to before the session began.
    for _ in 0..2 {
        kitchen.restore().await?;
        orders.place(BATCH).await?;
        kitchen.wait_for_meals(&consumer, orders.ledger.len()).await?;
        orders.ledger.check_exactly_once(&kitchen.meals().await?)?;
    }
    consumer.terminate().await.map(drop)
}

#[tokio::test]
async fn no_event_is_parked_ahead_of_those_that_a_restore_has_taken() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Poll).await?);
    let consumer = orders.cooked_by(&kitchen).start().await?;
    orders.serve(&kitchen, &consumer).await?;
    kitchen.back_up().await?;
    orders.serve(&kitchen, &consumer).await?;
    kitchen.restore().await?;
    orders.kafka.feed(&[Record { headers: Vec::new(), ..orders.records(1).remove(0) }]).await?;
    kitchen.wait_for_meals(&consumer, 2 * BATCH).await?;
    let is_parked = async || Ok(kitchen.database.count("postroom_parked").await? == 1);
    consumer.wait_until("the event with no id is parked", is_parked).await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn a_topic_made_anew_under_a_consumer_is_a_gap_and_then_read_from_its_start(
    source: Source,
) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let run = orders.cooked_by(&kitchen);
    let consumer = run.start().await?;
    orders.serve(&kitchen, &consumer).await?;
    // Nobody is told until the new topic has grown past the old offsets.
    consumer.freeze()?;
    orders.kafka.recreate_topic(&orders.topic(), 3).await?;
    orders.place(5 * BATCH).await?;
    consumer.thaw()?;
    let refusal = consumer.exits(1).await?;
    refusal.explains(&["made anew"])?;
    assert_eq!(kitchen.cooked().await?, BATCH);

    let once = run.arg("--once");
    assert_eq!(accepting(&once.exits(1).await?)?, accepting(&refusal)?);
    once.clone().args(&accepting(&refusal)?).succeeds().await?;
    orders.place(BATCH).await?;
    once.succeeds().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn the_offsets_of_a_topic_made_anew_are_new_ids() -> Result<()> {
    let (orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let same = [Record { headers: Vec::new(), ..orders.records(1).remove(0) }];
    let once = orders.cooked_by(&kitchen).args("--once --id-from offset");
    orders.kafka.feed(&same).await?;
    once.succeeds().await?;
    for _ in 0..2 {
        orders.kafka.recreate_topic(&orders.topic(), 1).await?;
        orders.kafka.feed(&same).await?;
        once.clone().args(&accepting(&once.exits(1).await?)?).succeeds().await?;
    }
    // Read again, they are repeats.
    orders.kafka.commit_offset(kitchen.group(), &orders.topic(), 0).await?;
    assert!(once.succeeds().await?.stderr.contains("events delivered: 1"));
    let ids = kitchen.database.column("SELECT event FROM meals ORDER BY n").await?;
    assert_eq!(Vec::from_iter(ids.iter().map(|id| id.contains('@'))), [false, true, true]);
    Ok(())
}

#[tokio::test]
async fn records_that_expired_where_the_group_has_no_offset_are_a_gap() -> Result<()> {
    for has_inbox in [true, false] {
        for adds_partitions in [false, true] {
            let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
            let topic = orders.topic();
            let to = if has_inbox { kitchen.database.url() } else { "stdout" };
            let once = postroom("run --once").flag("--from", orders.kafka.url()).flag("--to", to);
            let once = once.flag("--subscribe", &topic).flag("--group", kitchen.group());
            once.succeeds().await?;
            if adds_partitions {
                orders.kafka.add_partitions(&topic, 4).await?;
            }
            let partition = Some(if adds_partitions { 3 } else { 0 });
            orders.kafka.feed(&[Record { partition, ..orders.records(1).remove(0) }]).await?;
            orders.kafka.expire(&topic).await?;

            let flag = accepting(&once.exits(1).await?)?;
            let said = once.clone().args(&flag).succeeds().await?.stderr;
            assert_eq!(said.contains("reordered"), has_inbox && adds_partitions, "{said}");
            orders.place(BATCH).await?;
            let printed = once.succeeds().await?.records()?;
            orders.ledger.check_exactly_once(&[printed, kitchen.stored().await?].concat())?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_group_whose_offsets_are_gone_goes_on_from_its_inbox() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let once = orders.cooked_by(&kitchen).arg("--once");
    orders.place(BATCH).await?;
    once.succeeds().await?;
    orders.kafka.delete_group(kitchen.group()).await?;
    kitchen.database.execute("DELETE FROM inbox").await?;
    orders.place(BATCH).await?;
    once.succeeds().await?;
    assert_eq!(kitchen.database.count("postroom_writers").await?, 0);

    orders.kafka.delete_group(kitchen.group()).await?;
    orders.kafka.feed(&orders.records(BATCH)).await?;
    orders.kafka.expire(&orders.topic()).await?;
    accepting(&once.exits(1).await?)?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_patterns_topics_have_positions_too() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let once = kitchen.cook_from(orders.kafka, &format!("^{}$", orders.topic())).arg("--once");
    orders.place(1).await?;
    once.succeeds().await?;
    assert_eq!(kitchen.database.count("postroom_positions").await?, 3);
    orders.kafka.recreate_topic(&orders.topic(), 3).await?;
    orders.place(BATCH).await?;
    once.clone().args(&accepting(&once.exits(1).await?)?).succeeds().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn a_position_that_is_kept_elsewhere_is_warned_of() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let state = Source::Sqlite.database().await?;
    postroom("init").flag("--state", state.url()).succeeds().await?;
    orders.place(BATCH).await?;
    let once = orders.cooked_by(&kitchen).arg("--once").flag("--state", state.url());
    assert!(once.succeeds().await?.stderr.contains("not in the inbox's database"));
    assert_eq!(state.value("SELECT sum(next_offset) FROM postroom_positions").await?, "11");
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn an_inbox_that_is_restored_without_its_position_is_refused() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Poll).await?);
    let once = orders.cooked_by(&kitchen).arg("--once");
    orders.place(BATCH).await?;
    once.succeeds().await?;
    let anew = "ALTER TABLE inbox RENAME TO old; CREATE TABLE inbox (LIKE old INCLUDING ALL)";
    kitchen.database.execute(anew).await?;
    for _ in 0..2 {
        once.exits(1).await?.explains(&[
            "made anew",
            "offsets back",
            "--accept-risk table-replaced",
        ])?;
    }
    once.clone().args("--accept-risk table-replaced").succeeds().await?;
    once.succeeds().await.map(drop)
}

#[tokio::test]
async fn an_inbox_with_a_deferrable_key_is_refused() -> Result<()> {
    let orders = Orders::new().await?;
    let kitchen = Kitchen::without_inbox(Source::Poll.database().await?).await?;
    kitchen.database.execute("CREATE TABLE inbox (message_id text PRIMARY KEY DEFERRABLE)").await?;
    orders.cooked_by(&kitchen).arg("--once").exits(1).await?.explains(&["deferrable"])
}

#[tokio::test]
async fn a_second_group_is_refused_an_inbox_that_serves_one_consumer() -> Result<()> {
    let mut orders = Orders::new().await?;
    let kitchen = Kitchen::without_inbox(Source::Poll.database().await?).await?;
    kitchen.database.execute("CREATE TABLE inbox (message_id text PRIMARY KEY)").await?;
    orders.place(BATCH).await?;
    orders.cooked_by(&kitchen).arg("--once").succeeds().await?;
    let second = postroom("run --once --group second --apply")
        .arg("SELECT 1")
        .flag("--from", orders.kafka.url())
        .flag("--subscribe", orders.topic())
        .flag("--to", kitchen.database.url());
    second
        .exits(1)
        .await?
        .explains(&["no column for the consumer", "--accept-risk shared-inbox"])?;
    second.args("--accept-risk shared-inbox").succeeds().await.map(drop)
}
