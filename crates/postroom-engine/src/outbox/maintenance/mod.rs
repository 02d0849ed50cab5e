//! Cleanup of an outbox: its partitions, and its sent rows. It keeps nothing from one pass to the next.

pub(crate) mod partitions;
mod purge;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::partitions::Partitions;
use self::purge::Purge;
use super::reading::OpenOutbox;
use super::tail::delivered::IdleSlot;
use super::{Outbox, OutboxSpec};
use crate::Result;
use crate::contract::Maintenance;
use crate::spec::Retention;

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Fails if the route asks for a retention that its table can't have.
pub(super) fn require_possible(spec: &OutboxSpec, outbox: &Outbox) -> Result<()> {
    spec.retention.and_then(Retention::age).map_or(Ok(()), |_| Purge::require_possible(outbox))
}

/// How long a route retains its sent rows. `None` is for ever. Only the owner of a table that `init`
/// made `has_default`.
///
/// A run without the setting never deletes what the last run with it would have kept.
pub(super) fn retention(
    spec: &OutboxSpec,
    has_default: bool,
    last: Option<Retention>,
) -> Option<Duration> {
    match spec.retention {
        Some(retention) => retention.age(),
        None if has_default => {
            last.map_or(Some(DEFAULT_RETENTION), |last| Some(last.age()?.max(DEFAULT_RETENTION)))
        }
        None => None,
    }
}

pub(super) struct Cleanup {
    open: Arc<OpenOutbox>,
    key: String,
    retention: Option<Duration>,
}

impl Cleanup {
    pub(super) fn new(open: &Arc<OpenOutbox>, key: &str, retention: Option<Duration>) -> Self {
        Self { open: open.clone(), key: key.to_owned(), retention }
    }

    /// The age past which rows may be deleted now.
    async fn allowed_age(&self) -> Result<Option<Duration>> {
        let (Some(age), OpenOutbox { state, outbox, .. }) = (self.retention, &*self.open) else {
            return Ok(None);
        };
        let readers = state.readers_of(outbox.table.name.name()).await?;
        let Some(own) = readers.iter().find(|reader| reader.key == self.key) else {
            return Ok(None);
        };
        // Another lane's relay may have been told to keep rows longer since this one began.
        let recorded = own.outbox.as_ref().and_then(|outbox| outbox.retention);
        let Some(age) = recorded.map_or(Some(age), |told| Some(told.age()?.max(age))) else {
            return Ok(None);
        };
        Ok(purge::is_allowed(&self.key, own.is_owner(), &readers)?.then_some(age))
    }
}

#[async_trait]
impl Maintenance for Cleanup {
    fn name(&self) -> &'static str {
        "cleanup of the outbox"
    }

    fn retention(&self) -> Option<Duration> {
        self.retention
    }

    async fn pass(&self, is_last: bool) -> Result<()> {
        let (open, key) = (&*self.open, &*self.key);
        let partitions = Partitions::find(&open.db, &open.outbox).await?;
        // The purge is what keeps a table in bounds while its partitions can't be seen to.
        let created = match &partitions {
            Some(partitions) => partitions.create_ahead().await,
            None => Ok(()),
        };
        let Some(age) = self.allowed_age().await? else { return created };
        let dropped = match &partitions {
            Some(partitions) => partitions.drop_expired(&open.state, age).await,
            None => Ok(()),
        };
        let idle_slot = if is_last { IdleSlot::LookInto } else { IdleSlot::WaitFor };
        let purged =
            Purge { open, key, age, is_partitioned: partitions.is_some(), idle_slot }.pass().await;
        created.and(dropped).and(purged)
    }
}
