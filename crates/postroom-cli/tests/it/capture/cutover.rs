//! From real Debezium to postroom and back, on one slot and under load.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use testkit::{Debezium, DebeziumOptions, Kafka, Postgres, Record, Workload};

use super::shop::{Churn, SCHEMALESS, Shop, seen, value};
use crate::fixture::{BARE_COLUMNS, postroom};

/// Without it, Debezium refuses a slot that is ahead of the offset that it has stored.
const TRUST_SLOT: (&str, &str) = ("offset.mismatch.strategy", "trust_slot");
pub(super) const RUN_ID: &str = "__debezium.context.runId";

/// The load of one test.
trait Load {
    async fn wait_for_more(&mut self) -> Result<()>;
}

impl Load for Churn {
    async fn wait_for_more(&mut self) -> Result<()> {
        Churn::wait_for_more(self, 100).await
    }
}

impl Load for testkit::Writers {
    async fn wait_for_more(&mut self) -> Result<()> {
        testkit::Writers::wait_for_more(self, 200).await
    }
}

/// Takes Debezium running, and leaves it running again.
async fn there_and_back(
    shop: &Shop,
    debezium: &Debezium,
    topic: &str,
    load: &mut impl Load,
) -> Result<()> {
    let kafka = Kafka::shared().await?;
    let writers = async || {
        let records = kafka.read(topic).await?;
        anyhow::Ok(records.iter().map(|r| r.header(RUN_ID)).collect::<BTreeSet<_>>().len())
    };
    load.wait_for_more().await?;
    debezium.wait_until("Debezium has sent", async || Ok(writers().await? == 1)).await?;

    let run = postroom("run").arg(debezium.connector_file());
    let relay = run.flag("--worker-config", debezium.worker_file()).spawn()?;
    relay.wait_for_log("is in use").await?;
    debezium.stop().await?;
    load.wait_for_more().await?;
    shop.wait_until_confirmed(&relay).await?;
    assert_eq!(writers().await?, 2);
    assert!(!relay.terminate().await?.stderr.contains("snapshot: "));

    load.wait_for_more().await?;
    debezium.start().await?;
    load.wait_for_more().await
}

pub(super) fn check_partitions(records: &[Record]) {
    let mut homes = HashMap::new();
    let mut writers: HashMap<_, BTreeSet<_>> = HashMap::new();
    for record in records {
        assert_eq!(*homes.entry(&record.key).or_insert(record.partition), record.partition);
        writers.entry(&record.key).or_default().insert(record.header(RUN_ID));
    }
    assert!(writers.values().filter(|writers| writers.len() == 3).count() > 3);
    assert!(homes.values().collect::<BTreeSet<_>>().len() > 1);
}

/// With Debezium's default plugin, which the config doesn't name.
#[tokio::test]
async fn a_tables_changes_pass_to_postroom_and_back() -> Result<()> {
    let (cluster, kafka) = (Postgres::shared().await?, Kafka::shared().await?);
    let shop = Shop::new().await?;
    let topic = format!("{}.public.orders", shop.database.name());
    kafka.create_topic(&topic, 6).await?;
    shop.fill("orders", 100).await?;
    let options =
        DebeziumOptions { connector: &[TRUST_SLOT], worker: &SCHEMALESS, ..Default::default() };
    let debezium = Debezium::new((cluster, &shop.database), kafka, options)?;
    let mut churn = Churn::start(&shop.database, &["orders"]);
    debezium.start().await?;
    there_and_back(&shop, &debezium, &topic, &mut churn).await?;
    churn.finish().await?;

    let folds =
        async || Ok(shop.check_fold(&["orders"], &seen(&kafka.read(&topic).await?)?).await.is_ok());
    debezium.wait_until("the topic adds up to the table", folds).await?;
    debezium.stop().await?;
    assert_eq!(shop.slots().await?, ["DB decoderbufs"]);
    let records = kafka.read(&topic).await?;
    let is_snapshot = |record: &&Record| value(record).is_ok_and(|value| value["op"] == "r");
    let snapshots: BTreeSet<_> =
        records.iter().filter(is_snapshot).map(|r| r.header(RUN_ID)).collect();
    assert_eq!(snapshots.len(), 1);
    check_partitions(&records);
    Ok(())
}

#[tokio::test]
async fn an_outbox_passes_to_postroom_and_back() -> Result<()> {
    let (cluster, kafka) = (Postgres::shared().await?, Kafka::shared().await?);
    let shop = Shop::new().await?;
    let topic = format!("outbox.event.{}", shop.database.name());
    kafka.create_topic(&topic, 6).await?;
    shop.execute(&format!("CREATE TABLE outbox ({BARE_COLUMNS})")).await?;
    let connector = &[
        ("plugin.name", "pgoutput"),
        ("publication.autocreate.mode", "filtered"),
        ("table.include.list", "public.outbox"),
        ("transforms", "outbox"),
        ("transforms.outbox.type", "io.debezium.transforms.outbox.EventRouter"),
        ("transforms.outbox.route.by.field", "aggregate_type"),
        ("transforms.outbox.table.field.event.key", "aggregate_id"),
        TRUST_SLOT,
        ("key.converter", "org.apache.kafka.connect.storage.StringConverter"),
        ("value.converter", "org.apache.kafka.connect.storage.StringConverter"),
    ];
    let options = DebeziumOptions { connector, ..Default::default() };
    let debezium = Debezium::new((cluster, &shop.database), kafka, options)?;
    // Before any event, since Debezium's snapshot is in no order.
    debezium.start().await?;
    let mut writers = Workload { writers: 2, ..Workload::default() }.start(&shop.database).await?;
    there_and_back(&shop, &debezium, &topic, &mut writers).await?;
    let ledger = writers.finish().await?;

    let has_all = async || Ok(ledger.check(&kafka.read(&topic).await?).is_ok());
    let waited = debezium.wait_until("every event has arrived", has_all).await;
    let records = kafka.read(&topic).await?;
    ledger.check(&records)?;
    check_partitions(&records);
    waited
}
