//! The outboxes for which `--exactly-once` can't be promised.

use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::wal::slot;
use crate::state::{Phase, RouteState};
use crate::{Error, Result};

pub(super) async fn require_fit(db: &Database, outbox: &Outbox, state: &RouteState) -> Result<()> {
    // A new event that equals a deleted one in every byte would be taken for its repeat.
    if outbox.may_reuse_ids() {
        return Err(Error::failed(format!(
            "--exactly-once needs ids that are never used twice, and SQLite may reuse those of \"{}\"",
            outbox.table.name
        ))
        .with_help("give events a UUID, and name its column with --column id=NAME"));
    }
    let draining = state.slot.as_ref().filter(|slot| slot.phase == Phase::Drain);
    // The few rows that may come before the slot does fit one checkpoint.
    if let Some(draining) = draining.filter(|_| !state.is_owner())
        && slot::find(db, &draining.name).await?.is_none()
        && db
            .query_optional(format!("SELECT 1 FROM {} LIMIT 1", outbox.quoted_name()))
            .await?
            .is_some()
    {
        return Err(Error::failed(format!(
            "the route marks no rows of \"{}\", so after a crash it couldn't tell which of those \
             that are there already it has sent",
            outbox.table.name
        ))
        .with_help("pass --start now, or first send them with --once and without --exactly-once"));
    }
    Ok(())
}
