//! What a capture refuses, and how it goes on.

use anyhow::{Context, Result};
use serde_json::json;
use testkit::{Exit, Kafka, MySql, PASSWORD};

use crate::capture::copy::Copies;
use crate::capture::shop::{Shop, drain, outline, records, seen};
use crate::fixture::postroom;

/// The last that its error names, which passes over the most.
fn gap_of(exit: &Exit) -> Result<&str> {
    let rest = exit.stderr.rsplit("--accept-gap ").next().context("no gap")?;
    Ok(rest.split([';', '\n']).next().unwrap_or_default())
}

#[tokio::test]
async fn a_foreign_keys_action_is_followed_or_refused() -> Result<()> {
    let shop = Shop::on_shared_mysql().await?;
    shop.fill("orders", 3).await?;
    shop.execute(
        "CREATE TABLE parts (id int PRIMARY KEY, of_order int, CONSTRAINT follows FOREIGN KEY (of_order)
             REFERENCES orders (id) ON UPDATE CASCADE); INSERT INTO parts VALUES (1, 1), (2, 2), (3, 3)",
    )
    .await?;
    let alone = shop.capture("parts").args("--once --name alone");
    alone.exits(1).await?.explains(&["foreign key follows", "--accept-risk cascades"])?;
    assert_eq!(
        drain(&shop.capture("parts").args("--name alone --accept-risk cascades")).await?.len(),
        3
    );

    let run = shop.capture("orders,parts");
    let mut all = records(&run).await?;
    shop.execute(
        "UPDATE orders SET version = 1 WHERE id = 2; UPDATE orders SET id = 9 WHERE id = 1",
    )
    .await?;
    let followed = records(&run).await?;
    assert_eq!(
        outline(&seen(&followed)?),
        "update orders 2, delete orders 1, insert orders 9, snapshot parts 1"
    );
    all.extend(followed);

    let relay = run.start().await?;
    shop.execute(
        "ALTER TABLE parts DROP FOREIGN KEY follows;
         ALTER TABLE parts ADD CONSTRAINT removes FOREIGN KEY (of_order) REFERENCES orders (id) ON DELETE CASCADE;
         DELETE FROM orders WHERE id = 2",
    )
    .await?;
    relay.exits(1).await?.explains(&["foreign key removes", "--accept-risk cascades"])?;
    run.exits(1).await?.explains(&["foreign key removes"])?;
    shop.execute("ALTER TABLE parts DROP FOREIGN KEY removes").await?;
    all.extend(records(&run).await?);
    Copies::of(&all)?.check(&shop.database, &["orders", "parts"]).await
}

