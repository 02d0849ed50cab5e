//! What postroom needs of each of sqlx's drivers, and running a script on any of them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use postroom_model::{Row, Value};
use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::{Column, ConnectOptions, Connection, Either, Row as _};

use super::{Fields, Pool, RowSink};
use crate::{Error, Result};

/// Reading, settling, the lease, parking, maintenance and a listener can each need one.
const MAX_CONNECTIONS: u32 = 8;

/// A database that postroom supports: sqlx's `Postgres`, `MySql` or `Sqlite`.
#[expect(private_bounds, reason = "this seals the trait")]
pub trait SqlDatabase: Driver {}

pub(crate) type Results<'c, DB> = BoxStream<
    'c,
    sqlx::Result<Either<<DB as sqlx::Database>::QueryResult, <DB as sqlx::Database>::Row>>,
>;

pub(crate) trait Driver: postroom::SqlxDatabase + sqlx::Database {
    fn pool(pool: sqlx::Pool<Self>) -> Pool;

    /// Sends statements as they are, without preparing them.
    fn fetch(connection: &mut Self::Connection, sql: String) -> Results<'_, Self>;

    /// Runs one statement with these parameters.
    fn execute_with<'c>(
        connection: &'c mut Self::Connection,
        sql: &str,
        values: Vec<Value>,
    ) -> BoxFuture<'c, sqlx::Result<()>>;

    fn values(row: &Self::Row) -> sqlx::Result<Row>;

    fn rows_affected(result: &Self::QueryResult) -> u64;

    /// Decides whether to wait, and what to tell the operator.
    fn explain(error: &sqlx::Error) -> Error;
}

/// The calls that read alike for every driver, but that sqlx's bounds keep from being generic.
macro_rules! driver_calls {
    ($database:ident) => {
        fn pool(pool: sqlx::Pool<Self>) -> $crate::sql::Pool {
            $crate::sql::Pool::$database(pool)
        }

        fn fetch(
            connection: &mut Self::Connection,
            sql: String,
        ) -> $crate::sql::driver::Results<'_, Self> {
            sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).fetch_many(connection)
        }

        fn execute_with<'c>(
            connection: &'c mut Self::Connection,
            sql: &str,
            values: Vec<Value>,
        ) -> futures_util::future::BoxFuture<'c, sqlx::Result<()>> {
            let query = sqlx::query(sqlx::AssertSqlSafe(sql));
            let query = values.iter().fold(query, |query, value| match value {
                Value::Binary(bytes) => query.bind(&**bytes),
                text => query.bind(text.as_str()),
            });
            Box::pin(async move { query.execute(connection).await.map(|_| ()) })
        }
    };
}
pub(super) use driver_calls;

/// Runs a script on a connection that the caller looks after.
pub(crate) async fn query<DB: Driver>(
    connection: &mut DB::Connection,
    sql: String,
) -> Result<Vec<Fields>> {
    let rows = DB::fetch(connection, sql).try_filter_map(async |result| {
        result.right().map(|row| Ok(Fields::new(names::<DB>(&row), DB::values(&row)?))).transpose()
    });
    rows.try_collect().await.map_err(|error| DB::explain(&error))
}

fn names<DB: Driver>(row: &DB::Row) -> Arc<[String]> {
    row.columns().iter().map(|column| column.name().to_owned()).collect()
}

/// A connection goes back to its pool only after a script ran to its end. Otherwise it may be dead,
/// in a transaction, or about to deliver gigabytes that nobody wants.
struct ClosedUnlessFinished<DB: Driver>(Option<PoolConnection<DB>>);

impl<DB: Driver> Drop for ClosedUnlessFinished<DB> {
    fn drop(&mut self) {
        drop(self.0.take().map(PoolConnection::detach));
    }
}

pub(super) async fn scan<DB: Driver>(
    pool: &sqlx::Pool<DB>,
    sql: String,
    rows: RowSink<'_>,
) -> Result<u64> {
    let explain = |error| DB::explain(&error);
    let mut guard = ClosedUnlessFinished(None);
    let connection = guard.0.insert(pool.acquire().await.map_err(explain)?);
    let mut results = DB::fetch(connection, sql);
    let (mut rows_affected, mut statements_names) = (0, None);
    while let Some(result) = results.try_next().await.map_err(explain)? {
        match result {
            Either::Left(done) => {
                rows_affected += DB::rows_affected(&done);
                statements_names = None;
            }
            Either::Right(row) => {
                let names = statements_names.get_or_insert_with(|| names::<DB>(&row)).clone();
                if rows(Fields::new(names, DB::values(&row).map_err(explain)?)).is_break() {
                    return Ok(rows_affected);
                }
            }
        }
    }
    drop(results);
    drop(guard.0.take());
    Ok(rows_affected)
}

/// Tries one connection. A pool would retry by itself, and report a timeout in place of the cause.
pub(super) async fn reach<DB: Driver>(
    options: &<DB::Connection as Connection>::Options,
    time_limit: Duration,
) -> Result<()> {
    let connection = tokio::time::timeout(time_limit, options.connect()).await;
    let connection = connection.unwrap_or(Err(sqlx::Error::PoolTimedOut));
    _ = connection.map_err(|error| DB::explain(&error))?.close().await;
    Ok(())
}

pub(super) fn pool_options<DB: Driver>(connect_time_limit: Duration) -> PoolOptions<DB> {
    PoolOptions::new()
        .max_connections(MAX_CONNECTIONS)
        .acquire_timeout(connect_time_limit)
        .idle_timeout(Duration::from_secs(60))
        .test_before_acquire(false)
}

/// Explains an error that didn't come from the server.
pub(super) fn io_error(error: &sqlx::Error, server: &str) -> Error {
    match error {
        // This is how rustls reports a refused handshake.
        sqlx::Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => Error::setup(
            format!("TLS failed: {error}"),
        )
        .with_fix("check the TLS settings, and that the server's certificate names this host"),
        sqlx::Error::Io(error) => unreachable(&error.to_string(), server),
        sqlx::Error::PoolTimedOut => unreachable("no connection could be had in time", server),
        sqlx::Error::PoolClosed | sqlx::Error::WorkerCrashed | sqlx::Error::Configuration(_) => {
            Error::setup(error.to_string())
        }
        other => Error::failed(other.to_string()),
    }
}

pub(super) fn unreachable(cause: &str, server: &str) -> Error {
    Error::outage(cause)
        .with_fix(format!("check the host and the port, and that {server} is running"))
}
