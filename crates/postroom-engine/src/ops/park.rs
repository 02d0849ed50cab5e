//! `postroom parked add`: having the relay stop trying an event, and park it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Admin;
use crate::route::FoundState;
use crate::spec::OnReject;
use crate::sql::search::EventState;
use crate::store::ParkedTable;
use crate::{Error, Result};

/// A running relay takes about a second, unless the sink has the event and is slow to answer.
const PATIENCE: Duration = Duration::from_secs(6);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Parked {
    Done,
    /// The request stands until a relay comes to the event.
    Requested,
}

impl Admin {
    /// Fails unless the event is known to be undelivered, or if it is delivered after all.
    pub async fn park(&self, id: &str) -> Result<Parked> {
        if self.route.spec.on_reject == OnReject::Stop {
            return Err(Error::config("a route with --on-reject stop can have no parked events")
                .with_fix(
                    "correct or delete the event's row, or run the route with --on-reject park",
                ));
        }
        let state = self.state().await?;
        let Some(tables) = state.tables().filter(|tables| tables.exist()) else {
            return Err(Error::failed("the route has no state tables to park an event in")
                .with_fix("run it with --state, which names a database for them"));
        };
        let (key, name) = (&self.route.spec.key, self.route_name());
        let (parked, leases) = (tables.parked(key), tables.leases(key));
        let Some(id) = self.undelivered(&state, &parked, id).await? else {
            return Err(Error::failed(format!(
                "route \"{name}\" has no stuck or unsent event {id:?}"
            ))
            .with_fix("`postroom status` names the events that are stuck"));
        };
        if parked.has_reason(&id).await? == Some(true) {
            return Ok(Parked::Done);
        }
        parked.request_parking(&id).await?;
        let is_running = leases.lanes().await?.iter().any(|lane| lane.holder.is_some());
        let deadline = Instant::now() + if is_running { PATIENCE } else { Duration::ZERO };
        while parked.is_requested(&id).await? {
            if Instant::now() < deadline {
                sleep(LOOK_INTERVAL).await;
            } else if self.undelivered(&state, &parked, &id).await?.is_some() {
                return Ok(Parked::Requested);
            } else {
                parked.withdraw_request(&id).await?;
                return Err(Error::failed(format!(
                    "it is too late to park event {id:?}: it is no longer stuck"
                )));
            }
        }
        Ok(Parked::Done)
    }

    /// Whether [`Self::park`] knows the event.
    pub async fn has_undelivered(&self, id: &str) -> Result<bool> {
        let state = self.state().await?;
        let Some(parked) = self.parked(&state).filter(|_| state.record.is_some()) else {
            return Ok(false);
        };
        Ok(self.undelivered(&state, &parked, id).await?.is_some())
    }

    /// The event's id as the relay spells it.
    async fn undelivered(
        &self,
        state: &FoundState,
        parked: &ParkedTable,
        id: &str,
    ) -> Result<Option<String>> {
        let is_named =
            parked.stuck_events().await?.iter().any(|event| event.id.as_deref() == Some(id));
        if is_named || parked.has_reason(id).await?.is_some() {
            return Ok(Some(id.to_owned()));
        }
        let Some(rows) = self.route.origin.rows() else { return Ok(None) };
        let as_uuid = |text: &str| uuid::Uuid::try_parse(text).ok();
        // A search also finds the events that have the text as their key.
        let is_meant =
            |found: &String| found == id || as_uuid(id).is_some() && as_uuid(found) == as_uuid(id);
        let hits = rows.search(state.outlook(), id).await?.hits.into_iter();
        Ok(hits
            .filter(|hit| hit.state == EventState::Waiting)
            .filter_map(|hit| hit.id)
            .find(is_meant))
    }
}
