//! One database of any kind, as the application and the test see it.
//!
//! SQL goes in as text and values come back as text, so one test can serve every kind of database.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Executor, MySqlConnection, PgConnection, Row, SqliteConnection,
};

use crate::{Sandbox, unique_name};

/// Has a test's own MySQL session read quotes and backslashes as the other databases do.
const STANDARD_QUOTING: &str =
    "SET sql_mode = concat(@@sql_mode, ',ANSI_QUOTES,NO_BACKSLASH_ESCAPES')";

#[derive(Clone)]
pub struct Database {
    name: String,
    url: String,
    access: Access,
}

#[derive(Clone)]
enum Access {
    Postgres(Box<PgConnectOptions>),
    MySql(Box<MySqlConnectOptions>),
    Sqlite { options: Box<SqliteConnectOptions>, _folder: Arc<Sandbox> },
}

/// One connection, for a test that holds a transaction open.
pub struct Session(Connection);

enum Connection {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Database {
    pub(crate) fn postgres(name: &str, url: String, options: PgConnectOptions) -> Self {
        // Tests name the state tables without their schema. Relays get only the URL, and not this.
        let options = options.options([("search_path", "public,postroom")]);
        Self { name: name.to_owned(), url, access: Access::Postgres(Box::new(options)) }
    }

    pub(crate) fn mysql(name: &str, url: String) -> Result<Self> {
        Ok(Self { name: name.to_owned(), access: Access::MySql(Box::new(url.parse()?)), url })
    }

    /// A SQLite database whose file doesn't exist until something connects to it.
    pub fn sqlite() -> Result<Self> {
        let name = unique_name("db");
        let folder = Arc::new(Sandbox::new("sqlite")?);
        let file = folder.path().join(format!("{name}.db"));
        let options = Box::new(SqliteConnectOptions::new().filename(&file).create_if_missing(true));
        let url = format!("sqlite://{}", file.display());
        Ok(Self { name, url, access: Access::Sqlite { options, _folder: folder } })
    }

    /// No other database of this test run has the same name, so topics can be named after it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The URL to give postroom, with every privilege.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Where a SQLite database is kept.
    pub fn file(&self) -> Option<&Path> {
        match &self.access {
            Access::Postgres(_) | Access::MySql(_) => None,
            Access::Sqlite { options, .. } => Some(options.get_filename()),
        }
    }

    pub fn is_mysql(&self) -> bool {
        matches!(self.access, Access::MySql(_))
    }

    /// The same MySQL database, for another user with the same password.
    pub fn as_mysql_user(&self, user: &str) -> Result<Self> {
        Self::mysql(&self.name, self.url.replace(crate::USER, user))
    }

    /// Creates a table whose columns have PostgreSQL's types, or on MySQL the nearest ones.
    pub async fn create_table(&self, name: &str, columns: &str) -> Result<()> {
        let columns = if self.is_mysql() { with_mysql_types(columns) } else { columns.to_owned() };
        self.execute(&format!("CREATE TABLE {name} ({columns})")).await
    }

    pub async fn session(&self) -> Result<Session> {
        Ok(Session(match &self.access {
            Access::Postgres(options) => Connection::Postgres(options.connect().await?),
            Access::MySql(options) => {
                let mut connection = options.connect().await?;
                connection.execute(STANDARD_QUOTING).await?;
                Connection::MySql(connection)
            }
            Access::Sqlite { options, .. } => Connection::Sqlite(options.connect().await?),
        }))
    }

    /// Runs statements on a connection of their own, so a server's restart makes no difference.
    pub async fn execute(&self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    /// Every row of a query, with NULL as `NULL`.
    pub async fn rows(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let mut session = self.session().await?;
        let rows = session.rows(sql).await?;
        session.close().await?;
        Ok(rows)
    }

    /// The first column of every row.
    pub async fn column(&self, sql: &str) -> Result<Vec<String>> {
        Ok(self.rows(sql).await?.into_iter().filter_map(|row| row.into_iter().next()).collect())
    }

    /// The first column of the first row.
    pub async fn value(&self, sql: &str) -> Result<String> {
        self.column(sql).await?.into_iter().next().with_context(|| format!("no row from: {sql}"))
    }

    /// `SELECT count(*) FROM {rows}`.
    pub async fn count(&self, rows: &str) -> Result<usize> {
        Ok(self.value(&format!("SELECT count(*) FROM {rows}")).await?.parse()?)
    }
}

impl Session {
    pub async fn execute(&mut self, sql: &str) -> Result<()> {
        self.rows(sql).await.map(drop)
    }

    /// Every row of a query, with NULL as `NULL`.
    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let query = sqlx::raw_sql(AssertSqlSafe(sql));
        match &mut self.0 {
            Connection::Postgres(connection) => connection.fetch_all(query).await.and_then(as_text),
            Connection::MySql(connection) => connection.fetch_all(query).await.and_then(as_text),
            Connection::Sqlite(connection) => connection.fetch_all(query).await.and_then(as_text),
        }
        .with_context(|| format!("in: {sql:.300}"))
    }

    async fn close(self) -> sqlx::Result<()> {
        match self.0 {
            Connection::Postgres(connection) => sqlx::Connection::close(connection).await,
            Connection::MySql(connection) => sqlx::Connection::close(connection).await,
            Connection::Sqlite(connection) => sqlx::Connection::close(connection).await,
        }
    }
}

fn with_mysql_types(columns: &str) -> String {
    let respell = |word: &str| {
        let name = word.trim_end_matches([' ', ',', '\n']);
        let nearest = match name {
            "uuid" => "char(36)",
            "jsonb" => "json",
            "bytea" => "longblob",
            "bigserial" => "serial",
            "timestamptz" => "datetime(6)",
            // MySQL's `text` can be no key, and has no plain default.
            "text" | "varchar" => "varchar(255)",
            same => same,
        };
        format!("{nearest}{}", &word[name.len()..])
    };
    columns.split_inclusive([' ', ',', '\n']).map(respell).collect()
}

fn as_text<R: Row>(rows: Vec<R>) -> sqlx::Result<Vec<Vec<String>>>
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> String: sqlx::Decode<'r, R::Database>,
{
    let text = |row: &R, index| {
        let value: Option<String> = row.try_get_unchecked(index)?;
        Ok(value.unwrap_or_else(|| "NULL".to_owned()))
    };
    rows.iter().map(|row| (0..row.len()).map(|index| text(row, index)).collect()).collect()
}
