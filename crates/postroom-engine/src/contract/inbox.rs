//! What is known of the events that an inbox stores for the application's workers. No I/O.

use std::time::Duration;

use serde::Serialize;

use crate::Finding;
use crate::base::format_seconds;

/// How the application's workers keep up.
#[derive(Debug, Clone, Default, Serialize)]
pub struct InboxHealth {
    pub unprocessed: u64,
    /// Whether there were too many to count, so that there are at least that many.
    pub is_estimate: bool,
    pub oldest: Option<InboxEvent>,
    /// How many of the unprocessed events a worker has failed.
    pub failing: u64,
    /// The oldest few of those.
    pub failing_events: Vec<InboxEvent>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct InboxEvent {
    pub consumer: String,
    /// The column `event_id`, which is unique for the consumer.
    pub id: String,
    pub seq: i64,
    pub topic: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub state: InboxEventState,
    /// Since it was stored.
    pub age_seconds: Option<f64>,
    /// How often a worker has failed it.
    pub attempts: u64,
    /// Until a failing event may be taken again; zero if it may now.
    pub retry_in_seconds: Option<f64>,
    /// In a list, only its beginning.
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum InboxEventState {
    /// For a worker, or for an earlier event of its key. A worker may have taken it.
    Waiting,
    Failing,
    Processed,
    /// An operator gave it up.
    Skipped,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct InboxRecord {
    #[serde(flatten)]
    pub event: InboxEvent,
    pub headers: serde_json::Value,
    pub payload: Option<String>,
    /// A payload that isn't text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_b64: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum InboxSelection {
    /// As [`InboxEvent::id`] gives them.
    Ids(Vec<String>),
    /// The unprocessed events with this key, in any topic.
    Key(String),
    /// Every unprocessed event.
    All,
}

/// Which of the selected events to list. They come oldest first.
#[derive(Debug, Clone, Copy)]
pub struct InboxPage {
    pub only_failing: bool,
    /// The [`InboxEvent::seq`] with which the page before ended.
    pub after_seq: Option<i64>,
    pub limit: u32,
}

impl InboxPage {
    pub fn first(limit: u32) -> Self {
        Self { only_failing: false, after_seq: None, limit }
    }
}

const FIX_FAILING: &str = "see `postroom inbox list --failing`; fix the cause and `postroom inbox \
                           retry`, or `postroom inbox skip`";

impl InboxHealth {
    /// Zero with no unprocessed event.
    pub fn oldest_age_seconds(&self) -> Option<f64> {
        self.oldest.as_ref().map_or(Some(0.0), |event| event.age_seconds)
    }

    pub(super) fn late(&self, max_age: Duration) -> Option<Finding> {
        let oldest = self.oldest.as_ref()?;
        let age = oldest.age_seconds.filter(|age| *age > max_age.as_secs_f64())?;
        let (id, age) = (&oldest.id, format_seconds(age));
        let fix = match oldest.state {
            InboxEventState::Failing => FIX_FAILING,
            _ => "check that the application's workers run, and keep up; see `postroom inbox list`",
        };
        Some(Finding::failure(format!("event {id} has waited in the inbox for {age}"), fix))
    }

    /// Only a warning, since the next attempt may succeed. One that goes on failing becomes late.
    pub(super) fn failures(&self) -> Option<Finding> {
        let InboxEvent { id, last_error, .. } = self.failing_events.first()?;
        let events = match self.failing {
            1 => format!("event {id}"),
            count => format!("{count} events, the oldest of which is {id}"),
        };
        let error = last_error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        Some(Finding::warning(format!("the inbox's workers fail on {events}{error}"), FIX_FAILING))
    }
}
