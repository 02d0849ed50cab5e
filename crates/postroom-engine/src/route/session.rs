//! One session with an outbox's database: from standing by, through claiming the route, to relaying.

use std::sync::Arc;

use postroom_pgwal::Connection;
use tokio_util::sync::CancellationToken;

use super::backlog::Backlog;
use super::cluster::{self, Change};
use super::continuity::Continuity;
use super::leadership::Leadership;
use super::plan::Plan;
use super::watchdog::Watchdog;
use super::{Run, exactly_once, guards, warnings};
use crate::Result;
use crate::chores::Chores;
use crate::config::Mode;
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::pipeline::{Ending, Sink, Source};
use crate::source::poll::PollSource;
use crate::source::tail::TailSource;
use crate::source::wal::{self, slot};
use crate::state::{self, ParkedTable, Phase, RouteState, Routes};

pub(super) struct Session<'a> {
    run: &'a Run<'a>,
    address: &'a Address,
    db: &'a Database,
    leadership: &'a Leadership<'a>,
    /// Cancelled when the route is stopped, and when its lanes are to be shared anew.
    stop: &'a CancellationToken,
    outbox: Arc<Outbox>,
    routes: Routes,
    state: RouteState,
    lot: ParkedTable,
    chores: Chores,
}

/// Returns how many records are parked, if the source came to an end.
pub(super) async fn run(run: &Run<'_>, address: &Address) -> Result<u64> {
    let Some(db) = run.unless_stopped(Database::connect(address)).await? else { return Ok(0) };
    let parked = loop {
        let Some((plan, lanes)) = run.unless_stopped(prepare(run, &db, address)).await? else {
            break 0;
        };
        let mut leadership = Leadership::new(run, &db, &plan.outbox);
        let stop = run.stop.child_token();
        let lead = async {
            if run.unless_stopped(leadership.acquire(lanes)).await?.is_none() {
                return Ok(None);
            }
            tokio::select! {
                parked = lead(run, address, &db, &leadership, &stop) => parked,
                error = leadership.keep(&stop) => Err(error),
            }
        };
        let parked = lead.await;
        // After an outage there may be nobody to tell, and the next session does it.
        if !parked.as_ref().is_err_and(|error| error.is_outage()) {
            leadership.note_ending(parked.as_ref().err()).await;
            leadership.release(run.stop.is_cancelled() || parked != Ok(None)).await;
        }
        match parked? {
            None if !run.stop.is_cancelled() => {}
            parked => break parked.unwrap_or(0),
        }
    };
    db.close().await;
    Ok(parked)
}

/// Every guard comes before the first write, so that a refused start leaves no trace, and a standby
/// is known to be able to take over. Also returns the number of lanes, if one is called for.
async fn prepare(run: &Run<'_>, db: &Database, address: &Address) -> Result<(Plan, Option<u32>)> {
    let plan = Plan::make(run, db, address).await?;
    if run.is_first_session() {
        connect_to_slot(&plan, db).await?;
    }
    if !plan.has_state_tables {
        state::create_tables(db, &plan.outbox.table.name).await?;
    }
    let has_one_lane = plan.claim.state.mode == Mode::Tail || run.route.exactly_once;
    Ok((plan, if has_one_lane { Some(1) } else { run.route.lanes }))
}

async fn connect_to_slot(plan: &Plan, db: &Database) -> Result<Option<Connection>> {
    match db.server() {
        Some(server) if plan.reads_a_slot() => wal::connect(server).await.map(Some),
        _ => Ok(None),
    }
}

