//! Keeping a dropped event from coming back with its source's repeats.
//!
//! An event is parked before its batch is settled, so after a crash or a rebalance a log gives it
//! again, perhaps after it was dropped. Such repeats come at the start of a stream, which is when the
//! dropped events are read. One that someone sends anew is no repeat: in an outbox its row is unsent,
//! and from a broker it has another timestamp.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use postroom_model::Record;
use tokio::sync::Mutex;

use super::ParkedTable;
use crate::base::event_id;
use crate::pipeline::{
    Batch, Checkpoint, Entry, Fingerprint, MAX_UNSETTLED_RECORDS, Progress, Source, StreamId,
};
use crate::store::schema::DROPPED;
use crate::{Error, Result};

pub(crate) struct WithoutDropped<'a> {
    source: &'a dyn Source,
    table: &'a ParkedTable,
    /// Whether the route marks or deletes an outbox's rows.
    settles_rows: bool,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    streams: HashSet<StreamId>,
    last_number: i64,
    /// By their ids, each with its timestamp.
    events: HashMap<String, Vec<(Fingerprint, Option<i64>)>>,
}

impl<'a> WithoutDropped<'a> {
    pub(crate) fn new(source: &'a dyn Source, table: &'a ParkedTable, settles_rows: bool) -> Self {
        Self { source, table, settles_rows, known: Mutex::default() }
    }

    /// Only the events that were parked last can be unsettled.
    async fn learn(&self, known: &mut Known) -> Result<()> {
        let ParkedTable { tables, db, route, .. } = self.table;
        let sql = format!(
            "SELECT n, event_id, record_hash, record_timestamp_ms FROM {} WHERE route = {route} AND n > {}
             AND record_hash IS NOT NULL ORDER BY parked_number DESC LIMIT {MAX_UNSETTLED_RECORDS}",
            tables.quoted(DROPPED),
            known.last_number,
        );
        for row in db.query(sql).await? {
            known.last_number = known.last_number.max(row.get("n")?);
            let digits = row.text("record_hash")?.split('/').next().unwrap_or_default();
            let Ok(number) = u128::from_str_radix(digits, 16) else { continue };
            let event = (Fingerprint(number), row.optional("record_timestamp_ms")?);
            known.events.entry(row.get("event_id")?).or_default().push(event);
        }
        Ok(())
    }

    async fn is_repeat(&self, known: &Known, Entry { record, row, .. }: &Entry) -> Result<bool> {
        let Some(dropped) = event_id::of(record).and_then(|id| known.events.get(&id)) else {
            return Ok(false);
        };
        let Some(row) = row else {
            return Ok(dropped.contains(&(Fingerprint::of(record), record.timestamp_ms)));
        };
        // Its payload may have been too large to load then.
        let own = [record, &Record { value: None, ..record.clone() }].map(Fingerprint::of);
        let is_alike = dropped.iter().any(|(fingerprint, _)| own.contains(fingerprint));
        match self.table.rows.as_ref().filter(|_| is_alike && self.settles_rows) {
            Some(rows) => Ok(!rows.missing(vec![row.row.clone()]).await?.is_empty()),
            None => Ok(is_alike),
        }
    }
}

#[async_trait]
impl Source for WithoutDropped<'_> {
    async fn read(&self) -> Result<Option<Batch>> {
        let Some(mut batch) = self.source.read().await? else { return Ok(None) };
        let known = &mut *self.known.lock().await;
        if known.streams.insert(batch.stream) {
            self.learn(known).await?;
        }
        if known.events.is_empty() {
            return Ok(Some(batch));
        }
        let read = std::mem::take(&mut batch.entries);
        let count = read.len();
        for entry in read {
            if !self.is_repeat(known, &entry).await? {
                batch.entries.push(entry);
            }
        }
        if let repeats @ 1.. = count - batch.entries.len() {
            tracing::info!(
                "dropped events that the source gave again, and are left out: {repeats}"
            );
        }
        Ok(Some(batch))
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        self.source.settle(checkpoints).await
    }

    async fn revoked(&self) -> StreamId {
        self.source.revoked().await
    }

    fn progress(&self) -> Progress {
        self.source.progress()
    }

    fn trouble(&self) -> Option<Error> {
        self.source.trouble()
    }

    async fn tick(&self) -> Result<()> {
        self.source.tick().await
    }

    async fn close(&self) -> Result<()> {
        self.source.close().await
    }
}
