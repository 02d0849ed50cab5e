//! A new database of any kind, with an outbox and an inbox.

use anyhow::Result;
use postroom::{Dialect, Outbox, Outgoing, SqlxDatabase, ddl, testing};
use sqlx::pool::PoolOptions;
use sqlx::{AssertSqlSafe, Connection, Pool, Row, Transaction};

/// Makes `$test::postgres`, `$test::mysql` and `$test::sqlite` from a function that takes a [`Db`].
macro_rules! on_every_database {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            on_every_database!(@one $test postgres Postgres);
            on_every_database!(@one $test mysql MySql);
            on_every_database!(@one $test sqlite Sqlite);
        }
    )+};
    (@one $test:ident $name:ident $kind:ident) => {
        #[tokio::test]
        async fn $name() -> anyhow::Result<()> {
            super::$test($crate::database::Db::<sqlx::$kind>::new().await?).await
        }
    };
}

/// Spares generic tests sqlx's bounds.
pub(crate) trait Kind: SqlxDatabase {
    fn rows(
        connection: &mut Self::Connection,
        sql: &str,
    ) -> impl Future<Output = sqlx::Result<Vec<String>>> + Send;
}

macro_rules! kinds {
    ($($kind:ident),+) => {$(
        impl Kind for sqlx::$kind {
            async fn rows(connection: &mut Self::Connection, sql: &str) -> sqlx::Result<Vec<String>> {
                let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await?;
                rows.iter().map(|row| row.try_get_unchecked(0)).collect()
            }
        }
    )+};
}

kinds!(Postgres, MySql, Sqlite);

pub(crate) struct Db<DB: Kind> {
    pub(crate) url: String,
    pub(crate) pool: Pool<DB>,
    _file: Option<testkit::Database>,
}

impl<DB: Kind> Db<DB> {
    pub(crate) async fn new() -> Result<Self> {
        match DB::DIALECT {
            Dialect::Postgres => {
                Self::at(testkit::Postgres::shared().await?.create_database().await?.url()).await
            }
            Dialect::MySql => {
                let server = testkit::MySql::shared().await?;
                Self::at(server.create_database().await?.url()).await
            }
            _ => {
                let file = testkit::Database::sqlite()?;
                file.execute("PRAGMA journal_mode = WAL").await?;
                Ok(Self { _file: Some(file.clone()), ..Self::at(file.url()).await? })
            }
        }
    }

    pub(crate) async fn at(url: &str) -> Result<Self> {
        Self::with(url, url.parse()?).await
    }

    pub(crate) async fn with(
        url: &str,
        options: <DB::Connection as Connection>::Options,
    ) -> Result<Self> {
        let pool = PoolOptions::new().max_connections(25).connect_with(options).await?;
        let db = Self { url: url.to_owned(), pool, _file: None };
        db.execute(&ddl::outbox(DB::DIALECT, &"outbox".parse()?)).await?;
        db.execute(&ddl::inbox(DB::DIALECT, &"inbox".parse()?)).await?;
        Ok(db)
    }

    /// An outbox that locks keys, with the table which that needs on MySQL.
    pub(crate) async fn locking_outbox(&self) -> Result<Outbox> {
        if DB::DIALECT == Dialect::MySql {
            self.execute(&ddl::mysql_key_locks(&"outbox".parse()?)).await?;
        }
        Ok(Outbox::new().lock_keys())
    }

    pub(crate) async fn begin(&self) -> Result<Transaction<'static, DB>> {
        Ok(self.pool.begin().await?)
    }

    pub(crate) async fn execute(&self, sql: &str) -> Result<()> {
        self.column(sql).await.map(drop)
    }

    /// The first column of every row, as text.
    pub(crate) async fn column(&self, sql: &str) -> Result<Vec<String>> {
        Ok(DB::rows(&mut *self.pool.acquire().await?, sql).await?)
    }

    /// `SELECT count(*) FROM {rows}`.
    pub(crate) async fn count(&self, rows: &str) -> Result<usize> {
        Ok(self.column(&format!("SELECT count(*) FROM {rows}")).await?.concat().parse()?)
    }

    pub(crate) async fn enqueued(&self) -> Result<Vec<Outgoing>> {
        Ok(testing::enqueued(&mut self.begin().await?, &Outbox::new()).await?)
    }
}

pub(crate) fn paid(key: &str) -> Outgoing {
    Outgoing::new("order", key, "order.paid")
}

/// Text that would go wrong anywhere it was taken for SQL.
pub(crate) const AWKWARD: &str = r#"'"`\'; -- ? $1 é🍜"#;
