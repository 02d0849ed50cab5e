//! Keeps what a capture has to remember in each place that it has: the comment, its store, and memory.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::Capture;
use super::comment::{Note, SlotTrace};
use crate::Result;
use crate::base::threads::lock;
use crate::contract::Trace;
use crate::sql::Database;
use crate::store::{Recorder, SlotRecord};

/// In a record, the note ends with this and the publication's id.
const OF_PUBLICATION: &str = " publication:";

pub(super) fn recorded_publication(slot: &SlotRecord) -> Option<u32> {
    slot.published.as_deref()?.rsplit_once(OF_PUBLICATION)?.1.parse().ok()
}

pub(super) struct Notes {
    pub(super) publication_oid: Option<u32>,
    pub(super) db: Database,
    pub(super) capture: Capture,
    pub(super) recorder: Arc<Recorder>,
    /// What the comment holds. `None` if this role can't write it.
    pub(super) comment: Option<Mutex<(Option<Note>, Option<SlotTrace>)>>,
}

impl Notes {
    pub(super) async fn keep(&self, note: Note) -> Result<()> {
        if let Some(comment) = &self.comment {
            let (written, _) = &mut *comment.lock().await;
            if written.as_ref() != Some(&note) {
                note.write(&self.db, &self.capture).await?;
                *written = Some(note.clone());
            }
        }
        let ending = self.publication_oid.map(|oid| format!("{OF_PUBLICATION}{oid}"));
        let text = note.text() + &ending.unwrap_or_default();
        self.recorder
            .update(|r| r.slot.iter_mut().for_each(|slot| slot.published = Some(text.clone())))
            .await?;
        lock(&self.capture.memory).note = Some(note);
        Ok(())
    }

    /// Brings the trace up to date with the record. `since` is given the one that is written.
    pub(super) async fn trace(&self, since: impl FnOnce(Option<u64>) -> Option<u64>) -> Result<()> {
        let Some(comment) = &self.comment else { return Ok(()) };
        let (_, written) = &mut *comment.lock().await;
        let route = Trace::of(&self.recorder.record().await, self.recorder.store().is_some());
        let trace =
            SlotTrace { route, since: since(written.as_ref().and_then(|trace| trace.since)) };
        if written.as_ref() != Some(&trace) {
            trace.write(&self.db, &self.capture).await?;
            *written = Some(trace);
        }
        Ok(())
    }

    /// Whether they outlast the process.
    pub(super) fn are_lasting(&self) -> bool {
        self.comment.is_some() || self.recorder.store().is_some()
    }
}
