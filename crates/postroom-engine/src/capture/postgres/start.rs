//! What a capture's next session is to do, worked out by reading only.

use postroom_debezium::SnapshotMode;
use postroom_pgwal::Plugin;

use super::comment::SlotTrace;
use super::continuity::{Continuity, Course};
use super::ledger::{Home, Ledger, MarkerSlots};
use super::opener::CaptureOpener;
use super::publication::Publisher;
use super::slot::{self, Slots};
use super::survey::Survey;
use super::{Capture, ReadPlan, fitness};
use crate::base::threads::lock;
use crate::capture::backend::LedgerHome;
use crate::capture::snapshot::announce;
use crate::contract::{Plan, PlanContext, Prepared, Sharing};
use crate::log::postgres::continuity::ServerChange;
use crate::log::postgres::slot::{Slot, drop as drop_slot, require_room};
use crate::sql::Database;
use crate::store::{Documents, Phase, RouteRecord, SlotRecord};
use crate::{Error, Result};

const FIRST_VERSION_WITH_MESSAGES: u32 = 140_000;

pub(super) async fn plan(
    db: &Database,
    capture: &Capture,
    context: &PlanContext<'_>,
    plan: &mut Plan,
) -> Result<Option<Prepared>> {
    plan.require("slot", slot::require_names_to_be_free(db, capture).await)?;
    let slots = Slots::find(db, capture).await?;
    let before = context.now.read_again().await?;
    let plugin = choose_plugin(db, capture, slots.iter().next()).await;
    let Some(plugin) = plan.require("slot", plugin)? else { return Ok(None) };
    let needs_publication = plugin != Plugin::Decoderbufs && !capture.is_snapshot_only();
    let mut survey = Survey::take(db, capture, needs_publication).await?;
    let home = Home::new(db, capture, context.now.store, &survey);
    let documents = home.documents().await?;
    let stored = home.read(&documents, &survey)?;
    let known_inserts = stored.as_ref().and_then(|ledger| ledger.header.notes.inserts_publication);
    survey.read_inserts_if(capture, |inserts| Some(inserts.oid) == known_inserts);

    let known = stored.clone().unwrap_or_default();
    let has_all = fitness::check_names(capture, &survey, &known, plan);
    fitness::check_logging(capture, &survey, &known, plan);
    if context.is_starting {
        let checked = fitness::check_at_start(db, capture, &survey, plan).await;
        plan.require("tables", checked)?;
    }
    // Under a slot, a missing table would also look as if it had left the capture.
    let can_go_on = has_all || slots.iter().next().is_none() && !survey.captured.is_empty();
    if !can_go_on || !context.is_state_known {
        return Ok(None);
    }

    let mut record = before.clone().unwrap_or_else(|| RouteRecord::new(&capture.route.key));
    record.source = Some(capture.db.address.identity());
    record.server = db.catalog().server_identity(db).await?;
    if plan.require("route", require_own_record(capture, context, &record))?.is_none() {
        return Ok(None);
    }
    let change = ServerChange::between(
        before.as_ref().and_then(|b| b.server.as_deref()),
        record.server.as_deref(),
    );
    let continuity = Continuity {
        db,
        capture,
        slots: &slots,
        survey: &survey,
        needs_publication,
        record: before.as_ref(),
        change,
        has_store: context.now.store.is_some(),
    };
    let course = continuity.plan(plan);
    plan.note("database", change.warning());

    let found = slots.iter().next().filter(|_| course.keeps_slot());
    let recorded = record.slot.take().filter(|slot| found.is_some() && slot.name == capture.slot);
    let fresh = || SlotRecord {
        name: capture.slot.clone(),
        phase: Phase::Drain,
        published: None,
        position: None,
    };
    record.slot = Some(recorded.unwrap_or_else(fresh));
    let comment = survey.writable_comment().filter(|_| !capture.is_temporary());
    let trace = comment.and_then(|comment| SlotTrace::find(comment, &capture.slot));

    let is_provisional = plan_first_snapshot(db, capture, found, &documents, plan);
    let is_adopted = stored.is_none() && found.is_some() && !is_provisional;
    let (mut ledger, is_fresh) = match (course, stored) {
        _ if is_adopted && course == Course::GoesOn => {
            (Ledger::adopt(capture, &survey, Some(capture.filters.clone()), |_| true), false)
        }
        (Course::First, _) | (_, None) => (Ledger::default(), true),
        (Course::GoesOn, Some(ledger)) if !is_provisional => (ledger, false),
        (Course::GoesOn, Some(ledger)) if capture.snapshot_mode != SnapshotMode::NoData => {
            (ledger, true)
        }
        (_, Some(ledger)) => (ledger.after_gap(), true),
    };
    ledger.compare_source(capture, &survey, record.server.as_deref());
    ledger.note_unpublished(&survey);

    let (mut expected, mut amendments) = (survey.clone(), Vec::new());
    if needs_publication {
        let takes_over = context.takes_over(&capture.route) || found.is_none();
        let (survey, ledger) = (&mut expected, &mut ledger);
        amendments =
            Publisher { db, capture, survey, ledger, takes_over, plan, amendments }.plan().await?;
    }
    // This comes first, or after a crash an added table would look as if it had always been followed.
    let saves_first = !is_fresh && home.is_lasting() && !amendments.is_empty();
    if saves_first {
        let (home, ledger) = (home.clone(), ledger.clone());
        let mut written = home.as_written(documents.clone());
        plan.step("note which tables the slot has followed", async move {
            home.write(&ledger, true, &mut written).await
        });
    }
    if !amendments.is_empty() {
        lock(&capture.memory).amendments.clear();
    }
    for amendment in amendments {
        amendment.add_to(plan, db, capture, found.is_some() && !capture.route.once);
    }

    let markers = match capture.is_temporary() {
        true => MarkerSlots::default(),
        false => MarkerSlots::find(db, capture).await?,
    };
    let read = ReadPlan {
        plugin,
        slot: if is_provisional { slot::provisional_name(capture) } else { capture.slot.clone() },
        confirmed: found.and_then(|slot| slot.confirmed),
        is_provisional,
        snapshot: None,
        end: None,
    };
    let mut foreseen = ledger.clone();
    foreseen.reconcile(capture, &expected, is_fresh);
    foreseen.add_repeats(capture, &expected, &markers);
    plan_snapshots(capture, &foreseen, &expected, read.reads_at_once(capture), plan);
    plan_slots(db, capture, &slots, &read, plan).await?;

    let since = trace.as_ref().and_then(|trace| trace.since).filter(|_| found.is_some());
    let traces = Vec::from_iter(trace.as_ref().map(|trace| trace.route.clone()));
    let opener = CaptureOpener {
        db: db.clone(),
        capture: capture.clone(),
        read,
        ledger,
        documents: Some(documents).filter(|_| !saves_first),
        is_fresh,
        roster: survey.roster(),
        markers,
        is_adopted,
        trace,
        since,
    };
    let (sharing, opener) = (Sharing::BySource, Box::new(opener));
    Ok(Some(Prepared { record, displaced: None, traces, sharing, opener }))
}

