//! An event that a relay keeps trying while other keys go on.

use std::time::Duration;

use postroom_model::Record;
use serde::{Deserialize, Serialize};

use super::{Error, event_id, now_ms};

/// No more than this many are named.
pub(crate) const MAX_STUCK_EVENTS: usize = 10;
pub(crate) const MAX_NAME_CHARS: usize = 200;
const MAX_ANSWER_CHARS: usize = 500;

/// `postroom status --json` prints this, so its fields are kept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StuckEvent {
    /// `None` if it has none.
    pub id: Option<String>,
    pub topic: String,
    /// Bytes that aren't UTF-8 are replaced.
    pub key: Option<String>,
    /// Since the record's timestamp, which for an outbox is when its row was read.
    pub age_seconds: f64,
    /// What the sink last said. `None` if it has said nothing, or is only slow.
    pub answer: Option<String>,
    pub fix: Option<String>,
    /// How many events are known to wait behind it.
    pub waiting: u64,
}

impl StuckEvent {
    pub(crate) fn new(
        record: &Record,
        stuck_for: Duration,
        answer: Option<&Error>,
        waiting: u64,
    ) -> Self {
        let written = record.timestamp_ms.map(|at| now_ms().saturating_sub(at) as f64 / 1000.0);
        let key = record.key.as_deref().map(String::from_utf8_lossy);
        Self {
            id: event_id::of(record).map(|id| format!("{id:.MAX_NAME_CHARS$}")),
            topic: format!("{:.MAX_NAME_CHARS$}", record.topic),
            key: key.map(|key| format!("{key:.MAX_NAME_CHARS$}")),
            age_seconds: written.unwrap_or_default().max(stuck_for.as_secs_f64()),
            answer: answer.map(|error| format!("{:.MAX_ANSWER_CHARS$}", error.message())),
            fix: answer.and_then(Error::fix).map(str::to_owned),
            waiting,
        }
    }

    pub(crate) fn report_gone(first: &Record, count: usize) {
        let id = event_id::of(first).unwrap_or_default();
        tracing::warn!("gave up stuck events whose rows are gone: {count}, from {id:.80} on");
    }
}
