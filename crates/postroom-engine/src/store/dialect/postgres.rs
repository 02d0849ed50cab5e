//! postroom's own tables on PostgreSQL, where they have a schema to themselves.
//!
//! One such schema serves outboxes and inboxes in many others. So a key there ends in `@SCHEMA`, for
//! the schema of the route's own table.

use async_trait::async_trait;
use postroom::Dialect::Postgres as DIALECT;
use postroom::TableName;

use super::{StoreDialect, column_sql, index_sql, names_sql, with_separate_indexes};
use crate::sql::Database;
use crate::sql::postgres::{OWN_SCHEMA, briefly_locking, do_block};
use crate::store::schema::{
    ColumnDefinition, FORMATS, PARKED, ROUTES, TableDefinition, Type, table_names, written_tables,
};
use crate::store::{Home, Location, StateTables};
use crate::{Error, Result};

pub(super) struct Postgres;

/// A schema that has state tables.
struct Candidate {
    schema: String,
    /// Those that this role may read, each with its column of keys.
    readable: Vec<(&'static str, &'static str)>,
}

const KEYED_TABLES: [(&str, &str); 3] =
    [(ROUTES, "name"), (PARKED, "route"), (FORMATS, "table_name")];

async fn candidates(db: &Database) -> Result<Vec<Candidate>> {
    let sql = format!(
        "SELECT nspname, relname,
                has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS is_readable
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relname IN ({}) AND relkind = 'r' ORDER BY nspname <> '{OWN_SCHEMA}', nspname",
        names_sql()
    );
    let mut found = Vec::<Candidate>::new();
    for row in db.query(sql).await? {
        let (schema, table) = (row.text("nspname")?, row.text("relname")?);
        if found.last().is_none_or(|last| last.schema != schema) {
            found.push(Candidate { schema: schema.to_owned(), readable: Vec::new() });
        }
        if let Some(last) = found.last_mut().filter(|_| row.is_true("is_readable") == Ok(true)) {
            last.readable.extend(KEYED_TABLES.iter().find(|(name, _)| *name == table));
        }
    }
    Ok(found)
}

/// The first of these schemas with a key that meets the condition, in which it is `key`.
async fn first_with_key<'c>(
    db: &Database,
    candidates: impl Iterator<Item = &'c Candidate>,
    condition: &str,
) -> Result<Option<String>> {
    let mut queries = Vec::new();
    for Candidate { schema, readable } in candidates {
        for (table, column) in readable {
            let (name, table) = (db.literal(schema), TableName::new(Some(schema), table));
            queries.push(format!(
                "(SELECT {name} FROM (SELECT {column} AS key FROM {}) keys WHERE {condition} LIMIT 1)",
                table.quoted(DIALECT)
            ));
        }
    }
    if queries.is_empty() {
        return Ok(None);
    }
    db.optional_value(format!("{} LIMIT 1", queries.join(" UNION ALL "))).await
}

async fn may_create_in(db: &Database, schema: &str) -> Result<bool> {
    let sql = format!(
        "SELECT current_setting('transaction_read_only') = 'off' AND coalesce(
             (SELECT has_schema_privilege(oid, 'CREATE') AND has_schema_privilege(oid, 'USAGE')
              FROM pg_namespace WHERE nspname = {}),
             has_database_privilege(current_database(), 'CREATE'))",
        db.literal(schema)
    );
    db.is_true(sql).await
}

fn location(schema: &str, own_schema: &str) -> Location {
    let suffix = if schema == own_schema { String::new() } else { format!("@{own_schema}") };
    Location::new(Some(schema), &suffix)
}

