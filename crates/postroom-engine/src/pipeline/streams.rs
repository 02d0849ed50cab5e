//! Unsettled batches, stream by stream: which may be settled, and how much they weigh.

use std::collections::{BTreeMap, HashSet};

use tokio::time::Instant;

use super::{Checkpoint, Fingerprint, RECORD_OVERHEAD_BYTES, StreamId};

/// A batch's number, unique across streams and rising in the order of reading.
pub(super) type BatchNumber = u64;

struct Unsettled {
    checkpoint: Checkpoint,
    weight_bytes: usize,
    admitted: Instant,
    records: usize,
    /// Records that are neither durable nor stored.
    unfinished: usize,
    finished: Vec<Fingerprint>,
}

#[derive(Default)]
pub(super) struct Streams {
    batches: BTreeMap<StreamId, BTreeMap<BatchNumber, Unsettled>>,
    revoked: HashSet<StreamId>,
    next_number: BatchNumber,
    held_bytes: usize,
    /// Weight stays counted until the source has taken the settlement, so that a slow settlement
    /// holds back reading.
    settling_bytes: usize,
    settling: Vec<Fingerprint>,
}

impl Streams {
    pub(super) fn add(
        &mut self,
        stream: StreamId,
        checkpoint: Checkpoint,
        records: usize,
        records_weight_bytes: usize,
        admitted: Instant,
    ) -> BatchNumber {
        let weight_bytes = records_weight_bytes + checkpoint.0.len() + RECORD_OVERHEAD_BYTES;
        self.held_bytes += weight_bytes;
        self.next_number += 1;
        let (unfinished, finished) = (records, Vec::new());
        let batch = Unsettled { checkpoint, weight_bytes, admitted, records, unfinished, finished };
        self.batches.entry(stream).or_default().insert(self.next_number, batch);
        self.next_number
    }

    pub(super) fn record_finished(
        &mut self,
        stream: StreamId,
        batch: BatchNumber,
        fingerprint: Option<Fingerprint>,
    ) {
        if let Some(batch) = self.batches.get_mut(&stream).and_then(|all| all.get_mut(&batch)) {
            batch.unfinished -= 1;
            batch.finished.extend(fingerprint);
        }
    }

    /// The records that are durable or parked, and that the source would still hand out again.
    pub(super) fn finished_records(&self) -> impl Iterator<Item = Fingerprint> {
        let batches = self.batches.values().flat_map(BTreeMap::values);
        batches.flat_map(|batch| &batch.finished).chain(&self.settling).copied()
    }

    /// Whether any record is durable or stored, and waits for others to be settled.
    pub(super) fn has_finished_records(&self) -> bool {
        self.batches
            .values()
            .flat_map(BTreeMap::values)
            .any(|batch| batch.unfinished < batch.records)
    }

    /// When the oldest batch that isn't finished was admitted.
    pub(super) fn oldest_unfinished(&self) -> Option<Instant> {
        let firsts =
            self.batches.values().filter_map(|all| all.values().find(|it| it.unfinished > 0));
        firsts.map(|batch| batch.admitted).min()
    }

    /// Takes each stream's finished batches, up to its first unfinished one.
    pub(super) fn begin_settlement(&mut self) -> Vec<(StreamId, Checkpoint)> {
        let mut finished = Vec::new();
        for (stream, batches) in &mut self.batches {
            while let Some(first) = batches.first_entry().filter(|b| b.get().unfinished == 0) {
                let batch = first.remove();
                self.settling_bytes += batch.weight_bytes;
                self.settling.extend(batch.finished);
                finished.push((*stream, batch.checkpoint));
            }
        }
        finished
    }

    pub(super) fn end_settlement(&mut self) {
        self.held_bytes -= std::mem::take(&mut self.settling_bytes);
        self.settling.clear();
    }

    pub(super) fn revoke(&mut self, stream: StreamId) {
        self.revoked.insert(stream);
        let dropped = self.batches.remove(&stream).unwrap_or_default();
        self.held_bytes -= dropped.values().map(|batch| batch.weight_bytes).sum::<usize>();
    }

    pub(super) fn knows(&self, stream: StreamId) -> bool {
        self.batches.contains_key(&stream) || self.is_revoked(stream)
    }

    pub(super) fn is_revoked(&self, stream: StreamId) -> bool {
        self.revoked.contains(&stream)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }
}
