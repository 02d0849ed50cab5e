//! SQL in, rows of text out, on any supported database.
//!
//! Statements are sent whole, with their values quoted into them, never prepared. That is one round
//! trip, works behind a pooler in transaction mode, and has each query planned for the table as it
//! is now, which matters for a table that swings between empty and huge. Values also come back in
//! the text form that the WAL has, so polling and tailing give the same bytes.

mod driver;
mod mysql;
pub(crate) mod postgres;
mod row;
mod sqlite;
pub(crate) mod time;

use std::fmt;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use postroom::Dialect;
use postroom_model::Row;
use postroom_pgwal::ConnectConfig;

pub use self::driver::SqlDatabase;
pub(crate) use self::driver::{Driver, query};
pub(crate) use self::row::Fields;
use crate::config::Options;
use crate::config::Route;
use crate::config::url::SecretUrl;
use crate::{Error, Result};

/// A connection that goes silent is given up after this long.
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(60);

/// Where a database is.
#[derive(Clone)]
pub(crate) enum Address {
    Postgres(Box<ConnectConfig>),
    MySql(Box<mysql::Config>),
    Sqlite(PathBuf),
    /// The service's own.
    Pool(Pool),
}

impl Address {
    pub(crate) fn of_source(route: &Route) -> Result<Self> {
        const FORMS: &str =
            "postgres://USER@HOST/DATABASE, mysql://USER@HOST/DATABASE or sqlite://FILE";
        let route = &*route.with_connectors_source()?;
        match (&route.from_pool, &route.from) {
            (Some(pool), None) => {
                route.from_options.require_none("a pool").map(|()| Self::Pool(pool.clone()))
            }
            (Some(_), Some(_)) => Err(Error::config("a route has a pool or `from`, not both")),
            (None, Some(url)) => Self::parse(url, &route.from_options)?
                .ok_or_else(|| url.unknown_scheme("the database", FORMS)),
            (None, None) => {
                Err(Error::config("no database was given")
                    .with_help(format!("pass --from {FORMS}")))
            }
        }
    }

    /// Where a route that has no outbox parks events: its destination, if that is a database.
    pub(crate) fn of_lot(route: &Route) -> Result<Option<Self>> {
        let to = route.to.as_ref().filter(|_| !route.reads_outbox());
        Ok(to.map(|url| Self::parse(url, &route.to_options)).transpose()?.flatten())
    }

    /// `None` if the URL is not a database's.
    pub(crate) fn parse(url: &SecretUrl, options: &Options) -> Result<Option<Self>> {
        Ok(Some(match url.split() {
            ("postgres" | "postgresql", _) => {
                Self::Postgres(Box::new(postgres::resolve(url, options)?))
            }
            ("mysql" | "mariadb", _) => {
                Self::MySql(Box::new(mysql::Config::resolve(url, options)?))
            }
            ("sqlite", path) => {
                options.require_none("SQLite")?;
                Self::Sqlite(sqlite::path(path)?)
            }
            _ => return Ok(None),
        }))
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::MySql(_) => Dialect::MySql,
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Pool(pool) => pool.dialect(),
        }
    }

    /// What tells this database from others, whoever connects and from whichever folder.
    pub(crate) fn identity(&self) -> String {
        if let Self::Sqlite(path) = self {
            return Self::Sqlite(std::path::absolute(path).unwrap_or(path.clone())).to_string();
        }
        let shown = self.to_string();
        match (shown.split_once("://"), shown.split_once('@')) {
            (Some((scheme, _)), Some((_, place))) => format!("{scheme}://{place}"),
            _ => shown,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Postgres(config) => config.fmt(f),
            Self::MySql(config) => config.fmt(f),
            Self::Sqlite(path) => write!(f, "sqlite://{}", path.display()),
            Self::Pool(_) => f.write_str("the service's database"),
        }
    }
}

#[derive(Clone)]
pub(crate) enum Pool {
    Postgres(sqlx::PgPool),
    MySql(sqlx::MySqlPool),
    Sqlite(sqlx::SqlitePool),
}

