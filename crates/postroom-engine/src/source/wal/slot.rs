//! Replication slots, as the SQL connection sees them.

use std::time::Duration;

use postroom_pgwal::Lsn;

use crate::db::Database;
use crate::{Error, Result};

const BLOCKER_REPORT_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct Slot {
    name: String,
    /// The server process that is reading or creating it.
    holder_pid: Option<String>,
    pub(crate) confirmed: Option<Lsn>,
    /// Whether the server has removed WAL that the slot needs.
    pub(crate) is_lost: bool,
    /// Whether it is a standby's copy of a failover slot, or was until the promotion.
    pub(crate) is_synced: bool,
}

/// A slot of another database doesn't count: the route's state may have come with a copy of it.
pub(crate) async fn find(db: &Database, name: &str) -> Result<Option<Slot>> {
    let sql = format!(
        "SELECT active_pid, confirmed_flush_lsn,
                wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
                to_jsonb(s) ->> 'synced'
         FROM pg_replication_slots s WHERE slot_name = {} AND database = current_database()",
        db.literal(name)
    );
    let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
    Ok(Some(Slot {
        name: name.to_owned(),
        holder_pid: row.optional_text(0).map(str::to_owned),
        confirmed: row.parse_optional(1)?,
        is_lost: row.is_true(2),
        is_synced: row.is_true(3),
    }))
}

impl Slot {
    /// The confirmed position. A slot that is still being created has none, and draining the table
    /// before it does would miss the rows in between.
    pub(crate) fn require_free(&self) -> Result<Lsn> {
        self.confirmed.filter(|_| self.holder_pid.is_none()).ok_or_else(|| {
            let pid = self.holder_pid.as_deref().unwrap_or("unknown");
            Error::outage(format!("slot \"{}\" is in use by server process {pid}", self.name))
                .with_help("the server lets go of a frozen reader within seconds; otherwise see pg_stat_activity")
        })
    }
}

pub(crate) fn drop_sql(db: &Database, name: &str) -> String {
    format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots \
         WHERE slot_name = {} AND database = current_database();",
        db.literal(name)
    )
}

pub(crate) async fn drop(db: &Database, name: &str) -> Result<()> {
    let dropped = db.execute(drop_sql(db, name)).await;
    dropped.map(|_| ()).map_err(|error| error.context(format_args!("cannot drop slot \"{name}\"")))
}

/// Creating a slot waits for every open write transaction in the cluster. This names them as they
/// come up, and returns only if the database is lost.
pub(super) async fn report_blockers(db: &Database, creator_pid: i32) -> Error {
    let sql = format!(
        "SELECT CASE WHEN blocker = 0 THEN 'a prepared transaction (see pg_prepared_xacts)'
                ELSE format('the open transaction of server process %s (user %s, database %s, application %L)',
                            blocker, usename, datname, application_name) END
         FROM unnest(pg_blocking_pids({creator_pid})) blocker LEFT JOIN pg_stat_activity ON pid = blocker"
    );
    let mut reported = String::new();
    loop {
        tokio::time::sleep(BLOCKER_REPORT_DELAY).await;
        match db.query_optional(sql.clone()).await {
            Ok(Some(row)) if row.text(0) != reported => {
                reported = row.text(0).to_owned();
                tracing::warn!("creating the slot has to wait for {reported}");
            }
            Ok(_) => {}
            Err(error) => return error,
        }
    }
}
