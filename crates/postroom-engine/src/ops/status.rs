//! Looking at a route from outside. Nothing here writes, and nothing needs a relay to be running.

use crate::contract::{Condition, Limits, Relays, Report};
use crate::route::{FoundState, ResolvedRoute, Route};
use crate::spec::Scope;
use crate::sql::search::SearchHit;
use crate::store::{Leases, Selection};
use crate::{Finding, Result};

/// A route, with connections to the databases that hold its state.
pub struct Inspector {
    route: ResolvedRoute,
}

pub(super) fn blank_report(route: &ResolvedRoute) -> Report {
    Report::new(
        &route.spec.name,
        route.origin.to_string(),
        route.destination.as_ref().map(ToString::to_string),
    )
}

/// What keeps it from finding out is among the report's findings.
pub(super) async fn report(route: &ResolvedRoute, limits: &Limits) -> Report {
    let (mut report, mut is_reached) = (blank_report(route), false);
    let look = async {
        route.origin.connect().await?;
        is_reached = true;
        fill(route, &mut report).await
    };
    if let Err(error) = route.ask(look).await {
        report.note(
            if is_reached && !error.is_outage() { Condition::Broken } else { Condition::Unknown },
            error.into(),
        );
    }
    if report.condition < Condition::Broken {
        fill_inbox(route, &mut report).await;
    }
    report.judge(limits);
    report
}

/// The inbox may be in another database than all else, and out of reach alone.
async fn fill_inbox(route: &ResolvedRoute, report: &mut Report) {
    let Some(destination) = &route.destination else { return };
    if !destination.traits().scopes.contains(&Scope::Statement) {
        return;
    }
    let look = async {
        let record = route.find_state().await?.record;
        destination.inbox_health(record.and_then(|r| r.destination.layout).as_deref()).await
    };
    match route.ask(look).await {
        Ok(health) => report.inbox = health,
        Err(error) => {
            report.note(Condition::Attention, error.context("cannot see the inbox").into())
        }
    }
}

async fn fill(route: &ResolvedRoute, report: &mut Report) -> Result<()> {
    let shares_itself = route.origin.traits().shares_itself;
    let state = match route.find_state().await {
        // Its slot can be looked at all the same.
        Err(error) if shares_itself => {
            _ = route.origin.status(FoundState::default().outlook(), report).await;
            return Err(error);
        }
        state => state?,
    };
    route.require_own_record(&state).await?;
    if let Some(record) = &state.record {
        report.destination = Some(record.destination.address.clone());
    }
    let Some(tables) = state.tables() else {
        return route.origin.status(state.outlook(), report).await;
    };
    let leases = tables.leases(&route.spec.key);
    report.relays = Some(relays(&leases, shares_itself).await?);
    report.parked = Some(tables.parked(&route.spec.key).summary(&Selection::All).await?);
    if let Err(error) = route.origin.status(state.outlook(), report).await {
        report.relays.take_if(|relays| relays.lanes_led == 0);
        return Err(error);
    }
    let is_led = report.relays.as_ref().is_some_and(|relays| relays.lanes_led > 0);
    for (mut finding, is_running) in leases.problems().await? {
        // Such relays come and go, and each has a lane of its own.
        if !is_running && shares_itself && is_led {
            continue;
        }
        if !is_running && report.findings.iter().all(|known| known.message != finding.message) {
            finding.message.insert_str(0, "the last relay ended with: ");
            finding = finding.into_warning();
        }
        report.note(Condition::Stalled, finding);
    }
    Ok(())
}

async fn relays(leases: &Leases, shares_itself: bool) -> Result<Relays> {
    let lanes = leases.lanes().await?;
    let holders = lanes.iter().filter_map(|lane| lane.holder.as_deref());
    let host_and_pid = |name: &str| name.split('/').take(2).collect::<Vec<_>>().join("/");
    let mut leaders: Vec<_> = holders.map(host_and_pid).collect();
    let lanes_led = leaders.len();
    leaders.sort();
    leaders.dedup();
    Ok(Relays {
        leaders,
        lanes: if shares_itself { lanes_led.max(1) } else { lanes.len() },
        lanes_led,
    })
}

impl Inspector {
    /// Connects only when it is first asked something.
    pub fn new(route: &Route) -> Result<Self> {
        Ok(Self { route: super::resolve(route)? })
    }

    pub fn route_name(&self) -> &str {
        &self.route.spec.name
    }

    /// How the route is doing.
    pub async fn report(&self, limits: &Limits) -> Report {
        report(&self.route, limits).await
    }

    /// What is known without asking.
    pub fn blank_report(&self) -> Report {
        blank_report(&self.route)
    }

    /// The event that has `text` as its id, or else the newest that have it as their key.
    pub async fn search(&self, text: &str) -> Result<Vec<SearchHit>> {
        let route = &self.route;
        let search = async {
            let state = route.find_state().await?;
            let layout =
                state.record.as_ref().and_then(|record| record.destination.layout.as_deref());
            let mut found = match (route.origin.rows(), &route.destination) {
                (Some(rows), _) => rows.search(state.outlook(), text).await?,
                (None, Some(destination)) => destination.search(layout, text).await?,
                (None, None) => Vec::new(),
            };
            if let Some(tables) = state.tables() {
                tables.parked(&route.spec.key).complete_search(text, &mut found).await?;
            }
            Ok(found)
        };
        route.ask(search).await
    }

    /// Says goodbye to the databases. The next question connects again.
    pub async fn close(&self) {
        self.route.close().await;
    }
}

impl Report {
    /// What it can't show of a route that has no state tables, since only the relay knows.
    pub fn blind_spot(&self) -> Option<Finding> {
        let unseen = match self.relays {
            _ if self.parked.is_some() || self.condition >= Condition::Broken => return None,
            None => "whether a relay is running this route, nor how far it is behind",
            Some(_) => "whether the sink takes this route's records, until the slot falls behind",
        };
        let fix =
            "name a database for the route's state with --state, or watch the relay's /readyz";
        Some(Finding::warning(format!("the database doesn't show {unseen}"), fix))
    }
}
