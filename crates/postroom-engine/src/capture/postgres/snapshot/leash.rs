//! Starting the thread that reads a table beside the stream, and stopping it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use postroom_pgwal::{Connection, Interrupter};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::table::TableReader;
use super::worker::Worker;
use crate::Result;
use crate::base::threads::{self, lock};
use crate::capture::CaptureSpec;
use crate::capture::postgres::ledger::{Keeper, Postgres};
use crate::capture::postgres::reader::Reader;
use crate::capture::snapshot::{ChunkSource, Job, Report, WorkerHandle};
use crate::log::postgres::is_visible;
use crate::log::postgres::read_ahead::until_waited_for;
use crate::sql::Database;
use crate::sql::postgres::explain_replication;

/// What a worker shares with whoever may stop it.
#[derive(Default)]
pub(super) struct Leash {
    pub(super) is_cut: AtomicBool,
    /// Set while the worker has a connection.
    interrupter: Mutex<Option<(Interrupter, i32)>>,
    /// The connection, once the worker has finished with it.
    spare: Mutex<Option<Connection>>,
}

pub(in crate::capture) struct RunningWorker {
    leash: Arc<Leash>,
    db: Database,
    runtime: Handle,
    /// Has its queries give way to whoever waits for them.
    guard: Option<AbortHandle>,
}

impl ChunkSource for Reader {
    type Backend = Postgres;
    type Transaction = u32;
    /// As `pg_current_snapshot` gives it.
    type Horizon = String;
    type Worker = RunningWorker;

    fn capture(&self) -> &CaptureSpec {
        &self.capture
    }

    fn keeper(&self) -> &Keeper {
        &self.keeper
    }

    fn shows(horizon: &String, xid: u32) -> bool {
        is_visible(xid, horizon)
    }

    fn start_worker(
        &self,
        Job { table, method, extent, progress, reports, .. }: Job<Postgres, String>,
        spare: Option<Connection>,
    ) -> Result<RunningWorker> {
        let (capture, keeper) = (self.capture.clone(), self.keeper.clone());
        let (db, runtime) = (self.db.clone(), self.runtime.clone());
        let has_generated_keys = keeper.survey().publishes_generated();
        let leash = Arc::new(Leash::default());
        let own = leash.clone();
        let work = move || {
            let read = || {
                let mut connection = match spare {
                    Some(connection) => connection,
                    None => {
                        let mut connection =
                            runtime.block_on(capture.replication_connection(&db))?;
                        for statement in capture.initial_statements() {
                            connection.query(statement).map_err(explain_replication)?;
                        }
                        connection
                    }
                };
                *lock(&own.interrupter) =
                    Some((connection.interrupter(), connection.backend_pid()));
                let reader =
                    TableReader { capture: &capture, candidate: &table, has_generated_keys };
                let (keeper, reports, leash, flushed) =
                    (&*keeper, &reports, &*own, Default::default());
                let worker = Worker { reader, keeper, extent, progress, reports, leash, flushed };
                let last = worker.run(&mut connection, method);
                *lock(&own.interrupter) = None;
                *lock(&own.spare) = last.is_ok().then_some(connection);
                last
            };
            _ = reports.send(read().map_or_else(Report::Failed, |it| Report::Read(it.into())));
        };
        threads::spawn("snapshot", work)?;
        Ok(RunningWorker { leash, db: self.db.clone(), runtime: self.runtime.clone(), guard: None })
    }
}

impl WorkerHandle for RunningWorker {
    type Connection = Connection;

    fn note_connected(&mut self) {
        let Some((interrupter, pid)) =
            lock(&self.leash.interrupter).clone().filter(|_| self.guard.is_none())
        else {
            return;
        };
        let db = self.db.clone();
        let give_way = async move {
            loop {
                until_waited_for(&db, pid).await;
                let interrupter = interrupter.clone();
                _ = tokio::task::spawn_blocking(move || interrupter.cancel_query()).await;
            }
        };
        self.guard = Some(self.runtime.spawn(give_way).abort_handle());
    }

    fn take_connection(&mut self) -> Option<Connection> {
        lock(&self.leash.spare).take()
    }
}

impl Drop for RunningWorker {
    fn drop(&mut self) {
        self.guard.iter().for_each(AbortHandle::abort);
        self.leash.is_cut.store(true, SeqCst);
        if let Some((interrupter, _)) = lock(&self.leash.interrupter).take() {
            interrupter.interrupt();
            // A server that is sorting doesn't notice a closed socket.
            _ = threads::spawn("cancel", move || interrupter.cancel_query());
        }
    }
}
