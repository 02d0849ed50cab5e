//! Sending retained events again, with their original ids.
//!
//! The command is a pipeline of its own, from the retained rows to the route's sink. It takes no
//! lease and settles nothing, so the relay runs on beside it.
//!
//! # Why it can't disturb the order
//!
//! Order is a promise about first deliveries. Every event that a replay sends has had its first,
//! unless the operator passed over it, with `--start now` or `--accept-gap`.
//! Rows are listed, then those that are parked or were dropped are taken off the list, and only then
//! are the rest read.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Admin, ReplayFilter};
use crate::config::OnSent;
use crate::db::Database;
use crate::outbox::{Handle, Outbox, OutboxRow};
use crate::pipeline::{
    BATCH_BYTES, Batch, Checkpoint, Discard, Pipeline, Source, StreamId, WINDOW_BYTES,
};
use crate::source::tail::unread::{self, IdleSlot};
use crate::state::{RouteState, Undelivered};
use crate::status::Monitor;
use crate::{Error, Result, Route, event_id, sink};

const ROWS_PER_LIST: usize = 50_000;
const ROWS_PER_BATCH: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Replayed {
    pub sent: u64,
    /// Events that matched, but are parked or were dropped.
    pub undelivered: u64,
    /// Events that the sink or the route's limits refused. Each is logged.
    pub rejected: u64,
}

/// Parking a repeat would hold up its key's new events, so a rejected one is only reported.
const PASS_OVER: Discard = Discard(|record, reason| {
    let id = event_id::of(record).unwrap_or_default();
    tracing::warn!("event {id:.80} was not replayed: {reason}");
});

impl Admin {
    pub async fn replay(&self, filter: &ReplayFilter) -> Result<Replayed> {
        if self.route.is_capture() {
            return Err(Error::config("only a route that reads an outbox has events to replay")
                .with_help("to send a table's rows again, run the route with --snapshot TABLE"));
        }
        if self.route.reads_kafka() {
            return Err(Error::config("only a route that reads an outbox has events to replay")
                .with_help(
                    "to read topics again, reset the group's offsets with Kafka's own tools",
                ));
        }
        // A transactional producer would fence the relay's.
        let destination = sink::of_route(&Route { exactly_once: false, ..self.route.clone() })?;
        let outbox = self.outbox().await?;
        let Some(route) = self.recorded().await? else {
            return Err(self.never_ran("so it has delivered nothing to replay").await?);
        };
        if route.on_sent == OnSent::Delete {
            tracing::warn!("this route deletes the rows that it sends, so those can't be replayed");
        }
        let mut unnumbered = self.outbox().await?;
        unnumbered.layout.seq = None;
        let source = Retained::open(&self.db, [&unnumbered, &outbox], &route, filter).await?;

        let (mut opened, monitor) = (destination.open().await?, Monitor::default());
        let pipeline = Pipeline {
            source: &source,
            sink: &mut *opened.sink,
            parking_lot: Some(&PASS_OVER),
            lets_keys_pass: true,
            screen: None,
            window_bytes: WINDOW_BYTES,
            impatient: true,
            monitor: &monitor,
        };
        pipeline.run(&CancellationToken::new()).await?;
        Ok(Replayed {
            sent: monitor.delivered(),
            undelivered: source.undelivered.load(Relaxed),
            rejected: monitor.status().parked,
        })
    }
}

struct Retained<'a> {
    db: Database,
    route: &'a RouteState,
    /// The condition for a row being settled, and matching the filter.
    wanted: String,
    undelivered: AtomicU64,
    progress: Mutex<Progress<'a>>,
}

struct Progress<'a> {
    /// What is still to be listed.
    parts: VecDeque<Part<'a>>,
    /// What is listed and still to be read, with the layout that gives its order.
    listed: (VecDeque<Handle>, &'a Outbox),
}

/// Rows with a number are listed a page at a time. Others have nothing to page by.
struct Part<'a> {
    outbox: &'a Outbox,
    condition: String,
    after_seq: Option<i64>,
}

