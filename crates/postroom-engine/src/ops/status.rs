//! Looking at a route from outside. Nothing here writes, and nothing needs a relay to be running.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::contract::{Condition, Limits, Outlook, Parent, Relays, Report};
use crate::log::postgres::SlotHealth;
use crate::route::{FoundState, ResolvedRoute, Route};
use crate::spec::Scope;
use crate::store::{Leases, Selection};
use crate::{Finding, Result};

/// A relay confirms its position every second.
const SLOT_PATIENCE: Duration = Duration::from_secs(4);
const SLOT_LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// A route, with connections to the databases that hold its state.
pub struct Inspector {
    pub(super) route: ResolvedRoute,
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
        route.origin.status(state.outlook(), report).await?;
        if report.relays.as_ref().is_some_and(|relays| relays.lanes_led == 0) {
            let ending = state.record.and_then(|record| record.ending).map(ended_with);
            report.note(Condition::Down, ending.unwrap_or_else(|| {
                Finding::warning(
                    "if a relay ended with an error, such as a rejected event, only its log has that",
                    "read the end of its log, or start it again",
                )
            }));
        }
        return Ok(());
    };
    let leases = tables.leases(&route.spec.key);
    report.relays = Some(relays(&leases, shares_itself).await?);
    let parent = route.origin.parent(state.outlook()).await?;
    let is_only_seen = shares_itself || parent.is_some();
    if let Some(Parent { tables, key, schema }) = parent {
        let relays = report.relays.insert(relays(&tables.leases(&key), false).await?);
        let notices = if relays.lanes_led > 0 { tables.notices(&key).await? } else { Vec::new() };
        if let Some(problem) =
            notices.into_iter().find(|it| it.schema == schema).and_then(|it| it.problem)
        {
            report.note(Condition::Stalled, problem);
        }
    }
    report.is_relay_heard = report.relays.as_ref().is_some_and(|relays| relays.lanes_led > 0);
    report.parked = Some(tables.parked(&route.spec.key).summary(&Selection::All).await?);
    report.stuck = tables.parked(&route.spec.key).stuck_events().await?;
    if let Err(error) = route.origin.status(state.outlook(), report).await {
        report.relays.take_if(|relays| relays.lanes_led == 0);
        return Err(error);
    }
    let is_led = report.relays.as_ref().is_some_and(|relays| relays.lanes_led > 0);
    for (mut finding, is_running) in leases.problems().await? {
        // Such relays come and go, and each has a lane of its own.
        if !is_running && is_only_seen && is_led {
            continue;
        }
        if !is_running && report.findings.iter().all(|known| known.message != finding.message) {
            finding = ended_with(finding);
        }
        report.note(Condition::Stalled, finding);
    }
    Ok(())
}

fn ended_with(mut finding: Finding) -> Finding {
    finding.message.insert_str(0, "the last relay ended with: ");
    finding.into_warning()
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

    /// Adds what a report can't show where no relay holds a lease, and so says how it is doing. A
    /// slot that moves shows that records are taken. This waits a little for that.
    pub async fn verify(&self, report: &mut Report, limits: &Limits) {
        if report.is_relay_heard || report.condition >= Condition::Down {
            return;
        }
        let unseen = match (&report.relays, &report.slot) {
            (None, _) => "whether a relay is running this route, nor how far it is behind",
            (Some(relays), Some(slot)) if relays.lanes_led > 0 && !self.is_moving(slot).await => {
                "whether the sink takes this route's records, and its slot isn't moving"
            }
            _ => return,
        };
        let finding = Finding::failure(
            format!("the database doesn't show {unseen}"),
            "see the relay's log, its /readyz or its own console; with --state naming a database, \
             a relay reports its troubles there",
        );
        let is_excused = limits.allows_down && report.relays.is_none();
        report
            .note(Condition::Unverified, if is_excused { finding.into_warning() } else { finding });
    }

    async fn is_moving(&self, before: &SlotHealth) -> bool {
        let watch = async {
            let mut now = before.clone();
            while now.lag_bytes > 0 && now.confirmed == before.confirmed {
                sleep(SLOT_LOOK_INTERVAL).await;
                now = self.route.origin.slot_health(Outlook::default()).await.ok()??;
            }
            Some(())
        };
        timeout(SLOT_PATIENCE, watch).await.is_ok_and(|moved| moved.is_some())
    }

    /// What is known without asking.
    pub fn blank_report(&self) -> Report {
        blank_report(&self.route)
    }

    /// Says goodbye to the databases. The next question connects again.
    pub async fn close(&self) {
        self.route.close().await;
    }
}
