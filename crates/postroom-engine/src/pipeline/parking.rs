//! What the pipeline needs of a store: a place for records that can't be sent.
//!
//! A rejected record is parked with its reason, and later records of its key are parked behind it
//! with none. A key is blocked for as long as any record of it is parked. Clearing the reason, or
//! removing the record, frees those behind it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use postroom_model::Record;

use super::Fingerprint;
use crate::Result;

/// What order is kept by. A record with no key has none, and waits for no other.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct OrderKey {
    pub(crate) topic: Arc<str>,
    pub(crate) key: Bytes,
}

impl OrderKey {
    pub(crate) fn of(record: &Record) -> Option<Self> {
        Some(Self { topic: record.topic.clone(), key: record.key.clone()? })
    }
}

/// A record's place in the parked store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ParkedId(pub(crate) i64);

#[derive(Debug)]
pub(crate) struct Parking {
    pub(crate) record: Arc<Record>,
    pub(crate) row: Option<super::SourceRow>,
    /// `None` for a record that only waits behind another.
    pub(crate) reason: Option<String>,
    /// Set if the record is parked already and was tried again. It keeps its place.
    pub(crate) place: Option<ParkedId>,
}

/// But for `blocked_keys`, the pipeline makes one call at a time.
#[async_trait]
pub(crate) trait ParkedStore: Send + Sync {
    async fn blocked_keys(&self) -> Result<Vec<OrderKey>>;

    /// Of the last [`MAX_UNSETTLED_RECORDS`](super::MAX_UNSETTLED_RECORDS) records that were parked.
    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        Ok(Vec::new())
    }

    /// Stores the records in this order. After an error, any first part of them may be stored.
    async fn park(&self, records: Vec<Parking>) -> Result<()>;

    /// The oldest records, up to a batch of them, that have no reason and are behind none.
    async fn free_records(&self) -> Result<Vec<(ParkedId, Record)>>;

    /// Removes delivered records. Returns those of `keys` that still have a record parked.
    async fn remove(&self, delivered: Vec<ParkedId>, keys: Vec<OrderKey>) -> Result<Vec<OrderKey>>;
}