/// Returns whether the slot has its provisional name in this session. One whose snapshot's progress is
/// stored gets its own name instead, and the rest is read in chunks.
fn plan_first_snapshot(
    db: &Database,
    capture: &Capture,
    found: Option<&Slot>,
    documents: &Documents,
    plan: &mut Plan,
) -> bool {
    let wants_snapshot =
        capture.snapshot_mode != SnapshotMode::NoData || !capture.tables_to_repeat.is_empty();
    let Some(found) = found else { return wants_snapshot && !capture.is_temporary() };
    let is_unfinished = found.name != capture.slot;
    if !is_unfinished || !capture.is_plain() || !wants_snapshot || documents.is_empty() {
        return is_unfinished;
    }
    let (db, capture, name) = (db.clone(), capture.clone(), found.name.clone());
    plan.step("go on with the first snapshot from where it stopped", async move {
        slot::make_permanent(&db, &capture).await?;
        drop_slot(&db, &name).await
    });
    false
}

/// A table that can't be read keeps only its own snapshot waiting, unless all are read at once.
fn plan_snapshots(
    capture: &Capture,
    ledger: &Ledger,
    survey: &Survey,
    at_once: bool,
    plan: &mut Plan,
) {
    let pending = ledger.pending_among(&survey.captured);
    plan.note("tables", None);
    for error in pending.iter().filter_map(|table| fitness::unreadable(table)) {
        plan.refuse_or_warn("tables", at_once || capture.route.once, error);
    }
    announce(&pending, plan);
}

