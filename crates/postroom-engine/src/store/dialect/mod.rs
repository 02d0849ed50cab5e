//! What differs between the databases, for postroom's own tables.

mod mysql;
mod postgres;
mod sqlite;

use std::collections::BTreeSet;

use async_trait::async_trait;
use postroom::{Dialect, TableName};

use super::schema::{ColumnDefinition, NOW, TableDefinition, Type, table_names};
use super::{Home, Location, StateTables};
use crate::sql::{Database, Fields};
use crate::{Error, Result};

pub(super) fn of(dialect: Dialect) -> &'static dyn StoreDialect {
    dialect.pick::<&dyn StoreDialect>(&postgres::Postgres, &mysql::MySql, &sqlite::Sqlite)
}

/// Each state table that is there, with the name of each of its columns and indexes.
pub(super) type Parts = BTreeSet<(String, String)>;

#[async_trait]
pub(super) trait StoreDialect: Sync {
    /// Where the state tables of a route that is at `home` are, or are to be.
    async fn locate(&self, home: &Home<'_>) -> Result<Location>;

    /// Where a script puts them that knows of no server.
    fn default_location(&self, table: &TableName, schema: Option<&str>) -> Result<Location>;

    /// Gives a `table_name` and a `part` for each of the [`Parts`].
    fn parts_sql(&self, location: &Location) -> String;

    fn type_name(&self, column_type: Type) -> &'static str;

    /// Statements that are safe to repeat, and leave the table with its indexes.
    fn create_table(&self, name: &TableName, table: &TableDefinition) -> Vec<String>;

    fn add_column(&self, name: &TableName, column: &ColumnDefinition) -> String;

    fn add_index(&self, name: &TableName, table: &TableDefinition, index: usize) -> String;

    /// Makes the place for the tables.
    fn create_schema(&self, _: &Location) -> Option<String> {
        None
    }

    /// Removes that place, if it is postroom's own and empty.
    fn drop_schema(&self, _: &Location) -> Option<String> {
        None
    }

    /// What follows a table's name in its key, as SQL, if only the server knows the table's schema.
    fn current_suffix_sql(&self) -> Option<&'static str> {
        None
    }

    /// Gives a new table the grants that an older one has, where the server shows them.
    fn copy_grants(&self, _from: &TableName, _to: &TableName) -> Option<String> {
        None
    }

    /// Statements of DDL that take a lock, as one step that doesn't wait for it long.
    fn briefly(&self, statements: Vec<String>) -> Vec<String> {
        statements
    }

    /// Whether this role can create the tables that are missing, and alter those that are there.
    async fn may_migrate(&self, tables: &StateTables) -> Result<bool>;

    /// Fails unless this role can read and write the tables that are there.
    async fn require_rights(&self, tables: &StateTables) -> Result<()>;

    /// Goes before a write that a crash must not undo, where a session can choose that.
    fn durable_commit(&self) -> &'static str {
        ""
    }

    fn now_ms(&self) -> &'static str;

    /// The end of an UPDATE's WHERE clause that picks up to `count` rows of `table` by `free`.
    fn some_lanes(&self, table: &str, route: &str, free: &str, count: usize) -> String;

    /// Ends an INSERT into `postroom_routes` that another relay may be making too.
    fn unless_route_present(&self) -> &'static str {
        ""
    }

    /// Goes before queries that must walk an index, whatever the planner's statistics say.
    fn in_index_order(&self) -> &'static str {
        ""
    }

    /// Goes after a table's name, for the same purpose.
    fn use_index(&self, _name: &str) -> String {
        String::new()
    }

    /// An equality that leaves its column a part of the order, so that no other index can give that.
    fn is_in_range(&self, column: &str, value: &str) -> String {
        format!("{column} = {value}")
    }

    /// The lowest `n` of each `key_hash` of a route, as `head`, at one step of the index for each.
    fn first_of_each_key(&self, parked: &str, route: &str) -> String {
        let first_after = |hash: &str| {
            format!(
                "SELECT n FROM {parked} WHERE route = {route} AND key_hash > {hash} ORDER BY key_hash, n LIMIT 1"
            )
        };
        format!(
            "WITH RECURSIVE firsts(head) AS (SELECT ({}) UNION ALL SELECT ({}) FROM firsts WHERE head IS NOT NULL)
             SELECT head FROM firsts",
            first_after("''"),
            first_after(&format!("(SELECT key_hash FROM {parked} WHERE n = firsts.head)")),
        )
    }

    fn rfc_3339(&self, column: &str) -> String;
}

pub(super) fn read_parts(rows: &[Fields]) -> Result<Parts> {
    rows.iter().map(|row| Ok((row.get("table_name")?, row.get("part")?))).collect()
}

fn names_sql() -> String {
    table_names().map(|name| format!("'{name}'")).collect::<Vec<_>>().join(", ")
}

fn column_sql(dialect: Dialect, (name, column_type, constraints): &ColumnDefinition) -> String {
    let constraints = match *constraints {
        NOW => format!("NOT NULL DEFAULT ({})", dialect.now()),
        other => other.to_owned(),
    };
    format!("{name} {} {constraints}", of(dialect).type_name(*column_type)).trim_end().to_owned()
}

/// `more` goes among the columns.
fn create_sql(
    dialect: Dialect,
    name: &TableName,
    table: &TableDefinition,
    more: &[String],
) -> String {
    let columns = table.columns.iter().map(|column| column_sql(dialect, column));
    let key = table.primary_key.map(|key| format!("PRIMARY KEY ({key})"));
    let lines: Vec<_> = columns.chain(key).chain(more.iter().cloned()).collect();
    format!(
        "CREATE TABLE IF NOT EXISTS {} (\n    {}\n)",
        name.quoted(dialect),
        lines.join(",\n    ")
    )
}

/// Where an index's name belongs to the schema, and not to its table.
fn index_sql(dialect: Dialect, name: &TableName, table: &TableDefinition, index: usize) -> String {
    let (index, columns) = table.indexes[index];
    let (quoted, columns) = (name.quoted(dialect), columns.join(", "));
    format!("CREATE INDEX IF NOT EXISTS {}_{index} ON {quoted} ({columns});", table.name)
}

fn with_separate_indexes(
    dialect: Dialect,
    name: &TableName,
    table: &TableDefinition,
) -> Vec<String> {
    let indexes = (0..table.indexes.len()).map(|index| index_sql(dialect, name, table, index));
    [create_sql(dialect, name, table, &[]) + ";"].into_iter().chain(indexes).collect()
}

/// For a database that has no schemas for state to go in.
fn beside(table: Option<&TableName>, schema: Option<&str>, suffix: &str) -> Result<Location> {
    if schema.is_some() {
        return Err(Error::config("--state-schema is only for state that is kept in PostgreSQL")
            .with_fix("leave it out, or name another database with --state"));
    }
    Ok(Location::new(table.and_then(TableName::schema), suffix))
}

/// Runs a statement of each kind that changes no row.
async fn try_writing(db: &Database, table: &str, column: &str) -> Result<()> {
    let script = format!(
        "UPDATE {table} SET {column} = {column} WHERE 1 = 0; DELETE FROM {table} WHERE 1 = 0;
         INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0;"
    );
    db.execute(script).await.map(drop)
}
