//! `postroom check`: what would keep each route from keeping its promises, and the fix.

use std::fmt::Write;
use std::process::ExitCode;

use postroom_engine::watch::Inspector;
use postroom_engine::{Route, Severity};

use crate::failure::Failure;
use crate::listing::{self, OK};

pub(crate) async fn all(routes: Vec<Route>) -> Result<ExitCode, Failure> {
    let (mut failures, mut warnings) = (0, 0);
    for route in routes {
        let checks = route.check().await?;
        let mut text = listing::heading(&Inspector::new(route)?.blank_report()) + "\n";
        for check in checks {
            if check.findings.is_empty() {
                _ = writeln!(text, "  {OK}ok{OK:#}    {}", check.subject);
            }
            for finding in &check.findings {
                text += &listing::finding(&format!("{}: ", check.subject), finding);
                *if finding.severity == Severity::Failure {
                    &mut failures
                } else {
                    &mut warnings
                } += 1;
            }
        }
        listing::print(&(text + "\n"))?;
    }
    let count = |count: u32, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    listing::print(&format!("{}, {}\n", count(failures, "failure"), count(warnings, "warning")))?;
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
