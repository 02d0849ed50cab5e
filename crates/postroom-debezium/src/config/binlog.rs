//! What only the connectors for MySQL and MariaDB ask of the reader.

use postroom_model::mysql::Flavor;

use super::{Scope, SnapshotMode};
use crate::Error;
use crate::error::Result;
use crate::java::Pattern;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Binlog {
    pub flavor: Flavor,
    /// `database.server.id`. A second reader with this id throws the first out.
    pub server_id: Option<u32>,
    /// `include.schema.changes`. Without it, no [`SchemaChange`](postroom_model::SchemaChange) has a record.
    pub sends_schema_changes: bool,
    /// `include.query`. Without it, no record has its statement.
    pub sends_queries: bool,
    pub first_start: FirstStart,
    /// Where Debezium has stored its position, if the config or the worker's says.
    pub offsets: Option<OffsetStore>,
    /// `schema.history.internal.kafka.topic`.
    pub history_topic: Option<String>,
    /// `schema.history.internal.store.only.captured.tables.ddl`.
    pub(crate) describes_only_captured_tables: bool,
    /// `schema.history.internal.store.only.captured.databases.ddl`.
    pub(crate) describes_only_captured_databases: bool,
    /// `gtid.source.includes` or `gtid.source.excludes`, and whether it is the first.
    sources: (Vec<Pattern>, bool),
    /// `gtid.source.filter.dml.events`.
    drops_other_sources: bool,
}

/// What `snapshot.mode` asks for when there is no stored position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FirstStart {
    /// Describe the tables, send their rows if the mode says so, and stream from there.
    Snapshot,
    /// `never`: stream from the beginning of the oldest binlog.
    OldestLog,
    /// `recovery`: refuse to start.
    Refuse,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum OffsetStore {
    /// Its last record with the connector's key counts. Without `brokers`, they are the producer's.
    Topic { name: String, brokers: Option<String> },
    /// Of a standalone worker or of Debezium Server.
    File(String),
}

/// `None` for PostgreSQL's connector, which is also that of a config with no class.
pub(super) fn flavor_of(class: &str) -> Option<Flavor> {
    let class = class.trim().to_ascii_lowercase();
    let short = class.rsplit('.').next().unwrap_or_default().trim_end_matches("connector");
    let is_debeziums = class.starts_with("io.debezium.") || !class.contains('.');
    match short {
        "mysql" if is_debeziums => Some(Flavor::MySql),
        "mariadb" if is_debeziums => Some(Flavor::MariaDb),
        _ => None,
    }
}

impl Binlog {
    pub(super) fn read(options: &Scope<'_>, flavor: Flavor) -> Result<Self> {
        let only = options.scope("schema.history.internal.store.only.captured");
        let [includes, excludes] = ["gtid.source.includes", "gtid.source.excludes"];
        let sources = match (options.patterns(includes)?, options.patterns(excludes)?) {
            (included, excluded) if included.is_empty() => (excluded, false),
            (included, excluded) if excluded.is_empty() => (included, true),
            _ => {
                return Err(Error::new(format!("{includes} and {excludes} are both set"))
                    .with_help("keep one of them"));
            }
        };
        let server_id = options.number::<std::num::NonZeroU32>("database.server.id")?;
        Ok(Self {
            flavor,
            server_id: server_id.map(u32::from),
            sends_schema_changes: options.flag("include.schema.changes", true)?,
            sends_queries: options.flag("include.query", false)?,
            first_start: read_snapshot_mode(options)?.1,
            offsets: OffsetStore::read(options),
            history_topic: options.get("schema.history.internal.kafka.topic").map(str::to_owned),
            describes_only_captured_tables: only.flag("tables.ddl", false)?,
            describes_only_captured_databases: only.flag("databases.ddl", false)?,
            sources,
            drops_other_sources: options.flag("gtid.source.filter.dml.events", true)?,
        })
    }

    /// Whether `gtid.source.includes` or `.excludes` lets the transactions of this GTID's source count
    /// in a position. A source is MySQL's UUID, or MariaDB's `DOMAIN-SERVER`.
    pub fn follows(&self, gtid: &str) -> Result<bool> {
        let (patterns, includes) = &self.sources;
        let source = gtid.split_once(':').or(gtid.rsplit_once('-')).map_or(gtid, |parts| parts.0);
        let matches = Pattern::any_matches(patterns, source);
        Ok(matches.map_err(|error| error.within("gtid.source"))? == *includes)
    }

    /// Whether the rows of this transaction are sent.
    pub(crate) fn sends_rows_of(&self, gtid: Option<&str>) -> Result<bool> {
        gtid.filter(|_| self.drops_other_sources).map_or(Ok(true), |gtid| self.follows(gtid))
    }
}

/// Also says whether a purged log is made good by a snapshot.
pub(super) fn read_snapshot_mode(options: &Scope<'_>) -> Result<(SnapshotMode, FirstStart, bool)> {
    let usual = |mode| Some((mode, FirstStart::Snapshot, false));
    let recovery = Some((SnapshotMode::NoData, FirstStart::Refuse, false));
    let modes = [
        ("initial", usual(SnapshotMode::Initial)),
        ("when_needed", Some((SnapshotMode::Initial, FirstStart::Snapshot, true))),
        ("always", usual(SnapshotMode::Always)),
        ("initial_only", usual(SnapshotMode::InitialOnly)),
        ("no_data", usual(SnapshotMode::NoData)),
        ("schema_only", usual(SnapshotMode::NoData)),
        ("never", Some((SnapshotMode::NoData, FirstStart::OldestLog, false))),
        ("recovery", recovery),
        ("schema_only_recovery", recovery),
        ("configuration_based", None),
    ];
    if let Some(mode) = options.first_or("snapshot.mode", &modes)? {
        return Ok(mode);
    }
    let options = options.scope("snapshot.mode.configuration.based");
    let flag = |option| options.flag(option, false);
    // postroom has no schema history that could be lost.
    flag("snapshot.on.schema.error")?;
    let (data, schema) = (flag("snapshot.data")?, flag("snapshot.schema")?);
    if !flag("start.stream")? {
        return Err(options
            .invalid("start.stream", "postroom needs it to be true")
            .with_help("for a snapshot alone, set snapshot.mode=initial_only"));
    }
    let mode = if data { SnapshotMode::Always } else { SnapshotMode::NoData };
    let start = if data || schema { FirstStart::Snapshot } else { FirstStart::OldestLog };
    Ok((mode, start, flag("snapshot.on.data.error")?))
}

impl OffsetStore {
    /// A connector's own topic comes before its worker's. Debezium Server is its own worker.
    fn read(options: &Scope<'_>) -> Option<Self> {
        let first = |names: &[&str]| {
            let values: Vec<_> = names.iter().filter_map(|name| options.get(name)).collect();
            values.first().map(|value| (*value).to_owned())
        };
        let class = options.get("offset.storage").unwrap_or_default();
        let topic =
            ["offsets.storage.topic", "worker.offset.storage.topic", "offset.storage.topic"];
        let brokers = first(&["worker.bootstrap.servers", "bootstrap.servers"]);
        let topic = first(&topic).map(|name| Self::Topic { name, brokers });
        let file = first(&["worker.offset.storage.file.filename", "offset.storage.file.filename"]);
        match class.rsplit('.').next().unwrap_or_default() {
            "" => topic.or(file.map(Self::File)),
            "KafkaOffsetBackingStore" => topic,
            "FileOffsetBackingStore" => file.map(Self::File),
            _ => None,
        }
    }
}
