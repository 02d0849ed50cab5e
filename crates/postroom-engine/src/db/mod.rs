//! SQL in, rows of text out, on any supported database.
//!
//! Statements are sent whole, with their values quoted into them, never prepared. That is one round
//! trip, works behind a pooler in transaction mode, and has each query planned for the table as it
//! is now, which matters for a table that swings between empty and huge. Values also come back in
//! the text form that the WAL has, so polling and tailing give the same bytes.

mod driver;
pub(crate) mod postgres;
mod row;
mod sqlite;

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use postroom::Dialect;
use postroom_model::Row;
use postroom_pgwal::ConnectConfig;

pub(crate) use self::row::Fields;
use crate::config::Route;
use crate::{Error, Result};

/// A connection that goes silent is given up after this long.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Where a database is.
#[derive(Debug, Clone)]
pub(crate) enum Address {
    Postgres(Box<ConnectConfig>),
    Sqlite(PathBuf),
}

impl Address {
    pub(crate) fn of_source(route: &Route) -> Result<Self> {
        const FORMS: &str = "postgres://USER@HOST/DATABASE or sqlite://FILE";
        let url = route.from.as_ref().ok_or_else(|| {
            Error::config("no database was given").with_help(format!("pass --from {FORMS}"))
        })?;
        match url.split() {
            ("postgres" | "postgresql", _) => {
                Ok(Self::Postgres(Box::new(postgres::resolve(url, &route.from_options)?)))
            }
            ("sqlite", path) => {
                route.from_options.require_none("SQLite")?;
                Ok(Self::Sqlite(sqlite::path(path)?))
            }
            _ => Err(url.unknown_scheme("the database", FORMS)),
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(config) => config.fmt(f),
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
        }
    }
}

#[derive(Clone)]
enum Pool {
    Postgres(sqlx::PgPool),
    Sqlite(sqlx::SqlitePool),
}

/// Takes rows one by one, until it breaks.
pub(crate) type RowSink<'a> = &'a mut (dyn FnMut(Row) -> ControlFlow<()> + Send);

#[derive(Clone)]
pub(crate) struct Database {
    pool: Pool,
    time_limit: Duration,
}

impl Database {
    pub(crate) async fn connect(address: &Address) -> Result<Self> {
        Self::open(address, false).await
    }

    /// Also creates a missing SQLite file.
    pub(crate) async fn connect_or_create(address: &Address) -> Result<Self> {
        Self::open(address, true).await
    }

    async fn open(address: &Address, create: bool) -> Result<Self> {
        let pool = match address {
            Address::Postgres(config) => postgres::connect(config).await.map(Pool::Postgres),
            Address::Sqlite(path) => sqlite::connect(path, create).await.map(Pool::Sqlite),
        };
        let pool = pool.map_err(|e| e.context(format_args!("cannot connect to {address}")))?;
        Ok(Self { pool, time_limit: DEFAULT_TIME_LIMIT })
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.pool {
            Pool::Postgres(_) => Dialect::Postgres,
            Pool::Sqlite(_) => Dialect::Sqlite,
        }
    }

    pub(crate) fn postgres_pool(&self) -> Option<&sqlx::PgPool> {
        match &self.pool {
            Pool::Postgres(pool) => Some(pool),
            Pool::Sqlite(_) => None,
        }
    }

    pub(crate) fn with_time_limit(&self, time_limit: Duration) -> Self {
        Self { pool: self.pool.clone(), time_limit }
    }

    /// For one-off work whose length grows with the user's table.
    pub(crate) fn without_time_limit(&self) -> Self {
        self.with_time_limit(Duration::MAX)
    }

    pub(crate) fn literal(&self, text: &str) -> String {
        self.dialect().literal(text)
    }

    pub(crate) fn optional_literal(&self, text: Option<&str>) -> String {
        text.map_or_else(|| "NULL".to_owned(), |text| self.literal(text))
    }

    pub(crate) fn bytes_literal(&self, bytes: Option<&[u8]>) -> String {
        match (bytes.map(hex::encode), &self.pool) {
            (None, _) => "NULL".to_owned(),
            (Some(hex), Pool::Postgres(_)) => format!(r"E'\\x{hex}'::bytea"),
            (Some(hex), Pool::Sqlite(_)) => format!("x'{hex}'"),
        }
    }

    /// Streams the rows of `sql`. Returns how many rows its last statement changed.
    pub(crate) async fn scan(&self, sql: String, rows: RowSink<'_>) -> Result<u64> {
        let scan = async {
            match &self.pool {
                Pool::Postgres(pool) => driver::scan::<sqlx::Postgres>(pool, sql, rows).await,
                Pool::Sqlite(pool) => driver::scan::<sqlx::Sqlite>(pool, sql, rows).await,
            }
        };
        tokio::time::timeout(self.time_limit, scan).await.unwrap_or_else(|_| {
            let seconds = self.time_limit.as_secs();
            Err(Error::outage(format!("the database gave no answer in {seconds} s")))
        })
    }

    pub(crate) async fn query(&self, sql: String) -> Result<Vec<Fields>> {
        let mut rows = Vec::new();
        self.scan(sql, &mut |row| {
            rows.push(Fields(row));
            ControlFlow::Continue(())
        })
        .await?;
        Ok(rows)
    }

    pub(crate) async fn query_optional(&self, sql: String) -> Result<Option<Fields>> {
        Ok(self.query(sql).await?.into_iter().next())
    }

    pub(crate) async fn query_one(&self, sql: String) -> Result<Fields> {
        let row = self.query_optional(sql).await?;
        row.ok_or_else(|| Error::failed("the database gave no row where there is always one"))
    }

    pub(crate) async fn execute(&self, sql: String) -> Result<u64> {
        self.scan(sql, &mut |_| ControlFlow::Continue(())).await
    }

    /// Runs statements that end in semicolons, all or none.
    pub(crate) async fn execute_atomically(&self, script: String) -> Result<()> {
        let script = match self.pool {
            // The statements of one message share a transaction.
            Pool::Postgres(_) => script,
            Pool::Sqlite(_) => format!("BEGIN IMMEDIATE; {script} COMMIT;"),
        };
        self.execute(script).await.map(|_| ())
    }

    /// Says goodbye to the server, if that is quick.
    pub(crate) async fn close(self) {
        let close = async {
            match &self.pool {
                Pool::Postgres(pool) => pool.close().await,
                Pool::Sqlite(pool) => pool.close().await,
            }
        };
        _ = tokio::time::timeout(Duration::from_secs(1), close).await;
    }
}
