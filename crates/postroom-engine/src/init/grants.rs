//! The least that the application and the relay must be allowed.

use postroom::{Dialect, TableName};

use super::Init;
use super::plan::Step;
use crate::chores::partitions;
use crate::config::Mode;
use crate::db::Database;
use crate::outbox::Outbox;
use crate::outbox::catalog::Table;
use crate::state::{FORMATS, WRITTEN_TABLES};
use crate::{Error, Result};

/// What an outbox's grants depend on.
pub(super) struct Rights {
    /// Quoted, like the sequences.
    marker_columns: Vec<String>,
    sequences: Vec<String>,
    /// Whether the table is there that MySQL needs for the library's per-key lock.
    has_key_locks: bool,
    /// Whether the relay is to create and drop the table's partitions.
    pub(super) has_daily_partitions: bool,
}

impl Rights {
    pub(super) fn of_new_outbox() -> Self {
        Self {
            marker_columns: vec!["published_at".to_owned()],
            sequences: Vec::new(),
            has_key_locks: true,
            has_daily_partitions: false,
        }
    }

    pub(super) fn of(outbox: &Outbox) -> Self {
        Self {
            marker_columns: outbox.layout.markers.iter().map(|m| outbox.quote(&m.column)).collect(),
            sequences: Self::sequences_of(&outbox.table),
            has_key_locks: false,
            has_daily_partitions: false,
        }
    }

    /// The sequences that an insert draws from. An identity column needs no grant.
    pub(super) fn sequences_of(table: &Table) -> Vec<String> {
        let serial = table.columns.iter().filter(|column| column.default.is_some());
        serial.filter_map(|column| Some(column.sequence.clone()?.name)).collect()
    }
}

pub(super) fn require_settings_apply(init: &Init, dialect: Dialect) -> Result<()> {
    if dialect == Dialect::Sqlite && (init.app_role.is_some() || init.relay_role.is_some()) {
        return Err(
            Error::config("SQLite has no roles").with_help("leave out --app-role and --relay-role")
        );
    }
    if init.daily_partitions && init.inbox {
        return Err(Error::config("an inbox with a partition for each day would miss repeats")
            .with_help("leave out --partition, and run with --inbox-retention"));
    }
    if init.daily_partitions && dialect != Dialect::Postgres {
        return Err(Error::config("only an outbox on PostgreSQL can have partitions")
            .with_help("leave out --partition; old rows are then deleted in batches"));
    }
    if (dialect != Dialect::Postgres || init.inbox)
        && (init.route.notify || init.route.mode == Some(Mode::Tail))
    {
        return Err(Error::config("NOTIFY and tailing need an outbox on PostgreSQL")
            .with_help("leave out --notify and --mode tail"));
    }
    Ok(())
}

/// Checked first, so that a misspelt role changes nothing. MySQL shows its users to few.
pub(super) async fn require_roles_exist(init: &Init, db: &Database) -> Result<()> {
    for role in
        init.app_role.iter().chain(&init.relay_role).filter(|_| db.dialect() == Dialect::Postgres)
    {
        let sql = format!("SELECT 1 FROM pg_roles WHERE rolname = {}", db.literal(role));
        if db.query_optional(sql).await?.is_none() {
            let quoted = Dialect::Postgres.identifier(role);
            return Err(Error::failed(format!("role {quoted} does not exist"))
                .with_help(format!("CREATE ROLE {quoted} LOGIN PASSWORD '…';")));
        }
    }
    Ok(())
}

