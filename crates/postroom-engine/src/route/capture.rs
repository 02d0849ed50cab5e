//! Sessions of a route that captures tables. It can park events only in its sink's database.

use std::time::Duration;

use postroom_debezium::SnapshotMode;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{CLOSE_TIME_LIMIT, Run, risks};
use crate::chores::Chores;
use crate::config::Mode;
use crate::db::Database;
use crate::pipeline::{Discard, Ending, ParkingLot, Pipeline, Source};
use crate::source::capture::{Capture, CaptureSource, Outlook, Plan};
use crate::{Error, Result};

const SLOT_POLL_INTERVAL: Duration = Duration::from_millis(250);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// While a snapshot is read or the sink is slow, nothing else notices a server that has gone silent.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);

const TOLERANCE: Discard = Discard(|record, reason| {
    tracing::warn!("dropped a record for {:?}, as errors.tolerance is all: {reason}", record.topic);
});

/// Returns how many records are parked, if the source came to an end.
pub(super) async fn session(run: &Run<'_>, capture: &Capture) -> Result<u64> {
    capture.introduce();
    let Some(db) = run.unless_stopped(Database::connect(&capture.address)).await? else {
        return Ok(0);
    };
    let mut has_held_slot = false;
    let parked = loop {
        let Some(plan) = run.unless_stopped(wait_for_slot(run, &db, capture)).await? else {
            break 0;
        };
        has_held_slot = true;
        let (ending, parked) = relay(run, &db, capture, &plan).await?;
        if ending == Ending::Stopped && run.stop.is_cancelled() {
            plan.warn_if_unfinished();
            break 0;
        }
        if capture.snapshot_mode == SnapshotMode::InitialOnly && ending == Ending::Finished {
            // Exiting would have a supervisor start it again, for another snapshot.
            if !run.route.once {
                tracing::info!("the snapshot is delivered, and snapshot.mode asks for no more");
                run.stop.cancelled().await;
            }
            break parked;
        }
        if ending == Ending::Finished && !plan.has_snapshot() {
            break parked;
        }
    };
    let drops_slot = capture.connector.as_ref().is_some_and(|c| c.drops_slot_on_stop);
    if drops_slot && has_held_slot && !capture.is_shadow {
        capture.drop_slot(&db).await.map_err(Error::given_up)?;
    }
    db.close().await;
    Ok(parked)
}

async fn wait_for_slot(run: &Run<'_>, db: &Database, capture: &Capture) -> Result<Box<Plan>> {
    let began = Instant::now();
    loop {
        let in_use = match Plan::make(db, capture).await? {
            Outlook::Go(plan) => return Ok(plan),
            Outlook::Wait(in_use) => in_use,
        };
        let help = "if that is Debezium, stop the connector; the route then takes over";
        run.stand_by(in_use.with_help(help), began.elapsed())?;
        sleep(SLOT_POLL_INTERVAL).await;
    }
}

/// Carries out one plan. Also returns how many records are parked, if it was finished.
async fn relay(
    run: &Run<'_>,
    db: &Database,
    capture: &Capture,
    plan: &Plan,
) -> Result<(Ending, u64)> {
    let open = async {
        let (opened, lot) = run.open_with_lot().await?;
        let chores = Chores::of_inbox(run.route, opened.home.as_ref()).await?;
        Ok((opened, lot, chores, CaptureSource::open(db, capture, plan).await?))
    };
    let Some((mut opened, lot, chores, source)) = run.unless_stopped(open).await? else {
        return Ok((Ending::Stopped, 0));
    };
    if run.is_first_session() {
        plan.explain(capture);
        let durability = risks::of_durability(db).await?;
        let wal = risks::of_wal(db, Mode::Tail, &capture.slot).await?;
        durability.iter().chain(&wal).for_each(|risk| tracing::warn!("{risk}"));
    }
    let how = if capture.is_shadow { "as a shadow of slot" } else { "slot" };
    run.note_relaying(format!("{capture} to {} ({how} \"{}\")", run.destination, capture.slot));

    let parking_lot = lot.as_ref().map(|lot| lot as &dyn ParkingLot);
    let mut pipeline = run.pipeline(&source, &mut *opened.sink, parking_lot);
    if lot.is_none() && capture.connector.as_ref().is_some_and(|c| c.skips_rejected) {
        pipeline = Pipeline { parking_lot: Some(&TOLERANCE), lets_keys_pass: true, ..pipeline };
    }
    let stop = run.stop.child_token();
    let work = async {
        let ending = pipeline.run(&stop).await?;
        if ending == Ending::Finished && plan.has_snapshot() {
            plan.finish_snapshot(db, capture, source.settled()).await?;
        }
        Ok(ending)
    };
    let ending: Result<Ending> = tokio::select! {
        ending = work => ending,
        error = watch(db, capture, plan, &stop) => Err(error),
        never = chores.repeat(run.route) => match never {},
    };
    if !ending.as_ref().is_err_and(|error| error.is_outage()) {
        // What is left undone costs a few repeats.
        _ = tokio::time::timeout(CLOSE_TIME_LIMIT, source.close()).await;
    }
    match (ending, lot) {
        (Ok(Ending::Finished), lot) => {
            plan.tidy_up(db).await;
            if run.route.once {
                run.stop.run_until_cancelled(chores.once()).await;
            }
            Ok((Ending::Finished, if let Some(lot) = lot { lot.count().await? } else { 0 }))
        }
        (Err(error), _) if !error.is_outage() => {
            plan.warn_if_unfinished();
            Err(error)
        }
        (ending, _) => Ok((ending?, 0)),
    }
}

/// Cancels `stop` once the tables call for a new plan. Returns if the database is lost.
async fn watch(db: &Database, capture: &Capture, plan: &Plan, stop: &CancellationToken) -> Error {
    let heartbeat = capture.heartbeat_query();
    let (mut next_survey, mut next_heartbeat) = (Instant::now(), Instant::now());
    loop {
        sleep(heartbeat.as_ref().map_or(WATCH_INTERVAL, |(_, every)| WATCH_INTERVAL.min(*every)))
            .await;
        if let Err(error) = db.with_time_limit(SILENCE_LIMIT).execute("SELECT".to_owned()).await {
            return error;
        }
        let now = Instant::now();
        if plan.has_snapshot() {
            continue;
        }
        if let Some((sql, every)) = heartbeat.as_ref().filter(|_| now >= next_heartbeat) {
            next_heartbeat = now + *every;
            if let Err(error) = db.execute(sql.clone()).await {
                capture.warn(&error.context("heartbeat.action.query failed"));
            }
        }
        if now >= next_survey && !plan.is_bounded() {
            match plan.holds(db, capture).await {
                // With very many tables, the survey may take a hundredth of the time at most.
                Ok(true) => next_survey = now + WATCH_INTERVAL.max(now.elapsed() * 100),
                Err(error) if error.is_outage() => return error,
                // The next plan finds out what the change means.
                Ok(false) | Err(_) => stop.cancel(),
            }
        }
    }
}
