//! Deferred events as people see them, and asking for one to be parked.
//!
//! Parking is only asked for here. The relay does it, since only it knows whether the event is with
//! the sink, and which events go before it.

use super::{ParkedTable, TOPIC_CHAIN};
use crate::Result;
use crate::base::{MAX_NAME_CHARS, MAX_STUCK_EVENTS, StuckEvent};
use crate::sql::{Column, Fields, Kind};
use crate::store::schema::{PARKED, REQUESTS};

/// An event that has been deferred for less than this, and hasn't failed, isn't worth naming.
const SLOW_SECONDS: u32 = 5;
const WITH_TOPIC: &str = "its whole topic is set aside, since others of its events have failed";

/// The events that the relay has set aside, and tries again by itself.
#[derive(Default)]
pub(crate) struct Deferred {
    pub(crate) count: u64,
    pub(crate) oldest_age_seconds: Option<f64>,
}

impl ParkedTable {
    /// The condition for an event that is parked or waits behind one that is, and so isn't deferred.
    pub(super) fn is_parked_sql(&self) -> String {
        if !self.tables.has_part(PARKED, "deferred_by") {
            return "1 = 1".to_owned();
        }
        format!(
            "(deferred_by IS NULL OR key_hash IS NOT NULL AND key_hash IN (
                 SELECT key_hash {} AND reason IS NOT NULL AND key_hash NOT LIKE '{TOPIC_CHAIN}%'))",
            self.own_sql()
        )
    }

    /// It reads no deferred event, since none has a reason.
    pub(crate) async fn has_parked(&self) -> Result<bool> {
        if !self.tables.has_part(PARKED, "deferred_by") {
            return Ok(!self.is_empty().await?);
        }
        let (by_index, own) = (self.tables.sql().in_index_order(), self.own_sql());
        self.db.has_rows(format!("{by_index}SELECT 1 {own} AND deferred_by IS NULL LIMIT 1")).await
    }

    pub(crate) async fn has_more_than(&self, count: usize) -> Result<bool> {
        let (by_index, own) = (self.tables.sql().in_index_order(), self.own_sql());
        self.db.has_rows(format!("{by_index}SELECT 1 {own} LIMIT 1 OFFSET {count}")).await
    }

    fn age_sql(&self) -> (String, String) {
        let (syntax, name) = (self.db.syntax(), "parked_at".to_owned());
        let stored = syntax.age_seconds(&Column { name, kind: Kind::Time, ..Column::default() });
        let stored = stored.unwrap_or("0".to_owned());
        let written = format!("({} - record_timestamp_ms) / 1000.0", self.tables.sql().now_ms());
        (format!("CASE WHEN {written} > {stored} THEN {written} ELSE {stored} END"), stored)
    }

    /// The oldest of the deferred events that nothing holds back.
    async fn deferred_heads(&self) -> Result<Vec<Fields>> {
        if !self.tables.has_part(PARKED, "deferred_by") {
            return Ok(Vec::new());
        }
        let ((age, stored_age), by_index) = (self.age_sql(), self.tables.sql().in_index_order());
        let columns =
            format!("n, event_id, topic, record_key, key_hash, answer, fix, {age} AS age");
        let is_deferred = "deferred_by IS NOT NULL AND reason IS NULL";
        let sql = format!(
            "SELECT {columns}, answer IS NOT NULL OR {stored_age} >= {SLOW_SECONDS} AS is_stuck {} WHERE {is_deferred}
             UNION ALL SELECT {columns}, answer IS NOT NULL {} AND key_hash IS NULL AND {is_deferred}
             ORDER BY n LIMIT {MAX_STUCK_EVENTS}",
            self.heads_sql(),
            self.own_by_key_sql(),
        );
        self.db.query(self.db.reading_bytes(&format!("{by_index}{sql}"))).await
    }

    pub(crate) async fn deferred(&self) -> Result<Deferred> {
        let Some(oldest) = self.deferred_heads().await?.into_iter().next() else {
            return Ok(Deferred::default());
        };
        let is_parked = if self.has_parked().await? { &self.is_parked_sql() } else { "1 = 0" };
        let sql = format!("SELECT count(*) {} AND NOT ({is_parked})", self.own_sql());
        Ok(Deferred {
            count: self.db.value(sql).await?,
            oldest_age_seconds: oldest.optional("age")?,
        })
    }

    /// The oldest ones, be they deferred or in a running relay's memory.
    pub(crate) async fn stuck_events(&self) -> Result<Vec<StuckEvent>> {
        let mut events = Vec::new();
        for row in self.deferred_heads().await? {
            if row.is_true("is_stuck")? {
                events.push(self.read_stuck(&row).await?);
            }
        }
        // A relay says what it has in memory only once a second.
        let mut in_memory = self.tables.leases(&self.key).stuck().await?;
        in_memory
            .retain(|one| events.iter().all(|other| other.id != one.id || other.key != one.key));
        events.extend(in_memory);
        events.sort_by(|one, other| other.age_seconds.total_cmp(&one.age_seconds));
        events.truncate(MAX_STUCK_EVENTS);
        Ok(events)
    }

    async fn read_stuck(&self, row: &Fields) -> Result<StuckEvent> {
        let chain = self.db.optional_literal(row.optional_text("key_hash")?);
        let length: u64 = self
            .db
            .value(format!("SELECT count(*) {} AND key_hash = {chain}", self.own_sql()))
            .await?;
        let key = row.binary("record_key", self.db.dialect())?;
        let is_of_topic =
            row.optional_text("key_hash")?.is_some_and(|it| it.starts_with(TOPIC_CHAIN));
        Ok(StuckEvent {
            id: row.optional("event_id")?,
            topic: row.get("topic")?,
            key: key.map(|key| format!("{:.MAX_NAME_CHARS$}", String::from_utf8_lossy(&key))),
            age_seconds: row.get("age")?,
            answer: row.optional("answer")?.or(is_of_topic.then(|| WITH_TOPIC.to_owned())),
            fix: row.optional("fix")?,
            waiting: length.saturating_sub(1),
        })
    }

    /// `Some(true)` if an event of this id has a reason, and `Some(false)` if one is stored with none.
    pub(crate) async fn has_reason(&self, id: &str) -> Result<Option<bool>> {
        let sql = format!(
            "SELECT count(*) AS stored_events, count(reason) AS rejected {} AND event_id = {}",
            self.own_sql(),
            self.db.literal(id)
        );
        let row = self.db.query_one(sql).await?;
        let rejected: u64 = row.get("rejected")?;
        Ok((row.get::<u64>("stored_events")? > 0).then_some(rejected > 0))
    }

    pub(crate) async fn request_parking(&self, id: &str) -> Result<()> {
        let (requests, literal) = (self.tables.quoted(REQUESTS), self.db.literal(id));
        let insert =
            format!("INSERT INTO {requests} (route, event_id) VALUES ({}, {literal});", self.route);
        self.db.execute_atomically(self.withdraw_request_sql(id) + &insert).await
    }

    /// The relay removes a request as it parks the event.
    pub(crate) async fn is_requested(&self, id: &str) -> Result<bool> {
        self.db.has_rows(format!("SELECT 1 {}", self.request_sql(id))).await
    }

    pub(crate) async fn withdraw_request(&self, id: &str) -> Result<()> {
        self.db.execute(self.withdraw_request_sql(id)).await.map(drop)
    }

    pub(super) fn withdraw_request_sql(&self, id: &str) -> String {
        format!("DELETE {};", self.request_sql(id))
    }

    fn request_sql(&self, id: &str) -> String {
        let (requests, id) = (self.tables.quoted(REQUESTS), self.db.literal(id));
        format!("FROM {requests} WHERE route = {} AND event_id = {id}", self.route)
    }
}
