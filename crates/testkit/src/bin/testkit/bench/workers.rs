//! What the events behind a failing key cost an inbox's workers.

use anyhow::{Result, ensure};

use super::Bench;
use super::figures::{at_least, median};
use super::measure::measure;

const WORKERS: usize = 4;
const SECONDS: u32 = 3;
const OTHER_KEYS: usize = 1000;
/// More than a run gets through.
const OTHER_EVENTS: usize = 150_000;
const LEAST_SHARE: f64 = 0.9;
const WORK: &str = r"BEGIN;
SELECT event_id FROM inbox_take('kitchen') \gset
SAVEPOINT taken;
INSERT INTO meals VALUES (':event_id');
SELECT inbox_finish('kitchen', ':event_id');
COMMIT;
";

pub(super) async fn run(bench: &Bench, runs: usize) -> Result<()> {
    let backlogs = [0, 100, bench.events];
    let mut rates = backlogs.map(|_| Vec::new());
    for _ in 0..runs {
        for (rates, behind) in rates.iter_mut().zip(backlogs) {
            rates.push(events_per_second(bench, behind).await?);
        }
    }
    let rates = rates.map(|rates| median(rates.into_iter()));
    println!(
        "\nEvents/s of {WORKERS} workers, by the events behind a failing key; median of {runs} runs.\n"
    );
    for (behind, rate) in backlogs.into_iter().zip(rates) {
        println!("{behind:>12}{rate:>12.0}");
    }
    at_least(
        "with the most behind it, share of the rate with none",
        rates[2] / rates[0],
        LEAST_SHARE,
    );
    Ok(())
}

/// The inbox is analysed while it is empty, and never again.
async fn events_per_second(bench: &Bench, behind: usize) -> Result<f64> {
    let kitchen = bench.cluster.create_database().await?;
    measure(&bench.postroom, &format!("init --inbox {}", kitchen.url()))?;
    kitchen.execute("VACUUM ANALYZE inbox").await?;
    let store = "INSERT INTO inbox (consumer, event_id, topic, key, payload)
                 SELECT 'kitchen', gen_random_uuid(), 'orders'";
    let load = format!(
        "ALTER TABLE inbox SET (autovacuum_enabled = off);
         CREATE TABLE meals (event text);
         {store}, 'failing', '{{}}' FROM generate_series(0, {behind});
         UPDATE inbox SET attempts = 12, retry_at = now() + interval '1 hour' WHERE seq = 1;
         {store}, n % {OTHER_KEYS}, '{{}}' FROM generate_series(1, {OTHER_EVENTS}) n"
    );
    kitchen.execute(&load).await?;
    kitchen.execute("CHECKPOINT").await?;
    let rate = bench.cluster.pgbench(&kitchen, WORK, WORKERS, SECONDS).await?;
    let finished =
        kitchen.count("inbox WHERE processed_at IS NOT NULL AND key <> 'failing'").await?;
    ensure!(kitchen.count("meals").await? == finished, "an event didn't take effect exactly once");
    bench.cluster.drop_database(kitchen).await?;
    Ok(rate)
}
