//! What a running route says in its log without being asked.
//!
//! This runs beside the route's sessions, not in one: a slot grows most when no session can begin,
//! and a slow look at the destination must not delay the first event.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Run;
use crate::contract::Limits;
use crate::{Finding, Severity, State};

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// By then the route has said for itself whatever stops its events.
const TIME_TO_MEET_A_FAILURE: Duration = Duration::from_secs(3);
const LOG_INTERVAL: Duration = Duration::from_secs(10);
const LOOK_TIME_LIMIT: Duration = Duration::from_secs(15);

pub(super) async fn keep_checking(run: &Run<'_>) -> Infallible {
    if !run.route.spec.once {
        tokio::join!(check_destination(run), watch_log(run));
    }
    std::future::pending().await
}

async fn check_destination(Run { route, destination, monitor, .. }: &Run<'_>) {
    while monitor.status().state == State::Connecting {
        sleep(FIRST_LOOK).await;
    }
    let topics = async { route.origin.topics(route.find_state_with(None).await?.outlook()).await };
    let topics = topics.await.unwrap_or_default();
    let findings = destination.check_at_start(&topics).await.into_iter();
    let (failures, warnings): (Vec<_>, Vec<_>) =
        findings.partition(|found| found.severity == Severity::Failure);
    warnings.iter().for_each(Finding::warn);
    sleep(TIME_TO_MEET_A_FAILURE).await;
    if monitor.outages() == 0 {
        failures.iter().for_each(Finding::warn);
    }
}

/// Says when the route's place in its log comes into danger, when that gets grave, and when it is over.
async fn watch_log(Run { route, .. }: &Run<'_>) {
    let (origin, mut pause, mut said) = (&route.origin, FIRST_LOOK, None::<Severity>);
    while origin.may_have_a_slot() || origin.may_read_a_binlog() {
        sleep(std::mem::replace(&mut pause, LOG_INTERVAL)).await;
        // The session reports a lost place, and a lost database.
        let look = async {
            let state = route.find_state_with(None).await.ok()?;
            if origin.may_read_a_binlog() {
                let binlog =
                    origin.binlog_health(state.outlook()).await.ok()?.filter(|it| !it.is_lost)?;
                return Some((binlog.danger(), "the route is near the binlog's end again".into()));
            }
            let slot = origin.slot_health(state.outlook()).await.ok()?.filter(|it| !it.is_lost)?;
            let relief = format!("slot \"{}\" has recovered, and holds back little WAL", slot.name);
            Some((slot.danger(Limits::default().max_wal_bytes), relief))
        };
        match timeout(LOOK_TIME_LIMIT, look).await {
            Ok(Some((Some(danger), _))) if Some(danger.severity) > said => {
                said = Some(danger.severity);
                danger.warn();
            }
            Ok(Some((None, relief))) if said.take().is_some() => tracing::info!("{relief}"),
            _ => {}
        }
    }
}
