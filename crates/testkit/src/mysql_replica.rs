//! A replica of a [`MySql`], and its promotion.

use anyhow::Result;

use crate::{MySql, PASSWORD, USER, unique_name, wait_until};

impl MySql {
    /// A running replica, which logs what it applies and has these further `settings`.
    ///
    /// It replays this server's whole binlog, so this one must have been started
    /// [with GTIDs](Self::with_gtids) and have purged nothing. Nothing stops writes to a replica.
    pub async fn replica(&self, settings: &str) -> Result<Self> {
        let server_id = unique_name("100");
        let replica = Self::with_gtids(&format!("server_id = {server_id}\n{settings}")).await?;
        replica.follow(self).await?;
        Ok(replica)
    }

    /// Makes this server a replica of `source`, as a former primary becomes after a failover.
    pub async fn follow(&self, source: &Self) -> Result<()> {
        let port = source.port();
        let change = match self.is_mariadb() {
            true => format!(
                "SET GLOBAL gtid_slave_pos = @@gtid_binlog_pos;
                 CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port},
                 MASTER_USER = '{USER}', MASTER_PASSWORD = '{PASSWORD}',
                 MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos"
            ),
            false => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port},
                 SOURCE_USER = '{USER}', SOURCE_PASSWORD = '{PASSWORD}', GET_SOURCE_PUBLIC_KEY = 1,
                 SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 1000, SOURCE_AUTO_POSITION = 1"
            ),
        };
        self.execute(&format!("STOP REPLICA; {change}; START REPLICA")).await
    }

    /// The GTIDs of all that is in the binlog.
    pub async fn gtids(&self) -> Result<String> {
        let variable = if self.is_mariadb() { "gtid_binlog_pos" } else { "gtid_executed" };
        self.database("mysql")?.value(&format!("SELECT @@global.{variable}")).await
    }

    /// Waits until this replica has applied all that `source` has committed so far.
    pub async fn wait_until_level_with(&self, source: &Self) -> Result<()> {
        let (own, gtids) = (self.database("mysql")?, source.gtids().await?);
        let wait = match self.is_mariadb() {
            true => format!("SELECT MASTER_GTID_WAIT('{gtids}', 1)"),
            false => format!("SELECT WAIT_FOR_EXECUTED_GTID_SET('{gtids}', 1)"),
        };
        wait_until("the replica is level", async || Ok(own.value(&wait).await? == "0")).await
    }

    /// The replica gets and applies nothing more, and so falls behind.
    pub async fn pause_replication(&self) -> Result<()> {
        self.execute("STOP REPLICA").await
    }

    pub async fn resume_replication(&self) -> Result<()> {
        self.execute("START REPLICA").await
    }

    /// The replica forgets its source. What it has not applied by now is lost to it.
    pub async fn promote(&self) -> Result<()> {
        self.execute("STOP REPLICA; RESET REPLICA ALL").await
    }

    /// Kills this server, and puts its promoted `replica` at its address. That gets a new replica.
    pub async fn fail_over_to(&mut self, replica: &mut Self) -> Result<()> {
        self.crash().await?;
        replica.promote().await?;
        replica.stop().await?;
        let ports = (self.port(), replica.port());
        std::mem::swap(self, replica);
        self.reconfigure(ports.0, "")?;
        replica.reconfigure(ports.1, &format!("server_id = {}", unique_name("100")))?;
        replica.become_copy_of(self).await?;
        tokio::try_join!(self.start(), replica.start())?;
        replica.follow(self).await
    }
}
