//! Completing a stored record from its row in the source.

use postroom_model::Record;

use super::ParkedTable;
use crate::base::{event_id, replacement};
use crate::pipeline::ParkedId;
use crate::sql::Fields;
use crate::store::schema::PARKED;
use crate::{Error, Result};

impl ParkedTable {
    fn reason_sql(&self, place: ParkedId, reason: Option<&str>) -> String {
        let reason = self.db.lenient_literal(reason);
        self.update_sql(place, &format!("reason = {reason}, deferred_by = NULL"))
    }

    /// An event that had no id, no topic or an unreadable character is read again, since its row is
    /// where those are put right.
    pub(super) async fn complete_from_row(
        &self,
        row: &Fields,
    ) -> Result<Option<(ParkedId, Record)>> {
        let (place, record) = self.read_record(row)?;
        let (had_id, handle) = (event_id::of(&record), row.optional_text("source_row")?);
        let is_whole = had_id.is_some() && !record.topic.is_empty() && !replacement::is_in(&record);
        let Some((rows, handle)) = self.rows.as_ref().zip(handle).filter(|_| !is_whole) else {
            return Ok(Some((place, record)));
        };
        let is_same = |now: &Record| match &had_id {
            Some(_) => event_id::of(now) == had_id,
            None => (&now.key, &now.value) == (&record.key, &record.value),
        };
        let reason = match rows.load(handle).await?.filter(|entry| is_same(&entry.record)) {
            Some(entry) if entry.refusal.is_none() => {
                let (db, now) = (&self.db, &entry.record);
                let changes = format!(
                    "event_id = {}, topic = {}, headers = {}",
                    db.optional_literal(event_id::of(now).as_deref()),
                    db.literal(&now.topic),
                    self.headers_literal(now),
                );
                db.execute(self.update_sql(place, &changes)).await?;
                return Ok(Some((place, entry.record)));
            }
            Some(entry) => entry.refusal,
            None if had_id.is_none() => Some("it has no id, and its row is gone".to_owned()),
            None => return Ok(Some((place, record))),
        };
        self.db.execute(self.reason_sql(place, reason.as_deref())).await.map(|_| None)
    }

    /// Makes an ordinary parked record of one whose row can be loaded whole by now.
    pub(super) async fn load_payload(&self, row: &Fields, handle: &str) -> Result<()> {
        let (place, record) = self.read_record(row)?;
        let Some(rows) = &self.rows else {
            let problem = format!("row {} of {PARKED} is another kind of route's", place.0);
            return Err(Error::failed(problem));
        };
        let entry = rows.load(handle).await?;
        // A key that was too large was left out.
        let is_same = |now: &Record| {
            event_id::of(now) == event_id::of(&record)
                && (now.key == record.key || record.key.is_none())
        };
        let sql = match entry.filter(|entry| is_same(&entry.record)) {
            None => self.reason_sql(place, Some("its row is no longer in the outbox")),
            Some(entry) if entry.is_by_reference() => {
                self.reason_sql(place, entry.refusal.as_deref())
            }
            Some(entry) => {
                let (db, now) = (&self.db, &entry.record);
                let changes = format!(
                    "record_key = {}, record_value = {}, headers = {}, outbox_row = NULL",
                    db.bytes_literal(now.key.as_deref()),
                    db.bytes_literal(now.value.as_deref()),
                    self.headers_literal(now),
                );
                self.update_sql(place, &changes)
            }
        };
        self.db.execute(sql).await.map(drop)
    }
}
