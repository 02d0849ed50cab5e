//! The outbox's unsent rows: how many, and how old.

use super::origin::View;
use crate::Result;
use crate::contract::Backlog;
use crate::sql::Database;

/// A time that is further in the future was written in another zone than was assumed.
const MAX_SKEW_SECONDS: f64 = 60.0;
/// Counting further would load a database that is in trouble already.
const MAX_ROWS_COUNTED: u64 = 100_000;

/// Rows whose events are parked or not yet due don't count. A timed row has waited since it fell due.
pub(super) async fn measure(view: &View<'_>) -> Result<Backlog> {
    let View { db, outbox, rows, .. } = view;
    let ((is_waiting, lacks_deferred), written) =
        (rows.is_backlog_sql().await?, outbox.written_seconds_sql());
    let rows_where =
        |condition| format!("{} WHERE {is_waiting} AND {condition}", outbox.quoted_name());
    // In the order of the poll's index.
    let index = Vec::from_iter(outbox.due_term().filter(|_| outbox.sql().sorts_by_null_columns()));
    let seq = outbox.layout.seq.as_ref().map(|seq| outbox.quote(seq));
    let order = seq.as_ref().map(|seq| [&index[..], std::slice::from_ref(seq)].concat());
    let mut backlog =
        count(db, &rows_where(outbox.is_untimed_sql()), written.clone(), order).await?;

    if let Some((has_fallen_due, due)) = outbox.has_fallen_due_sql().zip(outbox.due_seconds_sql()) {
        let since = written.map_or(due.clone(), |written| {
            format!("CASE WHEN {written} > {due} THEN {written} ELSE {due} END")
        });
        let timed = count(db, &rows_where(has_fallen_due), Some(since), None).await?;
        backlog.events += timed.events;
        backlog.is_estimate |= timed.is_estimate;
        let ages = backlog
            .oldest_age_seconds
            .into_iter()
            .chain(timed.oldest_age_seconds.filter(|_| timed.events > 0));
        backlog.oldest_age_seconds = ages.reduce(f64::max);
    }
    // From a log, they may have no row.
    let deferred = rows.deferred().await?;
    backlog.events = match lacks_deferred {
        true => backlog.events + deferred.count,
        false => backlog.events.max(deferred.count),
    };
    backlog.oldest_age_seconds = backlog
        .oldest_age_seconds
        .map(|age| age.max(deferred.oldest_age_seconds.unwrap_or_default()));
    Ok(backlog)
}

/// The last term of `order` numbers the rows, which gives an estimate where they are too many.
async fn count(
    db: &Database,
    rows: &str,
    since: Option<String>,
    order: Option<Vec<String>>,
) -> Result<Backlog> {
    let age = since.map(|since| format!("{} - {since}", db.syntax().now_seconds()));
    let seq = order.as_ref().and_then(|terms| terms.last());
    let order = |way: &str| {
        let terms = order.as_ref().map(|terms| terms.join(&format!(" {way}, ")));
        terms.map(|terms| format!("ORDER BY {terms} {way}")).unwrap_or_default()
    };
    let sql = format!(
        "SELECT count(*) AS counted, max(age) AS oldest, {} - min(place) + 1 AS span
         FROM (SELECT {} AS age, {} AS place FROM {rows} {} LIMIT {MAX_ROWS_COUNTED}) AS unsent",
        seq.map_or("0".to_owned(), |seq| format!(
            "(SELECT {seq} FROM {rows} {} LIMIT 1)",
            order("DESC")
        )),
        age.as_deref().unwrap_or("0"),
        seq.map_or("0", String::as_str),
        order("ASC"),
    );
    let row = db.query_one(db.reading_bytes(&sql)).await?;
    let counted: u64 = row.get("counted")?;
    let is_estimate = counted == MAX_ROWS_COUNTED;
    let span = if is_estimate { row.optional("span")? } else { None };
    let oldest: Option<f64> = if counted == 0 { Some(0.0) } else { row.optional("oldest")? };
    Ok(Backlog {
        events: counted.max(span.unwrap_or(0)),
        is_estimate,
        oldest_age_seconds: age
            .and(oldest)
            .filter(|age| age.is_finite() && *age > -MAX_SKEW_SECONDS)
            .map(|age| age.max(0.0)),
    })
}
