//! What a key that fails for good, with many events behind it, costs the other keys.
//!
//! Each source is measured twice on its way to a webhook: with no such key, and with its events set
//! aside and one more of them after every hundred others. A run counts only if each of the others
//! arrived once.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use testkit::{Kafka, Postroom, Session};

use super::Bench;
use super::figures::{at_least, median};
use super::load::{INSERT, settle_down};

const SOURCES: [&str; 3] = ["poll", "tail", "kafka"];
const PARKED: &str = "postroom.postroom_parked";
const STUCK_KEY: &str = "stuck";
const EVENTS_PER_SECOND: u32 = 500;
const TIMED_EVENTS: usize = 7500;
const LEAST_SHARE: f64 = 0.9;

/// When each event that the webhook took arrived, with its number.
type Arrivals = Arc<Mutex<Vec<(usize, Instant)>>>;

struct Figures {
    events_per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
    peak_rss_mb: f64,
}

pub(super) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let kafka = Kafka::for_benchmarks().await?;
    let mut all = SOURCES.map(|_| [Vec::new(), Vec::new()]);
    for run in 1..=runs {
        for (source, series) in SOURCES.into_iter().zip(&mut all) {
            eprintln!("isolation: {source}, run {run} of {runs}");
            for (stuck_events, series) in [0, bench.events].into_iter().zip(series) {
                series.push(measure(bench, &kafka, source, stuck_events).await?);
            }
        }
    }
    println!(
        "\nTo a webhook; events of 1 KB; delays at {EVENTS_PER_SECOND} events/s; medians of {runs} runs.\n"
    );
    println!(
        "{:8}{:>14}{:>11}{:>11}{:>11}{:>14}",
        "", "stuck events", "events/s", "p50, ms", "p99, ms", "peak RSS, MB"
    );
    let mut ratios = Vec::new();
    for (source, series) in SOURCES.into_iter().zip(&all) {
        let [without, with] = [(0, &series[0]), (bench.events, &series[1])].map(|(stuck, runs)| {
            let of = |figure: fn(&Figures) -> f64| median(runs.iter().map(figure));
            let (rate, p50, p99) =
                (of(|it| it.events_per_second), of(|it| it.p50_ms), of(|it| it.p99_ms));
            println!(
                "{source:8}{stuck:>14}{rate:>11.0}{p50:>11.1}{p99:>11.1}{:>14.1}",
                of(|it| it.peak_rss_mb)
            );
            (rate, p50, p99)
        });
        ratios.push((source, [with.0 / without.0, without.1 / with.1, without.2 / with.2]));
    }
    println!();
    for (source, ratios) in ratios {
        for (what, ratio) in ["rate", "speed at p50", "speed at p99"].into_iter().zip(ratios) {
            at_least(&format!("{source}, share of the {what} that is kept"), ratio, LEAST_SHARE);
        }
    }
    Ok(())
}

async fn measure(
    bench: &Bench,
    kafka: &Kafka,
    source: &str,
    stuck_events: usize,
) -> Result<Figures> {
    let (database, arrivals) = (bench.empty_outbox().await?, Arrivals::default());
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let to = format!("http://{}", listener.local_addr()?);
    let app = axum::Router::new().fallback(receive).with_state(arrivals.clone());
    let webhook = tokio::spawn(axum::serve(listener, app).into_future());

    let (url, name) = (database.url(), database.name());
    let (from, mut writer) = match source {
        "kafka" => {
            kafka.create_topic(name, 4).await?;
            let brokers = kafka.url();
            let mut config = ClientConfig::new();
            config
                .set("bootstrap.servers", brokers.trim_start_matches("kafka://"))
                .set("linger.ms", "0");
            let writer = Writer::Kafka(config.create()?, name.to_owned());
            (format!("--from {brokers} --subscribe {name} --group {name} --state {url}"), writer)
        }
        mode => (format!("--from {url} --mode {mode}"), Writer::Sql(database.session().await?)),
    };
    let run =
        Postroom::new(&bench.postroom).args(&format!("run --listen 127.0.0.1:0 --to {to} {from}"));
    let relay = run.start().await?;
    let wait_for = async |count| {
        let have_arrived = async || Ok(arrivals.lock().is_ok_and(|all| all.len() >= count));
        relay.wait_until("the other keys' events arrive", have_arrived).await?;
        let all = std::mem::take(&mut *arrivals.lock().ok().context("the webhook panicked")?);
        ensure!(all.len() == count, "{} events arrived, not {count}", all.len());
        Ok(all)
    };
    for first in (0..stuck_events).step_by(20_000) {
        let end = stuck_events.min(first + 20_000);
        writer.write(first..end, 1).await?;
        writer.write(1..2, usize::MAX).await?;
        wait_for(1).await?;
        let are_aside = async || Ok(database.count(PARKED).await? >= end);
        relay.wait_until("the stuck key's events are set aside", are_aside).await?;
    }
    database.execute(&format!("VACUUM ANALYZE {PARKED}")).await?;
    settle_down(&database).await?;

    // Of 101 events, one is the stuck key's. Without that key it is simply another's.
    let every = if stuck_events > 0 { 101 } else { usize::MAX };
    let others = |range: std::ops::Range<usize>| range.filter(|n| n % every != 0).count();
    let (first, mut commits) = (bench.events + 1, Vec::new());
    let mut ticks = tokio::time::interval(Duration::from_secs(1) / EVENTS_PER_SECOND);
    for n in first..first + TIMED_EVENTS {
        ticks.tick().await;
        commits.push(Instant::now());
        writer.write(n..n + 1, every).await?;
    }
    let timed = wait_for(others(first..first + TIMED_EVENTS)).await?;
    let delay_ms =
        |(n, arrived): &(usize, Instant)| (*arrived - commits[n - first]).as_secs_f64() * 1000.0;
    let mut delays = Vec::from_iter(timed.iter().map(delay_ms));
    delays.sort_by(f64::total_cmp);

    let backlog = first + TIMED_EVENTS..first + TIMED_EVENTS + bench.events / 2;
    writer.write(backlog.clone(), every).await?;
    let drained = wait_for(others(backlog)).await?;
    let seconds = (drained[drained.len() - 1].1 - drained[0].1).as_secs_f64();

    let peak_rss_mb = relay.peak_memory_bytes()? as f64 / 1e6;
    relay.terminate().await?;
    drop(writer);
    webhook.abort();
    bench.cluster.drop_database(database).await?;
    let at = |percent| delays[delays.len() * percent / 100];
    Ok(Figures {
        events_per_second: drained.len() as f64 / seconds,
        p50_ms: at(50),
        p99_ms: at(99),
        peak_rss_mb,
    })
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
    async fn write(&mut self, numbers: std::ops::Range<usize>, every: usize) -> Result<()> {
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
