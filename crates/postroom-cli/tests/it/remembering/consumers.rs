//! What its state gives a Kafka consumer: lasting gaps, and a status of its own.

use anyhow::Result;
use testkit::Webhook;

use super::origin::{Kind, Origin, empty_database};
use super::route::Route;
use super::stories::{self, fails_without_an_outboxes_advice};
use crate::consuming::{COOK, Kitchen, Orders};
use crate::fixture::Source;

on_every_database!(
    offsets_that_another_moved_forward_are_a_gap,
    records_that_expired_unread_are_a_gap,
    status_knows_whether_a_consumer_has_a_relay,
);

/// With 11 keys, these many records reach every partition.
const BATCH: usize = 11;

fn cooking(orders: &Orders, kitchen: &Kitchen) -> Route {
    Route::default()
        .flag("--from", orders.kafka.url())
        .flag("--subscribe", orders.topic())
        .flag("--group", &orders.name)
        .flag("--to", kitchen.database.url())
        .flag("--apply", COOK)
}

/// `harm` puts all that is unread out of the group's reach.
async fn is_a_gap(source: Source, harm: impl AsyncFn(&Orders) -> Result<()>) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let route = cooking(&orders, &kitchen);
    orders.place(BATCH).await?;
    route.drain().await?;
    orders.kafka.feed(&orders.records(BATCH)).await?;
    harm(&orders).await?;
    orders.place(BATCH).await?;

    let accepting = route.clone().args(&route.stops_at_a_gap().await?);
    assert_eq!(kitchen.meals().await?.len(), BATCH);
    fails_without_an_outboxes_advice(&route).await?;
    route.command("status --allow-down").exits(1).await?;
    accepting.drain().await?;
    orders.place(BATCH).await?;
    route.drain().await?;

    // Left in a unit file, the flag accepts no later gap.
    accepting.drain().await?;
    orders.kafka.feed(&orders.records(BATCH)).await?;
    harm(&orders).await?;
    accepting.stops_at_a_gap().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn offsets_that_another_moved_forward_are_a_gap(source: Source) -> Result<()> {
    is_a_gap(source, async |orders| orders.kafka.skip_to_end(&orders.name, &orders.topic()).await)
        .await
}

async fn records_that_expired_unread_are_a_gap(source: Source) -> Result<()> {
    is_a_gap(source, async |orders| orders.kafka.expire(&orders.topic()).await).await
}

#[tokio::test]
async fn records_that_expired_after_they_were_read_are_no_gap() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let route = cooking(&orders, &kitchen);
    for _ in 0..2 {
        orders.place(BATCH).await?;
        route.drain().await?;
        orders.kafka.expire(&orders.topic()).await?;
    }
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

async fn status_knows_whether_a_consumer_has_a_relay(source: Source) -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(source).await?);
    let route = cooking(&orders, &kitchen);
    orders.place(3).await?;
    route.drain().await?;
    assert_eq!(route.status().await?["state"], "down");
    route.command("status").exits(1).await?;
    route.command("status --allow-down").succeeds().await?;

    let relay = route.command("run").start().await?;
    route.wait_for_state(&relay, "ok").await?;
    relay.terminate().await?;
    assert_eq!(route.status().await?["state"], "down");
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn status_follows_the_relay_and_its_sink() -> Result<()> {
    let (mut origin, hook) = (Origin::new(Kind::Consumer).await?, Webhook::new().await?);
    let store = empty_database(Source::Sqlite).await?;
    let route = origin.to(&hook.url())?.flag("--state", store.url());
    stories::status_follows_relay_and_sink(&mut origin, &route, &hook).await
}

