//! An outbox with a partition for each day (UTC): creating days ahead, and dropping old ones.
//!
//! # Why inserts never fail, nor wait long
//!
//! A row whose day has no partition goes to the default one, however long the relay has been down.
//! Such a day can't be created any more, so it is passed over, and its rows are purged in batches.
//!
//! Each change locks the whole table, in one statement whose time limit covers both the wait and the
//! work. Attaching a partition would take a weaker lock, but an insert that had been routed to the
//! default one meanwhile would then fail. A constraint that spared the server its scan of the
//! default partition would fail inserts too, if the relay died before removing it.
//!
//! Only the table's owner may make these changes, so `init` leaves a function that makes them for the
//! relay. It looks for unsent rows under the lock, when no insert can be under way.

use std::time::Duration;

use postroom::{Dialect, TableName};

use crate::outbox::Outbox;
use crate::sql::Database;
use crate::sql::postgres::do_block;
use crate::store::StateTables;
use crate::{Error, Result};

/// Every poll and mark looks into every partition, so there are few.
const DAYS_AHEAD: u32 = 3;
/// Its commit doesn't hold the lock while it waits for a standby.
const BRIEFLY: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET LOCAL statement_timeout = '500ms'; SET LOCAL synchronous_commit = local;";
const DAY_PATTERN: &str = "YYYYMMDD";

fn function(table: &TableName) -> String {
    table.sibling(&table.with_suffix("set_day")).quoted(Dialect::Postgres)
}

/// As GRANT names it.
pub(crate) fn function_signature(table: &TableName) -> String {
    format!("{}(date, boolean)", function(table))
}

/// What comes before the day in a partition's name, as a literal.
fn name_prefix(table: &TableName) -> String {
    let name = table.with_suffix(DAY_PATTERN);
    Dialect::Postgres.literal(&name[..name.len() - DAY_PATTERN.len()])
}

fn days_ahead_sql() -> String {
    format!(
        "(SELECT (now() AT TIME ZONE 'UTC')::date + n AS day FROM generate_series(0, {DAYS_AHEAD}) n) ahead"
    )
}

fn is_of_day_sql(day: &str) -> String {
    let start = |day: &str| format!("({day})::timestamp AT TIME ZONE 'UTC'");
    format!("created_at >= {} AND created_at < {}", start(day), start(&format!("{day} + 1")))
}

/// Gives a new partitioned outbox its default partition, its function and its first days.
pub(crate) fn setup_sql(table: &TableName) -> String {
    let postgres = Dialect::Postgres;
    let (outbox, signature) = (table.quoted(postgres), function_signature(table));
    let default = table.sibling(&table.with_suffix("default")).quoted(postgres);
    let body = format!(
        "DECLARE
    parent regclass := to_regclass({});
    child text := (SELECT format('%s.%I', relnamespace::regnamespace, {} || to_char(day, '{DAY_PATTERN}'))
                   FROM pg_class WHERE oid = parent);
BEGIN
    LOCK TABLE ONLY {outbox};
    IF is_wanted THEN
        EXECUTE format('CREATE TABLE IF NOT EXISTS %s PARTITION OF %s (UNIQUE (id)) FOR VALUES FROM (%L) TO (%L)',
                       child, parent, day::timestamptz, (day + 1)::timestamptz);
    ELSIF NOT EXISTS (SELECT FROM {outbox} WHERE published_at IS NULL AND created_at >= day AND created_at < day + 1) THEN
        EXECUTE format('DROP TABLE IF EXISTS %s', child);
    END IF;
    RETURN (to_regclass(child) IS NOT NULL) = is_wanted;
END",
        postgres.literal(&outbox),
        name_prefix(table),
    );
    // It runs with its owner's rights, so the caller must have no say in what its names mean.
    let schema =
        table.schema().map_or("current_schema()".to_owned(), |name| postgres.literal(name));
    let confine = format!("ALTER FUNCTION {signature} SET search_path = pg_catalog, ");
    let finish = format!(
        "EXECUTE {} || quote_ident({schema}) || ', pg_temp';\n    PERFORM {}(day, true) FROM {}\n    \
         WHERE NOT EXISTS (SELECT FROM {default});",
        postgres.literal(&confine),
        function(table),
        days_ahead_sql(),
    );
    format!(
        "CREATE TABLE IF NOT EXISTS {default} PARTITION OF {outbox} (UNIQUE (id)) DEFAULT;
CREATE OR REPLACE FUNCTION {}(day date, is_wanted boolean) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET TimeZone = 'UTC' SET DateStyle = 'ISO' AS {};
REVOKE ALL ON FUNCTION {signature} FROM PUBLIC;
{}",
        function(table),
        postgres.dollar_quoted(&body),
        do_block(&finish),
    )
}

