//! What a running route says in its log without being asked.
//!
//! This runs beside the route's sessions, not in one: a slot grows most when no session can begin,
//! and a slow look at the destination must not delay the first event.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::{Inspector, Limits, Link, Monitor, survey};
use crate::config::Mode;
use crate::db::Address;
use crate::sink::Destination;
use crate::{Route, Severity, State};

const FIRST_LOOK: Duration = Duration::from_secs(1);
/// By then the route has said for itself whatever stops its events.
const TIME_TO_MEET_A_FAILURE: Duration = Duration::from_secs(3);
const SLOT_INTERVAL: Duration = Duration::from_secs(10);
/// Another relay may start to tail.
const NO_SLOT_INTERVAL: Duration = Duration::from_secs(300);

pub(crate) async fn keep(route: &Route, to: &dyn Destination, monitor: &Monitor) -> Infallible {
    if let Some(inspector) = Inspector::new(route.clone()).ok().filter(|_| !route.once) {
        tokio::join!(check_destination(&inspector, to, monitor), watch_slot(&inspector));
    }
    std::future::pending().await
}

async fn check_destination(inspector: &Inspector, to: &dyn Destination, monitor: &Monitor) {
    while monitor.status().state == State::Connecting {
        sleep(FIRST_LOOK).await;
    }
    let route = &inspector.route;
    let topics = match &inspector.origin {
        Some(origin) => origin.ask(|db| async move { survey::topics(&db, route).await }).await,
        None => Ok(survey::subscribed_topics(route)),
    };
    let topics = topics.unwrap_or_default();
    let (failures, warnings): (Vec<_>, Vec<_>) = to
        .check_at_start(&topics)
        .await
        .into_iter()
        .partition(|found| found.severity == Severity::Failure);
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    sleep(TIME_TO_MEET_A_FAILURE).await;
    if monitor.outages() == 0 {
        failures.iter().for_each(|failure| tracing::warn!("{failure}"));
    }
}

/// Says when the slot comes into danger, when that gets grave, and when it is over.
async fn watch_slot(inspector: &Inspector) {
    let route = &inspector.route;
    let is_postgres = |origin: &&Link| matches!(origin.address, Address::Postgres(_));
    let Some(origin) = inspector.origin.as_ref().filter(is_postgres) else { return };
    let (mut pause, mut said) = (FIRST_LOOK, None::<Severity>);
    loop {
        sleep(std::mem::replace(&mut pause, SLOT_INTERVAL)).await;
        let slot = match origin.ask(|db| async move { survey::slot(&db, route).await }).await {
            Ok(Some(slot)) if !slot.is_lost => slot,
            Ok(None) if route.mode != Some(Mode::Tail) && route.reads_outbox() => {
                pause = NO_SLOT_INTERVAL;
                continue;
            }
            // The session reports a lost slot, and a lost database.
            _ => continue,
        };
        match slot.danger(Limits::default().max_wal_bytes) {
            Some(danger) if Some(danger.severity) > said => {
                said = Some(danger.severity);
                tracing::warn!("{danger}");
            }
            None if said.take().is_some() => {
                tracing::info!("slot \"{}\" has recovered, and holds back little WAL", slot.name);
            }
            _ => {}
        }
    }
}
