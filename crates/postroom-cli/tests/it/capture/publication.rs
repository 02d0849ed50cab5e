//! What a capture publishes, and what rights it needs.

use anyhow::Result;
use testkit::Postgres;

use super::shop::{COLUMNS, Shop, drain, outline};

const PARTITIONED: &str = "
    CREATE TABLE logs (id integer PRIMARY KEY, body text) PARTITION BY RANGE (id);
    CREATE TABLE logs_low PARTITION OF logs FOR VALUES FROM (0) TO (10);
    INSERT INTO logs VALUES (1)";

#[tokio::test]
async fn a_table_without_identity_is_never_published() -> Result<()> {
    let shop = Shop::new().await?;
    let setup = "CREATE TABLE notes (id integer); INSERT INTO notes VALUES (1);
                 CREATE TABLE heir () INHERITS (orders); INSERT INTO heir VALUES (1);
                 CREATE TABLE deferred (id integer PRIMARY KEY DEFERRABLE)";
    shop.execute(setup).await?;
    let only_notes = [("table.include.list", "public.notes")];
    for run in [
        shop.capture("notes"),
        shop.capture("deferred"),
        shop.capture("orders"),
        shop.connector(&only_notes)?,
    ] {
        run.arg("--once")
            .exits(1)
            .await?
            .explains(&["no replica identity", "REPLICA IDENTITY FULL"])?;
    }
    assert_eq!((shop.database.count("pg_publication").await?, shop.slots().await?.len()), (0, 0));

    shop.execute("ALTER TABLE heir NO INHERIT orders").await?;
    assert_eq!(outline(&drain(&shop.capture("orders")).await?), "");
    shop.capture("orders,notes").exits(1).await?.explains(&["notes", "no replica identity"])?;
    shop.execute("UPDATE notes SET id = 2; UPDATE heir SET id = 2; DELETE FROM deferred").await?;
    shop.execute("ALTER TABLE notes REPLICA IDENTITY FULL").await?;
    assert_eq!(outline(&drain(&shop.capture("orders,notes")).await?), "snapshot notes 0");
    Ok(())
}

#[tokio::test]
async fn a_connector_gets_the_inserts_of_a_keyless_neighbour_from_its_first_start() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("CREATE TABLE notes (id integer)").await?;
    let run = shop.connector(&[])?;
    let log = run.clone().arg("--once").succeeds().await?.stderr;
    assert!(
        (Some(0)..log.find("relaying")).contains(&log.find("add table \"public.notes\"")),
        "{log}"
    );
    shop.execute("INSERT INTO notes VALUES (1); UPDATE notes SET id = 2").await?;
    assert_eq!(outline(&drain(&run).await?), "insert notes 0");
    Ok(())
}

#[tokio::test]
async fn replication_and_read_rights_are_enough() -> Result<()> {
    let cluster = Postgres::shared().await?;
    let mut shop = Shop::new().await?;
    let role = cluster.create_role("reader").await?;
    shop.url = cluster.url_as(&role, &shop.database);
    shop.fill("orders", 1).await?;
    shop.fill("items", 1).await?;
    let read_only = "SET default_transaction_read_only = on";
    shop.execute(&format!("ALTER ROLE {role} REPLICATION; ALTER ROLE {role} {read_only}")).await?;

    let plain = shop.capture("orders");
    plain.exits(1).await?.explains(&["permission denied", "GRANT SELECT"])?;
    shop.execute(&format!("GRANT SELECT ON orders, items TO {role}")).await?;
    plain.exits(1).await?.explains(&["CREATE PUBLICATION \"postroom_capture\""])?;
    shop.execute("CREATE PUBLICATION postroom_capture FOR TABLE orders").await?;
    let connector = shop.connector(&[
        ("publication.name", "postroom_capture"),
        ("table.include.list", "public.orders"),
    ])?;
    let objects = shop.database.count("pg_class").await?;
    for run in [&plain, &connector] {
        assert_eq!(outline(&drain(&run.clone().args("--start all")).await?), "snapshot orders 1");
    }
    shop.execute("DELETE FROM orders").await?;
    for run in [&plain, &connector] {
        assert_eq!(outline(&drain(run).await?), "delete orders 1");
    }
    assert_eq!(shop.database.count("pg_class").await?, objects);

    let wider = shop.capture("orders,items");
    wider.exits(1).await?.explains(&["ALTER PUBLICATION \"postroom_capture\" ADD TABLE"])?;
    shop.execute("ALTER PUBLICATION postroom_capture ADD TABLE items").await?;
    let exit = wider.args("--once --snapshot items").succeeds().await?;
    assert!(exit.records()?.len() == 1 && exit.stderr.contains("only with --snapshot"));
    Ok(())
}

