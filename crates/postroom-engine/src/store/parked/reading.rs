//! Reading the first records of chains.

use std::collections::{HashMap, HashSet};

use postroom_model::{Order, Record};

use super::{ParkedTable, key_hash, list_sql};
use crate::base::record_json::headers_from_json;
use crate::pipeline::{BATCH_BYTES, Chain, Fetched, OrderKey, ParkedId, Rest, Stored, Wanted};
use crate::sql::Fields;
use crate::store::schema::PARKED;
use crate::{Error, Result};

pub(super) const RECORD_COLUMNS: &str =
    "topic, record_key, record_value, headers, record_partition";
/// Chains that are read together share this many records.
const MAX_RECORDS: usize = 4000;
const ROW_OVERHEAD_BYTES: usize = 200;

/// The first rows of a chain, in order.
#[derive(Default)]
pub(super) struct Chunk {
    pub(super) rows: Vec<Fields>,
    pub(super) rest: Rest,
}

pub(super) fn order_of(row: &Fields) -> Result<Order> {
    Ok(Order::from_word(row.optional_text("record_order")?.map(str::as_bytes)))
}

impl ParkedTable {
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
            ..Record::default()
        };
        Ok((ParkedId(n), record))
    }

    /// Lists the rows before it loads any, so that no more are loaded than a batch holds.
    pub(super) async fn chunks(&self, wanted: &[Wanted]) -> Result<Vec<Chunk>> {
        let limit_of = |it: &Wanted| it.limit.min(MAX_RECORDS / wanted.len()).max(1);
        let mut script = self.tables.sql().in_index_order().to_owned();
        for (index, it) in wanted.iter().enumerate() {
            let columns = format!(
                "{index} AS wanted, n, reason IS NOT NULL AS has_reason, record_order, \
                 coalesce(length(record_value), 0) + octet_length(headers) AS size"
            );
            script += &self.chain_sql(&columns, &it.chain, it.after, limit_of(it) + 1);
        }
        let mut chunks = Vec::from_iter(wanted.iter().map(|_| Chunk::default()));
        let (mut chosen, mut counts, mut size_bytes) = (HashMap::new(), vec![0; wanted.len()], 0);
        for row in self.db.query(script).await? {
            let index: usize = row.get("wanted")?;
            let rest = &mut chunks[index].rest;
            if *rest != Rest::Nothing {
                continue;
            }
            let moves_on =
                matches!(wanted[index].chain, Chain::Topic(_)) && order_of(&row)? != Order::Barrier;
            if row.is_true("has_reason")? && !moves_on {
                *rest = Rest::Parked;
            } else if counts[index] == limit_of(&wanted[index]) || size_bytes >= BATCH_BYTES {
                *rest = Rest::More;
            } else {
                size_bytes += row.get::<usize>("size")? + ROW_OVERHEAD_BYTES;
                counts[index] += 1;
                chosen.insert(row.get::<i64>("n")?, index);
            }
        }
        if chosen.is_empty() {
            return Ok(chunks);
        }
        let sql = format!(
            "SELECT n, {RECORD_COLUMNS}, record_timestamp_ms, reason, outbox_row, source_row, source_row_id, \
             deferred_by, record_order FROM {} WHERE n IN ({})",
            self.table,
            list_sql(chosen.keys())
        );
        let mut rows = Vec::new();
        for row in self.db.query(self.db.reading_bytes(&sql)).await? {
            rows.push((row.get::<i64>("n")?, row));
        }
        rows.sort_by_key(|(n, _)| *n);
        for (n, row) in rows {
            if let Some(index) = chosen.get(&n) {
                chunks[*index].rows.push(row);
            }
        }
        Ok(chunks)
    }

    pub(super) async fn fetch_chunks(&self, wanted: &[Wanted]) -> Result<Vec<Fetched>> {
        let chunks = self.chunks(wanted).await?;
        let changed = self.follow_rows(wanted, &chunks).await?;
        let mut all = Vec::new();
        for (index, (Wanted { chain, .. }, chunk)) in wanted.iter().zip(chunks).enumerate() {
            let mut fetched = match changed.contains(&index) {
                true => Fetched { rest: Rest::More, ..Fetched::default() },
                false => self.read_chunk(chunk).await?,
            };
            if matches!(chain, Chain::Topic(_)) {
                fetched.is_deferred = true;
                fetched.blocked_keys = self.keys_with_chains(&fetched.records).await?;
            }
            all.push(fetched);
        }
        Ok(all)
    }

    /// It ends before a row that had to be changed, which is then read anew.
    async fn read_chunk(&self, Chunk { rows, rest }: Chunk) -> Result<Fetched> {
        let mut fetched = Fetched { rest, ..Fetched::default() };
        for row in &rows {
            if fetched.records.is_empty() {
                fetched.is_deferred = row.optional_text("deferred_by")?.is_some();
            }
            let reason = row.optional("reason")?;
            let whole = match (&reason, row.optional_text("outbox_row")?) {
                (Some(_), _) => Some(self.read_record(row)?),
                (None, Some(handle)) => self.load_payload(row, handle).await.map(|()| None)?,
                (None, None) => self.complete_from_row(row).await?,
            };
            let Some((place, mut record)) = whole else {
                fetched.rest = Rest::More;
                break;
            };
            record.timestamp_ms = row.optional("record_timestamp_ms")?;
            record.order = order_of(row)?;
            fetched.records.push(Stored { place, record, reason });
        }
        Ok(fetched)
    }

    /// Asked after the records were read, so it shows any that another relay had moved by then.
    async fn keys_with_chains(&self, records: &[Stored]) -> Result<Vec<OrderKey>> {
        let keys: HashSet<_> = records.iter().filter_map(|it| OrderKey::of(&it.record)).collect();
        let mut keys: HashMap<_, _> = keys.into_iter().map(|key| (key_hash(&key), key)).collect();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let sql = format!(
            "{}SELECT DISTINCT key_hash {} AND key_hash IN ({})",
            self.tables.sql().in_index_order(),
            self.own_by_key_sql(),
            list_sql(keys.keys().map(|hash| format!("'{hash}'")))
        );
        Ok(self
            .db
            .values::<String>(sql)
            .await?
            .iter()
            .filter_map(|hash| keys.remove(hash))
            .collect())
    }
}
