//! How the command ends when it fails.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use postroom_engine::{Error, ErrorKind};

const EXIT_FAILED: u8 = 1;
const EXIT_BAD_USAGE: u8 = 2;

#[derive(Debug)]
pub(crate) struct Failure {
    exit_code: u8,
    message: String,
    fix: Option<String>,
}

impl Failure {
    pub(crate) fn usage(message: impl Display, fix: impl Display) -> Self {
        Self { exit_code: EXIT_BAD_USAGE, message: message.to_string(), fix: Some(fix.to_string()) }
    }

    pub(crate) fn failed(message: impl Display, fix: impl Display) -> Self {
        Self { exit_code: EXIT_FAILED, ..Self::usage(message, fix) }
    }

    /// Says where it happened.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }

    pub(crate) fn with_fix(self, fix: &str) -> Self {
        Self { fix: Some(fix.to_owned()), ..self }
    }

    /// For a failure that the process outlives.
    pub(crate) fn log(&self) {
        tracing::error!(fix = self.fix.as_deref(), "{}", self.message);
    }

    pub(crate) fn report(&self) -> ExitCode {
        if crate::logging::is_json() {
            self.log();
        } else {
            let help = self.fix.as_ref().map(|fix| format!("\n help: {fix}")).unwrap_or_default();
            _ = writeln!(std::io::stderr(), "error: {}{help}", self.message);
        }
        ExitCode::from(self.exit_code)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit_code =
            if error.kind() == ErrorKind::Config { EXIT_BAD_USAGE } else { EXIT_FAILED };
        Self { exit_code, message: error.message().to_owned(), fix: error.fix().map(str::to_owned) }
    }
}

impl From<postroom_debezium::Error> for Failure {
    fn from(error: postroom_debezium::Error) -> Self {
        Error::from(error).into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self { exit_code: EXIT_FAILED, message: error.to_string(), fix: None }
    }
}
