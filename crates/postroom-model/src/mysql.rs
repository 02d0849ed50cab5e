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
    /// All of them. `primary_key` and `unique_keys` repeat some, in short.
    pub indexes: Vec<Index>,
    pub foreign_keys: Vec<ForeignKey>,
    /// The names that statements gave to the table's checks.
    pub checks: Vec<String>,
    /// MariaDB logs the history of such a table as rows of it.
    pub is_system_versioned: bool,
    pub periods: Vec<Period>,
    /// MariaDB keeps a sequence as a table of one row.
    pub is_sequence: bool,
    pub is_partitioned: bool,
}

/// A label as a catalog has it: in utf8mb3, with `?` for the characters beyond.
pub fn as_shown(label: &str) -> String {
    label.replace(|c| c > '\u{ffff}', "?")
}

pub fn are_shown_alike(labels: &[String], others: &[String]) -> bool {
    labels.iter().map(|it| as_shown(it)).eq(others.iter().map(|it| as_shown(it)))
}

impl TableDefinition {
    /// The columns that MariaDB logs after `columns`, and that its catalog leaves out.
    pub fn hidden_columns(&self) -> Vec<ColumnDefinition> {
        let column = |name: String, data_type: &DataType, nullable| ColumnDefinition {
            name,
            data_type: data_type.clone(),
            nullable,
            is_generated: true,
            is_invisible: true,
            ..Default::default()
        };
        let mut hidden = Vec::new();
        if self.is_system_versioned && self.system_time().is_none() {
            let time = DataType { name: "timestamp".into(), length: Some(6), ..Default::default() };
            hidden.extend(["row_start", "row_end"].map(|name| column(name.into(), &time, false)));
        }
        let hash = DataType { name: "bigint".into(), is_unsigned: true, ..Default::default() };
        let hashed = self.indexes.iter().filter(|index| index.is_long_unique);
        hidden.extend(
            (1..).zip(hashed).map(|(n, _)| column(format!("DB_ROW_HASH_{n}"), &hash, true)),
        );
        hidden
    }

    /// The period of a system-versioned table that declares its own columns for it.
    pub fn system_time(&self) -> Option<&Period> {
        self.periods.iter().find(|period| period.name.eq_ignore_ascii_case("system_time"))
    }

    /// Whether the key is like the one of MySQL's `sql_generate_invisible_primary_key`. MySQL too
    /// goes by its looks.
    pub fn has_generated_primary_key(&self) -> bool {
        let is_row_id = |first: &ColumnDefinition| {
            first.name.eq_ignore_ascii_case("my_row_id")
                && self.primary_key == [first.name.as_str()]
                && first.is_auto_increment
                && first.is_invisible
                && first.data_type.name == "bigint"
                && first.data_type.is_unsigned
        };
        self.engine == "innodb"
            && !self.is_partitioned
            && self.columns.first().is_some_and(is_row_id)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    /// `PRIMARY` for the primary key.
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<KeyPart>,
    /// MariaDB enforces it through a hidden column that holds a hash.
    pub is_long_unique: bool,
    pub origin: IndexOrigin,
    /// The server chose the name, and it may end in another number or in none.
    pub is_name_doubtful: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexKind {
    Primary,
    Unique,
    #[default]
    Plain,
    Spatial,
    Vector,
    Fulltext,
}

/// The server drops an index that it made for a foreign key once another index can serve that key.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexOrigin {
    #[default]
    Declared,
    ForeignKey,
    /// Either of those: the catalog doesn't tell, and some alterations make a server forget.
    Unknown,
    /// It was unknown when another index came to serve, so the server may have dropped it.
    PerhapsDropped,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyPart {
    /// None for an expression.
    pub column: Option<String>,
    /// In characters, or in bytes of a binary string.
    pub prefix_length: Option<u32>,
    pub is_descending: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub referenced_database: String,
    pub referenced_table: String,
    /// Empty if the statement left them to the server.
    pub referenced_columns: Vec<String>,
    pub on_delete: ReferentialAction,
    pub on_update: ReferentialAction,
}

/// All but `Restrict` change rows with no row events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferentialAction {
    /// Also `NO ACTION`, and `SET DEFAULT`, which InnoDB doesn't carry out.
    #[default]
    Restrict,
    Cascade,
    SetNull,
}

/// MariaDB's `PERIOD FOR name (start, end)`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    pub name: String,
    pub start: String,
    pub end: String,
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
    pub on_update_current_timestamp: bool,
    /// MariaDB's `COMPRESSED`, which its log holds in that form.
    pub is_compressed: bool,
    /// MariaDB's `JSON` is a `longtext` with a `json_valid` check.
    pub has_json_check: bool,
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
    /// Whether a `?` in them may stand for a character that the catalog can't show.
    pub has_doubtful_labels: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnDefault {
    /// As the statement had it, with its quotes: `'it''s'`, `1.5`, `b'101'`, `TRUE`, `NULL`.
    Literal(String),
    CurrentTimestamp,
    Expression(String),
}
