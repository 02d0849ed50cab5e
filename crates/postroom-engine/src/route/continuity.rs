//! Whether a route's slot still holds everything since the route last read it.

use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::names;
use crate::source::tail::{publication, slot};
use crate::state::{Phase, RouteState, Routes, SlotState};
use crate::{Error, Result};

/// The slot to read, and how to begin. `before` is the route as it last ran.
///
/// After a gap, the table can stand in for the WAL only if postroom has been marking or deleting
/// its rows: what is unsent there is then what was missed. Otherwise the route has to stop.
pub(super) async fn slot_to_read(
    db: &Database,
    outbox: &Outbox,
    route: &str,
    before: Option<&RouteState>,
    first_phase: Phase,
) -> Result<SlotState> {
    let published = publication::ensure(db, outbox).await?;
    let name = names::of_slot(&outbox.table.database, &outbox.table.name, route);
    let fresh = SlotState { name, phase: first_phase, published };
    let Some((before, recorded)) = before.and_then(|state| Some((state, state.slot.as_ref()?)))
    else {
        return Ok(fresh);
    };
    let name = &recorded.name;
    let gap = match slot::find(db, name).await? {
        None if recorded.phase != Phase::Stream => {
            return Ok(SlotState { phase: recorded.phase, ..fresh });
        }
        None => format!("slot \"{name}\" is gone"),
        Some(slot) if slot.is_lost => {
            format!("the server has removed WAL that slot \"{name}\" needed")
        }
        Some(_) if recorded.published != fresh.published => {
            format!("table \"{}\" was not in its publication all along", outbox.table.name)
        }
        Some(_) => return Ok(recorded.clone()),
    };
    if !before.is_owner() && recorded.phase == Phase::Stream {
        let forget = Routes::new(db, &outbox.table.name).delete_sql(&before.name);
        return Err(Error::failed(format!(
            "{gap}, so events since the route last ran may be missing"
        ))
        .with_help(format!(
            "to accept that, run {} {forget} and start again with --start all (which sends \
                 the table's rows again) or --start now",
            slot::drop_sql(db, name)
        )));
    }
    tracing::warn!(
        "{gap}; recovering from the table, which lacks only rows that the application has deleted"
    );
    slot::drop(db, name).await?;
    Ok(SlotState { phase: Phase::Drain, ..fresh })
}
