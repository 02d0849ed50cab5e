//! postroom's own tables, which live beside the outbox or the inbox. Nothing is kept on local disk.

mod leases;
mod parked;
mod routes;
mod schema;
mod undelivered;

use postroom::{Dialect, TableName, ddl};

pub(crate) use self::leases::{Lane, Leases};
pub(crate) use self::parked::ParkedTable;
pub(crate) use self::routes::{Phase, RouteState, Routes, SlotState, recorded};
pub(crate) use self::schema::{record_formats_sql, tables_sql};
pub(crate) use self::undelivered::Undelivered;
use crate::db::Database;
use crate::outbox::catalog;
use crate::{Error, Result};

pub(crate) const FORMATS: &str = "postroom_formats";
pub(crate) const ROUTES: &str = "postroom_routes";
pub(crate) const PARKED: &str = "postroom_parked";
/// The ids of parked events that were given up. Their rows look sent, and must never be replayed.
pub(crate) const DROPPED: &str = "postroom_dropped";
pub(crate) const LEASES: &str = "postroom_leases";
pub(crate) const RELAYS: &str = "postroom_relays";
/// The tables that a relay writes to.
pub(crate) const WRITTEN_TABLES: [&str; 5] = [ROUTES, LEASES, RELAYS, PARKED, DROPPED];

pub(crate) fn all_tables() -> impl Iterator<Item = &'static str> {
    [FORMATS].into_iter().chain(WRITTEN_TABLES)
}

const STATE_FORMAT: u32 = 1;

/// Two sessions that both run CREATE TABLE IF NOT EXISTS can collide, so they take turns.
pub(crate) const POSTGRES_DDL_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('postroom'));";

/// Which of the tables beside an outbox postroom created, and in which format.
#[derive(Debug, Default)]
pub(crate) struct Formats(Vec<(String, u32)>);

impl Formats {
    /// Refuses a format that only a later release knows.
    pub(crate) async fn read(db: &Database, outbox: &TableName) -> Result<Self> {
        let table = outbox.sibling(FORMATS);
        if !catalog::exists(db, &table).await? {
            return Ok(Self::default());
        }
        let sql = format!("SELECT table_name, version FROM {}", table.quoted(db.dialect()));
        let rows = db.query(sql).await?;
        let formats = rows.iter().map(|row| Ok((row.text(0).to_owned(), row.parse(1)?)));
        let formats = Self(formats.collect::<Result<_>>()?);
        let own = [(outbox.name(), ddl::OUTBOX_FORMAT.max(ddl::INBOX_FORMAT))];
        for (name, newest) in all_tables().map(|name| (name, STATE_FORMAT)).chain(own) {
            if let Some(version) = formats.version(name).filter(|version| *version > newest) {
                return Err(Error::failed(format!(
                    "table \"{name}\" is in format {version}, and this release knows only {newest}"
                ))
                .with_help("upgrade postroom"));
            }
        }
        Ok(formats)
    }

    pub(crate) fn version(&self, table: &str) -> Option<u32> {
        self.0.iter().find(|(name, _)| name == table).map(|(_, version)| *version)
    }
}

pub(crate) async fn tables_exist(db: &Database, outbox: &TableName) -> Result<bool> {
    for table in all_tables() {
        if !catalog::exists(db, &outbox.sibling(table)).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

pub(crate) async fn create_tables(db: &Database, outbox: &TableName) -> Result<()> {
    let lock = if db.dialect() == Dialect::Postgres { POSTGRES_DDL_LOCK } else { "" };
    let script = format!("{lock}{}", tables_sql(db.dialect(), outbox));
    db.execute_atomically(script).await.map_err(|error| {
        let error = error.context("cannot create postroom's state tables");
        if error.is_outage() {
            return error;
        }
        error.with_help("as the table's owner, run `postroom init URL --relay-role ROLE`")
    })
}
