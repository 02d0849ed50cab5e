//! Noticing that the application deletes rows before they are sent.
//!
//! The table then lacks events that only the log had, so it can't stand in for a lost slot.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::Result;
use crate::outbox::reading::OpenOutbox;
use crate::pipeline::RowRef;
use crate::spec::OnSent;
use crate::store::Recorder;

pub(super) struct Deletions {
    recorder: Arc<Recorder>,
    /// An event before this may be a repeat, whose row is gone because it was sent.
    repeats_end: u64,
    is_past_repeats: AtomicBool,
    are_known: AtomicBool,
}

impl Deletions {
    pub(super) fn new(open: &OpenOutbox, recorder: &Arc<Recorder>, repeats_end: u64) -> Self {
        let are_known = open.outbox.recorded.loses_unsent_rows.into();
        Self { recorder: recorder.clone(), repeats_end, is_past_repeats: false.into(), are_known }
    }

    /// Everything before `position` is settled.
    pub(super) fn advance(&self, position: u64) {
        self.is_past_repeats.fetch_or(position >= self.repeats_end, SeqCst);
    }

    /// Takes rows of which some were not there to be settled, before their position is confirmed.
    pub(super) async fn look_among(&self, open: &OpenOutbox, rows: &[RowRef]) -> Result<()> {
        if self.are_known.load(SeqCst) || !self.is_past_repeats.load(SeqCst) {
            return Ok(());
        }
        let OpenOutbox { db, outbox, on_sent, started, .. } = open;
        // They may have been marked already.
        if *on_sent == OnSent::Mark
            && outbox.locate(db, rows, "true", started).await?.len() == rows.len()
        {
            return Ok(());
        }
        let mut layout = outbox.recorded.clone();
        layout.loses_unsent_rows = true;
        let layout = Some(layout.to_json());
        self.recorder
            .update(|record| record.outbox.iter_mut().for_each(|o| o.layout.clone_from(&layout)))
            .await?;
        self.are_known.store(true, SeqCst);
        Ok(())
    }
}
