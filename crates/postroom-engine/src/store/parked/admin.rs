//! Looking at parked events, and asking for them to be retried or dropped.
//!
//! A request is only a change to the table. The route's leader sees it within a second and does the
//! sending, so that a key's events still leave from one place, in order.

use serde::Serialize;

use super::pipeline::RECORD_COLUMNS;
use super::{ParkedTable, list_sql};
use crate::Result;
use crate::base::record_json;
use crate::sql::Fields;
use crate::sql::search::{EventState, EventTable, SearchHit};
use crate::store::schema::{DROPPED, PARKED};

const DROP_BATCH_ROWS: usize = 500;
const MAX_REASON_CHARS: usize = 500;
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

#[derive(Debug, Clone, Default, Serialize)]
pub struct ParkedSummary {
    pub rejected: u64,
    /// Those that wait behind a rejected one, or for their retry.
    pub waiting: u64,
    /// Why the oldest was rejected.
    pub first_reason: Option<String>,
}

impl ParkedTable {
    pub(crate) async fn summary(&self, selection: &Selection) -> Result<ParkedSummary> {
        if !self.exists() {
            return Ok(ParkedSummary::default());
        }
        let selected = self.selected_sql(selection);
        let sql = format!(
            "SELECT count(reason) AS rejected, count(*) - count(reason) AS waiting,
                    (SELECT substr(reason, 1, {MAX_REASON_CHARS}) {selected} AND reason IS NOT NULL
                     ORDER BY n LIMIT 1) AS first_reason {selected}"
        );
        let row = self.db.query_one(sql).await?;
        let (rejected, waiting) = (row.get("rejected")?, row.get("waiting")?);
        Ok(ParkedSummary { rejected, waiting, first_reason: row.optional("first_reason")? })
    }

    pub(crate) async fn list(&self, selection: &Selection, limit: u32) -> Result<ParkedList> {
        let ParkedSummary { rejected, waiting, .. } = self.summary(selection).await?;
        let events = self.events(selection, limit).await?.into_iter().map(|(_, event)| event);
        Ok(ParkedList { events: events.collect(), rejected, waiting })
    }

    /// The oldest `limit` of the selected events, with their payloads.
    pub(crate) async fn show(
        &self,
        selection: &Selection,
        limit: u32,
    ) -> Result<Vec<ParkedRecord>> {
        let mut shown = Vec::new();
        for (n, event) in self.events(selection, limit).await? {
            let sql = format!("SELECT n, {RECORD_COLUMNS} FROM {} WHERE n = {n}", self.table);
            if let Some(row) = self.db.query_optional(self.db.reading_bytes(&sql)).await? {
                let record = record_json::to_value(&self.read_record(&row)?.1);
                shown.push(ParkedRecord { event, record });
            }
        }
        Ok(shown)
    }

    /// Returns how many rejected events will be tried again. Each keeps its place in its key.
    pub(crate) async fn retry(&self, selection: &Selection) -> Result<u64> {
        let (Self { table, route, .. }, chosen) = (self, self.condition_sql(selection));
        let sql = format!(
            "UPDATE {table} SET reason = NULL WHERE route = {route} AND ({chosen}) AND reason IS NOT NULL"
        );
        self.db.execute(sql).await
    }

    /// Gives events up for good, and returns how many. Those that only wait are released instead,
    /// unless they are selected by id or `with_waiting` is set.
    pub(crate) async fn give_up(&self, selection: &Selection, with_waiting: bool) -> Result<u64> {
        let (table, mut selected) = (&self.table, self.selected_sql(selection));
        if !with_waiting && !matches!(selection, Selection::Ids(_)) {
            selected += " AND reason IS NOT NULL";
        }
        // Newest first, or the leader could release an event between two batches.
        let numbers: Vec<i64> =
            self.db.values(format!("SELECT n {selected} ORDER BY n DESC")).await?;
        for batch in numbers.chunks(DROP_BATCH_ROWS).map(list_sql).collect::<Vec<_>>() {
            self.settle_rows(&batch).await?;
            let script = format!(
                "INSERT INTO {} (route, event_id) SELECT route, event_id FROM {table}
                 WHERE n IN ({batch}) AND event_id IS NOT NULL;
                 DELETE FROM {table} WHERE n IN ({batch});",
                self.tables.quoted(DROPPED),
            );
            self.db.execute_atomically(script).await?;
        }
        Ok(numbers.len() as u64)
    }

