//! Truncates and keyless tables keep their order at every sink, and compacted topics work.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use testkit::{Database, Kafka, Reply, Webhook};

use super::copy::Copies;
use super::shop::{LARGE_TEXT, Shop, drain, outline, seen, value};
use crate::consuming::workers::{CALLS, Worker};
use crate::fixture::{Source, postroom};

const MANUAL: &str = include_str!("../../../../../docs/capture.md");

on_every_database!(an_inboxs_workers_take_a_truncate_alone);

/// A shop with a truncate amid its orders' changes, and with changes of keyless items, all unsent.
async fn with_changes(to: &str, flags: &str, shop: &Shop) -> Result<()> {
    shop.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, REPLICA IDENTITY FULL").await?;
    let run = shop.capture_to("orders,items", to).args(flags);
    drain(&run).await?;
    let insert = |range| format!("INSERT INTO orders SELECT generate_series({range});");
    shop.execute(&format!("{} TRUNCATE orders; {}", insert("1, 200"), insert("150, 349"))).await?;
    let updates = "UPDATE items SET version = version + 1;".repeat(40);
    shop.execute(&format!("INSERT INTO items VALUES (1, 0), (1, 0); {updates}")).await?;
    drain(&run).await.map(drop)
}

async fn inbox() -> Result<Database> {
    let inbox = Source::Poll.database().await?;
    postroom("init --inbox").arg(inbox.url()).succeeds().await.map(|_| inbox)
}

#[tokio::test]
async fn at_a_webhook_that_fails_now_and_then() -> Result<()> {
    let (shop, hook, mut random) =
        (Shop::new().await?, Webhook::new().await?, fastrand::Rng::with_seed(1));
    hook.answer(move |_| Reply::Status(if random.u8(..40) == 0 { 500 } else { 200 }));
    with_changes(&hook.url(), "", &shop).await?;
    Copies::of(&hook.read()?)?.check(&shop.database, &["orders", "items"]).await
}

#[tokio::test]
async fn through_kafka_and_the_manuals_statement() -> Result<()> {
    let (shop, kafka, inbox) = (Shop::new().await?, Kafka::shared().await?, inbox().await?);
    let name = shop.database.name();
    with_changes(&kafka.url(), &format!("--create-topics 3 --topic {name}.{{table}}"), &shop)
        .await?;
    let all =
        [kafka.read(&format!("{name}.orders")).await?, kafka.read(&format!("{name}.items")).await?]
            .concat();
    assert_eq!(all.iter().filter(|it| it.header("type") == Some("truncate")).count(), 3);
    Copies::of(&all)?.check(&shop.database, &["orders", "items"]).await?;

    let block = |title: &str| MANUAL.split(title).nth(1)?.split("```").next();
    inbox.execute(block("-- The copy").context("no table")?).await?;
    let consume = postroom("run --once").flag("--from", kafka.url()).flag("--to", inbox.url());
    let consume = consume.flag("--subscribe", format!("{name}.orders")).flag("--group", name);
    consume
        .flag("--apply", format!("--{}", block("-- Keeps it").context("no statement")?))
        .succeeds()
        .await?;
    let ids = "SELECT min((key->>'id')::int), max((key->>'id')::int), count(*) FROM copy";
    assert_eq!(inbox.rows(ids).await?, [["150", "349", "200"]]);
    Ok(())
}

#[tokio::test]
async fn a_truncate_waits_behind_a_parked_change_and_holds_up_no_other_table() -> Result<()> {
    let (shop, hook) = (Shop::new().await?, Webhook::new().await?);
    let run = shop.capture_to("orders,items", &hook.url());
    drain(&run).await?;
    hook.answer(|request| {
        Reply::Status(if request.body.windows(7).any(|it| it == b"refused") { 422 } else { 200 })
    });
    let changes = "INSERT INTO orders VALUES (1, 0, 'refused'); TRUNCATE orders; INSERT INTO orders VALUES (2);
        INSERT INTO items VALUES (1)";
    shop.execute(changes).await?;
    for _ in 0..2 {
        run.clone().arg("--once").exits(3).await?;
    }
    assert_eq!(outline(&seen(&hook.read()?)?), "insert items 1");
    hook.answer(|_| Reply::Status(200));
    postroom("parked retry --all --capture orders").flag("--from", &shop.url).succeeds().await?;
    drain(&run).await?;
    assert_eq!(
        outline(&seen(&hook.read()?)?),
        "insert items 1, insert orders 1, truncate orders 0, insert orders 2"
    );
    Ok(())
}

