//! Moving a slot on without ever standing in for a synchronous standby.
//!
//! `synchronous_standby_names` can match any reader of a slot, and `*` does. The server would then
//! acknowledge commits that no standby has, and hold up others until the route's sink took them.
//!
//! # Why no commit waits for the relay, or is released by it
//!
//! The server counts a reader only while it reports a flushed position, and the relay reports none.
//! But only such a report moves a slot, so the relay sends one together with the report that
//! withdraws it. In between, the server may release the commits up to that position. So a position is
//! reported only once it is *cleared*: no commit up to it can still be waiting. That holds at once if
//! the setting doesn't match the relay, which is asked each time. Otherwise it holds when every
//! write transaction has ended that was open after the position was written.
//!
//! A long transaction thus keeps the position back, but no WAL that the slot would have let go.
//! Refusing to start would do nothing about a setting that is changed later.

use std::collections::HashSet;
use std::time::Duration;

use postroom_pgwal::Lsn;
use tokio::time::sleep;

use super::slot::present_position;
use crate::Result;
use crate::sql::Database;

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
const USUAL_REST: Duration = Duration::from_millis(100);
/// The server logs each report that it counts.
const REST_WHILE_MATCHED: Duration = Duration::from_secs(3);

/// Whether the setting may match the relay. A standby's own readers never count.
pub(super) async fn is_matched(db: &Database) -> Result<bool> {
    let sql = "SELECT names <> '' AND NOT pg_is_in_recovery()
                      AND (strpos(names, '*') > 0 OR strpos(names, own) > 0)
               FROM lower(current_setting('synchronous_standby_names')) names,
                    replace(lower(current_setting('application_name')), '\"', '\"\"') own";
    db.is_true(sql).await
}

/// Passes `position` to `cleared` once it may be reported, and returns when the next may be asked.
pub(super) async fn clear(db: &Database, position: Lsn, cleared: impl FnOnce(Lsn)) -> Result<()> {
    let mut rest = USUAL_REST;
    if is_matched(db).await? {
        wait_for_open_writers(db).await?;
        rest = REST_WHILE_MATCHED;
    }
    cleared(position);
    sleep(rest).await;
    Ok(())
}

async fn wait_for_open_writers(db: &Database) -> Result<()> {
    let (mut open, mut has_written) = (open_writers(db).await?, false);
    while !open.is_empty() {
        sleep(LOOK_INTERVAL).await;
        open = &open & &open_writers(db).await?;
        // The server passes over a standby's answer that comes between the relay's two reports.
        // More WAL has the standby answer again.
        if !open.is_empty() && !std::mem::replace(&mut has_written, true) {
            present_position(db).await?;
        }
    }
    Ok(())
}

/// Of the whole cluster. A commit that waits for a standby still has the lock on its id.
async fn open_writers(db: &Database) -> Result<HashSet<u32>> {
    let sql = "SELECT transactionid FROM pg_locks
               WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted";
    Ok(db.values(sql).await?.into_iter().collect())
}
