//! `postroom check`: what a start would meet, found by the start's own guards with nothing written.
//!
//! A start stops at the first failure. This goes on wherever a step doesn't depend on the last.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use postroom::Dialect;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::plan::Plan;
use super::validate::Origin;
use super::{Run, guards, risks, warnings};
use crate::config::Mode;
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::sink::{Destination, Opened};
use crate::source::capture::Capture;
use crate::source::names;
use crate::source::tail::publication;
use crate::source::wal::{self, slot};
use crate::state::{self, ParkedTable};
use crate::status::Monitor;
use crate::watch::{Condition, Inspector, Limits, survey};
use crate::{Error, Finding, Result, Route, Severity};

const DESTINATION_TIME_LIMIT: Duration = Duration::from_secs(30);
const QUERY_TIME_LIMIT: Duration = Duration::from_secs(15);

/// One thing that was looked at. With no finding, all is well with it.
#[derive(Debug, Clone, Serialize)]
pub struct Check {
    pub subject: &'static str,
    pub findings: Vec<Finding>,
}

#[derive(Default)]
struct Checklist(Vec<Check>);

impl Checklist {
    /// Two steps may meet the same fault, which is then listed under the first.
    fn add(&mut self, subject: &'static str, found: Result<impl IntoIterator<Item = Finding>>) {
        let mut findings = found.map_or_else(|error| vec![error.into()], Vec::from_iter);
        let is_clean = findings.is_empty();
        findings.retain(|new| self.findings().all(|known| known.message != new.message));
        match self.0.iter_mut().find(|check| check.subject == subject) {
            Some(check) => check.findings.extend(findings),
            None if is_clean || !findings.is_empty() => self.0.push(Check { subject, findings }),
            None => {}
        }
    }

    fn require<T>(&mut self, subject: &'static str, outcome: Result<T>) -> Option<T> {
        self.add(subject, outcome.as_ref().map(|_| None).map_err(Error::clone));
        outcome.ok()
    }

    fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.0.iter().flat_map(|check| &check.findings)
    }
}

/// Stands in for a destination that wasn't given, under the name that the route has recorded.
struct Unnamed(String);

impl fmt::Display for Unnamed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[async_trait]
impl Destination for Unnamed {
    async fn open(&self) -> Result<Opened> {
        Err(Error::config("no destination was given"))
    }

    async fn check(&self, _: &[String]) -> Vec<Finding> {
        vec![Finding::warning(
            "no destination was given, so none was checked",
            "pass --to, as for `postroom run`",
        )]
    }
}

impl Route {
    /// Fails only if the settings are wrong by themselves.
    #[doc(hidden)]
    pub async fn check(&self) -> Result<Vec<Check>> {
        let mut route = self.clone();
        let has_destination = self.with_connectors_sink()?.to.is_some() || self.handler.is_some();
        if !has_destination {
            (route.exactly_once, route.to_options, route.apply, route.inbox_retention) =
                Default::default();
            route.set("to", "stdout")?;
        }
        let (stop, monitor) = (CancellationToken::new(), Monitor::default());
        let (origin, mut run) = Run::new(&route, &stop, &monitor)?;
        let (mut list, mut topics) = (Checklist::default(), Vec::new());
        if !has_destination {
            run.destination = Box::new(Unnamed(String::new()));
        }
        match &origin {
            Origin::Outbox(address) => {
                if let Some(db) = list.require("database", Database::connect(address).await) {
                    let db = db.with_time_limit(QUERY_TIME_LIMIT);
                    topics = check_outbox(&mut run, has_destination, &db, address, &mut list).await;
                    db.close().await;
                }
            }
            Origin::Capture(capture) => {
                if let Some(db) =
                    list.require("database", Database::connect(&capture.address).await)
                {
                    check_capture(capture, &db.with_time_limit(QUERY_TIME_LIMIT), &mut list).await;
                    db.close().await;
                }
            }
            #[cfg(feature = "kafka")]
            Origin::Kafka(subscription) => {
                list.require("source", subscription.check().await);
                topics = survey::subscribed_topics(&route);
            }
        }
        let is_source_fit = list.findings().all(|found| found.severity != Severity::Failure);
        let looked = tokio::time::timeout(DESTINATION_TIME_LIMIT, run.destination.check(&topics));
        let silence =
            |_| Error::outage("the destination gave no answer").with_help("check its address");
        list.add("destination", looked.await.map_err(silence));
        if is_source_fit {
            list.add("right now", present_troubles(&route).await);
        }
        Ok(list.0)
    }

    /// Where the route reads, with no secret.
    pub(crate) fn describe_source(&self) -> Result<String> {
        Ok(match self.origin()? {
            Origin::Outbox(address) => format!("\"{}\" in {}", self.table, address.identity()),
            Origin::Capture(capture) => capture.to_string(),
            #[cfg(feature = "kafka")]
            Origin::Kafka(subscription) => subscription.to_string(),
        })
    }
}

async fn check_capture(capture: &Capture, db: &Database, list: &mut Checklist) {
    if let Some(config) = db.server()
        && list.require("replication", publication::require_logical_wal(db).await).is_some()
    {
        list.require("replication", wal::connect(config).await);
        list.add("tables", capture.rehearse(db).await);
    }
    list.add("durability", risks::of_durability(db).await);
    list.add("slots", risks::of_wal(db, Mode::Tail, &capture.slot).await);
}

