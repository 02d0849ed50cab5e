//! The parking lot, as a table.
//!
//! A row holds the whole record, so it can be sent whatever has become of the outbox's row. Only a
//! payload that is too large to load is left where it is: its row stays unsent, and `outbox_row`
//! names it. Keys are matched by a hash, because an index can't hold a key of any length.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use async_trait::async_trait;
use postroom::{Dialect, TableName};
use postroom_model::Record;
use sha2::{Digest, Sha256};

use super::PARKED;
use crate::config::{OnReject, OnSent, Route};
use crate::db::{Database, Fields, unless_present};
use crate::outbox::{Handle, Outbox};
use crate::pipeline::{
    BATCH_BYTES, Fingerprint, MAX_UNSETTLED_RECORDS, OrderKey, ParkedId, Parking, ParkingLot,
};
use crate::record_json::{headers_from_json, headers_to_json};
use crate::{Error, Result, event_id};

const RELEASE_BATCH_RECORDS: usize = 500;

pub(crate) struct ParkedTable {
    db: Database,
    table: String,
    /// As a literal, and as a hash.
    route: String,
    route_hash: String,
    lets_keys_pass: bool,
    outbox: Option<(Arc<Outbox>, OnSent)>,
}

impl ParkedTable {
    pub(crate) fn new(db: &Database, beside: &TableName, route: &Route) -> Self {
        Self {
            db: db.clone(),
            table: beside.sibling(PARKED).quoted(db.dialect()),
            route: db.literal(&route.state_key()),
            route_hash: hash([route.state_key().as_bytes()]),
            lets_keys_pass: route.on_reject == OnReject::Pass,
            outbox: None,
        }
    }

    pub(crate) fn of_outbox(self, outbox: Arc<Outbox>, on_sent: OnSent) -> Self {
        Self { outbox: Some((outbox, on_sent)), ..self }
    }

