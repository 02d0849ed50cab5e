//! A table, from SQLite's pragmas.

use std::path::Path;

use async_trait::async_trait;
use postroom::{Dialect, TableName};

use super::Sqlite;
use crate::sql::dialect::{Catalog, literals};
use crate::sql::table::unique_keys;
use crate::sql::{Column, Database, Fields, Kind, Sequence, Table};
use crate::{Error, Finding, Result};

#[async_trait]
impl Catalog for Sqlite {
    async fn describe(&self, db: &Database, name: &TableName) -> Result<Option<Table>> {
        if name.schema().is_some_and(|schema| schema != "main") {
            let problem = format!("SQLite has no schemas, so \"{name}\" is not a table");
            let fix = "put a name that holds a dot in double quotes";
            return Err(Error::config(problem).with_fix(fix));
        }
        let sql = format!(
            "SELECT m.name, m.sql LIKE '%AUTOINCREMENT%' AS always_rises, NOT l.wr AS has_rowid
             FROM sqlite_master m JOIN pragma_table_list l ON l.schema = 'main' AND l.name = m.name
             WHERE m.type = 'table' AND m.name = {} COLLATE NOCASE",
            db.literal(name.name())
        );
        let Some(table) = db.query_optional(sql).await? else { return Ok(None) };
        let (name, has_rowid) = (db.literal(table.text("name")?), table.is_true("has_rowid")?);
        let sql = format!(
            "SELECT name, upper(type) AS type, NOT \"notnull\" AS nullable, dflt_value, pk > 0 AS is_key,
                    pk > 0 AND max(pk) OVER () = 1 AND upper(type) = 'INTEGER' AS is_integer_key
             FROM pragma_table_xinfo({name}) ORDER BY cid"
        );
        // Without AUTOINCREMENT, the number of a deleted last row is used again.
        let always_rises = table.is_true("always_rises")?;
        let mut columns = Vec::new();
        for row in db.query(sql).await? {
            let is_rowid = has_rowid && row.is_true("is_integer_key")?;
            let sequence = Sequence { oid: 0, name: String::new(), always_rises };
            columns.push(column(&row, is_rowid.then_some(sequence))?);
        }
        let keys = format!(
            "SELECT l.name AS index_name, i.name AS column_name
             FROM pragma_index_list({name}) l, pragma_index_info(l.name) i
             WHERE l.\"unique\" AND NOT l.partial
             UNION ALL SELECT '', name FROM pragma_table_info({name}) WHERE pk > 0"
        );

        Ok(Some(Table {
            dialect: Dialect::Sqlite,
            database: self.database_name(db).await?,
            name: TableName::new(None, table.text("name")?),
            columns,
            oid: 0,
            unique_keys: unique_keys(db, keys).await?,
            is_partitioned: false,
            has_rowid,
            keeps_no_rows: false,
        }))
    }

    async fn qualify(&self, _: &Database, name: &TableName) -> Result<TableName> {
        Ok(TableName::new(None, name.name()))
    }

    async fn database_name(&self, db: &Database) -> Result<String> {
        let file: String =
            db.value("SELECT file FROM pragma_database_list WHERE name = 'main'").await?;
        Ok(Path::new(&file).file_stem().unwrap_or_default().to_string_lossy().into_owned())
    }

    async fn table_names(&self, db: &Database) -> Result<Vec<TableName>> {
        let sql = "SELECT name FROM sqlite_master WHERE type = 'table'";
        Ok(db.values::<String>(sql).await?.iter().map(|name| TableName::new(None, name)).collect())
    }

    async fn has_index(&self, db: &Database, _: &TableName, index: &str) -> Result<bool> {
        db.has_rows(format!("SELECT 1 FROM sqlite_master WHERE name = {}", db.literal(index))).await
    }

    async fn is_indexed(&self, db: &Database, table: &Table, column: &Column) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM sqlite_master WHERE type = 'index' AND tbl_name = {} COLLATE NOCASE
             AND instr(lower(substr(sql, instr(sql, '('))), lower({})) > 0",
            db.literal(table.name.name()),
            db.literal(&column.name)
        );
        db.has_rows(sql).await
    }

    fn signature_sql(&self, table: &TableName, columns: &[&str]) -> String {
        format!(
            "SELECT name, type, dflt_value, cid FROM pragma_table_xinfo({}) WHERE name IN ({}) ORDER BY 1",
            Dialect::Sqlite.literal(table.name()),
            literals(Dialect::Sqlite, columns)
        )
    }

    async fn server_identity(&self, _: &Database) -> Result<Option<String>> {
        Ok(None)
    }

    async fn default_zone(&self, _: &Database) -> Result<Option<String>> {
        Ok(None)
    }

    /// Each writer chooses for itself, and leaves no trace of it.
    async fn durability_warnings(&self, _: &Database) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

/// A column may hold anything, so its declared type is only a hint.
fn column(row: &Fields, sequence: Option<Sequence>) -> Result<Column> {
    let hints = [
        ("BOOL", Kind::Boolean),
        ("BIT", Kind::Boolean),
        ("INT", Kind::Integer),
        ("UUID", Kind::Uuid),
        ("DATE", Kind::Time),
        ("TIME", Kind::Time),
    ];
    let declared = row.text("type")?;
    let hint = hints.iter().find(|(word, _)| declared.contains(word));
    let default = row.optional::<String>("dflt_value")?;
    Ok(Column {
        name: row.get("name")?,
        type_name: declared.to_owned(),
        kind: hint.map_or(Kind::Text, |(_, kind)| *kind),
        has_no_zone: hint.is_none_or(|(_, kind)| *kind == Kind::Time),
        nullable: row.is_true("nullable")? && sequence.is_none(),
        default: default.filter(|sql| !sql.eq_ignore_ascii_case("NULL")),
        in_primary_key: row.is_true("is_key")?,
        sequence,
        ..Column::default()
    })
}
