//! What would break a promise, found before anything is sent.

use super::Start;
use crate::contract::Plan;
use crate::log::postgres::slot;
use crate::outbox::Outbox;
use crate::spec::Risk;
use crate::store::{Phase, RouteRecord, SlotRecord};
use crate::{Error, Result};

impl Start<'_> {
    /// Fails if the route would send events that it then couldn't settle, or in the wrong order.
    pub(super) async fn require_fit(&self) -> Result<()> {
        let Self { db, outbox, claim, .. } = *self;
        if claim.is_owner() {
            outbox.handle_column()?;
            outbox.layout.markers.iter().try_for_each(|marker| marker.check())?;
        }
        outbox.sql().require_privileges(db, outbox, claim.on_sent).await?;
        if !claim.is_owner() {
            return Ok(());
        }
        // A dry run, which finds a status value or a column type that doesn't fit.
        let dry_run = db.execute(outbox.settle_sql(claim.on_sent, "1 = 0")).await;
        let has_status = outbox.layout.markers.iter().any(|marker| marker.statuses().is_some());
        dry_run.map_err(|error| match error.context("sent rows could not be settled") {
            error if has_status && error.fix().is_none() && !error.is_outage() => {
                error.with_fix("give the statuses with --sent-status and --unsent-status")
            }
            error => error,
        })?;
        if let Some(seq) = outbox.layout.seq.as_ref().filter(|seq| seq.nullable)
            && outbox.has_unnumbered_rows(db, seq).await?
        {
            return Err(Error::failed(format!(
                "some unsent rows of \"{}\" have no \"{}\", so newer ones would overtake them",
                outbox.table.name, seq.name
            ))
            .with_fix("run `postroom init URL`, which numbers them"));
        }
        Ok(())
    }

    /// Fails if new events would be taken for repeats of deleted ones.
    pub(super) fn require_lasting_ids(&self, drops_repeats: bool) -> Result<()> {
        let (outbox, table) = (self.outbox, &self.outbox.table.name);
        if !outbox.may_reuse_ids() {
            return Ok(());
        }
        if self.spec.exactly_once {
            return Err(Error::failed(format!(
                "--exactly-once needs ids that are never used twice, and SQLite may reuse those of \"{table}\""
            ))
            .with_fix("give events a UUID, and name its column with --column id=NAME"));
        }
        if drops_repeats
            && self.spec.deletes_rows(self.claim.on_sent)
            && outbox.layout.id.sequence.is_some()
        {
            return Err(Error::failed(format!(
                "SQLite will give the ids of deleted rows of \"{table}\" to new events, which would be dropped as repeats"
            ))
            .with_fix("declare the key AUTOINCREMENT, give events a UUID, or mark rows and keep them"));
        }
        Ok(())
    }

    /// The few rows that may come between this and the slot's creation fit one checkpoint.
    pub(super) async fn require_drain_to_be_exact(&self, slot: &SlotRecord) -> Result<()> {
        let is_unmarked_drain =
            self.spec.exactly_once && slot.phase == Phase::Drain && !self.claim.is_owner();
        if !is_unmarked_drain
            || self.is_resuming_drain(slot).await?
            || !self.outbox.has_rows(self.db, "1 = 1").await?
        {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the route marks no rows of \"{}\", so after a crash it couldn't tell which of those that \
             are there already it has sent",
            self.outbox.table.name
        ))
        .with_fix("pass --start now, or first send them with --once and without --exactly-once"))
    }

    async fn is_resuming_drain(&self, slot: &SlotRecord) -> Result<bool> {
        let recorded = self.claim.before.as_ref().and_then(|before| before.slot.as_ref());
        let was_streaming = recorded.is_some_and(|recorded| recorded.phase == Phase::Stream);
        Ok(!was_streaming && slot::find(self.db, &slot.name).await?.is_some())
    }

    /// Under a new name, the table would look as if it had no route.
    pub(super) async fn plan_renaming(&self, record: &RouteRecord, plan: &mut Plan) -> Result<()> {
        let table = &self.outbox.table.name;
        if self.claim.before.is_none()
            && let Some(identity) = self.outbox.recorded.identity_json()
            && let Some(former) = self.state.former_name(record, table.name(), &identity).await?
        {
            let former = match former.rsplit_once('@') {
                Some((name, schema)) => format!("{schema}.{name}"),
                None => former,
            };
            let problem = format!(
                "table \"{table}\" was renamed from \"{former}\", under which it has a route"
            );
            let fix = format!(
                "rename it back, or first remove that route with `postroom teardown --table {former}`"
            );
            plan.risk("table", Risk::TableReplaced, problem, &fix);
        }
        Ok(())
    }

    /// Another table has the outbox's name. Nothing will ever read the old one again.
    pub(super) async fn plan_succession(&self, plan: &mut Plan) -> Result<()> {
        let Self { db, outbox, spec, claim, .. } = *self;
        let was_owner = claim.before.as_ref().is_some_and(|before| before.is_owner());
        let Some(recorded) = outbox.predecessor.clone().filter(|_| was_owner) else {
            return Ok(());
        };
        let Some(table) = outbox.sql().table_by_oid(db, recorded.table_oid).await? else {
            return Ok(());
        };
        let name = table.name.clone();
        let has_unsent_rows = async {
            let old = Outbox::new(table, spec, Some(recorded), false)?;
            old.has_rows(db, &old.unsent_sql()).await
        };
        let has = match has_unsent_rows.await {
            Ok(false) => return Ok(()),
            Ok(true) => "has",
            Err(error) if error.is_outage() => return Err(error),
            Err(_) => "may have",
        };
        let problem = format!(
            "\"{}\" is another table than before, and the old one, now \"{name}\", {has} unsent rows",
            outbox.table.name
        );
        plan.risk("table", Risk::TableReplaced, problem, "move those rows into the new table");
        Ok(())
    }
}
