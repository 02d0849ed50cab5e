//! Parked and deferred events, as a table.
//!
//! A row holds the whole record, so it can be sent whatever has become of the source. Only a payload
//! that is too large to load is left where it is, in the row that `outbox_row` names. Keys are matched
//! by a hash, because an index can't hold a key of any length. `key_hash` names the row's [`Chain`], a
//! `reason` makes it parked, and `deferred_by` says which relay tries it again by itself.
//!
//! # Why losing this table loses no event that has a row
//!
//! An event's row stays unsent while the event is parked. `source_row` and `source_row_id` link the
//! two, which is what keeps the row from being read again. The row is settled first, and the parked
//! event removed afterwards, so a crash in between costs a repeat.

mod admin;
mod chains;
mod dropping;
mod following;
mod links;
mod literals;
mod pipeline;
mod reading;
mod repeats;
mod search;
mod source_rows;
mod stuck;
mod writing;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use sha2::{Digest, Sha256};

pub use self::admin::{
    Page, ParkedEvent, ParkedGroups, ParkedList, ParkedRecord, ParkedSummary, Selection,
};
pub use self::dropping::Dropped;
pub(crate) use self::links::Unlinked;
pub(crate) use self::repeats::WithoutRepeats;
pub(crate) use self::stuck::Deferred;
use super::StateTables;
use super::schema::PARKED;
use crate::Result;
use crate::pipeline::{Chain, Entry, Fingerprint, OrderKey, RowRef};
use crate::sql::Database;

/// Begins the `key_hash` of a topic's chain.
const TOPIC_CHAIN: &str = "topic/";

/// A parked event's row in its source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RowLink {
    pub(crate) handle: String,
    /// Tells the row from a later one with the same handle. `None` if that wasn't recorded.
    pub(crate) row_id: Option<String>,
}

/// The table that a route's events are read from, if they are.
#[async_trait]
pub(crate) trait SourceRows: Send + Sync {
    /// Whether two events can be alike in every byte.
    fn may_reuse_ids(&self) -> bool;

    /// A link for each of these rows that is still there.
    async fn link(&self, rows: &[&RowRef]) -> Result<HashMap<RowRef, RowLink>>;

    async fn load(&self, handle: &str) -> Result<Option<Entry>>;

    /// What these rows hold now, by handle, if they are still to be sent. `None` if the table doesn't
    /// say, because the route leaves its rows as they are.
    async fn reload(&self, links: &[RowLink]) -> Result<Option<HashMap<String, Entry>>>;

    /// The same for rows that have no link. Another event may have taken a row's place.
    async fn reread(&self, rows: &[RowRef]) -> Result<Option<HashMap<RowRef, Entry>>>;

    /// Whether these stuck events' rows were deleted to give the events up, and not as a cleanup.
    async fn are_given_up(&self, handles: &[&str], are_stored: bool) -> Result<bool>;

    fn note_given_up(&self, count: usize);

    /// Their events were delivered or dropped.
    async fn settle(&self, links: Vec<RowLink>) -> Result<()>;

    /// Whether any row may be linked. It stays so until [`Self::note_none_linked`].
    fn may_be_linked(&self) -> bool;

    fn note_none_linked(&self);
}

#[derive(Clone)]
pub(crate) struct ParkedTable {
    tables: StateTables,
    db: Database,
    table: String,
    key: String,
    /// The route's key, as a literal and as it is stored.
    route: String,
    stored_key: String,
    /// The name of the relay that defers events here.
    relay: String,
    rows: Option<Arc<dyn SourceRows>>,
}

impl StateTables {
    pub(crate) fn parked(&self, key: &str) -> ParkedTable {
        ParkedTable {
            tables: self.clone(),
            db: self.db.clone(),
            table: self.quoted(PARKED),
            key: key.to_owned(),
            route: self.key_sql(key),
            stored_key: self.qualified(key),
            relay: String::new(),
            rows: None,
        }
    }
}

impl ParkedTable {
    pub(crate) fn with_rows(self, rows: Option<Arc<dyn SourceRows>>) -> Self {
        Self { rows, ..self }
    }

    pub(crate) fn for_relay(self, name: &str) -> Self {
        Self { relay: name.to_owned(), ..self }
    }

    fn exists(&self) -> bool {
        self.tables.has(PARKED)
    }

    /// `FROM` and `WHERE`, for the route's own rows.
    fn own_sql(&self) -> String {
        format!("FROM {} WHERE route = {}", self.table, self.route)
    }

    pub(crate) async fn is_empty(&self) -> Result<bool> {
        Ok(!self.exists()
            || !self.db.has_rows(format!("SELECT 1 {} LIMIT 1", self.own_sql())).await?)
    }

    pub(crate) async fn count(&self) -> Result<u64> {
        self.db.value(format!("SELECT count(*) {}", self.own_sql())).await
    }
}

/// The NULL keeps an empty list legal.
fn list_sql(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    items.into_iter().fold("NULL".to_owned(), |list, item| list + &format!(", {item}"))
}

fn fingerprint_in(record_hash: &str) -> Option<Fingerprint> {
    u128::from_str_radix(record_hash.split_once('/')?.0, 16).ok().map(Fingerprint)
}

fn chain_hash(chain: &Chain) -> Option<String> {
    match chain {
        Chain::Key(key) => Some(key_hash(key)),
        Chain::Topic(topic) => Some(format!("{TOPIC_CHAIN}{}", hash([topic.as_bytes()]))),
        Chain::Loose => None,
    }
}

fn key_hash(key: &OrderKey) -> String {
    hash([key.topic.as_bytes(), &key.key])
}

fn hash<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hex::encode(&hasher.finalize()[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored hashes must match in every later release.
    #[test]
    fn the_stored_hash_is_fixed() {
        let key = OrderKey { topic: "t".into(), key: "k".into() };
        assert_eq!(key_hash(&key), "083f911db87e6b64f0eecbf597d2ac2c");
    }
}
