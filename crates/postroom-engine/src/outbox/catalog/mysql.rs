//! A table, from MySQL's or MariaDB's information schema.

use postroom::{Dialect, TableName};

use super::{Column, Kind, Sequence, Table};
use crate::db::{Database, Fields};
use crate::{Error, Result};

/// The information schema compares names without regard to case, though tables may differ by it.
pub(super) fn is_named(db: &Database, name: &TableName) -> String {
    let schema = name.schema().map_or("DATABASE()".to_owned(), |schema| db.literal(schema));
    let name = db.literal(name.name());
    format!(
        "table_schema = {schema} AND table_name = {name}
         AND (@@lower_case_table_names > 0 OR hex(table_name) = hex({name}))"
    )
}

pub(super) async fn describe(db: &Database, name: &TableName) -> Result<Option<Table>> {
    let is_named = is_named(db, name);
    let sql = format!(
        "SELECT table_schema, table_name, engine FROM information_schema.tables WHERE {is_named}"
    );
    let Some(table) = db.query_optional(sql).await? else { return Ok(None) };
    if ["", "MyISAM", "Aria", "MEMORY"].contains(&table.text(2)) {
        return Err(Error::failed(format!(
            "\"{name}\" is not a table that takes part in transactions"
        ))
        .with_help(format!("ALTER TABLE {} ENGINE = InnoDB;", name.quoted(Dialect::MySql))));
    }
    let sql = format!(
        "SELECT column_name, data_type, is_nullable = 'YES', column_default, column_key = 'PRI', extra,
                column_type, version() LIKE '%MariaDB%'
         FROM information_schema.columns WHERE {is_named} ORDER BY ordinal_position"
    );
    Ok(Some(Table {
        dialect: Dialect::MySql,
        database: table.text(0).to_owned(),
        name: TableName::new(name.schema(), table.text(1)),
        columns: db.query(sql).await?.iter().map(column).collect(),
        oid: 0,
        unique_keys: Vec::new(),
        is_partitioned: false,
        has_rowid: false,
    }))
}

fn column(row: &Fields) -> Column {
    let kind = match row.text(1) {
        "uuid" => Kind::Uuid,
        "bit" => Kind::Bit,
        "timestamp" | "datetime" | "date" => Kind::Time,
        name if name.ends_with("int") && name != "point" => Kind::Integer,
        name if name.ends_with("binary") || name.ends_with("blob") => Kind::Bytes,
        name if name.ends_with("char") || name.ends_with("text") => Kind::Text,
        _ => Kind::Other,
    };
    // MariaDB gives a default as SQL. MySQL gives a constant bare, and marks an expression.
    let is_sql = row.is_true(7) || row.text(5).contains("DEFAULT_GENERATED");
    let default =
        row.optional_text(3).filter(|default| *default != "NULL").map(|default| match is_sql {
            true => default.to_owned(),
            false => Dialect::Sqlite.literal(default),
        });
    let is_numbered = row.text(5).contains("auto_increment");
    Column {
        name: row.text(0).to_owned(),
        kind,
        nullable: row.is_true(2),
        default,
        in_primary_key: row.is_true(4),
        // Nothing shows who has drawn a number and not yet committed, so there can be no floor.
        sequence: is_numbered.then(|| Sequence {
            oid: 0,
            name: String::new(),
            always_rises: false,
        }),
        is_computed: false,
        is_datetime: row.text(1) == "datetime",
        allowed: (row.text(1) == "enum").then(|| row.text(6).to_owned()),
    }
}
