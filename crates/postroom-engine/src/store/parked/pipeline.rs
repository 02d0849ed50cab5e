//! Parking records, and taking them up again.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use async_trait::async_trait;
use postroom_model::Record;

use super::links::NO_ROW;
use super::{ParkedTable, RowLink, hash, key_hash, list_sql};
use crate::base::event_id;
use crate::base::record_json::{headers_from_json, headers_to_json};
use crate::pipeline::{
    BATCH_BYTES, Fingerprint, MAX_UNSETTLED_RECORDS, OrderKey, ParkedId, ParkedStore, Parking,
    RowRef,
};
use crate::sql::Fields;
use crate::store::schema::PARKED;
use crate::{Error, Result};

const RELEASE_BATCH_RECORDS: usize = 500;
pub(super) const RECORD_COLUMNS: &str =
    "topic, record_key, record_value, headers, record_partition";

impl ParkedTable {
    /// `link` is to the record's row, if it has one.
    fn insert_sql(&self, parking: &Parking, link: Option<&RowLink>) -> String {
        let (Parking { record, reason, row, .. }, Self { db, table, .. }) = (parking, self);
        let id = event_id::of(record);
        let (handle, row_id) =
            (link.map(|link| link.handle.as_str()), link.and_then(|link| link.row_id.as_deref()));
        let holder = handle.filter(|_| row.as_ref().is_some_and(|row| row.holds_payload));
        // After a crash the source repeats what was parked but not settled. Only an id tells such a
        // repeat from a second record that is just like the first. A payload that wasn't loaded is
        // no part of the fingerprint, so its row stands for it.
        let may_reuse_ids = self.rows.as_ref().is_some_and(|rows| rows.may_reuse_ids());
        let record_hash = id.as_ref().filter(|_| !may_reuse_ids).map(|_| {
            let owner =
                hash([self.stored_key.as_str()].into_iter().chain(holder).map(str::as_bytes));
            format!("{:032x}/{owner}", Fingerprint::of(record).0)
        });
        let blocked_key = OrderKey::of(record).filter(|_| !self.lets_keys_pass || reason.is_none());
        let [record_hash, handle, row_id] =
            [record_hash.as_deref(), handle, row_id.or(Some(NO_ROW))]
                .map(|text| db.optional_literal(text));
        let values = [
            self.route.clone(),
            db.optional_literal(id.as_deref()),
            db.optional_literal(reason.as_deref()),
            db.literal(&record.topic),
            db.bytes_literal(record.key.as_deref()),
            db.bytes_literal(record.value.as_deref()),
            db.literal(&headers_to_json(&record.headers).to_string()),
            record.partition.map_or("NULL".to_owned(), |partition| partition.to_string()),
            db.optional_literal(holder),
            db.optional_literal(blocked_key.map(|key| key_hash(&key)).as_deref()),
        ];
        let mut sql = format!(
            "INSERT INTO {table} (route, event_id, reason, {RECORD_COLUMNS}, outbox_row, key_hash, \
             record_hash, source_row, source_row_id) VALUES ({}, {record_hash}, {handle}, {row_id}) {};",
            values.join(", "),
            db.syntax().unless_present("record_hash")
        );
        // A row that was edited is read again, and its payload must not be settled away.
        if holder.is_some() {
            sql += &format!(
                "UPDATE {table} SET source_row = {handle}, source_row_id = {row_id} WHERE record_hash = {record_hash};"
            );
        }
        sql
    }

    pub(super) fn update_sql(&self, ParkedId(n): ParkedId, assignments: &str) -> String {
        format!("UPDATE {} SET {assignments} WHERE n = {n};", self.table)
    }

    fn reason_sql(&self, place: ParkedId, reason: Option<&str>) -> String {
        self.update_sql(place, &format!("reason = {}", self.db.optional_literal(reason)))
    }

