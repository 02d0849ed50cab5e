//! What follows when a log no longer holds everything since a route last read it.
//!
//! After a gap, the table can stand in for the log only if postroom has been marking or deleting its
//! rows, and the application hasn't: what is unsent there is then what was missed. Otherwise the route
//! stops until someone accepts the gap. They name it by its position, so that a flag left in a unit
//! file accepts no later one.

use std::sync::Arc;

use crate::Finding;
use crate::contract::Plan;
use crate::outbox::{Outbox, OutboxSpec};
use crate::spec::{Mode, RouteSpec, Start};
use crate::sql::Database;
use crate::store::{Phase, RouteRecord, StateTables};

pub(in crate::outbox) struct Continuity<'a> {
    pub(in crate::outbox) db: &'a Database,
    pub(in crate::outbox) state: &'a StateTables,
    pub(in crate::outbox) route: &'a RouteSpec,
    pub(in crate::outbox) spec: &'a OutboxSpec,
    pub(in crate::outbox) outbox: &'a Arc<Outbox>,
    /// The route as it is to be.
    pub(in crate::outbox) record: &'a RouteRecord,
    pub(in crate::outbox) mode: Mode,
    /// Its own earlier record, or that of the route whose place it takes.
    pub(in crate::outbox) before: Option<&'a RouteRecord>,
    pub(in crate::outbox) purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::outbox) enum Purpose {
    /// A standby must be known to be able to take over, so this tries to connect.
    Start,
    Reconnection,
    Status,
}

pub(super) struct Gap<'a> {
    /// Under which `check` lists it.
    pub(super) subject: &'static str,
    pub(super) cause: String,
    /// What the log is called, and the route's last position in it, as text and as an offset.
    pub(super) log: &'a str,
    pub(super) position: String,
    pub(super) offset: Option<u64>,
}

/// How a route goes on after a gap.
pub(super) enum Sequel {
    Refused,
    /// The table has what was missed, unless the route was to skip that.
    FromTable(Phase),
    /// It sends all rows again.
    Again,
    /// It goes on without what was missed.
    Onward,
}

impl Continuity<'_> {
    /// `before` had got to `phase`.
    pub(super) fn after(
        &self,
        Gap { subject, cause, log, position, offset }: Gap<'_>,
        before: &RouteRecord,
        phase: Phase,
        plan: &mut Plan,
    ) -> Sequel {
        let missing = format!("{cause}, so events since {log} position {position} may be missing");
        if !before.is_owner() && phase == Phase::Stream && self.mode != Mode::Poll {
            let afterwards = "add --start all to send the rows that are in the table again";
            return match plan.gap(subject, &position, missing, afterwards) {
                false => Sequel::Refused,
                true if self.spec.start == Some(Start::All) => Sequel::Again,
                true => Sequel::Onward,
            };
        }
        let known = &self.outbox.recorded;
        let shortfall = match known.loses_unsent_rows {
            true => Some("the application deletes rows before they are sent"),
            false => (known.marked_ahead_to > offset).then_some("the route kept no marks of them"),
        };
        if let Some(shortfall) = shortfall.filter(|_| phase == Phase::Stream) {
            let afterwards = "it then sends the unsent rows that are left";
            if !plan.gap(subject, &position, format!("{missing}: {shortfall}"), afterwards) {
                return Sequel::Refused;
            }
        } else {
            let fix = "none is needed: the relay recovers from the table when it starts";
            let problem = format!("{cause}; recovering from the table");
            plan.note(subject, [Finding::warning(problem, fix)]);
        }
        Sequel::FromTable(if phase == Phase::Skip { Phase::Skip } else { Phase::Drain })
    }
}