#[tokio::test]
async fn what_the_binlog_lacks_stops_the_route_until_it_is_accepted_and_repaired() -> Result<()> {
    let server = MySql::private().await?;
    let shop = Shop::on_mysql(&server).await?;
    shop.fill("orders", 3).await?;
    let run = shop.capture("orders");
    let mut all = records(&run).await?;

    shop.execute(
        "CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW UPDATE orders SET version = 1",
    )
    .await?;
    for write in ["DELETE FROM orders WHERE id = 1", "INSERT INTO items (id) VALUES (1)"] {
        shop.execute(&format!("SET binlog_format = STATEMENT; {write}")).await?;
        let stopped = run.exits(1).await?;
        stopped.explains(&["was logged as a statement", "--accept-gap at-"])?;
        let gap = stopped.stderr.split("--accept-gap ").nth(1).and_then(|it| it.split(';').next());
        all.extend(records(&run.clone().flag("--accept-gap", gap.context("no gap")?)).await?);
        Copies::of(&all)?.check(&shop.database, &["orders"]).await?;
    }

    shop.execute("DELETE FROM items").await?;
    let when_needed = shop.binlog_connector(&[("snapshot.mode", "when_needed")])?;
    assert_eq!(drain(&when_needed).await?.len(), 2);
    let reset = if server.is_mariadb() { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
    shop.execute(&format!("DELETE FROM orders WHERE id = 2; {reset}")).await?;
    assert_eq!(outline(&drain(&when_needed).await?), "snapshot orders 3");
    let stopped = run.exits(1).await?;
    stopped.explains(&["may be missing", "a truncate and a snapshot"])?;
    all.extend(records(&run.clone().flag("--accept-gap", gap_of(&stopped)?)).await?);
    assert!(all.iter().filter_map(|it| it.header("sequence")).is_sorted());
    Copies::of(&all)?.check(&shop.database, &["orders"]).await?;

    server.execute("SET GLOBAL binlog_row_image = MINIMAL").await?;
    run.exits(1).await?.explains(&["binlog_row_image is MINIMAL"])
}

#[tokio::test]
async fn a_reader_needs_a_place_for_its_position_and_writes_nothing_else() -> Result<()> {
    let (shop, kafka) = (Shop::on_shared_mysql().await?, Kafka::shared().await?);
    let (name, user) = (shop.database.name(), testkit::unique_name("reader"));
    shop.fill("orders", 2).await?;
    shop.execute(&format!(
        "CREATE USER {user} IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON {name}.* TO {user};
         GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}"
    ))
    .await?;
    let url = shop.database.as_mysql_user(&user)?.url().to_owned();
    let command =
        |command: &str, tables| postroom(command).flag("--from", &url).flag("--capture", tables);
    for refused in ["run --to stdout", "check --to stdout"] {
        let exit = command(refused, "orders").exits(1).await?;
        assert!((exit.text() + &exit.stderr).contains("nowhere to keep its place"), "{refused}");
    }
    let to = format!("--to {}", kafka.url());
    let run = |tables| command("run --create-topics 1", tables).args(&to);
    run("order").exits(1).await?.explains(&[&format!("did you mean \"{name}.orders\"?")])?;
    run("orders").arg("--once").succeeds().await?;
    run("items").exits(1).await?.explains(&["captures other tables", "--take-over"])?;
    assert_eq!(kafka.read(&format!("{name}.orders")).await?.len(), 2);
    assert_eq!(shop.database.column("SHOW TABLES").await?, ["items", "orders"]);

    shop.fill("items", 1).await?;
    let teardown = command("teardown", "orders").args(&to);
    assert!(!teardown.spawn()?.end().await?.text().contains("any changes"));
    shop.execute("DELETE FROM orders WHERE id = 1").await?;
    assert!(teardown.spawn()?.end().await?.text().contains("any changes that the binlog holds"));
    Ok(())
}

#[tokio::test]
async fn a_label_that_the_catalog_cannot_show_is_right_or_refused() -> Result<()> {
    let server = MySql::private().await?;
    let shop = Shop::on_mysql(&server).await?;
    let columns = "(id int PRIMARY KEY, e enum('a', '👍', 'why?'), s set('x', 'y😀'))";
    let is_right = async |run: &testkit::Postroom, table: &str| {
        shop.execute(&format!("INSERT INTO {table} VALUES (1, 2, 3), (2, 3, 1)")).await?;
        let rows = Vec::from_iter(drain(run).await?.into_iter().map(|seen| seen.after));
        let written =
            json!([{"id": 1, "e": "👍", "s": ["x", "y😀"]}, {"id": 2, "e": "why?", "s": ["x"]}]);
        assert_eq!(json!(rows), written);
        anyhow::Ok(())
    };
    let logged = shop.capture("orders,logged*");
    drain(&logged).await?;
    shop.execute(&format!("CREATE TABLE logged {columns}; CREATE TABLE listed {columns}")).await?;
    drain(&logged).await?;
    is_right(&logged, "logged").await?;

    let listed = shop.capture("listed").args("--name listed");
    if !server.is_mariadb() {
        listed.exits(1).await?.explains(&["labels of column e", "binlog_row_metadata = FULL"])?;
        server.execute("SET GLOBAL binlog_row_metadata = FULL").await?;
    }
    drain(&listed).await?;
    is_right(&listed, "listed").await
}
