//! What differs between the databases, for many tenants.

use std::collections::HashMap;

use postroom::Dialect;

use crate::Result;
use crate::spec::Pattern;
use crate::sql::Database;
use crate::sql::postgres::OWN_SCHEMA;

pub(super) struct TenantsDialect {
    /// Takes a table's name as a literal.
    with_table_sql: fn(&str) -> String,
    /// Each schema, and whether `*` alone asks for an outbox in it.
    schemas_sql: &'static str,
    /// Begins a SELECT that gives up at once on a locked table.
    pub(super) impatient_select: &'static str,
    /// Takes sequences' ids with commas between. Gives `ID:VALUE`s in the same way, of those that
    /// this role may read.
    sequences_sql: Option<fn(&str) -> String>,
}

/// `None` for a database without schemas.
pub(super) fn of(dialect: Dialect) -> Option<&'static TenantsDialect> {
    dialect.pick(Some(&POSTGRES), Some(&MYSQL), None)
}

const POSTGRES: TenantsDialect = TenantsDialect {
    with_table_sql: |table| {
        format!(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname = {table} AND relkind IN ('r', 'p') AND relpersistence <> 't' AND NOT relispartition"
        )
    },
    schemas_sql: "SELECT nspname AS name, nspname <> 'public' AS is_tenant FROM pg_namespace n
         WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND NOT EXISTS (
             SELECT FROM pg_depend WHERE classid = 'pg_namespace'::regclass AND objid = n.oid AND deptype = 'e')",
    impatient_select: "SET LOCAL lock_timeout = '20ms'; SELECT",
    sequences_sql: Some(|ids| {
        format!(
            "SET LOCAL lock_timeout = '20ms';
             SELECT string_agg(oid || ':' || coalesce(pg_sequence_last_value(oid), 0), ',') FROM pg_class
             WHERE oid = ANY ('{{{ids}}}') AND CASE relkind WHEN 'S' THEN has_sequence_privilege(oid, 'SELECT, USAGE') END"
        )
    }),
};

const MYSQL: TenantsDialect = TenantsDialect {
    with_table_sql: |table| {
        format!("SELECT table_schema FROM information_schema.tables WHERE table_name = {table}")
    },
    // A server's other databases may be anybody's.
    schemas_sql: "SELECT schema_name AS name, 0 AS is_tenant FROM information_schema.schemata
         WHERE schema_name NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')",
    // Each server passes over the other's comment.
    impatient_select: "/*M! SET STATEMENT lock_wait_timeout = 0 FOR */ SELECT /*+ MAX_EXECUTION_TIME(250) */",
    sequences_sql: None,
};

/// The schemas that match and have the table, in order.
pub(crate) async fn schemas_with_table(db: &Database, pattern: &Pattern) -> Result<Vec<String>> {
    let Some(sql) = of(db.dialect()) else { return Ok(Vec::new()) };
    let mut schemas: Vec<String> =
        db.values((sql.with_table_sql)(&db.literal(pattern.table_name()))).await?;
    schemas.retain(|schema| pattern.matches(schema));
    schemas.sort();
    Ok(schemas)
}

/// The schemas that match, and should have the table, in order.
pub(crate) async fn schemas_for_init(
    db: &Database,
    pattern: &Pattern,
    state_schema: Option<&str>,
) -> Result<Vec<String>> {
    let Some(sql) = of(db.dialect()) else { return Ok(Vec::new()) };
    let mut schemas = schemas_with_table(db, pattern).await?;
    for row in db.query(sql.schemas_sql).await? {
        let name = row.text("name")?;
        let is_meant = row.is_true("is_tenant")? || !pattern.matches_everything();
        if is_meant && pattern.matches(name) && name != OWN_SCHEMA && Some(name) != state_schema {
            schemas.push(name.to_owned());
        }
    }
    schemas.sort();
    schemas.dedup();
    Ok(schemas)
}

impl TenantsDialect {
    pub(super) fn has_sequences(&self) -> bool {
        self.sequences_sql.is_some()
    }

    /// The last number that was drawn from each, committed or not.
    pub(super) async fn last_numbers(
        &self,
        db: &Database,
        ids: &[u32],
    ) -> Result<HashMap<u32, i64>> {
        let Some(sql) = self.sequences_sql else { return Ok(HashMap::new()) };
        let ids = Vec::from_iter(ids.iter().map(u32::to_string)).join(",");
        let pairs = db.optional_value::<String>(sql(&ids)).await?.unwrap_or_default();
        let pair = |text: &str| {
            let (id, number) = text.split_once(':')?;
            Some((id.parse().ok()?, number.parse().ok()?))
        };
        Ok(pairs.split(',').filter_map(pair).collect())
    }
}
