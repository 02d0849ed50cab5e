//! postroom's own tables on SQLite.

use async_trait::async_trait;
use postroom::Dialect::Sqlite as DIALECT;
use postroom::TableName;

use super::{
    StoreDialect, beside, column_sql, index_sql, names_sql, try_writing, with_separate_indexes,
};
use crate::Result;
use crate::store::schema::{ColumnDefinition, ROUTES, TableDefinition, Type};
use crate::store::{Home, Location, StateTables};

pub(super) struct Sqlite;

#[async_trait]
impl StoreDialect for Sqlite {
    async fn locate(&self, home: &Home<'_>) -> Result<Location> {
        beside(None, home.schema, home.suffix)
    }

    fn default_location(&self, _: &TableName, schema: Option<&str>) -> Result<Location> {
        beside(None, schema, "")
    }

    fn parts_sql(&self, _: &Location) -> String {
        format!(
            "SELECT m.name AS table_name, c.name AS part FROM sqlite_master m, pragma_table_info(m.name) c
             WHERE m.type = 'table' AND m.name IN ({names})
             UNION ALL SELECT tbl_name, substr(name, length(tbl_name) + 2) FROM sqlite_master
             WHERE type = 'index' AND tbl_name IN ({names})",
            names = names_sql()
        )
    }

    fn type_name(&self, column_type: Type) -> &'static str {
        match column_type {
            Type::Serial => "integer PRIMARY KEY AUTOINCREMENT",
            Type::Name | Type::Text | Type::LongText | Type::Time => "text",
            Type::Bytes => "blob",
            Type::Integer => "integer",
            Type::LongInteger => "bigint",
            Type::Boolean => "boolean",
        }
    }

    fn create_table(&self, name: &TableName, table: &TableDefinition) -> Vec<String> {
        with_separate_indexes(DIALECT, name, table)
    }

    fn add_column(&self, name: &TableName, column: &ColumnDefinition) -> String {
        format!("ALTER TABLE {} ADD COLUMN {};", name.quoted(DIALECT), column_sql(DIALECT, column))
    }

    fn add_index(&self, name: &TableName, table: &TableDefinition, index: usize) -> String {
        index_sql(DIALECT, name, table, index)
    }

    /// Whoever can write the file can do anything.
    async fn may_migrate(&self, _: &StateTables) -> Result<bool> {
        Ok(true)
    }

    async fn require_rights(&self, tables: &StateTables) -> Result<()> {
        if !tables.has(ROUTES) {
            return Ok(());
        }
        match try_writing(&tables.db, &tables.quoted(ROUTES), "name").await {
            // A read-only file is found out before another writer's lock is.
            Err(error) if error.is_conflict() => Ok(()),
            outcome => outcome,
        }
    }

    fn now_ms(&self) -> &'static str {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    }

    fn some_lanes(&self, table: &str, route: &str, free: &str, count: usize) -> String {
        format!(
            "lane IN (SELECT lane FROM {table} WHERE route = {route} AND {free} ORDER BY lane LIMIT {count})"
        )
    }

    fn rfc_3339(&self, column: &str) -> String {
        format!("strftime('%Y-%m-%dT%H:%M:%SZ', {column})")
    }
}