#[tokio::test]
async fn status_names_the_table_that_a_statement_has_lost() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Poll).await?);
    let route = cooking(&orders, &kitchen);
    route.drain().await?;
    assert_eq!(route.status().await?["state"], "down");
    let relay = route.command("run").start().await?;
    route.wait_for_state(&relay, "ok").await?;

    kitchen.database.execute("ALTER TABLE meals RENAME TO dishes").await?;
    orders.place(3).await?;
    route.wait_for_state(&relay, "stalled").await?;
    let findings = route.status().await?["findings"].to_string();
    assert!(findings.contains("meals"), "{findings}");

    kitchen.database.execute("ALTER TABLE dishes RENAME TO meals").await?;
    relay
        .wait_until("the meals are cooked", async || Ok(kitchen.meals().await?.len() == 3))
        .await?;
    route.wait_for_state(&relay, "ok").await?;
    relay.terminate().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn an_inbox_that_was_restored_gets_what_it_has_lost() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let (route, tables) = (cooking(&orders, &kitchen), ["inbox", "meals", "postroom_positions"]);
    orders.place(BATCH).await?;
    route.drain().await?;
    let backup = tables.map(|table| format!("CREATE TABLE old_{table} AS SELECT * FROM {table};"));
    kitchen.database.execute(&backup.concat()).await?;
    orders.place(BATCH).await?;
    route.drain().await?;
    let restore =
        tables.map(|t| format!("DELETE FROM {t}; INSERT INTO {t} SELECT * FROM old_{t};"));
    kitchen.database.execute(&restore.concat()).await?;
    route.drain().await?;
    orders.ledger.check_exactly_once(&kitchen.meals().await?)
}

#[tokio::test]
async fn another_consumers_name_is_another_destination() -> Result<()> {
    let (mut orders, kitchen) = (Orders::new().await?, Kitchen::new(Source::Sqlite).await?);
    let route = cooking(&orders, &kitchen);
    orders.place(3).await?;
    route.drain().await?;
    let other = route.args("--consumer other");
    other.is_refused(&[&orders.name, "--take-over"]).await?;
    other.once().arg("--take-over").succeeds().await?;
    other.drain().await.map(drop)
}

#[tokio::test]
async fn a_take_over_waits_for_the_old_members_to_stop() -> Result<()> {
    let mut orders = Orders::new().await?;
    let (old, new) = (Kitchen::new(Source::Sqlite).await?, Kitchen::new(Source::Sqlite).await?);
    let first = cooking(&orders, &old).command("run").start().await?;
    orders.place(BATCH).await?;
    let is_committed =
        async || Ok(orders.kafka.committed(&orders.name, &orders.topic()).await? == BATCH);
    first.wait_until("its offsets are committed", is_committed).await?;
    let second = cooking(&orders, &new).command("run --take-over").spawn()?;
    second.wait_for_log("still has members").await?;
    first.terminate().await?;
    orders.place(BATCH).await?;
    second.wait_until("the rest is cooked", async || Ok(new.meals().await?.len() == BATCH)).await?;
    second.terminate().await?;
    orders.ledger.check_exactly_once(&[old.meals().await?, new.meals().await?].concat())
}

#[tokio::test]
async fn a_route_from_a_cluster_into_itself_is_refused() -> Result<()> {
    let origin = Origin::new(Kind::Consumer).await?;
    let route = origin.to(&testkit::Kafka::shared().await?.url())?;
    route.is_refused(&["without end"]).await.map(drop)
}

#[tokio::test]
async fn an_inbox_that_takes_no_connections_parks_nothing() -> Result<()> {
    let (mut origin, kitchen) = (Origin::new(Kind::Poll).await?, Kitchen::new(Source::Poll).await?);
    let route = origin.to(kitchen.database.url())?.args("--attempts 2");
    let (relay, name) = (route.command("run").start().await?, kitchen.database.name());
    let (other, allow) =
        (empty_database(Source::Poll).await?, format!("ALTER DATABASE {name} ALLOW_CONNECTIONS"));
    other.execute(&format!("{allow} false")).await?;
    let end =
        format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'");
    other.execute(&end).await?;
    origin.write(3).await?;
    relay.wait_for_log("is not currently accepting connections").await?;
    other.execute(&format!("{allow} true")).await?;
    relay.wait_for_log("has recovered").await?;
    relay.terminate().await?;
    route.drain().await?;
    origin.check(&kitchen.stored().await?).await
}
