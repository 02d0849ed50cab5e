//! From real Debezium to postroom and back, under load, as the manual has it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use reqwest::Method;
use testkit::{Debezium, DebeziumOptions, Kafka, MySql, Record, wait_until};

use crate::capture::cutover::{RUN_ID, check_partitions};
use crate::capture::shop::{Churn, SCHEMALESS, Shop, seen, value};
use crate::fixture::postroom;

#[tokio::test]
async fn a_tables_changes_pass_to_postroom_and_back() -> Result<()> {
    let (server, kafka) = (MySql::with_gtids("").await?, Kafka::shared().await?);
    let shop = Shop::on_mysql(&server).await?;
    let name = shop.database.name();
    kafka.create_topic(&format!("{name}.{name}.orders"), 6).await?;
    kafka.create_topic(&format!("{name}.{name}.items"), 1).await?;
    kafka.create_topic(name, 1).await?;
    shop.fill("orders", 100).await?;
    let options = DebeziumOptions { worker: &SCHEMALESS, ..Default::default() };
    let debezium = Debezium::for_mysql((&server, &shop.database), kafka, options)?;
    let ask = async |method, path: &str, body: &str| {
        let request =
            reqwest::Client::new().request(method, format!("{}/{path}", debezium.connector_url()));
        let answer =
            request.header("Content-Type", "application/json").body(body.to_owned()).send();
        anyhow::Ok(answer.await?.error_for_status()?.text().await?)
    };
    let writers = async || {
        let records = shop.read_topic(kafka, "orders").await?;
        anyhow::Ok(records.iter().map(|it| it.header(RUN_ID)).collect::<BTreeSet<_>>().len())
    };
    debezium.start().await?;
    // Each of these rows has one record alone, which no later one makes up for.
    let (database, (stop, stopped)) =
        (shop.database.clone(), tokio::sync::oneshot::channel::<()>());
    let inserter = tokio::spawn(async move {
        let mut session = database.session().await?;
        for id in (1..).take_while(|_| stopped.is_empty()) {
            session
                .execute(&format!("INSERT INTO items VALUES ({id}, 0, ''); DO SLEEP(0.02)"))
                .await?;
        }
        anyhow::Ok(())
    });
    let churn = Churn::start(&shop.database, &["orders"]);
    churn.wait_for_more(100).await?;
    // Connect stores offsets only now and then.
    debezium
        .wait_until("Debezium has an offset", async || {
            Ok(ask(Method::GET, "offsets", "").await?.contains("pos"))
        })
        .await?;

    let run = postroom("run")
        .arg(debezium.connector_file())
        .flag("--worker-config", debezium.worker_file());
    let relay = run.in_folder(debezium.folder()).spawn()?;
    relay.wait_for_log("standing by: this user is reading the binlog").await?;
    ask(Method::PUT, "stop", "").await?;
    relay.wait_for_log("took over from Debezium").await?;
    churn.wait_for_more(100).await?;
    relay.wait_until("postroom has sent", async || Ok(writers().await? == 2)).await?;
    let log = relay.terminate().await?.stderr;
    assert!(!log.contains("snapshot: "), "{log}");

    let offsets = log.lines().find_map(|line| line.split_once("Debezium would go on from "));
    let offsets = offsets.context("it logged no offset")?.1;
    let offsets = &offsets[..offsets.rfind("]}").context("it is no JSON")? + 2];
    wait_until("Connect takes the offset", async || {
        Ok(ask(Method::PATCH, "offsets", offsets).await.is_ok())
    })
    .await?;
    ask(Method::PUT, "resume", "").await?;
    churn.wait_for_more(100).await?;
    churn.finish().await?;
    _ = stop.send(());
    inserter.await??;

    let folds = async || {
        let all = [shop.read_topic(kafka, "orders").await?, shop.read_topic(kafka, "items").await?];
        Ok(shop.check_fold(&["orders", "items"], &seen(&all.concat())?).await.is_ok())
    };
    debezium.wait_until("the topics add up to the tables", folds).await?;
    debezium.stop().await?;
    let records = shop.read_topic(kafka, "orders").await?;
    let is_snapshot = |record: &&Record| value(record).is_ok_and(|value| value["op"] == "r");
    assert_eq!(records.iter().filter(is_snapshot).count(), 100);
    check_partitions(&records);
    Ok(())
}
