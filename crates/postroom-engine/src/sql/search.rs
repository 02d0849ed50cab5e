//! Finding events by id or key, in any table that holds some.

use std::time::Duration;

use serde::Serialize;

use super::{Column, Database, Fields, Kind, Table};
use crate::Result;
use crate::base::event_id;

const MAX_HITS: usize = 50;
const MAX_PAYLOAD_CHARS: usize = 4000;
/// The server would go on scanning for a client that has given up.
const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EventState {
    /// Committed, and not sent yet.
    Waiting,
    Sent,
    /// Rejected, for its `reason`.
    Parked,
    /// Parked behind another event of its key, or about to be retried.
    Held,
    /// Parked, and then given up.
    Dropped,
    /// In the table, on which this route leaves no mark.
    Written,
    /// In the inbox.
    Received,
}

#[derive(Debug, Clone, Serialize)]
pub struct SearchHit {
    /// `None` for an event that has none.
    pub id: Option<String>,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub state: EventState,
    pub reason: Option<String>,
    /// Since it was written or, if it has no row in the outbox, since it was parked.
    pub age_seconds: Option<f64>,
    /// Its beginning, with bytes that aren't UTF-8 replaced.
    pub payload: Option<String>,
    pub is_payload_cut: bool,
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
    /// A condition, and the states of the rows that meet it and that don't.
    pub(crate) states: (String, EventState, EventState),
}

impl EventTable<'_> {
    /// Newest first. An id has an index, and a key may take a scan. A number may well be both.
    pub(crate) async fn find(&self, db: &Database, text: &str) -> Result<Vec<SearchHit>> {
        let mut found = self.select(db, Some(self.id), text).await?;
        if found.is_empty() || self.id.kind == Kind::Integer {
            let by_key = self.select(db, self.key, text).await?;
            found.retain(|row| by_key.iter().all(|other| other.id != row.id));
            found.extend(by_key);
        }
        Ok(found)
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

    async fn select(
        &self,
        db: &Database,
        column: Option<&Column>,
        text: &str,
    ) -> Result<Vec<SearchHit>> {
        let (dialect, syntax) = (db.dialect(), db.syntax());
        let Some(condition) = column.and_then(|column| syntax.equals(column, text)) else {
            return Ok(Vec::new());
        };
        let values = self.shown().map(|(name, column)| match column.map(|c| syntax.as_text(c)) {
            Some(text) if column.is_some_and(|column| column.kind == Kind::LargeObject) => {
                format!("'large object ' || {text} AS {name}")
            }
            Some(text) => format!("substr({text}, 1, {}) AS {name}", MAX_PAYLOAD_CHARS + 1),
            None => format!("NULL AS {name}"),
        });
        let age = self.time.and_then(|time| syntax.age_seconds(time));
        let order = self.order.map(|c| format!("ORDER BY {} DESC", dialect.identifier(&c.name)));
        let sql = db.reading_bytes(&format!(
            "{} SELECT {}, {} AS hit_age, {} AS hit_test FROM {} WHERE {} AND {condition} {} LIMIT {MAX_HITS}",
            syntax.statement_time_limit(TIME_LIMIT),
            values.join(", "),
            age.as_deref().unwrap_or("NULL"),
            self.states.0,
            self.table.name.quoted(dialect),
            self.is_own,
            order.unwrap_or_default(),
        ));
        let rows = db.query(sql).await.map_err(|error| error.context("cannot search"))?;
        rows.iter().map(|row| self.read(row)).collect()
    }

    fn read(&self, row: &Fields) -> Result<SearchHit> {
        let [id, key, event_type, reason, bytes, payload] =
            self.shown().map(|(name, column)| match column.map(|column| column.kind) {
                Some(Kind::Bytes) => row.binary(name, self.table.dialect),
                _ => Ok(row.value(name)?.bytes().cloned()),
            });
        let text = |bytes: bytes::Bytes| String::from_utf8_lossy(&bytes).into_owned();
        let payload = bytes?.or(payload?).map(text);
        Ok(SearchHit {
            id: id?.map(|id| event_id::as_text(&id)),
            key: key?.map(text),
            event_type: event_type?.map(text),
            reason: reason?.map(text),
            is_payload_cut: payload.as_ref().is_some_and(|p| p.chars().count() > MAX_PAYLOAD_CHARS),
            payload: payload.map(|payload| payload.chars().take(MAX_PAYLOAD_CHARS).collect()),
            age_seconds: row.optional("hit_age")?.filter(|age: &f64| age.is_finite()),
            state: if row.is_true("hit_test")? { self.states.1 } else { self.states.2 },
        })
    }
}