impl Pool {
    fn dialect(&self) -> Dialect {
        match self {
            Self::Postgres(_) => Dialect::Postgres,
            Self::MySql(_) => Dialect::MySql,
            Self::Sqlite(_) => Dialect::Sqlite,
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {:?} pool", self.dialect())
    }
}

/// Ends an INSERT, so that a row whose `key` is taken is passed over, and no other error is.
pub(crate) fn unless_present(dialect: Dialect, key: &str) -> String {
    let column = key.split(',').next().unwrap_or(key);
    match dialect {
        Dialect::MySql => format!("ON DUPLICATE KEY UPDATE {column} = {column}"),
        _ => format!("ON CONFLICT ({key}) DO NOTHING"),
    }
}

/// Takes rows one by one, until it breaks.
pub(crate) type RowSink<'a> = &'a mut (dyn FnMut(Row) -> ControlFlow<()> + Send);

#[derive(Clone)]
pub(crate) struct Database {
    pool: Pool,
    /// A pool that the service lent is not postroom's to close.
    is_own: bool,
    server: Option<std::sync::Arc<ConnectConfig>>,
    time_limit: Duration,
}

impl Database {
    pub(crate) async fn connect(address: &Address) -> Result<Self> {
        Self::open(address, false).boxed().await
    }

    /// Also creates a missing SQLite file.
    pub(crate) async fn connect_or_create(address: &Address) -> Result<Self> {
        Self::open(address, true).boxed().await
    }

    async fn open(address: &Address, create: bool) -> Result<Self> {
        let mut server = None;
        let pool = match address {
            Address::Postgres(config) => postgres::connect(config).await.map(|(pool, chosen)| {
                server = Some(chosen.into());
                Pool::Postgres(pool)
            }),
            Address::MySql(config) => config.connect().await.map(Pool::MySql),
            Address::Pool(pool) => return Ok(Self::on(pool.clone())),
            Address::Sqlite(path) => sqlite::connect(path, create).await.map(Pool::Sqlite),
        };
        let pool = pool.map_err(|e| e.context(format_args!("cannot connect to {address}")))?;
        Ok(Self { is_own: true, server, ..Self::on(pool) })
    }

    pub(crate) fn on(pool: Pool) -> Self {
        Self { pool, is_own: false, server: None, time_limit: DEFAULT_TIME_LIMIT }
    }

    /// Which of a PostgreSQL URL's hosts this is. A replication connection must go to the same.
    pub(crate) fn server(&self) -> Option<&ConnectConfig> {
        self.server.as_deref()
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn with_time_limit(&self, time_limit: Duration) -> Self {
        Self { time_limit, ..self.clone() }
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
        let Some(bytes) = bytes else { return "NULL".to_owned() };
        match self.pool {
            Pool::Postgres(_) => format!(r"E'\\x{}'::bytea", hex::encode(bytes)),
            // Shorter than hexadecimal, which matters under max_allowed_packet.
            Pool::MySql(_) => format!("FROM_BASE64('{}')", BASE64_STANDARD.encode(bytes)),
            Pool::Sqlite(_) => format!("x'{}'", hex::encode(bytes)),
        }
    }

    /// A query whose binary values will be read.
    pub(crate) fn reading_bytes(&self, sql: &str) -> String {
        let is_postgres = self.dialect() == Dialect::Postgres;
        format!("{}{sql}", if is_postgres { "SET LOCAL bytea_output = hex;" } else { "" })
    }

    /// Streams the rows of `sql`. Returns how many rows it changed, if it is one statement.
    pub(crate) async fn scan(&self, sql: String, rows: RowSink<'_>) -> Result<u64> {
        // Boxed, since sqlx's futures are large, and nested almost as deeply as the compiler allows.
        let scan = async {
            match &self.pool {
                Pool::Postgres(pool) => {
                    driver::scan::<sqlx::Postgres>(pool, sql, rows).boxed().await
                }
                Pool::MySql(pool) => {
                    // Stricter levels lock gaps that writers need, and the laxer one shows events
                    // that will be rolled back. This holds for one transaction, so a service's own
                    // connections stay as they are.
                    let level = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED";
                    let sql = format!(
                        "{level}; START TRANSACTION; {}; COMMIT",
                        sql.trim_end().trim_end_matches(';')
                    );
                    driver::scan::<sqlx::MySql>(pool, sql, rows).boxed().await
                }
                Pool::Sqlite(pool) => driver::scan::<sqlx::Sqlite>(pool, sql, rows).boxed().await,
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
            Pool::Postgres(_) | Pool::MySql(_) => script,
            Pool::Sqlite(_) => format!("BEGIN IMMEDIATE; {script} COMMIT;"),
        };
        self.execute(script).await.map(|_| ())
    }

    /// Says goodbye to the server, if that is quick.
    pub(crate) async fn close(self) {
        let close = async {
            match &self.pool {
                _ if !self.is_own => {}
                Pool::MySql(pool) => pool.close().await,
                Pool::Postgres(pool) => pool.close().await,
                Pool::Sqlite(pool) => pool.close().await,
            }
        };
        _ = tokio::time::timeout(Duration::from_secs(1), close).await;
    }
}
