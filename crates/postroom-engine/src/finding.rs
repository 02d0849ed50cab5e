//! What a read-only look at a route turns up.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    /// What to do about it, where that is known.
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Events would flow, but a promise is weaker than it could be.
    Warning,
    /// Events would not flow.
    Failure,
}

impl Finding {
    pub fn warning(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, message: message.into(), fix: Some(fix.into()) }
    }

    pub fn failure(message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { severity: Severity::Failure, ..Self::warning(message, fix) }
    }
}
