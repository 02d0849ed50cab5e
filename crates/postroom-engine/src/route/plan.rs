//! What a route is to do, worked out and checked before anything is written.

use super::backlog::{self, Backlog};
use super::claim::{self, Claim, Wish};
use super::{Run, guards};
use crate::config::{Mode, OnSent};
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::source::tail::publication;
use crate::state::{self, Formats, RouteState, Routes};
use crate::{Error, Result};

pub(super) struct Plan {
    pub(super) outbox: Outbox,
    pub(super) claim: Claim,
    pub(super) backlog: Backlog,
    pub(super) has_state_tables: bool,
}

impl Plan {
    pub(super) async fn make(run: &Run<'_>, db: &Database, address: &Address) -> Result<Self> {
        let route = run.route;
        let outbox = Outbox::find(db, route).await?;
        let table = &outbox.table.name;
        let formats = Formats::read(db, table).await?;
        let has_state_tables = state::tables_exist(db, table).await?;
        let recorded =
            if has_state_tables { Routes::new(db, table).all().await? } else { Vec::new() };
        let wish = Wish {
            route,
            outbox: table.name(),
            destination: run.destination.to_string(),
            has_marker: !outbox.layout.markers.is_empty(),
            is_starting: run.is_first_session(),
        };
        let claim = claim::decide(&wish, &recorded)?;
        if claim.before.is_none() && !run.is_first_session() {
            return Err(Error::failed(format!(
                "{address} no longer has a record of route \"{}\", so it is another database, or was \
                 restored from before the route began",
                route.name()
            ))
            .with_help("if it is the right one, start the relay again, which makes a first start"));
        }
        guards::require_fit(db, &outbox, &claim.state).await?;
        guards::require_lasting_ids(route, &outbox, claim.state.on_sent)?;
        crate::chores::require_possible(route, &outbox)?;
        let backlog = backlog::decide(db, route, &outbox, &claim, &formats).await?;
        let plan = Self { outbox, claim, backlog, has_state_tables };
        if plan.reads_a_slot() {
            if !matches!(address, Address::Postgres(_)) {
                return Err(Error::failed("this route was tailing, which can't be done on a pool")
                    .with_help("give it the database's URL, or run `postroom run --mode poll --once` first"));
            }
            publication::require_logical_wal(db).await?;
        }
        claim::require_mode_fits(route, Some(plan.claim.state.mode))?;
        Ok(plan)
    }

    fn was_tailing(&self) -> bool {
        self.claim.before.as_ref().is_some_and(|before| before.mode == Mode::Tail)
    }

    /// A row that was inserted and deleted in one transaction exists only in the WAL. So a route
    /// that is leaving tail mode still streams, up to the present.
    pub(super) fn reads_a_slot(&self) -> bool {
        self.claim.state.mode == Mode::Tail || self.was_tailing()
    }

    /// Records the claim, with all that must happen in the same transaction.
    pub(super) fn claim_sql(&self, routes: &Routes) -> String {
        let Claim { state, before, displaced, .. } = &self.claim;
        let mut sql = String::new();
        if let Some(displaced) = displaced {
            // Its slot passes to this route, unless that has its own. It then goes on as a second reader.
            if displaced.slot.is_some() && before.as_ref() != Some(displaced) {
                sql += &routes.save_sql(&RouteState { on_sent: OnSent::Keep, ..displaced.clone() });
            } else {
                sql += &routes.delete_sql(&displaced.name);
                sql += &routes.hand_over_parked_sql(&displaced.name, &state.name);
            }
        }
        // A route counts as tailing until it has read its slot to the end.
        let mode = if self.was_tailing() && state.slot.is_some() { Mode::Tail } else { state.mode };
        sql += &routes.save_sql(&RouteState { mode, ..state.clone() });
        // Only a change is written, or this could undo what another lane's relay has just recorded.
        let recorded = before.as_ref().filter(|b| b.name == state.name).and_then(|b| b.retention);
        if let Some(retention) = state.retention.filter(|_| state.retention != recorded) {
            sql += &routes.retention_sql(&state.name, retention);
        }
        if let Backlog::Mark(mark) = &self.backlog {
            sql += mark;
        }
        sql
    }
}
