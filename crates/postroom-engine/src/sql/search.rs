//! Finding events by id or key, in any table that holds some.

use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use uuid::Uuid;

use super::{Column, Database, Fields, Kind, Table};
use crate::Result;
use crate::base::event_id;

pub(crate) const MAX_HITS: usize = 50;
const MAX_PAYLOAD_CHARS: usize = 4000;
/// The server may count bytes, and so cut a character. With this many, that one is never shown.
const MAX_FETCHED: usize = 4 * (MAX_PAYLOAD_CHARS + 1);
/// The server would go on scanning for a client that has given up.
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventState {
    /// Committed, and not marked as sent yet.
    Waiting,
    /// Its `not_before` has yet to come.
    Scheduled,
    /// The route's `--where`, or the row's status, leaves it out.
    Excluded,
    Sent,
    /// Marked as sent, but perhaps not by this route, which may have passed it over.
    Marked,
    /// In the table, on which this route leaves no mark.
    #[default]
    Written,
    /// Rejected, for its `reason`.
    Parked,
    /// Parked behind a rejected event of its key.
    Held,
    /// Parked, but free to go, so a relay may be sending it.
    Retrying,
    /// The relay keeps trying it. Its `reason` is the sink's last answer.
    Stuck,
    /// Set aside with a key or a topic that is stuck or slow.
    Deferred,
    /// Parked, and then given up.
    Dropped,
    /// In the inbox, and not known to be processed.
    Received,
    /// In the inbox, where a worker has failed on it, for its `reason`.
    Failing,
    Processed,
    /// In the inbox, where an operator gave it up.
    Skipped,
}

/// One row of an inbox that stores events for workers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct InboxRow {
    pub consumer: String,
    /// As it is stored.
    pub id: String,
}

