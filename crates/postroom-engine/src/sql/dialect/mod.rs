//! What differs between the databases, as far as any table is concerned.
//!
//! The outbox, the inbox and the store each have a `dialect` module for their own SQL. All of them
//! choose with [`Dialect::pick`], so a further database compiles only once each has an answer.

pub(super) mod mysql;
pub(crate) mod postgres;
pub(super) mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use jiff::Timestamp;
use postroom::{Dialect, TableName};

use self::mysql::MySql;
use self::postgres::Postgres;
use self::sqlite::Sqlite;
use super::{Column, Database, Table};
use crate::{Finding, Result};

pub(crate) trait DialectExt {
    fn syntax(self) -> &'static dyn Syntax;
    fn catalog(self) -> &'static dyn Catalog;
}

impl DialectExt for Dialect {
    fn syntax(self) -> &'static dyn Syntax {
        self.pick::<&dyn Syntax>(&Postgres, &MySql, &Sqlite)
    }

    fn catalog(self) -> &'static dyn Catalog {
        self.pick::<&dyn Catalog>(&Postgres, &MySql, &Sqlite)
    }
}

/// How to write things. Times come in a form that compares rightly with the others.
pub(crate) trait Syntax: Sync {
    /// A script as it is sent, so that it sees committed rows and locks no gaps.
    fn isolated(&self, script: String) -> String;

    /// A script whose statements take effect together.
    fn atomic(&self, script: String) -> String;

    /// A script of DDL that takes turns with postroom's others, and waits only briefly for a lock.
    fn migration(&self, script: &str) -> String;

    /// Goes before a write that needn't wait for a standby. A `disposable` one needn't wait for a
    /// disk either.
    fn relaxed_commit(&self, disposable: bool) -> &'static str;

    /// Goes before background work. The server then ends it, even if its relay has gone.
    fn background_limits(&self) -> &'static str;

    /// A script to which no limit applies that the server or the role puts on its time.
    fn without_time_limits(&self, script: &str) -> String;

    /// Goes before a query that the server should give up after this long.
    fn statement_time_limit(&self, limit: Duration) -> String;

    /// A statement that succeeds only if a script that failed has left nothing behind on its
    /// connection. With none, that is closed.
    fn test_after_an_error(&self) -> Option<&'static str> {
        None
    }

    /// A query whose one value is true if the server takes writes.
    fn is_writable_sql(&self) -> &'static str;

    /// Whether one writer's lock keeps all others out of the whole database.
    fn has_one_writer(&self) -> bool;

    /// Ends an INSERT, so that a row whose `key` is taken is passed over, and no other error is.
    fn unless_present(&self, key: &str) -> String;

    fn bytes_literal(&self, bytes: &[u8]) -> String;

    /// For text whose literal [`Dialect::literal`] would make too long to send.
    fn large_text_literal(&self, _text: &str) -> Option<String> {
        None
    }

    /// For text that the database's encoding may not hold as it is.
    fn lenient_literal(&self, _text: &str) -> Option<String> {
        None
    }

    /// Set where a sort fails, unless a session is given memory for its largest row.
    fn sort_memory(&self) -> Option<&'static SortMemory> {
        None
    }

    /// Goes before a query whose values [`Self::read_bytes`] will be given.
    fn before_reading_bytes(&self) -> &'static str;

    fn read_bytes(&self, value: &Bytes) -> Result<Bytes>;

    /// A column's value as text or bytes.
    fn as_text(&self, column: &Column) -> String;

    /// A comparison that an index can serve. `None` if the column can't hold such a value.
    fn equals(&self, column: &Column, text: &str) -> Option<String>;

    /// `None` if the column can hold no times. An integer counts from 1970, in any usual unit.
    fn time_of(&self, column: &Column) -> Option<String>;

    /// On the database's clock, which is the one that stamped the rows.
    fn time_ago(&self, age: Duration) -> String;

    fn time_at(&self, time: Timestamp) -> String;

    /// A time as seconds since 1970.
    fn epoch_seconds(&self, time: &str) -> String;

    /// The present, as a column of times that aren't integers holds it.
    fn now_in(&self, column: &Column) -> String;

    fn now_seconds(&self) -> String {
        self.epoch_seconds(&self.time_ago(Duration::ZERO))
    }

    fn seconds_of(&self, column: &Column) -> Option<String> {
        Some(self.epoch_seconds(&self.time_of(column)?))
    }

    /// Seconds since a column's time.
    fn age_seconds(&self, column: &Column) -> Option<String> {
        Some(format!("({} - {})", self.now_seconds(), self.seconds_of(column)?))
    }
}

