//! What the database says about a table.

mod mysql;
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
    /// Each set of columns that an index keeps unique.
    pub(crate) unique_keys: Vec<Vec<String>>,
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
    /// Whether it is MySQL's DATETIME, which unlike TIMESTAMP isn't read in the session's zone.
    pub(crate) is_datetime: bool,
    /// The values that an enum or a CHECK list allows, as SQL text to search for a quoted value.
    pub(crate) allowed: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    Integer,
    Uuid,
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

    pub(crate) fn is_unique(&self, column: &Column) -> bool {
        self.unique_keys.iter().any(|key| *key == [column.name.as_str()])
    }

    pub(crate) fn primary_key(&self) -> Vec<&Column> {
        self.columns.iter().filter(|column| column.in_primary_key).collect()
    }
}

pub(crate) async fn describe(db: &Database, name: &TableName) -> Result<Option<Table>> {
    let table = match db.dialect() {
        Dialect::Postgres => postgres::describe(db, name).await?,
        Dialect::MySql => mysql::describe(db, name).await?,
        _ => sqlite::describe(db, name).await?,
    };
    let Some(mut table) = table else { return Ok(None) };
    table.unique_keys = unique_keys(db, &table).await?;
    Ok(Some(table))
}

/// Indexes that cover only some rows are left out. An expression is a column with no name.
async fn unique_keys(db: &Database, table: &Table) -> Result<Vec<Vec<String>>> {
    let sql = match db.dialect() {
        Dialect::Postgres => format!(
            "SELECT indexrelid, attname FROM pg_index, unnest((indkey::int2[])[:indnkeyatts - 1]) number
             LEFT JOIN pg_attribute ON attrelid = {oid} AND attnum = number
             WHERE indrelid = {oid} AND indisunique AND indisvalid AND indpred IS NULL",
            oid = table.oid
        ),
        Dialect::MySql => format!(
            "SELECT index_name, column_name FROM information_schema.statistics WHERE {} AND non_unique = 0",
            mysql::is_named(db, &table.name)
        ),
        _ => format!(
            "SELECT l.name, i.name FROM pragma_index_list({name}) l, pragma_index_info(l.name) i
             WHERE l.\"unique\" AND NOT l.partial
             UNION ALL SELECT '', name FROM pragma_table_info({name}) WHERE pk > 0",
            name = db.literal(table.name.name())
        ),
    };
    let mut keys = std::collections::BTreeMap::<String, Vec<String>>::new();
    for row in db.query(sql).await? {
        keys.entry(row.text(0).to_owned()).or_default().push(row.text(1).to_owned());
    }
    Ok(keys.into_values().collect())
}

/// The tables that a person might have meant.
pub(crate) async fn table_names(db: &Database) -> Result<Vec<TableName>> {
    let sql = match db.dialect() {
        Dialect::Postgres => {
            "SELECT schemaname, tablename FROM pg_tables
             WHERE schemaname NOT IN ('pg_catalog', 'information_schema') LIMIT 10000"
        }
        Dialect::MySql => {
            "SELECT NULL, table_name FROM information_schema.tables WHERE table_schema = DATABASE()"
        }
        _ => "SELECT NULL, name FROM sqlite_master WHERE type = 'table'",
    };
    let rows = db.query(sql.to_owned()).await?;
    Ok(rows.iter().map(|row| TableName::new(row.optional_text(0), row.text(1))).collect())
}

pub(crate) async fn has_index(db: &Database, table: &TableName, index: &str) -> Result<bool> {
    if db.dialect() != Dialect::MySql {
        return exists(db, &table.sibling(index)).await;
    }
    let (is_named, index) = (mysql::is_named(db, table), db.literal(index));
    let sql = format!(
        "SELECT 1 FROM information_schema.statistics WHERE {is_named} AND index_name = {index}"
    );
    Ok(db.query_optional(sql).await?.is_some())
}

pub(crate) async fn exists(db: &Database, name: &TableName) -> Result<bool> {
    let sql = match db.dialect() {
        Dialect::Postgres => {
            format!("SELECT to_regclass({}) IS NOT NULL", db.literal(&name.quoted(db.dialect())))
        }
        Dialect::MySql => format!(
            "SELECT count(*) FROM information_schema.tables WHERE {}",
            mysql::is_named(db, name)
        ),
        _ => format!("SELECT count(*) FROM sqlite_master WHERE name = {}", db.literal(name.name())),
    };
    Ok(db.query_one(sql).await?.is_true(0))
}
