//! The queries behind a [`Report`].

use postroom::TableName;

use super::{Condition, Parked, Relays, Report, SlotHealth, backlog};
use crate::config::{Mode, OnSent};
use crate::db::Database;
use crate::outbox::Outbox;
use crate::outbox::catalog::{self, Table};
use crate::route::foresee_gap;
use crate::source::capture::Capture;
use crate::source::tail::publication;
use crate::state::{self, Leases, PARKED, ParkedTable, Phase, RouteState, Routes};
use crate::{Error, Finding, Result, Route, Severity};

const MAX_REASON_CHARS: usize = 500;
const ROWS_SAMPLED_FOR_TOPICS: usize = 1000;
const MAX_TOPICS_CHECKED: usize = 20;

pub(super) async fn fill(db: &Database, route: &Route, report: &mut Report) -> Result<()> {
    if route.is_capture() {
        return fill_for_capture(db, route, report).await;
    }
    let outbox = Outbox::find(db, route).await?;
    let table = &outbox.table.name;
    let state = state::recorded(db, table, route).await?;
    report.mode = state.as_ref().map(|state| state.mode).or(route.mode).map(|m| m.to_string());
    report.destination =
        state.as_ref().map(|s| s.destination.clone()).or(report.destination.take());
    report.slot = slot_of(db, state.as_ref()).await?;

    if let Some(state) = state.as_ref().filter(|state| state.mode == Mode::Tail) {
        let published = publication::inspect(db, &outbox).await;
        report.note_outlook(published.clone().map(|_| None))?;
        report.note_outlook(foresee_gap(db, route, &outbox, state, published).await)?;
    }
    if state.is_none() && route.name.is_none() {
        require_no_other_name(db, table).await?;
    }
    let mut parked_rows = Default::default();
    (report.relays, report.parked) = (Some(Relays::default()), Some(Parked::default()));
    if state::tables_exist(db, table).await? {
        report.relays = Some(relays(db, table, route, report).await?);
        report.parked = Some(parked(db, table, route).await?);
        parked_rows = ParkedTable::new(db, table, route).rows_held().await?;
    }
    // Where sent rows stay as they are, or another route marks them, only the slot shows a backlog.
    if on_sent(route, state.as_ref(), &outbox) != OnSent::Keep {
        outbox.layout.markers.iter().try_for_each(|marker| marker.check())?;
        report.backlog = Some(backlog::measure(db, &outbox, parked_rows.iter()).await?);
    }
    Ok(())
}

/// The slot is all the state that a capture has, and its lock.
async fn fill_for_capture(db: &Database, route: &Route, report: &mut Report) -> Result<()> {
    let capture = Capture::new(route)?;
    report.mode = Some("capture".to_owned());
    report.slot = slot_of_capture(db, &capture).await?;
    let leaders = Vec::from_iter(capture.reader(db).await?);
    report.relays = Some(Relays { lanes: 1, lanes_led: leaders.len(), leaders });
    report.note_outlook(capture.rehearse(db).await)
}

/// A report on a route that doesn't exist would hide the state of the one that does.
async fn require_no_other_name(db: &Database, table: &TableName) -> Result<()> {
    if !catalog::exists(db, &table.sibling(state::ROUTES)).await? {
        return Ok(());
    }
    Routes::new(db, table).of_table(table.name()).await?.first().map_or(Ok(()), |other| {
        Err(Error::failed(format!("table \"{table}\" is read by route \"{}\"", other.name))
            .with_help("name that route with --name, or give its config file"))
    })
}

async fn slot_of_capture(db: &Database, capture: &Capture) -> Result<Option<SlotHealth>> {
    for name in capture.slot_names() {
        if let Some(slot) = SlotHealth::read(db, &name).await? {
            return Ok(Some(slot));
        }
    }
    Ok(None)
}

pub(super) async fn parked_at_inbox(db: &Database, route: &Route) -> Result<Parked> {
    parked(db, &inbox(db, route).await?.name, route).await
}

pub(crate) fn subscribed_topics(route: &Route) -> Vec<String> {
    route.subscribe.iter().filter(|name| !name.starts_with('^')).cloned().collect()
}

/// What the route does to sent rows, or would do.
pub(crate) fn on_sent(route: &Route, state: Option<&RouteState>, outbox: &Outbox) -> OnSent {
    let usual = if outbox.layout.markers.is_empty() { OnSent::Keep } else { OnSent::Mark };
    state.map(|state| state.on_sent).or(route.on_sent).unwrap_or(usual)
}

