//! Notices, while the pipeline is busy or blocked, that the route or its table has been changed.

use std::time::Duration;

use crate::db::Database;
use crate::outbox::Outbox;
use crate::pipeline::Source;
use crate::source::tail::publication;
use crate::state::{RouteState, Routes};
use crate::status::Monitor;
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(800);

pub(super) struct Watchdog<'a> {
    pub(super) db: &'a Database,
    pub(super) outbox: &'a Outbox,
    pub(super) routes: &'a Routes,
    pub(super) state: &'a RouteState,
    pub(super) monitor: &'a Monitor,
    pub(super) has_noted_delivery: bool,
}

impl Watchdog<'_> {
    pub(super) async fn run(&mut self, source: &dyn Source) -> Error {
        loop {
            tokio::time::sleep(INTERVAL).await;
            match self.check(source).await {
                Err(error) if !error.is_conflict() => return error,
                _ => {}
            }
        }
    }

    async fn check(&mut self, source: &dyn Source) -> Result<()> {
        let state = self.state;
        let is_unchanged = |now: &RouteState| {
            (&now.name, &now.destination, now.on_sent)
                == (&state.name, &state.destination, state.on_sent)
        };
        if !self.routes.all().await?.iter().any(is_unchanged) {
            return Err(Error::failed(format!(
                "another relay has changed or taken over route \"{}\"",
                state.name
            ))
            .with_help("run each route with the same settings everywhere"));
        }
        // The next session finds out what the change means.
        if let Some(slot) = &state.slot {
            match publication::inspect(self.db, self.outbox).await {
                Ok(Some(published)) if published == slot.published => {}
                Err(error) if error.is_outage() => return Err(error),
                _ => return Err(Error::outage("the table or its publication was changed")),
            }
        }
        source.tend().await?;
        self.note_delivery().await
    }

    /// Fixes the route's destination, once something has reached it.
    pub(super) async fn note_delivery(&mut self) -> Result<()> {
        if !self.has_noted_delivery && self.monitor.delivered() > 0 {
            self.routes.note_delivery(&self.state.name).await?;
            self.has_noted_delivery = true;
        }
        Ok(())
    }
}