/// The reader creates a slot, since its snapshot is that slot's.
async fn plan_slots(
    db: &Database,
    capture: &Capture,
    slots: &Slots,
    read: &ReadPlan,
    plan: &mut Plan,
) -> Result<()> {
    if let (Some(_), Some(left_over), Some(_)) = (&slots.own, &slots.provisional, read.confirmed) {
        let (db, name) = (db.clone(), left_over.name.clone());
        plan.step(format!("drop slot \"{name}\""), async move { drop_slot(&db, &name).await });
    }
    // Such a snapshot takes a second slot for a moment, and finding none free at its end would waste it.
    let needed = match read.confirmed {
        Some(_) => {
            let needs_second = read.reads_at_once(capture) || slots.own.is_none();
            usize::from(needs_second && slots.require_free().is_ok())
        }
        None if capture.is_temporary() => 1,
        None => (1 + usize::from(read.is_provisional)).saturating_sub(slots.iter().count()),
    };
    plan.require("slot", require_room(db, needed as u32).await)?;
    if read.confirmed.is_none() && !capture.is_temporary() {
        plan.announce(format!("create slot \"{}\"", capture.slot));
    }
    Ok(())
}

/// A store that other routes share may have one of the same name.
fn require_own_record(
    capture: &Capture,
    context: &PlanContext<'_>,
    now: &RouteRecord,
) -> Result<()> {
    let route = &capture.route;
    if (route.state.is_some() || context.is_store_in_destination) && !context.takes_over(route) {
        context.now.require_same_source(route, now)?;
    }
    match now.slot.as_ref().filter(|slot| slot.name != capture.slot && !context.takes_over(route)) {
        None => Ok(()),
        Some(slot) => {
            let problem = format!(
                "route \"{}\" reads slot \"{}\", not \"{}\"",
                route.name, slot.name, capture.slot
            );
            Err(Error::failed(problem).with_fix(
                "give this route another --name, or pass --take-over to give that slot up, and drop it yourself",
            ))
        }
    }
}

async fn choose_plugin(db: &Database, capture: &Capture, found: Option<&Slot>) -> Result<Plugin> {
    let version: u32 = db.value("SELECT current_setting('server_version_num')").await?;
    let pgoutput = Plugin::Pgoutput {
        publications: vec![capture.publication.clone()],
        messages: !capture.is_plain() && version >= FIRST_VERSION_WITH_MESSAGES,
    };
    let allowed = match capture.connector.as_ref().map(|connector| connector.plugin) {
        None | Some(Some(postroom_debezium::Plugin::Pgoutput)) => vec![pgoutput],
        Some(Some(postroom_debezium::Plugin::Decoderbufs)) => vec![Plugin::Decoderbufs],
        Some(None) => vec![pgoutput, Plugin::Decoderbufs],
    };
    let Some(Slot { name, plugin, .. }) = found else { return Ok(allowed[0].clone()) };
    allowed.iter().find(|allowed| allowed.name() == plugin).cloned().ok_or_else(|| {
        Error::failed(format!("slot \"{name}\" uses plugin {plugin}, not {}", allowed[0].name()))
            .with_fix("a slot keeps its plugin: name that in plugin.name, or use another slot")
    })
}