impl<'a> Retained<'a> {
    /// `unnumbered` is the outbox without its sequence, for the rows from before it had one.
    async fn open(
        db: &Database,
        [unnumbered, outbox]: [&'a Outbox; 2],
        route: &'a RouteState,
        filter: &ReplayFilter,
    ) -> Result<Self> {
        let wanted =
            format!("{} AND {}", outbox.settled_sql(route.is_owner()), filter.sql(outbox)?);
        let db = db.without_time_limit();
        let part = |outbox, condition| Part { outbox, condition, after_seq: None };
        let mut parts = VecDeque::new();
        match outbox.layout.seq.as_ref().map(|seq| (outbox.quote(seq), seq.nullable)) {
            None => parts.push_back(part(outbox, "1 = 1".to_owned())),
            Some((seq, is_nullable)) => {
                parts.extend(is_nullable.then(|| part(unnumbered, format!("{seq} IS NULL"))));
                // Or a busy table would never end.
                let sql = format!("SELECT max({seq}) FROM {}", outbox.quoted_name());
                let highest = db.query_one(sql).await?.parse_optional::<i64>(0)?;
                parts.extend(highest.map(|highest| part(outbox, format!("{seq} <= {highest}"))));
            }
        }
        let progress = Mutex::new(Progress { parts, listed: (VecDeque::new(), outbox) });
        Ok(Self { db, route, wanted, undelivered: AtomicU64::new(0), progress })
    }

    /// Also returns what is left of the part.
    async fn list(&self, part: Part<'a>) -> Result<(VecDeque<Handle>, Option<Part<'a>>)> {
        let (db, outbox) = (&self.db, part.outbox);
        let seq = outbox.layout.seq.as_ref().map(|seq| outbox.quote(seq));
        let after = seq.as_ref().zip(part.after_seq).map(|(seq, n)| format!(" AND {seq} > {n}"));
        let sql = format!(
            "SELECT {}, {} FROM {} WHERE {} AND {}{} ORDER BY {}{}",
            outbox.listing_sql()?,
            seq.as_deref().unwrap_or("NULL"),
            outbox.quoted_name(),
            self.wanted,
            part.condition,
            after.unwrap_or_default(),
            outbox.order_terms().join(", "),
            if seq.is_some() { format!(" LIMIT {ROWS_PER_LIST}") } else { String::new() },
        );
        let rows = db.query(db.reading_bytes(&sql)).await?;
        let Some(last) = rows.last() else { return Ok((VecDeque::new(), None)) };
        let after_seq = last.parse_optional(2)?.filter(|_| rows.len() == ROWS_PER_LIST);

        if !self.route.is_owner() {
            unread::wait_until_settled(db, outbox, &self.route.name, IdleSlot::LookInto).await?;
        }
        let undelivered = Undelivered::parked_or_dropped(db, outbox, &self.route.name).await?;
        let mut handles = VecDeque::new();
        for row in &rows {
            match outbox.read_listed(row)? {
                row if undelivered.has(&row) => _ = self.undelivered.fetch_add(1, Relaxed),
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
        let mut take = |row| {
            let row = outbox.read_selected(row);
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
            rows.iter().flat_map(|row| &row.handle).for_each(|read| _ = asked.shift_remove(read));
            asked.into_iter().rev().for_each(|unread| listed.push_front(unread));
        }
        Ok(rows)
    }
}

#[async_trait]
impl Source for Retained<'_> {
    async fn read(&self) -> Result<Option<Batch>> {
        let Progress { parts, listed } = &mut *self.progress.lock().await;
        while listed.0.is_empty() {
            let Some(part) = parts.pop_front() else { return Ok(None) };
            let outbox = part.outbox;
            let (handles, rest) = self.list(part).await?;
            *listed = (handles, outbox);
            rest.into_iter().for_each(|rest| parts.push_front(rest));
        }
        let rows = self.load(listed.1, &mut listed.0).await?;
        let entries = rows.into_iter().map(|row| row.entry).collect();
        Ok(Some(Batch { stream: StreamId::default(), entries, checkpoint: Checkpoint::default() }))
    }

    async fn settle(&self, _: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        Ok(())
    }
}