    pub(super) fn read_record(&self, row: &Fields) -> Result<(ParkedId, Record)> {
        let n = row.get("n")?;
        let headers = headers_from_json(row.text("headers")?).ok_or_else(|| {
            Error::failed(format!("the headers of row {n} in {PARKED} are malformed"))
                .with_fix(r#"write them as [["name", "value"], …]"#)
        })?;
        let record = Record {
            topic: row.text("topic")?.into(),
            key: row.binary("record_key", self.db.dialect())?,
            value: row.binary("record_value", self.db.dialect())?,
            headers,
            partition: row.optional("record_partition")?,
            timestamp_ms: None,
        };
        Ok((ParkedId(n), record))
    }

    async fn link_rows(&self, records: &[Parking]) -> Result<HashMap<RowRef, RowLink>> {
        let rows = records.iter().filter_map(|parking| Some(&parking.row.as_ref()?.row));
        match (&self.rows, Vec::from_iter(rows)) {
            (Some(source), rows) if !rows.is_empty() => source.link(&rows).await,
            _ => Ok(HashMap::new()),
        }
    }

    /// An event that had no id or no topic is read again, since its row is where those are given.
    async fn complete_from_row(&self, row: &Fields) -> Result<Option<(ParkedId, Record)>> {
        let (place, record) = self.read_record(row)?;
        let (had_id, handle) = (event_id::of(&record), row.optional_text("source_row")?);
        let is_whole = had_id.is_some() && !record.topic.is_empty();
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
                    db.literal(&headers_to_json(&now.headers).to_string()),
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

    /// Makes an ordinary parked record of one whose payload can be loaded by now.
    async fn load_payload(&self, row: &Fields, handle: &str) -> Result<()> {
        let (place, record) = self.read_record(row)?;
        let Some(rows) = &self.rows else {
            let problem = format!("row {} of {PARKED} is another kind of route's", place.0);
            return Err(Error::failed(problem));
        };
        let entry = rows.load(handle).await?;
        let is_same =
            |now: &Record| event_id::of(now) == event_id::of(&record) && now.key == record.key;
        let sql = match entry.filter(|entry| is_same(&entry.record)) {
            None => self.reason_sql(place, Some("its row is no longer in the outbox")),
            Some(entry) if entry.is_by_reference() => {
                self.reason_sql(place, entry.refusal.as_deref())
            }
            Some(entry) => {
                let value = self.db.bytes_literal(entry.record.value.as_deref());
                self.update_sql(place, &format!("record_value = {value}, outbox_row = NULL"))
            }
        };
        self.db.execute(sql).await.map(drop)
    }

    async fn free_rows(&self) -> Result<Vec<Fields>> {
        let Self { table, route, .. } = self;
        let sql = self.db.reading_bytes(&format!(
            "WITH held AS {} (
                 SELECT key_hash, min(n) AS n FROM {table}
                 WHERE route = {route} AND reason IS NOT NULL GROUP BY key_hash)
             SELECT p.n AS n, {RECORD_COLUMNS}, outbox_row, source_row
             FROM {table} p LEFT JOIN held ON held.key_hash = p.key_hash
             WHERE route = {route} AND reason IS NULL AND (held.n IS NULL OR p.n < held.n)
             ORDER BY p.n LIMIT {RELEASE_BATCH_RECORDS}",
            self.tables.sql().materialized()
        ));
        let (mut rows, mut size_bytes) = (Vec::new(), 0);
        let mut take = |row: Fields| {
            size_bytes += row.size_bytes();
            rows.push(row);
            if size_bytes < BATCH_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        self.db.scan(sql, &mut take).await?;
        Ok(rows)
    }

    fn report(&self, records: &[Parking]) {
        let mut rejected = records.iter().filter_map(|p| Some((&p.record, p.reason.as_ref()?)));
        let Some((record, reason)) = rejected.next() else { return };
        let id = event_id::of(record).unwrap_or_default();
        let others = match rejected.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let waiting =
            if self.lets_keys_pass { "" } else { ", where later events of the key will wait" };
        tracing::warn!("parked event {id:.80}{others} in {PARKED}{waiting}: {reason}");
    }
}

/// A row that was inserted and deleted in one transaction can't be referred to.
fn payload_has_no_row(parking: &Parking) -> Error {
    let id = event_id::of(&parking.record).unwrap_or_default();
    let reason = parking.reason.as_deref().unwrap_or("its payload is too large");
    Error::failed(format!("event {id:.80} has no row in the table to be parked by, and {reason}"))
        .with_fix("raise --max-event-size; the event is still in the slot")
}

#[async_trait]
impl ParkedStore for ParkedTable {
    async fn blocked_keys(&self) -> Result<Vec<OrderKey>> {
        let sql = format!(
            "SELECT DISTINCT topic, record_key {} AND key_hash IS NOT NULL",
            self.own_sql()
        );
        let mut keys = Vec::new();
        for row in self.db.query(self.db.reading_bytes(&sql)).await? {
            let (topic, key) = (row.text("topic")?, row.binary("record_key", self.db.dialect())?);
            keys.extend(key.map(|key| OrderKey { topic: topic.into(), key }));
        }
        Ok(keys)
    }

    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        let sql = format!(
            "SELECT record_hash {} AND record_hash IS NOT NULL ORDER BY n DESC LIMIT {MAX_UNSETTLED_RECORDS}",
            self.own_sql()
        );
        let number = |hash: &String| u128::from_str_radix(hash.split_once('/')?.0, 16).ok();
        Ok(self.db.values(sql).await?.iter().filter_map(number).map(Fingerprint).collect())
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        let (links, mut script) = (self.link_rows(&records).await?, String::new());
        for (parking, left) in records.iter().zip((0..records.len()).rev()) {
            let link = parking.row.as_ref().and_then(|row| links.get(&row.row));
            if link.is_none() && parking.row.as_ref().is_some_and(|row| row.holds_payload) {
                return Err(payload_has_no_row(parking));
            }
            script += &match parking.place {
                Some(place) => self.reason_sql(place, parking.reason.as_deref()),
                None => self.insert_sql(parking, link),
            };
            if script.len() >= BATCH_BYTES || left == 0 {
                let stored = self.tables.park_durably(std::mem::take(&mut script)).await;
                stored.map_err(|error| error.context("cannot park an event"))?;
            }
        }
        self.report(&records);
        Ok(())
    }

    async fn free_records(&self) -> Result<Vec<(ParkedId, Record)>> {
        if let Some(rows) = self.rows.as_ref().filter(|rows| rows.may_be_linked())
            && self.is_empty().await?
        {
            rows.note_none_linked();
        }
        'look: loop {
            let rows = self.free_rows().await?;
            for row in &rows {
                if let Some(handle) = row.optional_text("outbox_row")? {
                    self.load_payload(row, handle).await?;
                    continue 'look;
                }
            }
            let mut records = Vec::new();
            for row in &rows {
                let Some(record) = self.complete_from_row(row).await? else { continue 'look };
                records.push(record);
            }
            return Ok(records);
        }
    }

    async fn remove(&self, delivered: Vec<ParkedId>, keys: Vec<OrderKey>) -> Result<Vec<OrderKey>> {
        let numbers = list_sql(delivered.iter().map(|ParkedId(n)| n));
        self.settle_rows(&numbers).await?;
        let sql = format!(
            "DELETE FROM {} WHERE n IN ({numbers}); SELECT DISTINCT key_hash {} AND key_hash IN ({})",
            self.table,
            self.own_sql(),
            list_sql(keys.iter().map(|key| format!("'{}'", key_hash(key)))),
        );
        let left: HashSet<String> = self.db.values(sql).await?.into_iter().collect();
        Ok(keys.into_iter().filter(|key| left.contains(&key_hash(key))).collect())
    }
}
