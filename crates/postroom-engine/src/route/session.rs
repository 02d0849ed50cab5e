//! One session: from connecting to the database, through claiming the route, to relaying.

use std::sync::Arc;

use postroom_pgwal::Connection;

use super::backlog::{self, Backlog};
use super::claim::{self, Claim, Wish};
use super::watchdog::Watchdog;
use super::{Run, checks, continuity};
use crate::Result;
use crate::config::{Mode, OnSent};
use crate::db::{Address, Database};
use crate::outbox::Outbox;
use crate::pipeline::{Ending, Pipeline, Source, WINDOW_BYTES};
use crate::source::poll::PollSource;
use crate::source::tail::{self, TailSource, publication, slot};
use crate::state::{self, Formats, ParkedTable, Phase, RouteState, Routes};

pub(super) struct Session<'a> {
    run: &'a Run<'a>,
    db: Database,
    outbox: Arc<Outbox>,
    routes: Routes,
    state: RouteState,
    /// Open if there is a slot to read: to tail it, or to finish with it before polling.
    replication: Option<Connection>,
    is_first: bool,
}

impl<'a> Session<'a> {
    /// Every guard comes before the first write, so that a refused start leaves no trace.
    pub(super) async fn open(run: &'a Run<'a>, is_first: bool) -> Result<Self> {
        let route = run.route;
        let db = Database::connect(&run.address).await?;
        let outbox = Outbox::find(&db, route).await?;
        let table = &outbox.table.name;
        let formats = Formats::read(&db, table).await?;
        let routes = Routes::new(&db, table);
        let has_state = state::tables_exist(&db, table).await?;
        let recorded = if has_state { routes.all().await? } else { Vec::new() };

        let wish = Wish {
            route,
            outbox: table.name(),
            destination: run.destination.to_string(),
            has_marker: !outbox.layout.markers.is_empty(),
            // A route that has been displaced since must not take the table back.
            take_over: route.take_over && is_first,
        };
        let mut claim = claim::decide(&wish, &recorded)?;
        checks::require_fit(&db, &outbox, &claim.state).await?;
        let backlog = backlog::decide(&db, route, &outbox, &claim, &formats).await?;

        let was_tailing = claim.before.as_ref().is_some_and(|before| before.mode == Mode::Tail);
        let mut replication = None;
        if let Address::Postgres(config) = &run.address
            && (claim.state.mode == Mode::Tail || was_tailing)
        {
            publication::require_logical_wal(&db).await?;
            replication = Some(tail::connect(config).await?);
            let phase = if backlog == Backlog::Skip { Phase::Skip } else { Phase::Drain };
            let before = claim.before.as_ref();
            claim.state.slot =
                Some(continuity::slot_to_read(&db, &outbox, route.name(), before, phase).await?);
        }
        if !has_state {
            state::create_tables(&db, table).await?;
        }
        db.without_time_limit()
            .execute_atomically(claim_sql(&routes, &claim, backlog, was_tailing))
            .await?;
        if is_first {
            checks::warn(&db, route, &outbox, &claim.state).await?;
        }
        Ok(Self {
            run,
            db,
            outbox: Arc::new(outbox),
            routes,
            state: claim.state,
            replication,
            is_first,
        })
    }

    /// Returns how many records are parked, if the source came to an end.
    pub(super) async fn relay(mut self, mut on_relaying: impl FnMut()) -> Result<u64> {
        let lot = ParkedTable::new(&self.db, &self.outbox.table.name, &self.state.name);
        let mut ending = Ending::Finished;
        if let Some(connection) = self.replication.take() {
            ending = self.tail(connection, &lot, &mut on_relaying).await?;
        }
        if self.state.mode == Mode::Poll && ending == Ending::Finished {
            ending = self.poll(&lot, &mut on_relaying).await?;
        }
        let parked = if ending == Ending::Finished { lot.count().await? } else { 0 };
        self.db.close().await;
        Ok(parked)
    }

