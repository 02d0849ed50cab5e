//! How the command ends when it fails.

use std::io::Write;
use std::process::ExitCode;

use postroom_engine::{Error, ErrorKind};

const EXIT_FAILED: u8 = 1;
const EXIT_BAD_USAGE: u8 = 2;

#[derive(Debug)]
pub(crate) struct Failure {
    exit_code: u8,
    text: String,
}

impl Failure {
    pub(crate) fn usage(message: impl std::fmt::Display, help: impl std::fmt::Display) -> Self {
        Self { exit_code: EXIT_BAD_USAGE, text: format!("{message}\n help: {help}") }
    }

    pub(crate) fn failed(message: impl std::fmt::Display, help: impl std::fmt::Display) -> Self {
        Self { exit_code: EXIT_FAILED, ..Self::usage(message, help) }
    }

    /// Says where it happened.
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        Self { text: format!("{place}: {}", self.text), ..self }
    }

    pub(crate) fn with_help(self, help: &str) -> Self {
        Self { text: format!("{}\n help: {help}", self.text), ..self }
    }

    pub(crate) fn report(&self) -> ExitCode {
        if crate::logging::is_json() {
            tracing::error!("{}", self.text);
        } else {
            _ = writeln!(std::io::stderr(), "error: {}", self.text);
        }
        ExitCode::from(self.exit_code)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit_code =
            if error.kind() == ErrorKind::Config { EXIT_BAD_USAGE } else { EXIT_FAILED };
        Self { exit_code, text: error.to_string() }
    }
}

impl From<postroom_debezium::Error> for Failure {
    fn from(error: postroom_debezium::Error) -> Self {
        match error.help {
            Some(help) => Self::usage(error.message, help),
            None => Self { exit_code: EXIT_BAD_USAGE, text: error.message },
        }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self { exit_code: EXIT_FAILED, text: error.to_string() }
    }
}
