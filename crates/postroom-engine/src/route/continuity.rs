//! Whether a route's slot still holds everything since the route last read it.

use crate::config::Mode;
use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::names;
use crate::source::tail::{publication, slot};
use crate::state::{Phase, RouteState, Routes, SlotState};
use crate::{Error, Result};

/// The slot to read, and how to begin. `before` is the route as it last ran. `None` if a route that
/// is to poll has nothing to read first.
///
/// After a gap, the table can stand in for the WAL only if postroom has been marking or deleting
/// its rows: what is unsent there is then what was missed. Otherwise the route has to stop.
pub(super) async fn slot_to_read(
    db: &Database,
    outbox: &Outbox,
    (state, before): (&RouteState, Option<&RouteState>),
    first_phase: Phase,
) -> Result<Option<SlotState>> {
    let routes = Routes::new(db, &outbox.table.name);
    let recorded = before.and_then(|before| Some((before, before.slot.as_ref()?)));
    let published = match publication::inspect(db, outbox).await {
        Ok(Some(published)) => published,
        Err(error) if error.is_outage() => return Err(error),
        _ if state.mode == Mode::Poll => String::new(),
        Ok(None) => publication::create(db, outbox).await?,
        Err(trap) => {
            // Its cure may leave no trace, so the gap is recorded while it shows.
            if let Some((before, _)) = recorded {
                routes.note_unpublished(&before.name).await?;
            }
            return Err(trap);
        }
    };
    let name = names::of_slot(&outbox.table.database, &outbox.table.name, &state.name);
    let fresh = SlotState { name, phase: first_phase, published, position: None };
    let Some((before, recorded)) = recorded else { return Ok(Some(fresh)) };

    let name = &recorded.name;
    let gap = match slot::find(db, name).await? {
        None if recorded.phase != Phase::Stream => {
            return Ok(Some(SlotState { phase: recorded.phase, ..fresh })
                .filter(|_| state.mode == Mode::Tail));
        }
        None => format!("slot \"{name}\" is gone"),
        Some(slot) if slot.is_lost => {
            format!("the server has removed WAL that slot \"{name}\" needed")
        }
        // The route records each position before it confirms it.
        Some(slot) if recorded.position.is_some() && slot.confirmed > recorded.position => {
            format!("slot \"{name}\" was advanced, or created anew, by someone else")
        }
        Some(_) if fresh.published.is_empty() || recorded.published != fresh.published => {
            format!("table \"{}\" was not fully published all along", outbox.table.name)
        }
        Some(_) => return Ok(Some(recorded.clone())),
    };
    if !before.is_owner() && recorded.phase == Phase::Stream && state.mode == Mode::Tail {
        return Err(Error::failed(format!(
            "{gap}, so events since the route last ran may be missing"
        ))
        .with_help(format!(
            "to accept that, run {} {} and start again with --start all (which sends the table's \
             rows again) or --start now",
            slot::drop_sql(db, name),
            routes.delete_sql(&before.name),
        )));
    }
    tracing::warn!(
        "{gap}; recovering from the table, which lacks only rows that the application has deleted"
    );
    slot::drop(db, name).await?;
    Ok(Some(SlotState { phase: Phase::Drain, ..fresh }).filter(|_| state.mode == Mode::Tail))
}
