//! Moving a slot on. Each position is recorded before it is confirmed, so a slot that is ahead of the
//! record was moved by someone else.

use std::sync::Arc;
use std::time::{Duration, Instant};

use postroom_pgwal::Lsn;
use tokio::sync::Mutex;

use crate::Result;
use crate::log::batch::SourceCheckpoint;
use crate::log::postgres::link::ReaderHandle;
use crate::store::{Phase, Recorder};

/// A position costs a write, so a busy route passes one on only this often.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct SlotPosition {
    recorder: Arc<Recorder>,
    /// Recorded with each position.
    phase: Phase,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// Settled, but not yet recorded and confirmed.
    unconfirmed: Option<Lsn>,
    tried_at: Option<Instant>,
}

impl SlotPosition {
    pub(crate) fn new(recorder: &Arc<Recorder>, phase: Phase) -> Self {
        Self { recorder: recorder.clone(), phase, progress: Mutex::default() }
    }

    pub(crate) async fn settle(
        &self,
        checkpoint: &SourceCheckpoint,
        reader: &ReaderHandle,
    ) -> Result<()> {
        let mut progress = self.progress.lock().await;
        progress.unconfirmed = progress.unconfirmed.max(checkpoint.lsn.map(Lsn));
        let is_due = checkpoint.has_events
            && progress.tried_at.is_none_or(|at| at.elapsed() >= CONFIRM_INTERVAL);
        drop(progress);
        if is_due || self.recorder.store().is_none() { self.confirm(reader).await } else { Ok(()) }
    }

    /// Passes on what is settled. After an error it can be called again.
    pub(crate) async fn confirm(&self, reader: &ReaderHandle) -> Result<()> {
        let progress = &mut *self.progress.lock().await;
        let Some(position) = progress.unconfirmed else { return Ok(()) };
        let recorded = self.record(position).await;
        progress.tried_at = Some(Instant::now());
        recorded?;
        reader.confirm(position);
        progress.unconfirmed = None;
        Ok(())
    }

    pub(crate) async fn record(&self, position: Lsn) -> Result<()> {
        let set = |slot: &mut crate::store::SlotRecord| {
            (slot.phase, slot.position) = (self.phase, Some(position))
        };
        self.recorder.update(|record| record.slot.iter_mut().for_each(set)).await
    }
}
