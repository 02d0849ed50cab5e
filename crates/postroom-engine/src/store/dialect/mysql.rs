//! postroom's own tables on MySQL and MariaDB.

use async_trait::async_trait;
use postroom::Dialect::MySql as DIALECT;
use postroom::TableName;

use super::{StoreDialect, beside, column_sql, create_sql, names_sql, try_writing};
use crate::Result;
use crate::store::schema::{
    ColumnDefinition, ROUTES, TableDefinition, Type, table_names, written_tables,
};
use crate::store::{Home, Location, StateTables};

pub(super) struct MySql;

fn index_sql(table: &TableDefinition, index: usize) -> String {
    let (name, columns) = table.indexes[index];
    let is_text = |name: &str| table.columns.iter().any(|c| (c.0, c.1) == (name, Type::Text));
    let parts = columns.iter().map(|c| format!("{c}{}", if is_text(c) { "(191)" } else { "" }));
    format!("INDEX {name} ({})", parts.collect::<Vec<_>>().join(", "))
}

#[async_trait]
impl StoreDialect for MySql {
    async fn locate(&self, home: &Home<'_>) -> Result<Location> {
        beside(home.table, home.schema, home.suffix)
    }

    fn default_location(&self, table: &TableName, schema: Option<&str>) -> Result<Location> {
        beside(Some(table), schema, "")
    }

    fn parts_sql(&self, location: &Location) -> String {
        let schema = location.schema().map_or("DATABASE()".to_owned(), |s| DIALECT.literal(s));
        let own = format!("table_schema = {schema} AND table_name IN ({})", names_sql());
        format!(
            "SELECT table_name, column_name AS part FROM information_schema.columns WHERE {own};
             SELECT table_name, index_name AS part FROM information_schema.statistics WHERE {own}"
        )
    }

    fn type_name(&self, column_type: Type) -> &'static str {
        match column_type {
            Type::Serial => "bigint AUTO_INCREMENT PRIMARY KEY",
            Type::Name => "varchar(255)",
            Type::Text => "text",
            Type::LongText => "longtext",
            Type::Bytes => "longblob",
            Type::Integer => "integer",
            Type::LongInteger => "bigint",
            Type::Boolean => "boolean",
            Type::Time => "datetime(6)",
        }
    }

    fn create_table(&self, name: &TableName, table: &TableDefinition) -> Vec<String> {
        let indexes: Vec<_> = (0..table.indexes.len()).map(|i| index_sql(table, i)).collect();
        let options = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;";
        vec![create_sql(DIALECT, name, table, &indexes) + options]
    }

    fn add_column(&self, name: &TableName, column: &ColumnDefinition) -> String {
        format!("ALTER TABLE {} ADD COLUMN {};", name.quoted(DIALECT), column_sql(DIALECT, column))
    }

    fn add_index(&self, name: &TableName, table: &TableDefinition, index: usize) -> String {
        format!("ALTER TABLE {} ADD {};", name.quoted(DIALECT), index_sql(table, index))
    }

    /// Grants may come through roles and patterns, so the server is asked: it checks the right before
    /// it finds that each of these statements can't be carried out.
    async fn may_migrate(&self, tables: &StateTables) -> Result<bool> {
        let probes = table_names().map(|table| match tables.has(table) {
            true => format!("ALTER TABLE {} DROP COLUMN postroom_absent", tables.quoted(table)),
            false => format!("CREATE TABLE {} (twice int, twice int)", tables.quoted(table)),
        });
        let may_alter = |probe: &String| tables.has(ROUTES) || probe.starts_with("CREATE");
        for probe in probes.filter(may_alter).collect::<Vec<_>>() {
            match tables.db.execute(tables.db.syntax().migration(&(probe + ";"))).await {
                Err(error) if error.is_outage() => return Err(error),
                Err(error) if error.message().contains("denied") => return Ok(false),
                _ => {}
            }
        }
        Ok(true)
    }

    async fn require_rights(&self, tables: &StateTables) -> Result<()> {
        for (table, column) in written_tables().collect::<Vec<_>>() {
            if tables.has(table) {
                try_writing(&tables.db, &tables.quoted(table), column).await?;
            }
        }
        Ok(())
    }

    fn now_ms(&self) -> &'static str {
        "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)"
    }

    fn some_lanes(&self, _: &str, _: &str, free: &str, count: usize) -> String {
        format!("{free} ORDER BY lane LIMIT {count}")
    }

    fn use_index(&self, name: &str) -> String {
        format!("FORCE INDEX ({name})")
    }

    /// The server skips through the index by itself, and limits how far a query may recurse.
    fn first_of_each_key(&self, parked: &str, route: &str) -> String {
        format!(
            "SELECT min(n) AS head FROM {parked} FORCE INDEX (by_key)
             WHERE route = {route} AND key_hash > '' GROUP BY route, key_hash"
        )
    }

    fn rfc_3339(&self, column: &str) -> String {
        format!("date_format({column}, '%Y-%m-%dT%H:%i:%sZ')")
    }
}
