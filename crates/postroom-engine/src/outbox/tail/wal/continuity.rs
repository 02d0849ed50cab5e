//! Whether a route's slot still holds everything since the route last read it.

use super::publication;
use crate::Result;
use crate::contract::{Plan, Step};
use crate::log::postgres::continuity::{ServerChange, gap};
use crate::log::postgres::names;
use crate::log::postgres::slot::{self, Slot};
use crate::outbox::tail::continuity::{Continuity, Gap, Sequel};
use crate::spec::Mode;
use crate::store::{Phase, RouteRecord, SlotRecord, Store};

impl Continuity<'_> {
    pub(super) async fn plan_slot(
        &self,
        first_phase: Phase,
        plan: &mut Plan,
    ) -> Result<Option<SlotRecord>> {
        let published = self.plan_publication(plan).await?;
        let fresh = SlotRecord {
            name: self.free_name().await?,
            phase: first_phase,
            published,
            position: None,
        };
        let Some((before, name)) = self.before.and_then(|b| Some((b, &b.slot.as_ref()?.name)))
        else {
            if slot::find(self.db, &fresh.name).await?.is_none() {
                self.plan_creation(&fresh, true, plan).await?;
            }
            return Ok(Some(fresh));
        };
        let found = slot::find(self.db, name).await?;
        // After the slot, since a running relay records each position before it confirms it.
        let again = self.state.record(&before.key).await?;
        let before = again.as_ref().unwrap_or(before);
        let Some(recorded) = &before.slot else { return Ok(None) };
        let phase = match self.judge(before, recorded, found.as_ref(), &fresh, plan) {
            Verdict::Keep(slot) => return Ok(Some(slot)),
            Verdict::StartAnew(phase) => phase,
        };
        if found.is_some() {
            let (db, name) = (self.db.clone(), name.clone());
            plan.step(format!("drop slot \"{name}\""), async move { slot::drop(&db, &name).await });
        }
        if self.mode == Mode::Poll {
            return Ok(None);
        }
        self.plan_creation(&fresh, found.is_none(), plan).await?;
        Ok(Some(SlotRecord { phase, ..fresh }))
    }

    fn judge(
        &self,
        before: &RouteRecord,
        recorded: &SlotRecord,
        found: Option<&Slot>,
        fresh: &SlotRecord,
        plan: &mut Plan,
    ) -> Verdict {
        if recorded.phase != Phase::Stream && found.is_none() {
            return Verdict::StartAnew(recorded.phase);
        }
        let change = ServerChange::between(before.server.as_deref(), self.record.server.as_deref());
        let is_republished = fresh.published.is_none() || fresh.published != recorded.published;
        let table = &self.outbox.table.name;
        let gap = gap(&recorded.name, found, recorded.position, change).or_else(|| {
            is_republished.then(|| format!("table \"{table}\" was not fully published all along"))
        });
        let Some(gap) = gap else {
            plan.note("slot", None);
            return Verdict::Keep(recorded.clone());
        };
        // What the slot still holds is sent, unless the WAL from before its publication is in the way.
        let [old, new] =
            [recorded, fresh].map(|slot| slot.published.as_deref().map(publication::identity));
        let is_readable = change != ServerChange::Cluster && old.is_some() && old == new;
        let kept = found.filter(|slot| is_readable && !slot.is_lost).map(|slot| SlotRecord {
            position: slot.confirmed.max(recorded.position),
            published: fresh.published.clone(),
            ..recorded.clone()
        });
        let gap = Gap {
            subject: "slot",
            cause: gap,
            log: "WAL",
            position: recorded.position.unwrap_or_default().to_string(),
            offset: recorded.position.map(|lsn| lsn.0),
        };
        match (self.after(gap, before, recorded.phase, plan), kept) {
            (Sequel::Refused, _) => Verdict::Keep(recorded.clone()),
            // The table and the old slot overlap, and only the table has the missed rows in order.
            (Sequel::FromTable(phase), Some(kept)) if !self.spec.exactly_once => {
                Verdict::Keep(SlotRecord { phase, ..kept })
            }
            (Sequel::FromTable(phase), _) => Verdict::StartAnew(phase),
            (Sequel::Again, _) => Verdict::StartAnew(Phase::Drain),
            (Sequel::Onward, None) => Verdict::StartAnew(Phase::Skip),
            (Sequel::Onward, Some(kept)) => Verdict::Keep(kept),
        }
    }

    /// The reader creates the slot, since its drain needs the slot's snapshot.
    async fn plan_creation(
        &self,
        slot: &SlotRecord,
        needs_room: bool,
        plan: &mut Plan,
    ) -> Result<()> {
        if needs_room {
            plan.require("slot", slot::require_room(self.db, 1).await)?;
        }
        plan.announce(format!("create slot \"{}\"", slot.name));
        Ok(())
    }

    /// As [`publication::inspect`] gives it.
    async fn plan_publication(&self, plan: &mut Plan) -> Result<Option<String>> {
        let Self { db, outbox, .. } = *self;
        match publication::inspect(db, outbox).await {
            Err(error) if error.is_outage() => Err(error),
            Ok(Some(published)) => plan.require("publication", Ok(published)),
            _ if self.mode == Mode::Poll => Ok(None),
            Ok(None) => {
                plan.require(
                    "publication",
                    publication::require_right_to_create(db, outbox).await,
                )?;
                let (db, outbox, name) =
                    (db.clone(), outbox.clone(), names::of_table(&outbox.table.name));
                plan.step(format!("create publication \"{name}\""), async move {
                    publication::create(&db, &outbox).await
                });
                Ok(None)
            }
            Err(trap) => {
                plan.refuse("publication", trap);
                if publication::require_logged(db, outbox).await.is_err() {
                    plan.evidence = self.note_unpublished();
                }
                // It is reported by itself, and not as a gap too.
                Ok(self.before.and_then(|before| before.slot.as_ref()?.published.clone()))
            }
        }
    }

    fn note_unpublished(&self) -> Option<Step> {
        let (store, before) = (Store::Tables(self.state.clone()), self.before?.clone());
        let mut now = before.clone();
        let published = now.slot.as_mut()?.published.as_mut()?;
        *published = publication::identity(published).to_owned();
        Some(Step::new("record the gap", async move { store.save(Some(&before), &now).await }))
    }

    /// The usual name may have passed, with its slot, to a route that took this one's place.
    async fn free_name(&self) -> Result<String> {
        let (table, RouteRecord { key, id, .. }) = (&self.outbox.table, self.record);
        let usual = names::of_slot(&table.database, &table.name, key);
        let is_holder = |other: &RouteRecord| {
            other.id != *id && other.slot.as_ref().is_some_and(|slot| slot.name == usual)
        };
        Ok(match self.state.records().await?.iter().any(is_holder) {
            true => names::of_slot(&table.database, &table.name, &format!("{key} {id}")),
            false => usual,
        })
    }
}

enum Verdict {
    Keep(SlotRecord),
    StartAnew(Phase),
}
