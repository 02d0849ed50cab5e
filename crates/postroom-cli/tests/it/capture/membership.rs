//! Tables that join a capture or leave it.

use anyhow::Result;
use testkit::Postgres;

use super::shop::{Shop, drain, outline};

#[tokio::test]
async fn an_interrupted_snapshot_is_taken_again_by_a_role_that_can_note_nothing() -> Result<()> {
    const ROWS: usize = 5000;
    let cluster = Postgres::shared().await?;
    let mut shop = Shop::new().await?;
    let role = cluster.create_role("reader").await?;
    shop.url = cluster.url_as(&role, &shop.database);
    let setup = format!(
        "ALTER ROLE {role} REPLICATION; GRANT SELECT ON orders, items TO {role};
         CREATE PUBLICATION postroom_capture FOR TABLE orders, items"
    );
    shop.execute(&setup).await?;
    shop.fill("items", ROWS).await?;
    let run = shop.capture("orders,items");
    drain(&run.clone().args("--start now")).await?;

    let (relay, mut pipe) = run.clone().args("--snapshot items").spawn_piped()?;
    pipe.read(1).await?;
    relay.kill().await?;
    assert_eq!(drain(&run).await?.len(), ROWS);
    assert_eq!(drain(&run).await?.len(), 0);
    Ok(())
}

#[tokio::test]
async fn a_new_tables_first_rows_are_sent_even_with_no_snapshots() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("orders", 1).await?;
    let connector =
        |tables| shop.connector(&[("snapshot.mode", "no_data"), ("table.include.list", tables)]);
    let run = connector("public.late")?;
    drain(&run).await?;
    shop.execute("CREATE TABLE late (id integer PRIMARY KEY); INSERT INTO late VALUES (1)").await?;
    assert_eq!(outline(&drain(&run).await?), "insert late 1");
    assert_eq!(outline(&drain(&connector("public.late,public.orders")?).await?), "");
    Ok(())
}

#[tokio::test]
async fn a_table_that_joins_through_a_variable_gets_its_snapshot() -> Result<()> {
    let shop = Shop::new().await?;
    shop.fill("items", 1).await?;
    let options =
        [("publication.autocreate.mode", "all_tables"), ("table.include.list", "$TABLES")];
    let run = |tables| anyhow::Ok(shop.connector(&options)?.env("TABLES", tables));
    assert_eq!(outline(&drain(&run("public.orders")?).await?), "");
    assert_eq!(outline(&drain(&run("public.orders,public.items")?).await?), "snapshot items 1");
    Ok(())
}

#[tokio::test]
async fn a_capture_of_other_tables_cannot_consume_this_ones_changes() -> Result<()> {
    let shop = Shop::new().await?;
    drain(&shop.capture("orders")).await?;
    shop.fill("orders", 1).await?;
    shop.capture("items").exits(1).await?.explains(&["orders", "--name", "--take-over"])?;
    drain(&shop.capture("items").args("--name other")).await?;
    assert_eq!(outline(&drain(&shop.capture("orders")).await?), "insert orders 1");

    drain(&shop.capture("items").args("--take-over")).await?;
    shop.execute("ALTER TABLE orders DROP CONSTRAINT orders_pkey; DELETE FROM orders").await
}

#[tokio::test]
async fn a_connector_refuses_an_outboxs_insert_only_publication() -> Result<()> {
    let shop = Shop::new().await?;
    let outbox =
        "CREATE TABLE outbox (id uuid, aggregatetype text, aggregateid text, payload jsonb)";
    shop.execute(outbox).await?;
    let router = shop.connector(&[
        ("slot.name", &format!("{}_outbox", shop.database.name())),
        ("table.include.list", "public.outbox"),
        ("transforms", "outbox"),
        ("transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter"),
    ])?;
    drain(&router).await?;
    let other = shop.connector(&[("table.include.list", "public.orders")])?;
    other.exits(1).await?.explains(&["only inserts", "publication.name"])
}

#[tokio::test]
async fn what_would_mislead_or_print_a_secret_is_refused() -> Result<()> {
    let shop = Shop::new().await?;
    let command = |name: &str, option| {
        anyhow::Ok(crate::fixture::postroom(name).arg(shop.connector_file(&[option])?))
    };
    let unreadable = ("database.password", "${secrets:shop/db:password}");
    command("run --to stdout --once", unreadable)?.flag("--from", &shop.url).succeeds().await?;
    command("peek", ("tasks.max", "1"))?
        .flag("--from", &shop.url)
        .exits(2)
        .await?
        .explains(&["--shadow"])?;
    let fallback = format!("${{env:ABSENT:-{}}}", testkit::PASSWORD);
    command("convert", ("database.password", &fallback))?.succeeds().await?;
    let mask = format!("column.mask.hash.SHA-256.with.salt.{}", testkit::PASSWORD);
    command("convert", (&mask, "public.orders.body"))?.exits(2).await?.explains(&["salt"])
}
