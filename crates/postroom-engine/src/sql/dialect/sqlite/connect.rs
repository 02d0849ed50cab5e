//! Opening a SQLite file, and what its errors mean for a route.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use postroom_model::{Row, Value};
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteQueryResult, SqliteRow,
};
use sqlx::{ConnectOptions, Row as _, SqlitePool, TypeInfo, ValueRef};

use crate::client::url::first_word;
use crate::sql::driver::{Driver, Results, SqlDatabase, driver_calls, io_error};
use crate::{Error, Result};

const BUSY_TIMEOUT: Duration = Duration::from_secs(3);
/// Applications share their URL with the relay, and these tune only their own connections.
const IGNORED: &str = "busy_timeout cache cache_size check_same_thread connection_limit fk foreign_keys \
    journal journal_mode pool pool_timeout pragma socket_timeout sync synchronous timeout txlock";

/// The file that the rest of a `sqlite://` URL names.
pub(in crate::sql) fn path(rest: &str) -> Result<PathBuf> {
    let help = "write sqlite://orders.db, or sqlite:///var/lib/shop/orders.db for a full path";
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_harmless = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or(pair).trim_start_matches('_');
        ["", "mode=rw", "mode=rwc"].contains(pair)
            || IGNORED.split_whitespace().any(|it| it == name)
    };
    if let Some(pair) = query.split('&').find(|pair| !is_harmless(pair)) {
        let problem = format!("a SQLite URL can't have the parameter `{}`", first_word(pair));
        return Err(Error::config(problem).with_fix(help));
    }
    match percent_encoding::percent_decode_str(path).decode_utf8() {
        Ok(path) if !path.is_empty() && path != ":memory:" => Ok(PathBuf::from(&*path)),
        _ => Err(Error::config("the SQLite URL names no file").with_fix(help)),
    }
}

pub(in crate::sql) async fn connect(path: &Path, create: bool) -> Result<SqlitePool> {
    let mut options = SqliteConnectOptions::new()
        .filename(path)
        .busy_timeout(BUSY_TIMEOUT)
        .disable_statement_logging();
    if !path.exists() {
        if !create {
            return Err(Error::failed("the file does not exist")
                .with_fix("check the path, or create it with `postroom init URL`"));
        }
        // In WAL mode the relay's reads never hold up a writer. An existing file keeps its mode.
        options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
    }
    let explain = |error| sqlx::Sqlite::explain(&error);
    let pool = SqlitePoolOptions::new().max_connections(4).test_before_acquire(false);
    let pool = pool.connect_with(options).await.map_err(explain)?;
    let encoding: String =
        sqlx::query_scalar("PRAGMA encoding").fetch_one(&pool).await.map_err(explain)?;
    if encoding != "UTF-8" {
        return Err(Error::failed(format!("the file's text is in {encoding}"))
            .with_fix("dump it, and load the dump into a new file, which will be in UTF-8"));
    }
    Ok(pool)
}

/// The file that was at a pool's path when the pool was taken into use.
pub(in crate::sql) struct OpenFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl OpenFile {
    /// `None` for a database in memory.
    pub(in crate::sql) fn of(pool: &SqlitePool) -> Option<Self> {
        let path = std::path::absolute(pool.connect_options().get_filename()).ok()?;
        Some(Self { identity: identity(&path)?, path })
    }

    pub(in crate::sql) fn is_in_place(&self) -> bool {
        identity(&self.path) == Some(self.identity)
    }
}

/// The device and the inode. It opens nothing, since closing a file would drop SQLite's locks.
#[cfg(unix)]
fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Windows lets nobody replace a file that is open.
#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}

impl SqlDatabase for sqlx::Sqlite {}

impl Driver for sqlx::Sqlite {
    driver_calls!(Sqlite);

    fn fetch(connection: &mut Self::Connection, sql: String) -> Results<'_, Self> {
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).fetch_many(connection)
    }

    fn values(row: &SqliteRow) -> sqlx::Result<Row> {
        let value = |index| {
            let value = row.try_get_raw(index)?;
            if value.is_null() {
                return Ok(Value::Null);
            }
            let is_blob = value.type_info().name() == "BLOB";
            // Asked for bytes, SQLite gives a number as text.
            let bytes = Bytes::copy_from_slice(row.try_get_unchecked(index)?);
            Ok(if is_blob { Value::Binary(bytes) } else { Value::Text(bytes) })
        };
        (0..row.len()).map(value).collect()
    }

    fn rows_affected(result: &SqliteQueryResult) -> u64 {
        result.rows_affected()
    }

    fn explain(error: &sqlx::Error) -> Error {
        const BUSY: i32 = 5;
        const LOCKED: i32 = 6;
        const READ_ONLY: i32 = 8;
        const FULL: i32 = 13;
        const CANNOT_OPEN: i32 = 14;
        const NOT_A_DATABASE: i32 = 26;
        let error = match error {
            sqlx::Error::Database(error) => error,
            sqlx::Error::PoolTimedOut => return Error::outage("the database is busy"),
            other => return io_error(other, "SQLite"),
        };
        let code = error.code().and_then(|code| code.parse::<i32>().ok()).unwrap_or_default();
        match code & 0xff {
            BUSY | LOCKED => Error::conflict(error.message()),
            FULL => Error::outage(error.message()),
            READ_ONLY | CANNOT_OPEN => Error::setup(error.message())
                .with_fix("check that the folder exists, and that it and the file can be written"),
            NOT_A_DATABASE => Error::setup(error.message()).with_fix("check the path"),
            _ if error.message().starts_with("no such") => Error::setup(error.message()),
            _ => Error::failed(error.message()),
        }
    }
}
