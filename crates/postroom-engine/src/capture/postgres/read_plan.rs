//! What a capture's reader is to read in one session.

use postroom_debezium::SnapshotMode;
use postroom_pgwal::{Lsn, Plugin};

use super::Capture;
use super::ledger::Snapshot;
use super::survey::Candidate;

#[derive(Clone)]
pub(super) struct ReadPlan {
    pub(super) plugin: Plugin,
    /// A temporary slot gets a name of its own, beside this.
    pub(super) slot: String,
    /// `None` if the slot is to be created.
    pub(super) confirmed: Option<Lsn>,
    /// Whether the first snapshot is still to be settled.
    pub(super) is_provisional: bool,
    /// The tables to read at once. The session ends after them.
    pub(super) snapshot: Option<Vec<(Candidate, Snapshot)>>,
    /// Where a bounded run ends.
    pub(super) end: Option<Lsn>,
}

impl ReadPlan {
    /// Whether pending snapshots are read as of one moment, with the stream waiting.
    pub(super) fn reads_at_once(&self, capture: &Capture) -> bool {
        self.is_provisional
            || capture.is_snapshot_only()
            || capture.snapshot_mode == SnapshotMode::Always && !capture.has_repeated()
    }

    pub(super) fn needs_publication(&self, capture: &Capture) -> bool {
        self.plugin != Plugin::Decoderbufs && !capture.is_snapshot_only()
    }
}