#[tokio::test]
async fn a_policy_cannot_hide_rows_from_the_snapshot() -> Result<()> {
    let cluster = Postgres::shared().await?;
    let mut shop = Shop::new().await?;
    let role = cluster.create_role("reader").await?;
    shop.url = cluster.url_as(&role, &shop.database);
    let setup = format!(
        "ALTER ROLE {role} REPLICATION; GRANT SELECT ON orders TO {role};
         ALTER TABLE orders ENABLE ROW LEVEL SECURITY; CREATE PUBLICATION postroom_capture FOR TABLE orders"
    );
    shop.execute(&setup).await?;
    shop.capture("orders")
        .args("--start all")
        .exits(1)
        .await?
        .explains(&["row-level security", "BYPASSRLS"])
}

#[tokio::test]
async fn a_partitions_rows_come_under_its_tables_name() -> Result<()> {
    check_partitions(("publication.name", "by_leaf")).await
}

#[tokio::test]
async fn a_partitions_rows_come_under_its_tables_name_with_decoderbufs_too() -> Result<()> {
    check_partitions(("plugin.name", "decoderbufs")).await
}

async fn check_partitions(option: (&str, &str)) -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute(&format!("{PARTITIONED}; CREATE PUBLICATION by_leaf FOR TABLE logs")).await?;
    let runs =
        [shop.capture("logs"), shop.connector(&[("table.include.list", "public.logs"), option])?];
    for run in &runs {
        assert_eq!(outline(&drain(run).await?), "snapshot logs 1");
    }
    shop.execute("CREATE TABLE logs_high PARTITION OF logs FOR VALUES FROM (10) TO (20)").await?;
    shop.execute("INSERT INTO logs VALUES (11); DELETE FROM logs WHERE id = 1").await?;
    for run in &runs {
        assert_eq!(outline(&drain(run).await?), "insert logs 11, delete logs 1");
    }
    shop.capture("logs,logs_low").exits(1).await?.explains(&["logs_low", "not both"])
}

#[tokio::test]
async fn someone_elses_publication_keeps_its_tables_and_its_comment() -> Result<()> {
    let shop = Shop::new().await?;
    shop.execute("CREATE PUBLICATION dbz_publication FOR TABLE orders; COMMENT ON PUBLICATION dbz_publication IS 'Ask Ada.'").await?;
    let exit = shop.connector(&[])?.arg("--once").succeeds().await?;
    assert!(exit.stderr.contains("\"public.items\" is not in publication"));
    let only_items = shop.connector(&[("table.include.list", "public.items")])?;
    only_items.arg("--once").exits(1).await?.explains(&["is not in publication", "ADD TABLE"])?;
    assert_eq!(shop.database.count("pg_publication_tables").await?, 1);
    let comment = "SELECT obj_description(oid, 'pg_publication') FROM pg_publication";
    assert!(shop.database.value(comment).await?.starts_with("Ask Ada.\npostroom: slot "));

    shop.fill("items", 1).await?;
    let filtered = shop.connector(&[("publication.autocreate.mode", "filtered")])?;
    assert_eq!(outline(&drain(&filtered).await?), "snapshot items 1");
    Ok(())
}

#[tokio::test]
async fn under_all_tables_only_a_wider_filter_calls_for_a_snapshot() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("items", 1).await?;
    let with = |list| {
        shop.connector(&[
            ("publication.autocreate.mode", "all_tables"),
            ("table.include.list", list),
        ])
    };
    drain(&with("public.orders.*")?).await?;
    shop.execute(&format!("CREATE TABLE orders2 ({COLUMNS}); INSERT INTO orders2 VALUES (1)"))
        .await?;
    assert_eq!(outline(&drain(&with("public.orders.*")?).await?), "insert orders2 1");
    assert_eq!(outline(&drain(&with("public.*")?).await?), "snapshot items 1");
    Ok(())
}

#[tokio::test]
async fn a_plain_snapshot_shows_what_the_publication_does() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 3).await?;
    shop.execute(
        "CREATE PUBLICATION postroom_capture FOR TABLE orders (id, version) WHERE (id > 2)",
    )
    .await?;
    let seen = drain(&shop.capture("orders")).await?;
    assert_eq!(outline(&seen), "snapshot orders 3");
    assert_eq!(seen[0].after, serde_json::json!({ "id": 3, "version": 0 }));
    let again = shop.capture("orders").arg("--once").succeeds().await?;
    assert!(again.stderr.contains("the publication has only the rows where"));
    Ok(())
}
