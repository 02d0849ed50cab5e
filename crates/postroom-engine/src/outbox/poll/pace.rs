//! When to poll next: at once during a backlog, soon after any event, and ever less often when idle.

use std::time::Duration;

use tokio::time::Instant;

use crate::Result;
use crate::base::retry::Backoff;
use crate::log::postgres::names;
use crate::outbox::Outbox;
use crate::outbox::OutboxSpec;
use crate::sql::{Database, Subscription};

/// Lets a busy outbox gather some rows, so that the database isn't asked for each one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const USUAL_LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Pace {
    backoff: Backoff,
    /// `None` during a backlog.
    next_poll: Option<Instant>,
    /// Notifications only shorten a pause, so a lost one costs time and nothing else.
    listener: Option<Subscription>,
}

impl Pace {
    pub(super) async fn new(db: &Database, outbox: &Outbox, spec: &OutboxSpec) -> Result<Self> {
        let listener = match spec.notify {
            true => db.listen(&names::of_table(&outbox.table.name)).await?,
            false => None,
        };
        let backoff =
            Backoff::new(SHORTEST_PAUSE, spec.poll_interval.unwrap_or(USUAL_LONGEST_PAUSE));
        Ok(Self { backoff, next_poll: None, listener })
    }

    pub(super) fn adapt(&mut self, found_rows: bool, found_all: bool) {
        if found_rows {
            self.backoff.reset();
        }
        self.next_poll = found_all.then(|| Instant::now() + self.backoff.next_delay());
    }

    pub(super) async fn wait(&mut self) -> Result<()> {
        let Some(next_poll) = self.next_poll else { return Ok(()) };
        let Some(listener) = &mut self.listener else {
            tokio::time::sleep_until(next_poll).await;
            return Ok(());
        };
        _ = tokio::time::timeout_at(next_poll, listener.next()).await;
        listener.keep_up().await
    }
}
