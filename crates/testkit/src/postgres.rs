//! A real PostgreSQL cluster.
//!
//! Tests share one, with a database each. A test needs its own if it stops the server, changes a
//! setting, or holds a write transaction open for long, since creating any slot waits for that.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use tokio::sync::OnceCell;

use crate::{Authority, Database, Identity, PASSWORD, Sandbox, USER, free_port, unique_name};

/// Names a folder of PostgreSQL's programs, to test another version than Debian's newest.
const BIN_VARIABLE: &str = "TESTKIT_POSTGRES_BIN";

/// The tests' own account. It needs no password, but only the sandbox's socket lets it in.
pub(crate) const TEST_USER: &str = "postgres";

/// [`PASSWORD`] as SCRAM stores it, with 2 rounds of hashing. In a debug build the usual 4096 take
/// most of the tests' time.
const VERIFIER: &str = "SCRAM-SHA-256$2:dGVzdGtpdC1zYWx0LTAxNg==\
    $ptMeQMysBT+eevIf54beUz3oogkesphhMx0JZh4vKeU=:COkruxxVev/g8oG7c7UwuAanus19fx/fgH94DmceA3s=";

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
wal_level = logical
max_connections = 300
max_replication_slots = 600
max_wal_senders = 50
password_encryption = 'scram-sha-256'
dynamic_shared_memory_type = mmap
# Tests kill processes, not the machine, so the page cache is durable enough.
fsync = off
";

pub struct Postgres {
    pub(crate) sandbox: Sandbox,
    port: u16,
    /// The folder of its version's programs.
    pub(crate) programs: PathBuf,
}

/// How a private cluster differs from the shared one.
#[derive(Default)]
pub struct PostgresOptions<'a> {
    /// Lines for postgresql.conf.
    pub settings: &'a [&'a str],
    /// Demands TLS of every TCP connection, with a certificate for `localhost` from this authority.
    /// Members of the role `certified` then log in with a certificate instead of a password.
    pub tls: Option<&'a Authority>,
}

