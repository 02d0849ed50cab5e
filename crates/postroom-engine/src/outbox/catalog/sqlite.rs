//! A table, from SQLite's pragmas.

use std::path::Path;

use postroom::{Dialect, TableName};

use super::{Column, Kind, Sequence, Table};
use crate::db::{Database, Fields};
use crate::{Error, Result};

pub(super) async fn describe(db: &Database, name: &TableName) -> Result<Option<Table>> {
    if name.schema().is_some_and(|schema| schema != "main") {
        return Err(Error::config(format!("SQLite has no schemas, so \"{name}\" is not a table"))
            .with_help("put a name that holds a dot in double quotes"));
    }
    let sql = format!(
        "SELECT m.name, m.sql LIKE '%AUTOINCREMENT%', NOT l.wr,
                (SELECT file FROM pragma_database_list WHERE name = 'main')
         FROM sqlite_master m JOIN pragma_table_list l ON l.schema = 'main' AND l.name = m.name
         WHERE m.type = 'table' AND m.name = {} COLLATE NOCASE",
        db.literal(name.name())
    );
    let Some(table) = db.query_optional(sql).await? else { return Ok(None) };
    let sql = format!(
        "SELECT name, upper(type), NOT \"notnull\", dflt_value, pk > 0 FROM pragma_table_xinfo({})",
        db.literal(table.text(0))
    );
    let rows = db.query(sql).await?;
    let has_rowid = table.is_true(2);
    let has_one_key = rows.iter().filter(|row| row.is_true(4)).count() == 1;
    let columns = rows.iter().map(|row| {
        let is_rowid = has_rowid && has_one_key && row.is_true(4) && row.text(1) == "INTEGER";
        // Without AUTOINCREMENT, the number of a deleted last row is used again.
        let sequence = Sequence { oid: 0, name: String::new(), always_rises: table.is_true(1) };
        column(row, is_rowid.then_some(sequence))
    });
    let file = Path::new(table.text(3)).file_stem().unwrap_or_default();
    Ok(Some(Table {
        dialect: Dialect::Sqlite,
        database: file.to_string_lossy().into_owned(),
        name: TableName::new(None, table.text(0)),
        columns: columns.collect(),
        oid: 0,
        unique_keys: Vec::new(),
        is_partitioned: false,
        has_rowid,
    }))
}

/// A column may hold anything, so its declared type is only a hint.
fn column(row: &Fields, sequence: Option<Sequence>) -> Column {
    let hints = [
        ("BOOL", Kind::Boolean),
        ("BIT", Kind::Boolean),
        ("INT", Kind::Integer),
        ("UUID", Kind::Uuid),
        ("DATE", Kind::Time),
        ("TIME", Kind::Time),
    ];
    let hint = hints.iter().find(|(word, _)| row.text(1).contains(word));
    Column {
        name: row.text(0).to_owned(),
        kind: hint.map_or(Kind::Text, |(_, kind)| *kind),
        nullable: row.is_true(2) && sequence.is_none(),
        default: row
            .optional_text(3)
            .filter(|sql| !sql.eq_ignore_ascii_case("NULL"))
            .map(str::to_owned),
        in_primary_key: row.is_true(4),
        sequence,
        ..Column::default()
    }
}
