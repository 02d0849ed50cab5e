//! The parking lot, as a table in the source's database.
//!
//! A row holds the whole record, so it can be sent whatever has become of the outbox's row. Keys are
//! matched by a hash, because an index can't hold a key of any length.

use std::collections::HashSet;
use std::ops::ControlFlow;

use async_trait::async_trait;
use postroom::{Dialect, TableName};
use postroom_model::{Header, Record};
use sha2::{Digest, Sha256};

use super::PARKED;
use crate::db::postgres::HEX_OUTPUT;
use crate::db::{Database, Fields};
use crate::pipeline::{BATCH_BYTES, OrderKey, ParkedId, Parking, ParkingLot};
use crate::sink::json::{headers_from_json, headers_to_json};
use crate::{Error, Result};

const RELEASE_BATCH_RECORDS: usize = 500;

pub(crate) struct ParkedTable {
    db: Database,
    table: String,
    route: String,
}

impl ParkedTable {
    pub(crate) fn new(db: &Database, outbox: &TableName, route: &str) -> Self {
        let table = outbox.sibling(PARKED).quoted(db.dialect());
        Self { db: db.clone(), table, route: db.literal(route) }
    }

    pub(crate) async fn count(&self) -> Result<u64> {
        let sql = format!("SELECT count(*) FROM {} WHERE route = {}", self.table, self.route);
        self.db.query_one(sql).await?.parse(0)
    }

    fn reading_bytes(&self, sql: &str) -> String {
        let setting = if self.db.dialect() == Dialect::Postgres { HEX_OUTPUT } else { "" };
        format!("{setting}{sql}")
    }

    fn values_sql(&self, record: &Record, reason: Option<&str>) -> String {
        let db = &self.db;
        let headers = headers_to_json(&record.headers).to_string();
        let id = event_id(&record.headers);
        // After a crash the source repeats what was parked but not settled. Only an id tells such a
        // repeat from a second record that is just like the first.
        let record_hash = id.as_ref().map(|_| {
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            let text = [&self.route, &*record.topic, &headers].map(str::as_bytes);
            hash(text.into_iter().chain([key, value].map(Option::unwrap_or_default)))
        });
        let values = [
            self.route.clone(),
            db.optional_literal(id.as_deref()),
            db.optional_literal(reason),
            db.literal(&record.topic),
            db.bytes_literal(record.key.as_deref()),
            db.bytes_literal(record.value.as_deref()),
            db.literal(&headers),
            record.partition.map_or("NULL".to_owned(), |partition| partition.to_string()),
            db.optional_literal(OrderKey::of(record).map(|key| key_hash(&key)).as_deref()),
            db.optional_literal(record_hash.as_deref()),
        ];
        format!("({})", values.join(", "))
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
}

#[async_trait]
impl ParkingLot for ParkedTable {
    async fn blocked_keys(&self) -> Result<Vec<OrderKey>> {
        let sql = self.reading_bytes(&format!(
            "SELECT DISTINCT topic, record_key FROM {} WHERE route = {} AND record_key IS NOT NULL",
            self.table, self.route
        ));
        let key = |row: &Fields| {
            let key = row.binary(1, self.db.dialect())?.unwrap_or_default();
            Ok(OrderKey { topic: row.text(0).into(), key })
        };
        self.db.query(sql).await?.iter().map(key).collect()
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        let mut script = String::new();
        for Parking { record, reason, place } in &records {
            script += &match place {
                Some(ParkedId(n)) => {
                    let reason = self.db.optional_literal(reason.as_deref());
                    format!("UPDATE {} SET reason = {reason} WHERE n = {n};", self.table)
                }
                None => format!(
                    "INSERT INTO {} (route, event_id, reason, topic, record_key, value, headers, \
                     partition, key_hash, record_hash) VALUES {} ON CONFLICT (record_hash) DO NOTHING;",
                    self.table,
                    self.values_sql(record, reason.as_deref())
                ),
            };
        }
        self.db.execute_atomically(script).await.map_err(|e| e.context("cannot park an event"))?;

        let mut rejected = records.iter().filter_map(|p| Some((&p.record, p.reason.as_ref()?)));
        if let Some((record, reason)) = rejected.next() {
            let id = event_id(&record.headers).unwrap_or_default();
            let others = match rejected.count() {
                0 => String::new(),
                count => format!(" and {count} more"),
            };
            tracing::warn!(
                "parked event {id:.80}{others} in {PARKED}, where later events of the key will wait: \
                 {reason}"
            );
        }
        Ok(())
    }

    async fn free_records(&self) -> Result<Vec<(ParkedId, Record)>> {
        let sql = self.reading_bytes(&format!(
            "WITH held AS MATERIALIZED (
                 SELECT key_hash, min(n) AS n FROM {table}
                 WHERE route = {route} AND reason IS NOT NULL GROUP BY key_hash)
             SELECT p.n, topic, record_key, value, headers, partition
             FROM {table} p LEFT JOIN held ON held.key_hash = p.key_hash
             WHERE route = {route} AND reason IS NULL AND (held.n IS NULL OR p.n < held.n)
             ORDER BY p.n LIMIT {RELEASE_BATCH_RECORDS}",
            table = self.table,
            route = self.route,
        ));
        let (mut records, mut size_bytes) = (Vec::new(), 0);
        let mut take = |row| {
            let record = self.read_record(&Fields(row));
            size_bytes += record.as_ref().map_or(0, |(_, record)| record.size_bytes());
            records.push(record);
            if size_bytes < BATCH_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        self.db.scan(sql, &mut take).await?;
        records.into_iter().collect()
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

fn event_id(headers: &[Header]) -> Option<String> {
    let id = headers.iter().find(|header| header.name == "id")?.value.as_ref()?;
    Some(String::from_utf8_lossy(id).into_owned())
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