    pub(crate) async fn count(&self) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM {} WHERE route = {}", self.table, self.route);
        self.db.query_one(sql).await?.parse(0)
    }

    /// The outbox's rows that are unsent only because they hold a parked payload.
    pub(crate) async fn rows_held(&self) -> Result<HashSet<Handle>> {
        let Self { table, route, .. } = self;
        let sql = format!(
            "SELECT outbox_row FROM {table} WHERE route = {route} AND outbox_row IS NOT NULL"
        );
        Ok(self.db.query(sql).await?.iter().map(|row| row.text(0).to_owned()).collect())
    }

    pub(crate) async fn record(&self, n: i64) -> Result<Option<Record>> {
        let sql = self.db.reading_bytes(&format!(
            "SELECT n, topic, record_key, record_value, headers, record_partition FROM {} WHERE n = {n}",
            self.table
        ));
        let row = self.db.query_optional(sql).await?;
        row.map(|row| Ok(self.read_record(&row)?.1)).transpose()
    }

    fn insert_sql(&self, Parking { record, reason, row, .. }: &Parking) -> String {
        let db = &self.db;
        let headers = headers_to_json(&record.headers).to_string();
        let id = event_id::of(record);
        // After a crash the source repeats what was parked but not settled. Only an id tells such a
        // repeat from a second record that is just like the first.
        let may_reuse_ids = self.outbox.as_ref().is_some_and(|(outbox, _)| outbox.may_reuse_ids());
        let record_hash = id
            .as_ref()
            .filter(|_| !may_reuse_ids)
            .map(|_| format!("{:032x}/{}", Fingerprint::of(record).0, self.route_hash));
        let blocked_key = OrderKey::of(record).filter(|_| !self.lets_keys_pass || reason.is_none());
        let values = [
            self.route.clone(),
            db.optional_literal(id.as_deref()),
            db.optional_literal(reason.as_deref()),
            db.literal(&record.topic),
            db.bytes_literal(record.key.as_deref()),
            db.bytes_literal(record.value.as_deref()),
            record.partition.map_or("NULL".to_owned(), |partition| partition.to_string()),
            db.literal(&headers),
            db.optional_literal(row.as_deref()),
            db.optional_literal(blocked_key.map(|key| key_hash(&key)).as_deref()),
            db.optional_literal(record_hash.as_deref()),
        ];
        format!(
            "INSERT INTO {} (route, event_id, reason, topic, record_key, record_value, record_partition, \
             headers, outbox_row, key_hash, record_hash) VALUES ({}) {};",
            self.table,
            values.join(", "),
            unless_present(db.dialect(), "record_hash")
        )
    }

    fn update_sql(&self, ParkedId(n): ParkedId, assignments: &str) -> String {
        format!("UPDATE {} SET {assignments} WHERE n = {n};", self.table)
    }

    fn reason_sql(&self, place: ParkedId, reason: Option<&str>) -> String {
        self.update_sql(place, &format!("reason = {}", self.db.optional_literal(reason)))
    }

    fn read_record(&self, row: &Fields) -> Result<(ParkedId, Record)> {
        let id = row.parse(0)?;
        let headers = headers_from_json(row.text(4)).ok_or_else(|| {
            Error::failed(format!("the headers of row {id} in {PARKED} are malformed"))
                .with_help(r#"write them as [["name", "value"], …]"#)
        })?;
        let record = Record {
            topic: row.text(1).into(),
            key: row.binary(2, self.db.dialect())?,
            value: row.binary(3, self.db.dialect())?,
            headers,
            partition: row.parse_optional(5)?,
            timestamp_ms: None,
        };
        Ok((ParkedId(id), record))
    }

    /// A row that was inserted and deleted in one transaction can't be referred to.
    async fn require_row(&self, parking: &Parking) -> Result<()> {
        let (Some(handle), Some((outbox, _))) = (&parking.row, &self.outbox) else { return Ok(()) };
        if outbox.will_have_row(&self.db, handle).await? {
            return Ok(());
        }
        let (id, reason) = (
            event_id::of(&parking.record).unwrap_or_default(),
            parking.reason.as_deref().unwrap_or_default(),
        );
        Err(Error::failed(format!(
            "event {id:.80} has no row in the table to be parked by, and {reason}"
        ))
        .with_help("raise --max-event-size; the event is still in the slot"))
    }

    /// Makes an ordinary parked record of one whose payload can be loaded by now.
    async fn load_payload(&self, place: ParkedId, handle: &Handle) -> Result<()> {
        let Some((outbox, on_sent)) = &self.outbox else {
            return Err(Error::failed(format!(
                "row {} of {PARKED} is another kind of route's",
                place.0
            )));
        };
        let script = match outbox.read_one(&self.db, handle).await? {
            None => self.reason_sql(place, Some("its row is no longer in the outbox")),
            Some(entry) if entry.row.is_some() => self.reason_sql(place, entry.refusal.as_deref()),
            Some(entry) => {
                let value = self.db.bytes_literal(entry.record.value.as_deref());
                let mut script =
                    self.update_sql(place, &format!("record_value = {value}, outbox_row = NULL"));
                if *on_sent != OnSent::Keep {
                    script += &outbox.settle_sql(*on_sent, &outbox.is_among([handle].into_iter())?);
                }
                script
            }
        };
        self.db.execute_atomically(script).await
    }

    fn free_records_sql(&self) -> String {
        let Self { table, route, .. } = self;
        // Or PostgreSQL, misled by statistics, might work it out again for each row.
        let once = if self.db.dialect() == Dialect::Postgres { "MATERIALIZED" } else { "" };
        self.db.reading_bytes(&format!(
            "WITH held AS {once} (
                 SELECT key_hash, min(n) AS n FROM {table}
                 WHERE route = {route} AND reason IS NOT NULL GROUP BY key_hash)
             SELECT p.n, topic, record_key, record_value, headers, record_partition, outbox_row
             FROM {table} p LEFT JOIN held ON held.key_hash = p.key_hash
             WHERE route = {route} AND reason IS NULL AND (held.n IS NULL OR p.n < held.n)
             ORDER BY p.n LIMIT {RELEASE_BATCH_RECORDS}"
        ))
    }
}

