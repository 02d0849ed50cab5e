//! What the database says about a table.

mod postgres;
mod sqlite;

use postroom::{Dialect, TableName};

use crate::Result;
use crate::db::Database;

#[derive(Debug, Clone)]
pub(crate) struct Table {
    pub(crate) dialect: Dialect,
    pub(crate) database: String,
    /// With its schema, where the database has schemas.
    pub(crate) name: TableName,
    pub(crate) columns: Vec<Column>,
    /// PostgreSQL's id for the table; zero elsewhere.
    pub(crate) oid: u32,
    pub(crate) is_partitioned: bool,
    /// Whether SQLite numbers its rows.
    pub(crate) has_rowid: bool,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) nullable: bool,
    pub(crate) in_primary_key: bool,
    /// The default's SQL.
    pub(crate) default: Option<String>,
    /// Set if the database numbers the rows in this column.
    pub(crate) sequence: Option<Sequence>,
    /// Whether it is computed from other columns, which keeps it out of the WAL.
    pub(crate) is_computed: bool,
    /// The values that an enum or a CHECK list allows, as SQL text to search for a quoted value.
    pub(crate) allowed: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer,
    Uuid,
    Json,
    Bytes,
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

impl Table {
    pub(crate) fn column(&self, name: &str) -> Option<&Column> {
        let named =
            |same: fn(&str, &str) -> bool| self.columns.iter().find(|c| same(&c.name, name));
        named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case))
    }

    pub(crate) fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub(crate) fn primary_key(&self) -> Vec<&Column> {
        self.columns.iter().filter(|column| column.in_primary_key).collect()
    }
}

pub(crate) async fn describe(db: &Database, name: &TableName) -> Result<Option<Table>> {
    match db.dialect() {
        Dialect::Postgres => postgres::describe(db, name).await,
        _ => sqlite::describe(db, name).await,
    }
}

/// The tables that a person might have meant.
pub(crate) async fn table_names(db: &Database) -> Result<Vec<TableName>> {
    let sql = match db.dialect() {
        Dialect::Postgres => {
            "SELECT schemaname, tablename FROM pg_tables
             WHERE schemaname NOT IN ('pg_catalog', 'information_schema') LIMIT 10000"
        }
        _ => "SELECT NULL, name FROM sqlite_master WHERE type = 'table'",
    };
    let rows = db.query(sql.to_owned()).await?;
    Ok(rows.iter().map(|row| TableName::new(row.optional_text(0), row.text(1))).collect())
}

pub(crate) async fn exists(db: &Database, name: &TableName) -> Result<bool> {
    let sql = match db.dialect() {
        Dialect::Postgres => {
            format!("SELECT to_regclass({}) IS NOT NULL", db.literal(&name.quoted(db.dialect())))
        }
        _ => format!("SELECT count(*) FROM sqlite_master WHERE name = {}", db.literal(name.name())),
    };
    Ok(db.query_one(sql).await?.is_true(0))
}
