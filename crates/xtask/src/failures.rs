//! Says again at the end why tests failed, since later runs scroll that away.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A failed test's output ends with its processes' logs, and then its error.
const LAST_LINES: usize = 14;

#[derive(Default)]
pub(crate) struct Failures {
    /// Each test's heading and output.
    outputs: Vec<(String, Vec<String>)>,
}

impl Failures {
    /// Runs `cargo test`, and passes its output on.
    pub(crate) fn watch(&mut self, tests: &mut Command) -> Result<()> {
        let mut cargo = tests.stdout(Stdio::piped()).spawn().context("can't run cargo")?;
        let mut is_in_output = false;
        for line in BufReader::new(cargo.stdout.take().context("no output")?).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).into_owned();
            println!("{line}");
            if line.starts_with("---- ") && line.ends_with(" stdout ----") {
                is_in_output = true;
                self.outputs.push((line, Vec::new()));
            } else if ["failures:", "Stack backtrace:", "stack backtrace:"].contains(&&*line) {
                is_in_output = false;
            } else if let Some((_, lines)) = self.outputs.last_mut().filter(|_| is_in_output) {
                lines.extend(Some(line).filter(|line| !line.is_empty()));
            }
        }
        let status = cargo.wait()?;
        ensure!(status.success(), "the tests ended with {status}");
        Ok(())
    }

    pub(crate) fn print(&self) {
        for (heading, lines) in &self.outputs {
            eprintln!("{heading}");
            let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
            last.iter().for_each(|line| eprintln!("{line:.300}"));
        }
    }
}
