//! Noticing a replication connection that a proxy has swallowed in the middle of a query.
//!
//! Creating a slot or sorting a table can take any time, so a time limit could keep a route from
//! ever starting. But the server shows whether it is still at work. If it waits for us while we
//! wait for it, what lies between has failed.

use std::time::Duration;

use postroom_pgwal::Silence;
use tokio::time::sleep;

use crate::Error;
use crate::sql::Database;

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
            return Error::outage("the replication connection has gone silent");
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
