//! Looking beneath the floor a slice at a time, while the rows of parked events make that slow.

use tokio::time::Instant;

use crate::Result;
use crate::outbox::reading::OpenOutbox;

const SLICE_ROWS: usize = 200;
/// Slices get one part in this many of the time.
const TIME_SHARE: u32 = 50;

pub(super) struct Sweep {
    reached: Option<i64>,
    next_slice: Instant,
}

impl Sweep {
    pub(super) fn new() -> Self {
        Self { reached: None, next_slice: Instant::now() }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next_slice
    }

    /// Whether the next slice of the rows up to `height` has one that isn't parked and meets `is_missed`.
    pub(super) async fn finds_row(
        &mut self,
        OpenOutbox { db, outbox, rows, .. }: &OpenOutbox,
        (seq, height): (&str, i64),
        is_missed: &str,
    ) -> Result<bool> {
        let (began, mut handles) = (Instant::now(), Vec::new());
        let sql = format!(
            "{}SELECT {} AS postroom_handle, {seq} AS postroom_place FROM {}
             WHERE {} AND {} AND {seq} BETWEEN {} AND {height} ORDER BY {} LIMIT {SLICE_ROWS}",
            outbox.sql().before_polling(),
            outbox.handle_sql(outbox.handle_column()?),
            outbox.quoted_name(),
            outbox.to_send_sql(),
            outbox.is_untimed_sql(),
            self.reached.map_or(i64::MIN + 1, |reached| reached.saturating_add(1)),
            outbox.untimed_order_sql(),
        );
        for row in db.query(db.reading_bytes(&sql)).await? {
            handles.push(outbox.require_handle(row.optional::<String>("postroom_handle")?)?);
            self.reached = Some(row.get("postroom_place")?);
        }
        self.reached.take_if(|_| handles.len() < SLICE_ROWS);
        let mut is_found = false;
        if !handles.is_empty() {
            let (among, unparked) = (
                outbox.is_among(handles.iter())?,
                rows.and_is_not_parked_among_sql(&handles).await?,
            );
            let condition =
                format!("{among} AND ({}) IS TRUE AND {is_missed}{unparked}", outbox.to_send_sql());
            is_found = outbox.has_rows(db, &condition).await?;
        }
        self.next_slice = Instant::now() + began.elapsed() * TIME_SHARE;
        Ok(is_found)
    }
}
