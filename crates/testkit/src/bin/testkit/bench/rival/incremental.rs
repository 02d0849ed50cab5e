//! A snapshot that a signal starts beside the stream: its rate, and what it costs another table.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use testkit::{Database, Kafka};
use tokio::task::spawn_blocking;

use super::contender::{Contender, Job, Tuning};
use super::{SAME_MEMORY, SNAPSHOT_TIMES_EVENTS};
use crate::bench::Bench;
use crate::bench::figures::{at_least, at_most, median};
use crate::bench::load::{INSERT, settle_down};
use crate::bench::measure::Sample;

const TICKS_PER_SECOND: u32 = 100;
const TICKS_BETWEEN_LOOKS: usize = 10;
const LONGEST_RUN: Duration = Duration::from_secs(600);
const SETUP: &str =
    "CREATE TABLE ticks (n serial PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES;
    CREATE TABLE signals (id text PRIMARY KEY DEFAULT gen_random_uuid(), type text, data text)";
const SIGNAL: &str = r#"INSERT INTO signals (type, data)
    VALUES ('execute-snapshot', '{"data-collections": ["public.outbox"]}')"#;

struct Figures {
    rows_per_second: f64,
    p50_ms: f64,
    p99_ms: f64,
    /// With a quarter of the rows sent, and with all.
    early_peak_mb: f64,
    peak_mb: f64,
}

pub(crate) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let contenders = [
        ("Debezium, stock", Contender::Debezium(Job::Incremental, Tuning::Stock)),
        ("Debezium, tuned", Contender::Debezium(Job::Incremental, Tuning::Rate)),
        ("postroom, that config", Contender::Connector(Job::Incremental)),
    ];
    let (kafka, database) = (Kafka::for_benchmarks().await?, bench.empty_outbox().await?);
    let rows = bench.events * SNAPSHOT_TIMES_EVENTS;
    database.execute(&format!("{INSERT} FROM generate_series(1, {rows}) n; {SETUP}")).await?;
    settle_down(&database).await?;
    let mut all = contenders.map(|_| Vec::new());
    for run in 1..=runs {
        eprintln!("incremental: run {run} of {runs}");
        for ((_, contender), series) in contenders.iter().zip(&mut all) {
            series.push(measure(bench, (&database, &kafka), *contender, rows).await?);
        }
    }
    println!(
        "\nA snapshot of {rows} rows of 1 KB to Kafka, beside {TICKS_PER_SECOND} changes/s; medians of {runs} runs.\n"
    );
    println!(
        "{:24}{:>9}{:>10}{:>10}{:>22}{:>14}",
        "", "rows/s", "p50, ms", "p99, ms", "RSS at a quarter, MB", "peak RSS, MB"
    );
    let [stock, tuned, postroom] = std::array::from_fn(|index| {
        let of = |figure: fn(&Figures) -> f64| median(all[index].iter().map(figure));
        let (rows_per_second, p50_ms, p99_ms) =
            (of(|it| it.rows_per_second), of(|it| it.p50_ms), of(|it| it.p99_ms));
        let (early_peak_mb, peak_mb, name) =
            (of(|it| it.early_peak_mb), of(|it| it.peak_mb), contenders[index].0);
        println!(
            "{name:24}{rows_per_second:>9.0}{p50_ms:>10.1}{p99_ms:>10.1}{early_peak_mb:>22.1}{peak_mb:>14.1}"
        );
        Figures { rows_per_second, p50_ms, p99_ms, early_peak_mb, peak_mb }
    });
    println!();
    for (name, debezium) in [("stock", stock), ("tuned", tuned)] {
        let ratio = postroom.rows_per_second / debezium.rows_per_second;
        at_least(&format!("times {name} Debezium's rate"), ratio, 3.0);
    }
    at_most("the other table's p99, ms", postroom.p99_ms, 100.0);
    at_most(
        "times the memory at a quarter",
        postroom.peak_mb / postroom.early_peak_mb,
        SAME_MEMORY,
    );
    bench.cluster.drop_database(database).await
}

async fn measure(
    bench: &Bench,
    (database, kafka): (&Database, &Kafka),
    contender: Contender,
    rows: usize,
) -> Result<Figures> {
    let entrant = contender.enter(bench, database, kafka).await?;
    let [ticks, signals] = ["ticks", "signals"].map(|table| entrant.topic.replace("outbox", table));
    for topic in [&ticks, &signals] {
        kafka.create_topic(topic, 1).await?;
    }
    let id = entrant.start().await?;
    let (sent, wanted) = (kafka.counter(&entrant.topic)?, Arc::new(AtomicUsize::new(usize::MAX)));
    let arrivals = spawn_blocking(kafka.counter(&ticks)?.arrivals_from_now(wanted.clone())?);

    let (mut session, mut commits) = (database.session().await?, Vec::new());
    let mut clock = tokio::time::interval(Duration::from_secs(1) / TICKS_PER_SECOND);
    session.execute(SIGNAL).await?;
    let (began, mut count, mut early_peak_mb) = (Instant::now(), 0, None);
    while count < rows {
        for _ in 0..TICKS_BETWEEN_LOOKS {
            clock.tick().await;
            session.execute("INSERT INTO ticks DEFAULT VALUES").await?;
            commits.push(Instant::now());
        }
        count = sent.count()?;
        let sample = Sample::of(id)?;
        early_peak_mb = early_peak_mb.or(sample.peak_rss_mb.filter(|_| count >= rows / 4));
        ensure!(
            !sample.has_ended && began.elapsed() < LONGEST_RUN,
            "it sent {count} rows:\n{}",
            entrant.log()
        );
    }
    let (seconds, peak_mb) = (began.elapsed().as_secs_f64(), Sample::of(id)?.peak_rss_mb);
    wanted.store(commits.len(), SeqCst);
    let pairs = arrivals.await??.into_iter().zip(commits);
    let mut delays = Vec::from_iter(pairs.map(|(seen, sent)| (seen - sent).as_secs_f64() * 1000.0));
    delays.sort_by(f64::total_cmp);
    entrant.stop().await?;
    ensure!(sent.count()? == rows, "it sent {} rows, not {rows}", sent.count()?);
    Ok(Figures {
        rows_per_second: rows as f64 / seconds,
        p50_ms: delays[delays.len() / 2],
        p99_ms: delays[delays.len() * 99 / 100],
        early_peak_mb: early_peak_mb.unwrap_or(f64::NAN),
        peak_mb: peak_mb.unwrap_or(f64::NAN),
    })
}
