//! What the database says about a table.

use std::collections::BTreeMap;

use postroom::{Dialect, TableName};
use serde::{Deserialize, Serialize};

use super::Database;
use crate::Result;

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub(crate) dialect: Dialect,
    pub(crate) database: String,
    /// With its schema, where the database has schemas.
    pub(crate) name: TableName,
    pub(crate) columns: Vec<Column>,
    /// Each set of columns that an index keeps unique.
    pub(crate) unique_keys: Vec<Vec<String>>,
    /// PostgreSQL's id for the table; zero elsewhere.
    pub(crate) oid: u32,
    pub(crate) is_partitioned: bool,
    /// Whether SQLite numbers its rows.
    pub(crate) has_rowid: bool,
    /// Whether its rows are only ever in the log, as with BLACKHOLE.
    pub(crate) keeps_no_rows: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// PostgreSQL's number for the column, which a change of name leaves alone; zero elsewhere.
    pub(crate) number: i16,
    /// PostgreSQL's id for its type; zero elsewhere.
    pub(crate) type_oid: u32,
    /// Its type, as SQL names it.
    pub(crate) type_name: String,
    pub(crate) kind: Kind,
    pub(crate) nullable: bool,
    pub(crate) in_primary_key: bool,
    /// The index of a primary key that is this column alone, on MySQL. A unique index stands in for
    /// a missing one there, and keeps its name.
    pub(crate) primary_index: Option<String>,
    /// The default's SQL.
    pub(crate) default: Option<String>,
    /// Set if the database numbers the rows in this column.
    pub(crate) sequence: Option<Sequence>,
    /// Whether it is computed from other columns, which keeps it out of the WAL.
    pub(crate) is_computed: bool,
    /// Whether its times are readings of a clock, which don't say in which zone that was.
    pub(crate) has_no_zone: bool,
    /// The zone of such times, if it isn't UTC. Only the table's reader can tell.
    pub(crate) zone: Option<String>,
    /// The values that an enum or a CHECK list allows, as SQL text to search for a quoted value.
    pub(crate) allowed: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Integer,
    Uuid,
    Bytes,
    /// PostgreSQL's `oid`, which refers to the content.
    LargeObject,
    Boolean,
    Bit,
    Time,
    Text,
    #[default]
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Sequence {
    /// PostgreSQL's id for the sequence; zero elsewhere.
    pub(crate) oid: u32,
    /// Its name, quoted.
    pub(crate) name: String,
    /// Whether each number is higher than all that were ever drawn before it.
    pub(crate) always_rises: bool,
}

impl Column {
    /// MySQL has no type for them, and this one is used for little else.
    pub(crate) fn holds_binary_uuids(&self) -> bool {
        self.type_name == "binary(16)"
    }
}

impl Table {
    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        let named =
            |same: fn(&str, &str) -> bool| self.columns.iter().find(|c| same(&c.name, name));
        named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case))
    }

    /// Counts from 1.
    pub(crate) fn place_of(&self, column: &Column) -> i16 {
        (1..=i16::MAX)
            .zip(&self.columns)
            .find(|(_, own)| own.name == column.name)
            .map_or(0, |it| it.0)
    }

    pub(crate) fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub(crate) fn is_unique(&self, column: &Column) -> bool {
        self.unique_keys.iter().any(|key| *key == [column.name.as_str()])
    }

    pub(crate) fn primary_key(&self) -> Vec<&Column> {
        self.columns.iter().filter(|column| column.in_primary_key).collect()
    }
}

/// `sql` gives an `index_name` and a `column_name` for each part of each unique index.
pub(super) async fn unique_keys(db: &Database, sql: String) -> Result<Vec<Vec<String>>> {
    let mut keys = BTreeMap::<String, Vec<Option<String>>>::new();
    for row in db.query(sql).await? {
        keys.entry(row.get("index_name")?).or_default().push(row.optional("column_name")?);
    }
    // A part with no name is an expression, and such an index keeps no set of columns unique.
    Ok(keys.into_values().filter_map(|parts| parts.into_iter().collect()).collect())
}
