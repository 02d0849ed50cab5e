//! Snapshots beside the stream.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;
use testkit::MySql;

use super::{count_of, killed_after};
use crate::capture::copy::Copies;
use crate::capture::shop::{Churn, ROWS, Shop, drain, outline, records, seen, value};

/// Each key's columns, and their values for a number `n` from 1 to 60. That makes for several chunks.
const KEYS: [(&str, &str); 12] = [
    ("a varchar(9), b int", "elt(n % 4 + 1, 'a', 'B', 'é', 'a\t'), 30 - n"),
    (
        "a varchar(9) COLLATE utf8mb4_bin, b char(3) CHARACTER SET latin1 COLLATE latin1_swedish_ci",
        "elt(n % 3 + 1, 'a', 'B', 'a''b'), concat(elt(n % 4 + 1, 'å', 'z', 'Ö', 'b'), n)",
    ),
    ("a varchar(9) CHARACTER SET utf16", "concat(elt(n % 3 + 1, 'Ā', 'z', ''), n)"),
    (
        "a binary(3), b varbinary(3)",
        "unhex(hex(n % 5 * 50)), concat(unhex(lpad(hex(n div 3), 2, '0')), unhex(repeat('00', n % 3)))",
    ),
    ("a enum('z', '2', 'a', '1'), b int", "n % 4 + 1, n"),
    ("a bigint unsigned", "18446744073709551615 - n"),
    ("a decimal(30,20)", "1 + (n - 30) * 0.00000000000000000001"),
    (
        "a datetime(6), b time(1), c year",
        "'2024-01-01' + INTERVAL n % 3 MICROSECOND, sec_to_time(n % 5 - 2.5), 1990 + n",
    ),
    ("a timestamp(3), b bit(64)", "'2024-01-01' + INTERVAL n % 2 DAY, 18446744073709551615 - n"),
    ("a int, b int", "n % 7, n"),
    ("a float, b set('x', 'y')", "1 + n / 1e6, 'y'"),
    ("a text", "concat(repeat('x', 700), n)"),
];

#[tokio::test]
async fn every_kind_of_key_is_read_in_its_own_order() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    shop.fill("items", 60).await?;
    for (number, (columns, values)) in KEYS.iter().enumerate() {
        let key = match *columns {
            "a text" => "a(750)".to_owned(),
            "a int, b int" => "a DESC, b".to_owned(),
            _ => ["a", "b", "c"]
                .into_iter()
                .filter(|it| format!(", {columns}").contains(&format!(", {it} ")))
                .collect::<Vec<_>>()
                .join(", "),
        };
        shop.execute(&format!(
            "CREATE TABLE k{number} ({columns}, PRIMARY KEY ({key}));
             INSERT INTO k{number} SELECT {values} FROM (SELECT id AS n FROM items) numbers"
        ))
        .await?;
    }
    let all = records(&shop.capture("k*")).await?;
    for (number, (columns, _)) in KEYS.iter().enumerate() {
        let topic = format!("{}.k{number}", shop.database.name());
        let keys = Vec::from_iter(all.iter().filter(|it| it.topic == topic).map(|it| &it.key));
        assert_eq!((keys.len(), HashSet::<_>::from_iter(&keys).len()), (60, 60), "{columns}");
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_goes_on_after_kills_and_no_stale_row_follows_a_newer_change() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    shop.fill("orders", 8 * ROWS).await?;
    shop.execute("CREATE TABLE items_too AS SELECT * FROM orders WHERE id < 200").await?;
    let (run, churn) =
        (shop.capture("orders,items_too"), Churn::start(&shop.database, &["orders", "items_too"]));
    let (relay, mut pipe) = run.spawn_piped()?;
    let mut first = Vec::new();
    while count_of(&first, "snapshot") < 3 * ROWS {
        first.extend(pipe.read(100).await?);
    }
    let is_stored = async || {
        let status = shop.snapshot("status orders --json").succeeds().await?;
        Ok(serde_json::from_slice::<Value>(&status.stdout)?["rows"].as_u64() > Some(0))
    };
    relay.wait_until("progress is stored", is_stored).await?;
    // The sink takes nothing now, and the snapshot holds nothing meanwhile.
    shop.execute("SET lock_wait_timeout = 60; ALTER TABLE orders ADD note int; UPDATE orders SET note = 1 WHERE id % 50 = 0").await?;
    relay.kill().await?;
    first.extend(pipe.read_to_end().await?);

    let mut rows = HashMap::new();
    for change in first
        .iter()
        .map(value)
        .collect::<Result<Vec<_>>>()?
        .iter()
        .filter(|it| !it["key"].is_null())
    {
        let streamed = rows.insert(change["key"].to_string(), change["after"]["body"].clone());
        if let Some(streamed) = streamed.filter(|_| change["op"] == "snapshot") {
            assert_eq!(change["after"]["body"], streamed, "{change}");
        }
    }
    let mut all = [first, killed_after(&run, 50).await?].concat();
    let rest = run.clone().arg("--once").succeeds().await?;
    assert!(rest.stderr.contains("going on after"), "{}", rest.stderr);
    churn.finish().await?;
    all.extend([rest.records()?, records(&run).await?].concat());
    Copies::without_repeats(&all)?.check(&shop.database, &["orders", "items_too"]).await
}

