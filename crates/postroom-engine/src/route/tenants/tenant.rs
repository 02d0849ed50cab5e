//! One tenant of a running route.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::Family;
use crate::base::Monitor;
use crate::base::retry::Backoff;
use crate::base::threads::lock;
use crate::contract::{Bell, TenantContext};
use crate::route::{Run, registry};
use crate::spec::{Start, Tenancy};
use crate::store::HeldLanes;
use crate::{Error, Result, State};

/// By then a table that was dropped is known to be gone, and its failure is no news.
const FIRST_RETRY: Duration = Duration::from_millis(1500);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A start that takes longer is probably waiting for a lock, and no longer counts as one.
const START_TIME: Duration = Duration::from_secs(1);
const START_LOOK_INTERVAL: Duration = Duration::from_millis(5);
/// Most hold for every tenant alike, and `check` lists them all.
const MAX_WARNINGS_LOGGED: usize = 10;

/// What a tenant's run has from its parent.
pub(in crate::route) struct Patronage {
    pub(in crate::route) context: TenantContext,
    pub(in crate::route) lanes: HeldLanes,
    warnings_logged: Arc<AtomicUsize>,
}

impl Patronage {
    pub(in crate::route) fn may_warn(&self) -> bool {
        self.warnings_logged.fetch_add(1, Relaxed) < MAX_WARNINGS_LOGGED
    }
}

pub(super) struct Tenant {
    tenancy: Tenancy,
    first_rows: Option<Start>,
    takes_over: bool,
    stop: CancellationToken,
    monitor: Monitor,
    bell: Arc<Bell>,
    /// Why it failed, until it runs again.
    failure: Mutex<Option<Error>>,
    /// What its parent has counted of the monitor's totals.
    handed_in: Mutex<[u64; 3]>,
}

impl Tenant {
    pub(super) fn new(
        tenancy: Tenancy,
        first_rows: Option<Start>,
        takes_over: bool,
        stop: &CancellationToken,
    ) -> Self {
        let (monitor, failure, handed_in): (Monitor, _, _) = Default::default();
        let (bell, stop) = (Arc::new(Bell::new(monitor.wake.clone())), stop.child_token());
        Self { tenancy, first_rows, takes_over, stop, monitor, bell, failure, handed_in }
    }

    pub(super) fn schema(&self) -> &str {
        &self.tenancy.schema
    }

    /// False if it was stopping already.
    pub(super) fn dismiss(&self) -> bool {
        let was_running = !self.stop.is_cancelled();
        self.stop.cancel();
        was_running
    }

    pub(super) fn problem(&self) -> Option<Error> {
        let problem = lock(&self.failure).clone().or_else(|| lock(&self.bell.trouble).clone());
        problem.or_else(|| self.monitor.status().problem).filter(|_| !self.stop.is_cancelled())
    }

    pub(super) fn has_waiting_events(&self) -> bool {
        *lock(&self.bell.has_stored_events) || self.monitor.is_behind.load(Relaxed)
    }

    pub(super) fn hand_in_counts(&self, parent: &Monitor) {
        parent.absorb(&self.monitor, &mut lock(&self.handed_in));
    }

    /// Runs until it is stopped. In a bounded run it gets one try, and returns how many events are parked.
    pub(super) async fn run(&self, family: &Family<'_>) -> Result<u64> {
        let span = tracing::info_span!("tenant", schema = %self.schema());
        self.keep_trying(family).instrument(span).await
    }

    async fn keep_trying(&self, family: &Family<'_>) -> Result<u64> {
        let (mut backoff, mut failed_at) =
            (Backoff::new(FIRST_RETRY, LONGEST_RETRY), None::<Instant>);
        loop {
            let error = match self.try_once(family).boxed().await {
                Err(error) if !family.run.route.spec.once => error,
                ending => return ending,
            };
            self.monitor.note_state(State::Connecting, None);
            let is_lasting = failed_at
                .replace(Instant::now())
                .is_some_and(|at| at.elapsed() < 3 * LONGEST_RETRY);
            if !is_lasting {
                backoff.reset();
            } else if lock(&self.failure).replace(error.clone()).as_ref() != Some(&error)
                && !self.stop.is_cancelled()
            {
                let (schema, cause) = (self.schema(), error.message());
                tracing::error!(
                    fix = error.fix(),
                    "tenant \"{schema}\" has failed, and is tried again: {cause}"
                );
            }
            if self.stop.run_until_cancelled(sleep(backoff.next_delay())).await.is_none() {
                return Ok(0);
            }
        }
    }

    async fn try_once(&self, family: &Family<'_>) -> Result<u64> {
        let Some(turn) = self.stop.run_until_cancelled(family.starts.acquire()).await else {
            return Ok(0);
        };
        let parent = family.run;
        let mut settings = parent.route.settings.for_tenant(self.tenancy.clone(), self.first_rows);
        settings.set("take_over", &self.takes_over.to_string())?;
        let route = registry::resolve_tenant(parent.route, settings, family.destination.clone())?;
        let mut run = Run::new(&route, &self.stop, &self.monitor)?;
        run.relay_name.clone_from(&parent.relay_name);
        run.patronage = Some(Patronage {
            context: TenantContext { bell: self.bell.clone(), shared: family.shared.clone() },
            lanes: family.lanes.clone(),
            warnings_logged: family.warnings_logged.clone(),
        });
        let follow_start = async {
            let (began, mut turn) = (Instant::now(), Some(turn));
            while self.monitor.status().state != State::Relaying {
                turn.take_if(|_| began.elapsed() >= START_TIME);
                sleep(if turn.is_some() { START_LOOK_INTERVAL } else { START_TIME }).await;
            }
            drop(turn);
            // One that fails again at once has not recovered.
            if lock(&self.failure).is_some() {
                sleep(FIRST_RETRY).await;
                *lock(&self.failure) = None;
                tracing::info!("tenant \"{}\" has recovered", self.schema());
            }
            std::future::pending().await
        };
        tokio::select! { ending = run.sessions_of_tenant() => ending, never = follow_start => never }
    }
}
