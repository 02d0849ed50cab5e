//! What a route that leaves its rows unmarked has delivered. Only its place in the log can tell.
//!
//! # Why a row counts as delivered
//!
//! A row that a query has seen was committed before any position of the log that is read afterwards,
//! and a route records a position only when all before it is settled. Neither a row's age nor its
//! number shows as much: a transaction may commit long after it drew them.

use std::time::Duration;

use tokio::time::Instant;

use super::Recorded;
use crate::outbox::Outbox;
use crate::sql::Database;
use crate::store::StateTables;
use crate::{Error, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(20);

/// What to make of a slot that nobody is reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdleSlot {
    /// Looking into it would keep a relay from opening it.
    WaitFor,
    LookInto,
}

/// Returns once the route has settled every row that was visible before the call.
pub(crate) async fn wait_until_settled(
    db: &Database,
    outbox: &Outbox,
    state: &StateTables,
    route: &str,
    idle_slot: IdleSlot,
) -> Result<()> {
    let log = super::log_of(db)?;
    let (offset, began) = (log.present_offset(db).await?, Instant::now());
    while began.elapsed() < PATIENCE {
        let Some(record) = state.record(route).await? else { break };
        let Some(recorded) = Recorded::new(db, state, &record) else { break };
        match log.has_settled(recorded, outbox, offset, idle_slot).await? {
            Some(true) => return Ok(()),
            Some(false) => break,
            None => tokio::time::sleep(LOOK_INTERVAL).await,
        }
    }
    Err(Error::failed(format!(
        "route \"{route}\" leaves its rows unmarked and is behind, so it is unknown which were delivered"
    ))
    .with_fix("run the route until it has caught up, or remove it with `postroom teardown`"))
}
