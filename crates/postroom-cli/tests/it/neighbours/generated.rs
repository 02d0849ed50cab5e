//! PostgreSQL 18 refuses an update if the replica identity has a generated column that isn't published.

use anyhow::Result;
use serde_json::{Value, json};
use testkit::{Database, Postgres};

use crate::fixture::postroom;

const TABLES: &str = "
    CREATE TABLE whole (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n) STORED, m int);
    CREATE TABLE keyed (n int, id int GENERATED ALWAYS AS (n + 1) STORED PRIMARY KEY);
    CREATE TABLE unstored (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (2 * n));
    ALTER TABLE whole REPLICA IDENTITY FULL;
    ALTER TABLE unstored REPLICA IDENTITY FULL;
    INSERT INTO whole (id, n, m) VALUES (1, 1, 7); INSERT INTO keyed VALUES (1); INSERT INTO unstored VALUES (1, 1)";

/// Each change's key, and its row before and after.
async fn changes(database: &Database) -> Result<Vec<Value>> {
    let run =
        postroom("run --capture keyed,whole --to stdout --once").flag("--from", database.url());
    let brief = |record: testkit::Record| {
        let value: Value = serde_json::from_slice(&record.value.unwrap_or_default())?;
        Ok(json!([value["key"], value["before"], value["after"]]))
    };
    run.succeeds().await?.records()?.into_iter().map(brief).collect()
}

#[tokio::test]
async fn on_postgres_18_generated_columns_break_no_write() -> Result<()> {
    let cluster = Postgres::with_failover_slots().await?;
    let database = cluster.create_database().await?;
    database.execute(TABLES).await?;
    let run = postroom("run --capture unstored --to stdout --once").flag("--from", database.url());
    run.exits(1).await?.explains(&["virtual", "UPDATE and DELETE"])?;
    database.execute("UPDATE unstored SET n = 2").await?;

    let row = |n: u32| json!({"id": 1, "n": n, "m": 7});
    assert_eq!(
        changes(&database).await?,
        [json!([{"id": 2}, null, {"n": 1, "id": 2}]), json!([{"id": 1}, null, row(1)])]
    );

    // As the last release left it.
    let older = "ALTER PUBLICATION postroom_capture SET (publish_generated_columns = none)";
    database.execute(older).await?;
    changes(&database).await?;
    assert_eq!(database.value("SELECT pubgencols FROM pg_publication").await?, "s");

    let migration = "ALTER TABLE whole ADD thrice int GENERATED ALWAYS AS (3 * n) STORED";
    database.execute(migration).await?;
    database.execute("UPDATE whole SET n = 2; DELETE FROM keyed").await?;
    let mut changes = changes(&database).await?;
    changes.sort_by_key(|change| change[0].to_string());
    assert_eq!(changes, [json!([{"id": 1}, row(1), row(2)]), json!([{"id": 2}, {"id": 2}, null])]);
    Ok(())
}
