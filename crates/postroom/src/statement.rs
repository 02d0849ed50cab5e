//! SQL with its parameters: all that passes between the core and a driver.

use crate::Dialect;

/// A statement to run in the caller's transaction, with any driver.
///
/// Placeholders are `$1`, `$2`, … on PostgreSQL and `?` elsewhere. Each is used once, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    pub(crate) dialect: Dialect,
    pub(crate) sql: String,
    params: Vec<Param>,
}

/// The value of one placeholder. No parameter is ever NULL.
///
/// This list is closed, so that a driver's `match` stays complete.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Param {
    /// A string. Where the column is a UUID or JSON, the statement converts it.
    Text(String),
    /// A byte string.
    Bytes(Vec<u8>),
    /// A 32-bit integer.
    Integer(i32),
}

impl Statement {
    /// The text of the statement.
    pub fn sql(&self) -> &str {
        &self.sql
    }

    /// The values to bind, in order.
    pub fn params(&self) -> &[Param] {
        &self.params
    }

    pub(crate) fn new(dialect: Dialect) -> Self {
        Self { dialect, sql: String::new(), params: Vec::new() }
    }

    pub(crate) fn with_sql(self, sql: String) -> Self {
        Self { sql, ..self }
    }

    /// Adds a parameter, and returns its placeholder.
    pub(crate) fn bind(&mut self, param: Param) -> String {
        let postgres_type = match param {
            Param::Text(_) => "text",
            Param::Bytes(_) => "bytea",
            Param::Integer(_) => "integer",
        };
        self.params.push(param);
        match self.dialect {
            Dialect::Postgres => format!("${}::{postgres_type}", self.params.len()),
            Dialect::MySql | Dialect::Sqlite => "?".to_owned(),
        }
    }

    pub(crate) fn bind_text(&mut self, text: &str) -> String {
        self.bind(Param::Text(text.to_owned()))
    }

    /// PostgreSQL assigns a `uuid` or a `json` to a text column, but not the other way round. So
    /// text that is converted first fits either kind of column.
    pub(crate) fn bind_as(&mut self, postgres_type: &str, text: &str) -> String {
        let placeholder = self.bind_text(text);
        match self.dialect {
            Dialect::Postgres => format!("{placeholder}::{postgres_type}"),
            Dialect::MySql | Dialect::Sqlite => placeholder,
        }
    }
}
