//! The checkpoint of an outbox, polled or tailed, and the batch that it is gathered with.

use serde::{Deserialize, Serialize};

use super::tail::Place;
use crate::outbox::Handle;
use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Entry, StreamId};
use crate::{Error, Result};

/// A stream's batch costs no query, so it is kept small: three of them wait outside the window.
const STREAMED_BATCH_BYTES: usize = BATCH_BYTES / 3;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Receipt {
    /// The rows to mark or delete.
    pub(super) handles: Vec<Handle>,
    /// Rows that stay unsent, because they hold the payload of a parked record.
    pub(super) held: Vec<Handle>,
    /// The transactions that wrote those rows, if they came from the WAL.
    pub(super) xids: Vec<u32>,
    /// The WAL position up to which everything is in this batch or an earlier one.
    pub(super) lsn: Option<u64>,
    /// Whether it is more than progress.
    pub(super) has_events: bool,
    /// Where the last event from the WAL ends, and the latest time at which one was committed.
    pub(super) last_place: Place,
    pub(super) latest_commit_us: i64,
    /// Whether a poll found all the unsent rows that there were.
    pub(super) is_exhaustive: bool,
}

impl Receipt {
    /// Consecutive checkpoints, as one.
    pub(super) fn merge(checkpoints: &[(StreamId, Checkpoint)]) -> Result<Self> {
        let mut all = Self::default();
        for (_, checkpoint) in checkpoints {
            let one: Self = serde_json::from_slice(&checkpoint.0).map_err(unreadable)?;
            all.handles.extend(one.handles);
            all.xids.extend(one.xids);
            all.lsn = all.lsn.max(one.lsn);
            all.held.extend(one.held);
            all.has_events |= one.has_events;
            all.last_place = all.last_place.max(one.last_place);
            all.latest_commit_us = all.latest_commit_us.max(one.latest_commit_us);
            all.is_exhaustive |= one.is_exhaustive;
        }
        Ok(all)
    }
}

#[derive(Default)]
pub(super) struct BatchBuilder {
    entries: Vec<Entry>,
    weight_bytes: usize,
    pub(super) receipt: Receipt,
}

impl BatchBuilder {
    pub(super) fn push(&mut self, entry: Entry, handle: Option<Handle>) {
        self.weight_bytes += entry.weight_bytes();
        let rows =
            if entry.row.is_some() { &mut self.receipt.held } else { &mut self.receipt.handles };
        rows.extend(handle);
        self.receipt.has_events = true;
        self.entries.push(entry);
    }

    /// An event that an earlier run has sent. Its mark may have been lost in a failover since.
    pub(super) fn pass_over(&mut self, entry: &Entry, handle: Option<Handle>) {
        if let Some(handle) = handle.filter(|_| entry.row.is_none()) {
            self.weight_bytes += entry.weight_bytes();
            self.receipt.handles.push(handle);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    pub(super) fn is_full(&self) -> bool {
        self.weight_bytes >= STREAMED_BATCH_BYTES
    }

    pub(super) fn take(&mut self) -> Result<Batch> {
        let Self { entries, receipt, .. } = std::mem::take(self);
        let checkpoint = Checkpoint(serde_json::to_vec(&receipt).map_err(unreadable)?.into());
        Ok(Batch { stream: StreamId::default(), entries, checkpoint })
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::failed(format!("a checkpoint is malformed: {error}"))
}
