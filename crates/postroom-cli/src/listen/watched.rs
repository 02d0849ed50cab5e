//! What is known of a route: by its relay in this process, if there is one, and by its database.
//!
//! Requests only read the latest report. However many come, and whatever has become of the
//! database, they are answered at once and add nothing to its load.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use postroom_engine::cli::{Admin, Condition, Delays, Inspector, Limits, Monitor, Report};
use postroom_engine::{Result, Route, State};
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::sleep;

/// Between reports while a console is open, and what is added to that while none is.
const PAUSE: Duration = Duration::from_secs(1);
const PAUSE_UNWATCHED: Duration = Duration::from_secs(4);
/// Counting a large backlog slows the events that pass it, so with no console open that is done seldom.
const PAUSE_BESIDE_BACKLOG: Duration = Duration::from_secs(45);
const LARGE_BACKLOG: u64 = 50_000;
/// A large backlog is slow to count, which may take a tenth of the time, up to this pause.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A report that takes longer says nothing good of the database, and the last one is old by then.
const REPORT_PATIENCE: Duration = Duration::from_secs(6);
const HISTORY_MS: u64 = 15 * 60 * 1000;

/// What this process is doing about a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    Starting,
    Standby,
    /// It has nothing to send.
    Idle,
    Relaying,
    /// It can't reach its source, or its sink takes nothing.
    Stalled,
    Stopped,
    /// Its relay has ended with an error, and stays so.
    Failed,
    /// It runs no relay.
    Watching,
}

impl Activity {
    pub(super) fn word(self) -> &'static str {
        ["starting", "standby", "idle", "relaying", "stalled", "stopped", "failed", "watching"]
            [self as usize]
    }

    pub(super) fn is_ready(self) -> bool {
        !matches!(self, Self::Starting | Self::Stalled | Self::Stopped | Self::Failed)
    }
}

/// A point of each of the console's charts.
#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Sample {
    at_ms: u64,
    events_per_second: Option<f64>,
    /// The mean time that events took to deliver, or the age of the oldest unsent one if greater.
    delay_seconds: Option<f64>,
    backlog_events: Option<u64>,
    wal_bytes: Option<u64>,
    binlog_bytes: Option<u64>,
}

pub(super) struct Watched {
    pub(super) route: Route,
    pub(super) inspector: Inspector,
    pub(super) monitor: Option<Arc<Monitor>>,
    pub(super) admin: Admin,
    wanted: Notify,
    known: Mutex<Known>,
}

struct Known {
    /// `None` until the database has first been asked.
    report: Option<Report>,
    /// When the report that is under way was asked for.
    asked_at: Option<Instant>,
    history: VecDeque<Sample>,
    /// The relay's totals at the last sample.
    totals: (Instant, u64, Delays),
}

impl Watched {
    pub(super) fn new(route: Route, monitor: Option<Arc<Monitor>>) -> Result<Self> {
        let totals = (Instant::now(), 0, Delays::default());
        let known =
            Mutex::new(Known { report: None, asked_at: None, history: VecDeque::new(), totals });
        let (inspector, admin) = (Inspector::new(&route)?, Admin::new(&route)?);
        Ok(Self { route, inspector, monitor, admin, wanted: Notify::new(), known })
    }

    pub(super) fn name(&self) -> &str {
        self.inspector.route_name()
    }

    /// All of them, with nothing known of any.
    pub(super) async fn tenants(&self) -> Result<Vec<Arc<Self>>> {
        let tenants = self.admin.tenants().await?.into_iter();
        tenants.map(|route| Self::new(route, None).map(Arc::new)).collect()
    }

    pub(super) async fn keep_fresh(self: Arc<Self>) {
        loop {
            let began = Instant::now();
            self.known().asked_at = Some(began);
            let mut report = self.inspector.report(&Limits::default()).await;
            self.known().asked_at = None;
            let was_answered = report.condition != Condition::Unknown;
            let rest = if was_answered { began.elapsed() * 10 } else { Duration::ZERO };
            if !self.is_relaying() {
                self.inspector.verify(&mut report, &Limits::default()).await;
            }
            let is_large = report.backlog.as_ref().is_some_and(|it| it.events >= LARGE_BACKLOG);
            let unwatched = if is_large { PAUSE_BESIDE_BACKLOG } else { PAUSE_UNWATCHED };
            self.record(report);
            sleep(rest.clamp(PAUSE, LONGEST_PAUSE)).await;
            tokio::select! { () = sleep(unwatched) => {}, () = self.wanted.notified() => {} }
        }
    }

