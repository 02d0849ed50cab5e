//! Telling a replication connection that a proxy has swallowed from a server that is at work.
//!
//! Creating a slot or sorting a table can take any time, and PostgreSQL 14 and 15 say nothing while
//! they skip a rewritten table's WAL. After a time limit that work would begin again, without end.
//! But the server shows whether it is still at work. If it waits for us while we wait for it, what
//! lies between has failed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postroom_pgwal::Silence;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::base::threads::lock;
use crate::sql::Database;
use crate::{Error, Result};

const SUSPICIOUS: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_secs(2);

/// Returns only once the connection of this server process, or the database, is lost.
pub(super) async fn until_lost(db: &Database, backend_pid: i32, silence: &Silence) -> Error {
    let mut was_idle = false;
    loop {
        sleep(LOOK_INTERVAL).await;
        if silence.duration() < SUSPICIOUS {
            was_idle = false;
            continue;
        }
        // An answer that was on its way at the last look has had time to arrive.
        if was_idle {
            return gone_silent();
        }
        // A process that isn't there proves nothing, since a proxy may have made its id up.
        let waits_for_us = format!(
            "SELECT 1 FROM pg_stat_activity
             WHERE pid = {backend_pid} AND wait_event IN ('ClientRead', 'ClientWrite')"
        );
        match db.query_optional(waits_for_us).await {
            Ok(row) => was_idle = row.is_some(),
            Err(error) if error.is_outage() => return error,
            // A role that may not see the view is left to wait.
            Err(_) => {}
        }
    }
}

fn gone_silent() -> Error {
    Error::outage("the replication connection has gone silent")
}

/// For a stream, whose reader has a thread of its own and can't wait for a query.
pub(crate) struct StreamSilence {
    db: Database,
    runtime: Handle,
    backend_pid: i32,
    heard_at: Instant,
    /// When the server was last seen at work, and the task that looks.
    watch: Option<(Arc<Mutex<Instant>>, JoinSet<()>)>,
}

impl StreamSilence {
    pub(crate) fn new(db: &Database, runtime: &Handle, backend_pid: i32) -> Self {
        let (db, runtime) = (db.clone(), runtime.clone());
        Self { db, runtime, backend_pid, heard_at: Instant::now(), watch: None }
    }

    pub(crate) fn end(&mut self) {
        (self.heard_at, self.watch) = (Instant::now(), None);
    }

    pub(super) fn duration(&self) -> Duration {
        self.heard_at.elapsed()
    }

    /// To be called often.
    pub(crate) fn require_bearable(&mut self) -> Result<()> {
        if self.duration() < SUSPICIOUS / 2 {
            return Ok(());
        }
        let (at_work, _) = self.watch.get_or_insert_with(|| {
            let at_work = Arc::new(Mutex::new(self.heard_at));
            let mut task = JoinSet::new();
            task.spawn_on(
                note_work(self.db.clone(), self.backend_pid, at_work.clone()),
                &self.runtime,
            );
            (at_work, task)
        });
        if lock(at_work).elapsed() < SUSPICIOUS { Ok(()) } else { Err(gone_silent()) }
    }
}

/// Ends when the process is seen waiting: by then it has sent something, whatever it does later.
async fn note_work(db: Database, backend_pid: i32, at_work: Arc<Mutex<Instant>>) {
    let is_at_work = format!(
        "SELECT 1 FROM pg_stat_activity WHERE pid = {backend_pid}
         AND coalesce(wait_event_type, '') NOT IN ('Client', 'Activity')"
    );
    loop {
        match db.has_rows(&is_at_work).await {
            Ok(true) => *lock(&at_work) = Instant::now(),
            Ok(false) => return,
            Err(_) => {}
        }
        sleep(LOOK_INTERVAL).await;
    }
}
