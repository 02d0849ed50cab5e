//! What a read beside the stream has to wait for: the table's open writers, and the flush of what it saw.

use std::time::Duration;

use postroom_model::Snapshot;
use postroom_pgwal::{Connection, Lsn};

use super::query_one;
use crate::Result;
use crate::sql::postgres::explain_replication;

const FLUSH_INTERVAL: Duration = Duration::from_millis(2);
/// Another session's commit usually flushes the WAL within so many looks.
const PATIENT_LOOKS: u32 = 5;

/// The transactions that had written to some tables at the first look.
pub(crate) struct Writers {
    /// As an array of SQL's.
    tables: String,
    waited_for: Option<String>,
}

impl Writers {
    pub(crate) fn new(tables: String) -> Self {
        Self { tables, waited_for: None }
    }

    /// Returns the present snapshot, and one of them that is still open. A transaction keeps its locks
    /// until every new snapshot shows it. One that is prepared gets another name, so all those count.
    pub(crate) fn look(&mut self, connection: &mut Connection) -> Result<(String, Option<String>)> {
        let is_waited_for = self.waited_for.as_ref().map_or("true".to_owned(), |list| {
            format!("(pid IS NULL OR virtualtransaction = ANY ('{{{list}}}'))")
        });
        let sql = format!(
            "SELECT pg_current_snapshot() AS transactions, string_agg(DISTINCT virtualtransaction, ',') AS open,
                 min(coalesce('the open transaction of server process ' || pid, 'a prepared transaction')) AS writer
             FROM pg_locks WHERE relation = ANY ({}) AND granted AND mode = 'RowExclusiveLock' AND {is_waited_for}
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            self.tables
        );
        let row = query_one(connection, &sql)?;
        self.waited_for = Some(row.optional("open")?.unwrap_or_default());
        Ok((row.get("transactions")?, row.optional("writer")?))
    }
}

/// Finds positions that the stream is sure to pass.
///
/// With `synchronous_commit` off, a commit is seen before it is flushed, so the end of the WAL counts. That
/// may be a reader's own hint bits, which nothing would flush for a long time. So a position stays good
/// until another transaction ends, and else a transaction id is taken, whose commit has the WAL flushed.
#[derive(Default)]
pub(crate) struct Flushed {
    /// A snapshot, and a flushed position after all that it shows.
    known: Option<(String, Lsn)>,
}

impl Flushed {
    /// After every commit so far. With `is_new`, it is also after every position that was given before.
    pub(crate) fn position(
        &mut self,
        connection: &mut Connection,
        is_new: bool,
    ) -> Result<(Lsn, Snapshot)> {
        let sql = "SELECT pg_current_snapshot() AS transactions, pg_snapshot_xmax(pg_current_snapshot()) AS xid,
                CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END AS written,
                CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END AS flushed,
                (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS time_us";
        let (mut wanted, mut looks) = (None, 0);
        loop {
            if looks == if is_new { 0 } else { PATIENT_LOOKS } {
                let commit = "SELECT pg_current_xact_id() WHERE NOT pg_is_in_recovery()";
                connection.query(commit).map_err(explain_replication)?;
            }
            let row = query_one(connection, sql)?;
            let (transactions, written): (String, Lsn) =
                (row.get("transactions")?, row.get("written")?);
            let known = self.known.as_ref().filter(|(known, _)| *known == transactions && !is_new);
            let position = *wanted.get_or_insert(known.map_or(written, |(_, position)| *position));
            let flushed: Lsn = row.get("flushed")?;
            if flushed >= written {
                self.known = Some((transactions, written));
            }
            if flushed >= position {
                let stamp = Snapshot {
                    lsn: position.0,
                    xid: row.get("xid")?,
                    time_us: row.get("time_us")?,
                };
                return Ok((position, stamp));
            }
            looks += 1;
            std::thread::sleep(FLUSH_INTERVAL);
        }
    }
}
