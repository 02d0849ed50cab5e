//! What a route remembers, and where. Nothing is kept on local disk.
//!
//! All SQL on postroom's own tables is in this folder. A route with no database to write to keeps
//! its record alone, in a log that its destination provides.

mod dialect;
mod documents;
mod leases;
mod locate;
mod migrations;
mod parked;
#[cfg(feature = "kafka")]
mod positions;
mod record;
mod routes;
mod schema;
mod tables;
mod tenants;
mod writers;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use self::documents::Documents;
pub(crate) use self::leases::{HeldLanes, Lane, Leases};
pub(crate) use self::locate::Home;
pub(crate) use self::parked::{
    Deferred, ParkedTable, RowLink, SourceRows, Unlinked, WithoutRepeats,
};
pub use self::parked::{
    Dropped, Page, ParkedEvent, ParkedGroups, ParkedList, ParkedRecord, ParkedSummary, Selection,
};
#[cfg(feature = "kafka")]
pub(crate) use self::positions::{Place, Position, PositionChange, Positions};
pub(crate) use self::record::{DestinationRecord, OutboxRecord, Phase, RouteRecord, SlotRecord};
pub(crate) use self::schema::{is_own_table, table_names};
pub(crate) use self::tables::{Location, StateTables};
pub(crate) use self::tenants::{Changes, Notice};
pub(crate) use self::writers::{Turn, Writer, Writers, nothing_else};
use crate::{Error, Result};

/// A log of which the latest value of each key lasts, such as a compacted Kafka topic.
#[async_trait]
pub(crate) trait RecordLog: fmt::Display + Send + Sync {
    async fn exists(&self) -> Result<bool>;

    /// Whether [`Self::create`] would succeed.
    async fn can_create(&self) -> Result<bool>;

    async fn create(&self) -> Result<()>;

    /// The keys that begin with `prefix`, and their values. With `may_resume`, it may rely on what it has
    /// read before.
    async fn list(&self, prefix: &str, may_resume: bool) -> Result<Vec<(String, Vec<u8>)>>;

    /// Returns once it is durable. No value removes the key.
    async fn put(&self, key: &str, value: Option<Vec<u8>>) -> Result<()>;
}

#[derive(Clone)]
pub(crate) enum Store {
    Tables(StateTables),
    /// It has no room for leases or parked events.
    Log(Arc<dyn RecordLog>),
}

impl Store {
    pub(crate) fn tables(&self) -> Option<&StateTables> {
        match self {
            Self::Tables(tables) => Some(tables),
            Self::Log(_) => None,
        }
    }

    pub(crate) async fn record(&self, key: &str) -> Result<Option<RouteRecord>> {
        match self {
            Self::Tables(tables) => tables.record(key).await,
            Self::Log(log) => {
                let found = log.list(key, false).await?.into_iter().find(|(name, _)| name == key);
                found.map(|(_, json)| RouteRecord::from_json(key, &json)).transpose()
            }
        }
    }

    /// Writes only what differs from `before`, so it undoes nothing that another relay has written.
    pub(crate) async fn save(&self, before: Option<&RouteRecord>, now: &RouteRecord) -> Result<()> {
        match self {
            _ if before == Some(now) => Ok(()),
            Self::Tables(tables) => tables.save(before, now).await,
            Self::Log(log) => log.put(&now.key, Some(now.to_json())).await,
        }
    }

    /// Leaves word of why a relay ends, where it has no lease to do so.
    pub(crate) async fn note_ending(&self, key: &str, error: &Error) -> Result<()> {
        if self.tables().is_some() {
            return Ok(());
        }
        let Some(before) = self.record(key).await? else { return Ok(()) };
        let now = RouteRecord { ending: Some(error.clone().into()), ..before.clone() };
        self.save(Some(&before), &now).await
    }

    /// Whether it is another store than a first start would find.
    pub(crate) async fn knows(&self, key: &str) -> Result<bool> {
        match self {
            Self::Tables(tables) => tables.knows(key).await,
            Self::Log(log) => Ok(log.list(key, false).await?.iter().any(|(name, _)| name == key)),
        }
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tables(tables) => tables.fmt(f),
            Self::Log(log) => log.fmt(f),
        }
    }
}

/// A running route's record, for all that change it. With no store, it lasts for the session.
pub(crate) struct Recorder {
    store: Option<Store>,
    record: tokio::sync::Mutex<RouteRecord>,
}

impl Recorder {
    pub(crate) fn new(store: Option<Store>, record: RouteRecord) -> Self {
        Self { store, record: record.into() }
    }

    pub(crate) fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    pub(crate) async fn record(&self) -> RouteRecord {
        self.record.lock().await.clone()
    }

    pub(crate) async fn update(&self, change: impl FnOnce(&mut RouteRecord)) -> Result<()> {
        let mut record = self.record.lock().await;
        let mut changed = record.clone();
        change(&mut changed);
        if let Some(store) = &self.store {
            store.save(Some(&record), &changed).await?;
        }
        *record = changed;
        Ok(())
    }
}
