//! Getting the large values that an update left alone, and that the log therefore lacks, from the table.
//!
//! In postroom's own format a change must be the same on every delivery, or an inbox would take its
//! repeat for a new event. So the values come in a snapshot row after it, and not in the change.

use std::time::Duration;

use postroom::Dialect;
use postroom_model::{Change, Row, Table, Value};

use super::catalog::settings_sql;
use super::snapshot::source_sql;
use super::survey::Candidate;
use crate::Result;
use crate::base::retry::Trouble;
use crate::log::chunks::key_of;
use crate::sql::Database;

const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Whether neither of an update's rows has some value.
pub(super) fn are_in(change: &Change) -> bool {
    let Change::Update { before, after } = change else { return false };
    let is_old =
        |index| before.as_ref().and_then(|row: &Row| row.get::<usize>(index)?.bytes()).is_some();
    (0..after.len()).any(|index| after[index] == Value::UnchangedToast && !is_old(index))
}

/// The condition that finds a change's new row, and whether that has another key than the old one.
pub(super) fn locate(key: &[String], table: &Table, change: &Change) -> Option<(String, bool)> {
    let (before, after) = match change {
        Change::Insert { after } => (None, after),
        Change::Update { before, after } => (before.as_ref(), after),
        Change::Delete { .. } => return None,
    };
    let values = key_of(key, table, after, before).filter(|values| !values.is_empty())?;
    let has_moved =
        before.and_then(|row| key_of(key, table, row, None)).is_some_and(|old| old != values);
    let equality = |(name, value): (&String, &bytes::Bytes)| {
        let literal = Dialect::Postgres.literal(str::from_utf8(value).ok()?);
        Some(format!("{} = {literal}", Dialect::Postgres.identifier(name)))
    };
    let equalities = key.iter().zip(&values).map(equality).collect::<Option<Vec<_>>>()?;
    Some((equalities.join(" AND "), has_moved))
}

/// A query for the columns of `table`. It doesn't wait long for a migration, as the stream waits for it.
pub(super) fn select_sql(candidate: &Candidate, table: &Table, condition: &str) -> String {
    let names = table.columns.iter().map(|column| Dialect::Postgres.identifier(&column.name));
    format!(
        "{} SET LOCAL lock_timeout = '200ms'; SELECT {} FROM {} WHERE {condition}",
        settings_sql(),
        names.collect::<Vec<_>>().join(", "),
        source_sql(candidate)
    )
}

pub(super) async fn fetch(db: &Database, sql: &str, is_patient: bool) -> Result<Option<Row>> {
    let mut trouble = Trouble::new("table");
    loop {
        match db.query_optional(sql).await {
            Err(error) if is_patient && error.is_outage() => {
                trouble.report(&error.context("cannot select a row again"));
                tokio::time::sleep(RETRY_DELAY).await;
            }
            found => return Ok(found?.map(|row| row.into_values())),
        }
    }
}

/// Whether `now` is the row as that update left it, as far as the log tells.
pub(super) fn is_as_left(change: &Change, now: &Row) -> bool {
    let Change::Update { after, .. } = change else { return false };
    after
        .iter()
        .zip(now)
        .all(|(logged, now)| *logged == Value::UnchangedToast || logged.bytes() == now.bytes())
}
