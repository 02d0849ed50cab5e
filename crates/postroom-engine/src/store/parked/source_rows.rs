//! Where a stored record is read again from its row in the source.

use std::collections::{HashMap, HashSet};

use postroom_model::Record;

use super::reading::Chunk;
use super::{ParkedTable, RowLink, chain_hash, list_sql};
use crate::base::{StuckEvent, event_id, replacement};
use crate::pipeline::{Chain, Entry, Head, ParkedId, Wanted};
use crate::sql::Fields;
use crate::store::schema::PARKED;
use crate::{Error, Result};

const ROWS_FOLLOWED_AT_ONCE: usize = 2000;
const CHAINS_FOLLOWED_AT_ONCE: usize = 100;

/// What has become of a stored record's row.
enum RowState<'e> {
    Same,
    Gone,
    Changed(&'e Record),
}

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

    /// Brings stuck events in line with their rows. A route does this before it reads any new event,
    /// which would otherwise pass those that were set aside under a mistyped topic.
    pub(crate) async fn follow_stuck_rows(&self) -> Result<()> {
        if self.rows.is_none() {
            return Ok(());
        }
        let mut heads = self.survey_chains().await?.heads;
        heads.retain(|head| head.is_deferred);
        let is_alone = heads.len() == 1;
        let wanted = Vec::from_iter(heads.into_iter().map(|Head { chain, .. }| Wanted {
            after: None,
            limit: if chain == Chain::Loose { ROWS_FOLLOWED_AT_ONCE } else { 1 },
            is_singled_out: is_alone && !matches!(chain, Chain::Topic(_)),
            chain,
        }));
        for wanted in wanted.chunks(CHAINS_FOLLOWED_AT_ONCE) {
            while !self
                .follow_source_rows(wanted, &self.chunks(wanted).await?, true)
                .await?
                .is_empty()
            {}
        }
        Ok(())
    }

    /// Looks at the row of each record that has failed and, `at_start`, of the others for a new
    /// topic. Returns which chunks are out of date by that.
    pub(super) async fn follow_source_rows(
        &self,
        wanted: &[Wanted],
        chunks: &[Chunk],
        at_start: bool,
    ) -> Result<HashSet<usize>> {
        let mut rows = Vec::new();
        for (index, chunk) in chunks.iter().enumerate() {
            for row in &chunk.rows {
                if at_start || row.optional_text("answer")?.is_some() {
                    rows.push((index, row));
                }
            }
        }
        let mut changed = HashSet::new();
        let Some(now) = self.reload(rows.iter().map(|(_, row)| *row)).await? else {
            return Ok(changed);
        };
        let are_logged = self.rows.as_ref().is_some_and(|rows| rows.are_logged());
        for (index, row) in rows {
            let Wanted { chain, is_singled_out, .. } = &wanted[index];
            let has_failed = row.optional_text("answer")?.is_some();
            let is_out_of_date = match self.row_state(row, &now)? {
                RowState::Same => false,
                RowState::Gone => has_failed && (*is_singled_out || !are_logged),
                RowState::Changed(record) => has_failed || *record.topic != *row.text("topic")?,
            };
            if is_out_of_date && (changed.insert(index) || *chain == Chain::Loose) {
                self.follow_from(chain, row).await?;
            }
        }
        Ok(changed)
    }

    async fn reload(
        &self,
        rows: impl Iterator<Item = &Fields>,
    ) -> Result<Option<HashMap<String, Entry>>> {
        let mut links = Vec::new();
        for row in rows {
            let row_id = row.optional("source_row_id")?;
            links.extend(row.optional("source_row")?.map(|handle| RowLink { handle, row_id }));
        }
        match self.rows.as_ref().filter(|_| !links.is_empty()) {
            Some(source) => source.reload(&links).await,
            None => Ok(None),
        }
    }

    fn row_state<'e>(&self, row: &Fields, now: &'e HashMap<String, Entry>) -> Result<RowState<'e>> {
        let handle = row.optional_text("source_row")?;
        let Some(handle) = handle.filter(|_| row.optional_text("reason") == Ok(None)) else {
            return Ok(RowState::Same);
        };
        let Some(Entry { record: now, refusal, .. }) = now.get(handle) else {
            return Ok(RowState::Gone);
        };
        let (_, old) = self.read_record(row)?;
        let is_same = (&now.topic, &now.key, &now.value) == (&old.topic, &old.key, &old.value);
        Ok(if is_same || refusal.is_some() { RowState::Same } else { RowState::Changed(now) })
    }

    /// Gives up or rewrites a failed record, and those behind it for as long as their rows differ too.
    /// No other is touched: a log's reader has records whose rows the application has since deleted.
    async fn follow_from(&self, chain: &Chain, failed: &Fields) -> Result<()> {
        let after = Some(ParkedId(failed.get::<i64>("n")? - 1));
        let limit = if *chain == Chain::Loose { 1 } else { ROWS_FOLLOWED_AT_ONCE };
        let wanted = Wanted { chain: chain.clone(), after, limit, is_singled_out: true };
        let rows = self.chunks(&[wanted]).await?.pop().unwrap_or_default().rows;
        let Some(now) = self.reload(rows.iter()).await? else { return Ok(()) };
        let (mut script, mut gone, mut followed) = (String::new(), Vec::new(), 0);
        for row in &rows {
            match self.row_state(row, &now)? {
                RowState::Same => break,
                RowState::Gone => gone.push(row.get::<i64>("n")?),
                RowState::Changed(record) => script += &self.rewrite_sql(chain, row, record)?,
            }
            followed += 1;
        }
        script += &format!("DELETE FROM {} WHERE n IN ({});", self.table, list_sql(&gone));
        // The next record is looked at in its turn, if it seems to have failed.
        if let Some(last) = rows.last().filter(|_| followed == rows.len() && *chain != Chain::Loose)
        {
            let next = self.chain_sql("n", chain, Some(ParkedId(last.get("n")?)), 1);
            let next = format!("{}{next}", self.tables.sql().in_index_order());
            if let Some(n) = self.db.optional_value(next).await? {
                let answer = self.db.optional_literal(failed.optional_text("answer")?);
                script += &self.update_sql(ParkedId(n), &format!("answer = {answer}"));
            }
        }
        self.db.execute_atomically(script).await?;
        if !gone.is_empty() {
            StuckEvent::report_gone(&self.read_record(failed)?.1, gone.len());
        }
        Ok(())
    }

    /// A record that now has another key joins its topic's chain, which keeps the order of any keys.
    fn rewrite_sql(&self, chain: &Chain, row: &Fields, now: &Record) -> Result<String> {
        let (db, (place, old)) = (&self.db, self.read_record(row)?);
        let stays = (&now.topic, &now.key) == (&old.topic, &old.key);
        let chain = if stays { chain.clone() } else { Chain::Topic(now.topic.clone()) };
        let changes = format!(
            "topic = {}, record_key = {}, record_value = {}, headers = {}, key_hash = {}, answer = NULL",
            db.literal(&now.topic),
            db.bytes_literal(now.key.as_deref()),
            db.bytes_literal(now.value.as_deref()),
            self.headers_literal(now),
            db.optional_literal(chain_hash(&chain).as_deref()),
        );
        Ok(self.update_sql(place, &changes))
    }
}
