//! What idle tenants cost, and how long a dozing one's event takes, against a single route.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use testkit::{Database, Ledger, Pipe, Row, Sandbox, insert_sql, wait_until};
use tokio::time::sleep;

use super::Bench;
use super::figures::{at_most, median};
use super::measure::{Sample, measure};

const MOST_CONNECTIONS: f64 = 8.0;
const MOST_CORE_PERCENT: f64 = 5.0;
const MOST_RSS_MB: f64 = 150.0;
/// Allows for the noise in a median of few samples.
const MOST_DELAY_RATIO: f64 = 1.25;
/// Longer than a tenant stays awake, and than a surplus connection stays open.
const SETTLING_TIME: Duration = Duration::from_secs(5);
const IDLE_TIME: Duration = Duration::from_secs(20);
const LOOKS_WHILE_IDLE: u32 = 100;
const DELAY_SAMPLES: usize = 40;
/// A single route's polls have slowed down by then.
const SHORTEST_GAP_MS: u64 = 400;

struct Figures {
    start_seconds: f64,
    connections: usize,
    slots: usize,
    core_percent: f64,
    rss_mb: f64,
    delay_ms: f64,
}

pub(super) async fn run(bench: &Bench, tenants: usize) -> Result<()> {
    println!(
        "\nIdle tenants, to stdout; the delay is the median of {DELAY_SAMPLES} lone events.\n"
    );
    println!(
        "{:20}{:>10}{:>13}{:>7}{:>13}{:>14}{:>11}",
        "", "start, s", "connections", "slots", "% of a core", "peak RSS, MB", "delay, ms"
    );
    let mut all = Vec::new();
    for mode in ["poll", "tail"] {
        let single = figures(bench, mode, "t0.outbox", 1).await?;
        let many = figures(bench, mode, "*.outbox", tenants).await?;
        for (name, it) in [("one route".to_owned(), &single), (format!("{tenants} tenants"), &many)]
        {
            println!(
                "{:20}{:>10.1}{:>13}{:>7}{:>13.1}{:>14.1}{:>11.1}",
                format!("{mode}, {name}"),
                it.start_seconds,
                it.connections,
                it.slots,
                it.core_percent,
                it.rss_mb,
                it.delay_ms
            );
        }
        all.push((mode, single, many));
    }
    println!();
    for (mode, single, many) in all {
        at_most(&format!("{mode}, connections"), many.connections as f64, MOST_CONNECTIONS);
        at_most(&format!("{mode}, slots"), many.slots as f64, 1.0);
        at_most(&format!("{mode}, % of a core"), many.core_percent, MOST_CORE_PERCENT);
        at_most(&format!("{mode}, peak RSS, MB"), many.rss_mb, MOST_RSS_MB);
        let ratio = many.delay_ms / single.delay_ms;
        at_most(&format!("{mode}, times a single route's delay"), ratio, MOST_DELAY_RATIO);
    }
    Ok(())
}

async fn figures(bench: &Bench, mode: &str, table: &str, tenants: usize) -> Result<Figures> {
    let database = bench.cluster.create_database().await?;
    let route = format!("{} --table {table} --mode {mode}", database.url());
    database
        .execute(&String::from_iter((0..tenants).map(|n| format!("CREATE SCHEMA t{n};"))))
        .await?;
    measure(&bench.postroom, &format!("init {route}"))?;
    database.execute("ANALYZE; CHECKPOINT").await?;

    let (sandbox, (reader, writer)) = (Sandbox::new("bench")?, std::io::pipe()?);
    let mut command = sandbox.command(&bench.postroom)?;
    let arguments = format!("run --to stdout --listen 127.0.0.1:0 --from {route}");
    command.args(arguments.split_whitespace()).stdout(writer);
    let (began, id) = (Instant::now(), sandbox.start(&mut command, Signal::SIGKILL)?);
    drop(command);
    let started =
        async || Ok(database.count("postroom_routes WHERE outbox <> ''").await? == tenants);
    wait_until("every tenant has started", started).await?;
    let start_seconds = began.elapsed().as_secs_f64();
    sleep(SETTLING_TIME).await;

    let held =
        "pg_stat_activity WHERE datname = current_database() AND application_name = 'postroom'
                AND backend_type = 'client backend'";
    let (before, began, mut connections) = (Sample::of(id)?, Instant::now(), 0);
    for _ in 0..LOOKS_WHILE_IDLE {
        sleep(IDLE_TIME / LOOKS_WHILE_IDLE).await;
        connections = connections.max(database.count(held).await?);
    }
    let (after, seconds) = (Sample::of(id)?, began.elapsed().as_secs_f64());
    ensure!(!after.has_ended, "the relay has ended:\n{}", sandbox.log());
    let figures = Figures {
        start_seconds,
        connections,
        slots: database.count("pg_replication_slots WHERE database = current_database()").await?,
        core_percent: (after.cpu_seconds - before.cpu_seconds) / seconds * 100.0,
        rss_mb: after.peak_rss_mb.unwrap_or(f64::NAN),
        delay_ms: delay_ms(&database, Pipe::new(reader)?, tenants).await?,
    };
    drop(sandbox);
    bench.cluster.drop_database(database).await?;
    Ok(figures)
}

/// From just before an insert until its record has been read. Each goes to another tenant.
async fn delay_ms(database: &Database, mut output: Pipe, tenants: usize) -> Result<f64> {
    let (mut session, mut ledger) = (database.session().await?, Ledger::default());
    let (mut delays, mut records) = (Vec::new(), Vec::new());
    for sample in 0..DELAY_SAMPLES {
        sleep(Duration::from_millis(SHORTEST_GAP_MS + fastrand::u64(..100))).await;
        let (rows, began) = ([Row::new("order", "1")], Instant::now());
        session.execute(&insert_sql(&format!("t{}.outbox", sample % tenants), &rows)).await?;
        records.extend(output.read(1).await?);
        delays.push(began.elapsed().as_secs_f64() * 1000.0);
        ledger.commit(&rows);
    }
    ledger.check_exactly_once(&records)?;
    Ok(median(delays.into_iter()))
}
