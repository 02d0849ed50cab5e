//! How fast postroom drains a backlog, against a baseline for each mode.
//!
//! Times include start-up and the last settlement. A run counts only if the ledger finds every
//! event, once and in order, in what the process printed.

use std::env::current_exe;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use testkit::{Kafka, Record};

use super::baselines::{BARE_READER, ROW_BY_ROW};
use super::figures::{Series, at_least, at_most, print_table};
use super::load::load;
use super::measure::{Usage, measure};
use super::{Bench, DRAIN, MOST_BASELINE_EVENTS, TOPIC};

const LEAST_SHARE_OF_BARE_READER: f64 = 0.9;
const LEAST_TIMES_ROW_BY_ROW: f64 = 10.0;
const MOST_RSS_MB: f64 = 64.0;

pub(super) async fn run(bench: &Bench, runs: usize) -> Result<()> {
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
        let arguments = format!("{DRAIN} --to stdout --from");
        poll.runs.push(bench.poll(events, bench.postroom.clone(), &arguments).await?);
    }
    report([&bare, &tail, &naive, &poll]);
    Ok(())
}

impl Bench {
    /// The bare reader and then postroom, on two copies of one slot.
    pub(crate) async fn tail(&self) -> Result<(Usage, Usage)> {
        let database = self.empty_outbox().await?;
        let (url, events) = (database.url(), self.events);
        let tail = format!("{DRAIN} --mode tail --on-sent keep --to stdout --from {url}");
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
}

fn report(all @ [bare, tail, naive, poll]: [&Series; 4]) {
    print_table("From one-row transactions to stdout", &all);
    let share = tail.events_per_second() / bare.events_per_second();
    let times = poll.events_per_second() / naive.events_per_second();
    at_least("tailing, share of the bare reader", share, LEAST_SHARE_OF_BARE_READER);
    at_least("polling, times row by row", times, LEAST_TIMES_ROW_BY_ROW);
    let rss = tail.runs.iter().chain(&poll.runs).map(|usage| usage.peak_rss_mb).fold(0.0, f64::max);
    at_most("peak RSS of any run, MB", rss, MOST_RSS_MB);
}
