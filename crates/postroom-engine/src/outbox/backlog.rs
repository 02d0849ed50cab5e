//! The outbox's unsent rows: how many, and how old.

use super::origin::View;
use crate::Result;
use crate::contract::Backlog;

/// A time that is further in the future was written in another zone than was assumed.
const MAX_SKEW_SECONDS: f64 = 60.0;
/// Counting further would load a database that is in trouble already.
const MAX_ROWS_COUNTED: u64 = 100_000;

/// Rows whose events are parked don't count.
pub(super) async fn measure(View { db, outbox, rows, .. }: &View<'_>) -> Result<Backlog> {
    let (unsent, layout) = (
        format!("{} WHERE {}", outbox.quoted_name(), rows.is_waiting_sql().await?),
        &outbox.layout,
    );
    let age = layout.created_at.as_ref().and_then(|column| db.syntax().age_seconds(column));
    let seq = layout.seq.as_ref().map(|seq| outbox.quote(seq));
    // In the poll's order, so that the poll's index serves.
    let order = seq.as_ref().map(|seq| format!("ORDER BY {seq}")).unwrap_or_default();
    let sql = format!(
        "SELECT count(*) AS counted, max(age) AS oldest, {} - min(place) + 1 AS span
         FROM (SELECT {} AS age, {} AS place FROM {unsent} {order} LIMIT {MAX_ROWS_COUNTED}) AS unsent",
        seq.as_ref().map_or("0".to_owned(), |seq| format!("(SELECT {seq} FROM {unsent} {order} DESC LIMIT 1)")),
        age.as_deref().unwrap_or("0"),
        seq.as_deref().unwrap_or("0"),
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
            .filter(|age| *age > -MAX_SKEW_SECONDS)
            .map(|age| age.max(0.0)),
    })
}
