//! Snapshots beside the stream, and `postroom snapshot`.

use anyhow::Result;
use serde_json::Value;
use testkit::{Kafka, Pipe, Postroom, Record};

use super::copy::Copies;
use super::shop::{COLUMNS, Churn, LARGE_TEXT, ROWS, Shop, drain, outline, records, seen};
use crate::fixture::postroom;

impl Shop {
    pub(super) fn snapshot(&self, arguments: &str) -> Postroom {
        postroom("snapshot").args(arguments).flag("--from", &self.url)
    }
}

fn rows_in(records: &[Record]) -> usize {
    records.iter().filter(|record| record.header("type") == Some("snapshot")).count()
}

/// Up to and with the first record that has this text.
async fn read_until(pipe: &mut Pipe, text: &str) -> Result<Vec<Record>> {
    let mut records = Vec::<Record>::new();
    while !records
        .last()
        .and_then(|it| it.value.as_ref())
        .is_some_and(|it| String::from_utf8_lossy(it).contains(text))
    {
        let next = pipe.read(1).await?;
        anyhow::ensure!(!next.is_empty(), "the relay has ended");
        records.extend(next);
    }
    Ok(records)
}

#[tokio::test]
async fn a_requested_snapshot_lets_changes_pass_and_shows_its_progress() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 25 * ROWS).await?;
    shop.execute("ANALYZE orders").await?;
    let run = shop.capture("orders,items").args("--start now");
    let (relay, mut pipe) = run.spawn_piped()?;
    relay.wait_for_log("relaying").await?;
    shop.snapshot("start orders").succeeds().await?;
    let mut all = pipe.read(ROWS).await?;

    let mut progress = Value::Null;
    let is_shown = async || {
        let status = shop.snapshot("status --json").succeeds().await?;
        progress = serde_json::from_slice(&status.stdout)?;
        Ok(progress["rows"].as_u64() > Some(0))
    };
    relay.wait_until("progress is shown", is_shown).await?;
    assert_eq!(
        (&progress["state"], &progress["estimated_rows"]),
        (&"reading".into(), &25_000.into())
    );
    assert!(progress["seconds_left"].is_number());
    let status = postroom("status --capture orders,items").flag("--from", &shop.url);
    assert!(status.succeeds().await?.text().contains("public.orders: reading, "));
    // The sink takes nothing now, and the snapshot holds nothing meanwhile.
    assert_eq!(shop.slots().await?.len(), 1);
    shop.execute("SET lock_timeout = '5s'; BEGIN; LOCK orders; COMMIT").await?;

    shop.execute("UPDATE orders SET version = 1 WHERE id IN (1, 24999); INSERT INTO items VALUES (1, 0, 'passes')").await?;
    all.extend(read_until(&mut pipe, "passes").await?);
    assert!(rows_in(&all) < 24 * ROWS, "{} rows came first", rows_in(&all));
    all.extend(read_until(&mut pipe, r#"{"id":25000}"#).await?);
    relay.terminate().await?;
    assert_eq!(shop.snapshot("status").succeeds().await?.text(), "");
    Copies::of(&all)?.check(&shop.database, &["orders", "items"]).await
}

/// Each row's versions only rise, so a stale row would show.
#[tokio::test]
async fn no_stale_row_follows_a_newer_change() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 2 * ROWS).await?;
    shop.execute(&format!("UPDATE orders SET body = {LARGE_TEXT} WHERE id % 100 = 0")).await?;
    let relay = shop.capture("orders").args("--start now").start().await?;
    let mut session = shop.database.session().await?;
    session.execute("SET synchronous_commit = off").await?;
    shop.snapshot("start").succeeds().await?;
    for round in 0..1000 {
        if relay.log().contains("snapshot: read ") {
            break;
        }
        let sql = format!("UPDATE orders SET version = version + 1 WHERE id % 50 = {}", round % 2);
        session.execute(&sql).await?;
    }
    relay.wait_for_log("snapshot: read ").await?;
    shop.wait_until_confirmed(&relay).await?;
    let all = relay.terminate().await?.records()?;
    let mut versions = std::collections::HashMap::new();
    for change in seen(&all)? {
        let version = change.after["version"].as_i64();
        assert!(versions.insert(change.id, version).flatten() <= version, "{change:?}");
    }
    Copies::of(&all)?.check(&shop.database, &["orders"]).await
}

