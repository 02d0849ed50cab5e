//! postroom's own tables, which live beside the outbox. Nothing is kept on local disk.

mod parked;
mod routes;

use postroom::{Dialect, TableName};

pub(crate) use self::parked::ParkedTable;
pub(crate) use self::routes::{Phase, RouteState, Routes, SlotState};
use crate::db::Database;
use crate::outbox::catalog;
use crate::{Error, Result};

pub(crate) const FORMATS: &str = "postroom_formats";
pub(crate) const ROUTES: &str = "postroom_routes";
pub(crate) const PARKED: &str = "postroom_parked";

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
        let own = [(outbox.name(), postroom::ddl::OUTBOX_FORMAT)];
        let known =
            [FORMATS, ROUTES, PARKED].map(|name| (name, STATE_FORMAT)).into_iter().chain(own);
        for (name, newest) in known {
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
    for table in [FORMATS, ROUTES, PARKED] {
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

pub(crate) fn tables_sql(dialect: Dialect, outbox: &TableName) -> String {
    let (serial, bytes, time, now) = match dialect {
        Dialect::Postgres => {
            ("bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "bytea", "timestamptz", "now()")
        }
        _ => ("INTEGER PRIMARY KEY AUTOINCREMENT", "blob", "text", "CURRENT_TIMESTAMP"),
    };
    let [formats, routes, parked] =
        [FORMATS, ROUTES, PARKED].map(|name| outbox.sibling(name).quoted(dialect));
    let versions = [FORMATS, ROUTES, PARKED].map(|name| (name, STATE_FORMAT));
    format!(
        "CREATE TABLE IF NOT EXISTS {formats} (
    table_name text PRIMARY KEY,
    version    integer NOT NULL
);
CREATE TABLE IF NOT EXISTS {routes} (
    name        text PRIMARY KEY,
    outbox      text NOT NULL,
    owns        text UNIQUE,
    mode        text NOT NULL,
    on_sent     text NOT NULL,
    destination text NOT NULL,
    delivered   boolean NOT NULL,
    slot        text,
    slot_phase  text,
    published   text,
    started_at  {time} NOT NULL DEFAULT {now}
);
CREATE TABLE IF NOT EXISTS {parked} (
    n           {serial},
    route       text NOT NULL,
    event_id    text,
    reason      text,
    topic       text NOT NULL,
    record_key  {bytes},
    value       {bytes},
    headers     text NOT NULL,
    partition   integer,
    key_hash    text,
    record_hash text UNIQUE,
    parked_at   {time} NOT NULL DEFAULT {now}
);
CREATE INDEX IF NOT EXISTS {PARKED}_by_key ON {parked} (route, key_hash, n);
{}",
        record_formats_sql(dialect, outbox, &versions)
    )
}

pub(crate) fn record_formats_sql(
    dialect: Dialect,
    outbox: &TableName,
    versions: &[(&str, u32)],
) -> String {
    let rows =
        versions.iter().map(|(name, version)| format!("({}, {version})", dialect.literal(name)));
    format!(
        "INSERT INTO {} (table_name, version)\nVALUES {}\nON CONFLICT (table_name) DO NOTHING;",
        outbox.sibling(FORMATS).quoted(dialect),
        rows.collect::<Vec<_>>().join(", ")
    )
}