#[tokio::test]
async fn requests_and_signals_start_narrow_and_cancel_snapshots() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    shop.fill("orders", 3).await?;
    shop.fill("items", 1).await?;
    let run = shop.capture("orders,items").args("--start now");
    assert_eq!(outline(&drain(&run).await?), "");
    let narrowed = |condition| shop.snapshot("start orders").flag("--where", condition);
    assert!(narrowed("absent = 1").exits(1).await?.stderr.contains("--where doesn't fit"));
    narrowed("id > 1").succeeds().await?;
    shop.snapshot("start items").succeeds().await?;
    shop.snapshot("cancel items").succeeds().await?;
    assert!(
        shop.snapshot("status").succeeds().await?.text().contains("orders where id > 1: requested")
    );
    assert_eq!(outline(&drain(&run).await?), "snapshot orders 2, snapshot orders 3");

    let name = shop.database.name();
    shop.execute("CREATE TABLE signals (id varchar(9) PRIMARY KEY, type text, data text)").await?;
    let signals = format!("{name}.signals");
    let run = shop
        .binlog_connector(&[("snapshot.mode", "no_data"), ("signal.data.collection", &signals)])?;
    assert_eq!(outline(&drain(&run).await?), "");
    let data = format!(
        r#"{{"data-collections": ["{name}.orders"], "additional-conditions": [{{"data-collection": "{name}.orders", "filter": "id < 3"}}]}}"#
    );
    shop.execute(&format!("INSERT INTO signals VALUES ('1', 'execute-snapshot', '{data}')"))
        .await?;
    let sent = records(&run).await?;
    assert_eq!(outline(&seen(&sent)?), "insert signals 0, snapshot orders 1, snapshot orders 2");
    assert_eq!(value(&sent[1])?["source"]["snapshot"], "incremental");
    Ok(())
}

/// With no replica to answer, a semi-synchronous commit is in the binlog and stays invisible.
#[tokio::test]
async fn a_commit_that_is_logged_and_not_yet_visible_is_not_undone_by_a_chunk() -> Result<()> {
    let server = MySql::private().await?;
    let shop = Shop::on_mysql(&server).await?;
    let (state, role) =
        (testkit::Database::sqlite()?, if server.is_mariadb() { "master" } else { "source" });
    crate::fixture::postroom("init").flag("--state", state.url()).succeeds().await?;
    shop.fill("orders", 3).await?;
    if !server.is_mariadb() {
        server.execute("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'").await?;
    }
    let relay =
        shop.capture("orders").args("--start now").flag("--state", state.url()).start().await?;
    let set = |setting: &str| format!("SET GLOBAL rpl_semi_sync_{role}_{setting};");
    server
        .execute(&["timeout = 600000", "wait_point = AFTER_SYNC", "enabled = ON"].map(set).concat())
        .await?;
    let database = shop.database.clone();
    let writer = tokio::spawn(async move {
        database.execute("UPDATE orders SET body = 'later' WHERE id = 2").await
    });
    relay.wait_for_records(1).await?;
    assert_eq!(shop.database.count("orders WHERE body = 'later'").await?, 0);
    shop.snapshot("start orders").flag("--state", state.url()).succeeds().await?;
    relay.wait_for_log("snapshot: reading").await?;
    // Time for a snapshot that didn't wait to send its rows.
    shop.snapshot("status").flag("--state", state.url()).succeeds().await?;
    server.execute(&set("enabled = OFF")).await?;
    writer.await??;
    relay.wait_for_log("snapshot: read 3 rows").await?;
    relay.wait_for_records(4).await?;
    Copies::of(&relay.terminate().await?.records()?)?.check(&shop.database, &["orders"]).await
}
