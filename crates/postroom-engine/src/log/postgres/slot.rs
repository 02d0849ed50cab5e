//! Replication slots, as the SQL connection sees them.

use std::time::Duration;

use postroom_pgwal::Lsn;

use crate::sql::Database;
use crate::{Error, Result};

const BLOCKER_REPORT_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct Slot {
    pub(crate) name: String,
    pub(crate) plugin: String,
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
        "SELECT active_pid, confirmed_flush_lsn, plugin, to_jsonb(s) ->> 'synced' AS is_synced,
                wal_status = 'lost' OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS is_lost
         FROM pg_replication_slots s WHERE slot_name = {} AND database = current_database()",
        db.literal(name)
    );
    let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
    Ok(Some(Slot {
        name: name.to_owned(),
        holder_pid: row.optional("active_pid")?,
        plugin: row.get("plugin")?,
        confirmed: row.optional("confirmed_flush_lsn")?,
        is_lost: row.is_true("is_lost")?,
        is_synced: row.is_true("is_synced")?,
    }))
}

impl Slot {
    /// The confirmed position. A slot that is still being created has none, and draining the table
    /// before it does would miss the rows in between.
    pub(crate) fn require_free(&self) -> Result<Lsn> {
        self.confirmed.filter(|_| self.holder_pid.is_none()).ok_or_else(|| {
            let pid = self.holder_pid.as_deref().unwrap_or("unknown");
            Error::outage(format!("slot \"{}\" is in use by server process {pid}", self.name))
                .with_fix("the server lets go of a frozen reader within seconds; otherwise see pg_stat_activity")
        })
    }
}

/// Slot names are cluster-wide.
pub(crate) async fn is_foreign(db: &Database, name: &str) -> Result<bool> {
    let sql = format!(
        "SELECT 1 FROM pg_replication_slots
         WHERE slot_name = {} AND database IS DISTINCT FROM current_database()",
        db.literal(name)
    );
    db.has_rows(sql).await
}

/// Fails unless the server writes enough to its WAL. `fix` ends the advice.
pub(crate) async fn require_logical_wal(db: &Database, purpose: &str, fix: &str) -> Result<()> {
    match db.value::<String>("SELECT current_setting('wal_level')").await?.as_str() {
        "logical" => Ok(()),
        level => {
            let fix =
                format!("run ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL{fix}");
            Err(Error::failed(format!("{purpose} needs wal_level = logical, and it is {level}"))
                .with_fix(fix))
        }
    }
}

/// Fails unless this many more slots can be created.
pub(crate) async fn require_room(db: &Database, needed: u32) -> Result<()> {
    let sql = "SELECT current_setting('max_replication_slots') AS most, count(*) AS taken
               FROM pg_replication_slots";
    let slots = db.query_one(sql).await?;
    let most: u32 = slots.get("most")?;
    let problem = match most.saturating_sub(slots.get("taken")?) {
        free if free >= needed => return Ok(()),
        0 => "no replication slot is free".to_owned(),
        free => format!("a snapshot needs {needed} free replication slots, and there is {free}"),
    };
    Err(Error::failed(format!("{problem}: max_replication_slots allows {most}")).with_fix(
        "drop an unused one (see pg_replication_slots), or raise the setting and restart PostgreSQL",
    ))
}

/// A position after every commit so far, which a stream is sure to pass: taking a transaction id
/// writes to no table, but puts a commit after it.
pub(crate) async fn present_position(db: &Database) -> Result<Lsn> {
    let sql = "SET LOCAL synchronous_commit = local;
        SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END AS lsn,
               CASE WHEN NOT pg_is_in_recovery() THEN pg_current_xact_id() END";
    db.query_one(sql).await?.get("lsn")
}

/// A query for `columns` of the first `most` messages of pgoutput in a slot that nobody is reading. Each has
/// its `data` and the letter of its `kind`. The server gathers them all before it gives any.
pub(crate) fn peek_sql(db: &Database, columns: &str, peek: Peek<'_>) -> String {
    // The plugin would convert each value to the client's encoding, which fails for some.
    format!(
        "SET LOCAL client_encoding = 'SQL_ASCII';
         SELECT {columns} FROM (
             SELECT data, chr(get_byte(data, 0)) AS kind FROM pg_logical_slot_peek_binary_changes(
                 {}, {}, {}, 'proto_version', '1', 'publication_names', {}{})) messages",
        db.literal(peek.slot),
        db.optional_literal(peek.before.map(|lsn| lsn.to_string()).as_deref()),
        peek.most,
        db.literal(peek.publications),
        if peek.has_logical_messages { ", 'messages', 'true'" } else { "" },
    )
}

#[derive(Default)]
pub(crate) struct Peek<'a> {
    pub(crate) slot: &'a str,
    /// Quoted, with commas between them.
    pub(crate) publications: &'a str,
    pub(crate) before: Option<Lsn>,
    pub(crate) most: u32,
    pub(crate) has_logical_messages: bool,
}

fn drop_sql(db: &Database, name: &str) -> String {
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
        match db.optional_value::<String>(&sql).await {
            Ok(Some(blocker)) if blocker != reported => {
                reported = blocker;
                tracing::warn!("creating the slot has to wait for {reported}");
            }
            Ok(_) => {}
            Err(error) => return error,
        }
    }
}