/// Whether `init` partitioned the table. Partitions that someone else made are theirs to look after.
pub(crate) async fn are_postrooms(db: &Database, outbox: &Outbox) -> Result<bool> {
    if !outbox.table.is_partitioned {
        return Ok(false);
    }
    let signature = db.literal(&function_signature(&outbox.table.name));
    db.is_true(format!("SELECT to_regprocedure({signature}) IS NOT NULL")).await
}

pub(super) struct Partitions<'a> {
    db: &'a Database,
    outbox: &'a Outbox,
}

impl<'a> Partitions<'a> {
    pub(super) async fn find(db: &'a Database, outbox: &'a Outbox) -> Result<Option<Self>> {
        Ok(are_postrooms(db, outbox).await?.then_some(Self { db, outbox }))
    }

    pub(super) async fn create_ahead(&self) -> Result<()> {
        let missing = format!("{} WHERE day NOT IN ({})", days_ahead_sql(), self.existing_sql());
        for day in self.days(&missing).await? {
            let create = async {
                // The server repeats this scan under the lock. If it is too slow, it is so here first.
                let (outbox, is_of_day) =
                    (self.outbox.quoted_name(), is_of_day_sql(&day_sql(&day)));
                let sql = format!(
                    "{BRIEFLY} SET LOCAL max_parallel_workers_per_gather = 0;
                     SELECT 1 FROM {outbox} WHERE {is_of_day} LIMIT 1"
                );
                if self.db.query_optional(sql).await?.is_none() && self.set(&day, true).await? {
                    tracing::info!("created the partition for {day}");
                }
                Ok(())
            };
            create.await.map_err(|error| explain(error, "create", &day))?;
        }
        Ok(())
    }

    pub(super) async fn drop_expired(&self, state: &StateTables, age: Duration) -> Result<()> {
        let (db, outbox) = (self.db, self.outbox.quoted_name());
        let cutoff = db.syntax().time_ago(age);
        let ended = format!(
            "({}) existing WHERE day < ({cutoff} AT TIME ZONE 'UTC')::date",
            self.existing_sql()
        );
        for day in self.days(&ended).await? {
            let needed = format!(
                "SELECT 1 FROM {outbox} WHERE {} AND (published_at IS NULL OR published_at >= {cutoff}
                     OR id::text IN ({})) LIMIT 1",
                is_of_day_sql(&day_sql(&day)),
                state.parked_ids_sql(db).await?,
            );
            let is_needed = db.throttled(&needed, |sql| db.has_rows(sql)).await?;
            if !is_needed && self.set(&day, false).await.map_err(|e| explain(e, "drop", &day))? {
                tracing::info!("dropped the partition for {day}");
            }
        }
        Ok(())
    }

    fn existing_sql(&self) -> String {
        let (oid, prefix) = (self.outbox.table.oid, name_prefix(&self.outbox.table.name));
        format!(
            "SELECT to_date(substring(relname FROM '[0-9]{{8}}$'), '{DAY_PATTERN}') AS day
             FROM pg_inherits JOIN pg_class ON oid = inhrelid
             WHERE inhparent = {oid} AND relname = {prefix} || substring(relname FROM '[0-9]{{8}}$') OFFSET 0"
        )
    }

    async fn days(&self, from: &str) -> Result<Vec<String>> {
        let sql = format!("SELECT to_char(day, 'YYYY-MM-DD') FROM {from} ORDER BY day");
        self.db.values(sql).await
    }

    /// Returns whether the day is now as wanted.
    async fn set(&self, day: &str, is_wanted: bool) -> Result<bool> {
        let (db, function) = (self.db, function(&self.outbox.table.name));
        let sql = format!("{BRIEFLY} SELECT {function}({}, {is_wanted})", day_sql(day));
        db.throttled(&sql, |sql| db.is_true(sql)).await
    }
}

fn day_sql(day: &str) -> String {
    format!("date {}", Dialect::Postgres.literal(day))
}

fn explain(error: Error, verb: &str, day: &str) -> Error {
    let error = error.context(format_args!("cannot {verb} the partition for {day}"));
    match error.is_outage() {
        true => error.with_fix(
            "a long transaction is using the outbox, or its default partition is too large to check \
             quickly; until that passes, old rows are deleted in batches",
        ),
        false => error,
    }
}
