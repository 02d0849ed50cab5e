//! Notices, while the pipeline is busy or blocked, that the session should end.
//!
//! This matters most while the sink is down. The WAL reader then reads nothing, and a server that is
//! shutting down waits for it to confirm everything. The server ends ordinary connections first, so
//! the watchdog fails, and the session disconnects.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::tail::publication;
use crate::state::{RouteState, Routes};
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_secs(1);
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// The last write of a session must not hold up a stop.
const NOTE_TIME_LIMIT: Duration = Duration::from_secs(2);

pub(super) struct Watchdog<'a> {
    db: Database,
    outbox: &'a Outbox,
    state: &'a RouteState,
    delivered: &'a AtomicU64,
    has_noted_delivery: bool,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(
        db: &Database,
        outbox: &'a Outbox,
        state: &'a RouteState,
        delivered: &'a AtomicU64,
    ) -> Self {
        let db = db.with_time_limit(TIME_LIMIT);
        Self { db, outbox, state, delivered, has_noted_delivery: state.delivered }
    }

    pub(super) async fn run(&mut self) -> Error {
        loop {
            tokio::time::sleep(INTERVAL).await;
            if let Err(error) = self.check().await {
                return error;
            }
        }
    }

    async fn check(&mut self) -> Result<()> {
        let state = self.state;
        let recorded = Routes::new(&self.db, &self.outbox.table.name).all().await?;
        let is_unchanged = |now: &RouteState| {
            (&now.name, &now.destination, now.on_sent)
                == (&state.name, &state.destination, state.on_sent)
                && now.slot.is_some() == state.slot.is_some()
        };
        if !recorded.iter().any(is_unchanged) {
            return Err(Error::failed(format!(
                "another relay has changed or taken over route \"{}\"",
                state.name
            ))
            .with_help("run each route with the same settings everywhere"));
        }
        if let Some(slot) = &state.slot
            && publication::inspect(&self.db, self.outbox).await?.as_ref() != Some(&slot.published)
        {
            return Err(Error::outage("the table or its publication was changed"));
        }
        self.note_delivery().await
    }

    /// Fixes the route's destination, once something has reached it.
    pub(super) async fn note_delivery(&mut self) -> Result<()> {
        if !self.has_noted_delivery && self.delivered.load(Relaxed) > 0 {
            let routes =
                Routes::new(&self.db.with_time_limit(NOTE_TIME_LIMIT), &self.outbox.table.name);
            routes.note_delivery(&self.state.name).await?;
            self.has_noted_delivery = true;
        }
        Ok(())
    }
}
