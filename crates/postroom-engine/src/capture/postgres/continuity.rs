//! Whether a capture's slot still holds everything since the route last ran.
//!
//! A missing slot is a first start only if nothing says otherwise: neither the route's record, nor its
//! lines in the publication's comment. A route that has neither has to be told.

use postroom_pgwal::Lsn;

use super::comment::{self, FormerNote, SlotTrace};
use super::slot::Slots;
use super::survey::{Publication, Survey};
use super::{Capture, slot};
use crate::base::threads::lock;
use crate::contract::Plan;
use crate::log::postgres::continuity::{ServerChange, gap};
use crate::sql::Database;
use crate::store::{Phase, RouteRecord};
use crate::{Error, Finding};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Course {
    First,
    GoesOn,
    /// Changes may be missing, so every table needs a snapshot.
    AfterGap {
        keeps_slot: bool,
    },
}

impl Course {
    pub(super) fn keeps_slot(self) -> bool {
        matches!(self, Self::GoesOn | Self::AfterGap { keeps_slot: true })
    }
}

/// What a route's record has of its publication.
pub(super) fn published_text(publication: &Publication) -> String {
    format!("publication:{}", publication.oid)
}

pub(super) struct Continuity<'a> {
    pub(super) db: &'a Database,
    pub(super) capture: &'a Capture,
    pub(super) slots: &'a Slots,
    pub(super) survey: &'a Survey,
    pub(super) needs_publication: bool,
    /// Read after the slots were.
    pub(super) record: Option<&'a RouteRecord>,
    pub(super) change: ServerChange,
    pub(super) has_store: bool,
}

impl Continuity<'_> {
    pub(super) fn plan(&self, plan: &mut Plan) -> Course {
        let Self { capture, survey, .. } = *self;
        let has_seen_slot = lock(&capture.memory).has_seen_slot;
        if capture.is_temporary() {
            let missed = "a shadow's slot ends with its connection, so it has missed changes";
            plan.note(
                "slot",
                (capture.is_shadow && has_seen_slot)
                    .then(|| Finding::warning(missed, "none is needed")),
            );
            return Course::First;
        }
        let found = self.slots.iter().next();
        let (name, recorded) =
            (found.map_or(&capture.slot, |slot| &slot.name), self.recorded_position());
        let known = recorded.or(self.commented_position()).or(has_seen_slot.then_some(Lsn(0)));
        if found.is_none() && known.is_none() {
            plan.note("slot", None);
            self.require_first_start(plan);
            return Course::First;
        }
        // pgoutput looks for the publication as of each change, so a later one is of no use.
        let published = self.record.and_then(|record| record.slot.as_ref()?.published.as_ref());
        let is_same = |found: &Publication| published.is_none_or(|it| *it == published_text(found));
        let is_unpublished =
            self.needs_publication && !survey.publication.as_ref().is_some_and(is_same);
        let unpublished = || {
            let state = if survey.publication.is_some() { "was made anew" } else { "doesn't" };
            format!("slot \"{name}\" exists, but publication \"{}\" {state}", capture.publication)
        };
        let Some(cause) =
            gap(name, found, recorded, self.change).or(is_unpublished.then(unpublished))
        else {
            plan.note("slot", None);
            return Course::GoesOn;
        };
        let is_readable = found.is_some_and(|slot| !slot.is_lost) && !is_unpublished;
        let position =
            recorded.or(found.and_then(|slot| slot.confirmed)).or(known).unwrap_or_default();
        let when_needed = capture.connector.as_ref().is_some_and(|it| it.snapshots_when_needed);
        let afterwards = match (capture.is_plain(), is_readable) {
            (true, _) => {
                "each table then gets a truncate and a snapshot, unless --start now is given"
            }
            (false, true) => {
                "add --snapshot TABLE to send a table's rows again, which shows no deletes"
            }
            (false, false) => {
                "it then begins again as at a first start, whose snapshot shows no deletes from the gap"
            }
        };
        let problem = format!("{cause}, so changes since the route last ran may be missing");
        let is_made_good = when_needed && !is_readable;
        if is_made_good {
            let fix = "none is needed, since snapshot.mode=when_needed has the tables sent again";
            plan.note("slot", [Finding::warning(problem.clone(), fix)]);
        }
        if (is_made_good || plan.gap("slot", &position.to_string(), problem, afterwards))
            && found.is_some()
            && !is_readable
        {
            let (db, capture) = (self.db.clone(), capture.clone());
            plan.step(format!("drop slot \"{name}\""), async move {
                slot::drop_all(&db, &capture).await
            });
        }
        // Such a slot was most likely read by Debezium meanwhile.
        match is_readable && !capture.is_plain() {
            true => Course::GoesOn,
            false => Course::AfterGap { keeps_slot: is_readable },
        }
    }

    /// A first snapshot of which nothing was sent can simply be taken again.
    fn recorded_position(&self) -> Option<Lsn> {
        let (record, slot) =
            self.record.and_then(|record| Some((record, record.slot.as_ref()?)))?;
        let counts = slot.name == self.capture.slot
            && (slot.phase == Phase::Stream || record.destination.delivered);
        slot.position.filter(|_| counts)
    }

    /// Format 1 wrote only the note.
    fn commented_position(&self) -> Option<Lsn> {
        let (comment, slot) = (self.survey.writable_comment()?, &self.capture.slot);
        match SlotTrace::find(comment, slot) {
            Some(trace) => trace.since(),
            None if self.capture.drops_slot_on_stop() => None,
            None => {
                let note = FormerNote::parse(comment::note(comment, slot)?);
                note.filter(|note| !note.tokens.is_empty()).map(|_| Lsn(0))
            }
        }
    }

    fn require_first_start(&self, plan: &mut Plan) {
        let Self { capture, survey, .. } = *self;
        let will_comment =
            survey.publication.as_ref().map_or(self.needs_publication, |found| found.is_writable);
        if self.has_store
            || will_comment
            || capture.is_told_to_start
            || capture.drops_slot_on_stop()
        {
            return;
        }
        let problem = format!(
            "there is no slot \"{}\", and a route with nowhere to keep state can't tell a first start \
             from a slot that was dropped",
            capture.slot
        );
        let fix = "for one run, pass --start all to begin with a snapshot, or --start now to begin \
                   without; or name a database for its state with --state";
        plan.refuse("slot", Error::failed(problem).with_fix(fix));
    }
}
