//! A real MariaDB or MySQL server.
//!
//! Tests share one, with a database each. A test needs its own to stop it or to change a setting.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::sync::OnceCell;

use crate::{Database, Identity, PASSWORD, Sandbox, USER, free_port, unique_name};

/// Names a `mysqld` or `mariadbd`, to test another server than Debian's MariaDB.
const SERVER_VARIABLE: &str = "TESTKIT_MYSQL_SERVER";
const DEBIAN_SERVER: &str = "/usr/sbin/mariadbd";

const SETTINGS: &str = "
[mysqld]
bind_address = 127.0.0.1
skip_name_resolve
max_connections = 300
character_set_server = utf8mb4
performance_schema = OFF
skip_log_bin
# Tests kill processes, not the machine, so the page cache is durable enough.
innodb_flush_log_at_trx_commit = 2
# MySQL would open a second port, on every interface.
loose_mysqlx = OFF
";

pub struct MySql {
    sandbox: Sandbox,
    server: PathBuf,
    port: u16,
}

impl MySql {
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<MySql> = OnceCell::const_new();
        SHARED.get_or_try_init(Self::private).await
    }

    /// MySQL makes itself a certificate, and MariaDB before 11.4 has no TLS.
    pub async fn private() -> Result<Self> {
        Self::configured(|_| Ok(String::new())).await
    }

    pub async fn without_tls() -> Result<Self> {
        Self::configured(|mysql| {
            Ok(if mysql.is_mariadb()? { "skip_ssl" } else { "tls_version = ''" }.to_owned())
        })
        .await
    }

    /// `root` is the authority of clients' certificates.
    pub async fn with_tls(own: &Identity, root: &str) -> Result<Self> {
        Self::configured(|mysql| {
            let files = [("ssl_ca", root), ("ssl_cert", &own.certificate), ("ssl_key", &own.key)];
            let setting = |(name, text): (&str, &str)| {
                Ok(format!("{name} = {}\n", mysql.sandbox.write(name, text)?.display()))
            };
            files.into_iter().map(setting).collect()
        })
        .await
    }

    /// For new connections to a server that was started [with TLS](Self::with_tls).
    pub async fn replace_certificate(&self, own: &Identity) -> Result<()> {
        self.sandbox.write("ssl_cert", &own.certificate)?;
        self.sandbox.write("ssl_key", &own.key)?;
        self.execute(if self.is_mariadb()? { "FLUSH SSL" } else { "ALTER INSTANCE RELOAD TLS" })
            .await
    }

    async fn configured(more_settings: impl FnOnce(&Self) -> Result<String>) -> Result<Self> {
        let server = std::env::var_os(SERVER_VARIABLE).unwrap_or(DEBIAN_SERVER.into()).into();
        let mysql = Self { sandbox: Sandbox::unprivileged("mysql")?, server, port: free_port()? };
        let (folder, port) = (mysql.sandbox.path().display(), mysql.port);
        let settings = format!(
            "{SETTINGS}port = {port}\ndatadir = {folder}/data\ntmpdir = {folder}\n\
             socket = {folder}/socket\npid_file = {folder}/pid\n"
        );
        mysql.sandbox.write("my.cnf", settings + &more_settings(&mysql)? + "\n")?;
        let account = format!(
            "CREATE USER IF NOT EXISTS {USER}@'%' IDENTIFIED BY '{PASSWORD}';\n\
             GRANT ALL ON *.* TO {USER}@'%' WITH GRANT OPTION;\n"
        );
        mysql.sandbox.write("account.sql", account)?;
        mysql.sandbox.run(&mut mysql.initializer()?).await?;
        mysql.start().await?;
        Ok(mysql)
    }

    /// Starts the server, on the same port each time.
    pub async fn start(&self) -> Result<()> {
        let mut server = self.command(&self.server)?;
        server.arg(format!("--init-file={}/account.sql", self.sandbox.path().display()));
        self.sandbox.start(&mut server, Signal::SIGKILL)?;
        let answers = async || Ok(self.execute("SELECT 1").await.is_ok());
        self.sandbox.wait_while_running("MySQL answers", answers).await
    }

    /// A clean shutdown.
    pub async fn stop(&self) -> Result<()> {
        self.sandbox.stop(Signal::SIGTERM).await.map(drop)
    }

    /// Kills the server: the next start recovers from the redo log.
    pub async fn crash(&self) -> Result<()> {
        self.sandbox.stop(Signal::SIGKILL).await.map(drop)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub async fn create_database(&self) -> Result<Database> {
        let name = unique_name("db");
        self.execute(&format!("CREATE DATABASE {name}")).await?;
        Database::mysql(&name, self.url(&name))
    }

    fn url(&self, database: &str) -> String {
        format!("mysql://{USER}:{PASSWORD}@127.0.0.1:{}/{database}", self.port)
    }

    async fn execute(&self, sql: &str) -> Result<()> {
        let mut connection = MySqlConnection::connect(&self.url("mysql")).await?;
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await?;
        Ok(connection.close().await?)
    }

    fn is_mariadb(&self) -> Result<bool> {
        let version = Command::new(&self.server).arg("--version").output().with_context(|| {
            format!("no MariaDB: run `cargo xtask test`, or set {SERVER_VARIABLE}")
        })?;
        Ok(String::from_utf8_lossy(&version.stdout).contains("MariaDB"))
    }

    /// MySQL's server fills a data folder itself; MariaDB has a script for that.
    fn initializer(&self) -> Result<Command> {
        let (program, flag) = match self.is_mariadb()? {
            true => (self.server.with_file_name("../bin/mariadb-install-db"), "--skip-test-db"),
            false => (self.server.clone(), "--initialize-insecure"),
        };
        let mut command = self.command(&program.canonicalize()?)?;
        command.arg(flag);
        Ok(command)
    }

    fn command(&self, program: &Path) -> Result<Command> {
        let mut command = self.sandbox.command(program)?;
        command.arg(format!("--defaults-file={}/my.cnf", self.sandbox.path().display()));
        Ok(command)
    }
}
