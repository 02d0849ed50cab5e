//! How fast postroom drains a backlog, against a baseline for each mode.
//!
//! Times include start-up and the last settlement. A run counts only if the ledger finds every
//! event, once and in order, in what the process printed.

use std::env::current_exe;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use testkit::{Database, Event, Kafka, Ledger, Postgres, PostgresOptions, Record};

use crate::baselines::{BARE_READER, ROW_BY_ROW};
use crate::measure::{Usage, measure};
use crate::rival;

const PARTS: [&str; 8] =
    ["sources", "debezium", "snapshot", "delay", "memory", "writers", "brokers", "inbox"];
const LEAST_SHARE_OF_BARE_READER: f64 = 0.9;
const LEAST_TIMES_ROW_BY_ROW: f64 = 8.0;
const MOST_RSS_MB: f64 = 64.0;
pub(crate) const TOPIC: &str = "outbox.event.order";

/// A slow baseline's rate doesn't improve with a longer backlog, which would only waste time.
pub(crate) const MOST_BASELINE_EVENTS: usize = 20_000;

pub(crate) struct Bench {
    pub(crate) postroom: PathBuf,
    pub(crate) events: usize,
    pub(crate) cluster: Postgres,
}

/// The runs of one contender.
pub(crate) struct Series {
    pub(crate) name: &'static str,
    pub(crate) events: usize,
    pub(crate) runs: Vec<Usage>,
}

pub(crate) async fn run(options: &[&str]) -> Result<()> {
    let (mut postroom, mut events, mut runs) = (crate::built_postroom()?, 200_000, 3);
    let mut only = None;
    for option in options.chunks(2) {
        match option {
            ["--events", count] => events = count.parse().context("--events takes a number")?,
            ["--runs", count] => runs = count.parse().context("--runs takes a number")?,
            ["--only", part] if PARTS.contains(part) => only = Some(*part),
            ["--postroom", path] => postroom = std::path::absolute(path)?,
            _ => bail!("unknown option {}: see `cargo xtask help`", option[0]),
        }
    }
    ensure!(events > 0 && runs > 0, "--events and --runs must be at least 1");

    // Commits are durable, as in production, and no checkpoint falls within a run.
    let settings = &["fsync = on", "max_wal_size = 8GB", "checkpoint_timeout = 1h"];
    let cluster = Postgres::with(PostgresOptions { settings, ..Default::default() }).await?;
    let bench = Bench { postroom, events, cluster };
    for part in PARTS.into_iter().filter(|part| only.is_none_or(|only| only == *part)) {
        match part {
            "sources" => sources(&bench, runs).await?,
            "debezium" => rival::streams(&bench, runs).await?,
            "snapshot" => rival::snapshot(&bench, runs).await?,
            "delay" => rival::delay(&bench, runs).await?,
            "memory" => rival::memory(&bench, runs).await?,
            "writers" => rival::neighbour(&bench, runs).await?,
            "brokers" => crate::brokers::run(&bench, runs).await?,
            _ => crate::bench_inbox::run(&bench, runs).await?,
        }
    }
    if cfg!(debug_assertions) {
        println!("\nThe baselines are a debug build, so these ratios prove nothing.");
    }
    Ok(())
}

async fn sources(bench: &Bench, runs: usize) -> Result<()> {
    let (series, events) = (Series::new, bench.events);
    let mut bare = series("bare reader of the slot", events);
    let mut tail = series("postroom, tailing", events);
    let mut naive = series("poller that updates row by row", events.min(MOST_BASELINE_EVENTS));
    let mut poll = series("postroom, polling", events);
    for run in 1..=runs {
        eprintln!("run {run} of {runs}");
        let (by_bare_reader, by_postroom) = bench.tail().await?;
        bare.runs.push(by_bare_reader);
        tail.runs.push(by_postroom);
        naive.runs.push(bench.poll(naive.events, current_exe()?, ROW_BY_ROW).await?);
        poll.runs.push(
            bench.poll(events, bench.postroom.clone(), "run --once --to stdout --from").await?,
        );
    }
    report([&bare, &tail, &naive, &poll]);
    Ok(())
}

impl Bench {
    /// The bare reader and then postroom, on two copies of one slot.
    pub(crate) async fn tail(&self) -> Result<(Usage, Usage)> {
        let database = self.empty_outbox().await?;
        let (url, events) = (database.url(), self.events);
        let tail = format!("run --mode tail --on-sent keep --once --to stdout --from {url}");
        measure(&self.postroom, &tail).context("can't create the slot")?;
        let copy =
            "SELECT pg_copy_logical_replication_slot(slot_name, 'bare') FROM pg_replication_slots";
        database.execute(copy).await?;
        load(&database, events).await?;

        let (bare, _) = measure(current_exe()?, &format!("{BARE_READER} {url} bare {events}"))?;
        let (postroom, records) = measure(&self.postroom, &tail)?;
        self.check_and_drop(database, &records).await?;
        Ok((bare, postroom))
    }