async fn an_inboxs_workers_take_a_truncate_alone(source: Source) -> Result<()> {
    let (shop, inbox) = (Shop::new().await?, source.database().await?);
    postroom("init --inbox").arg(inbox.url()).succeeds().await?;
    shop.execute("ALTER TABLE items DROP CONSTRAINT items_pkey, REPLICA IDENTITY FULL").await?;
    let run = shop.capture_to("orders,items", inbox.url()).args("--consumer kitchen");
    drain(&run).await?;
    let changes =
        "INSERT INTO orders VALUES (1), (2); TRUNCATE orders; INSERT INTO orders VALUES (3), (4);
        INSERT INTO items VALUES (5), (6)";
    shop.execute(changes).await?;
    drain(&run).await?;
    let mut worker = Worker::new(&inbox, source, CALLS).await?;
    // Each round fails all that it can take, and then finishes that.
    let mut rounds = Vec::new();
    while inbox.count("inbox WHERE processed_at IS NULL").await? > 0 && rounds.len() < 5 {
        let mut taken = Vec::new();
        while let Some(row) = worker.step("Take", "").await?.pop() {
            worker.session.execute("ROLLBACK").await?;
            let delay = format!(
                "UPDATE inbox SET retry_at = '2100-01-01 00:00:00' WHERE event_id = '{}'",
                row[0]
            );
            inbox.execute(&delay).await?;
            taken.push(
                serde_json::from_str::<serde_json::Value>(&row[4])?["after"]["id"]
                    .as_i64()
                    .unwrap_or(0),
            );
        }
        worker.session.execute("ROLLBACK").await?;
        inbox
            .execute("UPDATE inbox SET processed_at = retry_at WHERE retry_at IS NOT NULL")
            .await?;
        taken.sort();
        rounds.push(taken);
    }
    assert_eq!(rounds, [vec![1, 2, 5], vec![0, 6], vec![3, 4]]);
    Ok(())
}

#[tokio::test]
async fn a_compacted_topic_keeps_whole_rows_and_takes_truncates_and_tombstones() -> Result<()> {
    let (shop, kafka) = (Shop::new().await?, Kafka::shared().await?);
    let topic = format!("{}.orders", shop.database.name());
    let compacted = BTreeMap::from([("cleanup.policy".to_owned(), "compact".to_owned())]);
    kafka.create_configured_topic(&topic, 2, &compacted).await?;
    let to = |tables| shop.capture_to(tables, &kafka.url()).flag("--topic", &topic);
    shop.fill("orders", 5).await?;
    drain(&to("orders")).await?;
    shop.execute(&format!(
        "TRUNCATE orders; INSERT INTO orders VALUES (1, 0, {LARGE_TEXT}), (2, 0, 'a')"
    ))
    .await?;
    shop.execute("UPDATE orders SET version = 1").await?;
    drain(&to("orders")).await?;
    shop.execute("DELETE FROM orders WHERE id = 2").await?;
    drain(&to("orders").arg("--tombstones")).await?;

    let mut all = kafka.read(&topic).await?;
    assert_eq!(all.iter().filter(|record| record.value.is_none()).count(), 1);
    // What compaction leaves is the last record of each key in each partition.
    let mut kept = std::collections::HashSet::new();
    all.reverse();
    all.retain(|record| kept.insert((record.partition, record.key.clone())));
    all.reverse();
    assert!(
        all.iter().all(|it| it.value.is_none() || value(it).is_ok_and(|it| it["op"] != "delete"))
    );
    Copies::of(&all)?.check(&shop.database, &["orders"]).await?;
    to("orders,items").exits(1).await?.explains(&["is compacted", "{table}"])
}
