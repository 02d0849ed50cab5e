//! A capture's slot, under its provisional name and its own.

use postroom::TableName;

use super::Capture;
use crate::log::postgres::slot::{self, Slot};
use crate::sql::Database;
use crate::{Error, Result};

/// A name beside the slot's, short enough whatever that is.
pub(super) fn beside(capture: &Capture, suffix: &str) -> String {
    TableName::new(None, &capture.slot).with_suffix(suffix)
}

/// The slot's name until the first snapshot is settled.
pub(super) fn provisional_name(capture: &Capture) -> String {
    beside(capture, "unfinished")
}

/// Both are there for a moment, or after a crash, while the slot changes its name.
pub(super) struct Slots {
    pub(super) own: Option<Slot>,
    pub(super) provisional: Option<Slot>,
}

impl Slots {
    /// In this order, a slot that changes its name in between is seen under both.
    pub(super) async fn find(db: &Database, capture: &Capture) -> Result<Self> {
        let provisional = slot::find(db, &provisional_name(capture)).await?;
        Ok(Self { provisional, own: slot::find(db, &capture.slot).await? })
    }

    /// Its own first.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Slot> {
        self.own.iter().chain(&self.provisional)
    }

    /// An outage, if someone else holds either.
    pub(super) fn require_free(&self) -> Result<()> {
        self.iter().filter(|slot| !slot.is_lost).try_for_each(|slot| slot.require_free().map(drop))
    }
}

pub(super) async fn require_names_to_be_free(db: &Database, capture: &Capture) -> Result<()> {
    for name in [capture.slot.clone(), provisional_name(capture)] {
        if slot::is_foreign(db, &name).await? {
            return Err(Error::failed(format!("slot \"{name}\" is not one of this database"))
                .with_fix(
                    "slot names are cluster-wide: choose another with slot.name, or --name",
                ));
        }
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
    copied.map(drop).map_err(|error| error.context("cannot give the slot its own name"))
}

/// Under either name.
pub(super) async fn drop_all(db: &Database, capture: &Capture) -> Result<()> {
    slot::drop(db, &provisional_name(capture)).await?;
    slot::drop(db, &capture.slot).await
}

/// Whoever is reading the slot, which may as well be Debezium.
pub(super) async fn reader(db: &Database, capture: &Capture) -> Result<Option<String>> {
    let names = [&capture.slot, &provisional_name(capture)].map(|name| db.literal(name)).join(", ");
    let sql = format!(
        "SELECT concat_ws(' ', nullif(application_name, ''), 'at ' || host(client_addr),
                          '(server process ' || active_pid || ')')
         FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid
         WHERE active AND slot_name IN ({names}) LIMIT 1"
    );
    db.optional_value(sql).await
}
