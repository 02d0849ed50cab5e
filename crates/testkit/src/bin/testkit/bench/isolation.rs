//! What a key that fails for good, with many events behind it, costs the other keys.
//!
//! Each source has two routes to a webhook: one with no such key, and one with its events set aside
//! and one more of them after every hundred others. They take turns, so that a machine's drift falls
//! on both. A run counts only if each of the others arrived once.

use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use testkit::{Database, Kafka, Postroom, Relay, Session};

use super::Bench;
use super::figures::{at_least, median};
use super::load::{INSERT, settle_down};

const SOURCES: [&str; 3] = ["poll", "tail", "kafka"];
const PARKED: &str = "postroom.postroom_parked";
const STUCK_KEY: &str = "stuck";
const EVENTS_PER_SECOND: u32 = 500;
const WARMING_EVENTS: usize = 1000;
const TIMED_EVENTS: usize = 2500;
const LEAST_SHARE: f64 = 0.9;

/// When each event that the webhook took arrived, with its number.
type Arrivals = Arc<Mutex<Vec<(usize, Instant)>>>;

#[derive(Default)]
struct Figures {
    events_per_second: Vec<f64>,
    delays_ms: Vec<f64>,
    peak_rss_mb: Vec<f64>,
}

struct Route<'a> {
    bench: &'a Bench,
    database: Database,
    arguments: String,
    writer: Writer,
    arrivals: Arrivals,
    /// Events whose number divides by this are the stuck key's.
    every: usize,
    next_number: usize,
    figures: Figures,
}

pub(super) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let (kafka, arrivals) = (Kafka::for_benchmarks().await?, Arrivals::default());
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let to = format!("http://{}", listener.local_addr()?);
    let app = axum::Router::new().fallback(receive).with_state(arrivals.clone());
    let webhook = tokio::spawn(axum::serve(listener, app).into_future());
    println!(
        "\nTo a webhook; events of 1 KB; delays at {EVENTS_PER_SECOND} events/s; {runs} runs.\n"
    );
    println!(
        "{:8}{:>14}{:>11}{:>11}{:>11}{:>14}",
        "", "stuck events", "events/s", "p50, ms", "p99, ms", "peak RSS, MB"
    );
    let mut ratios = Vec::new();
    for source in SOURCES {
        let new = || Route::new(bench, &kafka, source, (&to, &arrivals));
        let mut routes = [new().await?, new().await?];
        routes[1].set_events_aside().await?;
        // The first run warms the servers.
        for run in 0..=runs {
            for turn in [run % 2, 1 - run % 2] {
                routes[turn].measure(run > 0).await?;
            }
        }
        let mut results = Vec::new();
        for (Route { database, writer, figures, .. }, stuck) in
            routes.into_iter().zip([0, bench.events])
        {
            let Figures { events_per_second, mut delays_ms, peak_rss_mb } = figures;
            delays_ms.sort_by(f64::total_cmp);
            let [p50, p99] = [50, 99].map(|percent| delays_ms[delays_ms.len() * percent / 100]);
            let [rate, memory] =
                [events_per_second, peak_rss_mb].map(|all| median(all.into_iter()));
            println!("{source:8}{stuck:>14}{rate:>11.0}{p50:>11.2}{p99:>11.2}{memory:>14.1}");
            results.push([rate, 1.0 / p50, 1.0 / p99]);
            drop(writer);
            bench.cluster.drop_database(database).await?;
        }
        ratios.push((source, [0, 1, 2].map(|index| results[1][index] / results[0][index])));
    }
    webhook.abort();
    println!();
    for (source, ratios) in ratios {
        for (what, ratio) in ["rate", "speed at p50", "speed at p99"].into_iter().zip(ratios) {
            at_least(&format!("{source}, share of the {what} that is kept"), ratio, LEAST_SHARE);
        }
    }
    Ok(())
}

impl<'a> Route<'a> {
    async fn new(
        bench: &'a Bench,
        kafka: &Kafka,
        source: &str,
        (to, arrivals): (&str, &Arrivals),
    ) -> Result<Self> {
        let database = bench.empty_outbox().await?;
        let (url, name) = (database.url(), database.name());
        let (from, writer) = match source {
            "kafka" => {
                kafka.create_topic(name, 4).await?;
                let brokers = kafka.url();
                let mut config = ClientConfig::new();
                config
                    .set("bootstrap.servers", brokers.trim_start_matches("kafka://"))
                    .set("linger.ms", "0");
                let writer = Writer::Kafka(config.create()?, name.to_owned());
                (format!("{brokers} --subscribe {name} --group {name} --state {url}"), writer)
            }
            mode => (format!("{url} --mode {mode}"), Writer::Sql(database.session().await?)),
        };
        Ok(Self {
            bench,
            database,
            arguments: format!("run --listen 127.0.0.1:0 --to {to} --from {from}"),
            writer,
            arrivals: arrivals.clone(),
            every: usize::MAX,
            next_number: 1,
            figures: Figures::default(),
        })
    }

    async fn start(&self) -> Result<Relay> {
        Postroom::new(&self.bench.postroom).args(&self.arguments).start().await
    }