impl Postgres {
    pub async fn shared() -> Result<&'static Self> {
        static SHARED: OnceCell<Postgres> = OnceCell::const_new();
        // It gathers a thousand databases, and autovacuum would start a worker for each every minute.
        let settings = &["autovacuum = off", "full_page_writes = off"];
        SHARED.get_or_try_init(|| Self::with(PostgresOptions { settings, tls: None })).await
    }

    pub async fn private() -> Result<Self> {
        Self::with(PostgresOptions::default()).await
    }

    pub async fn with(options: PostgresOptions<'_>) -> Result<Self> {
        Self::of(usual_programs()?, options).await
    }

    /// A cluster with no files yet.
    pub(crate) fn empty(programs: PathBuf) -> Result<Self> {
        Ok(Self { sandbox: Sandbox::unprivileged("postgres")?, port: free_port()?, programs })
    }

    /// One of its version's programs, such as `psql`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.programs.join(name)
    }

    pub(crate) fn command(&self, program: &str) -> Result<Command> {
        self.sandbox.command(self.program(program))
    }

    pub(crate) async fn of(programs: PathBuf, options: PostgresOptions<'_>) -> Result<Self> {
        let cluster = Self::empty(programs)?;
        let mut initdb = cluster.command("initdb")?;
        initdb.args([
            "--pgdata=data",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
            "--auth=reject",
        ]);
        cluster.sandbox.run(initdb.args(["--username", TEST_USER])).await?;
        cluster.configure(&options)?;
        cluster.start().await?;
        let roles = format!(
            "CREATE ROLE {USER} SUPERUSER LOGIN PASSWORD '{VERIFIER}'; CREATE ROLE certified"
        );
        cluster.database("postgres").execute(&roles).await?;
        Ok(cluster)
    }

    pub(crate) fn configure(&self, options: &PostgresOptions<'_>) -> Result<()> {
        let folder = self.socket_folder().display();
        let mut settings =
            format!("{SETTINGS}port = {}\nunix_socket_directories = '{folder}'\n", self.port);
        let mut access =
            format!("local all,replication {TEST_USER} trust\nlocal all all scram-sha-256\n");
        if let Some(authority) = options.tls {
            let identity = authority.issue("localhost")?;
            self.sandbox.write("data/server.crt", identity.certificate)?;
            self.sandbox.write("data/server.key", identity.key)?;
            self.sandbox.write("data/root.crt", authority.certificate())?;
            settings += "ssl = on\nssl_ca_file = 'root.crt'\n";
            // A superuser counts as a member only where it was made one.
            access += "hostssl all +certified 127.0.0.1/32 cert\n";
            access += "hostssl all all 127.0.0.1/32 scram-sha-256\n";
        } else {
            access += "host all all 127.0.0.1/32 scram-sha-256\n";
        }
        self.sandbox.write("data/postgresql.conf", settings + &options.settings.join("\n"))?;
        self.sandbox.write("data/pg_hba.conf", access)?;
        Ok(())
    }

    /// Starts the server, on the same port each time.
    pub async fn start(&self) -> Result<()> {
        self.launch(self.command("postgres")?).await
    }

    /// Restarts it with a locale that the system need not have compiled, such as `ja_JP`, in UTF-8.
    pub async fn restart_with_locale(&self, name: &str) -> Result<()> {
        self.stop().await?;
        let mut localedef = self.sandbox.command("localedef")?;
        self.sandbox
            .run(localedef.args(["-f", "UTF-8", "-i", name, &format!("data/{name}.UTF-8")]))
            .await?;
        let mut postgres = self.command("postgres")?;
        postgres.env("LOCPATH", self.socket_folder().join("data"));
        self.launch(postgres).await
    }

    async fn launch(&self, mut postgres: Command) -> Result<()> {
        // Unlike SIGKILL, SIGQUIT takes the backends and the shared memory with it.
        self.sandbox.start(postgres.args(["-D", "data"]), Signal::SIGQUIT)?;
        let database = self.database("postgres");
        let answers = async || Ok(database.execute("SELECT 1").await.is_ok());
        self.sandbox.wait_while_running("PostgreSQL answers", answers).await
    }

    /// `root` is the authority of clients' certificates, and `access` pg_hba.conf's line for TCP.
    pub async fn restart_with_tls(&self, own: &Identity, root: &str, access: &str) -> Result<()> {
        self.stop().await?;
        self.sandbox.write("data/server.crt", &own.certificate)?;
        self.sandbox.write("data/server.key", &own.key)?;
        self.sandbox.write("data/root.crt", root)?;
        self.sandbox.write("data/postgresql.auto.conf", "ssl = on\nssl_ca_file = 'root.crt'\n")?;
        self.sandbox
            .write("data/pg_hba.conf", format!("local all {TEST_USER} trust\n{access}\n"))?;
        self.start().await
    }

    /// A fast shutdown, which waits for replication clients to confirm what they were sent.
    pub async fn stop(&self) -> Result<()> {
        self.sandbox.stop(Signal::SIGINT).await.map(drop)
    }

    /// An immediate shutdown: the next start recovers from the WAL.
    pub async fn crash(&self) -> Result<()> {
        self.sandbox.stop(Signal::SIGQUIT).await.map(drop)
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        self.sandbox.log()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn socket_folder(&self) -> &Path {
        self.sandbox.path()
    }

    pub async fn create_database(&self) -> Result<Database> {
        self.create_database_named(&unique_name("db")).await
    }

    pub async fn create_database_named(&self, name: &str) -> Result<Database> {
        self.database("postgres").execute(&format!(r#"CREATE DATABASE "{name}""#)).await?;
        Ok(self.database(name))
    }

    pub async fn create_database_in(&self, encoding: &str) -> Result<Database> {
        let name = unique_name("db");
        let create =
            format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' LOCALE 'C'");
        self.database("postgres").execute(&create).await?;
        Ok(self.database(&name))
    }

    /// Drops a database with its slots, none of which may be in use.
    pub async fn drop_database(&self, database: Database) -> Result<()> {
        let statement = format!(r#"DROP DATABASE "{}" WITH (FORCE)"#, database.name());
        self.database("postgres").execute(&statement).await
    }

    /// Creates a role that can log in and do nothing else, and returns its name.
    pub async fn create_role(&self, prefix: &str) -> Result<String> {
        let name = unique_name(prefix);
        let statement = format!("CREATE ROLE {name} LOGIN PASSWORD '{VERIFIER}'");
        self.database("postgres").execute(&statement).await?;
        Ok(name)
    }

    pub fn url_as(&self, role: &str, database: &Database) -> String {
        url(role, self.port, database.name())
    }

    /// Applies a script as a person would, stopping at its first error.
    pub async fn psql(&self, database: &Database, script: &str) -> Result<()> {
        let client = Sandbox::new("psql")?;
        let mut psql = client.command(self.programs.join("psql"))?;
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", database.url(), "--file"]);
        client.run(psql.arg(client.write("script.sql", script)?)).await
    }

    /// A script that recreates the database.
    pub async fn dump(&self, database: &Database) -> Result<String> {
        let client = Sandbox::new("pg_dump")?;
        let mut dump = client.command(self.programs.join("pg_dump"))?;
        client.run(dump.args(["--no-owner", "--file=dump.sql", database.url()])).await?;
        Ok(fs::read_to_string(client.path().join("dump.sql"))?)
    }

    pub fn database(&self, name: &str) -> Database {
        let options = PgConnectOptions::new_without_pgpass()
            .socket(self.socket_folder())
            .port(self.port)
            .ssl_mode(PgSslMode::Disable)
            .application_name("testkit")
            .username(TEST_USER)
            .database(name);
        Database::postgres(name, url(USER, self.port, name), options)
    }
}

pub(crate) fn url(role: &str, port: u16, database: &str) -> String {
    format!("postgres://{role}:{PASSWORD}@127.0.0.1:{port}/{database}")
}

pub(crate) fn usual_programs() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os(BIN_VARIABLE) {
        return Ok(folder.into());
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions
        .filter(|entry| entry.path().join("bin/initdb").exists())
        .max_by_key(|entry| entry.file_name().to_string_lossy().parse::<u32>().ok())
        .with_context(|| format!("no PostgreSQL: run `cargo xtask test`, or set {BIN_VARIABLE}"))?;
    Ok(newest.path().join("bin"))
}
