//! An application that writes and migrates, and that the server stops from waiting long for a lock.

use anyhow::Result;
use testkit::{Database, Session};

use crate::fixture::Source;

/// Above any of postroom's own, with room for a busy machine. Without one a fault would be a hang.
const LOCK_TIMEOUT_SECONDS: u32 = 5;

pub(super) struct Application {
    source: Source,
    database: Database,
}

impl Application {
    pub(super) fn new(source: Source, database: &Database) -> Self {
        Self { source, database: database.clone() }
    }

    pub(super) async fn connect(&self) -> Result<Session> {
        let (mut session, seconds) = (self.database.session().await?, LOCK_TIMEOUT_SECONDS);
        let limit = match self.source {
            Source::Poll | Source::Tail => format!("SET lock_timeout = '{seconds}s'"),
            Source::MySql | Source::Binlog => {
                format!("SET lock_wait_timeout = {seconds}, innodb_lock_wait_timeout = {seconds}")
            }
            Source::Sqlite => format!("PRAGMA busy_timeout = {seconds}000"),
        };
        session.execute(&limit).await.map(|()| session)
    }

    /// Runs `writes` after each step of a migration that leaves `table` as it was, every time on a
    /// new connection.
    pub(super) async fn work(&self, table: &str, mut writes: impl FnMut() -> String) -> Result<()> {
        let (concurrently, on_table) = match self.source {
            // This waits for every older snapshot in the database.
            Source::Poll | Source::Tail => ("CONCURRENTLY", String::new()),
            Source::MySql | Source::Binlog => ("", format!("ON {table}")),
            Source::Sqlite => ("", String::new()),
        };
        for step in [
            format!("ALTER TABLE {table} ADD COLUMN extra integer"),
            format!("CREATE INDEX {concurrently} by_extra ON {table} (extra)"),
            format!("DROP INDEX by_extra {on_table}"),
            format!("ALTER TABLE {table} DROP COLUMN extra"),
        ] {
            self.connect().await?.execute(&step).await?;
            self.connect().await?.execute(&writes()).await?;
        }
        Ok(())
    }
}