#[tokio::test]
async fn after_a_crash_a_snapshot_goes_on_from_its_last_chunk() -> Result<()> {
    for is_first in [true, false] {
        let shop = Shop::new().await?;
        shop.fill("orders", 12 * ROWS).await?;
        let mut run = shop.capture("orders");
        if !is_first {
            drain(&run.clone().args("--start now")).await?;
            run = run.args("--snapshot orders");
        }
        let (relay, mut pipe) = run.spawn_piped()?;
        let mut all = pipe.read(9 * ROWS).await?;
        let has_got_on = async || {
            let status: Value =
                serde_json::from_slice(&shop.snapshot("status --json").succeeds().await?.stdout)?;
            Ok(status["rows"].as_u64() >= Some(4000))
        };
        relay.wait_until("its progress is stored", has_got_on).await?;
        relay.kill().await?;
        all.extend(pipe.read_to_end().await?);
        shop.execute("DELETE FROM orders WHERE id % 1000 = 1").await?;
        let rest = records(&run).await?;
        assert!((1..=8 * ROWS).contains(&rows_in(&rest)), "{} rows were left", rows_in(&rest));
        assert_eq!(shop.slots().await?, ["postroom_DB_capture pgoutput"]);
        all.extend(rest);
        Copies::of(&all)?.check(&shop.database, &["orders"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn composite_and_text_keys_are_read_in_their_own_order() -> Result<()> {
    let shop = Shop::new().await?;
    let setup = r"CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden;
        CREATE TABLE pairs (name hidden.citext, n integer, PRIMARY KEY (name, n));
        INSERT INTO pairs SELECT (ARRAY['a', 'B', 'c''', 'D\', 'é', ''])[n % 6 + 1], n FROM generate_series(1, 600) n;
        CREATE TABLE spans (day date NOT NULL, word text NOT NULL, UNIQUE (word, day)); ALTER TABLE spans REPLICA IDENTITY FULL;
        INSERT INTO spans SELECT date '2020-01-01' + n % 7, md5((n / 7)::text) FROM generate_series(1, 300) n;
        CREATE TYPE point2 AS (x integer, y integer); CREATE TABLE places (at point2 PRIMARY KEY);
        INSERT INTO places SELECT (n % 7, n)::point2 FROM generate_series(1, 100) n";
    shop.execute(setup).await?;
    drain(&shop.capture("orders")).await?;
    let all = records(&shop.capture("orders,pairs,spans,places")).await?;
    assert_eq!(all.len(), 1000);
    Copies::of(&all)?.check(&shop.database, &["pairs", "spans"]).await
}

#[tokio::test]
async fn a_table_with_no_key_is_emptied_and_sent_whole_beside_its_changes() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("ALTER TABLE orders DROP CONSTRAINT orders_pkey, REPLICA IDENTITY FULL").await?;
    shop.fill("orders", 2 * ROWS).await?;
    let relay = shop.capture("orders,items").start().await?;
    shop.wait_until_confirmed(&relay).await?;
    let refused = shop.snapshot("start orders").flag("--where", "id < 5").exits(1).await?;
    refused.explains(&["has no key", "leave out the condition"])?;
    let churn = Churn::start(&shop.database, &["items", "orders"]);
    shop.snapshot("start orders --wait").succeeds().await?;
    churn.finish().await?;
    shop.wait_until_confirmed(&relay).await?;
    let all = relay.terminate().await?.records()?;
    assert_eq!(all.iter().filter(|it| it.header("type") == Some("truncate")).count(), 1);
    Copies::of(&all)?.check(&shop.database, &["orders", "items"]).await
}

#[tokio::test]
async fn a_request_waits_for_a_relay_and_can_be_narrowed_or_cancelled() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 5).await?;
    shop.fill("items", 5).await?;
    let run = shop.capture("orders,items");
    shop.snapshot("start").exits(1).await?.explains(&["has not run yet"])?;
    drain(&run).await?;
    shop.snapshot("start ordres").exits(1).await?.explains(&["did you mean \"public.orders\"?"])?;
    shop.snapshot("start")
        .flag("--where", "cost > 1")
        .exits(1)
        .await?
        .explains(&["--where", "cost"])?;
    shop.snapshot("start").flag("--where", "true); DELETE FROM items; --").exits(2).await?;

    shop.snapshot("start").flag("--where", "id > 3").succeeds().await?;
    let status = shop.snapshot("status items").succeeds().await?.text();
    assert_eq!(status, "public.items where id > 3: requested, 0 rows; because it was requested\n");
    shop.snapshot("cancel public.it*").succeeds().await?;
    assert_eq!(outline(&drain(&run).await?), "snapshot orders 4, snapshot orders 5");
    assert_eq!(outline(&drain(&run).await?), "");
    Ok(())
}

#[tokio::test]
async fn cancelling_a_snapshot_that_the_route_needs_warns() -> Result<()> {
    let shop = Shop::new().await?;
    drain(&shop.capture("orders")).await?;
    let mut open = shop.database.session().await?;
    shop.execute("ALTER PUBLICATION postroom_capture ADD TABLE items").await?;
    open.execute("BEGIN; INSERT INTO items VALUES (1)").await?;
    let relay = shop.capture("orders,items").start().await?;
    relay.wait_for_log("waits for the open transaction").await?;
    let cancelled = shop.snapshot("cancel items").succeeds().await?;
    assert!(cancelled.stderr.contains("copies of \"public.items\" stay wrong or incomplete"));
    open.execute("ROLLBACK").await?;
    relay.terminate().await.map(drop)
}

#[tokio::test]
async fn an_open_transaction_holds_up_only_the_snapshot_of_its_own_table() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("items", 2).await?;
    let relay = shop.capture("public.*").args("--start now").start().await?;
    let mut open = shop.database.session().await?;
    open.execute("BEGIN; INSERT INTO items VALUES (3)").await?;
    shop.snapshot("start items").succeeds().await?;
    relay.wait_for_log("waits for the open transaction").await?;
    let late = format!(
        "CREATE TABLE empty ({COLUMNS}); CREATE TABLE late AS SELECT 1 AS id; ALTER TABLE late ADD PRIMARY KEY (id)"
    );
    shop.execute(&late).await?;
    shop.execute("INSERT INTO orders VALUES (1)").await?;
    relay.wait_for_records(2).await?;
    open.execute("COMMIT").await?;
    relay.wait_for_log("rows of \"public.items\"").await?;
    shop.wait_until_confirmed(&relay).await?;
    Copies::of(&relay.terminate().await?.records()?)?
        .check(&shop.database, &["orders", "items", "late"])
        .await
}

#[tokio::test]
async fn a_connector_that_keeps_its_state_in_kafka_takes_requests_and_signals_there() -> Result<()>
{
    let (shop, kafka) = (Shop::new().await?, Kafka::shared().await?);
    let (name, url) = (shop.database.name(), kafka.url());
    let (topic, signals) = (format!("{name}.public.orders"), format!("{name}-signal"));
    kafka.create_topic(&topic, 1).await?;
    kafka.create_topic(&signals, 1).await?;
    shop.fill("orders", 3).await?;
    let file = shop.connector_file(&[
        ("table.include.list", "public.orders"),
        ("snapshot.mode", "no_data"),
        ("signal.enabled.channels", "kafka"),
        ("signal.kafka.topic", &signals),
        ("signal.kafka.bootstrap.servers", url.trim_start_matches("kafka://")),
    ])?;
    let relay =
        postroom("run").arg(&file).flag("--from", &shop.url).flag("--to", &url).start().await?;
    let start = shop.snapshot("start orders --wait").arg(&file).flag("--to", &url);
    start.flag("--where", "id = 1").succeeds().await?;

    let signal = r#"{"type": "execute-snapshot", "data": {"data-collections": ["public.orders"],
        "additional-conditions": [{"data-collection": "public.orders", "filter": "id = 3"}]}}"#;
    let (key, value) = (Some(name.into()), Some(signal.into()));
    kafka
        .feed(&[Record { topic: signals, partition: None, key, value, headers: Vec::new() }])
        .await?;
    relay
        .wait_until("the signal is obeyed", async || Ok(kafka.read(&topic).await?.len() == 2))
        .await?;
    relay.terminate().await?;
    let all = kafka.read(&topic).await?;
    assert_eq!(outline(&seen(&all)?), "snapshot orders 1, snapshot orders 3");
    assert_eq!(super::shop::value(&all[1])?["source"]["snapshot"], "incremental");
    Ok(())
}

