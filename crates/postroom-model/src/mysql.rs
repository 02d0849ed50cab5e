//! Tables of MySQL and MariaDB, as their statements define them.
//!
//! A row of such a table has one value for each column. It is what `SELECT` gives for that column in
//! UTC and utf8mb4: `Text` for numbers, times, characters, labels and JSON, and `Binary` for binary
//! strings, `bit` and geometry. Only `float` differs, which a log holds to its last digit.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flavor {
    MySql,
    MariaDb,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableDefinition {
    pub database: String,
    pub name: String,
    /// In the order of a row, with the generated and invisible ones.
    pub columns: Vec<ColumnDefinition>,
    pub primary_key: Vec<String>,
    pub unique_keys: Vec<UniqueKey>,
    /// What a new column gets.
    pub charset: String,
    /// In lower case.
    pub engine: String,
    pub comment: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UniqueKey {
    pub name: String,
    /// Without its expressions.
    pub columns: Vec<String>,
    pub has_expression: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnDefinition {
    pub name: String,
    pub data_type: DataType,
    pub nullable: bool,
    pub default: Option<ColumnDefault>,
    pub is_auto_increment: bool,
    pub is_generated: bool,
    pub is_invisible: bool,
    pub comment: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DataType {
    /// As the catalog has it, in lower case: `tinyint`, `varchar`, `point`.
    pub name: String,
    /// As the statement had it, in upper case, if that is another word: `BOOLEAN`, `INTEGER`, `SERIAL`.
    pub synonym: Option<String>,
    pub is_unsigned: bool,
    pub is_zerofill: bool,
    /// The first number in its parentheses: a length, a precision or a display width.
    pub length: Option<u32>,
    pub scale: Option<u32>,
    /// Of characters and labels.
    pub charset: Option<String>,
    /// Of an `enum` or a `set`.
    pub labels: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    /// As the statement had it, with its quotes: `'it''s'`, `1.5`, `b'101'`, `TRUE`, `NULL`.
    Literal(String),
    CurrentTimestamp,
    Expression(String),
}