#[async_trait]
impl StoreDialect for Postgres {
    /// Tables that know the route's schema are used wherever they are, so no later command needs
    /// `--state-schema`.
    async fn locate(&self, home: &Home<'_>) -> Result<Location> {
        let (db, all) = (home.db, candidates(home.db).await?);
        let Some(own_schema) = home.table.and_then(TableName::schema) else {
            let is_own = format!("key = {}", db.literal(&format!("{}{}", home.key, home.suffix)));
            let found = first_with_key(db, all.iter(), &is_own).await?;
            let schema = found.as_deref().or(home.schema).unwrap_or(OWN_SCHEMA);
            return Ok(Location::new(Some(schema), home.suffix));
        };
        let is_beside = |candidate: &&Candidate| candidate.schema == own_schema;
        let is_bare = format!("strpos(key, '@') = 0 AND key NOT IN ({})", names_sql());
        let suffix = db.literal(&format!("@{own_schema}"));
        let is_qualified = format!("right(key, length({suffix})) = {suffix}");
        let found = match first_with_key(db, all.iter().filter(is_beside), &is_bare).await? {
            None => first_with_key(db, all.iter().filter(|c| !is_beside(c)), &is_qualified).await?,
            beside => beside,
        };
        let has_tables = |schema: &str| all.iter().any(|candidate| candidate.schema == schema);
        let schema = match found.as_deref().or(home.schema) {
            Some(schema) => schema,
            None if has_tables(own_schema) => own_schema,
            // Tables that this role can't read may know the route, so it mustn't begin anew.
            None if has_tables(OWN_SCHEMA) || may_create_in(db, OWN_SCHEMA).await? => OWN_SCHEMA,
            None if may_create_in(db, own_schema).await? => own_schema,
            None => OWN_SCHEMA,
        };
        Ok(location(schema, own_schema))
    }

    fn default_location(&self, table: &TableName, schema: Option<&str>) -> Result<Location> {
        Ok(location(schema.unwrap_or(OWN_SCHEMA), table.schema().unwrap_or("public")))
    }

    fn parts_sql(&self, location: &Location) -> String {
        format!(
            "SELECT c.relname AS table_name, part FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
             LATERAL (SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0
                      UNION ALL SELECT substr(i.relname, length(c.relname) + 2)::name
                      FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid) parts (part)
             WHERE c.relname IN ({}) AND c.relkind = 'r' AND nspname = {}",
            names_sql(),
            DIALECT.literal(location.schema().unwrap_or(OWN_SCHEMA))
        )
    }

