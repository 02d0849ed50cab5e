//! Statements that change rows with no row events.

use anyhow::{Context, Result, ensure};

use crate::capture::copy::Copies;
use crate::capture::shop::{COLUMNS, Shop, records, seen};
use crate::fixture::postroom;

const PARTS: &str = "PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (2), PARTITION high VALUES LESS THAN (9))";

/// What its consumers must get, and what is done to a table that has two rows. `T` stands for its name.
const MIGRATIONS: [(&str, &str); 17] = [
    ("", "ALTER TABLE T ADD note text, ADD INDEX (version), MODIFY version bigint COMMENT 'wider'"),
    ("insert", "ALTER TABLE T ADD note text; INSERT INTO T VALUES (3, 0, 'a', 'b')"),
    ("snapshot snapshot", "ALTER TABLE T ADD note int DEFAULT 7"),
    ("snapshot snapshot", "ALTER TABLE T ADD note int NOT NULL"),
    ("snapshot snapshot", "ALTER TABLE T ADD twice int AS (id * 2) VIRTUAL"),
    ("snapshot snapshot", "ALTER TABLE T DROP body"),
    ("snapshot snapshot", "ALTER TABLE T RENAME COLUMN body TO other"),
    ("snapshot snapshot", "ALTER TABLE T MODIFY version varchar(9)"),
    ("truncate snapshot snapshot", "ALTER TABLE T DROP version, ADD version int"),
    ("truncate snapshot snapshot", "ALTER TABLE T DROP PRIMARY KEY, ADD PRIMARY KEY (version, id)"),
    ("truncate snapshot snapshot", "ALTER TABLE T DROP PRIMARY KEY"),
    ("truncate snapshot", "ALTER TABLE T PARTS; ALTER TABLE T DROP PARTITION low"),
    ("truncate snapshot", "ALTER TABLE T PARTS; ALTER TABLE T TRUNCATE PARTITION high"),
    (
        "truncate snapshot snapshot",
        "CREATE TABLE _T LIKE T; INSERT INTO _T VALUES (5, 0, 'x'); ALTER TABLE T PARTS;
         ALTER TABLE T EXCHANGE PARTITION high WITH TABLE _T",
    ),
    (
        "truncate snapshot",
        "CREATE TABLE _T_gho LIKE T; ALTER TABLE _T_gho ADD n int DEFAULT 1 FIRST;
         INSERT INTO _T_gho (id) VALUES (2); RENAME TABLE T TO _T_del, _T_gho TO T; DROP TABLE _T_del",
    ),
    ("truncate", "DROP TABLE T; CREATE TABLE T (id int PRIMARY KEY)"),
    ("truncate snapshot", "RENAME TABLE T TO _T; DELETE FROM _T WHERE id = 1; RENAME TABLE _T TO T"),
];

#[tokio::test]
async fn each_migration_gets_the_repair_that_it_needs_and_no_more() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    let mut tables = Vec::from_iter((0..MIGRATIONS.len()).map(|number| format!("t{number}")));
    for table in &tables {
        shop.execute(&format!("CREATE TABLE {table} ({COLUMNS})")).await?;
        shop.fill(table, 2).await?;
    }
    let run = shop.capture("t*");
    let lax = run.clone().args("--name lax --accept-risk stale-copies");
    let (mut all, _) = (records(&run).await?, records(&lax).await?);
    for (table, (_, sql)) in tables.iter().zip(MIGRATIONS) {
        let sql = sql.replace(" PARTS", &format!(" {PARTS}")).replace("_T", &format!("_{table}"));
        let sql =
            (sql + " ").replace(" T ", &format!(" {table} ")).replace(" T;", &format!(" {table};"));
        shop.execute(&sql).await?;
    }
    shop.fill("items", 1).await?;
    shop.execute(&format!(
        "CREATE TABLE t_new ({COLUMNS}); INSERT INTO t_new VALUES (1, 0, 'a'); RENAME TABLE items TO t_renamed"
    ))
    .await?;
    tables.extend(["t_new", "t_renamed"].map(str::to_owned));
    let (later, of_lax) = (records(&run).await?, seen(&records(&lax).await?)?);
    let expected = MIGRATIONS.iter().map(|(expected, _)| *expected).chain(["insert", "snapshot"]);
    for (table, expected) in tables.iter().zip(expected) {
        let ops = seen(&later)?.into_iter().filter(|it| it.table == *table).map(|it| it.op);
        assert_eq!(Vec::from_iter(ops).join(" "), expected, "{table}");
    }
    let mut repaired =
        Vec::from_iter(of_lax.iter().filter(|it| it.op != "insert").map(|it| &it.table));
    repaired.sort();
    repaired.dedup();
    assert_eq!(repaired, ["t14", "t15", "t16", "t_renamed"]);
    all.extend(later);
    Copies::of(&all)?
        .check(&shop.database, &Vec::from_iter(tables.iter().map(String::as_str)))
        .await
}

#[tokio::test]
async fn status_fails_while_a_named_table_is_gone_and_the_others_go_on() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    let relay = shop.capture("orders,items").start().await?;
    shop.execute("DROP TABLE items; INSERT INTO orders VALUES (1, 0, 'passes')").await?;
    relay.wait_until("the change passes", async || Ok(relay.has_printed("passes"))).await?;
    let status = postroom("status --capture orders,items").flag("--from", &shop.url);
    let text = status.spawn()?.end().await?.text();
    ensure!(text.contains("it was renamed or dropped") && text.contains("binlog"), "{text}");
    shop.execute(&format!(
        "CREATE TABLE items ({COLUMNS}); INSERT INTO items VALUES (1, 0, 'back')"
    ))
    .await?;
    relay.wait_until("the table is back", async || Ok(relay.has_printed("back"))).await?;
    status.succeeds().await.context("status")?;
    relay.terminate().await.map(drop)
}
