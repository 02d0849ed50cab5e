//! A real PgBouncer in transaction mode.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use crate::{Database, PASSWORD, Postgres, Sandbox, USER, free_port, postgres};

/// Where Debian puts it, which is not on a normal user's `PATH`.
const DEBIAN_PROGRAM: &str = "/usr/sbin/pgbouncer";

pub struct PgBouncer {
    _sandbox: Sandbox,
    port: u16,
}

impl PgBouncer {
    pub async fn start(cluster: &Postgres) -> Result<Self> {
        let sandbox = Sandbox::unprivileged("pgbouncer")?;
        let port = free_port()?;
        sandbox.write("users.txt", format!("\"{USER}\" \"{PASSWORD}\"\n"))?;
        // Resetting after every transaction makes any reliance on a session fail every time,
        // instead of only when the pool happens to hand out another connection.
        let settings = format!(
            "[databases]\n\
             * = host=127.0.0.1 port={}\n\
             [pgbouncer]\n\
             listen_addr = 127.0.0.1\n\
             listen_port = {port}\n\
             unix_socket_dir =\n\
             auth_type = scram-sha-256\n\
             auth_file = users.txt\n\
             pool_mode = transaction\n\
             server_login_retry = 1\n\
             server_reset_query_always = 1\n",
            cluster.port()
        );
        let settings = sandbox.write("pgbouncer.ini", settings)?;
        let program = if Path::new(DEBIAN_PROGRAM).exists() { DEBIAN_PROGRAM } else { "pgbouncer" };
        sandbox.start(sandbox.command(program)?.arg(settings), Signal::SIGKILL)?;
        let listens = async || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_ok());
        sandbox.wait_while_running("PgBouncer listens", listens).await?;
        Ok(Self { _sandbox: sandbox, port })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self, database: &Database) -> String {
        postgres::url(USER, self.port, database.name())
    }
}
