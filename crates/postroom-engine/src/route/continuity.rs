//! Whether a route's slot still holds everything since the route last read it.
//!
//! After a gap, the table can stand in for the WAL only if postroom has been marking or deleting its
//! rows: what is unsent there is then what was missed. Otherwise the route stops until someone accepts
//! the gap. They name it by its position, so that a flag left in a unit file accepts no later one.

use super::cluster::{self, Change};
use crate::config::{Mode, Start};
use crate::db::Database;
use crate::outbox::Outbox;
use crate::source::names;
use crate::source::tail::publication;
use crate::source::wal::slot::{self, Slot};
use crate::state;
use crate::state::{Phase, RouteState, Routes, SlotState};
use crate::{Error, Finding, Result, Route};

pub(super) struct Continuity<'a> {
    pub(super) db: &'a Database,
    pub(super) route: &'a Route,
    pub(super) outbox: &'a Outbox,
    /// The route as it is to be.
    pub(super) state: &'a RouteState,
    pub(super) change: Change,
}

impl Continuity<'_> {
    /// The slot to read, and how to begin. `None` if a route that is to poll has nothing to read first.
    pub(super) async fn slot_to_read(
        &self,
        before: Option<&RouteState>,
        first_phase: Phase,
    ) -> Result<Option<SlotState>> {
        let Self { db, route, state, .. } = self;
        let name = self.free_name().await?;
        let published = self.membership(before).await?;
        let fresh = SlotState { name, phase: first_phase, published, position: None };
        let Some((before, recorded)) = before.and_then(|b| Some((b, b.slot.as_ref()?))) else {
            return Ok(Some(fresh));
        };
        let start_anew = async |phase| {
            slot::drop(db, &recorded.name).await?;
            Ok(Some(SlotState { phase, ..fresh.clone() }).filter(|_| state.mode == Mode::Tail))
        };

        let found = slot::find(db, &recorded.name).await?;
        if recorded.phase != Phase::Stream && found.is_none() {
            return start_anew(recorded.phase).await;
        }
        let Some(gap) = self.gap(recorded, found.as_ref(), &fresh.published) else {
            return Ok(Some(recorded.clone()));
        };
        // What the slot still holds is sent, unless the WAL from before its publication is in the way.
        let is_readable = self.change != Change::Cluster
            && publication::is_same_one(&recorded.published, &fresh.published);
        let kept = found.filter(|slot| is_readable && !slot.is_lost).map(|slot| SlotState {
            position: slot.confirmed.max(recorded.position),
            published: fresh.published.clone(),
            ..recorded.clone()
        });
        if self.can_recover(before, recorded) {
            tracing::warn!(
                "{gap}; recovering from the table, which lacks only rows that the application has deleted"
            );
            let phase = if recorded.phase == Phase::Skip { Phase::Skip } else { Phase::Drain };
            // The table and the old slot overlap, and only the table has the missed rows in order.
            return match kept.filter(|_| !route.exactly_once) {
                Some(kept) => Ok(Some(SlotState { phase, ..kept })),
                None => start_anew(phase).await,
            };
        }
        if !self.is_accepted(recorded) {
            return Err(unaccepted(&gap, recorded));
        }
        tracing::warn!("{gap}; going on, since the gap was accepted");
        match (route.start, kept) {
            (Some(Start::All), _) => start_anew(Phase::Drain).await,
            (_, None) => start_anew(Phase::Skip).await,
            (_, kept) => Ok(kept),
        }
    }

    /// The usual name may have passed, with its slot, to a route that took this one's place.
    async fn free_name(&self) -> Result<String> {
        let (table, state) = (&self.outbox.table, self.state);
        let usual = names::of_slot(&table.database, &table.name, &state.name);
        let is_holder = |other: &RouteState| {
            other.id != state.id && other.slot.as_ref().is_some_and(|slot| slot.name == usual)
        };
        Ok(match Routes::new(self.db, &table.name).all().await?.iter().any(is_holder) {
            true => names::of_slot(
                &table.database,
                &table.name,
                &format!("{} {}", state.name, state.id),
            ),
            false => usual,
        })
    }

    /// What [`Self::slot_to_read`] would make of a gap, with nothing written.
    async fn foresee(&self, published: Result<Option<String>>) -> Result<Option<Finding>> {
        let Self { db, outbox, route, .. } = self;
        let Some(known) = self.state.slot.as_ref() else {
            return Ok(None);
        };
        let found = slot::find(db, &known.name).await?;
        // After the slot, since a running relay records each position before it confirms it.
        let Some(before) = state::recorded(db, &outbox.table.name, route).await? else {
            return Ok(None);
        };
        let Some(recorded) = before.slot.as_ref().filter(|slot| slot.phase == Phase::Stream) else {
            return Ok(None);
        };
        // A publication that is unsound now is reported by itself.
        let published =
            published.map_or_else(|_| recorded.published.clone(), Option::unwrap_or_default);
        let Some(gap) = self.gap(recorded, found.as_ref(), &published) else { return Ok(None) };
        if self.can_recover(&before, recorded) {
            let fix = "start the relay, which recovers from the table all but the rows that the \
                       application has deleted";
            return Ok(Some(Finding::warning(gap, fix)));
        }
        match self.is_accepted(recorded) {
            true => Ok(Some(Finding::warning(gap, "none is needed, since the gap is accepted"))),
            false => Err(unaccepted(&gap, recorded)),
        }
    }

    fn is_accepted(&self, recorded: &SlotState) -> bool {
        self.route.accept_gap.is_some() && self.route.accept_gap == recorded.position
    }

    fn can_recover(&self, before: &RouteState, recorded: &SlotState) -> bool {
        before.is_owner() || recorded.phase != Phase::Stream || self.state.mode == Mode::Poll
    }

    /// As [`publication::inspect`] gives it. Empty if a route that is to poll has no sound publication.
    async fn membership(&self, before: Option<&RouteState>) -> Result<String> {
        let Self { db, outbox, state, .. } = self;
        match publication::inspect(db, outbox).await {
            Ok(Some(published)) => Ok(published),
            Err(error) if error.is_outage() => Err(error),
            _ if state.mode == Mode::Poll => Ok(String::new()),
            Ok(None) => publication::create(db, outbox).await,
            Err(trap) => {
                // Its cure may leave no trace, so the gap is recorded while it shows.
                if let Some(before) = before.filter(|b| b.slot.is_some()) {
                    Routes::new(db, &outbox.table.name).note_unpublished(&before.name).await?;
                }
                Err(trap)
            }
        }
    }

    fn gap(&self, recorded: &SlotState, found: Option<&Slot>, published: &str) -> Option<String> {
        let name = &recorded.name;
        // The record of a slot's last position may not have reached the standby, unlike the position.
        let was_handed_over = |slot: &Slot| slot.is_synced && self.change == Change::Timeline;
        Some(match found {
            _ if self.change == Change::Cluster => {
                format!("this is not the cluster on which slot \"{name}\" was read")
            }
            None if self.change == Change::Timeline => {
                format!("slot \"{name}\" is gone after a failover or a restore")
            }
            None => format!("slot \"{name}\" is gone"),
            Some(slot) if slot.is_lost => {
                format!("the server has removed WAL that slot \"{name}\" needed")
            }
            // The route records each position before it confirms it.
            Some(slot)
                if recorded.position.is_some()
                    && slot.confirmed > recorded.position
                    && !was_handed_over(slot) =>
            {
                format!("slot \"{name}\" was advanced, or created anew, by someone else")
            }
            Some(_) if published.is_empty() || recorded.published != published => {
                format!("table \"{}\" was not fully published all along", self.outbox.table.name)
            }
            Some(_) => return None,
        })
    }
}

/// Fails if a route in this state would stop at a gap, and warns of one that it would get over.
/// `published` is what [`publication::inspect`] gave.
pub(crate) async fn foresee_gap(
    db: &Database,
    route: &Route,
    outbox: &Outbox,
    state: &RouteState,
    published: Result<Option<String>>,
) -> Result<Option<Finding>> {
    let change = Change::between(state.cluster.as_deref(), cluster::identify(db).await?.as_deref());
    Continuity { db, route, outbox, state, change }.foresee(published).await
}

fn unaccepted(gap: &str, recorded: &SlotState) -> Error {
    let position = recorded.position.unwrap_or_default();
    Error::failed(format!("{gap}, so events since WAL position {position} may be missing"))
        .with_help(format!(
            "to go on without them, run the route with --accept-gap {position}; add --start all to \
             send the rows that are in the table again"
        ))
}
