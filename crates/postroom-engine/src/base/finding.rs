//! What a read-only look at a route turns up.

use serde::Serialize;

use super::Error;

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

    pub(crate) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }

    /// Logs it as a warning.
    pub(crate) fn warn(&self) {
        tracing::warn!(fix = self.fix.as_deref(), "{}", self.message);
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        let (message, fix) = (error.message().to_owned(), error.fix().map(str::to_owned));
        Self { severity: Severity::Failure, message, fix }
    }
}
