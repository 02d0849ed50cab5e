//! A table, from MySQL's or MariaDB's information schema.

use async_trait::async_trait;
use postroom::{Dialect, TableName};

use super::MySql;
use crate::sql::dialect::{Catalog, UNDONE_COMMIT, literals, unless_utc};
use crate::sql::table::unique_keys;
use crate::sql::{Column, Database, Fields, Kind, Sequence, Table};
use crate::{Error, Finding, Result};

/// The information schema compares names without regard to case, though tables may differ by it.
fn is_named(table: &TableName) -> String {
    let literal = |text| Dialect::MySql.literal(text);
    let (schema, name) = (table.schema().map(literal), literal(table.name()));
    format!(
        "table_schema = {} AND table_name = {name}
         AND (@@lower_case_table_names > 0 OR hex(table_name) = hex({name}))",
        schema.as_deref().unwrap_or("DATABASE()")
    )
}

#[async_trait]
impl Catalog for MySql {
    async fn describe(&self, db: &Database, name: &TableName) -> Result<Option<Table>> {
        let of_table = |view: &str| format!("information_schema.{view} WHERE {}", is_named(name));
        let sql = format!("SELECT table_schema, table_name, engine FROM {}", of_table("tables"));
        let Some(table) = db.query_optional(sql).await? else { return Ok(None) };
        // A view has no engine.
        if table.optional_text("engine")?.is_none_or(|e| ["MyISAM", "Aria", "MEMORY"].contains(&e))
        {
            let problem = format!("\"{name}\" is not a table that takes part in transactions");
            let fix = format!("ALTER TABLE {} ENGINE = InnoDB;", name.quoted(Dialect::MySql));
            return Err(Error::failed(problem).with_fix(fix));
        }
        let columns = format!(
            "SELECT column_name, data_type, is_nullable, column_default, column_key, extra, column_type,
                    version() LIKE '%MariaDB%' AS is_mariadb
             FROM {} ORDER BY ordinal_position",
            of_table("columns")
        );
        let keys = format!(
            "SELECT index_name, column_name FROM {} AND non_unique = 0",
            of_table("statistics")
        );
        let mut columns: Vec<_> =
            db.query(columns).await?.iter().map(column).collect::<Result<_>>()?;
        if let [key] = &mut Vec::from_iter(columns.iter_mut().filter(|c| c.in_primary_key))[..] {
            let index = format!(
                "SELECT index_name FROM {} AND non_unique = 0 GROUP BY index_name
                 HAVING count(*) = 1 AND min(column_name) = {} ORDER BY index_name <> 'PRIMARY', min(sub_part)",
                of_table("statistics"),
                db.literal(&key.name)
            );
            key.primary_index = db.optional_value(index).await?;
        }
        Ok(Some(Table {
            dialect: Dialect::MySql,
            database: table.get("table_schema")?,
            name: TableName::new(name.schema(), table.text("table_name")?),
            columns,
            oid: 0,
            unique_keys: unique_keys(db, keys).await?,
            is_partitioned: false,
            has_rowid: false,
            keeps_no_rows: table.optional_text("engine")? == Some("BLACKHOLE"),
        }))
    }

    async fn qualify(&self, _: &Database, name: &TableName) -> Result<TableName> {
        Ok(name.clone())
    }

    async fn database_name(&self, db: &Database) -> Result<String> {
        db.value("SELECT DATABASE()").await
    }

    async fn table_names(&self, db: &Database) -> Result<Vec<TableName>> {
        let sql =
            "SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE()";
        Ok(db.values::<String>(sql).await?.iter().map(|name| TableName::new(None, name)).collect())
    }

    async fn has_index(&self, db: &Database, table: &TableName, index: &str) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM information_schema.statistics WHERE {} AND index_name = {}",
            is_named(table),
            db.literal(index)
        );
        db.has_rows(sql).await
    }

    async fn is_indexed(&self, db: &Database, table: &Table, column: &Column) -> Result<bool> {
        let sql = format!(
            "SELECT 1 FROM information_schema.statistics WHERE {} AND seq_in_index = 1 AND column_name = {}",
            is_named(&table.name),
            db.literal(&column.name)
        );
        db.has_rows(sql).await
    }

    fn signature_sql(&self, table: &TableName, columns: &[&str]) -> String {
        format!(
            "SELECT column_name, data_type, column_default, ordinal_position FROM information_schema.columns
             WHERE {} AND column_name IN ({}) ORDER BY 1",
            is_named(table),
            literals(Dialect::MySql, columns)
        )
    }

    async fn server_identity(&self, _: &Database) -> Result<Option<String>> {
        Ok(None)
    }

    async fn default_zone(&self, db: &Database) -> Result<Option<String>> {
        let sql = "SELECT @@global.time_zone AS zone, @@system_time_zone AS of_system";
        let row = db.query_one(sql).await?;
        // A zone that is on GMT only in winter goes by that name too.
        Ok(match row.text("zone")? {
            "SYSTEM" if row.text("of_system")? == "UTC" => None,
            zone => unless_utc(zone),
        })
    }

    async fn durability_warnings(&self, db: &Database) -> Result<Vec<Finding>> {
        let flush: u8 = db.value("SELECT @@innodb_flush_log_at_trx_commit").await?;
        let warning = Finding::warning(
            format!("innodb_flush_log_at_trx_commit is {flush}, {UNDONE_COMMIT}"),
            "SET GLOBAL innodb_flush_log_at_trx_commit = 1; and keep that in the server's config",
        );
        Ok(Vec::from_iter((flush == 2).then_some(warning)))
    }
}

fn column(row: &Fields) -> Result<Column> {
    let (data_type, extra) = (row.text("data_type")?, row.optional_text("extra")?);
    let has_extra = |word| extra.is_some_and(|extra| extra.contains(word));
    let kind = match data_type {
        "uuid" => Kind::Uuid,
        "bit" => Kind::Bit,
        "timestamp" | "datetime" | "date" => Kind::Time,
        name if name.ends_with("int") && name != "point" => Kind::Integer,
        name if name.ends_with("binary") || name.ends_with("blob") => Kind::Bytes,
        name if name.ends_with("char") || name.ends_with("text") => Kind::Text,
        _ => Kind::Other,
    };
    // MariaDB gives a default as SQL. MySQL gives a constant bare, and marks an expression.
    let is_sql = row.is_true("is_mariadb")? || has_extra("DEFAULT_GENERATED");
    // That of a binary column may be any bytes.
    let default = row.value("column_default")?.as_str().filter(|default| *default != "NULL");
    let default =
        default.map(|text| if is_sql { text.to_owned() } else { Dialect::Sqlite.literal(text) });
    // Nothing shows who has drawn a number and not yet committed, so there can be no floor.
    let sequence = Sequence { oid: 0, name: String::new(), always_rises: false };
    Ok(Column {
        name: row.get("column_name")?,
        kind,
        nullable: row.text("is_nullable")? == "YES",
        default,
        in_primary_key: row.optional_text("column_key")? == Some("PRI"),
        sequence: has_extra("auto_increment").then_some(sequence),
        type_name: String::from_utf8_lossy(row.value("column_type")?.bytes().map_or(&[], |b| b))
            .into(),
        has_no_zone: ["datetime", "date"].contains(&data_type),
        allowed: (data_type == "enum").then(|| row.get("column_type")).transpose()?,
        ..Column::default()
    })
}
