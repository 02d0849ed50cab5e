//! `postroom run`: every route at once, until none is left running or a signal stops them.
//!
//! A route that fails stays failed, and the others go on. SIGHUP reads the routes anew.

use std::collections::HashMap;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use postroom_engine::cli::{CancellationToken, Monitor};
use postroom_engine::{Route, State, Summary};
use tokio::task::{self, JoinSet};
use tracing::Instrument;

use crate::failure::Failure;
use crate::listen::{self, ListenArgs, LiveBoard};
use crate::signals::{StopSignals, catch_hangups};

const EXIT_PARKED: u8 = 3;
/// Routes stop well within this. Leaving without them loses nothing.
const STOP_TIME_LIMIT: Duration = Duration::from_secs(15);

/// A route of the config as it is now.
struct Entry {
    route: Route,
    monitor: Arc<Monitor>,
    stop: CancellationToken,
    is_started: bool,
    /// Set if it ended in a way that the exit code has to tell.
    exit_code: Option<ExitCode>,
}

#[derive(Default)]
struct Supervisor {
    entries: Vec<Entry>,
    tasks: JoinSet<postroom_engine::Result<Summary>>,
    /// Each task's route. One that is no longer among the entries is on its way out.
    running: HashMap<task::Id, (String, Arc<Monitor>)>,
    stop: CancellationToken,
    board: Option<LiveBoard>,
}

pub(crate) async fn all(
    listening: &ListenArgs,
    load: impl Fn() -> Result<Vec<Route>, Failure>,
) -> Result<ExitCode, Failure> {
    let (mut signals, mut hangups) = (StopSignals::catch()?, catch_hangups()?);
    let mut supervisor = Supervisor::default();
    supervisor.configure(load()?)?;
    supervisor.board = listen::beside_relays(listening, supervisor.watched()).await?;
    loop {
        supervisor.start_waiting_routes();
        tokio::select! {
            () = signals.next() => supervisor.stop.cancel(),
            _ = hangups.recv(), if !supervisor.stop.is_cancelled() => {
                match load().and_then(|routes| supervisor.configure(routes)) {
                    Ok(changes) => tracing::info!("reloaded the routes: {changes}"),
                    Err(failure) => failure.within("cannot reload, so nothing has changed").log(),
                }
            }
            ended = supervisor.tasks.join_next_with_id() => match ended {
                None => return Ok(supervisor.exit_code()),
                Some(ended) => supervisor.note_ending(ended.map_err(std::io::Error::from)?),
            },
        }
    }
}

impl Supervisor {
    /// Changes nothing unless all the routes are valid. Returns what it did, in words.
    fn configure(&mut self, routes: Vec<Route>) -> Result<String, Failure> {
        for route in &routes {
            route.validate().map_err(|error| blame(route.name(), error, routes.len()))?;
        }
        let mut before = std::mem::take(&mut self.entries);
        let (mut unchanged, mut restarted, mut added) = (0, 0, 0);
        for route in routes {
            let old = before.iter().position(|old| old.route.name() == route.name());
            match old.map(|index| before.remove(index)) {
                Some(old) if old.route.has_same_settings(&route) && !old.has_failed() => {
                    unchanged += 1;
                    self.entries.push(old);
                    continue;
                }
                Some(old) => {
                    restarted += 1;
                    old.stop.cancel();
                }
                None => added += 1,
            }
            let (monitor, stop) = (Arc::default(), self.stop.child_token());
            self.entries.push(Entry { route, monitor, stop, is_started: false, exit_code: None });
        }
        before.iter().for_each(|removed| removed.stop.cancel());
        if let Some(Err(failure)) = self.board.as_ref().map(|board| board.show(self.watched())) {
            failure.log();
        }
        let removed = before.len();
        Ok(format!(
            "{added} added, {restarted} restarted, {removed} removed, {unchanged} unchanged"
        ))
    }

    fn watched(&self) -> Vec<(Route, Option<Arc<Monitor>>)> {
        self.entries
            .iter()
            .map(|entry| (entry.route.clone(), Some(entry.monitor.clone())))
            .collect()
    }

    fn position(&self, monitor: &Arc<Monitor>) -> Option<usize> {
        self.entries.iter().position(|entry| Arc::ptr_eq(&entry.monitor, monitor))
    }

    /// Only once those on their way out have ended, since a new route may take over from any of them.
    fn start_waiting_routes(&mut self) {
        if self.stop.is_cancelled()
            || self.running.values().any(|(_, monitor)| self.position(monitor).is_none())
        {
            return;
        }
        for entry in self.entries.iter_mut().filter(|entry| !entry.is_started) {
            entry.is_started = true;
            let span = tracing::info_span!("route", name = %entry.route.name());
            let run = one(entry.route.clone(), entry.stop.clone(), entry.monitor.clone());
            let id = self.tasks.spawn(run.instrument(span)).id();
            self.running.insert(id, (entry.route.name().to_owned(), entry.monitor.clone()));
        }
    }

    fn note_ending(&mut self, (id, ending): (task::Id, postroom_engine::Result<Summary>)) {
        let Some((name, monitor)) = self.running.remove(&id) else { return };
        let exit_code = match ending {
            Ok(summary) => (summary.still_parked > Some(0)).then(|| ExitCode::from(EXIT_PARKED)),
            Err(error) => Some(blame(&name, error, self.entries.len()).report()),
        };
        let Some(index) = self.position(&monitor) else { return };
        let entry = &mut self.entries[index];
        entry.exit_code = exit_code;
        if entry.has_failed() && !self.running.is_empty() && !self.stop.is_cancelled() {
            tracing::warn!(
                "route \"{name}\" has failed, and the others go on; SIGHUP starts it again"
            );
        }
    }

    /// A stop that was asked for is clean, unless a bounded route was left undone or no route is sound.
    fn exit_code(&self) -> ExitCode {
        let is_clean_stop =
            self.stop.is_cancelled() && self.entries.iter().any(|entry| !entry.has_failed());
        let counted = self.entries.iter().filter(|entry| {
            entry.exit_code.is_some() && (!is_clean_stop || entry.route.is_bounded())
        });
        let gravest = counted.min_by_key(|entry| !entry.has_failed());
        gravest.and_then(|entry| entry.exit_code).unwrap_or(ExitCode::SUCCESS)
    }
}

impl Entry {
    fn has_failed(&self) -> bool {
        self.monitor.status().state == State::Failed
    }
}

fn blame(route: &str, error: postroom_engine::Error, route_count: usize) -> Failure {
    match route_count {
        1 => Failure::from(error),
        _ => Failure::from(error).within(format!("route \"{route}\"")),
    }
}

async fn one(
    route: Route,
    stop: CancellationToken,
    monitor: Arc<Monitor>,
) -> postroom_engine::Result<Summary> {
    let overdue = async {
        stop.cancelled().await;
        tokio::time::sleep(STOP_TIME_LIMIT).await;
    };
    let summary = tokio::select! {
        summary = route.run(&stop, &monitor) => summary?,
        () = overdue => return Ok(Summary::default()),
    };
    let ending = if stop.is_cancelled() { "stopped" } else { "done" };
    tracing::info!("{ending}; events delivered: {}", summary.delivered);
    if let Some(parked @ 1..) = summary.still_parked {
        tracing::warn!("events parked: {parked}; `postroom parked list` shows them");
    }
    Ok(summary)
}
