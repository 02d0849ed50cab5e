//! A source's snapshots, as an operator sees and steers them.

use async_trait::async_trait;
use postroom::TableName;
use serde::Serialize;

use super::Outlook;
use crate::{Finding, Result};

/// No names stand for all of the route's tables.
#[async_trait]
pub(crate) trait Snapshots: Send + Sync {
    /// Leaves word for the relay, and returns the tables.
    async fn start(
        &self,
        now: Outlook<'_>,
        names: &[TableName],
        condition: Option<&str>,
    ) -> Result<Vec<String>>;

    /// The same, and returns what is given up.
    async fn cancel(&self, now: Outlook<'_>, names: &[TableName]) -> Result<Vec<SnapshotReport>>;

    /// Those that are not finished.
    async fn list(&self, now: Outlook<'_>, names: &[TableName]) -> Result<Vec<SnapshotReport>>;
}

/// `postroom status --json` prints this, so its fields are kept.
#[derive(Debug, Clone, Serialize)]
pub struct SnapshotReport {
    pub table: String,
    pub state: SnapshotState,
    /// Completes "because …".
    pub reason: String,
    pub condition: Option<String>,
    /// Whether a truncate goes first.
    pub truncates: bool,
    pub rows: u64,
    pub estimated_rows: Option<u64>,
    pub seconds_left: Option<f64>,
    pub problem: Option<String>,
    pub fix: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum SnapshotState {
    /// No relay has taken it up yet.
    Requested,
    Waiting,
    Reading,
    Paused,
    #[strum(to_string = "held up")]
    HeldUp,
}

impl SnapshotReport {
    pub(crate) fn finding(&self) -> Option<Finding> {
        let message =
            format!("the snapshot of \"{}\" is held up: {}", self.table, self.problem.as_ref()?);
        let fix = self
            .fix
            .as_deref()
            .unwrap_or("fix the cause, and it goes on; or `postroom snapshot cancel`");
        Some(Finding::failure(message, fix))
    }
}
