//! A streaming standby of a [`Postgres`], and its promotion.

use anyhow::{Context, Result};

use crate::postgres::TEST_USER;
use crate::{Database, Postgres, PostgresOptions, wait_until};

/// `cargo xtask test` sets it.
const RECENT_BIN_VARIABLE: &str = "TESTKIT_RECENT_POSTGRES_BIN";
const SLOT: &str = "standby";

impl Postgres {
    /// A private cluster of version 17 or later.
    pub async fn with_failover_slots() -> Result<Self> {
        let programs = std::env::var_os(RECENT_BIN_VARIABLE).with_context(|| {
            format!("no recent PostgreSQL: run `cargo xtask test`, or set {RECENT_BIN_VARIABLE}")
        })?;
        Self::of(programs.into(), PostgresOptions::default()).await
    }

    /// A running standby, which can copy the failover slots of `database`.
    pub async fn standby(&self, database: &Database) -> Result<Self> {
        let standby = Self::empty(self.programs.clone())?;
        let (folder, port, name) = (self.socket_folder().display(), self.port(), database.name());
        let primary = format!("host={folder} port={port} user={TEST_USER} dbname={name}");
        let mut copy = standby.command("pg_basebackup")?;
        copy.args(["--pgdata=data", "--checkpoint=fast", "--no-sync", "--create-slot"]);
        standby.sandbox.run(copy.args(["--slot", SLOT, "--dbname", &primary])).await?;
        standby.sandbox.write("data/standby.signal", "")?;
        let following = format!("primary_conninfo = '{primary}'\nprimary_slot_name = {SLOT}");
        let settings = &[&following, "hot_standby_feedback = on"];
        standby.configure(&PostgresOptions { settings, tls: None })?;
        standby.start().await?;
        Ok(standby)
    }

    pub async fn wait_until_level_with(&self, primary: &Self) -> Result<()> {
        let end = primary.database("postgres").column("SELECT pg_current_wal_lsn()::text").await?;
        let is_level = format!("(SELECT WHERE pg_last_wal_replay_lsn() >= '{}') level", end[0]);
        let own = self.database("postgres");
        wait_until("the standby is level", async || Ok(own.count(&is_level).await? == 1)).await
    }

    pub async fn promote(&self) -> Result<()> {
        self.database("postgres").execute("SELECT pg_promote()").await
    }
}