/// Returns `None` if it was stopped.
async fn lead(
    run: &Run<'_>,
    address: &Address,
    db: &Database,
    leadership: &Leadership<'_>,
    stop: &CancellationToken,
) -> Result<Option<u64>> {
    let open = async {
        // The last leader may have changed anything while this relay stood by.
        let mut plan = Plan::make(run, db, address).await?;
        let plain = match run.route.exactly_once {
            true => None,
            false => Some(run.destination.open().await?),
        };
        let chores =
            Chores::of_inbox(run.route, plain.as_ref().and_then(|o| o.home.as_ref())).await?;
        let cluster = cluster::identify(db).await?;
        let change = Change::between(plan.claim.state.cluster.as_deref(), cluster.as_deref());
        plan.claim.state.cluster = cluster;
        let mut replication = connect_to_slot(&plan, db).await?;
        if replication.is_some() {
            let phase = if plan.backlog == Backlog::Skip { Phase::Skip } else { Phase::Drain };
            let (route, outbox, state) = (run.route, &plan.outbox, &plan.claim.state);
            let continuity = Continuity { db, route, outbox, state, change };
            plan.claim.state.slot =
                continuity.slot_to_read(plan.claim.before.as_ref(), phase).await?;
            replication.take_if(|_| plan.claim.state.slot.is_none());
        }
        if run.route.exactly_once {
            exactly_once::require_fit(db, &plan.outbox, &plan.claim.state).await?;
        }
        let routes = Routes::new(db, &plan.outbox.table.name);
        db.without_time_limit().execute_atomically(plan.claim_sql(&routes)).await?;
        let Plan { outbox, claim, .. } = plan;
        change.report();
        let sink = match plain {
            Some(opened) => opened.sink,
            None => {
                let sink = run.destination.open_transactional(&claim.state.id).await?;
                // A relay that was deposed before it fenced the others must leave Kafka to them.
                leadership.confirm().await?;
                sink
            }
        };
        if let Some(displaced) = claim.displaced {
            tracing::info!("took the table over from route \"{}\"", displaced.name);
        }
        if run.is_first_session() {
            warnings::warn(db, run.route, &outbox, &claim.state).await?;
        }
        let (outbox, state) = (Arc::new(outbox), claim.state);
        let lot = ParkedTable::new(db, &outbox.table.name, run.route)
            .of_outbox(outbox.clone(), state.on_sent);
        guards::require_nothing_parked(run.route, Some(&lot)).await?;
        let chores = match leadership.has_first_lane() {
            true => chores.and_outbox(run.route, db, &outbox, &state).await?,
            false => Chores::default(),
        };
        Ok((
            Session { run, address, db, leadership, stop, outbox, routes, state, lot, chores },
            sink,
            replication,
        ))
    };
    let Some((mut session, mut sink, replication)) =
        stop.run_until_cancelled(open).await.transpose()?
    else {
        return Ok(None);
    };
    let mut ending = Ending::Finished;
    if let Some(connection) = replication {
        ending = session.tail(connection, &mut *sink).await?;
    }
    if session.state.mode == Mode::Poll && ending == Ending::Finished {
        ending = session.poll(&mut *sink).await?;
    }
    if ending == Ending::Stopped {
        return Ok(None);
    }
    // To a relay that has lost its lease, the outbox looks empty.
    leadership.confirm().await?;
    stop.run_until_cancelled(session.chores.once()).await;
    session.lot.count().await.map(Some)
}

impl Session<'_> {
    async fn tail(&self, connection: Connection, sink: &mut dyn Sink) -> Result<Ending> {
        let Some(slot) = &self.state.slot else { return Ok(Ending::Finished) };
        let is_leaving = self.state.mode == Mode::Poll;
        let once = self.run.route.once || is_leaving;
        let earlier = self.run.route.exactly_once.then(|| sink.earlier_memos().to_vec());
        let (outbox, state) = (self.outbox.clone(), (&self.state, slot));
        let source = TailSource::open(self.db, outbox, connection, state, once, earlier);
        let Some(source) = self.stop.run_until_cancelled(source).await.transpose()? else {
            return Ok(Ending::Stopped);
        };
        if is_leaving {
            tracing::info!("reading slot \"{}\" to its end, before polling", slot.name);
        } else {
            self.announce(&format!("tailing slot \"{}\"", slot.name));
        }
        self.pump(&source, sink).await
    }

    async fn poll(&mut self, sink: &mut dyn Sink) -> Result<Ending> {
        let slot = self.state.slot.take();
        let open = async {
            if let Some(slot) = slot {
                // In this order, a crash leaves a polling route that knows of a slot to drop.
                self.routes.note_polling(&self.state.name).await?;
                slot::drop(self.db, &slot.name).await?;
                self.routes.note_slot_dropped(&self.state.name).await?;
                tracing::info!("dropped slot \"{}\"", slot.name);
            }
            let (Run { route, monitor, .. }, outbox) = (self.run, self.outbox.clone());
            let own_rows = self.leadership.rows_sql(&outbox);
            PollSource::open(
                self.db,
                outbox,
                self.state.on_sent,
                route,
                own_rows,
                &self.lot,
                &monitor.wake,
            )
            .await
        };
        let Some(source) = self.stop.run_until_cancelled(open).await.transpose()? else {
            return Ok(Ending::Stopped);
        };
        self.announce(&format!("polling{}", self.leadership.describe()));
        self.pump(&source, sink).await
    }

    fn announce(&self, how: &str) {
        let (table, topic) = (&self.outbox.table.name, &self.outbox.shape.template);
        let (address, destination, on_sent) =
            (self.address, &self.run.destination, self.state.on_sent);
        self.run.note_relaying(format!(
            "\"{table}\" from {address} to {destination} ({how}; topic {topic}; on sent: {on_sent})"
        ));
    }

    async fn pump(&self, source: &dyn Source, sink: &mut dyn Sink) -> Result<Ending> {
        let Self { db, outbox, routes, state, run, .. } = self;
        let mut watchdog = Watchdog {
            db,
            outbox,
            routes,
            state,
            monitor: run.monitor,
            has_noted_delivery: state.delivered,
        };
        let ending = tokio::select! {
            ending = run.pipeline(source, sink, Some(&self.lot)).run(self.stop) => ending,
            error = watchdog.run(source) => Err(error),
            never = self.chores.repeat(run.route) => match never {},
        };
        if !ending.as_ref().is_err_and(|error| error.is_outage()) {
            let closing = async { (source.close().await, watchdog.note_delivery().await) };
            // What is left undone costs a few repeats.
            _ = tokio::time::timeout(super::CLOSE_TIME_LIMIT, closing).await;
        }
        ending
    }
}
