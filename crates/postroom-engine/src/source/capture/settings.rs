//! What a capture is to do, whether flags or a connector's config say so.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postroom::TableName;
use postroom_debezium::{Connector, PublicationMode, SnapshotMode};
use postroom_model::SESSION_SETTINGS;
use postroom_pgwal::{ConnectConfig, Connection};

use super::note::Note;
use super::shape::Shaper;
use crate::config::Start;
use crate::db::{Address, Database};
use crate::source::{names, wal};
use crate::threads::lock;
use crate::{Error, Result, Route};

/// One run's settings and memory, shared with its reader's thread.
#[derive(Clone)]
pub(crate) struct Capture(Arc<Settings>);

pub(crate) struct Settings {
    pub(crate) address: Address,
    config: ConnectConfig,
    pub(crate) connector: Option<Arc<Connector>>,
    /// What `--capture` names.
    pub(super) tables: Vec<TableName>,
    /// What `--snapshot` names.
    pub(super) tables_to_repeat: Vec<TableName>,
    /// Changes with a connector's table filters.
    pub(super) filters: Option<String>,
    pub(crate) slot: String,
    pub(crate) publication: String,
    pub(super) publication_mode: Option<PublicationMode>,
    pub(crate) snapshot_mode: SnapshotMode,
    pub(crate) is_shadow: bool,
    pub(super) once: bool,
    pub(super) takes_over: bool,
    max_event_bytes: usize,
    pub(super) shaper: Mutex<Shaper>,
    pub(super) memory: Mutex<Memory>,
}

/// What lasts from one session to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub(super) has_seen_slot: bool,
    pub(super) has_checked_tables: bool,
    pub(super) has_finished_snapshot: bool,
    /// Stands in for a note that can't be written to the publication.
    pub(super) note: Option<Note>,
    pub(super) heartbeat_at: Option<Instant>,
    /// Whether plans are only tried: they write nothing, and keep their warnings to themselves.
    pub(super) is_rehearsal: bool,
    pub(super) warnings: BTreeSet<String>,
    is_introduced: bool,
}

impl Deref for Capture {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.0
    }
}

impl Capture {
    pub(crate) fn new(route: &Route) -> Result<Self> {
        let address = Address::of_source(route)?;
        let Address::Postgres(config) = address.clone() else {
            return Err(Error::config("only PostgreSQL's tables can be captured")
                .with_help("pass --from postgres://USER@HOST/DATABASE"));
        };
        let connector = route.connector.as_ref().map(|setting| setting.connector.clone());
        let (publication, slot) = match &connector {
            Some(connector) => (connector.publication.clone(), connector.slot.clone()),
            None => names::of_capture(&config.database, route.name()),
        };
        let snapshot_mode = match (route.start, &connector) {
            _ if route.shadow => SnapshotMode::NoData,
            (Some(Start::Now), _) => SnapshotMode::NoData,
            (None, Some(connector)) => connector.snapshot_mode,
            (Some(Start::All), _) | (None, None) => SnapshotMode::Initial,
        };
        let qualified = |tables: &[TableName]| {
            let qualify =
                |table: &TableName| TableName::new(table.schema().or(Some("public")), table.name());
            tables.iter().map(qualify).collect()
        };
        Ok(Self(Arc::new(Settings {
            shaper: Mutex::new(Shaper::new(route, &config.database)?),
            address,
            config: *config,
            tables: qualified(&route.capture),
            tables_to_repeat: qualified(&route.snapshot),
            filters: route.connector.as_ref().map(|setting| setting.filters.clone()),
            slot,
            publication,
            publication_mode: match &connector {
                Some(connector) => connector.publication_mode,
                None => Some(PublicationMode::Filtered),
            },
            connector,
            snapshot_mode,
            is_shadow: route.shadow,
            once: route.once,
            takes_over: route.take_over,
            max_event_bytes: route.max_event_bytes,
            memory: Mutex::default(),
        })))
    }

    /// To the same host as `db`, of those that the URL names.
    pub(super) async fn connect(&self, db: &Database) -> Result<Connection> {
        let server = db.server().unwrap_or(&self.config);
        let mut connection = wal::connect_with(server, &SESSION_SETTINGS).await?;
        wal::limit_values(&mut connection, self.max_event_bytes);
        Ok(connection)
    }

    pub(super) fn captures(&self, schema: &str, name: &str) -> bool {
        match &self.connector {
            Some(connector) => connector.captures(schema, name),
            None => self.tables.iter().any(|t| (t.schema(), t.name()) == (Some(schema), name)),
        }
    }

    /// A connector gives Debezium's output. Otherwise postroom's own promises hold, which are stricter.
    pub(super) fn is_plain(&self) -> bool {
        self.connector.is_none()
    }

    pub(super) fn is_rehearsal(&self) -> bool {
        lock(&self.memory).is_rehearsal
    }

    /// A connector's `database.initial.statements`.
    pub(super) fn initial_statements(&self) -> &[String] {
        self.connector.as_ref().map_or(&[], |connector| &connector.database.initial_statements)
    }

    /// What to run with each heartbeat, and how often.
    pub(crate) fn heartbeat_query(&self) -> Option<(String, Duration)> {
        let connector = self.connector.as_ref().filter(|_| !self.is_shadow)?;
        let statements =
            [self.initial_statements(), &[connector.heartbeat_query.clone()?]].concat();
        Some((statements.join("\n;"), connector.heartbeat_interval?))
    }

    /// Logs, once, how a connector's config is understood.
    pub(crate) fn introduce(&self) {
        let is_introduced = std::mem::replace(&mut lock(&self.memory).is_introduced, true);
        if let Some(connector) = self.connector.as_ref().filter(|_| !is_introduced) {
            tracing::info!("{}", connector.converters);
            connector.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        }
    }

    /// Says it once in a run.
    pub(crate) fn warn(&self, problem: &Error) {
        let memory = &mut *lock(&self.memory);
        if memory.warnings.insert(problem.to_string()) && !memory.is_rehearsal {
            tracing::warn!("{problem}");
        }
    }
}

impl fmt::Display for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.connector {
            Some(connector) => write!(f, "connector \"{}\"", connector.name)?,
            None => {
                let tables: Vec<_> = self.tables.iter().map(ToString::to_string).collect();
                write!(f, "the changes of {}", tables.join(", "))?;
            }
        }
        write!(f, " from {}", self.address)
    }
}