pub(super) fn for_outbox(
    init: &Init,
    dialect: Dialect,
    table: &TableName,
    database: Option<&str>,
    rights: &Rights,
) -> Vec<Step> {
    let grants = Grants { dialect, table, database };
    let outbox = table.quoted(dialect);
    let mut writing = vec![format!("INSERT ON {outbox}")];
    writing.extend(usage_of(&rights.sequences));
    if dialect == Dialect::MySql && rights.has_key_locks {
        let locks = table.sibling(&table.with_suffix("locks")).quoted(dialect);
        writing.push(format!("SELECT, INSERT, UPDATE ON {locks}"));
    }
    let mut relaying =
        vec![format!("SELECT, UPDATE ({}), DELETE ON {outbox}", rights.marker_columns.join(", "))];
    if rights.has_daily_partitions {
        relaying.push(format!("EXECUTE ON FUNCTION {}", partitions::function_signature(table)));
    }
    relaying.extend(grants.on_state());
    let mut steps = Vec::new();
    steps.extend(grants.step(
        "let the application write events",
        init.app_role.as_deref(),
        "app_role",
        &writing,
    ));
    steps.extend(grants.step(
        "let the relay read and settle them",
        init.relay_role.as_deref(),
        "relay_role",
        &relaying,
    ));
    if dialect == Dialect::Postgres && init.route.mode != Some(Mode::Poll) {
        let purpose = "let the relay read the WAL, which only --mode tail needs";
        let alter = |role: &str| format!("ALTER ROLE {role} REPLICATION;");
        steps.push(
            grants.for_role(purpose, init.relay_role.as_deref(), "relay_role", alter).for_tailing(),
        );
    }
    steps
}

/// The application may be the consumer itself, so both roles get the same.
pub(super) fn for_inbox(
    init: &Init,
    dialect: Dialect,
    table: &TableName,
    database: Option<&str>,
    sequences: &[String],
) -> Vec<Step> {
    let grants = Grants { dialect, table, database };
    let mut rights = vec![format!("SELECT, INSERT, UPDATE, DELETE ON {}", table.quoted(dialect))];
    rights.extend(usage_of(sequences).chain(grants.on_state()));
    let roles = [
        ("let the application claim events", &init.app_role, "app_role"),
        ("let the relay claim and store them", &init.relay_role, "relay_role"),
    ];
    roles
        .into_iter()
        .filter_map(|(purpose, role, stand_in)| {
            grants.step(purpose, role.as_deref(), stand_in, &rights)
        })
        .collect()
}

fn usage_of(sequences: &[String]) -> impl Iterator<Item = String> {
    sequences.iter().map(|name| format!("USAGE ON SEQUENCE {name}"))
}

struct Grants<'a> {
    dialect: Dialect,
    table: &'a TableName,
    database: Option<&'a str>,
}

impl Grants<'_> {
    fn on_state(&self) -> Vec<String> {
        let on =
            |rights, name| format!("{rights} ON {}", self.table.sibling(name).quoted(self.dialect));
        let written = WRITTEN_TABLES.map(|name| on("SELECT, INSERT, UPDATE, DELETE", name));
        [on("SELECT", FORMATS)].into_iter().chain(written).collect()
    }

    fn step(
        &self,
        purpose: &'static str,
        role: Option<&str>,
        stand_in: &str,
        rights: &[String],
    ) -> Option<Step> {
        let mut all = Vec::new();
        if self.dialect == Dialect::Postgres {
            let identifier = |name| self.dialect.identifier(name);
            all.extend(
                self.database.map(|name| format!("CONNECT ON DATABASE {}", identifier(name))),
            );
            all.extend(
                self.table.schema().map(|name| format!("USAGE ON SCHEMA {}", identifier(name))),
            );
        }
        all.extend_from_slice(rights);
        let grant = |role: &str| {
            all.iter()
                .map(|right| format!("GRANT {right} TO {role};"))
                .collect::<Vec<_>>()
                .join("\n")
        };
        (self.dialect != Dialect::Sqlite).then(|| self.for_role(purpose, role, stand_in, grant))
    }

    /// With no role given, the step is there to read, as comments with a stand-in for the name.
    fn for_role(
        &self,
        purpose: &'static str,
        role: Option<&str>,
        stand_in: &str,
        sql: impl FnOnce(&str) -> String,
    ) -> Step {
        let identifier = |name| self.dialect.identifier(name);
        let Some(role) = role else {
            let lines: Vec<_> =
                sql(stand_in).split(['\n', '\r']).map(|line| format!("-- {line}")).collect();
            return Step { is_done: true, ..Step::new(purpose, lines.join("\n")) };
        };
        let quoted = match role.rsplit_once('@').filter(|_| self.dialect == Dialect::MySql) {
            Some((user, host)) => format!("{}@{}", identifier(user), identifier(host)),
            None => identifier(role),
        };
        Step::new(purpose, sql(&quoted))
    }
}
