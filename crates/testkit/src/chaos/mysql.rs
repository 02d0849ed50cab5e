//! The MySQL server of a chaos run, with the replica that takes its place.

use anyhow::{Context, Result};

use crate::MySql;

/// So that the log also rotates by itself.
const SMALL_FILES: &str = "max_binlog_size = 1M";

pub(super) struct MySqlPair {
    pub(super) primary: MySql,
    replica: MySql,
}

impl MySqlPair {
    pub(super) async fn start() -> Result<Self> {
        let primary = MySql::with_gtids(SMALL_FILES).await?;
        Ok(Self { replica: primary.replica(SMALL_FILES).await?, primary })
    }

    /// Returns the new file's name.
    pub(super) async fn rotate_log(&self) -> Result<String> {
        let files =
            self.primary.database("mysql")?.column("FLUSH BINARY LOGS; SHOW BINARY LOGS").await;
        files?.pop().context("there is no binlog")
    }

    /// Spares only what the replica needs, and the file that a relay is reading.
    pub(super) async fn purge_log(&self) -> Result<()> {
        let newest = self.rotate_log().await?;
        self.replica.wait_until_level_with(&self.primary).await?;
        self.primary.execute(&format!("PURGE BINARY LOGS TO '{newest}'")).await
    }

    pub(super) async fn leave_replica_behind(&self) -> Result<()> {
        self.replica.wait_until_level_with(&self.primary).await?;
        self.replica.pause_replication().await
    }

    pub(super) async fn fail_over(&mut self) -> Result<()> {
        self.primary.fail_over_to(&mut self.replica).await
    }
}
