//! Rows that were listed in the order in which to send them, and are loaded a batch at a time.

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;

use super::{Handle, MAX_ROWS_PER_SETTLEMENT, Outbox, OutboxRow};
use crate::Result;
use crate::pipeline::BATCH_BYTES;
use crate::sql::{Database, Fields};

const FIRST_BATCH_ROWS: usize = 64;

pub(super) struct RowQueue {
    handles: VecDeque<Handle>,
    batch_rows: usize,
}

impl RowQueue {
    pub(super) fn new(handles: impl IntoIterator<Item = Handle>) -> Self {
        Self { handles: handles.into_iter().collect(), batch_rows: FIRST_BATCH_ROWS }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.handles.is_empty()
    }

    /// The next few, less those that are gone or no longer meet `condition`.
    pub(super) async fn load(
        &mut self,
        db: &Database,
        outbox: &Outbox,
        condition: &str,
    ) -> Result<Vec<OutboxRow>> {
        while !self.is_empty() {
            let count = self.batch_rows.min(self.handles.len());
            let among = outbox.is_among(self.handles.range(..count))?;
            let select = outbox.select(&format!("{among} AND {condition}"), None);
            let (mut rows, mut size_bytes, mut is_cut) = (Vec::new(), 0, false);
            let mut take = |row: Fields| {
                is_cut = count > 1 && size_bytes >= 2 * BATCH_BYTES;
                size_bytes += row.size_bytes();
                rows.push(row);
                if is_cut { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            };
            db.scan(db.reading_bytes(&select), &mut take).await?;
            // They come in another order than the list's, so a part of them is of no use.
            if is_cut {
                self.batch_rows = (rows.len() / 2).max(1);
                continue;
            }
            if size_bytes < BATCH_BYTES / 4 {
                self.batch_rows = (self.batch_rows * 2).min(MAX_ROWS_PER_SETTLEMENT / 2);
            }
            let places: HashMap<_, _> = self.handles.drain(..count).zip(0..).collect();
            let read = rows.into_iter().map(|row| outbox.read_selected(row.into_values()));
            let mut rows = read.collect::<Result<Vec<_>>>()?;
            rows.sort_by_key(|row| row.row.as_ref().and_then(|row| places.get(&row.0)));
            return Ok(rows);
        }
        Ok(Vec::new())
    }
}
