//! How a running route is doing.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use tokio::sync::Notify;

use crate::Error;
use crate::base::threads::lock;
use crate::base::{Delays, StuckEvent};

/// A route at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub state: State,
    /// Records that the sink has taken since the start, repeats included.
    pub delivered: u64,
    /// Those of them that an inbox or a NATS stream dropped as repeats.
    pub repeats: u64,
    /// Records that were parked since the start, those that only wait behind another included.
    pub parked: u64,
    /// What is being retried or, once the route has failed, why it did.
    pub problem: Option<Error>,
}

/// What a route is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Opening its source, at the start or after an outage.
    #[default]
    Connecting,
    /// Another relay is running the route.
    StandingBy,
    /// This relay is running the route. [`Status::problem`] says if events are held up.
    Relaying,
    /// It has ended cleanly.
    Stopped,
    /// It has ended with an error, and doesn't restart itself.
    Failed,
}

/// What a route shares with those who watch it.
#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Monitor {
    pub(crate) delivered: std::sync::Arc<AtomicU64>,
    pub(crate) repeats: AtomicU64,
    pub(crate) parked: AtomicU64,
    pub(crate) wake: std::sync::Arc<Notify>,
    condition: Mutex<(State, Option<Error>)>,
    outages: AtomicU64,
    delays: Mutex<Delays>,
    stuck: Mutex<Vec<StuckEvent>>,
    /// Whether it has had work for some time without a break.
    pub(crate) is_behind: AtomicBool,
}

impl Monitor {
    pub fn status(&self) -> Status {
        let (state, problem) = lock(&self.condition).clone();
        let (repeats, parked) = (self.repeats.load(Relaxed), self.parked.load(Relaxed));
        Status { state, problem, delivered: self.delivered(), repeats, parked }
    }

    pub(crate) fn delivered(&self) -> u64 {
        self.delivered.load(Relaxed)
    }

    /// How often the route has gone from having no problem to having one.
    pub fn outages(&self) -> u64 {
        self.outages.load(Relaxed)
    }

    pub fn delays(&self) -> Delays {
        *lock(&self.delays)
    }

    /// The stuck events that are in memory. The route's state has those that were set aside.
    pub fn stuck(&self) -> Vec<StuckEvent> {
        lock(&self.stuck).clone()
    }

    pub(crate) fn note_stuck(&self, events: Vec<StuckEvent>) {
        *lock(&self.stuck) = events;
    }

    /// Takes the timestamps of records that have just become durable.
    pub(crate) fn note_delays(&self, timestamps_ms: impl Iterator<Item = i64>) {
        lock(&self.delays).add(timestamps_ms);
    }

    /// Adds what a tenant has done since its totals were `known`, and takes its delays.
    pub(crate) fn absorb(&self, tenant: &Self, known: &mut [u64; 3]) {
        let totals = |monitor: &Self| {
            [monitor.delivered(), monitor.repeats.load(Relaxed), monitor.parked.load(Relaxed)]
        };
        let now = totals(tenant);
        let before = std::mem::replace(known, now);
        self.delivered.fetch_add(now[0] - before[0], Relaxed);
        self.repeats.fetch_add(now[1] - before[1], Relaxed);
        self.parked.fetch_add(now[2] - before[2], Relaxed);
        lock(&self.delays).merge(&std::mem::take(&mut lock(&tenant.delays)));
    }

    pub(crate) fn note_state(&self, state: State, problem: Option<&Error>) {
        lock(&self.condition).0 = state;
        self.note_problem(problem);
    }

    pub(crate) fn note_problem(&self, problem: Option<&Error>) {
        let before = std::mem::replace(&mut lock(&self.condition).1, problem.cloned());
        self.outages.fetch_add(u64::from(before.is_none() && problem.is_some()), Relaxed);
    }

    pub(crate) fn note_ending(&self, error: Option<&Error>) {
        self.note_state(if error.is_some() { State::Failed } else { State::Stopped }, error);
    }
}
