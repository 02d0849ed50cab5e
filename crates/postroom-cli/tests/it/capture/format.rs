//! The records of `--capture`.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::{Value, json};
use testkit::{Postgres, Record};

use super::shop::{LARGE_TEXT, ROWS, Shop, drain, outline, value};
use crate::fixture::postroom;

async fn records(shop: &Shop, tables: &str) -> Result<Vec<Record>> {
    shop.capture(tables).arg("--once").succeeds().await?.records()
}

#[tokio::test]
async fn each_operation_has_its_record() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("INSERT INTO orders VALUES (1, 0, 'a')").await?;
    let mut all = records(&shop, "orders").await?;
    shop.execute("UPDATE orders SET body = 'b'; UPDATE orders SET id = 2; TRUNCATE orders").await?;
    shop.execute("ALTER TABLE orders REPLICA IDENTITY FULL; INSERT INTO orders VALUES (3)").await?;
    shop.execute("ALTER TABLE orders DROP body; DELETE FROM orders").await?;
    all.extend(records(&shop, "orders").await?);

    let row = |id: u8, body: &str| json!({ "id": id, "version": 0, "body": body });
    let id = |id: u8| json!({ "id": id });
    let expected = [
        ("snapshot", id(1), Value::Null, row(1, "a")),
        ("update", id(1), Value::Null, row(1, "b")),
        ("delete", id(1), id(1), Value::Null),
        ("insert", id(2), id(1), row(2, "b")),
        ("truncate", Value::Null, Value::Null, Value::Null),
        ("insert", id(3), Value::Null, json!({ "id": 3, "version": null, "body": null })),
        ("delete", id(3), json!({ "id": 3, "version": null }), Value::Null),
    ];
    assert_eq!(all.len(), expected.len());
    let mut positions = Vec::new();
    for (record, (op, key, before, after)) in all.iter().zip(expected) {
        let (value, source) = (value(record)?, format!("{}.public.orders", shop.database.name()));
        let position = value["position"].as_str().unwrap_or_default().to_owned();
        let table = "public.orders";
        let whole = json!({ "op": op, "table": table, "key": key, "before": before, "after": after, "position": position });
        assert_eq!(value, whole);
        assert_eq!(record.key, (!key.is_null()).then(|| key.to_string().into_bytes()));
        let headers = (record.header("type"), record.header("source"));
        assert_eq!((&*record.topic, headers), (table, (Some(op), Some(&*source))));
        positions.push(position);
    }
    assert!(positions.is_sorted() && positions[1] == positions[4] && positions[4] < positions[5]);
    assert_eq!(all.iter().map(|r| r.header("id")).collect::<HashSet<_>>().len(), all.len());
    Ok(())
}

