//! The time, processor time and memory that one process takes, as Linux's /proc reports them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::Signal;
use testkit::{Record, Sandbox, parse_lines};

const SAMPLE_EVERY: Duration = Duration::from_millis(5);
/// /proc counts in these on every architecture in use.
const TICKS_PER_SECOND: f64 = 100.0;

pub(crate) struct Usage {
    pub(crate) seconds: f64,
    pub(crate) cpu_seconds: f64,
    pub(crate) peak_rss_mb: f64,
}

/// Runs a program to its end, and returns the records that it printed too. They go to a file,
/// which costs less than a pipe and its reader would.
pub(crate) fn measure(program: impl AsRef<OsStr>, arguments: &str) -> Result<(Usage, Vec<Record>)> {
    let sandbox = Sandbox::new("bench")?;
    let output = sandbox.path().join("stdout");
    let mut command = sandbox.command(program)?;
    command.args(arguments.split_whitespace()).stdout(File::create(&output)?);

    let started = Instant::now();
    let id = sandbox.start(&mut command, Signal::SIGKILL)?;
    let mut peak_bytes = 0;
    // An ended process keeps its times until it is waited for, but not its memory figures.
    let cpu_seconds = loop {
        std::thread::sleep(SAMPLE_EVERY);
        peak_bytes = sandbox.peak_memory_bytes().unwrap_or(peak_bytes);
        if let Some(cpu_seconds) = cpu_seconds_if_ended(id)? {
            break cpu_seconds;
        }
    };
    let seconds = started.elapsed().as_secs_f64();

    let status = loop {
        match sandbox.status()? {
            Some(status) => break status,
            None => std::thread::sleep(SAMPLE_EVERY),
        }
    };
    ensure!(status.success(), "`{arguments}` ended with {status}:\n{}", sandbox.log());
    let usage = Usage { seconds, cpu_seconds, peak_rss_mb: peak_bytes as f64 / 1e6 };
    Ok((usage, parse_lines(&fs::read(output)?)?))
}

fn cpu_seconds_if_ended(id: u32) -> Result<Option<f64>> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).context("the bench needs /proc")?;
    let (_, after_name) = stat.rsplit_once(") ").context("a malformed /proc/PID/stat")?;
    let fields: Vec<_> = after_name.split(' ').collect();
    let (state, user_ticks, system_ticks) = (fields[0], fields[11], fields[12]);
    let ticks = user_ticks.parse::<f64>()? + system_ticks.parse::<f64>()?;
    Ok((state == "Z").then_some(ticks / TICKS_PER_SECOND))
}
