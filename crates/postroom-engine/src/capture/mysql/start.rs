//! What a capture's next session is to do, worked out by reading only.

use postroom_debezium::FirstStart;

use super::ledger::Ledger;
use super::opener::{Beginning, CaptureOpener};
use super::settings::server_of;
use super::survey::Survey;
use super::{Capture, fitness, take_over};
use crate::base::threads::lock;
use crate::capture::ledger::HEADER;
use crate::contract::{KeptBookmark, Plan, PlanContext, Prepared, Sharing};
use crate::log::mysql::{Bookmark, Server};
use crate::sql::Database;
use crate::store::{Documents, RouteRecord, Store};
use crate::{Error, Finding, Result};

/// What a route's store holds of its place and its tables.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) bookmark: Option<Bookmark>,
    pub(super) documents: Documents,
}

impl Stored {
    pub(super) async fn load(capture: &Capture, store: Option<&Store>) -> Result<Self> {
        let Some(store) = store else {
            return Ok(Self { bookmark: lock(&capture.memory).settled.clone(), ..Self::default() });
        };
        let key = &capture.route.key;
        let bookmark = KeptBookmark::load(store, key).await?.map(|kept| kept.bookmark);
        Ok(Self { bookmark, documents: store.documents(key, HEADER, false).await? })
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let position = |it: &Self| it.bookmark.as_ref().map(|bookmark| bookmark.position.clone());
        self.documents == other.documents && position(self) == position(other)
    }
}

pub(super) async fn plan(
    db: &Database,
    capture: &Capture,
    context: &PlanContext<'_>,
    plan: &mut Plan,
) -> Result<Option<Prepared>> {
    let server = server_of(db)?;
    if !fitness::check_binlog(db, &[], context.wants_warnings, plan).await?
        || context.is_starting
            && plan.require("replication", server.require_access().await)?.is_none()
    {
        return Ok(None);
    }
    let stored = Stored::load(capture, context.now.store).await;
    let Some(stored) = plan.require("state", stored)? else { return Ok(None) };
    let Some(ledger) = plan.require("state", Ledger::from_documents(&stored.documents))? else {
        return Ok(None);
    };
    let ledger = ledger.unwrap_or_default();
    let mut survey = None;
    if context.is_starting {
        let present = server.definitions(&capture.narrow_scope()).await;
        let present = present.and_then(|it| Survey::new(capture, &it, &Survey::default()));
        let Some(present) = plan.require("tables", present)? else { return Ok(None) };
        let checked = fitness::check_tables(db, capture, &present, &ledger, plan).await;
        plan.require("tables", checked)?;
        survey = Some(present);
    }
    if !context.is_state_known
        || plan.require("route", require_own_route(capture, context, &ledger))?.is_none()
    {
        return Ok(None);
    }
    let mut record =
        context.now.record.cloned().unwrap_or_else(|| RouteRecord::new(&capture.route.key));
    record.source = Some(capture.db.address.identity());
    let found = match &stored.bookmark {
        Some(bookmark) => go_on(&server, capture, bookmark, plan).await,
        None => begin(db, &server, capture, &record, plan).await,
    };
    let Some(beginning) = plan.require("position", found)?.flatten() else { return Ok(None) };
    if let Some(survey) = &survey {
        let mut foreseen = beginning.ledger(capture, ledger.clone());
        beginning.reconcile(capture, &mut foreseen, survey);
        fitness::check_snapshots(db, capture, (&foreseen, survey), plan).await?;
    }
    if context.now.store.is_none() && !capture.is_temporary() {
        plan.refuse("state", nowhere_to_keep_a_position(capture));
    }
    let (db, capture) = (db.clone(), capture.clone());
    let opener = Box::new(CaptureOpener { db, server, capture, stored, ledger, beginning });
    let sharing = Sharing::BySource;
    Ok(Some(Prepared { record, displaced: None, traces: Vec::new(), sharing, opener }))
}

fn nowhere_to_keep_a_position(capture: &Capture) -> Error {
    let in_source = match capture.is_plain() {
        true => ", or let this user create and write tables in the URL's database",
        false => "",
    };
    Error::failed(
        "the route has nowhere to keep its place in the binlog, and the server keeps none for it",
    )
    .with_fix(format!(
        "name a database with --state, or send to Kafka as a user that may create, read and write \
             the topic postroom.state.{}{in_source}",
        capture.label
    ))
}

