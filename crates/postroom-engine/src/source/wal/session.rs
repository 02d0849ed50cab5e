//! Opening a replication connection.

use postroom_pgwal::{ConnectConfig, Connection};
use tokio::task::spawn_blocking;

use crate::db::postgres::explain_replication;
use crate::{Error, Result};

const SESSION_SETTINGS: [(&str, &str); 4] = [
    // A frozen reader holds the slot for this long; the default is a minute.
    ("wal_sender_timeout", "6s"),
    // A drain takes as long as the sink does, and creating a slot as long as other transactions do.
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
];

pub(crate) async fn connect(config: &ConnectConfig) -> Result<Connection> {
    connect_with(config, &[]).await
}

pub(crate) async fn connect_with(
    config: &ConnectConfig,
    settings: &'static [(&str, &str)],
) -> Result<Connection> {
    let owned = config.clone();
    let connect = move || Connection::connect(&owned, &[&SESSION_SETTINGS, settings].concat());
    let connection = spawn_blocking(connect).await;
    connection.map_err(|error| Error::failed(error.to_string()))?.map_err(|error| {
        let lacks_right = matches!(&error, postroom_pgwal::Error::Server(e) if e.code == "42501");
        let error = explain_replication(error).context("cannot open a replication connection");
        if !lacks_right {
            return error;
        }
        let role = postroom::Dialect::Postgres.identifier(&config.user);
        error.with_help(format!("ALTER ROLE {role} REPLICATION;"))
    })
}

/// A bytea arrives as hexadecimal text, so a value may be twice as long as its event.
pub(crate) fn limit_values(connection: &mut Connection, max_event_bytes: usize) {
    connection.set_max_value_bytes(2 * max_event_bytes + 2);
}
