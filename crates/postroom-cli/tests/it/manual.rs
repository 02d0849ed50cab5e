//! The README's commands and the examples, run as they are written.

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use testkit::{Kafka, Postgres, Postroom, Sandbox, free_port};

use crate::fixture::{Outbox, Source, postroom};

const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Every block that is fenced as `sh`, in order, in one shell.
#[tokio::test]
async fn the_readme_delivers_its_event_and_applies_it_once() -> Result<()> {
    let readme = fs::read_to_string(format!("{REPOSITORY}/README.md"))?;
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let (cluster, kafka) = (Postgres::shared().await?, Kafka::shared().await?);
    let database = cluster.create_database().await?;
    let built = Path::new(env!("CARGO_BIN_EXE_postroom")).parent().context("no folder")?;
    let folder = Sandbox::new("readme")?;
    let shell = Postroom::new("bash")
        .args("-eu")
        .arg(folder.write("readme.sh", blocks.collect::<String>())?)
        .env("PATH", format!("{}:{}", built.display(), env::var("PATH")?))
        .env("DB", database.url())
        .env("KAFKA", kafka.url());
    let printed = shell.succeeds().await?.text();
    assert!(printed.contains(r#""topic":"outbox.event.order","partition":null,"key":"8812""#));
    assert_eq!(database.rows("SELECT * FROM meals").await?, [["8812", "240"]]);
    Ok(())
}

#[tokio::test]
async fn the_python_example_cooks_each_order_once() -> Result<()> {
    let python = |script: &str| {
        let python = Postroom::new(format!("{REPOSITORY}/target/python/bin/python"));
        python.arg(format!("{REPOSITORY}/examples/python/{script}"))
    };
    let (shop, kitchen) = shop_and_kitchen().await?;
    let kafka = shop.kafka().await?;
    let consumer =
        python("consumer.py").arg(&kitchen.url).arg(format!("127.0.0.1:{}", kafka.port()));
    let consumer = consumer.arg(shop.topic()).spawn()?;
    cooks_once(python("writer.py"), consumer, (&shop, &kitchen), &kafka.url()).await
}

#[tokio::test]
async fn the_node_example_cooks_each_order_once() -> Result<()> {
    let node =
        |script: &str| Postroom::new("node").arg(format!("{REPOSITORY}/examples/node/{script}"));
    let ((shop, kitchen), port) = (shop_and_kitchen().await?, free_port()?);
    let consumer = node("consumer.js").arg(&kitchen.url).arg(port.to_string()).spawn()?;
    consumer.wait_for_records(1).await?;
    let hook = format!("http://127.0.0.1:{port}");
    cooks_once(node("writer.js"), consumer, (&shop, &kitchen), &hook).await
}

#[tokio::test]
async fn the_example_workers_cook_each_order_once_and_back_off_a_bad_one() -> Result<()> {
    let script = |path: &str| format!("{REPOSITORY}/examples/{path}");
    let python = Postroom::new(format!("{REPOSITORY}/target/python/bin/python"));
    let workers = [
        python.arg(script("python/worker.py")),
        Postroom::new("node").arg(script("node/worker.js")),
    ];
    for worker in workers {
        let kitchen = Source::Poll.database().await?;
        postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
        let paid = r#"'{"order": "1", "dish": "dal"}'"#;
        let events = format!(
            "INSERT INTO inbox (consumer, event_id, topic, key, payload) VALUES
             ('kitchen', 'bad', 't', 'a', '{{'), ('kitchen', 'held', 't', 'a', {paid}),
             ('kitchen', 'good', 't', 'b', {paid})"
        );
        kitchen.execute(&events).await?;
        let worker = worker.arg(kitchen.url()).spawn()?;
        worker.wait_until("it has cooked", async || Ok(worker.has_printed("cooked good"))).await?;
        assert_eq!(kitchen.rows("SELECT * FROM meals").await?, [["1", "dal"]]);
        assert_eq!(kitchen.column("SELECT event_id FROM inbox WHERE attempts > 0").await?, ["bad"]);
    }
    Ok(())
}

async fn shop_and_kitchen() -> Result<(Outbox, Outbox)> {
    let (shop, kitchen) = (Outbox::new(Source::Poll).await?, Outbox::absent(Source::Poll).await?);
    postroom("init --inbox").arg(&kitchen.url).succeeds().await?;
    Ok((shop, kitchen))
}

async fn cooks_once(
    writer: Postroom,
    consumer: testkit::Relay,
    (shop, kitchen): (&Outbox, &Outbox),
    to: &str,
) -> Result<()> {
    writer.arg(&shop.url).arg("8812").arg("dal 'n' rice").succeeds().await?;
    for command in ["run --once", "replay --key 8812"] {
        shop.command(command).flag("--to", to).flag("--topic", shop.topic()).succeeds().await?;
    }
    consumer
        .wait_until("it has seen the repeat", async || Ok(consumer.has_printed("repeat")))
        .await?;
    assert_eq!(kitchen.database.rows("SELECT * FROM meals").await?, [["8812", "dal 'n' rice"]]);

    // One number is given out by two shards, and twice by the first.
    let shard = Outbox::absent(Source::Sqlite).await?;
    let columns =
        "id integer PRIMARY KEY, aggregate_id text, event_type text, payload text, sent_at text";
    shard.database.create_table("outbox", columns).await?;
    let inbox = format!("--to {} --consumer kitchen --take-over", kitchen.url);
    for (count, (name, dish)) in (2..).zip([("eu:1", "dal"), ("us", "dal"), ("eu:1", "naan")]) {
        let row = format!(r#"17, 'é', 'paid', '{{"order": "1", "dish": "{dish}"}}', NULL"#);
        shard.database.execute(&format!("REPLACE INTO outbox VALUES ({row})")).await?;
        let once =
            shard.command("run --once").flag("--source-name", name).flag("--topic", shop.topic());
        let once = once.args("--accept-risk source-name");
        once.clone().flag("--to", to).arg("--take-over").succeeds().await?;
        let is_cooked = async || Ok(kitchen.database.count("meals").await? == count);
        consumer.wait_until("the meal is cooked", is_cooked).await?;
        // postroom takes the example's claim for its own.
        shard.database.execute("UPDATE outbox SET sent_at = NULL").await?;
        once.args(&inbox).flag("--apply", "INSERT INTO meals VALUES ('again')").succeeds().await?;
        assert_eq!(kitchen.database.count("meals").await?, count);
    }
    Ok(())
}
