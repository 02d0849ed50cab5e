//! The cases in `tests/debezium`: what Debezium 3.6.3 produced, and postroom must too.
//!
//! Where postroom differs on purpose, a case has `postroom.jsonl`, and `postroom.error` if it stops.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fancy_regex::Regex;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::{Database, Exit, Postgres, Sandbox, wait_until};

use crate::fixture::postroom;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/debezium");
const CASES_AT_ONCE: usize = 4;
/// Set it to write what postroom gives into each case that has a `postroom.jsonl`.
const RECORD_VARIABLE: &str = "RECORD_DIFFERENCES";
/// The cases were recorded later than this, and the times that their rows hold are earlier.
const RECORDED_AFTER_MS: u64 = 1_790_000_000_000;

/// These write to a table that isn't captured, or isn't there, at the start. So they need the
/// publication that Debezium creates by default, and postroom only when asked.
const ON_ALL_TABLES: [&str; 2] = ["cdc-ddl", "cdc-transaction-metadata"];

/// What varies from run to run, as a pattern and what stands for it. The number of digits is kept
/// where it shows the unit.
const VARYING: [(&str, &str); 7] = [
    (r#""ts_ms":\d{13}\b"#, r#""ts_ms":"MS""#),
    (r#""ts_us":\d{16}\b"#, r#""ts_us":"US""#),
    (r#""ts_ns":\d{19}\b"#, r#""ts_ns":"NS""#),
    (r#""(lsn|txId)":\d+"#, r#""$1":"N""#),
    (r#""sequence":"\[(null|\\"\d+\\"),\\"\d+\\"\]""#, r#""sequence":"SEQUENCE""#),
    (r#""id":"\d+:\d+""#, r#""id":"TRANSACTION""#),
    (r#""version":"[^"]+","connector""#, r#""version":"VERSION","connector""#),
];

#[tokio::test]
async fn every_case_gives_the_bytes_that_debezium_gave() -> Result<()> {
    let folders = fs::read_dir(CASES)?.map(|entry| Ok(entry?.path()));
    let cases: Vec<PathBuf> = folders.collect::<Result<_>>()?;
    let mut cases: Vec<_> = cases.into_iter().filter(|path| path.is_dir()).collect();
    cases.sort();
    assert!(cases.len() >= 103);
    // Its own, so that the other tests' open transactions don't hold up a hundred new slots.
    let cluster = Postgres::private().await?;
    let outcomes = stream::iter(&cases).map(async |case| (case, check(&cluster, case).await));
    let outcomes: Vec<_> = outcomes.buffered(CASES_AT_ONCE).collect().await;
    let failures: Vec<_> = outcomes
        .into_iter()
        .filter_map(|(case, outcome)| Some(format!("{}: {:#}", case.display(), outcome.err()?)))
        .collect();
    ensure!(failures.is_empty(), "{} cases failed:\n{}", failures.len(), failures.join("\n"));
    Ok(())
}

async fn check(cluster: &Postgres, case: &Path) -> Result<()> {
    let read = |name: &str| fs::read_to_string(case.join(name));
    let database = cluster.create_database().await?;
    let exit = run(cluster, &database, case).await?;
    let output = exit.text().replace(database.name(), "app");
    let differs = case.join("postroom.jsonl").exists();
    if differs && std::env::var_os(RECORD_VARIABLE).is_some() {
        fs::write(case.join("postroom.jsonl"), &output)?;
    }
    match read("postroom.error") {
        Ok(words) => exit.explains(&words.lines().collect::<Vec<_>>())?,
        Err(_) => ensure!(exit.status.success(), "it stopped:\n{}", exit.stderr),
    }
    ensure!(differs || !case.join("expected.error").exists(), "Debezium stopped here");
    let mut expected = masked(&read(if differs { "postroom.jsonl" } else { "expected.jsonl" })?)?;
    let actual = masked(&output)?;
    // Other topics' records may or may not get out while a rejected one stops the route.
    if read("postroom.error").is_ok_and(|words| words.contains("was rejected")) {
        expected.truncate(actual.len());
    }
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let same = actual.chars().zip(expected.chars()).take_while(|(a, b)| a == b).count();
        let around = |text: &str| text.chars().skip(same.saturating_sub(80)).take(200).collect();
        let (got, wanted): (String, String) = (around(actual), around(expected));
        ensure!(actual == expected, "record {index} has\n   {got}\n instead of\n   {wanted}");
    }
    ensure!(actual.len() == expected.len(), "{} records, not {}", actual.len(), expected.len());
    Ok(())
}

/// Runs the connector's file, with a slot of the case's own, and makes the changes once it streams.
async fn run(cluster: &Postgres, database: &Database, case: &Path) -> Result<Exit> {
    let read = |name: &str| fs::read_to_string(case.join(name));
    cluster.psql(database, &read("setup.sql")?).await?;
    let slot = database.name();
    let mut connector: Value = serde_json::from_str(&read("connector.json")?)?;
    connector["config"]["slot.name"] = json!(slot);
    if ON_ALL_TABLES.iter().any(|name| case.ends_with(name)) {
        connector["config"]["publication.autocreate.mode"] = json!("all_tables");
    }
    let folder = Sandbox::new("case")?;
    let file = folder.write("connector.json", connector.to_string())?;
    let relay = postroom("run --to stdout").arg(file).flag("--from", database.url()).spawn()?;

    let wait_for_slot = async |condition: &str| {
        let slots = format!(
            "pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
             WHERE slot_name = '{slot}' AND {condition}"
        );
        wait_until(condition, async || {
            Ok(relay.require_running().is_err() || database.count(&slots).await? > 0)
        })
        .await
    };
    wait_for_slot("state IN ('catchup', 'streaming')").await?;
    cluster.psql(database, &read("changes.sql")?).await?;
    // A commit, so that what was written outside any transaction is flushed too.
    let end = database.value("SELECT pg_current_wal_insert_lsn(), pg_current_xact_id()").await?;
    wait_for_slot(&format!("confirmed_flush_lsn >= '{end}'")).await?;
    match relay.require_running() {
        Ok(()) => relay.terminate().await,
        Err(_) => relay.end().await,
    }
}

/// Each record as one text, without what varies.
fn masked(lines: &str) -> Result<Vec<String>> {
    static PATTERNS: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let compile = |(pattern, mask)| (Regex::new(pattern).expect("a valid pattern"), mask);
        VARYING.into_iter().map(compile).collect()
    });
    let now = u64::try_from(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis())?;
    let mask = |line: &str| {
        let mut record: Value = serde_json::from_str(line)?;
        if record["timestamp"].as_u64().is_some_and(|ms| ms > RECORDED_AFTER_MS.min(now - 600_000))
        {
            record["timestamp"] = json!("NOW");
        }
        for header in record["headers"].as_array_mut().context("no headers")? {
            if header[0] == "__debezium.context.runId" {
                header[1] = json!(header[1].to_string().len());
            }
        }
        let part = |name: &String| match &record[name] {
            Value::String(text) => format!("{name}=<{text}>"),
            other => format!("{name}={other}"),
        };
        let mut names: Vec<_> = record.as_object().context("not an object")?.keys().collect();
        names.sort();
        let text = names.into_iter().map(part).collect::<Vec<_>>().join(" ");
        Ok(PATTERNS.iter().fold(text, |text, (regex, mask)| regex.replace_all(&text, *mask).into()))
    };
    lines.split_terminator('\n').map(mask).collect()
}
