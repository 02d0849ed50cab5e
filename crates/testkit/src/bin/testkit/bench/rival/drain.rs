//! How fast a contender works a backlog off, seen from the broker.
//!
//! Rates and processor time are those of the backlog's second half, which leaves out start-up and
//! gives a JVM time to compile what it runs.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use testkit::{Database, Kafka, wait_until};

use super::contender::{Contender, Entrant};
use crate::bench::Bench;
use crate::bench::load::{INSERT, load, settle_down};
use crate::bench::measure::Sample;

const LONGEST_SILENCE: Duration = Duration::from_secs(300);
/// Asking the broker costs processor time, so it is asked often only until the first event.
const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(50));

#[derive(Clone, Copy)]
pub(super) enum Backlog {
    Transactions(usize),
    OneTransaction(usize),
    /// Rows that were there before any slot.
    Table(usize),
}

pub(super) struct Drained {
    pub(super) rate: f64,
    pub(super) cpu_per_100k: f64,
    pub(super) peak_mb: f64,
    pub(super) first_ms: f64,
}

impl fmt::Display for Backlog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transactions(events) => write!(f, "{events} one-row transactions"),
            Self::OneTransaction(events) => write!(f, "one transaction of {events} rows"),
            Self::Table(events) => write!(f, "a snapshot of {events} rows"),
        }
    }
}

pub(super) async fn in_turn(
    bench: &Bench,
    kafka: &Kafka,
    backlog: Backlog,
    contenders: &[Contender],
) -> Result<Vec<Drained>> {
    let database = bench.empty_outbox().await?;
    let mut entrants = Vec::new();
    for contender in contenders {
        entrants.push(contender.enter(bench, &database, kafka).await?);
    }
    if !matches!(backlog, Backlog::Table(_)) {
        for entrant in &entrants {
            introduce(entrant, &database, kafka).await?;
            entrant.stop().await?;
        }
    }
    match backlog {
        Backlog::Transactions(events) => load(&database, events).await?,
        Backlog::OneTransaction(events) | Backlog::Table(events) => {
            let insert = format!("{INSERT} FROM generate_series(1, {events}) n");
            database.execute(&insert).await?;
            settle_down(&database).await?;
        }
    }
    let (Backlog::Transactions(events) | Backlog::OneTransaction(events) | Backlog::Table(events)) =
        backlog;
    let mut drained = Vec::new();
    for entrant in &entrants {
        drained.push(drain(entrant, kafka, events)?);
        entrant.stop().await?;
        entrant.check(&database, kafka).await?;
    }
    bench.cluster.drop_database(database).await?;
    Ok(drained)
}

/// Has it create its slot and send a first row, since Debezium stores no position without one.
/// Leaves it running, and returns its process id.
pub(super) async fn introduce(
    entrant: &Entrant,
    database: &Database,
    kafka: &Kafka,
) -> Result<u32> {
    let (id, counter) = (entrant.spawn()?, kafka.counter(&entrant.topic)?);
    let is_streaming = async || {
        let log = entrant.log();
        ensure!(!Sample::of(id)?.has_ended, "it has ended:\n{log}");
        Ok(log.contains("Processing messages") || log.contains("relaying"))
    };
    wait_until("it streams", is_streaming).await?;
    let first = format!("{INSERT} FROM (SELECT 0) first (n) WHERE NOT EXISTS (SELECT FROM outbox)");
    database.execute(&first).await?;
    let sent = wait_until("it has sent a row", async || Ok(counter.count()? > 0)).await;
    sent.map(|()| id).map_err(|error| error.context(entrant.log()))
}

fn drain(entrant: &Entrant, kafka: &Kafka, events: usize) -> Result<Drained> {
    let counter = kafka.counter(&entrant.topic)?;
    let (before, started) = (counter.count()?, Instant::now());
    let id = entrant.spawn()?;
    let (mut first, mut half, mut peak_mb, mut latest) = (None, None, 0.0, (0, started));
    let last = loop {
        std::thread::sleep(if first.is_none() { PAUSES.0 } else { PAUSES.1 });
        let (sample, sent, now) = (Sample::of(id)?, counter.count()? - before, Instant::now());
        peak_mb = sample.peak_rss_mb.unwrap_or(peak_mb);
        if sent >= events {
            break (sent, now, sample.cpu_seconds);
        }
        if sent > latest.0 {
            latest = (sent, now);
            first.get_or_insert(now);
            half = half.or((sent >= events / 2).then_some((sent, now, sample.cpu_seconds)));
        }
        let is_alive = !sample.has_ended && now - latest.1 < LONGEST_SILENCE;
        ensure!(is_alive, "it sent only {sent} events:\n{}", entrant.log());
    };
    let (first, half) = first.zip(half).context("the backlog is too short to time")?;
    let timed = (last.0 - half.0) as f64;
    Ok(Drained {
        rate: timed / (last.1 - half.1).as_secs_f64(),
        cpu_per_100k: (last.2 - half.2) * 100_000.0 / timed,
        peak_mb,
        first_ms: (first - started).as_secs_f64() * 1000.0,
    })
}
