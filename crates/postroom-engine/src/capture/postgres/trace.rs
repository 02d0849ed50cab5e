//! Keeps the route's trace in its publication's comment up to date.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::Capture;
use super::comment::SlotTrace;
use super::survey::Survey;
use crate::Result;
use crate::contract::Trace;
use crate::sql::Database;
use crate::store::Recorder;

pub(super) struct Tracer {
    db: Database,
    capture: Capture,
    pub(super) recorder: Arc<Recorder>,
    /// What the comment holds. `None` if this role can't write it.
    written: Option<Mutex<Option<SlotTrace>>>,
}

impl Tracer {
    pub(super) fn new(
        db: &Database,
        capture: &Capture,
        recorder: &Arc<Recorder>,
        survey: &Survey,
        found: Option<SlotTrace>,
    ) -> Self {
        let is_writable = survey.writable_comment().is_some() && !capture.is_temporary();
        let written = is_writable.then(|| found.into());
        Self { db: db.clone(), capture: capture.clone(), recorder: recorder.clone(), written }
    }

    /// `since` is given the one that is written.
    pub(super) async fn update(
        &self,
        since: impl FnOnce(Option<u64>) -> Option<u64>,
    ) -> Result<()> {
        let Some(written) = &self.written else { return Ok(()) };
        let written = &mut *written.lock().await;
        let route = Trace::of(&self.recorder.record().await, self.recorder.store().is_some());
        let trace =
            SlotTrace { route, since: since(written.as_ref().and_then(|trace| trace.since)) };
        if written.as_ref() != Some(&trace) {
            trace.write(&self.db, &self.capture).await?;
            *written = Some(trace);
        }
        Ok(())
    }
}