/// A store that other routes share may have one of the same name, and so may the source.
fn require_own_route(capture: &Capture, context: &PlanContext<'_>, ledger: &Ledger) -> Result<()> {
    let route = &capture.route;
    if context.takes_over(route) {
        return Ok(());
    }
    if route.state.is_some() || context.is_store_in_destination {
        let now = RouteRecord { source: Some(capture.db.address.identity()), ..Default::default() };
        context.now.require_same_source(route, &now)?;
    }
    let mut names = ledger.tables.keys();
    match names.clone().next().filter(|_| capture.is_plain()) {
        Some(other) if !names.any(|name| capture.tables.includes_name(name)) => {
            let problem =
                format!("route \"{}\" captures other tables, such as \"{other}\"", route.name);
            Err(Error::failed(problem)
                .with_fix("give this route another --name, or pass --take-over to give those up"))
        }
        _ => Ok(()),
    }
}

/// `None` if that is refused.
async fn go_on(
    server: &Server,
    capture: &Capture,
    bookmark: &Bookmark,
    plan: &mut Plan,
) -> Result<Option<Beginning>> {
    let name = bookmark.name();
    let passed_over =
        || "the binlog from the route's position to the present is passed over".into();
    let gap = server.find_gap(bookmark).await?;
    let Some(cause) = gap.or_else(|| capture.route.accepts_gap(&name).then(passed_over)) else {
        let has_lost_sent = has_lost_sent(server, capture, bookmark).await?;
        return Ok(Some(Beginning::Stored { bookmark: bookmark.clone(), has_lost_sent }));
    };
    let is_accepted = gap_is_accepted(capture, &name, &cause, plan);
    Ok(is_accepted.then(|| Beginning::AfterGap(Some(bookmark.position.clone()))))
}

/// Whether the server lacks transactions that this run has sent beyond the stored position.
async fn has_lost_sent(server: &Server, capture: &Capture, stored: &Bookmark) -> Result<bool> {
    let sent = lock(&capture.memory).sent.clone();
    match sent.filter(|sent| !stored.position.covers(&sent.position)) {
        Some(sent) => Ok(server.find_gap(&sent).await?.is_some()),
        None => Ok(false),
    }
}

pub(super) fn gap_is_accepted(capture: &Capture, name: &str, cause: &str, plan: &mut Plan) -> bool {
    let problem = format!("{cause}, so changes since the route last ran may be missing");
    let fix = match &capture.connector {
        _ if capture.is_shadow => "none is needed for a shadow",
        Some(connector) if connector.snapshots_when_needed => {
            "none is needed, since snapshot.mode=when_needed has the tables sent again"
        }
        Some(_) => {
            let afterwards = "it then begins again as at a first start, whose snapshot shows no deletes from the gap";
            return plan.gap("position", name, problem, afterwards);
        }
        None => {
            let afterwards =
                "each table then gets a truncate and a snapshot, unless --start now is given";
            return plan.gap("position", name, problem, afterwards);
        }
    };
    plan.note("position", [Finding::warning(problem, fix)]);
    true
}

/// For a route with no position of its own. `None` if that is refused.
async fn begin(
    db: &Database,
    server: &Server,
    capture: &Capture,
    record: &RouteRecord,
    plan: &mut Plan,
) -> Result<Option<Beginning>> {
    if record.destination.delivered && !capture.is_temporary() {
        let cause = "the route has delivered changes, but its state has no position";
        return Ok(
            gap_is_accepted(capture, "unknown", cause, plan).then_some(Beginning::AfterGap(None))
        );
    }
    let Some(binlog) = capture.binlog().filter(|_| !capture.is_shadow && !capture.is_told_to_start)
    else {
        return Ok(Some(Beginning::Present));
    };
    if let Some(offset) = take_over::find_offset(capture, plan).await? {
        return take_over::plan(db, server, capture, &offset, plan).await;
    }
    match binlog.first_start {
        FirstStart::Snapshot => Ok(Some(Beginning::Present)),
        FirstStart::OldestLog => Ok(Some(Beginning::OldestFile)),
        FirstStart::Refuse => Err(Error::failed(
            "snapshot.mode=recovery goes on from a stored offset, and there is none",
        )
        .with_fix(take_over::FIX)),
    }
}
