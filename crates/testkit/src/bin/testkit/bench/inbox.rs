//! How fast postroom drains a Kafka topic into an inbox, against one transaction per event.
//!
//! Times include start-up and joining the group, which is about the same share of each run, since
//! the baselines get a tenth of the events. A run counts only if every event took effect once.

use std::env::current_exe;
use std::iter::repeat_with;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message};
use sqlx::{Connection, PgConnection};
use testkit::{Database, Kafka, Ledger, Record};

use crate::bench::figures::{Series, at_least, print_table};
use crate::bench::load::load;
use crate::bench::measure::{Usage, measure};
use crate::bench::{Bench, DRAIN, MOST_BASELINE_EVENTS, TOPIC};

pub(crate) const EVENT_BY_EVENT: &str = "event-by-event";

const LEAST_TIMES_EVENT_BY_EVENT: f64 = 10.0;
const PARTITIONS: i32 = 4;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// `measure` splits arguments at white space, so comments stand in for it.
const APPLY: &str = "--apply INSERT/**/INTO/**/meals(event,customer)VALUES(:id,:key)";

pub(crate) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let kafka = Kafka::for_benchmarks().await?;
    kafka.create_topic(TOPIC, PARTITIONS).await?;
    let orders = bench.empty_outbox().await?;
    load(&orders, bench.events).await?;
    let (brokers, postroom) = (kafka.url(), &bench.postroom);
    measure(postroom, &format!("run --once --from {} --to {brokers}", orders.url()))?;
    let mut ledger = Ledger::default();
    ledger
        .commit(&ids_and_keys(&orders, "SELECT id, aggregate_id FROM outbox ORDER BY seq").await?);
    bench.cluster.drop_database(orders).await?;

    let (events, few) = (bench.events, bench.events.min(MOST_BASELINE_EVENTS));
    let consume = format!("{DRAIN} --from {brokers} --subscribe {TOPIC} --group {{group}}");
    let baseline = |effect| format!("{EVENT_BY_EVENT} {brokers} {{group}} {few} {effect}");
    let mut contenders = [
        ("storing event by event", few, current_exe()?, baseline("inbox"), "inbox"),
        ("postroom, storing", events, postroom.clone(), format!("{consume} --to"), "inbox"),
        ("applying event by event", few, current_exe()?, baseline("meals"), "meals"),
        (
            "postroom, applying",
            events,
            postroom.clone(),
            format!("{consume} {APPLY} --to"),
            "meals",
        ),
    ]
    .map(|(name, events, program, arguments, table)| {
        (Series::new(name, events), Contender { program, arguments, table })
    });
    for run in 1..=runs {
        eprintln!("inbox: run {run} of {runs}");
        for (series, contender) in &mut contenders {
            series.runs.push(contender.run(bench, series.events, &ledger).await?);
        }
    }

    let all = contenders.each_ref().map(|(series, _)| series);
    print_table(&format!("From {PARTITIONS} Kafka partitions to an inbox on PostgreSQL"), &all);
    for (what, baseline, postroom) in [("storing", all[0], all[1]), ("applying", all[2], all[3])] {
        let times = postroom.events_per_second() / baseline.events_per_second();
        at_least(&format!("{what}, times event by event"), times, LEAST_TIMES_EVENT_BY_EVENT);
    }
    Ok(())
}

struct Contender {
    program: PathBuf,
    /// They are followed by the database's URL.
    arguments: String,
    /// Where each event leaves a row.
    table: &'static str,
}

impl Contender {
    async fn run(&self, bench: &Bench, events: usize, ledger: &Ledger) -> Result<Usage> {
        let kitchen = bench.cluster.create_database().await?;
        measure(&bench.postroom, &format!("init --inbox {}", kitchen.url()))?;
        kitchen
            .execute("CREATE TABLE meals (n bigserial, event text, customer text); CHECKPOINT")
            .await?;
        let arguments = self.arguments.replace("{group}", kitchen.name());
        let (usage, _) = measure(&self.program, &format!("{arguments} {}", kitchen.url()))?;
        let counts = [kitchen.count("inbox").await?, kitchen.count(self.table).await?];
        ensure!(counts == [events; 2], "`{arguments}` made {counts:?} claims and effects");
        // A baseline that stops early has read whichever partitions came first.
        if events == bench.events {
            let effects = match self.table {
                "inbox" => "SELECT event_id, key FROM inbox ORDER BY seq",
                _ => "SELECT event, customer FROM meals ORDER BY n",
            };
            ledger.check_exactly_once(&ids_and_keys(&kitchen, effects).await?)?;
        }
        bench.cluster.drop_database(kitchen).await?;
        Ok(usage)
    }
}

async fn ids_and_keys(database: &Database, sql: &str) -> Result<Vec<Record>> {
    let record = |row: &Vec<String>| Record {
        topic: TOPIC.to_owned(),
        partition: None,
        key: Some(row[1].clone().into()),
        value: None,
        headers: vec![("id".to_owned(), Some(row[0].clone().into()))],
    };
    Ok(database.rows(sql).await?.iter().map(record).collect())
}

/// The consumer that teams write for themselves. Its offsets are committed in the background.
pub(crate) async fn consume_event_by_event(
    [brokers, group, events, table, url]: [&str; 5],
) -> Result<()> {
    const STORE: &str = "INSERT INTO inbox (consumer, event_id, topic, key, payload)
                         VALUES ($1, $2, $3, $4, $5) ON CONFLICT (consumer, event_id) DO NOTHING";
    const CLAIM: &str =
        "INSERT INTO inbox (consumer, event_id, processed_at) VALUES ($1, $2, now())
                         ON CONFLICT (consumer, event_id) DO NOTHING";
    const COOK: &str = "INSERT INTO meals (event, customer) VALUES ($1, $2)";

    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers.trim_start_matches("kafka://"))
        .set("group.id", group)
        .set("auto.offset.reset", "earliest")
        .create()?;
    consumer.subscribe(&[TOPIC])?;
    let mut db = PgConnection::connect(url).await?;
    for _ in 0..events.parse::<usize>()? {
        // A poll that has handled a rebalance ends early, with nothing.
        let (began, mut polls) = (Instant::now(), repeat_with(|| consumer.poll(LONGEST_SILENCE)));
        let message = polls.find(|polled| polled.is_some() || began.elapsed() > LONGEST_SILENCE);
        let message = message.flatten().context("the topic has too few events")??;
        let id = message.headers().and_then(|all| all.iter().find(|h| h.key == "id")?.value);
        let [id, key, payload] =
            [id, message.key(), message.payload()].map(|b| str::from_utf8(b.unwrap_or_default()));
        if table == "inbox" {
            let store = sqlx::query(STORE).bind(group).bind(id?).bind(TOPIC);
            store.bind(key?).bind(payload?).execute(&mut db).await?;
            continue;
        }
        let mut tx = db.begin().await?;
        if sqlx::query(CLAIM).bind(group).bind(id?).execute(&mut *tx).await?.rows_affected() == 1 {
            sqlx::query(COOK).bind(id?).bind(key?).execute(&mut *tx).await?;
        }
        tx.commit().await?;
    }
    Ok(())
}
