//! A table, from PostgreSQL's catalogs.

use postroom::{Dialect, TableName};

use super::{Column, Kind, Sequence, Table};
use crate::db::{Database, Fields};
use crate::{Error, Result};

pub(super) async fn describe(db: &Database, name: &TableName) -> Result<Option<Table>> {
    let sql = format!(
        "SELECT c.oid, n.nspname, c.relname, c.relkind, current_database()
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.oid = to_regclass({})",
        db.literal(&name.quoted(Dialect::Postgres))
    );
    let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
    if !["r", "p"].contains(&row.text(3)) {
        return Err(Error::failed(format!("\"{name}\" is not a table"))
            .with_help("name the table itself with --table"));
    }
    let oid: u32 = row.parse(0)?;
    let columns = db.query(columns_query(oid)).await?;
    Ok(Some(Table {
        dialect: Dialect::Postgres,
        database: row.text(4).to_owned(),
        name: TableName::new(Some(row.text(1)), row.text(2)),
        columns: columns.iter().map(column).collect::<Result<_>>()?,
        oid,
        unique_keys: Vec::new(),
        is_partitioned: row.text(3) == "p",
        has_rowid: false,
    }))
}

/// A domain counts as its base type. A sequence counts if it backs an identity column, or if the
/// column's default does nothing but draw from it.
fn columns_query(table_oid: u32) -> String {
    format!(
        "SELECT a.attname, base.typname, NOT a.attnotnull, pg_get_expr(d.adbin, d.adrelid),
                a.attgenerated <> '',
                EXISTS (SELECT FROM pg_constraint k
                        WHERE k.conrelid = a.attrelid AND k.contype = 'p' AND a.attnum = ANY (k.conkey)),
                s.seqrelid, s.seqrelid::regclass,
                s.seqcache = 1 AND s.seqincrement = 1 AND NOT s.seqcycle,
                coalesce(
                    (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder)
                     FROM pg_enum WHERE enumtypid = base.oid),
                    (SELECT min(pg_get_constraintdef(k.oid)) FROM pg_constraint k
                     WHERE k.conrelid = a.attrelid AND k.contype = 'c' AND k.conkey = ARRAY[a.attnum]
                       AND pg_get_constraintdef(k.oid) LIKE '%= ANY (%''%'))
         FROM pg_attribute a
         CROSS JOIN LATERAL (
             WITH RECURSIVE chain AS (
                 SELECT oid, typname, typbasetype FROM pg_type WHERE oid = a.atttypid
                 UNION ALL
                 SELECT t.oid, t.typname, t.typbasetype FROM pg_type t JOIN chain ON t.oid = chain.typbasetype)
             SELECT oid, typname FROM chain WHERE typbasetype = 0) base
         LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
         LEFT JOIN pg_sequence s ON s.seqrelid IN (
             SELECT objid FROM pg_depend
             WHERE classid = 'pg_class'::regclass AND refobjid = a.attrelid
               AND refobjsubid = a.attnum AND deptype = 'i'
             UNION ALL
             SELECT refobjid FROM pg_depend
             WHERE classid = 'pg_attrdef'::regclass AND objid = d.oid
               AND pg_get_expr(d.adbin, d.adrelid) LIKE 'nextval(%::regclass)')
         WHERE a.attrelid = {table_oid} AND a.attnum > 0 AND NOT a.attisdropped
         ORDER BY a.attnum"
    )
}

fn column(row: &Fields) -> Result<Column> {
    let kind = match row.text(1) {
        "int2" | "int4" | "int8" => Kind::Integer,
        "uuid" => Kind::Uuid,
        "bytea" => Kind::Bytes,
        "bool" => Kind::Boolean,
        "bit" => Kind::Bit,
        "timestamp" | "timestamptz" | "date" => Kind::Time,
        "text" | "varchar" | "bpchar" => Kind::Text,
        _ => Kind::Other,
    };
    let sequence = row.parse_optional(6)?.filter(|_| kind == Kind::Integer).map(|oid| Sequence {
        oid,
        name: row.text(7).to_owned(),
        always_rises: row.is_true(8),
    });
    Ok(Column {
        name: row.text(0).to_owned(),
        kind,
        nullable: row.is_true(2),
        default: row.optional_text(3).map(str::to_owned).filter(|sql| !sql.starts_with("NULL")),
        is_computed: row.is_true(4),
        is_datetime: false,
        in_primary_key: row.is_true(5),
        sequence,
        allowed: row.optional_text(9).map(str::to_owned),
    })
}
