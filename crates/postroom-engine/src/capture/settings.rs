//! What a capture is to do, whether flags or a connector's config say so.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use postroom::TableName;
use postroom_debezium::{Connector, PublicationMode, SnapshotMode};
use postroom_model::SESSION_SETTINGS;
use postroom_pgwal::{ConnectConfig, Connection};
use sha2::{Digest, Sha256};

use super::ledger::Ledger;
use super::publication::Amendment;
use super::selection::Selection;
use super::shape::Shaper;
use super::survey::Survey;
use crate::base::threads::lock;
use crate::contract::DestinationTraits;
use crate::log::postgres::{connect_with, limit_values, names};
use crate::spec::{RouteSpec, Settings, Start, keys};
use crate::sql::{Address, Database, LazyDatabase};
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
    pub(super) tables: Selection,
    /// What `--snapshot` names.
    pub(super) tables_to_repeat: Selection,
    /// Of a table that is named without one.
    pub(super) default_schema: String,
    /// The inbox that the route sends to, if that is in its own source.
    own_inbox: Selection,
    /// Changes with the settings that choose tables.
    pub(super) filters: String,
    pub(super) has_tombstones: bool,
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
    /// Whether the snapshots that each start asks for have been seen to.
    pub(super) has_repeated: bool,
    /// For a route with no store.
    pub(super) ledger: Option<Ledger>,
    /// Those that are to be tried again.
    pub(super) amendments: Vec<Amendment>,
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
        let has_tombstones = settings.is_on(keys::TOMBSTONES);
        let shaper = Shaper::new(
            connector.as_ref(),
            (topic, has_tombstones),
            &config.database,
            prefixes_topics,
        )?;
        let schema = config.schema.clone().unwrap_or("public".to_owned());
        let selection =
            |key| Selection::new(settings.all::<Vec<TableName>>(key).flatten(), &schema);
        let tables = selection(keys::CAPTURE);
        let filters = match &settings.connector {
            Some(config) => config.filters.clone(),
            None => hex::encode(&Sha256::digest(tables.to_string())[..8]),
        };
        let to =
            settings.get(keys::TO).and_then(|url| Address::parse(url, &Default::default()).ok()?);
        let inbox = to
            .filter(|to| to.identity() == address.identity())
            .map(|_| settings.inbox_table(false));
        Ok(Self(Arc::new(CaptureSpec {
            route: route.clone(),
            db: LazyDatabase::new(address),
            config,
            shaper: Mutex::new(shaper),
            tables,
            tables_to_repeat: selection(keys::SNAPSHOT),
            own_inbox: Selection::new(&inbox, &schema),
            default_schema: schema,
            filters,
            has_tombstones,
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
        // Capturing what the route itself writes would never end.
        if is_own_table(name) || self.own_inbox.includes(schema, name) {
            return Ok(false);
        }
        Ok(match &self.connector {
            Some(connector) => connector.captures(schema, name)?,
            None => self.tables.includes(schema, name),
        })
    }

    /// For PostgreSQL to match `schema.table` with. It may let more through.
    pub(super) fn table_regex(&self) -> String {
        match &self.connector {
            Some(connector) => connector.table_regex().unwrap_or_default(),
            None => self.tables.regex(),
        }
    }

    /// Whether a table may be created that is captured as well as those that are there.
    pub(super) fn may_gain_tables(&self, survey: &Survey) -> bool {
        let is_there = |name: &String| {
            survey.captured.iter().any(|it| it.to_string().eq_ignore_ascii_case(name))
        };
        survey.captured.iter().any(|table| table.is_published_by_parts)
            || match &self.connector {
                Some(connector) => {
                    connector.named_tables().is_none_or(|names| !names.iter().all(is_there))
                }
                None => {
                    self.tables.has_patterns()
                        || survey.captured.iter().any(|it| it.lineage.len() > 1)
                }
            }
    }

    pub(super) fn inserts_publication(&self) -> String {
        TableName::new(None, &self.publication).with_suffix("inserts")
    }

    pub(super) fn needs_only_inserts(&self) -> bool {
        self.connector.as_ref().is_some_and(|connector| connector.needs_only_inserts())
    }

    pub(super) fn has_repeated(&self) -> bool {
        lock(&self.memory).has_repeated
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
            None => write!(f, "the changes of {}", self.tables)?,
        }
        write!(f, " from {}", self.db.address)
    }
}
