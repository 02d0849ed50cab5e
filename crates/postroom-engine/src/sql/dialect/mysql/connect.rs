//! Connecting to MySQL or MariaDB, and what their errors mean for a route.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use postroom_model::{Row, Value};
use sqlx::mysql::{
    MySqlConnectOptions, MySqlDatabaseError, MySqlPoolOptions, MySqlQueryResult, MySqlRow,
};
use sqlx::{ConnectOptions, MySqlPool, Row as _, ValueRef};

use crate::base::error::suggest;
use crate::client::Options;
use crate::client::url::SecretUrl;
use crate::sql::driver::{Driver, SqlDatabase, driver_calls, io_error, pool_options, reach};
use crate::{Error, Result};

const CONNECT_TIME_LIMIT: Duration = Duration::from_secs(10);
/// sqlx ignores a parameter that it doesn't know, which for a misspelt `ssl-mode` would be unsafe.
const PARAMETERS: [&str; 9] = [
    "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket", "sslmode", "sslca", "sslcert", "sslkey",
];

#[derive(Clone)]
pub(crate) struct Config(MySqlConnectOptions);

impl Config {
    pub(in crate::sql) fn resolve(url: &SecretUrl, options: &Options) -> Result<Self> {
        let malformed = |problem: &dyn fmt::Display| {
            Error::config(format!("the MySQL URL is malformed: {problem}")).with_fix(
                "write mysql://USER:PASSWORD@HOST:PORT/DATABASE, with characters such as @ / # ? \
                 percent-encoded",
            )
        };
        let mut url = url::Url::parse(url.exposed()).map_err(|error| malformed(&error))?;
        // With these, part of a password may have been read as the host or a parameter.
        if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
            return Err(malformed(&"it has a stray @ or #"));
        }
        if url.path().trim_matches('/').is_empty() {
            return Err(malformed(&"it names no database"));
        }
        url.query_pairs_mut().extend_pairs(options.exposed());
        if let Some((name, _)) = url.query_pairs().find(|(name, _)| !PARAMETERS.contains(&&**name))
        {
            return Err(Error::config(format!("unknown MySQL parameter `{name}`"))
                .with_fix(suggest(&name, PARAMETERS)));
        }
        let options = MySqlConnectOptions::from_url(&url).map_err(|error| malformed(&error))?;
        Ok(Self(options.disable_statement_logging()))
    }

    pub(in crate::sql) async fn connect(&self) -> Result<MySqlPool> {
        reach::<sqlx::MySql>(&self.0, CONNECT_TIME_LIMIT).await?;
        let pool: MySqlPoolOptions = pool_options(CONNECT_TIME_LIMIT);
        Ok(pool.connect_lazy_with(self.0.clone()))
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, host, port) = (self.0.get_username(), self.0.get_host(), self.0.get_port());
        write!(f, "mysql://{user}@{host}:{port}/{}", self.0.get_database().unwrap_or_default())
    }
}

impl SqlDatabase for sqlx::MySql {}

impl Driver for sqlx::MySql {
    driver_calls!(MySql);

    fn values(row: &MySqlRow) -> sqlx::Result<Row> {
        let value = |index| {
            let value = row.try_get_raw(index)?;
            if value.is_null() {
                return Ok(Value::Null);
            }
            // Text in a binary collation looks binary too, so only the catalog can tell them apart.
            Ok(Value::Text(Bytes::copy_from_slice(row.try_get_unchecked(index)?)))
        };
        (0..row.len()).map(value).collect()
    }

    fn rows_affected(result: &MySqlQueryResult) -> u64 {
        result.rows_affected()
    }

    fn explain(error: &sqlx::Error) -> Error {
        let server = match error {
            sqlx::Error::Database(error) => error.try_downcast_ref::<MySqlDatabaseError>(),
            _ => None,
        };
        let Some(server) = server else {
            return match error {
                sqlx::Error::Tls(problem) => Error::setup(format!("TLS failed: {problem}"))
                    .with_fix("check ssl-mode and ssl-ca"),
                sqlx::Error::Protocol(problem) => {
                    Error::setup(problem).with_fix("check the host and the port")
                }
                other => io_error(other, "MySQL"),
            };
        };
        let message = server.message();
        match server.number() {
            1045 | 1698 => Error::setup(message).with_fix("check the user and the password in the URL"),
            1049 => Error::setup(message).with_fix("check the database's name in the URL, or create it"),
            1044 | 1142 | 1143 => Error::setup(message).with_fix(
                "check the database's name; `postroom init URL --print --relay-role USER` prints the \
                 grants that the relay needs",
            ),
            1153 | 1301 => Error::setup(message).with_fix("raise the server's max_allowed_packet"),
            1665 => Error::setup(message).with_fix("set binlog_format to ROW or MIXED"),
            1213 => Error::conflict(message),
            // Too many connections, shutdown, full, lock timeout, read-only, killed, timed out.
            1021 | 1040 | 1053 | 1114 | 1203 | 1205 | 1290 | 1317 | 1792 | 1836 | 1927 | 4031 => {
                Error::outage(message)
            }
            _ => match server.code().and_then(|state| state.get(..2)) {
                Some("08") => Error::outage(message),
                Some("28" | "42") => Error::setup(message),
                _ => Error::failed(message),
            },
        }
    }
}
