//! Sending retained events again, with their original ids.
//!

//! # Why it can't disturb the order
//!
//! Order is a promise about first deliveries. Every event that a replay sends has had its first,
//! unless the operator passed over it, with `--start now` or `--accept-gap`.
//! Rows are listed, then those that are parked or were dropped are taken off the list, and only then
//! are the rest read.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use postroom_model::Record;
use tokio::sync::Mutex;

use super::origin::View;
use super::tail::delivered::{self, IdleSlot};
use super::{Handle, Outbox, OutboxRow};
use crate::contract::{Replay, ReplayFilter};
use crate::pipeline::{BATCH_BYTES, Batch, Checkpoint, Source, StreamId};
use crate::spec::{OnSent, Role};
use crate::sql::{Database, DialectExt, Fields, Kind};
use crate::store::StateTables;
use crate::{Error, Result};

const ROWS_PER_LIST: usize = 50_000;
const ROWS_PER_BATCH: usize = 1000;

pub(super) struct Retained {
    db: Database,
    state: StateTables,
    key: String,
    is_owner: bool,
    /// The conditions for a row matching the filter, and being settled or parked too.
    wanted: String,
    to_list: String,
    /// For a key or a type that only its record shows.
    filter: ReplayFilter,
    undelivered: AtomicU64,
    progress: Mutex<Progress>,
}

struct Progress {
    /// What is still to be listed.
    parts: VecDeque<Part>,
    /// What is listed and still to be read, with the layout that gives its order.
    listed: (VecDeque<Handle>, Arc<Outbox>),
}

/// Rows with a number are listed a page at a time. Others have nothing to page by.
struct Part {
    outbox: Arc<Outbox>,
    condition: String,
    after_seq: Option<i64>,
}

fn filter_sql(filter: &ReplayFilter, outbox: &Outbox) -> Result<String> {
    let lacks = |role: &str| {
        Error::failed(format!("table \"{}\" has no {role} column to select by", outbox.table.name))
            .with_fix(format!("name it with --column {role}=NAME"))
    };
    let (dialect, layout, mut conditions) =
        (outbox.dialect(), &outbox.layout, vec!["1 = 1".to_owned()]);
    for (operator, bound) in [(">=", filter.since), ("<", filter.until)] {
        let Some(bound) = bound else { continue };
        layout.require_zone(layout.created_at.as_ref())?;
        let written = outbox.written_time_sql().ok_or_else(|| lacks("created_at"))?;
        conditions.push(format!("{written} {operator} {}", dialect.syntax().time_at(bound)));
    }
    for (role, values) in [(Role::Key, &filter.keys), (Role::EventType, &filter.event_types)] {
        if values.is_empty() || layout.members.contains_key(&role) {
            continue;
        }
        let column = layout.column(role).ok_or_else(|| lacks(&role.to_string()))?;
        let text = outbox.sql().exact_text_sql(&outbox.quote(column), column.kind);
        let is_typed = matches!(column.kind, Kind::Uuid | Kind::Bytes);
        let equals = |value: &String| {
            let typed = dialect.syntax().equals(column, value).filter(|_| is_typed);
            typed.unwrap_or_else(|| format!("{text} = {}", dialect.literal(value)))
        };
        conditions.push(format!("({})", Vec::from_iter(values.iter().map(equals)).join(" OR ")));
    }
    Ok(conditions.join(" AND "))
}

fn has_wanted_members(filter: &ReplayFilter, outbox: &Outbox, record: &Record) -> bool {
    let is_wanted = |role, values: &[String], value: Option<&Bytes>| {
        values.is_empty()
            || !outbox.layout.members.contains_key(&role)
            || value.is_some_and(|value| values.iter().any(|wanted| wanted.as_bytes() == value))
    };
    is_wanted(Role::Key, &filter.keys, record.key.as_ref())
        && is_wanted(Role::EventType, &filter.event_types, record.header(postroom::header::TYPE))
}

impl Retained {
    pub(super) async fn open(view: View<'_>, key: &str, filter: &ReplayFilter) -> Result<Self> {
        let View { db, state, outbox, on_sent, rows } = view;
        if on_sent == OnSent::Delete {
            tracing::warn!("this route deletes the rows that it sends, so those can't be replayed");
        }
        let (db, is_owner) = (db.without_time_limit(), on_sent != OnSent::Keep);
        let (matches, is_settled) = (filter_sql(filter, &outbox)?, outbox.settled_sql(is_owner));
        let is_parked = rows.is_parked_sql().await?.unwrap_or("1 = 0".to_owned());
        let part = |outbox, condition| Part { outbox, condition, after_seq: None };
        let mut parts = VecDeque::new();
        match outbox.layout.seq.as_ref().map(|seq| (outbox.quote(seq), seq.nullable)) {
            None => parts.push_back(part(outbox.clone(), "1 = 1".to_owned())),
            Some((seq, is_nullable)) => {
                // The rows from before the table had a sequence.
                if is_nullable {
                    let mut unnumbered = Outbox::clone(&outbox);
                    unnumbered.layout.seq = None;
                    parts.push_back(part(unnumbered.into(), format!("{seq} IS NULL")));
                }
                // Or a busy table would never end.
                let sql = format!("SELECT max({seq}) FROM {}", outbox.quoted_name());
                let highest = db.optional_value::<i64>(sql).await?;
                parts.extend(
                    highest.map(|highest| part(outbox.clone(), format!("{seq} <= {highest}"))),
                );
            }
        }
        Ok(Self {
            db,
            state: state.clone(),
            key: key.to_owned(),
            is_owner,
            wanted: format!("{matches} AND {is_settled}"),
            to_list: format!("{matches} AND ({is_settled} OR {is_parked})"),
            filter: filter.clone(),
            undelivered: AtomicU64::new(0),
            progress: Mutex::new(Progress { parts, listed: (VecDeque::new(), outbox) }),
        })
    }

