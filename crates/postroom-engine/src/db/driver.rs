//! One script on one pooled connection, for any of sqlx's drivers.

use futures_util::TryStreamExt;
use postroom_model::Row;
use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Either, Executor};

use super::RowSink;
use crate::{Error, Result};

/// What differs between sqlx's drivers.
pub(super) trait Driver: sqlx::Database {
    fn values(row: &Self::Row) -> sqlx::Result<Row>;
    fn rows_affected(result: &Self::QueryResult) -> u64;
    fn explain(error: sqlx::Error) -> Error;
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
) -> Result<u64>
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let mut guard = ClosedUnlessFinished(None);
    let connection = guard.0.insert(pool.acquire().await.map_err(DB::explain)?);
    let mut results = (&mut **connection).fetch_many(sqlx::raw_sql(AssertSqlSafe(sql)));
    let mut rows_affected = 0;
    while let Some(result) = results.try_next().await.map_err(DB::explain)? {
        match result {
            Either::Left(done) => rows_affected = DB::rows_affected(&done),
            Either::Right(row) => {
                if rows(DB::values(&row).map_err(DB::explain)?).is_break() {
                    return Ok(rows_affected);
                }
            }
        }
    }
    drop(results);
    drop(guard.0.take());
    Ok(rows_affected)
}
