//! The checkpoint of a source that reads a database, and the batch that it is gathered with.

use serde::{Deserialize, Serialize};

use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Entry, RowRef, SourceRow, StreamId};
use crate::{Error, Result};

/// A stream's batch costs no query, so it is kept small: three of them wait outside the window.
const STREAMED_BATCH_BYTES: usize = BATCH_BYTES / 3;

/// A place in the stream: after every transaction that commits before `commit_lsn`, and after this
/// many events of the one that commits there. The positions of single changes are of no use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) commit_lsn: u64,
    pub(crate) ordinal: u64,
}

impl Place {
    pub(crate) fn at(postroom_pgwal::Lsn(commit_lsn): postroom_pgwal::Lsn) -> Self {
        Self { commit_lsn, ordinal: 0 }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SourceCheckpoint {
    /// The rows to mark or delete, unless their events are parked.
    pub(crate) rows: Vec<RowRef>,
    /// The WAL position up to which everything is in this batch or an earlier one.
    pub(crate) lsn: Option<u64>,
    /// Whether it is more than progress.
    pub(crate) has_events: bool,
    /// Where the last event from the WAL ends, and the latest time at which one was committed.
    pub(crate) last_place: Place,
    pub(crate) latest_commit_us: i64,
    /// Whether a look at the table found all the unsent rows that there were.
    pub(crate) is_exhaustive: bool,
    /// How far snapshots have got with this batch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) snapshots: Vec<super::chunks::Mark>,
}

impl SourceCheckpoint {
    /// Consecutive checkpoints, as one.
    pub(crate) fn merge(checkpoints: &[(StreamId, Checkpoint)]) -> Result<Self> {
        let mut all = Self::default();
        for (_, checkpoint) in checkpoints {
            let one: Self = serde_json::from_slice(&checkpoint.0).map_err(unreadable)?;
            all.rows.extend(one.rows);
            all.lsn = all.lsn.max(one.lsn);
            all.snapshots.extend(one.snapshots);
            all.has_events |= one.has_events;
            all.last_place = all.last_place.max(one.last_place);
            all.latest_commit_us = all.latest_commit_us.max(one.latest_commit_us);
            all.is_exhaustive |= one.is_exhaustive;
        }
        Ok(all)
    }
}

#[derive(Default)]
pub(crate) struct BatchBuilder {
    entries: Vec<Entry>,
    weight_bytes: usize,

    pub(crate) checkpoint: SourceCheckpoint,
}

impl BatchBuilder {
    /// `row` is to be settled, and stays unsent instead if the record is parked.
    pub(crate) fn push(&mut self, mut entry: Entry, row: Option<RowRef>) {
        if let (None, Some(row)) = (&entry.row, &row) {
            entry.row = Some(SourceRow { row: row.clone(), holds_payload: false });
        }
        self.weight_bytes += entry.weight_bytes();
        self.checkpoint.rows.extend(row);
        self.checkpoint.has_events = true;
        self.entries.push(entry);
    }

    /// An event that an earlier run has sent. Its mark may have been lost in a failover since.
    pub(crate) fn pass_over(&mut self, entry: &Entry, row: Option<RowRef>) {
        if let Some(row) = row {
            self.weight_bytes += entry.weight_bytes();
            self.checkpoint.rows.push(row);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    pub(crate) fn is_full(&self) -> bool {
        self.weight_bytes >= STREAMED_BATCH_BYTES
    }

    pub(crate) fn take(&mut self) -> Result<Batch> {
        let Self { entries, checkpoint, .. } = std::mem::take(self);
        let checkpoint = Checkpoint(serde_json::to_vec(&checkpoint).map_err(unreadable)?.into());
        Ok(Batch { stream: StreamId::default(), entries, checkpoint })
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::failed(format!("a checkpoint is malformed: {error}"))
}