    /// Returns how many of them are not the stuck key's.
    async fn write(&mut self, count: usize) -> Result<usize> {
        let numbers = self.next_number..self.next_number + count;
        self.next_number = numbers.end;
        self.writer.write(numbers.clone(), self.every).await?;
        Ok(numbers.filter(|n| n % self.every != 0).count())
    }

    async fn wait_for(&self, relay: &Relay, count: usize) -> Result<Vec<(usize, Instant)>> {
        let have_arrived = async || Ok(self.arrivals.lock().is_ok_and(|all| all.len() >= count));
        relay.wait_until("the other keys' events arrive", have_arrived).await?;
        let all = std::mem::take(&mut *self.arrivals.lock().ok().context("the webhook panicked")?);
        ensure!(all.len() == count, "{} events arrived, not {count}", all.len());
        Ok(all)
    }

    async fn set_events_aside(&mut self) -> Result<()> {
        let (relay, mut written) = (self.start().await?, 0);
        while written < self.bench.events {
            let count = 20_000.min(self.bench.events - written);
            written += count;
            for (every, count) in [(1, count), (usize::MAX, 1)] {
                self.every = every;
                self.write(count).await?;
            }
            self.wait_for(&relay, 1).await?;
            let are_aside = async || Ok(self.database.count(PARKED).await? >= written);
            relay.wait_until("the stuck key's events are set aside", are_aside).await?;
        }
        self.every = 101;
        relay.terminate().await.map(drop)
    }

    /// Writes at a steady rate, and returns each event's delay in milliseconds.
    async fn time(&mut self, relay: &Relay, count: usize) -> Result<Vec<f64>> {
        let (first, mut commits, mut others) = (self.next_number, Vec::new(), 0);
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / EVENTS_PER_SECOND);
        for _ in 0..count {
            ticks.tick().await;
            commits.push(Instant::now());
            others += self.write(1).await?;
        }
        let arrivals = self.wait_for(relay, others).await?.into_iter();
        Ok(arrivals.map(|(n, at)| (at - commits[n - first]).as_secs_f64() * 1000.0).collect())
    }

    async fn measure(&mut self, counts: bool) -> Result<()> {
        settle_down(&self.database).await?;
        let relay = self.start().await?;
        for _ in 0..2 {
            self.time(&relay, WARMING_EVENTS / 2).await?;
        }
        let delays_ms = if counts { self.time(&relay, TIMED_EVENTS).await? } else { Vec::new() };
        let others = self.write(self.bench.events / 4).await?;
        let drained = self.wait_for(&relay, others).await?;
        if counts {
            let seconds = (drained[others - 1].1 - drained[0].1).as_secs_f64();
            self.figures.events_per_second.push(others as f64 / seconds);
            self.figures.delays_ms.extend(delays_ms);
            self.figures.peak_rss_mb.push(relay.peak_memory_bytes()? as f64 / 1e6);
        }
        relay.terminate().await.map(drop)
    }
}

async fn receive(State(arrivals): State<Arrivals>, headers: HeaderMap, body: String) -> StatusCode {
    if headers.get("postroom-key").is_some_and(|key| key == STUCK_KEY) {
        return StatusCode::INTERNAL_SERVER_ERROR;
    }
    let number = body
        .rsplit_once("\"number\": ")
        .and_then(|(_, rest)| rest.trim_end_matches('}').parse().ok());
    match number.zip(arrivals.lock().ok()) {
        Some((number, mut arrivals)) => {
            arrivals.push((number, Instant::now()));
            StatusCode::NO_CONTENT
        }
        None => StatusCode::BAD_REQUEST,
    }
}

enum Writer {
    Sql(Session),
    Kafka(ThreadedProducer<DefaultProducerContext>, String),
}

impl Writer {
    /// Events whose number divides by `every` are the stuck key's.
    async fn write(&mut self, numbers: Range<usize>, every: usize) -> Result<()> {
        match self {
            Self::Sql(session) => {
                let key = format!(
                    "CASE WHEN n % {every} = 0 THEN '{STUCK_KEY}' ELSE (n % 1000)::text END"
                );
                let insert = INSERT.replace("(n % 1000)::text", &key);
                session
                    .execute(&format!(
                        "{insert} FROM generate_series({}, {}) n",
                        numbers.start,
                        numbers.end - 1
                    ))
                    .await
            }
            Self::Kafka(producer, topic) => {
                for n in numbers {
                    let key =
                        if n % every == 0 { STUCK_KEY.to_owned() } else { (n % 1000).to_string() };
                    let note: String =
                        std::iter::repeat_with(fastrand::alphanumeric).take(992).collect();
                    let (payload, id) =
                        (format!(r#"{{"note": "{note}", "number": {n}}}"#), n.to_string());
                    let headers =
                        OwnedHeaders::new().insert(Header { key: "id", value: Some(&id) });
                    let record = BaseRecord::to(topic).key(&key).payload(&payload).headers(headers);
                    producer.send(record).map_err(|(error, _)| error)?;
                    while producer.in_flight_count() > 50_000 {
                        tokio::time::sleep(Duration::from_millis(1)).await;
                    }
                }
                Ok(())
            }
        }
    }
}