    /// The keys of the other routes that have parked events here.
    pub(crate) async fn other_keys(&self) -> Result<Vec<String>> {
        if !self.exists() {
            return Ok(Vec::new());
        }
        let Self { table, route, tables, .. } = self;
        let sql =
            format!("SELECT DISTINCT route FROM {table} WHERE route <> {route} ORDER BY route");
        let keys: Vec<String> = self.db.values(sql).await?;
        Ok(keys.iter().filter_map(|key| tables.unqualified(key)).map(str::to_owned).collect())
    }

    /// Adds what is parked to what a search has `found` in the route's own table, and corrects that.
    pub(crate) async fn complete_search(
        &self,
        text: &str,
        found: &mut Vec<SearchHit>,
    ) -> Result<()> {
        let table = self.db.describe(&self.tables.location.table(PARKED)).await?;
        let Some((table, id)) = table.as_ref().and_then(|t| Some((t, t.column("event_id")?)))
        else {
            return Ok(());
        };
        // The row of a dropped event looks sent.
        let ids = list_sql(found.iter().flat_map(|hit| &hit.id).map(|id| self.db.literal(id)));
        let (dropped, route) = (self.tables.quoted(DROPPED), &self.route);
        let sql =
            format!("SELECT event_id FROM {dropped} WHERE route = {route} AND event_id IN ({ids})");
        for id in self.db.values::<String>(sql).await? {
            let hits = found.iter_mut().filter(|hit| hit.id.as_ref() == Some(&id));
            hits.for_each(|hit| hit.state = EventState::Dropped);
        }
        let parked = EventTable {
            table,
            id,
            key: table.column("record_key"),
            event_type: None,
            payload_bytes: table.column("record_value"),
            payload: None,
            reason: table.column("reason"),
            time: table.column("parked_at"),
            order: table.column("n"),
            is_own: format!("route = {route}"),
            states: ("reason IS NOT NULL".to_owned(), EventState::Parked, EventState::Held),
        };
        let mut rowless = Vec::new();
        for parked in parked.find(&self.db, text).await? {
            match found.iter_mut().find(|hit| hit.id == parked.id) {
                Some(hit) => (hit.state, hit.reason) = (parked.state, parked.reason),
                None => rowless.push(parked),
            }
        }
        // What still waits is newer than what is parked, and what got through is older.
        let place = found.iter().take_while(|hit| hit.state == EventState::Waiting).count();
        found.splice(place..place, rowless);
        Ok(())
    }

    fn condition_sql(&self, selection: &Selection) -> String {
        let has_id = |id: &String| {
            let number = id.strip_prefix(NO_ID).and_then(|n| n.parse::<i64>().ok());
            let by_number = number.map(|n| format!(" OR event_id IS NULL AND n = {n}"));
            format!(" OR event_id = {}{}", self.db.literal(id), by_number.unwrap_or_default())
        };
        match selection {
            Selection::Ids(ids) => format!("1 = 0{}", ids.iter().map(has_id).collect::<String>()),
            Selection::Key(key) => {
                format!("record_key = {}", self.db.bytes_literal(Some(key.as_bytes())))
            }
            Selection::All => "1 = 1".to_owned(),
        }
    }

    fn selected_sql(&self, selection: &Selection) -> String {
        format!("{} AND ({})", self.own_sql(), self.condition_sql(selection))
    }

    async fn events(&self, selection: &Selection, limit: u32) -> Result<Vec<(i64, ParkedEvent)>> {
        if !self.exists() {
            return Ok(Vec::new());
        }
        let sql = self.db.reading_bytes(&format!(
            "SELECT n, event_id, topic, record_key, reason, {} AS since, length(record_value) AS size, outbox_row
             {} ORDER BY n LIMIT {limit}",
            self.tables.sql().rfc_3339("parked_at"),
            self.selected_sql(selection),
        ));
        let event = |row: &Fields| {
            let (n, key) = (row.get("n")?, row.binary("record_key", self.db.dialect())?);
            let event = ParkedEvent {
                id: row.optional("event_id")?.unwrap_or_else(|| format!("{NO_ID}{n}")),
                topic: row.get("topic")?,
                key: key.map(|key| String::from_utf8_lossy(&key).into_owned()),
                reason: row.optional("reason")?,
                parked_at: row.get("since")?,
                size_bytes: row.optional("size")?,
                is_by_reference: row.optional_text("outbox_row")?.is_some(),
            };
            Ok((n, event))
        };
        self.db.query(sql).await?.iter().map(event).collect()
    }
}