#[tokio::test]
async fn signals_in_a_table_start_pause_and_stop_snapshots() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("CREATE TABLE signals (id serial PRIMARY KEY, type text, data text)").await?;
    shop.fill("orders", 1).await?;
    shop.fill("items", 1).await?;
    let run = shop
        .connector(&[("snapshot.mode", "no_data"), ("signal.data.collection", "public.signals")])?;
    let after = async |signals: &str| {
        shop.execute(&format!("INSERT INTO signals (type, data) VALUES {signals}")).await?;
        let mut seen = drain(&run).await?;
        seen.retain(|change| change.table != "signals");
        anyhow::Ok(outline(&seen))
    };
    drain(&run).await?;
    let both = r#"('execute-snapshot', '{"data-collections": ["public.orders", "public.it.*"]}')"#;
    assert_eq!(
        after(&format!("('pause-snapshot', NULL), {both}, ('execute-snapshot', '{{')")).await?,
        ""
    );
    let stop = r#"('stop-snapshot', '{"data-collections": ["public.items"]}')"#;
    assert_eq!(after(&format!("{stop}, ('resume-snapshot', NULL)")).await?, "snapshot orders 1");
    let statement = r#"('execute-snapshot', '{"data-collections": ["public.items"], "additional-conditions":
        [{"data-collection": "public.items", "filter": "true; COMMIT; DELETE FROM items"}]}')"#;
    assert_eq!((after(statement).await?, shop.database.count("items").await?), (String::new(), 1));
    Ok(())
}
