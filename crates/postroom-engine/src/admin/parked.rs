//! Looking at parked events, and asking for them to be retried or dropped.
//!
//! A request is only a change to the table. The route's leader sees it within a second and does the
//! sending, so that a key's events still leave from one place, in order.

use postroom::Dialect;
use serde::Serialize;

use super::Admin;
use crate::config::OnSent;
use crate::db::Fields;
use crate::outbox::Handle;
use crate::record_json;
use crate::state::{DROPPED, PARKED, ParkedTable};
use crate::{Error, Result};

const DROP_BATCH_ROWS: usize = 500;
/// With its number in the table, this stands in for the id of an event that has none.
const NO_ID: &str = "row:";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Selection {
    /// As [`ParkedEvent::id`] gives them.
    Ids(Vec<String>),
    /// In any topic.
    Key(String),
    All,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ParkedEvent {
    pub id: String,
    pub topic: String,
    /// Bytes that aren't UTF-8 are replaced.
    pub key: Option<String>,
    /// `None` if it waits behind another event of its key, or is about to be retried.
    pub reason: Option<String>,
    /// RFC 3339, in UTC.
    pub parked_at: String,
    /// `None` if it has no payload, or the payload is still in the outbox.
    pub size_bytes: Option<u64>,
    /// Whether its payload was too large to load, and is still in the outbox.
    pub is_by_reference: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct ParkedList {
    /// The oldest of the selected events.
    pub events: Vec<ParkedEvent>,
    /// How many of the selected events have a reason, listed or not.
    pub rejected: u64,
    /// How many have none.
    pub waiting: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct ParkedRecord {
    #[serde(flatten)]
    pub event: ParkedEvent,
    /// As the stdout sink would print it.
    pub record: serde_json::Value,
}

impl Admin {
    pub async fn list_parked(&self, selection: &Selection, limit: u32) -> Result<ParkedList> {
        if !self.has_state_tables().await? {
            return Ok(ParkedList::default());
        }
        let (table, selected) = (self.state_table(PARKED), self.selected_sql(selection));
        let counts =
            format!("SELECT count(reason), count(*) - count(reason) FROM {table} WHERE {selected}");
        let counts = self.db.query_one(counts).await?;
        let events = self.parked_events(&selected, limit).await?;
        Ok(ParkedList {
            events: events.into_iter().map(|(_, event)| event).collect(),
            rejected: counts.parse(0)?,
            waiting: counts.parse(1)?,
        })
    }

    /// The oldest `limit` of the selected events, with their payloads.
    pub async fn show_parked(
        &self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Vec<ParkedRecord>> {
        self.require_parked(selection).await?;
        let (lot, mut shown) = (ParkedTable::new(&self.db, &self.home, &self.route), Vec::new());
        for (n, event) in self.parked_events(&self.selected_sql(selection), limit).await? {
            if let Some(record) = lot.record(n).await? {
                shown.push(ParkedRecord { event, record: record_json::to_value(&record) });
            }
        }
        Ok(shown)
    }

    /// Returns how many rejected events will be tried again. Each keeps its place in its key.
    pub async fn retry_parked(&self, selection: &Selection) -> Result<u64> {
        if !self.require_parked(selection).await? {
            return Ok(0);
        }
        let (table, selected) = (self.state_table(PARKED), self.selected_sql(selection));
        let sql =
            format!("UPDATE {table} SET reason = NULL WHERE {selected} AND reason IS NOT NULL");
        self.db.execute(sql).await
    }

    /// Gives events up for good, and returns how many. Those that only wait are released instead,
    /// unless they are selected by id or `with_waiting` is set.
    pub async fn drop_parked(&self, selection: &Selection, with_waiting: bool) -> Result<u64> {
        if !self.require_parked(selection).await? {
            return Ok(0);
        }
        let (table, mut selected) = (self.state_table(PARKED), self.selected_sql(selection));
        if !with_waiting && !matches!(selection, Selection::Ids(_)) {
            selected += " AND reason IS NOT NULL";
        }
        // Newest first, or the leader could release an event between two batches.
        let sql = format!("SELECT n, outbox_row FROM {table} WHERE {selected} ORDER BY n DESC");
        let rows = self.db.query(sql).await?;
        for batch in rows.chunks(DROP_BATCH_ROWS) {
            let numbers = batch.iter().map(|row| row.text(0)).collect::<Vec<_>>().join(", ");
            let held = batch.iter().filter_map(|row| Some(row.optional_text(1)?.to_owned()));
            let script = format!(
                "{} INSERT INTO {} (route, event_id) SELECT route, event_id FROM {table}
                 WHERE n IN ({numbers}) AND event_id IS NOT NULL;
                 DELETE FROM {table} WHERE n IN ({numbers});",
                self.settle_held_sql(held.collect()).await?,
                self.state_table(DROPPED),
            );
            self.db.execute_atomically(script).await?;
        }
        Ok(rows.len() as u64)
    }

    /// The other routes that have parked events here, in case this one was misnamed.
    pub async fn others_with_parked(&self) -> Result<Vec<String>> {
        if !self.has_state_tables().await? {
            return Ok(Vec::new());
        }
        let (table, is_own) = (self.state_table(PARKED), self.is_own_sql());
        let sql = format!("SELECT DISTINCT route FROM {table} WHERE NOT ({is_own}) ORDER BY route");
        let describe = |row: &Fields| crate::config::describe_state_key(row.text(0));
        Ok(self.db.query(sql).await?.iter().map(describe).collect())
    }

    /// A row that is parked by reference is still unsent, and would be read and parked again.
    async fn settle_held_sql(&self, held: Vec<Handle>) -> Result<String> {
        if held.is_empty() || self.table.is_none() {
            return Ok(String::new());
        }
        match self.recorded().await?.map(|state| state.on_sent) {
            None | Some(OnSent::Keep) => Ok(String::new()),
            Some(on_sent) => {
                let outbox = self.outbox().await?;
                Ok(outbox.settle_sql(on_sent, &outbox.is_among(held.iter())?))
            }
        }
    }

    /// Fails if an id or a key selects nothing. Returns whether anything is selected.
    async fn require_parked(&self, selection: &Selection) -> Result<bool> {
        let parts = match selection {
            Selection::All => return Ok(!self.list_parked(selection, 1).await?.events.is_empty()),
            Selection::Key(key) => vec![(format!("with key {key:?}"), selection.clone())],
            Selection::Ids(ids) => {
                ids.iter().map(|id| (format!("{id:?}"), Selection::Ids(vec![id.clone()]))).collect()
            }
        };
        for (description, part) in parts {
            if self.list_parked(&part, 1).await?.events.is_empty() {
                let route = self.route_name();
                return Err(Error::failed(format!(
                    "route \"{route}\" has no parked event {description}"
                ))
                .with_help("`postroom parked list` shows those that it has"));
            }
        }
        Ok(true)
    }

    fn selected_sql(&self, selection: &Selection) -> String {
        let has_id = |id: &String| {
            let number = id.strip_prefix(NO_ID).and_then(|n| n.parse::<i64>().ok());
            let by_number = number.map(|n| format!(" OR event_id IS NULL AND n = {n}"));
            format!(" OR event_id = {}{}", self.db.literal(id), by_number.unwrap_or_default())
        };
        let condition = match selection {
            Selection::Ids(ids) => format!("1 = 0{}", ids.iter().map(has_id).collect::<String>()),
            Selection::Key(key) => {
                format!("record_key = {}", self.db.bytes_literal(Some(key.as_bytes())))
            }
            Selection::All => "1 = 1".to_owned(),
        };
        format!("{} AND ({condition})", self.is_own_sql())
    }

    async fn parked_events(&self, selected: &str, limit: u32) -> Result<Vec<(i64, ParkedEvent)>> {
        let dialect = self.db.dialect();
        let parked_at = match dialect {
            Dialect::Postgres => {
                r#"to_char(parked_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')"#
            }
            Dialect::MySql => "date_format(parked_at, '%Y-%m-%dT%H:%i:%sZ')",
            _ => "strftime('%Y-%m-%dT%H:%M:%SZ', parked_at)",
        };
        let sql = self.db.reading_bytes(&format!(
            "SELECT n, event_id, topic, record_key, reason, {parked_at}, length(record_value), outbox_row
             FROM {} WHERE {selected} ORDER BY n LIMIT {limit}",
            self.state_table(PARKED)
        ));
        let event = |row: &Fields| {
            let n = row.parse(0)?;
            let event = ParkedEvent {
                id: row.optional_text(1).map_or_else(|| format!("{NO_ID}{n}"), str::to_owned),
                topic: row.text(2).to_owned(),
                key: row.binary(3, dialect)?.map(|key| String::from_utf8_lossy(&key).into_owned()),
                reason: row.optional_text(4).map(str::to_owned),
                parked_at: row.text(5).to_owned(),
                size_bytes: row.parse_optional(6)?,
                is_by_reference: row.optional_text(7).is_some(),
            };
            Ok((n, event))
        };
        self.db.query(sql).await?.iter().map(event).collect()
    }
}
