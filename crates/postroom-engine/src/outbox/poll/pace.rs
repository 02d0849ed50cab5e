//! When to poll next: at once during a backlog, soon after any event, and ever less often when idle.

use std::time::Duration;

use sqlx::postgres::PgListener;

use crate::base::retry::Backoff;
use crate::log::postgres::names;
use crate::outbox::Outbox;
use crate::outbox::OutboxSpec;
use crate::sql::{Database, Pool, postgres};
use crate::{Error, Result};

/// Lets a busy outbox gather some rows, so that the database isn't asked for each one.
const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
const USUAL_LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Pace {
    backoff: Backoff,
    pause: Duration,
    /// Notifications only shorten a pause, so a lost one costs time and nothing else.
    listener: Option<PgListener>,
}

impl Pace {
    pub(super) async fn new(db: &Database, outbox: &Outbox, spec: &OutboxSpec) -> Result<Self> {
        let mut listener = None;
        if let (Pool::Postgres(pool), true) = (db.pool(), spec.notify) {
            let listener =
                listener.insert(PgListener::connect_with(pool).await.map_err(postgres::explain)?);
            listener
                .listen(&names::of_table(&outbox.table.name))
                .await
                .map_err(postgres::explain)?;
        }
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
        // One poll answers every notification so far, so all that have arrived are taken.
        let mut patience = self.pause;
        let latest = tokio::time::Instant::now() + patience;
        while let Ok(notification) = tokio::time::timeout(patience, listener.try_recv()).await {
            let lost = || Error::outage("the connection that listens for NOTIFY was lost");
            notification.map_err(postgres::explain)?.ok_or_else(lost)?;
            patience = Duration::ZERO;
            if tokio::time::Instant::now() >= latest {
                break;
            }
        }
        Ok(())
    }
}
