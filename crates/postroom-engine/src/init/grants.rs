//! The least that the application and the relay must be allowed.

use postroom::{Dialect, TableName};

use super::Init;
use super::plan::Step;
use crate::config::Mode;
use crate::db::Database;
use crate::outbox::Outbox;
use crate::state::{FORMATS, PARKED, ROUTES};
use crate::{Error, Result};

/// What the grants depend on.
pub(super) struct Rights {
    pub(super) database: Option<String>,
    /// Quoted, like the sequences.
    marker_columns: Vec<String>,
    /// Those that the application's inserts draw from. An identity column needs no grant.
    sequences: Vec<String>,
}

impl Rights {
    pub(super) fn of_new_outbox() -> Self {
        Self {
            database: None,
            marker_columns: vec!["published_at".to_owned()],
            sequences: Vec::new(),
        }
    }

    pub(super) fn of(outbox: &Outbox) -> Self {
        let serial = outbox.table.columns.iter().filter(|column| column.default.is_some());
        Self {
            database: None,
            marker_columns: outbox.layout.markers.iter().map(|m| outbox.quote(&m.column)).collect(),
            sequences: serial.filter_map(|column| Some(column.sequence.clone()?.name)).collect(),
        }
    }
}

pub(super) fn require_roles_apply(init: &Init, dialect: Dialect) -> Result<()> {
    let wants_postgres = init.app_role.is_some()
        || init.relay_role.is_some()
        || init.route.notify
        || init.route.mode == Some(Mode::Tail);
    if dialect == Dialect::Postgres || !wants_postgres {
        return Ok(());
    }
    Err(Error::config("roles, NOTIFY and tailing need PostgreSQL")
        .with_help("leave out --app-role, --relay-role, --notify and --mode tail"))
}

/// Checked first, so that a misspelt role changes nothing.
pub(super) async fn require_roles_exist(init: &Init, db: &Database) -> Result<()> {
    for role in init.app_role.iter().chain(&init.relay_role) {
        let sql = format!("SELECT 1 FROM pg_roles WHERE rolname = {}", db.literal(role));
        if db.query_optional(sql).await?.is_none() {
            let quoted = Dialect::Postgres.identifier(role);
            return Err(Error::failed(format!("role {quoted} does not exist"))
                .with_help(format!("CREATE ROLE {quoted} LOGIN PASSWORD '…';")));
        }
    }
    Ok(())
}

pub(super) fn steps(init: &Init, table: &TableName, rights: &Rights) -> Vec<Step> {
    let identifier = |name: &str| Dialect::Postgres.identifier(name);
    let [outbox, formats, routes, parked] = [table.name(), FORMATS, ROUTES, PARKED]
        .map(|name| table.sibling(name).quoted(Dialect::Postgres));
    let database =
        rights.database.as_deref().map(|name| format!("CONNECT ON DATABASE {}", identifier(name)));
    let schema = table.schema().map(|name| format!("USAGE ON SCHEMA {}", identifier(name)));
    let grant = |role: &str, own: Vec<String>| {
        let all = database.iter().chain(&schema).chain(&own);
        all.map(|right| format!("GRANT {right} TO {role};")).collect::<Vec<_>>().join("\n")
    };

    let mut writing = vec![format!("INSERT ON {outbox}")];
    writing.extend(rights.sequences.iter().map(|name| format!("USAGE ON SEQUENCE {name}")));
    let relaying = vec![
        format!("SELECT, UPDATE ({}), DELETE ON {outbox}", rights.marker_columns.join(", ")),
        format!("SELECT ON {formats}"),
        format!("SELECT, INSERT, UPDATE, DELETE ON {routes}, {parked}"),
    ];
    let mut steps = vec![
        for_role(
            "let the application write events",
            init.app_role.as_deref(),
            "app_role",
            |role| grant(role, writing),
        ),
        for_role(
            "let the relay read and settle them",
            init.relay_role.as_deref(),
            "relay_role",
            |role| grant(role, relaying),
        ),
    ];
    if init.route.mode != Some(Mode::Poll) {
        let purpose = "let the relay read the WAL, which only --mode tail needs";
        let alter = |role: &str| format!("ALTER ROLE {role} REPLICATION;");
        steps
            .push(for_role(purpose, init.relay_role.as_deref(), "relay_role", alter).for_tailing());
    }
    steps
}

/// With no role given, the step is there to read, as comments with a stand-in for the name.
fn for_role(
    purpose: &'static str,
    role: Option<&str>,
    stand_in: &str,
    sql: impl FnOnce(&str) -> String,
) -> Step {
    let Some(role) = role else {
        let lines: Vec<_> =
            sql(stand_in).split(['\n', '\r']).map(|line| format!("-- {line}")).collect();
        return Step { is_done: true, ..Step::new(purpose, lines.join("\n")) };
    };
    Step::new(purpose, sql(&Dialect::Postgres.identifier(role)))
}
