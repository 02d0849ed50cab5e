//! When to poll next: at once during a backlog, soon after any event, and ever less often when idle.

use std::time::Duration;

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
    pause: Duration,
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
        Ok(Self { backoff, pause: Duration::ZERO, listener })
    }

    pub(super) fn adapt(&mut self, found_rows: bool, found_all: bool) {
        if found_rows {
            self.backoff.reset();
        }
        self.pause = if found_all { self.backoff.next_delay() } else { Duration::ZERO };
    }

    pub(super) async fn wait(&mut self) -> Result<()> {
        if self.pause.is_zero() {
            return Ok(());
        }
        let Some(listener) = &mut self.listener else {
            tokio::time::sleep(self.pause).await;
            return Ok(());
        };
        _ = tokio::time::timeout(self.pause, listener.next()).await;
        listener.keep_up().await
    }
}