#[async_trait]
impl ParkingLot for ParkedTable {
    async fn blocked_keys(&self) -> Result<Vec<OrderKey>> {
        let sql = self.db.reading_bytes(&format!(
            "SELECT DISTINCT topic, record_key FROM {} WHERE route = {} AND key_hash IS NOT NULL",
            self.table, self.route
        ));
        let key = |row: &Fields| {
            let key = row.binary(1, self.db.dialect())?.unwrap_or_default();
            Ok(OrderKey { topic: row.text(0).into(), key })
        };
        self.db.query(sql).await?.iter().map(key).collect()
    }

    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        let sql = format!(
            "SELECT record_hash FROM {} WHERE route = {} ORDER BY n DESC LIMIT {MAX_UNSETTLED_RECORDS}",
            self.table, self.route
        );
        let number = |row: &Fields| u128::from_str_radix(row.text(0).split_once('/')?.0, 16).ok();
        Ok(self.db.query(sql).await?.iter().filter_map(number).map(Fingerprint).collect())
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        let mut script = String::new();
        for (parking, left) in records.iter().zip((0..records.len()).rev()) {
            self.require_row(parking).await?;
            script += &match parking.place {
                Some(place) => self.reason_sql(place, parking.reason.as_deref()),
                None => self.insert_sql(parking),
            };
            if script.len() >= BATCH_BYTES || left == 0 {
                let stored = self.db.execute_atomically(std::mem::take(&mut script)).await;
                stored.map_err(|error| error.context("cannot park an event"))?;
            }
        }
        let mut rejected = records.iter().filter_map(|p| Some((&p.record, p.reason.as_ref()?)));
        if let Some((record, reason)) = rejected.next() {
            let id = event_id::of(record).unwrap_or_default();
            let others = match rejected.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            let waiting =
                if self.lets_keys_pass { "" } else { ", where later events of the key will wait" };
            tracing::warn!("parked event {id:.80}{others} in {PARKED}{waiting}: {reason}");
        }
        Ok(())
    }

    async fn free_records(&self) -> Result<Vec<(ParkedId, Record)>> {
        loop {
            let (mut rows, mut size_bytes) = (Vec::new(), 0);
            let mut take = |row: postroom_model::Row| {
                size_bytes +=
                    row.iter().filter_map(|value| value.bytes()).map(|b| b.len()).sum::<usize>();
                rows.push(Fields(row));
                if size_bytes < BATCH_BYTES {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            };
            self.db.scan(self.free_records_sql(), &mut take).await?;
            match rows.iter().find_map(|row| Some((row, row.optional_text(6)?))) {
                Some((row, handle)) => {
                    self.load_payload(ParkedId(row.parse(0)?), &handle.to_owned()).await?
                }
                None => return rows.iter().map(|row| self.read_record(row)).collect(),
            }
        }
    }

    async fn remove(&self, delivered: Vec<ParkedId>, keys: Vec<OrderKey>) -> Result<Vec<OrderKey>> {
        // The NULL keeps an empty list legal.
        let list = |items: Vec<String>| items.iter().fold("NULL".to_owned(), |a, b| a + ", " + b);
        let sql = format!(
            "DELETE FROM {table} WHERE n IN ({});
             SELECT DISTINCT key_hash FROM {table} WHERE route = {} AND key_hash IN ({})",
            list(delivered.iter().map(|ParkedId(n)| n.to_string()).collect()),
            self.route,
            list(keys.iter().map(|key| format!("'{}'", key_hash(key))).collect()),
            table = self.table,
        );
        let rows = self.db.query(sql).await?;
        let left: HashSet<&str> = rows.iter().map(|row| row.text(0)).collect();
        Ok(keys.into_iter().filter(|key| left.contains(key_hash(key).as_str())).collect())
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