    /// The rate of a poller that sends to Kafka and updates row by row.
    pub(crate) async fn row_by_row_rate(&self, kafka: &Kafka) -> Result<f64> {
        let (database, events) =
            (self.empty_outbox().await?, self.events.min(MOST_BASELINE_EVENTS));
        let (url, port, topic) = (database.url(), kafka.port(), database.name());
        load(&database, events).await?;
        kafka.create_topic(topic, 1).await?;
        let (usage, _) =
            measure(current_exe()?, &format!("{ROW_BY_ROW} {url} 127.0.0.1:{port} {topic}"))?;
        let records =
            kafka.read_as(topic, |record| Ok(Record { topic: TOPIC.to_owned(), ..record })).await?;
        self.check_and_drop(database, &records).await?;
        Ok(events as f64 / usage.seconds)
    }

    /// A poller, whose last argument is the database's URL.
    async fn poll(&self, events: usize, program: PathBuf, arguments: &str) -> Result<Usage> {
        let database = self.empty_outbox().await?;
        load(&database, events).await?;
        let (usage, records) = measure(program, &format!("{arguments} {}", database.url()))?;
        let unsent = database.count("outbox WHERE published_at IS NULL").await?;
        ensure!(unsent == 0, "`{arguments}` left {unsent} rows unmarked");
        self.check_and_drop(database, &records).await?;
        Ok(usage)
    }

    pub(crate) async fn empty_outbox(&self) -> Result<Database> {
        let database = self.cluster.create_database().await?;
        measure(&self.postroom, &format!("init {}", database.url()))?;
        Ok(database)
    }

    pub(crate) async fn check_and_drop(
        &self,
        database: Database,
        records: &[Record],
    ) -> Result<()> {
        let rows =
            database.rows("SELECT id, aggregate_id, payload FROM outbox ORDER BY seq").await?;
        let mut ledger = Ledger::default();
        ledger.commit(rows.iter().map(|row| Event {
            id: row[0].clone(),
            topic: TOPIC.to_owned(),
            key: Some(row[1].clone().into()),
            value: Some(row[2].clone().into()),
        }));
        ledger.check_exactly_once(records)?;
        self.cluster.drop_database(database).await
    }
}

/// Inserts event number `n`, with one of 1,000 keys, and 1 KB of JSON that compresses poorly.
pub(crate) const INSERT: &str =
    "INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload)
     SELECT 'order', (n % 1000)::text, 'order.paid',
            jsonb_build_object('number', n, 'note', (
                SELECT left(string_agg(encode(sha512(int8send(n * 8::bigint + i)), 'hex'), ''), 992)
                FROM generate_series(0, 7) i))";

/// Commits `events` transactions of one row each.
pub(crate) async fn load(database: &Database, events: usize) -> Result<()> {
    let mut session = database.session().await?;
    session.execute("SET synchronous_commit = off").await?;
    let inserts =
        format!("DO $$ BEGIN FOR n IN 1..{events} LOOP {INSERT}; COMMIT; END LOOP; END $$");
    session.execute(&inserts).await?;
    settle_down(database).await
}

/// Otherwise autovacuum and the checkpointer would compete with whichever contender is first.
pub(crate) async fn settle_down(database: &Database) -> Result<()> {
    database.execute("VACUUM ANALYZE outbox").await?;
    database.execute("CHECKPOINT").await
}

pub(crate) fn median(figures: impl Iterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}

impl Series {
    pub(crate) fn new(name: &'static str, events: usize) -> Self {
        Self { name, events, runs: Vec::new() }
    }

    fn median(&self, figure: impl Fn(&Usage) -> f64) -> f64 {
        median(self.runs.iter().map(figure))
    }

    pub(crate) fn events_per_second(&self) -> f64 {
        self.median(|usage| self.events as f64 / usage.seconds)
    }
}

pub(crate) fn print_table(title: &str, all: &[&Series]) {
    println!("\n{title}; events of 1 KB; medians of {} runs.\n", all[0].runs.len());
    println!(
        "{:32}{:>9}{:>11}{:>17}{:>14}",
        "", "events", "events/s", "CPU-s per 100k", "peak RSS, MB"
    );
    for series in all {
        let (name, events, rate) = (series.name, series.events, series.events_per_second());
        let cpu = series.median(|usage| usage.cpu_seconds) * 100_000.0 / events as f64;
        let rss = series.median(|usage| usage.peak_rss_mb);
        println!("{name:32}{events:>9}{rate:>11.0}{cpu:>17.2}{rss:>14.1}");
    }
    println!();
}

pub(crate) fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

fn report(all @ [bare, tail, naive, poll]: [&Series; 4]) {
    print_table("From one-row transactions to stdout", &all);
    let share = tail.events_per_second() / bare.events_per_second();
    let times = poll.events_per_second() / naive.events_per_second();
    let rss = tail.runs.iter().chain(&poll.runs).map(|usage| usage.peak_rss_mb).fold(0.0, f64::max);
    println!(
        "tailing: {:.0}% of the bare reader (target: {:.0}% or more, {})",
        share * 100.0,
        LEAST_SHARE_OF_BARE_READER * 100.0,
        verdict(share >= LEAST_SHARE_OF_BARE_READER)
    );
    println!(
        "polling: {times:.1} times row by row (target: {LEAST_TIMES_ROW_BY_ROW} or more, {})",
        verdict(times >= LEAST_TIMES_ROW_BY_ROW)
    );
    println!(
        "memory:  {rss:.1} MB at most (target: under {MOST_RSS_MB}, {})",
        verdict(rss < MOST_RSS_MB)
    );
}
