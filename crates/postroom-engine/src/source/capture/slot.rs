//! A capture's slot, under its provisional name and its own.

use std::time::Duration;

use postroom::TableName;
use postroom_pgwal::Lsn;

use super::Capture;
use crate::db::Database;
use crate::source::wal::slot;
use crate::{Error, Result};

const CONFIRMATION_POLL: Duration = Duration::from_millis(20);

pub(super) struct Found {
    pub(super) name: String,
    pub(super) plugin: String,
    pub(super) state: slot::Slot,
}

/// A name beside the slot's, short enough whatever that is.
pub(super) fn beside(capture: &Capture, suffix: &str) -> String {
    TableName::new(None, &capture.slot).with_suffix(suffix)
}

/// The slot's name until the first snapshot is settled.
pub(super) fn provisional_name(capture: &Capture) -> String {
    beside(capture, "unfinished")
}

pub(super) async fn find(db: &Database, name: &str) -> Result<Option<Found>> {
    let sql = format!(
        "SELECT plugin, database = current_database() FROM pg_replication_slots WHERE slot_name = {}",
        db.literal(name)
    );
    let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
    if !row.is_true(1) {
        return Err(Error::failed(format!("slot \"{name}\" is not one of this database"))
            .with_help("slot names are cluster-wide: choose another with slot.name, or --name"));
    }
    let found = |state| Found { name: name.to_owned(), plugin: row.text(0).to_owned(), state };
    Ok(slot::find(db, name).await?.map(found))
}

impl Found {
    /// An outage, if someone else holds the slot.
    pub(super) fn confirmed_if_free(&self) -> Result<Lsn> {
        self.state.require_free()
    }

    pub(super) fn require_unbroken(&self, db: &Database) -> Result<()> {
        if !self.state.is_lost {
            return Ok(());
        }
        let name = &self.name;
        Err(gap(db, name, &format!("the server has removed WAL that slot \"{name}\" needed")))
    }
}

pub(super) fn gap(db: &Database, slot: &str, cause: &str) -> Error {
    Error::failed(format!("{cause}, so changes since the route last ran may be missing")).with_help(
        format!(
            "to begin again with a new snapshot, which shows no deletes from the gap, run {} and \
             start the route",
            slot::drop_sql(db, slot)
        ),
    )
}

pub(super) async fn wait_until_confirmed(db: &Database, name: &str, position: Lsn) -> Result<()> {
    while slot::find(db, name).await?.is_some_and(|found| found.confirmed < Some(position)) {
        tokio::time::sleep(CONFIRMATION_POLL).await;
    }
    Ok(())
}

/// The provisional slot stays for now, as it is still held.
pub(super) async fn make_permanent(db: &Database, capture: &Capture) -> Result<()> {
    let (from, to) = (db.literal(&provisional_name(capture)), db.literal(&capture.slot));
    let sql = format!(
        "SELECT pg_copy_logical_replication_slot({from}, {to}, false)
         WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {to})"
    );
    let copied = db.execute(sql).await;
    copied.map(|_| ()).map_err(|error| error.context("cannot give the slot its own name"))
}

/// A snapshot takes a second slot for a moment, and finding none free at its end would waste it.
pub(super) async fn require_two_free(db: &Database) -> Result<()> {
    let sql = "SELECT current_setting('max_replication_slots')::int - count(*) >= 2
               FROM pg_replication_slots";
    if db.query_one(sql.to_owned()).await?.is_true(0) {
        return Ok(());
    }
    Err(Error::failed("a first snapshot needs two free replication slots")
        .with_help("drop an unused slot, or raise max_replication_slots"))
}

/// A position after every commit so far, which the stream is sure to pass: taking a transaction id
/// writes to no table, but puts a commit after it.
pub(super) async fn present_position(db: &Database) -> Result<Lsn> {
    let sql = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END,
                      CASE WHEN NOT pg_is_in_recovery() THEN pg_current_xact_id() END";
    db.query_one(sql.to_owned()).await?.parse(0)
}

impl Capture {
    /// Under either name.
    pub(crate) async fn drop_slot(&self, db: &Database) -> Result<()> {
        slot::drop(db, &provisional_name(self)).await?;
        slot::drop(db, &self.slot).await
    }
}
