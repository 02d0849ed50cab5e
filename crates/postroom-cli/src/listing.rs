//! What `check` and `status` print alike.

use std::io::{ErrorKind, Write};

use clap::builder::styling::{AnsiColor, Style};
use postroom_engine::cli::{Finding, Report, Severity};

pub(crate) const OK: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default().bold();
pub(crate) const FAILURE: Style = AnsiColor::Red.on_default().bold();
const BOLD: Style = Style::new().bold();

pub(crate) fn heading(report: &Report) -> String {
    let destination = report.destination.as_ref().map(|to| format!(" → {}", plain(to)));
    let (name, source) = (plain(&report.route), plain(&report.source));
    format!("{BOLD}route \"{name}\"{BOLD:#}: {source}{}", destination.unwrap_or_default())
}

pub(crate) fn finding(prefix: &str, finding: &Finding) -> String {
    let (style, word) = match finding.severity {
        Severity::Warning => (WARNING, "warn"),
        Severity::Failure => (FAILURE, "FAIL"),
    };
    let fix = finding.fix.as_ref().map(|fix| format!("        fix: {}\n", plain(fix)));
    let message = plain(&finding.message);
    format!("  {style}{word}{style:#}  {prefix}{message}\n{}", fix.unwrap_or_default())
}

/// A reason can quote an event, whose text must not drive the terminal.
pub(crate) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Styles show only on a terminal. A reader that has seen enough is no failure.
pub(crate) fn print(text: &str) -> std::io::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}
