//! What a capture is to do, whether flags or a connector's config say so.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postroom::TableName;
use postroom_debezium::{Connector, PublicationMode, SnapshotMode};
use postroom_model::SESSION_SETTINGS;
use postroom_pgwal::{ConnectConfig, Connection};

use super::comment::Note;
use super::shape::Shaper;
use crate::contract::DestinationTraits;
use crate::log::postgres::{connect_with, limit_values, names};
use crate::spec::{RouteSpec, Settings, Start, keys};
use crate::sql::{Database, LazyDatabase};
use crate::store::is_own_table;
use crate::{Error, Result};

/// One run's settings and memory, shared with its reader's thread.
#[derive(Clone)]
pub(super) struct Capture(Arc<CaptureSpec>);

pub(super) struct CaptureSpec {
    pub(super) route: Arc<RouteSpec>,
    pub(super) db: LazyDatabase,
    config: ConnectConfig,
    pub(super) connector: Option<Arc<Connector>>,
    /// What `--capture` names.
    pub(super) tables: Vec<TableName>,
    /// What `--snapshot` names.
    pub(super) tables_to_repeat: Vec<TableName>,
    /// Changes with a connector's table filters.
    pub(super) filters: Option<String>,
    pub(super) slot: String,
    pub(super) publication: String,
    pub(super) publication_mode: Option<PublicationMode>,
    pub(super) snapshot_mode: SnapshotMode,
    pub(super) is_shadow: bool,
    /// Whether `--start` was given.
    pub(super) is_told_to_start: bool,
    max_event_bytes: usize,
    pub(super) shaper: Mutex<Shaper>,
    pub(super) memory: Mutex<RunMemory>,
}

/// What lasts from one session to the next.
#[derive(Default)]
pub(super) struct RunMemory {
    pub(super) has_seen_slot: bool,

    pub(super) has_finished_snapshot: bool,
    /// Stands in for a note that can't be written anywhere.
    pub(super) note: Option<Note>,
    pub(super) heartbeat_at: Option<Instant>,
}

impl Deref for Capture {
    type Target = CaptureSpec;

    fn deref(&self) -> &CaptureSpec {
        &self.0
    }
}

impl Capture {
    pub(super) fn new(
        settings: &Settings,
        route: &Arc<RouteSpec>,
        destination: DestinationTraits,
    ) -> Result<Self> {
        let address = settings.source_address()?;
        let Some(config) = address.replication().cloned() else {
            return Err(Error::config("only PostgreSQL's tables can be captured")
                .with_fix("pass --from postgres://USER@HOST/DATABASE"));
        };
        let connector = settings.connector.as_ref().map(|config| config.connector.clone());
        let (publication, slot) = match &connector {
            Some(connector) => (connector.publication.clone(), connector.slot.clone()),
            None => names::of_capture(&config.database, &route.name),
        };
        let (start, is_shadow) = (settings.get(keys::START), settings.is_on(keys::SHADOW));
        let snapshot_mode = match (start, &connector) {
            _ if is_shadow => SnapshotMode::NoData,
            (Some(Start::Now), _) => SnapshotMode::NoData,
            (None, Some(connector)) => connector.snapshot_mode,
            (Some(Start::All), _) | (None, None) => SnapshotMode::Initial,
        };
        let (topic, prefixes_topics) =
            (settings.get(keys::TOPIC), is_shadow && destination.is_shared);
        let shaper = Shaper::new(connector.as_ref(), topic, &config.database, prefixes_topics)?;
        let schema = config.schema.clone().unwrap_or("public".to_owned());
        let qualified = |key: keys::Key<Vec<TableName>>| {
            let qualify =
                |table: &TableName| TableName::new(table.schema().or(Some(&schema)), table.name());
            settings.all(key).flatten().map(qualify).collect()
        };
        Ok(Self(Arc::new(CaptureSpec {
            route: route.clone(),
            db: LazyDatabase::new(address),
            config,
            shaper: Mutex::new(shaper),
            tables: qualified(keys::CAPTURE),
            tables_to_repeat: qualified(keys::SNAPSHOT),
            filters: settings.connector.as_ref().map(|config| config.filters.clone()),
            slot,
            publication,
            publication_mode: match &connector {
                Some(connector) => connector.publication_mode,
                None => Some(PublicationMode::Filtered),
            },
            connector,
            snapshot_mode,
            is_shadow,
            is_told_to_start: start.is_some(),
            max_event_bytes: settings.max_event_bytes(),
            memory: Mutex::default(),
        })))
    }

    /// To the same host as `db`, of those that the URL names.
    pub(super) async fn replication_connection(&self, db: &Database) -> Result<Connection> {
        let server = db.server().unwrap_or(&self.config);
        let mut connection = connect_with(server, &SESSION_SETTINGS).await?;
        limit_values(&mut connection, self.max_event_bytes);
        Ok(connection)
    }

    pub(super) fn captures(&self, schema: &str, name: &str) -> Result<bool> {
        Ok(match &self.connector {
            Some(connector) => !is_own_table(name) && connector.captures(schema, name)?,
            None => self.tables.iter().any(|t| (t.schema(), t.name()) == (Some(schema), name)),
        })
    }

    /// A connector gives Debezium's output. Otherwise postroom's own promises hold, which are stricter.
    pub(super) fn is_plain(&self) -> bool {
        self.connector.is_none()
    }

    /// Whether its slot ends with its connection. Such a route leaves nothing behind, and has no state.
    pub(super) fn is_temporary(&self) -> bool {
        self.is_shadow || self.is_snapshot_only()
    }

    pub(super) fn is_snapshot_only(&self) -> bool {
        self.snapshot_mode == SnapshotMode::InitialOnly
    }

    pub(super) fn drops_slot_on_stop(&self) -> bool {
        self.connector.as_ref().is_some_and(|connector| connector.drops_slot_on_stop)
    }

    /// A connector's `database.initial.statements`.
    pub(super) fn initial_statements(&self) -> &[String] {
        self.connector.as_ref().map_or(&[], |connector| &connector.database.initial_statements)
    }

    /// What to run with each heartbeat, and how often.
    pub(super) fn heartbeat_query(&self) -> Option<(String, Duration)> {
        let connector = self.connector.as_ref().filter(|_| !self.is_shadow)?;
        let statements =
            [self.initial_statements(), &[connector.heartbeat_query.clone()?]].concat();
        Some((statements.join("\n;"), connector.heartbeat_interval?))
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
        write!(f, " from {}", self.db.address)
    }
}
