//! The outbox's unsent rows: how many, and how old.

use postroom::Dialect;
use serde::Serialize;

use crate::Result;
use crate::db::Database;
use crate::outbox::catalog::{Column, Kind};
use crate::outbox::{Handle, Outbox};

/// A time that is further in the future was written in another zone than was assumed.
const MAX_SKEW_SECONDS: f64 = 60.0;
/// Counting further would load a database that is in trouble already.
const MAX_ROWS_COUNTED: u64 = 100_000;

#[derive(Debug, Clone, Serialize)]
pub struct Backlog {
    pub events: u64,
    /// Whether there were too many to count.
    pub is_estimate: bool,
    /// Zero with no unsent event. `None` if the table doesn't say when a row was written.
    pub oldest_age_seconds: Option<f64>,
}

/// `parked_rows` are unsent only because they hold a parked payload, and don't count.
pub(super) async fn measure(
    db: &Database,
    outbox: &Outbox,
    parked_rows: impl ExactSizeIterator<Item = &Handle>,
) -> Result<Backlog> {
    let (table, layout) = (outbox.quoted_name(), &outbox.layout);
    let mut unsent = format!("{table} WHERE {}", outbox.unsent_sql());
    if parked_rows.len() > 0 {
        unsent += &format!(" AND NOT ({})", outbox.is_among(parked_rows)?);
    }
    let age = layout.created_at.as_ref().and_then(|column| age_sql(db.dialect(), column));
    let seq = layout.seq.as_ref().map(|seq| outbox.quote(seq));
    // In the poll's order, so that the poll's index serves.
    let order = seq.as_ref().map(|seq| format!("ORDER BY {seq}")).unwrap_or_default();
    let sql = format!(
        "SELECT count(*), max(age), {} - min(place) + 1
         FROM (SELECT {} AS age, {} AS place FROM {unsent} {order} LIMIT {MAX_ROWS_COUNTED}) AS unsent",
        seq.as_ref().map_or("0".to_owned(), |seq| format!("(SELECT max({seq}) FROM {unsent})")),
        age.as_deref().unwrap_or("0"),
        seq.as_deref().unwrap_or("0"),
    );
    let row = db.query_one(sql).await?;
    let counted: u64 = row.parse(0)?;
    let is_estimate = counted == MAX_ROWS_COUNTED;
    let span = row.parse_optional(2)?.filter(|_| is_estimate).unwrap_or(0);
    let oldest: Option<f64> = if counted == 0 { Some(0.0) } else { row.parse_optional(1)? };
    Ok(Backlog {
        events: counted.max(span),
        is_estimate,
        oldest_age_seconds: age
            .and(oldest)
            .filter(|age| *age > -MAX_SKEW_SECONDS)
            .map(|age| age.max(0.0)),
    })
}

/// The zone that the application's sessions get. This session's own is always UTC, and hides the
/// cluster's, for which that of the logs stands in.
const USUAL_POSTGRES_ZONE: &str = "(SELECT coalesce((
    SELECT substr(setting, 10) FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE setrole = 0 AND setting ILIKE 'timezone=%'
      AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
    ), current_setting('log_timezone')))";

/// Seconds since a column's time, on the database's clock. A time with no zone is taken for UTC,
/// unless the column's default is the local time.
pub(super) fn age_sql(dialect: Dialect, column: &Column) -> Option<String> {
    let name = dialect.identifier(&column.name);
    let is_local = column.default.as_ref().is_some_and(|sql| !sql.to_lowercase().contains("utc"));
    match (dialect, column.kind) {
        (Dialect::Postgres, Kind::Time) => {
            let zone = if is_local { USUAL_POSTGRES_ZONE } else { "'UTC'" };
            Some(format!(
                "CASE WHEN isfinite({name}) THEN extract(epoch FROM now() - CASE
                    WHEN pg_typeof({name}) = 'timestamp'::regtype THEN {name}::timestamp AT TIME ZONE {zone}
                    ELSE {name}::timestamptz END) END"
            ))
        }
        (Dialect::MySql, Kind::Time) => {
            let now = match is_local && column.is_datetime {
                true => "CONVERT_TZ(UTC_TIMESTAMP(6), '+00:00', @@global.time_zone)",
                false => "UTC_TIMESTAMP(6)",
            };
            Some(format!("TIMESTAMPDIFF(MICROSECOND, {name}, {now}) / 1000000"))
        }
        (Dialect::Sqlite, _) => {
            Some(format!("unixepoch('subsec') - unixepoch({name}, 'auto', 'subsec')"))
        }
        _ => None,
    }
}
