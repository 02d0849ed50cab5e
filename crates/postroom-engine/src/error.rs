//! The one error type: what happened, what to do next, and whether waiting can cure it.

use std::fmt;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a route could not go on. Its text never holds a password.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    help: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The route's settings are wrong by themselves, whatever the servers say.
    Config,
    /// A server can't be reached or is busy. Waiting may cure it.
    Outage,
    /// Someone has to act.
    Failed,
}

impl Error {
    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    pub(crate) fn outage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Outage, message)
    }

    pub(crate) fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), help: None }
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }

    /// Says what was being done.
    pub(crate) fn context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Ends the waiting for an outage.
    pub(crate) fn given_up(self) -> Self {
        Self { kind: ErrorKind::Failed, ..self }
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.kind == ErrorKind::Outage
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// The cause, and on a second line the fix, where one is known.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n help: {help}"))
    }
}

impl std::error::Error for Error {}

/// Help for a name that isn't known: the nearest one, or else all of them.
pub(crate) fn suggest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(given, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}

pub(crate) fn nearest<'a>(given: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let given = given.to_lowercase();
    known
        .map(|name| (strsim::jaro_winkler(&given, &name.to_lowercase()), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