    /// Also returns what is left of the part.
    async fn list(&self, part: Part) -> Result<(VecDeque<Handle>, Option<Part>)> {
        let (db, outbox) = (&self.db, &part.outbox);
        let seq = outbox.layout.seq.as_ref().map(|seq| outbox.quote(seq));
        // Only the database's own clock can show that a row is newer than a dropped event.
        let created = outbox.layout.created_at.as_ref();
        let is_stamped = created.is_some_and(|c| c.default.is_some())
            && outbox.layout.require_zone(created).is_ok();
        let written =
            outbox.written_seconds_sql().filter(|_| is_stamped).unwrap_or("NULL".to_owned());
        let after = seq.as_ref().zip(part.after_seq).map(|(seq, n)| format!(" AND {seq} > {n}"));
        let sql = format!(
            "SELECT {}, {written} AS postroom_written, {} AS postroom_number FROM {} WHERE {} AND {}{} ORDER BY {}{}",
            outbox.listing_sql()?,
            seq.as_deref().unwrap_or("NULL"),
            outbox.quoted_name(),
            self.to_list,
            part.condition,
            after.unwrap_or_default(),
            outbox.order_terms().join(", "),
            if seq.is_some() { format!(" LIMIT {ROWS_PER_LIST}") } else { String::new() },
        );
        let rows = db.query(db.reading_bytes(&sql)).await?;
        let Some(last) = rows.last() else { return Ok((VecDeque::new(), None)) };
        let after_seq = last.optional("postroom_number")?.filter(|_| rows.len() == ROWS_PER_LIST);

        if !self.is_owner {
            delivered::wait_until_settled(db, outbox, &self.state, &self.key, IdleSlot::LookInto)
                .await?;
        }
        let undelivered = self.state.parked(&self.key).parked_or_dropped().await?;
        let mut handles = VecDeque::new();
        for row in &rows {
            let written = row.optional("postroom_written")?.unwrap_or(0.0);
            match outbox.read_listed(row)? {
                row if undelivered.has_row_written(
                    &row.handle,
                    row.event_id.as_deref(),
                    written,
                ) =>
                {
                    _ = self.undelivered.fetch_add(1, Relaxed)
                }
                row => handles.push_back(row.handle),
            }
        }
        Ok((handles, after_seq.map(|_| Part { after_seq, ..part })))
    }

    /// Reads the first of the listed rows, and takes them off the list.
    async fn load(&self, outbox: &Outbox, listed: &mut VecDeque<Handle>) -> Result<Vec<OutboxRow>> {
        let count = listed.len().min(ROWS_PER_BATCH);
        let mut asked: indexmap::IndexSet<Handle> = listed.drain(..count).collect();
        let condition = format!("{} AND {}", outbox.is_among(asked.iter())?, self.wanted);
        let (mut rows, mut weight_bytes) = (Vec::new(), 0);
        let mut take = |row: Fields| {
            let row = outbox.read_selected(row.into_values());
            weight_bytes += row.as_ref().map_or(0, |row| row.entry.weight_bytes());
            rows.push(row);
            if weight_bytes < BATCH_BYTES {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        };
        self.db.scan(self.db.reading_bytes(&outbox.select(&condition, None)), &mut take).await?;
        let rows = rows.into_iter().collect::<Result<Vec<_>>>()?;
        // After a whole answer, a row that is missing has been purged.
        if weight_bytes >= BATCH_BYTES {
            rows.iter().flat_map(|row| &row.row).for_each(|read| _ = asked.shift_remove(&read.0));
            asked.into_iter().rev().for_each(|unread| listed.push_front(unread));
        }
        Ok(rows)
    }
}

impl Replay for Retained {
    fn undelivered(&self) -> u64 {
        self.undelivered.load(Relaxed)
    }
}

#[async_trait]
impl Source for Retained {
    async fn read(&self) -> Result<Option<Batch>> {
        let Progress { parts, listed } = &mut *self.progress.lock().await;
        while listed.0.is_empty() {
            let Some(part) = parts.pop_front() else { return Ok(None) };
            let outbox = part.outbox.clone();
            let (handles, rest) = self.list(part).await?;
            *listed = (handles, outbox);
            rest.into_iter().for_each(|rest| parts.push_front(rest));
        }
        let rows = self.load(&listed.1, &mut listed.0).await?;
        let entries = rows.into_iter().map(|row| row.entry);
        let entries = entries
            .filter(|entry| has_wanted_members(&self.filter, &listed.1, &entry.record))
            .collect();
        Ok(Some(Batch { stream: StreamId::default(), entries, checkpoint: Checkpoint::default() }))
    }

    async fn settle(&self, _: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        Ok(())
    }
}
