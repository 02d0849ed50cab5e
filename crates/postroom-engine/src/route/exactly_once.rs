//! The outboxes for which `--exactly-once` can't be promised.

use crate::outbox::Outbox;
use crate::state::{Phase, RouteState};
use crate::{Error, Result};

pub(super) fn require_fit(outbox: &Outbox, state: &RouteState) -> Result<()> {
    // A new event that equals a deleted one in every byte would be taken for its repeat.
    if outbox.may_reuse_ids() {
        return Err(Error::failed(format!(
            "--exactly-once needs ids that are never used twice, and SQLite may reuse those of \"{}\"",
            outbox.table.name
        ))
        .with_help("give events a UUID, and name its column with --column id=NAME"));
    }
    if !state.is_owner() && state.slot.as_ref().is_some_and(|slot| slot.phase == Phase::Drain) {
        return Err(Error::failed(format!(
            "the route marks no rows of \"{}\", so after a crash it couldn't tell which of those \
             that are there already it has sent",
            outbox.table.name
        ))
        .with_help("pass --start now, or first send them with --once and without --exactly-once"));
    }
    Ok(())
}
