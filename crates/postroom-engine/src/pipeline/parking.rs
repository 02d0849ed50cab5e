//! What the pipeline needs of a store: a place for records that can't be sent now.
//!
//! A *parked* record was rejected, has a reason, and waits for a person. A *deferred* one has failed or
//! is slow, and the pipeline tries it again by itself. Either holds back the later records of its
//! [`Chain`]. Clearing the reason, or removing the record, frees those behind it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use postroom_model::Record;

use super::{Fingerprint, RowRef};
use crate::{Error, Result};

/// What order is kept by. A record with no key has none, and waits for no other.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct OrderKey {
    pub(crate) topic: Arc<str>,
    pub(crate) key: Bytes,
}

impl OrderKey {
    pub(crate) fn of(record: &Record) -> Option<Self> {
        Some(Self { topic: record.topic.clone(), key: record.order_key()? })
    }
}

/// Stored records that are taken up again in the order in which they were stored.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Chain {
    Key(OrderKey),
    /// A whole topic is deferred, however many keys it has. Only a barrier's reason holds anything back
    /// here: any other record moves to its key's chain when its turn comes.
    Topic(Arc<str>),
    /// The records that wait for none, and hold none back.
    Loose,
}

/// A record's place in the parked store.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ParkedId(pub(crate) i64);

#[derive(Debug)]
pub(crate) struct Parking {
    pub(crate) record: Arc<Record>,
    pub(crate) row: Option<super::SourceRow>,
    pub(crate) log_place: Option<super::LogPlace>,
    pub(crate) chain: Chain,
    pub(crate) cause: Cause,
    /// Set if the record is stored already and was taken up again. It keeps its place.
    pub(crate) place: Option<ParkedId>,
}

/// Why a record is stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Cause {
    Rejected(String),
    /// Someone asked for it to be parked.
    Requested(String),
    /// It only waits behind a parked record.
    BehindParked,
    /// With the sink's last answer, unless it only waits behind another.
    Deferred(Option<Error>),
}

impl Cause {
    pub(crate) fn reason(&self) -> Option<&str> {
        match self {
            Self::Rejected(reason) | Self::Requested(reason) => Some(reason),
            Self::BehindParked | Self::Deferred(_) => None,
        }
    }
}

/// What the store holds, in one snapshot.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) heads: Vec<Head>,
    /// The ids of the events that are to be parked when they are met.
    pub(crate) requests: HashSet<String>,
}

/// The first record of a chain. Of the loose ones, only those with no reason count.
#[derive(Debug)]
pub(crate) struct Head {
    pub(crate) chain: Chain,
    pub(crate) place: ParkedId,
    pub(crate) is_deferred: bool,
    /// False if it has a reason, or is another relay's to send.
    pub(crate) is_free: bool,
}

/// A request for a chain's first records.
#[derive(Debug, Clone)]
pub(crate) struct Wanted {
    pub(crate) chain: Chain,
    pub(crate) after: Option<ParkedId>,
    pub(crate) limit: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Fetched {
    pub(crate) records: Vec<Stored>,
    pub(crate) rest: Rest,
    pub(crate) is_deferred: bool,
    /// For a topic's chain: those of the records' keys that have a chain of their own.
    pub(crate) blocked_keys: Vec<OrderKey>,
}

#[derive(Debug)]
pub(crate) struct Stored {
    pub(crate) place: ParkedId,
    pub(crate) record: Record,
    pub(crate) reason: Option<String>,
}

/// What follows the records that were fetched.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Rest {
    #[default]
    Nothing,
    More,
    /// A record with a reason.
    Parked,
}

/// What became of the records that were fetched from a chain.
#[derive(Debug)]
pub(crate) struct Attempted {
    pub(crate) chain: Chain,
    pub(crate) delivered: Vec<ParkedId>,
    /// They are deferred from now on.
    pub(crate) failed: Vec<(ParkedId, Error)>,
}

#[derive(Debug, Default)]
pub(crate) struct RowChanges {
    /// They are no longer there to be sent.
    pub(crate) missing: HashSet<RowRef>,
    /// False if those may have gone in a cleanup, after which their records are still owed.
    pub(crate) are_given_up: bool,
    /// With the records that they give now.
    pub(crate) edited: HashMap<RowRef, Record>,
}

/// The pipeline makes one call at a time.
#[async_trait]
pub(crate) trait ParkedStore: Send + Sync {
    /// False for a store that forgets what it is given, so that nothing may be deferred.
    fn keeps_records(&self) -> bool {
        true
    }

    /// Its cost depends on the number of chains, and not on their length.
    async fn survey(&self) -> Result<Survey>;

    /// Of the last [`MAX_UNSETTLED_RECORDS`](super::MAX_UNSETTLED_RECORDS) records that were stored.
    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        Ok(Vec::new())
    }

    /// Stores the records in this order. After an error, any first part of them may be stored.
    async fn park(&self, records: Vec<Parking>) -> Result<()>;

    /// One answer for each request, with about a batch of records in all.
    async fn fetch(&self, wanted: Vec<Wanted>) -> Result<Vec<Fetched>>;

    /// Removes the delivered records. Returns, for each chain, whether it still has a [`Head`].
    async fn note_attempts(&self, attempts: Vec<Attempted>) -> Result<Vec<bool>>;

    /// What has become of these stuck records' rows, where that can be told.
    async fn check_rows(&self, _: Vec<(RowRef, Arc<Record>)>) -> Result<RowChanges> {
        Ok(RowChanges::default())
    }

    /// So many records were given up for their missing rows.
    fn note_given_up(&self, _count: usize) {}
}
