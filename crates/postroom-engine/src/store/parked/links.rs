//! Which rows of a source belong to events that are parked, or were dropped.

use std::collections::{HashMap, HashSet};

use super::{ParkedTable, RowLink};
use crate::Result;
use crate::pipeline::ParkedId;
use crate::sql::{Column, Database, Fields, Kind};
use crate::store::StateTables;
use crate::store::schema::{DROPPED, PARKED};

/// The `source_row_id` of an event whose row was looked for, and is gone.
pub(super) const NO_ROW: &str = "none";

/// A parked event for whose row nobody has looked.
pub(crate) struct Unlinked {
    pub(crate) place: ParkedId,
    pub(crate) event_id: Option<String>,
    /// The row that holds its payload.
    pub(crate) handle: Option<String>,
}

/// The events that no sink has taken, though their rows may look sent.
///
/// An event is parked before its batch is settled. So this, read after some settled rows were listed,
/// has each of them that hasn't been delivered.
#[derive(Default)]
pub(crate) struct Undelivered {
    /// With the time after which a row with that id is another event.
    event_ids: HashMap<String, f64>,
    rows: HashSet<String>,
}

impl Undelivered {
    async fn read(tables: &StateTables, sql: String) -> Result<Self> {
        let mut all = Self::default();
        for row in tables.db.query(sql).await? {
            if let Some(id) = row.optional("event_id")? {
                let (until, latest) =
                    (row.optional("until_seconds")?, all.event_ids.entry(id).or_default());
                *latest = latest.max(until.unwrap_or(f64::INFINITY));
            }
            all.rows.extend(row.optional("outbox_row")?);
        }
        Ok(all)
    }

    pub(crate) fn has(&self, handle: &str, event_id: Option<&str>) -> bool {
        self.has_row_written(handle, event_id, 0.0)
    }

    /// `written` is in seconds since 1970.
    pub(crate) fn has_row_written(
        &self,
        handle: &str,
        event_id: Option<&str>,
        written: f64,
    ) -> bool {
        let until = event_id.and_then(|id| self.event_ids.get(id));
        self.rows.contains(handle) || until.is_some_and(|until| written <= *until)
    }
}

impl StateTables {
    /// What any route of this table has parked.
    pub(crate) async fn parked_from(&self, table: &str) -> Result<Undelivered> {
        let keys = self.readers_of(table).await?;
        let keys = super::list_sql(keys.iter().map(|record| self.key_sql(&record.key)));
        let parked = self.quoted(PARKED);
        let sql = format!(
            "SELECT event_id, outbox_row, NULL AS until_seconds FROM {parked} WHERE route IN ({keys})"
        );
        Undelivered::read(self, sql).await
    }

    /// The ids of all parked events, for an `IN (…)` on the route's own table in `db`.
    pub(crate) async fn parked_ids_sql(&self, db: &Database) -> Result<String> {
        let sql =
            format!("SELECT event_id FROM {} WHERE event_id IS NOT NULL", self.quoted(PARKED));
        if self.are_with_own_table() {
            return Ok(sql);
        }
        Ok(super::list_sql(self.db.values::<String>(sql).await?.iter().map(|id| db.literal(id))))
    }
}

impl ParkedTable {
    /// In one statement, since dropping moves an event from the one table to the other.
    pub(crate) async fn parked_or_dropped(&self) -> Result<Undelivered> {
        let dropped_at =
            Column { name: "dropped_at".to_owned(), kind: Kind::Time, ..Column::default() };
        let sql = format!(
            "SELECT event_id, outbox_row, NULL AS until_seconds {}
             UNION ALL SELECT event_id, NULL, {} FROM {} WHERE route = {}",
            self.own_sql(),
            self.db.syntax().seconds_of(&dropped_at).as_deref().unwrap_or("NULL"),
            self.tables.quoted(DROPPED),
            self.route
        );
        Undelivered::read(&self.tables, sql).await
    }

    /// The condition for a row of the route's own table being linked, given expressions for its handle
    /// and for the ids that its [`RowLink`] may have. `None` if a statement on that table can't tell, and needs [`Self::links`].
    pub(crate) fn is_linked_sql(&self, handle: &str, row_ids: &[String]) -> Option<String> {
        self.can_be_joined().then(|| {
            format!(
                // The CASE keeps a planner from the index that begins with the route.
                "(SELECT 1 FROM {} WHERE source_row = {handle} AND CASE WHEN route = {} THEN 1 END = 1
                  AND source_row_id IN ({}) LIMIT 1) IS NOT NULL",
                self.table,
                self.route,
                row_ids.join(", ")
            )
        })
    }

    pub(crate) fn can_be_joined(&self) -> bool {
        self.tables.are_with_own_table() && self.tables.has_part(PARKED, "source_row_id")
    }

    pub(crate) async fn links(&self) -> Result<Vec<RowLink>> {
        if self.exists() { self.links_where("1 = 1").await } else { Ok(Vec::new()) }
    }

    pub(crate) async fn links_among(&self, handles: &[impl AsRef<str>]) -> Result<Vec<RowLink>> {
        let handles =
            super::list_sql(handles.iter().map(|handle| self.db.literal(handle.as_ref())));
        self.links_where(&format!("source_row IN ({handles})")).await
    }

    async fn links_where(&self, condition: &str) -> Result<Vec<RowLink>> {
        let [handle, row_id] =
            ["source_row", "source_row_id"].map(|name| self.tables.column_or_null(PARKED, name));
        let sql =
            format!("SELECT {handle}, {row_id}, outbox_row {} AND {condition}", self.own_sql());
        let mut links = Vec::new();
        for row in self.db.query(sql).await? {
            let link = match row.optional("source_row")? {
                Some(handle) => Some(RowLink { handle, row_id: row.optional("source_row_id")? }),
                None => row.optional("outbox_row")?.map(|handle| RowLink { handle, row_id: None }),
            };
            links.extend(link);
        }
        Ok(links)
    }

    /// Settles the rows of the parked events with these numbers.
    pub(super) async fn settle_rows(&self, numbers: &str) -> Result<()> {
        let Some(rows) = &self.rows else { return Ok(()) };
        rows.settle(self.links_where(&format!("n IN ({numbers})")).await?).await
    }

    pub(crate) async fn unlinked(&self, limit: usize) -> Result<Vec<Unlinked>> {
        let sql = format!(
            "SELECT n, event_id, outbox_row {} AND source_row IS NULL AND source_row_id IS NULL LIMIT {limit}",
            self.own_sql()
        );
        let read = |row: &Fields| {
            let (event_id, handle) = (row.optional("event_id")?, row.optional("outbox_row")?);
            Ok(Unlinked { place: ParkedId(row.get("n")?), event_id, handle })
        };
        self.db.query(sql).await?.iter().map(read).collect()
    }

    /// Records the row that was found for an [`Unlinked`] event, or that none was.
    pub(crate) fn link_sql(&self, place: ParkedId, link: Option<&RowLink>) -> String {
        let handle = self.db.optional_literal(link.map(|link| link.handle.as_str()));
        let row_id =
            self.db.literal(link.and_then(|link| link.row_id.as_deref()).unwrap_or(NO_ROW));
        self.update_sql(place, &format!("source_row = {handle}, source_row_id = {row_id}"))
    }
}