pub(crate) struct SortMemory {
    pub(crate) is_lacking: fn(&crate::Error) -> bool,
    /// A script, as it is sent, with so many bytes for each sort.
    pub(crate) granting: fn(usize, &str) -> String,
}

/// What the server says of itself and its tables.
#[async_trait]
pub(crate) trait Catalog: Sync {
    async fn describe(&self, db: &Database, name: &TableName) -> Result<Option<Table>>;

    /// The name under which CREATE TABLE would put it, so that a script means the same to all.
    async fn qualify(&self, db: &Database, name: &TableName) -> Result<TableName>;

    async fn database_name(&self, db: &Database) -> Result<String>;

    /// The tables that a person might have meant.
    async fn table_names(&self, db: &Database) -> Result<Vec<TableName>>;

    async fn has_index(&self, db: &Database, table: &TableName, index: &str) -> Result<bool>;

    /// Whether an index begins with the column, or picks its rows by it.
    async fn is_indexed(&self, db: &Database, table: &Table, column: &Column) -> Result<bool>;

    /// Whether row-level security may keep some of the table's rows from this role.
    async fn hides_rows(&self, _db: &Database, _table: &Table) -> Result<bool> {
        Ok(false)
    }

    /// A quick query with a row for each of these columns. Its answer changes with their names,
    /// types and defaults, and with the table that has this name.
    fn signature_sql(&self, table: &TableName, columns: &[&str]) -> String;

    /// `SYSTEM_ID/TIMELINE`, of a server that tells them.
    async fn server_identity(&self, db: &Database) -> Result<Option<String>>;

    /// The zone of a session that sets none, as [`Column::zone`] takes it.
    async fn default_zone(&self, db: &Database) -> Result<Option<String>>;

    /// Settings under which a crash of the whole machine takes back a commit that has been read.
    async fn durability_warnings(&self, db: &Database) -> Result<Vec<Finding>>;
}

const UNDONE_COMMIT: &str = "so a power cut can undo a commit whose event was sent";

fn utc(time: Timestamp) -> impl std::fmt::Display {
    time.strftime("%Y-%m-%d %H:%M:%S%.6f").to_string()
}

/// `None` for any name of UTC.
pub(crate) fn unless_utc(zone: &str) -> Option<String> {
    let name = zone.to_lowercase();
    let is_utc = ["utc", "gmt", "z", "+00:00"].contains(&name.trim_start_matches("etc/"));
    (!is_utc).then(|| zone.to_owned())
}

/// The literals that `text` may be stored as in a column of bytes.
fn as_bytes(syntax: &dyn Syntax, text: &str) -> String {
    let uuid = uuid::Uuid::try_parse(text).ok().map(|uuid| syntax.bytes_literal(uuid.as_bytes()));
    let all: Vec<_> = [syntax.bytes_literal(text.as_bytes())].into_iter().chain(uuid).collect();
    all.join(", ")
}

/// [`Syntax::equals`], where a column's type says what it holds.
fn typed_equals(dialect: Dialect, column: &Column, text: &str) -> Option<String> {
    use super::Kind;
    let (name, syntax) = (dialect.identifier(&column.name), dialect.syntax());
    Some(match column.kind {
        Kind::Integer => format!("{name} = {}", text.parse::<i64>().ok()?),
        Kind::Uuid => format!("{name} = '{}'", uuid::Uuid::try_parse(text).ok()?),
        Kind::Bytes => format!("{name} IN ({})", as_bytes(syntax, text)),
        _ => format!("{} = {}", syntax.as_text(column), dialect.literal(text)),
    })
}

fn literals(dialect: Dialect, texts: &[&str]) -> String {
    texts.iter().map(|text| dialect.literal(text)).collect::<Vec<_>>().join(", ")
}