#[tokio::test]
async fn values_are_readable_and_alike_in_snapshot_and_stream() -> Result<()> {
    let shop = Shop::new().await?;
    let name = shop.database.name();
    let setup = format!(
        r#"CREATE TYPE mood AS ENUM ('sad'); CREATE DOMAIN count AS integer;
           CREATE TABLE "Odd, ""name" (n numeric(8,2), f float8, at timestamptz, local timestamp, day date,
               span interval, doc jsonb, raw bytea, ok boolean, moods mood[], c count, m money,
               twice integer GENERATED ALWAYS AS (c * 2) STORED);
           ALTER TABLE "Odd, ""name" REPLICA IDENTITY FULL;
           ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'; ALTER DATABASE {name} SET datestyle = German"#
    );
    let insert = r#"INSERT INTO "Odd, ""name" VALUES (12.5, 0.1, '2024-01-05 12:00+02', '2024-01-05 12:00:00.25',
        '2024-01-05', '90 min', '{"a": [1]}', '\xff', true, '{sad,NULL}', 7, 1234.5)"#;
    shop.execute(&format!("{setup}; {insert}")).await?;
    let mut all = records(&shop, r#""Odd, ""name""#).await?;
    shop.execute(insert).await?;
    all.extend(records(&shop, r#""Odd, ""name""#).await?);

    let expected = json!({
        "n": "12.50", "f": 0.1, "at": "2024-01-05T10:00:00Z", "local": "2024-01-05T12:00:00.25",
        "day": "2024-01-05", "span": "PT1H30M", "doc": { "a": [1] }, "raw": "/w==", "ok": true,
        "moods": ["sad", null], "c": 7, "m": "1234.50",
    });
    assert_eq!(all.len(), 2);
    for record in all {
        assert_eq!((&*record.topic, &record.key), ("public.Odd___name", &None));
        assert_eq!(value(&record)?["after"], expected);
    }
    Ok(())
}

#[tokio::test]
async fn money_has_the_digits_of_the_databases_currency() -> Result<()> {
    let cluster = Postgres::private().await?;
    cluster.restart_with_locale("ja_JP").await?;
    let shop = Shop::on(&cluster).await?;
    let name = shop.database.name();
    shop.execute(&format!(
        "ALTER DATABASE {name} SET lc_monetary = 'ja_JP.UTF-8'; ALTER TABLE orders ADD m money"
    ))
    .await?;
    for id in 1..=2 {
        shop.execute(&format!(
            "SET lc_monetary = 'ja_JP.UTF-8'; INSERT INTO orders (id, m) VALUES ({id}, 1500)"
        ))
        .await?;
        assert_eq!(drain(&shop.capture("orders")).await?[0].after["m"], "1500");
    }
    Ok(())
}

#[tokio::test]
async fn on_postgres_18_an_array_of_geometries_has_an_item_for_each() -> Result<()> {
    let cluster = Postgres::with_failover_slots().await?;
    let shop = Shop::on(&cluster).await?;
    let setup = "CREATE EXTENSION postgis; ALTER TABLE orders ADD g geometry[];
        INSERT INTO orders (id, g) VALUES (1, ARRAY['POINT(1 2)', 'POINT(3 4)']::geometry[])";
    shop.execute(setup).await?;
    let items = shop.database.column("SELECT unnest(g)::text FROM orders").await?;
    assert_eq!(drain(&shop.capture("orders")).await?[0].after["g"], json!(items));
    Ok(())
}

#[tokio::test]
async fn an_untouched_large_value_is_itself_or_a_placeholder() -> Result<()> {
    check_large_values("pgoutput").await
}

#[tokio::test]
async fn an_untouched_large_value_is_a_placeholder_with_decoderbufs_too() -> Result<()> {
    check_large_values("decoderbufs").await
}

async fn check_large_values(plugin: &str) -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("ALTER TABLE items REPLICA IDENTITY FULL").await?;
    let large = shop.database.value(&format!("SELECT {LARGE_TEXT}")).await?;
    for table in ["items", "orders"] {
        shop.execute(&format!("INSERT INTO {table} VALUES (1, 0, {LARGE_TEXT})")).await?;
    }
    let runs = [
        (shop.capture("items,orders"), "__postroom_unchanged"),
        (shop.connector(&[("plugin.name", plugin)])?, "__debezium_unavailable_value"),
    ];
    for (run, _) in &runs {
        assert!(drain(run).await?.iter().all(|seen| seen.after["body"] == large));
    }
    shop.execute("UPDATE items SET version = 1; UPDATE orders SET version = 1").await?;
    for (run, placeholder) in &runs {
        let bodies: Vec<_> = drain(run).await?.iter().map(|s| s.after["body"].clone()).collect();
        assert_eq!(bodies, [json!(large), json!(placeholder)]);
    }
    Ok(())
}

#[tokio::test]
async fn an_id_is_the_same_on_redelivery() -> Result<()> {
    let shop = Shop::new().await?;
    let run = shop.capture("orders");
    // The rows of one statement share their positions in the WAL.
    for change in
        ["INSERT INTO orders SELECT n FROM generate_series(1, 1000) n", "DELETE FROM orders"]
    {
        shop.execute(change).await?;
        let (relay, mut pipe) = run.spawn_piped()?;
        let first = pipe.read(20).await?;
        relay.kill().await?;
        let again = records(&shop, "orders").await?;
        let ids = |records: &[Record]| -> Vec<_> {
            records.iter().map(|record| record.header("id").map(str::to_owned)).collect()
        };
        assert_eq!(ids(&first), ids(&again[..20]));
        assert_eq!(ids(&again).into_iter().collect::<HashSet<_>>().len(), ROWS);
    }
    Ok(())
}

#[tokio::test]
async fn an_inbox_takes_each_row_once() -> Result<()> {
    let shop = Shop::new().await?;
    let consumer = Postgres::shared().await?.create_database().await?;
    postroom("init --inbox").arg(consumer.url()).succeeds().await?;
    shop.fill("orders", 5).await?;
    let run = shop.capture_to("orders", consumer.url()).arg("--once");
    run.succeeds().await?;
    shop.execute("UPDATE orders SET version = 1 WHERE id = 1").await?;
    run.args("--snapshot orders").succeeds().await?;
    let events = "SELECT event_type, count(*) FROM inbox GROUP BY 1 ORDER BY 1";
    assert_eq!(consumer.rows(events).await?, [["snapshot", "6"], ["update", "1"]]);
    Ok(())
}

#[tokio::test]
async fn a_route_can_start_now_with_its_own_topics() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 1).await?;
    let run = shop.capture("orders").args("--start now --topic {database}.all.{table}");
    assert_eq!(outline(&drain(&run).await?), "");
    shop.execute("SET synchronous_commit = off; DELETE FROM orders").await?;
    let records = run.arg("--once").succeeds().await?.records()?;
    assert_eq!(records[0].topic, format!("{}.all.orders", shop.database.name()));
    Ok(())
}
