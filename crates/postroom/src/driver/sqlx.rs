//! The adapter for sqlx.

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, Row};

use super::Transaction;
use super::sealed::{Driver, Reply};
use crate::{Dialect, Error, Param, Statement};

/// `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`, for code that serves all three.
pub trait SqlxDatabase: sqlx::Database + sealed::Adapter {
    /// The SQL that this database speaks.
    const DIALECT: Dialect;
}

mod sealed {
    use super::{Reply, Statement};

    pub trait Adapter: sqlx::Database {
        fn run(
            connection: &mut Self::Connection,
            statement: &Statement,
        ) -> impl Future<Output = sqlx::Result<Reply>> + Send;
    }
}

impl<DB: SqlxDatabase> Transaction for sqlx::Transaction<'_, DB> {}

impl<DB: SqlxDatabase> Driver for sqlx::Transaction<'_, DB> {
    const DIALECT: Dialect = DB::DIALECT;

    async fn run(&mut self, statement: &Statement) -> Result<Reply, Error> {
        Ok(DB::run(self, statement).await?)
    }
}

/// A macro, since a generic function would need more lines of bounds than of code.
macro_rules! adapt {
    ($database:ident, $insert_id:expr) => {
        impl SqlxDatabase for sqlx::$database {
            const DIALECT: Dialect = Dialect::$database;
        }

        impl sealed::Adapter for sqlx::$database {
            async fn run(
                connection: &mut Self::Connection,
                statement: &Statement,
            ) -> sqlx::Result<Reply> {
                let sql = AssertSqlSafe(statement.sql());
                let mut answers = if statement.dialect == Dialect::MySql
                    && statement.params().is_empty()
                {
                    // Only MySQL's text protocol takes a script.
                    connection.fetch_many(sqlx::raw_sql(sql))
                } else {
                    let query = sqlx::query::<Self>(sql).persistent(false);
                    connection.fetch_many(statement.params().iter().fold(query, |query, param| {
                        match param {
                            Param::Text(text) => query.bind(text.as_str()),
                            Param::Bytes(bytes) => query.bind(bytes.as_slice()),
                            Param::Integer(number) => query.bind(*number),
                        }
                    }))
                };
                let insert_id: fn(Self::QueryResult) -> Option<u64> = $insert_id;
                let mut reply = Reply::default();
                while let Some(answer) = answers.try_next().await? {
                    match answer {
                        Either::Left(done) => reply.insert_ids.extend(insert_id(done)),
                        Either::Right(row) => {
                            let values = (0..row.len()).map(|index| row.try_get_unchecked(index));
                            reply.rows.push(values.collect::<sqlx::Result<_>>()?);
                        }
                    }
                }
                Ok(reply)
            }
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
adapt!(Postgres, |_| None);
#[cfg(feature = "sqlx-mysql")]
adapt!(MySql, |done| Some(done.last_insert_id()));
#[cfg(feature = "sqlx-sqlite")]
adapt!(Sqlite, |_| None);