    /// A row that was inserted and deleted in one transaction exists only in the WAL. So a route
    /// that is leaving this mode still streams, up to the present.
    async fn tail(
        &self,
        connection: Connection,
        lot: &ParkedTable,
        on_relaying: impl FnOnce(),
    ) -> Result<Ending> {
        let Some(slot) = &self.state.slot else { return Ok(Ending::Finished) };
        let is_leaving = self.state.mode == Mode::Poll;
        let once = self.run.route.once || is_leaving;
        let source =
            TailSource::open(&self.db, self.outbox.clone(), connection, (&self.state, slot), once);
        let Some(source) = self.run.stop.run_until_cancelled(source).await.transpose()? else {
            return Ok(Ending::Stopped);
        };
        on_relaying();
        if is_leaving {
            tracing::info!("reading slot \"{}\" to its end, before polling", slot.name);
        } else {
            self.announce(&format!("tailing slot \"{}\"", slot.name));
        }
        self.pump(&source, lot).await
    }

    async fn poll(&mut self, lot: &ParkedTable, on_relaying: impl FnOnce()) -> Result<Ending> {
        let stop = self.run.stop;
        let open = async {
            if let Some(slot) = self.state.slot.take() {
                // In this order, a crash leaves a polling route that knows of a slot to drop.
                self.routes.note_polling(&self.state.name).await?;
                slot::drop(&self.db, &slot.name).await?;
                self.routes.note_slot_dropped(&self.state.name).await?;
                tracing::info!("dropped slot \"{}\"", slot.name);
            }
            PollSource::open(&self.db, self.outbox.clone(), self.state.on_sent, self.run.route)
                .await
        };
        let Some(source) = stop.run_until_cancelled(open).await.transpose()? else {
            return Ok(Ending::Stopped);
        };
        on_relaying();
        self.announce("polling");
        self.pump(&source, lot).await
    }

    fn announce(&self, how: &str) {
        if self.is_first {
            let Run { address, destination, .. } = self.run;
            let (table, topic) = (&self.outbox.table.name, &self.outbox.shape.template);
            let on_sent = self.state.on_sent;
            tracing::info!(
                "relaying \"{table}\" from {address} to {destination} ({how}; topic {topic}; on sent: {on_sent})"
            );
        }
    }

    async fn pump(&self, source: &dyn Source, lot: &ParkedTable) -> Result<Ending> {
        let mut sink = self.run.destination.open()?;
        let pipeline = Pipeline {
            source,
            sink: &mut *sink,
            parking_lot: Some(lot),
            window_bytes: WINDOW_BYTES,
            impatient: self.run.route.once,
            delivered: &self.run.delivered,
        };
        let mut watchdog = Watchdog::new(&self.db, &self.outbox, &self.state, &self.run.delivered);
        let ending = tokio::select! {
            ending = pipeline.run(self.run.stop) => ending,
            error = watchdog.run() => Err(error),
        };
        if !ending.as_ref().is_err_and(|error| error.is_outage()) {
            source.close().await?;
            _ = watchdog.note_delivery().await;
        }
        ending
    }
}

/// Records the claim, with all that must happen in the same transaction.
fn claim_sql(routes: &Routes, claim: &Claim, backlog: Backlog, was_tailing: bool) -> String {
    let mut sql = String::new();
    if let Some(displaced) = &claim.displaced {
        // Its slot passes to this route, unless that has its own. It then goes on as a second reader.
        let keeps_its_slot = displaced.slot.is_some() && claim.before.as_ref() != Some(displaced);
        if keeps_its_slot {
            sql += &routes.save_sql(&RouteState { on_sent: OnSent::Keep, ..displaced.clone() });
        } else {
            sql += &routes.delete_sql(&displaced.name);
            sql += &routes.hand_over_parked_sql(&displaced.name, &claim.state.name);
        }
    }
    // A route counts as tailing until it has read its slot to the end.
    let mode = if was_tailing { Mode::Tail } else { claim.state.mode };
    sql += &routes.save_sql(&RouteState { mode, ..claim.state.clone() });
    if let Backlog::Mark(mark) = backlog {
        sql += &mark;
    }
    sql
}
