//! What can't be seen is not called healthy.

use anyhow::Result;
use serde_json::Value;
use testkit::{Kafka, Postgres, Reply, Webhook};

use super::{LISTEN, address_of, get, says, search};
use crate::capture::shop::Shop;
use crate::fixture::{Outbox, Source, postroom};

async fn first_route(address: &str) -> Result<Value> {
    let name =
        serde_json::from_str::<Value>(&get(&format!("{address}api/routes")).await?.1)?["routes"][0]
            ["report"]["route"]
            .take();
    let url = format!("{address}api/routes?open={}", name.as_str().unwrap_or_default());
    Ok(serde_json::from_str::<Value>(&get(&url).await?.1)?["routes"][0].take())
}

fn latest_sample(route: &Value) -> &Value {
    route["history"].as_array().and_then(|history| history.last()).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn a_backlog_that_row_level_security_hides_is_not_ok() -> Result<()> {
    let mut outbox = Outbox::new(Source::Poll).await?;
    let cluster = Postgres::shared().await?;
    let role = cluster.create_role("watcher").await?;
    outbox.init().flag("--relay-role", &role).succeeds().await?;
    outbox.drain().await?;
    outbox.write(3).await?;
    outbox.database.execute("ALTER TABLE outbox ENABLE ROW LEVEL SECURITY").await?;
    outbox.url = cluster.url_as(&role, &outbox.database);
    says(outbox.command("status --allow-down"), 1, &["unverified", "row-level security"]).await?;

    let console = outbox.command("console").args(LISTEN).spawn()?;
    let answers = search(&address_of(&console).await?, "order1").await?;
    assert!(answers[0]["blind_spots"].to_string().contains("row-level security"));
    console.terminate().await.map(drop)
}

#[tokio::test]
async fn a_consumer_with_no_state_tables_is_unverified() -> Result<()> {
    let consumer = |command| {
        postroom(command).args("--from kafka://127.0.0.1:1 --subscribe a --group g --to stdout")
    };
    says(consumer("status"), 1, &["unverified", "whether a relay is running"]).await?;
    says(consumer("status --allow-down"), 0, &["whether a relay is running"]).await?;
    let console = consumer("console").args(LISTEN).spawn()?;
    let address = &address_of(&console).await?;
    let is_unverified = async || Ok(first_route(address).await?["report"]["state"] == "unverified");
    console.wait_until("the console says so too", is_unverified).await?;
    assert!(search(address, "7").await?[0]["blind_spots"].to_string().contains("no record"));
    console.terminate().await.map(drop)
}

#[tokio::test]
async fn a_capture_with_no_state_tables_is_ok_only_while_its_slot_moves() -> Result<()> {
    let (shop, hook) = (Shop::new().await?, Webhook::new().await?);
    let file = shop.connector_file(&[])?;
    let capture =
        |command| postroom(command).arg(&file).flag("--from", &shop.url).flag("--to", hook.url());
    let relay = capture("run").args(LISTEN).start().await?;
    let address = &address_of(&relay).await?;
    shop.wait_until_confirmed(&relay).await?;
    let reaches = async |state: &str| {
        let has_it = async || {
            let status = capture("status --json").spawn()?.end().await?.stdout;
            Ok(serde_json::from_slice::<Value>(&status)?["routes"][0]["state"] == state)
        };
        relay.wait_until(&format!("the state is {state}"), has_it).await
    };
    reaches("ok").await?;

    hook.answer(|_| Reply::Status(503));
    shop.fill("orders", 1).await?;
    reaches("unverified").await?;
    let is_stalled = async || {
        let route = first_route(address).await?;
        Ok(route["report"]["state"] == "stalled"
            && latest_sample(&route)["delay_seconds"].is_null())
    };
    relay.wait_until("its own console knows why, and claims no delay", is_stalled).await?;
    let route = first_route(address).await?;
    let cause = &route["report"]["findings"]
        .as_array()
        .and_then(|all| all.iter().find(|f| f.to_string().contains("503")));
    assert!(cause.is_some_and(|cause| cause["fix"].is_string()), "{route}");
    relay.kill().await.map(drop)
}

#[tokio::test]
async fn a_connector_that_a_rejection_has_stopped_says_why() -> Result<()> {
    let (shop, kafka) = (Shop::new().await?, Kafka::shared().await?);
    let file = shop.connector_file(&[])?;
    kafka.create_topic(&format!("{}.public.orders", shop.database.name()), 1).await?;
    let capture =
        |command| postroom(command).arg(&file).flag("--from", &shop.url).flag("--to", kafka.url());
    capture("run --once").succeeds().await?;
    shop.execute("INSERT INTO orders VALUES (1, 0, repeat('x', 200000))").await?;
    let cause = ["the last relay ended with", "was rejected"];
    capture("run --once --to-option message.max.bytes=100000")
        .exits(1)
        .await?
        .explains(&cause[1..])?;
    says(capture("status"), 1, &cause).await?;
    capture("run --once").succeeds().await?;
    assert!(!capture("status").exits(1).await?.text().contains(cause[0]));
    Ok(())
}

#[tokio::test]
async fn a_standby_claims_no_rate() -> Result<()> {
    let outbox = Outbox::new(Source::Sqlite).await?;
    let _leader = outbox.run().start().await?;
    let standby = outbox.run().args(LISTEN).spawn()?;
    let address = &address_of(&standby).await?;
    let has_a_sample = async || Ok(latest_sample(&first_route(address).await?).is_object());
    standby.wait_until("it has a sample", has_a_sample).await?;
    assert!(latest_sample(&first_route(address).await?)["events_per_second"].is_null());
    Ok(())
}
