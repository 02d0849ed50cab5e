//! postroom's own format.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::Value;
use testkit::Record;

use crate::capture::copy::Copies;
use crate::capture::shop::{Shop, outline, records, seen, value};

/// A column's type, a value in SQL, and that as JSON.
const TYPES: &str = r#"
    tinyint(1) | TRUE | 1
    mediumint | -8388608 | -8388608
    int(5) zerofill | 42 | 42
    bigint unsigned | 18446744073709551615 | 18446744073709551615
    decimal(30,10) | -12345678901234567890.5 | "-12345678901234567890.5000000000"
    decimal(6,2) zerofill | 0.5 | "0.50"
    float | 16777215 | 16777215.0
    float | 1.2345678 | 1.2345678
    float(7,3) | 1.1 | 1.1
    double | 1.2345678901234567e300 | 1.2345678901234567e300
    double | -0.00000012 | -0.00000012
    bit(1) | 1 | true
    bit(64) | 0xFFFFFFFFFFFFFFFE | 18446744073709551614
    year | 0 | 0
    date | '0001-02-03' | "0001-02-03"
    time(2) | '-838:59:58.25' | "-838:59:58.25"
    datetime(3) | '2024-01-05 10:00:00.5' | "2024-01-05T10:00:00.500"
    timestamp NULL | '2024-01-05 10:00:00' | "2024-01-05T10:00:00Z"
    char(4) | 'é ' | "é"
    varchar(9) CHARACTER SET latin1 | '€"' | "€\""
    text COLLATE utf8mb4_bin | '🙂' | "🙂"
    binary(3) | 0xFF | "/wAA"
    blob | 0x00FF | "AP8="
    enum('a','b') | 'b' | "b"
    set('a','b','c') | 'c,a' | ["a","c"]
    set('a') | '' | []
    json | '{"a": [1, 2.5, null]}' | {"a": [1, 2.5, null]}
    point | ST_GeomFromText('POINT(1 2)') | "AAAAAAEBAAAAAAAAAAAA8D8AAAAAAAAAQA=="
    int AS (id * 0 + 7) VIRTUAL | DEFAULT | 7
    int INVISIBLE | 8 | 8
    int | NULL | null"#;

#[tokio::test]
async fn every_type_is_alike_in_snapshot_and_stream() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    let types =
        Vec::from_iter(TYPES.lines().skip(1).map(|it| Vec::from_iter(it.trim().split(" | "))));
    let list = |each: &dyn Fn(usize, &[&str]) -> String| {
        Vec::from_iter(types.iter().enumerate().map(|(n, parts)| each(n, parts))).join(",")
    };
    let columns = list(&|n, parts| format!("c{n} {}", parts[0]));
    shop.execute(&format!("CREATE TABLE kinds (id int PRIMARY KEY, {columns})")).await?;
    let (names, values) = (list(&|n, _| format!("c{n}")), list(&|_, parts| parts[1].to_owned()));
    let members = list(&|n, parts| format!("\"c{n}\":{}", parts[2]));
    for (id, op) in [(1, "snapshot"), (2, "insert")] {
        shop.execute(&format!("INSERT INTO kinds (id, {names}) VALUES ({id}, {values})")).await?;
        let [record] = &records(&shop.capture("kinds")).await?[..] else { panic!("not one {op}") };
        let text = String::from_utf8(record.value.clone().unwrap_or_default())?;
        assert!(text.contains(&format!(r#""after":{{"id":{id},{members}}}"#)), "{text}");
        assert_eq!(value(record)?["op"], op);
    }
    Ok(())
}

fn sequences(records: &[Record]) -> Vec<&str> {
    records.iter().filter_map(|record| record.header("sequence")).collect()
}

#[tokio::test]
async fn each_operation_has_its_record_and_the_same_one_on_redelivery() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    let name = shop.database.name();
    shop.fill("orders", 1).await?;
    shop.execute(
        "CREATE TABLE notes (id int, body text); INSERT INTO notes VALUES (1, 'a'), (1, 'a')",
    )
    .await?;
    let run = shop.capture("orders,not*").arg("--tombstones");
    let mut all = records(&run).await?;
    assert_eq!(outline(&seen(&all)?), "snapshot notes 0, snapshot notes 0, snapshot orders 1");
    shop.execute("CREATE TABLE kept AS SELECT * FROM postroom_documents").await?;
    shop.execute(
        "BEGIN; INSERT INTO orders VALUES (2, 0, 'b'); UPDATE orders SET version = 1 WHERE id = 2;
         UPDATE orders SET id = 3 WHERE id = 1; COMMIT;
         BEGIN; DELETE FROM orders; ROLLBACK; TRUNCATE orders; INSERT INTO orders VALUES (4, 0, 'c')",
    )
    .await?;
    let changes = records(&run).await?;
    assert_eq!(
        outline(&seen(&changes)?),
        "insert orders 2, update orders 2, delete orders 1, insert orders 3, truncate orders 0, insert orders 4"
    );
    let (update, tombstone, truncate) = (value(&changes[1])?, &changes[3], &changes[5]);
    assert_eq!((&update["before"]["version"], &update["after"]["version"]), (&0.into(), &1.into()));
    assert_eq!(update["table"], Value::from(format!("{name}.orders")));
    assert_eq!((tombstone.header("type"), &tombstone.value), (Some("tombstone"), &None));
    assert_eq!(changes[0].header("source"), Some(&*format!("{name}.orders")));
    assert_eq!(truncate.header(postroom::header::ORDER), Some("barrier"));

    shop.execute(
        "DELETE FROM postroom_documents; INSERT INTO postroom_documents SELECT * FROM kept",
    )
    .await?;
    assert_eq!(records(&run).await?, changes);
    all.extend(changes);

    shop.execute("INSERT INTO notes VALUES (1, 'a'); DELETE FROM notes LIMIT 1; UPDATE notes SET id = 2 LIMIT 1").await?;
    all.extend(records(&run).await?);
    for _ in 0..2 {
        all.extend(records(&run.clone().args("--snapshot notes")).await?);
    }
    assert!(sequences(&all).is_sorted(), "{:?}", sequences(&all));
    let truncates = all.iter().enumerate().filter(|(_, it)| it.header("type") == Some("truncate"));
    for (place, _) in truncates {
        assert!(sequences(&all[place - 1..place + 2]).is_sorted_by(|a, b| a < b));
    }
    assert_eq!(HashSet::<_>::from_iter(all.iter().map(|it| it.header("id"))).len(), all.len());
    Copies::of(&all)?.check(&shop.database, &["orders", "notes"]).await
}
