//! What a read-only look at a route turns up.

use std::fmt;

use serde::Serialize;

const HELP: &str = "\n help: ";

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    /// What to do about it, where that is known.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Events would flow, but a promise is weaker than it could be.
    Warning,
    /// Events would not flow.
    Failure,
}

impl Finding {
    pub(crate) fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into(), fix: Some(fix.into()) }
    }

    pub(crate) fn failure(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Failure, ..Self::warning(message, fix) }
    }

    /// Reads back what a finding or an error displays as.
    pub fn from_text(severity: Severity, text: &str) -> Self {
        let (message, fix) = text.split_once(HELP).map_or((text, None), |(m, f)| (m, Some(f)));
        Self { severity, message: message.to_owned(), fix: fix.map(str::to_owned) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "{HELP}{fix}"))
    }
}
