//! Following the rows of stuck events, which a person may edit or delete.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use postroom_model::Record;

use super::reading::Chunk;
use super::{ParkedTable, RowLink, SourceRows, chain_hash, list_sql};
use crate::Result;
use crate::base::{StuckEvent, event_id};
use crate::pipeline::{Chain, Entry, ParkedId, RowChanges, RowRef, Wanted};
use crate::sql::Fields;

const ROWS_AT_ONCE: usize = 2000;
const CHAINS_AT_ONCE: usize = 100;

/// What has become of stored records' rows, by the records' places.
#[derive(Default)]
struct Changes {
    given_up: HashSet<i64>,
    edited: HashMap<i64, Record>,
}

impl ParkedTable {
    /// Whether a row now gives another record, which can be sent.
    fn is_edited(&self, old: &Record, Entry { record: now, refusal, .. }: &Entry) -> bool {
        refusal.is_none()
            && ((&now.topic, &now.key, &now.value) != (&old.topic, &old.key, &old.value)
                || now.headers != old.headers
                    && self.headers_literal(now) != self.headers_literal(old))
    }

    /// For records that are only in the relay's memory.
    pub(super) async fn compare_rows(
        &self,
        source: &dyn SourceRows,
        records: Vec<(RowRef, Arc<Record>)>,
    ) -> Result<RowChanges> {
        let mut changes = RowChanges::default();
        let rows = Vec::from_iter(records.iter().map(|(row, _)| row.clone()));
        let Some(mut now) = source.reread(&rows).await? else { return Ok(changes) };
        for (row, old) in records {
            match now.remove(&row).filter(|it| event_id::of(&it.record) == event_id::of(&old)) {
                None => _ = changes.missing.insert(row),
                Some(now) if self.is_edited(&old, &now) => {
                    _ = changes.edited.insert(row, now.record)
                }
                Some(_) => {}
            }
        }
        let handles = Vec::from_iter(changes.missing.iter().map(|row| &*row.0));
        changes.are_given_up = !handles.is_empty() && source.are_given_up(&handles, false).await?;
        Ok(changes)
    }

    /// Brings stuck events in line with their rows. A route does this before it reads any new event,
    /// which would otherwise pass those that were set aside under a mistyped topic.
    pub(crate) async fn follow_stuck_rows(&self) -> Result<()> {
        if self.rows.is_none() {
            return Ok(());
        }
        let heads = self.survey_chains().await?.heads.into_iter().filter(|head| head.is_deferred);
        let wanted = Vec::from_iter(heads.map(|head| {
            let limit = if head.chain == Chain::Loose { ROWS_AT_ONCE } else { 1 };
            Wanted { chain: head.chain, after: None, limit }
        }));
        for wanted in wanted.chunks(CHAINS_AT_ONCE) {
            while !self.follow_rows(wanted, &self.chunks(wanted).await?).await?.is_empty() {}
        }
        Ok(())
    }

    /// Returns which chunks are out of date by that.
    pub(super) async fn follow_rows(
        &self,
        wanted: &[Wanted],
        chunks: &[Chunk],
    ) -> Result<HashSet<usize>> {
        let changes = self.changes_of(chunks.iter().flat_map(|chunk| &chunk.rows)).await?;
        let mut changed = HashSet::new();
        for (index, chunk) in chunks.iter().enumerate() {
            for row in &chunk.rows {
                let n = row.get("n")?;
                let is_changed = changes.given_up.contains(&n) || changes.edited.contains_key(&n);
                if is_changed && self.follow_from(&wanted[index].chain, n).await? {
                    changed.insert(index);
                    break;
                }
            }
        }
        Ok(changed)
    }

    /// Only of deferred records. A parked one stays as it was rejected.
    async fn changes_of(&self, rows: impl Iterator<Item = &Fields>) -> Result<Changes> {
        let (mut changes, mut linked, mut links) = (Changes::default(), Vec::new(), Vec::new());
        for row in rows.filter(|row| row.optional_text("deferred_by") != Ok(None)) {
            if let Some(handle) = row.optional_text("source_row")? {
                linked.push((handle, row));
                links.push(RowLink {
                    handle: handle.to_owned(),
                    row_id: row.optional("source_row_id")?,
                });
            }
        }
        let Some(source) = self.rows.as_ref().filter(|_| !links.is_empty()) else {
            return Ok(changes);
        };
        let Some(mut now) = source.reload(&links).await? else { return Ok(changes) };
        let mut missing = Vec::new();
        for (handle, row) in linked {
            let (ParkedId(n), old) = self.read_record(row)?;
            match now.remove(handle) {
                None => {
                    missing.push(handle);
                    changes.given_up.insert(n);
                }
                Some(now) if self.is_edited(&old, &now) => _ = changes.edited.insert(n, now.record),
                Some(_) => {}
            }
        }
        if !missing.is_empty() && !source.are_given_up(&missing, true).await? {
            changes.given_up.clear();
        }
        Ok(changes)
    }

    /// Does a chunk's worth of a chain, since one row is seldom changed alone. Returns whether any was.
    async fn follow_from(&self, chain: &Chain, first: i64) -> Result<bool> {
        let wanted =
            Wanted { chain: chain.clone(), after: Some(ParkedId(first - 1)), limit: ROWS_AT_ONCE };
        let rows = self.chunks(&[wanted]).await?.pop().unwrap_or_default().rows;
        let Changes { given_up, edited } = self.changes_of(rows.iter()).await?;
        let mut script =
            format!("DELETE FROM {} WHERE n IN ({});", self.table, list_sql(&given_up));
        let mut first_given_up = None;
        for row in &rows {
            let (place, old) = self.read_record(row)?;
            if let Some(now) = edited.get(&place.0) {
                script += &self.rewrite_sql(chain, place, &old, now);
            } else if given_up.contains(&place.0) {
                first_given_up.get_or_insert(old);
            }
        }
        self.db.execute_atomically(script).await?;
        if let Some((first, source)) = first_given_up.zip(self.rows.as_ref()) {
            source.note_given_up(given_up.len());
            StuckEvent::report_gone(&first, given_up.len());
        }
        Ok(!given_up.is_empty() || !edited.is_empty())
    }

    /// A record that now has another key joins its topic's chain, which keeps the order of any keys.
    fn rewrite_sql(&self, chain: &Chain, place: ParkedId, old: &Record, now: &Record) -> String {
        let stays = (&now.topic, &now.key) == (&old.topic, &old.key);
        let chain = if stays { chain.clone() } else { Chain::Topic(now.topic.clone()) };
        let db = &self.db;
        let changes = format!(
            "topic = {}, record_key = {}, record_value = {}, headers = {}, key_hash = {}, answer = NULL",
            db.literal(&now.topic),
            db.bytes_literal(now.key.as_deref()),
            db.bytes_literal(now.value.as_deref()),
            self.headers_literal(now),
            db.optional_literal(chain_hash(&chain).as_deref()),
        );
        self.update_sql(place, &changes)
    }
}
