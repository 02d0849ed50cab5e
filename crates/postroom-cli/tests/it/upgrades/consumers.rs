//! A Kafka consumer goes on from its offsets, its claims and its parked events.

use anyhow::{Context, Result};
use serde_json::Value;
use testkit::{Database, Kafka, Ledger, PASSWORD, Postgres, Postroom, Record, USER, unique_name};
use tokio::sync::OnceCell;

use super::frozen::{Frozen, dialect};
use super::{COOK, parked};
use crate::fixture::{Outbox, Source, postroom};

// The groups have fixed names, so only one test can use each.
on_every_database!(
    claims_drop_repeats_and_parked_events_can_be_retried,
    stored_events_stay_as_they_are_and_are_not_stored_again,
);
with_sources!(a_role_that_may_not_alter_the_inbox_tells_events_apart: postgres Poll, mysql MySql);

const TOPIC: &str = "format1.orders";
/// Offsets in the topic. Format 1 has read up to the repeats, and the last that it read is dropped.
const DROPPED: usize = 5;
const FIRST_REPEAT: usize = 6;
const FIRST_NEW: usize = 11;

struct Consumer {
    database: Database,
    kafka: &'static Kafka,
    group: String,
    records: &'static [Record],
}

impl Consumer {
    async fn load(source: Source, group: &str) -> Result<Self> {
        static RECORDS: OnceCell<Vec<Record>> = OnceCell::const_new();
        let (database, kafka) = (source.database().await?, Kafka::shared().await?);
        let frozen = Frozen::of(&database);
        frozen.load(&["state-tables", "inbox-table", "consumers"]).await?;
        let records = RECORDS.get_or_try_init(|| frozen.load_topic(kafka, "orders")).await?;
        let group = format!("{group}-{}", dialect(&database));
        kafka.commit_offset(&group, TOPIC, FIRST_REPEAT).await?;
        Ok(Self { database, kafka, group, records })
    }

    fn command(&self, arguments: &str) -> Postroom {
        postroom(arguments)
            .flag("--from", self.kafka.url())
            .flag("--subscribe", TOPIC)
            .flag("--group", &self.group)
            .flag("--to", self.database.url())
    }

    /// Of the topic's first `count` records, and those that follow the repeats.
    fn ledger(&self, count: usize) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.commit(self.records[..count].iter().chain(&self.records[FIRST_NEW..]));
        ledger
    }
}

/// `rest` is a topic, a key and a payload.
fn record(id: &str, rest: &[String]) -> Record {
    Record {
        topic: rest[0].clone(),
        partition: None,
        key: Some(rest[1].clone().into()),
        value: Some(rest[2].clone().into()),
        headers: vec![("id".to_owned(), Some(id.into()))],
    }
}

async fn claims_drop_repeats_and_parked_events_can_be_retried(source: Source) -> Result<()> {
    let kitchen = Consumer::load(source, "kitchen").await?;
    let list = kitchen.command("parked list --json");
    let once = kitchen.command("run --once").flag("--apply", COOK);
    assert_eq!(parked(&list).await?, "2 rejected, 3 waiting");

    // The parked events come again too, and aren't parked a second time.
    once.exits(3).await?;
    assert_eq!(parked(&list).await?, "2 rejected, 3 waiting, 10 waiting");
    assert_eq!(kitchen.database.count("meals WHERE customer = 'rejected'").await?, 0);

    kitchen.command("parked retry --all").succeeds().await?;
    once.succeeds().await?;
    assert_eq!(kitchen.kafka.committed(&kitchen.group, TOPIC).await?, kitchen.records.len());
    let sql = "SELECT event, topic, customer, dish FROM meals ORDER BY n";
    let meals = kitchen.database.rows(sql).await?;
    let meals: Vec<_> = meals.iter().map(|row| record(&row[0], &row[1..])).collect();
    kitchen.ledger(DROPPED).check_exactly_once(&meals)
}

async fn stored_events_stay_as_they_are_and_are_not_stored_again(source: Source) -> Result<()> {
    let archive = Consumer::load(source, "archive").await?;
    let sql = format!(
        r#"SELECT headers, topic, "key", payload, event_id, seq, processed_at, attempts, retry_at, last_error
           FROM inbox WHERE consumer = '{}' ORDER BY seq"#,
        archive.group
    );
    let before = archive.database.rows(&sql).await?;
    archive.command("run --once").succeeds().await?;
    let after = archive.database.rows(&sql).await?;
    assert_eq!(after[..FIRST_REPEAT], before);
    let fingerprinted = archive.database.count("inbox WHERE fingerprint IS NOT NULL").await?;
    assert_eq!(fingerprinted, after.len() - FIRST_REPEAT);

    let stored = |row: &Vec<String>| {
        let headers: Value = serde_json::from_str(&row[0])?;
        Ok(record(headers["id"].as_str().context("a stored event has no id")?, &row[1..]))
    };
    let stored = after.iter().map(stored).collect::<Result<Vec<_>>>()?;
    archive.ledger(FIRST_REPEAT).check_exactly_once(&stored)
}

async fn a_role_that_may_not_alter_the_inbox_tells_events_apart(source: Source) -> Result<()> {
    let (kitchen, shop) = (source.database().await?, Outbox::absent(Source::Sqlite).await?);
    Frozen::of(&kitchen).load(&["state-tables", "inbox-table"]).await?;
    let (role, url) = if kitchen.is_mysql() {
        let role = unique_name("relay");
        kitchen.execute(&format!("CREATE USER {role} IDENTIFIED BY '{PASSWORD}'")).await?;
        (role.clone(), kitchen.url().replace(USER, &role))
    } else {
        let cluster = Postgres::shared().await?;
        let role = cluster.create_role("relay").await?;
        kitchen.execute(&format!("GRANT USAGE ON SEQUENCE inbox_seq_seq TO {role}")).await?;
        (role.clone(), cluster.url_as(&role, &kitchen))
    };
    let setup = format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON inbox TO {role};
         INSERT INTO inbox (consumer, event_id, payload) VALUES ('outbox', 'shop:1', 'a')"
    );
    kitchen.execute(&setup).await?;
    shop.database
        .create_table("outbox", "id integer PRIMARY KEY, payload text, sent_at text")
        .await?;
    let send = async |rows: &str| {
        let sql = format!("DELETE FROM outbox; INSERT INTO outbox (id, payload) VALUES {rows}");
        shop.database.execute(&sql).await?;
        shop.run_to(&url).args("--once --source-name shop").succeeds().await
    };
    assert!(send("(1, 'a'), (2, 'b')").await?.stderr.contains("postroom init URL --inbox"));
    send("(2, 'c')").await?;
    postroom("init --inbox").arg(kitchen.url()).succeeds().await?;
    for rows in ["(1, 'a'), (2, 'b')", "(2, 'c')", "(2, 'd')"] {
        assert!(!send(rows).await?.stderr.contains("fingerprint"));
    }
    assert_eq!(kitchen.column("SELECT payload FROM inbox ORDER BY seq").await?.concat(), "abcd");
    Ok(())
}
