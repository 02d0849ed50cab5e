//! Keeps a route's record and its running relay in step, however busy or blocked the pipeline is.

use std::time::Duration;

use super::{Run, destination};
use crate::pipeline::Source;
use crate::store::{Recorder, RouteRecord, Store};
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(800);

pub(super) struct Watchdog<'a> {
    pub(super) run: &'a Run<'a>,
    pub(super) recorder: &'a Recorder,
    pub(super) is_store_in_destination: bool,
}

impl Watchdog<'_> {
    pub(super) async fn run(&self, source: &dyn Source) -> Error {
        // Nothing that such a source does depends on its store being there at this moment.
        let waits_out_outages = self.run.route.origin.traits().shares_itself;
        let mut has_noted_delivery = false;
        loop {
            tokio::time::sleep(INTERVAL).await;
            let look = async {
                self.require_unchanged().await?;
                source.tick().await?;
                self.note_layout().await?;
                has_noted_delivery = has_noted_delivery || self.note_delivery().await?;
                Ok::<_, Error>(())
            };
            match look.await {
                Err(error) if error.is_conflict() => {}
                Err(error) if error.is_outage() && waits_out_outages => {
                    // Only a new session looks for the primary.
                    let tables = self.recorder.store().and_then(Store::tables);
                    if let Some(tables) = tables
                        && tables.db().may_have_moved().await
                    {
                        return error;
                    }
                }
                Err(error) => return error,
                Ok(()) => {}
            }
        }
    }

    async fn require_unchanged(&self) -> Result<()> {
        let Some(tables) = self.recorder.store().and_then(Store::tables) else { return Ok(()) };
        let (own, to) = (self.recorder.record().await, self.run.destination);
        let on_sent = |record: &RouteRecord| record.outbox.as_ref().map(|outbox| outbox.on_sent);
        if let Some(now) = tables.record(&own.key).await?
            && on_sent(&now) == on_sent(&own)
            && now.pattern == own.pattern
            && destination::is_same(&now.destination, to, self.is_store_in_destination).await
        {
            return Ok(());
        }
        Err(Error::failed(format!(
            "another relay has changed or taken over route \"{}\"",
            self.run.route.spec.name
        ))
        .with_fix("run each route with the same settings everywhere"))
    }

    async fn note_layout(&self) -> Result<()> {
        let Some(layout) = self.run.destination.learnt_layout() else { return Ok(()) };
        self.recorder.update(|record| record.destination.layout = Some(layout)).await
    }

    /// Fixes the route's destination, once something has reached it. Returns whether anything has.
    pub(super) async fn note_delivery(&self) -> Result<bool> {
        if self.run.monitor.delivered() == 0 {
            return Ok(false);
        }
        self.recorder.update(|record| record.destination.delivered = true).await?;
        self.note_layout().await?;
        if self.recorder.store().is_some() && self.recorder.record().await.destination.id.is_none()
        {
            let id = self.run.destination.identity().await;
            self.recorder.update(|record| record.destination.id = id).await?;
        }
        Ok(true)
    }
}
