//! What a connector's config asks of the reader and the producer.

use std::time::Duration;

use super::{Lookup, Properties};
use crate::error::Result;
use crate::{Error, Shaper};

/// A config whose every option is honoured or has a warning. It has no `Debug`: it holds secrets.
#[derive(Clone)]
#[non_exhaustive]
pub struct Connector {
    /// `name`, or else the topic prefix.
    pub name: String,
    pub database: Database,
    /// `slot.name`.
    pub slot: String,
    /// `slot.drop.on.stop`.
    pub drops_slot_on_stop: bool,
    /// `slot.failover`, for a new slot on PostgreSQL 17 or later.
    pub failover_slot: bool,
    /// `plugin.name`. `None` means the existing slot's, or else pgoutput.
    pub plugin: Option<Plugin>,
    /// `publication.name`.
    pub publication: String,
    /// `publication.autocreate.mode`. `None` means that a missing publication is created for the
    /// captured tables alone, and that an existing one is left as it is.
    pub publication_mode: Option<PublicationMode>,
    /// `publish.via.partition.root`. Whatever it says, a captured partitioned table must get the
    /// rows of those partitions that aren't captured themselves.
    pub publishes_via_partition_root: bool,
    pub snapshot_mode: SnapshotMode,
    /// How often to give [`Event::Heartbeat`](postroom_model::Event::Heartbeat), if at all.
    pub heartbeat_interval: Option<Duration>,
    /// `heartbeat.action.query`, to be run with each heartbeat.
    pub heartbeat_query: Option<String>,
    /// `errors.tolerance=all`: a rejected record is logged and dropped, and the route goes on.
    pub skips_rejected: bool,
    /// `bootstrap.servers` of the worker, or of Debezium Server's Kafka sink.
    pub brokers: Option<String>,
    /// The producer's other settings, under the Java client's names (`security.protocol`,
    /// `sasl.jaas.config`, `compression.type`). They are not checked here.
    pub producer: Properties,
    /// `topic.creation.default.*`, if any is set.
    pub topic_creation: Option<TopicCreation>,
    /// One line for the log, naming the converters in use.
    pub converters: String,
    /// To be logged at start.
    pub warnings: Vec<String>,
}

/// The `database.*` options. Any may be missing, since `--from` replaces them.
#[derive(Clone, Default)]
pub struct Database {
    /// Under libpq's names: `host`, `port`, `user`, `password`, `dbname`, `sslmode`, `sslrootcert`,
    /// `sslcert` and `sslkey`.
    pub parameters: Vec<(&'static str, String)>,
    /// `database.initial.statements`, for each SQL connection, before the session's own settings.
    pub initial_statements: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plugin {
    Pgoutput,
    Decoderbufs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PublicationMode {
    /// Create a missing one `FOR ALL TABLES`.
    AllTables,
    /// Create it for the captured tables, or alter it to hold them.
    Filtered,
    /// It must exist.
    Disabled,
    /// Create a missing one with no tables.
    NoTables,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMode {
    /// On the first start. `when_needed` is this too.
    Initial,
    /// On every start.
    Always,
    /// On the first start, and then stop without streaming.
    InitialOnly,
    NoData,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TopicCreation {
    /// -1 leaves it to the broker.
    pub partitions: i32,
    /// -1 leaves it to the broker.
    pub replication_factor: i32,
    /// Such as `cleanup.policy`.
    pub configs: Vec<(String, String)>,
}

impl Connector {
    /// Checks `properties`, after resolving their placeholders through `lookup`, whose error says
    /// why there is no such variable or file.
    pub fn new(
        _properties: &Properties,
        _lookup: &dyn Fn(Lookup<'_>) -> Result<String, String>,
    ) -> Result<Self> {
        Err(Error::new("this build can't read connector options yet"))
    }

    /// Whether the schema and table filters let this table through. System schemas never pass.
    pub fn captures(&self, _schema: &str, _table: &str) -> bool {
        false
    }

    /// Whether a captured table is in the snapshot (`snapshot.include.collection.list`).
    pub fn snapshots(&self, _schema: &str, _table: &str) -> bool {
        false
    }

    /// The `SELECT` that replaces this table's in the snapshot. Its columns are matched by name.
    pub fn snapshot_select(&self, _schema: &str, _table: &str) -> Option<&str> {
        None
    }

    /// Whether only inserts can give records, as with an outbox router on every table. A new
    /// publication then needs no updates or deletes.
    pub fn needs_only_inserts(&self) -> bool {
        false
    }

    /// `database` is the name that records give as their source.
    pub fn shaper(&self, _database: &str) -> Shaper {
        Shaper {}
    }
}
