//! `record CASE…`: runs the real Debezium on cases of the tests, and writes what it sends into each
//! case's folder.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use testkit::{PASSWORD, Postgres, USER};

const TESTKIT: &str = env!("CARGO_MANIFEST_DIR");

/// A case is the name of one in `postroom-cli/tests/debezium`, or any folder's absolute path.
pub(crate) async fn run(cases: &[&str]) -> Result<()> {
    ensure!(!cases.is_empty(), "name the cases to record: see `cargo xtask help`");
    let all_cases = Path::new(TESTKIT).join("../postroom-cli/tests/debezium");
    let folders: Vec<_> = cases.iter().map(|case| all_cases.join(case)).collect();
    for folder in &folders {
        for file in ["setup.sql", "connector.json", "changes.sql"] {
            ensure!(folder.join(file).exists(), "{} has no {file}", folder.display());
        }
    }
    let cluster = Postgres::private().await?;
    let mut java = Command::new("java");
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-Duser.timezone=UTC",
        "-Duser.language=en",
        "-Duser.country=US",
    ]);
    java.arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=error");
    java.args(["-cp", &format!("{TESTKIT}/../../target/debezium/*")]);
    java.arg(format!("{TESTKIT}/debezium/Recorder.java")).arg(cluster.program("psql"));
    java.args([&cluster.port().to_string(), USER]).args(folders).env("PGPASSWORD", PASSWORD);
    ensure!(java.status().context("can't run java")?.success(), "not every case was recorded");
    Ok(())
}