/// The topics that the outbox's next and latest events go to. A capture's depend on its records.
pub(crate) async fn topics(db: &Database, route: &Route) -> Result<Vec<String>> {
    if route.is_capture() {
        return Ok(Vec::new());
    }
    let outbox = Outbox::find(db, route).await?;
    let columns: Vec<_> = outbox.shape.topic_columns().map(|column| outbox.quote(column)).collect();
    if columns.is_empty() {
        return Ok(Vec::from_iter(outbox.shape.topic_of(&[])));
    }
    let (columns, table) = (columns.join(", "), outbox.quoted_name());
    let seq = outbox.layout.seq.as_ref().map(|seq| outbox.quote(seq));
    let order = |way| seq.as_ref().map(|seq| format!("ORDER BY {seq} {way}")).unwrap_or_default();
    let samples = [format!("WHERE {} {}", outbox.unsent_sql(), order("ASC")), order("DESC")];
    let mut topics = indexmap::IndexSet::new();
    for sample in samples {
        let sql = format!("SELECT {columns} FROM {table} {sample} LIMIT {ROWS_SAMPLED_FOR_TOPICS}");
        let rows = db.query(sql).await?;
        let plain =
            rows.iter().filter(|row| (0..row.0.len()).all(|index| is_plain(row.text(index))));
        topics.extend(plain.filter_map(|row| outbox.shape.topic_of(&row.0)));
    }
    Ok(topics.into_iter().take(MAX_TOPICS_CHECKED).collect())
}

/// Any other value may make an illegal topic, which is that event's fault and not the route's.
fn is_plain(value: &str) -> bool {
    value.len() < 200 && value.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

pub(super) async fn inbox(db: &Database, route: &Route) -> Result<Table> {
    let name = route.inbox_table();
    catalog::describe(db, &name).await?.ok_or_else(|| {
        Error::failed(format!("inbox table \"{name}\" does not exist"))
            .with_help("`postroom check` tells what the route lacks")
    })
}

pub(super) async fn slot(db: &Database, route: &Route) -> Result<Option<SlotHealth>> {
    if route.is_capture() {
        return slot_of_capture(db, &Capture::new(route)?).await;
    }
    let Some(table) = catalog::describe(db, &route.table).await? else { return Ok(None) };
    slot_of(db, state::recorded(db, &table.name, route).await?.as_ref()).await
}

async fn slot_of(db: &Database, state: Option<&RouteState>) -> Result<Option<SlotHealth>> {
    let Some(slot) = state.and_then(|state| state.slot.as_ref()) else { return Ok(None) };
    // A slot is recorded before it is created.
    let gone = (slot.phase == Phase::Stream).then(|| SlotHealth::gone(&slot.name));
    Ok(SlotHealth::read(db, &slot.name).await?.or(gone))
}

/// Also notes what each relay says is holding it up.
async fn relays(
    db: &Database,
    beside: &TableName,
    route: &Route,
    report: &mut Report,
) -> Result<Relays> {
    let leases = Leases::new(db, beside, route.name());
    for (problem, is_running) in leases.problems().await? {
        let mut finding = Finding::from_text(Severity::Failure, &problem);
        if !is_running && report.findings.iter().all(|known| known.message != finding.message) {
            finding.message.insert_str(0, "the last relay ended with: ");
            finding.severity = Severity::Warning;
        }
        report.note(Condition::Stalled, finding);
    }
    let lanes = leases.lanes().await?;
    let holders = lanes.iter().filter_map(|lane| lane.holder.as_deref());
    let host_and_pid = |name: &str| name.split('/').take(2).collect::<Vec<_>>().join("/");
    let mut leaders: Vec<_> = holders.map(host_and_pid).collect();
    let lanes_led = leaders.len();
    leaders.sort();
    leaders.dedup();
    Ok(Relays { leaders, lanes: lanes.len(), lanes_led })
}

async fn parked(db: &Database, beside: &TableName, route: &Route) -> Result<Parked> {
    let table = beside.sibling(PARKED);
    if !catalog::exists(db, &table).await? {
        return Ok(Parked::default());
    }
    let key = db.literal(&route.state_key());
    let own = format!("{} WHERE route = {key}", table.quoted(db.dialect()));
    let sql = format!(
        "SELECT count(reason), count(*) - count(reason),
                (SELECT substr(reason, 1, {MAX_REASON_CHARS}) FROM {own} AND reason IS NOT NULL ORDER BY n LIMIT 1)
         FROM {own}"
    );
    let row = db.query_one(sql).await?;
    let first_reason = row.optional_text(2).map(str::to_owned);
    Ok(Parked { rejected: row.parse(0)?, waiting: row.parse(1)?, first_reason })
}
