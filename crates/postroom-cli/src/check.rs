//! `postroom check`: each route's plan. That is what a start would refuse or warn of, with the fix,
//! and what it would change.

use std::fmt::Write;
use std::process::ExitCode;

use postroom_engine::Route;
use postroom_engine::cli::{Checked, Severity};

use crate::failure::Failure;
use crate::listing::{self, OK};
use crate::tenants;

pub(crate) async fn all(routes: Vec<Route>) -> Result<ExitCode, Failure> {
    let (mut failures, mut warnings) = (0, 0);
    let (is_alone, mut bad_settings) = (routes.len() == 1, None);
    let routes = tenants::with_tenants(routes).await;
    for (route, checked) in routes.iter().zip(tenants::ask_each(&routes, Route::check).await) {
        let Checked { heading, checks, steps } = match checked {
            Ok(checked) => checked,
            Err(error) if is_alone => return Err(error.into()),
            Err(error) => {
                bad_settings = Some(
                    Failure::from(error).within(format!("route \"{}\"", route.name())).report(),
                );
                failures += 1;
                continue;
            }
        };
        let mut text = listing::heading(&heading) + "\n";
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
        for step in steps {
            _ = writeln!(text, "  plan  {}", listing::plain(&step));
        }
        listing::print(&(text + "\n"))?;
    }
    let count = |count: u32, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    listing::print(&format!("{}, {}\n", count(failures, "failure"), count(warnings, "warning")))?;
    Ok(bad_settings.unwrap_or(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }))
}
