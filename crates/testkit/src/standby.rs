//! A streaming standby of a [`Postgres`], and its promotion.

use std::process::Stdio;

use anyhow::{Context, Result};

use crate::postgres::TEST_USER;
use crate::{Database, Postgres, PostgresOptions, Sandbox, wait_until};

/// `cargo xtask test` sets it.
const RECENT_BIN_VARIABLE: &str = "TESTKIT_RECENT_POSTGRES_BIN";
const SLOT: &str = "standby";

impl Postgres {
    /// A private cluster of version 18 or later.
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

    /// Copies the cluster as it is now: a standby that will get no more of its WAL.
    pub async fn leave_a_standby_behind(&self) -> Result<()> {
        let (folder, port) = (self.socket_folder().display(), self.port());
        let (client, primary) = (
            Sandbox::unprivileged("basebackup")?,
            format!("host={folder} port={port} user={TEST_USER}"),
        );
        let mut copy = client.command(self.programs.join("pg_basebackup"))?;
        copy.args(["--checkpoint=fast", "--no-sync", "--dbname", &primary, "--pgdata"]);
        client.run(copy.arg(self.sandbox.path().join("behind"))).await?;
        self.sandbox.write("behind/standby.signal", "").map(drop)
    }

    /// Crashes the cluster, and promotes that standby at the same address. All since is lost.
    pub async fn fail_over(&self) -> Result<()> {
        self.crash().await?;
        let folder = self.sandbox.path();
        std::fs::remove_dir_all(folder.join("data"))?;
        std::fs::rename(folder.join("behind"), folder.join("data"))?;
        self.start().await?;
        self.promote().await
    }

    pub async fn promote(&self) -> Result<()> {
        self.database("postgres").execute("SELECT pg_promote()").await
    }
}

/// A database's contents at some earlier time.
pub struct Backup(Database);

impl Postgres {
    pub async fn back_up(&self, database: &Database) -> Result<Backup> {
        let (script, copy) = (self.dump(database).await?, self.create_database().await?);
        self.psql(&copy, &script).await.map(|()| Backup(copy))
    }

    /// Puts it in the database's place at one stroke, whoever is connected.
    pub async fn restore(&self, database: &Database, Backup(copy): Backup) -> Result<()> {
        let (name, copy) = (database.name(), copy.name());
        let swap = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}';
             ALTER DATABASE {name} RENAME TO {copy}_old; ALTER DATABASE {copy} RENAME TO {name}"
        );
        let server = self.database("postgres");
        wait_until("the backup is in place", async || Ok(server.execute(&swap).await.is_ok()))
            .await?;
        self.drop_database(self.database(&format!("{copy}_old"))).await
    }

    /// Transactions a second of these `clients`, each of which runs `script` over and over.
    pub async fn pgbench(
        &self,
        database: &Database,
        script: &str,
        clients: usize,
        seconds: u32,
    ) -> Result<f64> {
        let client = Sandbox::new("pgbench")?;
        let mut pgbench = client.command(self.programs.join("pgbench"))?;
        pgbench.args([
            "--no-vacuum",
            &format!("--client={clients}"),
            &format!("--time={seconds}"),
            "--file",
        ]);
        pgbench.arg(client.write("script.sql", script)?).arg(database.url());
        let output = pgbench.stdout(Stdio::piped()).stderr(Stdio::piped()).output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let rate = text
            .lines()
            .find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
        rate.filter(|_| output.status.success())
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    }
}