/// Returns the topics that the outbox's events go to.
async fn check_outbox(
    run: &mut Run<'_>,
    has_destination: bool,
    db: &Database,
    address: &Address,
    list: &mut Checklist,
) -> Vec<String> {
    let route = run.route;
    let Some(outbox) = list.require("table", Outbox::find(db, route).await) else {
        return Vec::new();
    };
    // A role that can't read the state tables is told so by the plan.
    let before = state::recorded(db, &outbox.table.name, route).await.ok().flatten();
    if let Some(before) = before.as_ref().filter(|_| !has_destination) {
        run.destination = Box::new(Unnamed(before.destination.clone()));
    }
    let plan = list.require("route", Plan::make(run, db, address).await);
    let state = plan.as_ref().map(|plan| &plan.claim.state);
    let mode = state.map(|s| s.mode).or(route.mode).or(before.as_ref().map(|s| s.mode));
    let mode = mode.unwrap_or(Mode::Poll);
    let on_sent = survey::on_sent(route, state.or(before.as_ref()), &outbox);
    let slot = state.or(before.as_ref()).and_then(|state| state.slot.as_ref());
    let slot_name = slot.map_or_else(
        || names::of_slot(&outbox.table.database, &outbox.table.name, route.name()),
        |slot| slot.name.clone(),
    );
    list.require("route", require_writable(db, route, &outbox).await);

    if let (Some(config), Mode::Tail) = (db.server(), mode) {
        if list.require("replication", publication::require_logical_wal(db).await).is_some() {
            list.require("replication", wal::connect(config).await);
        }
        let published = publication::inspect(db, &outbox).await;
        list.require("publication", require_publication(db, &outbox, published.clone()).await);
        list.require("slot", require_room_for_slot(db, &slot_name).await);
        if let Some(plan) = &plan {
            let state = &plan.claim.state;
            list.add("slot", super::foresee_gap(db, route, &outbox, state, published).await);
        }
    }
    let warnings = warnings::all(db, route, &outbox, (mode, on_sent), &slot_name).await;
    match warnings {
        Ok(checks) => checks.into_iter().for_each(|c| list.add(c.subject, Ok(c.findings))),
        // It is most likely the missing privilege that is listed already.
        Err(error) if error.is_setup() && plan.is_none() => {}
        Err(error) => _ = list.require::<()>("table", Err(error)),
    }
    survey::topics(db, route).await.unwrap_or_default()
}

/// What a start finds out only by trying.
async fn require_writable(db: &Database, route: &Route, outbox: &Outbox) -> Result<()> {
    let table = &outbox.table.name;
    if state::tables_exist(db, table).await? {
        return guards::require_nothing_parked(route, Some(&ParkedTable::new(db, table, route)))
            .await;
    }
    let sql = format!(
        "SELECT has_schema_privilege(relnamespace, 'CREATE') FROM pg_class WHERE oid = {}",
        outbox.table.oid
    );
    if db.dialect() != Dialect::Postgres || db.query_one(sql).await?.is_true(0) {
        return Ok(());
    }
    Err(Error::failed("postroom's state tables are missing, and this role may not create them")
        .with_help("as the table's owner, run `postroom init URL --relay-role ROLE`"))
}

async fn require_publication(
    db: &Database,
    outbox: &Outbox,
    published: Result<Option<String>>,
) -> Result<()> {
    let sql = format!(
        "SELECT has_database_privilege(current_database(), 'CREATE') AND pg_has_role(relowner, 'USAGE')
         FROM pg_class WHERE oid = {}",
        outbox.table.oid
    );
    if published?.is_some() || db.query_one(sql).await?.is_true(0) {
        return Ok(());
    }
    let sql = publication::create_sql(&outbox.table.name);
    Err(Error::failed("the table's publication is missing, and this role may not create it")
        .with_help(format!("as the table's owner, run `postroom init URL`, or {sql}")))
}

async fn require_room_for_slot(db: &Database, name: &str) -> Result<()> {
    let sql = "SELECT count(*) >= current_setting('max_replication_slots')::int, count(*) FROM pg_replication_slots";
    let slots = db.query_one(sql.to_owned()).await?;
    if !slots.is_true(0) || slot::find(db, name).await?.is_some() {
        return Ok(());
    }
    let count = slots.text(1);
    Err(Error::failed(format!("no replication slot is free: max_replication_slots allows {count}"))
        .with_help("drop an unused one (see pg_replication_slots), or raise the setting and restart PostgreSQL"))
}

/// What `status` would say. None of it keeps a relay from starting, so all of it is a warning.
async fn present_troubles(route: &Route) -> Result<Vec<Finding>> {
    let inspector = Inspector::new(route.clone())?;
    let mut report = inspector.report(&Limits::default()).await;
    inspector.close().await;
    // No relay is expected yet, unless its absence is costing WAL. A lost slot has been judged.
    let slot = report.slot.as_ref();
    let unled = report.relays.as_ref().filter(|_| slot.is_none()).and_then(|r| r.finding(None));
    let lost = slot.filter(|slot| slot.is_lost).and_then(|slot| slot.danger(0));
    let is_known = report.condition != Condition::Unknown;
    report.findings.retain(|found| is_known && ![&unled, &lost].contains(&&Some(found.clone())));
    let warning = |found| Finding { severity: Severity::Warning, ..found };
    Ok(report.findings.into_iter().map(warning).collect())
}
