//! What a capture's next session is to do, worked out by reading only.

use std::sync::Arc;

use postroom_debezium::SnapshotMode;
use postroom_pgwal::Plugin;

use super::catalog::Catalog;
use super::comment::{Note, SlotTrace};
use super::continuity::Continuity;
use super::marker_slots::MarkerSlots;
use super::reading::CaptureOpener;
use super::slot::{self, Slots};
use super::survey::Survey;
use super::{Capture, ReadPlan, pending, publication};
use crate::base::error::nearest;
use crate::base::threads::lock;
use crate::contract::{Plan, PlanContext, Prepared, Sharing};
use crate::log::postgres::continuity::ServerChange;
use crate::log::postgres::slot::{Slot, drop as drop_slot, require_room};
use crate::sql::Database;
use crate::store::{Phase, RouteRecord, SlotRecord};
use crate::{Error, Finding, Result};

const FIRST_VERSION_WITH_MESSAGES: u32 = 140_000;
const FIRST_VERSION_WITH_FAILOVER: u32 = 170_000;

pub(super) async fn plan(
    db: &Database,
    capture: &Capture,
    context: &PlanContext<'_>,
    plan: &mut Plan,
) -> Result<Option<Prepared>> {
    let version: u32 = db.value("SELECT current_setting('server_version_num')").await?;
    plan.require("slot", slot::require_names_to_be_free(db, capture).await)?;
    let slots = Slots::find(db, capture).await?;
    let before = context.now.read_again().await?;
    let Some(plugin) =
        plan.require("slot", choose_plugin(capture, slots.iter().next(), version))?
    else {
        return Ok(None);
    };
    let needs_publication = plugin != Plugin::Decoderbufs && !capture.is_snapshot_only();
    let survey = Survey::take(db, capture, needs_publication).await?;
    let checked = check_tables(db, capture, &survey, context.is_starting, plan).await;
    // Under a slot, a missing table would also look as if it had left the capture.
    let can_go_on =
        |has_all| has_all || slots.iter().next().is_none() && !survey.captured.is_empty();
    if !plan.require("tables", checked)?.is_some_and(can_go_on) || !context.is_state_known {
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
    let (has_store, before) = (context.now.store.is_some(), before.as_ref());
    let continuity = Continuity {
        db,
        capture,
        slots: &slots,
        survey: &survey,
        needs_publication,
        record: before,
        change,
        has_store,
    };
    let goes_on = continuity.plan(plan);
    plan.note("database", change.warning());

    let found = slots.iter().next().filter(|_| goes_on);
    let wants_snapshot =
        capture.snapshot_mode != SnapshotMode::NoData || !capture.tables_to_repeat.is_empty();
    let is_provisional =
        found.map_or(wants_snapshot && !capture.is_temporary(), |slot| slot.name != capture.slot);
    let comment = survey.writable_comment().filter(|_| !capture.is_temporary());
    let recorded_slot = record.slot.take().filter(|slot| goes_on && slot.name == capture.slot);
    let noted = match comment {
        Some(comment) => Note::find(comment, &capture.slot),
        None => recorded_slot.as_ref().and_then(|slot| slot.published.as_deref()).map(Note::parse),
    };
    let noted = noted.or(lock(&capture.memory).note.clone()).filter(|_| goes_on);
    let fresh = SlotRecord {
        name: capture.slot.clone(),
        phase: Phase::Drain,
        published: None,
        position: None,
    };
    record.slot = Some(recorded_slot.unwrap_or(fresh));
    let trace = comment.and_then(|comment| SlotTrace::find(comment, &capture.slot));

    let is_adopted = noted.is_none();
    let read = ReadPlan {
        plugin,
        slot: if is_provisional { slot::provisional_name(capture) } else { capture.slot.clone() },
        confirmed: found.and_then(|slot| slot.confirmed),
        enables_failover: capture
            .connector
            .as_ref()
            .is_some_and(|connector| connector.failover_slot)
            && version >= FIRST_VERSION_WITH_FAILOVER
            && !capture.is_temporary()
            && !is_provisional,
        is_provisional,
        survey,
        snapshot: None,
        end: None,
    };
    // A slot with no note is taken over as it is, with the tables that it has been sending.
    let followed =
        (goes_on && !is_provisional).then(|| noted.unwrap_or_else(|| read.note(capture, &[])));
    let mut expected = read.survey.clone();
    if needs_publication {
        publication::plan(db, capture, context, &mut expected, followed.as_ref(), plan).await?;
    }
    let markers = if capture.is_temporary() {
        MarkerSlots::default()
    } else {
        MarkerSlots::find(db, capture).await?
    };
    let pending = pending::tables(capture, &expected, followed.as_ref(), &markers);
    plan.note("tables", None);
    pending::unreadable(&pending).for_each(|error| plan.refuse("tables", error));
    plan_slots(db, capture, &slots, &read, !pending.is_empty(), plan).await?;
    if !pending.is_empty() {
        let names: Vec<_> = pending.iter().take(3).map(|table| format!("\"{table}\"")).collect();
        let more = if pending.len() > 3 {
            format!(" and {} more tables", pending.len() - 3)
        } else {
            String::new()
        };
        plan.announce(format!("send a snapshot of {}{more}", names.join(", ")));
    }

    let since = trace.as_ref().and_then(|trace| trace.since).filter(|_| goes_on);
    let route_trace = trace.as_ref().map(|trace| trace.route.clone());

    let opener = CaptureOpener {
        db: db.clone(),
        capture: capture.clone(),
        read,
        followed,
        markers,
        is_adopted,
        trace,
        since,
    };
    Ok(Some(Prepared {
        record,
        displaced: None,
        traces: Vec::from_iter(route_trace),
        sharing: Sharing::BySource,
        opener: Box::new(opener),
    }))
}

/// The reader creates a slot, since its snapshot is that slot's.
async fn plan_slots(
    db: &Database,
    capture: &Capture,
    slots: &Slots,
    read: &ReadPlan,
    has_snapshot: bool,
    plan: &mut Plan,
) -> Result<()> {
    if let (Some(_), Some(left_over), Some(_)) = (&slots.own, &slots.provisional, read.confirmed) {
        let (db, name) = (db.clone(), left_over.name.clone());
        plan.step(format!("drop slot \"{name}\""), async move { drop_slot(&db, &name).await });
    }
    // A snapshot takes a second slot for a moment, and finding none free at its end would waste it.
    let needed = match read.confirmed {
        Some(_) => {
            usize::from((has_snapshot || read.is_provisional) && slots.require_free().is_ok())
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

/// Returns whether every table that was named is there.
async fn check_tables(
    db: &Database,
    capture: &Capture,
    survey: &Survey,
    is_starting: bool,
    plan: &mut Plan,
) -> Result<bool> {
    let captured = &survey.captured;
    let is_captured = |name: &&_| captured.iter().any(|table| table.table_name() == **name);
    let missing = Vec::from_iter(capture.tables.iter().filter(|name| !is_captured(name)));
    for name in &missing {
        let fix = nearest(&name.to_string(), survey.names.iter().map(String::as_str)).map_or_else(
            || "name tables as SCHEMA.NAME; views can't be captured".to_owned(),
            |near| format!("did you mean \"{near}\"?"),
        );
        plan.refuse("tables", Error::failed(format!("there is no table \"{name}\"")).with_fix(fix));
    }
    for table in captured {
        if capture.is_plain() && table.captured_ancestor.is_some() {
            return Err(Error::failed(format!("\"{table}\" is part of a captured table"))
                .with_fix("capture a partitioned table or its partitions, not both"));
        }
        let Some(unlogged) = &table.unlogged else { continue };
        let problem =
            Error::failed(format!("table {unlogged} is UNLOGGED, so its changes are never sent"))
                .with_fix(format!("ALTER TABLE {unlogged} SET LOGGED;"));
        plan.refuse_or_warn("tables", capture.is_plain(), problem);
    }
    if !is_starting {
        return Ok(missing.is_empty());
    }
    for name in capture.tables_to_repeat.iter().filter(|name| !is_captured(name)) {
        let error = Error::failed(format!("--snapshot names \"{name}\", which isn't captured"));
        plan.refuse("tables", error.with_fix("name captured tables, as SCHEMA.NAME"));
    }
    if captured.is_empty() && missing.is_empty() {
        let fix = "check table.include.list: it holds SCHEMA.NAME";
        plan.note("tables", [Finding::warning("no table passes the connector's filters yet", fix)]);
    }
    let row = db.query_one(Catalog::sql(captured.iter().map(|table| table.oid), [])).await?;
    let catalog = Catalog::parse(&row)?;
    for described in &catalog.tables {
        let table = Arc::new(catalog.table(described, |_, _| true));
        plan.require("tables", lock(&capture.shaper).check(&table))?;
    }
    Ok(missing.is_empty())
}

fn choose_plugin(capture: &Capture, found: Option<&Slot>, version: u32) -> Result<Plugin> {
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