    fn type_name(&self, column_type: Type) -> &'static str {
        match column_type {
            Type::Serial => "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            Type::Name | Type::Text | Type::LongText => "text",
            Type::Bytes => "bytea",
            Type::Integer => "integer",
            Type::LongInteger => "bigint",
            Type::Boolean => "boolean",
            Type::Time => "timestamptz",
        }
    }

    fn create_table(&self, name: &TableName, table: &TableDefinition) -> Vec<String> {
        with_separate_indexes(DIALECT, name, table)
    }

    fn add_column(&self, name: &TableName, column: &ColumnDefinition) -> String {
        let (table, column) = (name.quoted(DIALECT), column_sql(DIALECT, column));
        format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {column};")
    }

    fn add_index(&self, name: &TableName, table: &TableDefinition, index: usize) -> String {
        index_sql(DIALECT, name, table, index)
    }

    /// IF NOT EXISTS would need the right to create it even if it is there.
    fn create_schema(&self, location: &Location) -> Option<String> {
        let schema = DIALECT.identifier(location.schema()?);
        let literal = DIALECT.literal(&schema);
        Some(do_block(&format!(
            "IF to_regnamespace({literal}) IS NULL THEN CREATE SCHEMA {schema}; END IF;"
        )))
    }

    fn drop_schema(&self, location: &Location) -> Option<String> {
        (location.schema() == Some(OWN_SCHEMA)).then(|| {
            do_block(&format!(
                "DROP SCHEMA {OWN_SCHEMA}; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN NULL;"
            ))
        })
    }

    fn current_suffix_sql(&self) -> Option<&'static str> {
        Some("'@' || current_schema()")
    }

    /// The old table's owner is among them, who may be the relay's role.
    fn copy_grants(&self, from: &TableName, to: &TableName) -> Option<String> {
        let [from_name, to_name] = [from, to].map(|name| DIALECT.literal(&name.quoted(DIALECT)));
        let schema = to.schema().filter(|_| to.schema() != from.schema()).map(|schema| {
            let schema = DIALECT.literal(schema);
            format!(" || format('GRANT USAGE ON SCHEMA %I TO %s;', {schema}, role)")
        });
        Some(do_block(&format!(
            "EXECUTE (SELECT coalesce(string_agg(format('GRANT %s ON %s TO %s;', privilege_type, {to_name}, role){}, ' '), '')
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))),
             coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC') role
        WHERE oid = {from_name}::regclass);",
            schema.unwrap_or_default()
        )))
    }

    fn briefly(&self, statements: Vec<String>) -> Vec<String> {
        Vec::from_iter((!statements.is_empty()).then(|| briefly_locking(&statements)))
    }

    async fn may_migrate(&self, tables: &StateTables) -> Result<bool> {
        let (db, schema) = (&tables.db, tables.location.schema().unwrap_or(OWN_SCHEMA));
        let sql = format!(
            "SELECT 1 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE relname IN ({}) AND nspname = {} AND NOT pg_has_role(relowner, 'USAGE')",
            names_sql(),
            db.literal(schema)
        );
        Ok(may_create_in(db, schema).await? && !db.has_rows(sql).await?)
    }

    async fn require_rights(&self, tables: &StateTables) -> Result<()> {
        let (db, schema) = (&tables.db, tables.location.schema().unwrap_or(OWN_SCHEMA));
        if db.is_true("SELECT current_setting('transaction_read_only') = 'on'").await? {
            return Err(Error::outage("the database for the route's state is read-only")
                .with_fix("connect to the primary, not to a standby"));
        }
        let written: Vec<_> = written_tables().map(|(table, _)| format!("'{table}'")).collect();
        let sql = format!(
            "SELECT format('GRANT %s TO %I;', missing, current_user) FROM (
                 SELECT format('USAGE ON SCHEMA %I', nspname), 0 FROM pg_namespace
                 WHERE nspname = {schema} AND NOT has_schema_privilege(oid, 'USAGE')
                 UNION ALL
                 SELECT format('%s ON %I.%I', string_agg(needed, ', '), nspname, relname), 1
                 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace,
                      unnest('{{SELECT,INSERT,UPDATE,DELETE}}'::text[]) needed
                 WHERE nspname = {schema} AND NOT has_table_privilege(c.oid, needed)
                   AND (relname IN ({}) OR relname = '{FORMATS}' AND needed = 'SELECT')
                 GROUP BY nspname, relname
             ) rights (missing, place) ORDER BY place, 1",
            written.join(", "),
            schema = db.literal(schema),
        );
        let grants: Vec<String> = db.values(sql).await?;
        if grants.is_empty() || !table_names().any(|table| tables.has(table)) {
            return Ok(());
        }
        Err(Error::setup("permission denied: this role lacks a privilege on postroom's own tables")
            .with_fix(format!(
                "as their owner, run {}, or {}",
                tables.init_command(),
                grants.join(" ")
            )))
    }

    fn durable_commit(&self) -> &'static str {
        "SELECT set_config('synchronous_commit', 'on', true) \
         WHERE current_setting('synchronous_commit') = 'off';"
    }

    fn now_ms(&self) -> &'static str {
        "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    }

    fn some_lanes(&self, table: &str, route: &str, free: &str, count: usize) -> String {
        format!(
            "lane = ANY (ARRAY(SELECT lane FROM {table} WHERE route = {route} AND {free}
                               ORDER BY lane LIMIT {count} FOR UPDATE SKIP LOCKED))"
        )
    }

    fn unless_route_present(&self) -> &'static str {
        "ON CONFLICT (name) DO NOTHING"
    }

    fn in_index_order(&self) -> &'static str {
        "SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL enable_hashjoin = off;
         SET LOCAL enable_mergejoin = off; SET LOCAL jit = off;"
    }

    fn is_in_range(&self, column: &str, value: &str) -> String {
        format!("{column} >= {value} AND {column} <= {value}")
    }

    fn rfc_3339(&self, column: &str) -> String {
        format!(r#"to_char({column} AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#)
    }
}