/// One row of the parked table. A restore or a failover can give its number to a later one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct ParkedRow {
    pub row: i64,
    /// RFC 3339, in UTC.
    pub parked_at: String,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct SearchHit {
    /// `None` for an event that has none.
    pub id: Option<String>,
    /// What an inbox knows it by, which is the same in every route. `None` if that isn't known.
    pub claim: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub state: EventState,
    pub reason: Option<String>,
    /// Since it came into the table in which it was found.
    pub age_seconds: Option<f64>,
    /// Its beginning, with bytes that aren't UTF-8 replaced.
    pub payload: Option<String>,
    pub is_payload_cut: bool,
    pub parked: Option<ParkedRow>,
    pub stored: Option<InboxRow>,
    pub is_in_outbox: bool,
    /// When it came into that table, in seconds since 1970.
    #[serde(skip)]
    pub(crate) written_seconds: Option<f64>,
    /// Its row in the outbox.
    #[serde(skip)]
    pub(crate) handle: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Found {
    /// Newest first.
    pub hits: Vec<SearchHit>,
    /// Whether older events match too.
    pub is_cut: bool,
    /// Why an event may exist and not be among the hits.
    pub blind_spots: Vec<String>,
}

/// The ways in which a table may spell `text`. A UUID has several.
pub(crate) fn spellings(text: &str) -> Vec<String> {
    let mut all = vec![text.to_owned()];
    if let Ok(uuid) = Uuid::try_parse(text) {
        let lower = [uuid.hyphenated().to_string(), uuid.simple().to_string()];
        all.extend(lower.into_iter().flat_map(|text| [text.to_uppercase(), text]));
    }
    all.sort();
    all.dedup();
    all
}

/// The condition for a column holding one of `texts`, which an index can serve.
pub(crate) fn is_any_sql(db: &Database, column: &Column, texts: &[String]) -> String {
    let terms = texts.iter().filter_map(|text| db.syntax().equals(column, text));
    terms.fold("(1 = 0".to_owned(), |all, term| all + " OR " + &term) + ")"
}

pub(crate) struct EventTable<'a> {
    pub(crate) table: &'a Table,
    pub(crate) id: &'a Column,
    pub(crate) key: Option<&'a Column>,
    pub(crate) event_type: Option<&'a Column>,
    pub(crate) payload_bytes: Option<&'a Column>,
    pub(crate) payload: Option<&'a Column>,
    pub(crate) reason: Option<&'a Column>,
    pub(crate) time: Option<&'a Column>,
    pub(crate) order: Option<&'a Column>,
    /// The condition for a row being this route's.
    pub(crate) is_own: String,
    /// Further values, by name, from which the caller tells a hit's state.
    pub(crate) extras: Vec<(&'static str, Option<String>)>,
}

impl EventTable<'_> {
    /// The rows that meet `has_id`, and those whose key is `text`. What it can't show goes to `found`.
    ///
    /// An id has an index, and a key may take a scan, which a UUID that is an id is spared.
    pub(crate) async fn find(
        &self,
        db: &Database,
        text: &str,
        has_id: &str,
        found: &mut Found,
    ) -> Result<Vec<(SearchHit, Fields)>> {
        let mut rows = self.select(db, has_id, MAX_HITS + 1).await?;
        if let Some(key) = self.key.filter(|_| rows.is_empty() || Uuid::try_parse(text).is_err()) {
            let has_key = is_any_sql(db, key, &spellings(text));
            match self
                .select(db, &format!("{has_key} AND {has_id} IS NOT TRUE"), MAX_HITS + 1)
                .await
            {
                Ok(by_key) => rows.extend(by_key),
                Err(error) if rows.is_empty() => return Err(error),
                Err(error) => found.blind_spots.push(format!("by key: {}", error.message())),
            }
        }
        found.is_cut |= rows.len() > MAX_HITS;
        rows.truncate(MAX_HITS);
        Ok(rows)
    }

    fn shown(&self) -> [(&'static str, Option<&Column>); 6] {
        [
            ("hit_id", Some(self.id)),
            ("hit_key", self.key),
            ("hit_type", self.event_type),
            ("hit_reason", self.reason),
            ("hit_bytes", self.payload_bytes),
            ("hit_payload", self.payload),
        ]
    }

    /// Newest first. Each hit is [`EventState::Written`], for the caller to correct.
    pub(crate) async fn select(
        &self,
        db: &Database,
        condition: &str,
        limit: usize,
    ) -> Result<Vec<(SearchHit, Fields)>> {
        let (dialect, syntax) = (db.dialect(), db.syntax());
        let beginning = |column: &Column| match column.kind {
            Kind::LargeObject => format!("'large object ' || {}", syntax.as_text(column)),
            _ => format!("substr({}, 1, {MAX_FETCHED})", syntax.as_text(column)),
        };
        let times = [
            ("hit_age", self.time.and_then(|time| syntax.age_seconds(time))),
            ("hit_written", self.time.and_then(|time| syntax.seconds_of(time))),
        ];
        let shown = self.shown().map(|(name, column)| (name, column.map(beginning)));
        let values = shown.iter().chain(&times).chain(&self.extras);
        let values =
            values.map(|(name, sql)| format!("{} AS {name}", sql.as_deref().unwrap_or("NULL")));
        let order = self.order.map(|c| format!("ORDER BY {} DESC", dialect.identifier(&c.name)));
        let sql = db.reading_bytes(&format!(
            "{} SELECT {} FROM {} WHERE {} AND {condition} {} LIMIT {limit}",
            syntax.statement_time_limit(TIME_LIMIT),
            Vec::from_iter(values).join(", "),
            self.table.name.quoted(dialect),
            self.is_own,
            order.unwrap_or_default(),
        ));
        let rows = db.query(sql).await.map_err(|error| error.context("cannot search"))?;
        rows.into_iter().map(|row| Ok((self.read(&row)?, row))).collect()
    }

    fn read(&self, row: &Fields) -> Result<SearchHit> {
        let [id, key, event_type, reason, bytes, payload] =
            self.shown().map(|(name, column)| match column.map(|column| column.kind) {
                Some(Kind::Bytes) => row.binary(name, self.table.dialect),
                _ => Ok(row.value(name)?.bytes().cloned()),
            });
        let text = |bytes: Bytes| String::from_utf8_lossy(&bytes).into_owned();
        let key_text = |key: Bytes| match self.key.is_some_and(Column::holds_binary_uuids) {
            true => event_id::of_binary(&key),
            false => text(key),
        };
        let payload = bytes?.or(payload?).map(text);
        let seconds =
            |name| Ok::<_, crate::Error>(row.optional(name)?.filter(|s: &f64| s.is_finite()));
        Ok(SearchHit {
            id: id?.map(|id| event_id::as_text(&id)),
            key: key?.map(key_text),
            event_type: event_type?.map(text),
            reason: reason?.map(text),
            is_payload_cut: payload.as_ref().is_some_and(|p| p.chars().count() > MAX_PAYLOAD_CHARS),
            payload: payload.map(|payload| payload.chars().take(MAX_PAYLOAD_CHARS).collect()),
            age_seconds: seconds("hit_age")?,
            written_seconds: seconds("hit_written")?,
            ..SearchHit::default()
        })
    }
}