    /// Has the next report come sooner.
    pub(super) fn hurry(&self) {
        self.wanted.notify_one();
    }

    fn is_relaying(&self) -> bool {
        self.monitor.as_ref().is_some_and(|monitor| monitor.status().state == State::Relaying)
    }

    pub(super) fn is_overdue(&self) -> bool {
        self.known().asked_at.is_some_and(|asked_at| asked_at.elapsed() > REPORT_PATIENCE)
    }

    fn record(&self, report: Report) {
        let known = &mut *self.known();
        let (mut events_per_second, mut mean_delay) = (None, None);
        if let Some(monitor) = &self.monitor {
            let now @ (at, delivered, delays) =
                (Instant::now(), monitor.status().delivered, monitor.delays());
            let (then, delivered_then, delays_then) = std::mem::replace(&mut known.totals, now);
            let seconds = (at - then).max(PAUSE).as_secs_f64();
            // A standby knows nothing of what the leader delivers.
            events_per_second =
                self.is_relaying().then(|| (delivered - delivered_then) as f64 / seconds);
            let count = delays.count() - delays_then.count();
            mean_delay = (count > 0)
                .then(|| (delays.sum_seconds() - delays_then.sum_seconds()) / count as f64);
        }
        // What holds a route up needn't be in its backlog, so an empty one doesn't show that nothing waits.
        let has_problem =
            self.monitor.as_ref().is_some_and(|monitor| monitor.status().problem.is_some());
        let is_held_up = has_problem || report.condition >= Condition::Stalled;
        let backlog = report.backlog.as_ref().filter(|backlog| backlog.events > 0 || !is_held_up);
        let oldest = backlog.and_then(|backlog| backlog.oldest_age_seconds);
        let at_ms =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        known.history.retain(|sample| (sample.at_ms..sample.at_ms + HISTORY_MS).contains(&at_ms));
        known.history.push_back(Sample {
            at_ms,
            events_per_second,
            delay_seconds: oldest.into_iter().chain(mean_delay).reduce(f64::max),
            backlog_events: report.backlog.as_ref().map(|backlog| backlog.events),
            wal_bytes: report.slot.as_ref().filter(|s| !s.is_lost).map(|slot| slot.retained_bytes),
            binlog_bytes: report.binlog.as_ref().and_then(|binlog| binlog.lag_bytes),
        });
        known.report = Some(report);
    }

    /// The database's report, with what the relay here knows better or sooner.
    pub(super) fn report(&self) -> Option<Report> {
        let mut report = self.known().report.clone()?;
        if let Some(status) = self.monitor.as_ref().map(|monitor| monitor.status())
            && let Some(problem) = status.problem
        {
            let has_failed = status.state == State::Failed;
            report.note(
                if has_failed { Condition::Broken } else { Condition::Stalled },
                problem.into(),
            );
        }
        Some(report)
    }

    pub(super) fn history_after(&self, after_ms: u64) -> Vec<Sample> {
        self.known().history.iter().filter(|sample| sample.at_ms > after_ms).copied().collect()
    }

    pub(super) fn activity(&self) -> Activity {
        let known = self.known();
        let Some(status) = self.monitor.as_ref().map(|monitor| monitor.status()) else {
            return match known.report.as_ref().map(|report| report.condition) {
                None => Activity::Starting,
                Some(Condition::Unknown) => Activity::Stalled,
                Some(_) => Activity::Watching,
            };
        };
        let rate = known.history.back().and_then(|sample| sample.events_per_second);
        match status.state {
            State::Failed => Activity::Failed,
            _ if status.problem.is_some() => Activity::Stalled,
            State::Connecting => Activity::Starting,
            State::StandingBy => Activity::Standby,
            State::Relaying if status.delivered > known.totals.1 || rate > Some(0.0) => {
                Activity::Relaying
            }
            State::Relaying => Activity::Idle,
            _ => Activity::Stopped,
        }
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
