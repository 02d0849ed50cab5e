//! What a capture's reader is to read in one session.

use postroom_pgwal::{Lsn, Plugin};

use super::Capture;
use super::comment::Note;
use super::survey::{Candidate, Survey};

#[derive(Clone)]
pub(super) struct ReadPlan {
    pub(super) plugin: Plugin,
    /// A temporary slot gets a name of its own, beside this.
    pub(super) slot: String,
    /// `None` if the slot is to be created.
    pub(super) confirmed: Option<Lsn>,
    pub(super) enables_failover: bool,
    /// Whether the first snapshot is still to be settled.
    pub(super) is_provisional: bool,
    pub(super) survey: Survey,
    /// The tables to read. The session ends after them.
    pub(super) snapshot: Option<Vec<Candidate>>,
    /// Where a bounded run ends.
    pub(super) end: Option<Lsn>,
}

impl ReadPlan {
    /// What the slot follows, while these tables' snapshots are pending.
    pub(super) fn note(&self, capture: &Capture, pending: &[Candidate]) -> Note {
        let published = self.survey.captured.iter().filter(|table| table.is_published);
        let mut note = Note {
            filters: capture.filters.clone().filter(|_| pending.is_empty()),
            tables: published.map(Candidate::token).collect(),
        };
        pending.iter().for_each(|table| _ = note.tables.remove(&table.token()));
        note
    }
}
