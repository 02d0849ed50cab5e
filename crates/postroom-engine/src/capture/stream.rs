//! From the replication stream to the captured tables' events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use postroom::{Dialect, TableName};
use postroom_model::{Change, Event, Relation, Table, Value};
use postroom_pgwal::{Lsn, Message};

use super::Capture;
use super::catalog::Catalog;
use super::reader::Reader;
use super::shape::Shaper;
use super::snapshot::Moment;
use super::survey::Publication;
use crate::base::threads::lock;
use crate::log::postgres::feed::Feed;
use crate::log::postgres::{is_visible, wait_until_visible};
use crate::sql::{Database, Fields};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Until<'a> {
    Stopped,
    Position(Lsn),
    /// Up to the first transaction that the snapshot doesn't show.
    Snapshot(&'a Moment),
}

struct Known {
    relation: Relation,
    /// `None` if it isn't captured.
    table: Option<Arc<Table>>,
    /// Whether it is only a partition of that table.
    is_part: bool,
    /// The positions of the columns that are published only to keep the application's writes working.
    hidden: Vec<usize>,
    /// The server describes tables that then have no change, so the catalog is asked only for one.
    is_resolved: bool,
}

pub(super) struct Streamer<'a, 'link> {
    reader: &'a Reader,
    feed: &'a mut Feed<'link>,
    shaper: MutexGuard<'a, Shaper>,
    relations: HashMap<u32, Known>,
    transaction: Option<u32>,
}

impl<'a, 'link> Streamer<'a, 'link> {
    pub(super) fn new(reader: &'a Reader, feed: &'a mut Feed<'link>) -> Self {
        let shaper = lock(&reader.capture.shaper);
        Self { reader, feed, shaper, relations: HashMap::new(), transaction: None }
    }

    pub(super) fn run(mut self, until: Until<'_>) -> Result<()> {
        let (end, moment) = match until {
            Until::Stopped => (Lsn(u64::MAX), None),
            Until::Position(end) => (end, None),
            Until::Snapshot(moment) => (moment.position, Some(moment)),
        };
        loop {
            if moment.is_none() && self.transaction.is_none() {
                self.beat()?;
            }
            if self.feed.position() >= end || !self.feed.read()? {
                return Ok(());
            }
            while let Some(message) = self.feed.next_message()? {
                // Not by its commit's position, which decoderbufs tells only at the end.
                if let (Message::Begin { xid, .. }, Some(moment)) = (&message, moment)
                    && !is_visible(*xid, &moment.transactions)
                {
                    return Ok(());
                }
                self.take(message)?;
                if self.feed.position() >= end {
                    return Ok(());
                }
            }
        }
    }

    fn beat(&mut self) -> Result<()> {
        let capture = &self.reader.capture;
        let Some(interval) = capture.connector.as_ref().and_then(|c| c.heartbeat_interval) else {
            return Ok(());
        };
        if lock(&capture.memory).heartbeat_at.is_some_and(|last| last.elapsed() < interval) {
            return Ok(());
        }
        lock(&capture.memory).heartbeat_at = Some(Instant::now());
        self.emit(&Event::Heartbeat)
    }

    fn take(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Keepalive { .. } => {}
            Message::Begin { xid, lsn, commit_lsn, commit_time_us } => {
                self.transaction = Some(xid);
                let (lsn, commit_lsn) = (lsn.0, commit_lsn.0);
                self.emit(&Event::Begin { xid, lsn, commit_lsn, commit_time_us })?;
            }
            Message::Commit { end_lsn, .. } => {
                self.transaction = None;
                self.emit(&Event::Commit { end_lsn: end_lsn.0 })?;
                self.feed.advance(end_lsn);
            }
            Message::Origin { name, lsn } => self.emit(&Event::Origin { name, lsn: lsn.0 })?,
            Message::Relation(relation) => {
                let table = self.relations.remove(&relation.oid).and_then(|known| known.table);
                let known = Known {
                    relation,
                    table,
                    is_part: false,
                    hidden: Vec::new(),
                    is_resolved: false,
                };
                self.relations.insert(known.relation.oid, known);
            }
            Message::Change { relation_oid, lsn, mut change } => {
                if let Some(table) = self.table(relation_oid)? {
                    if let Some(known) = self.relations.get(&relation_oid) {
                        hide(&known.hidden, &mut change);
                    }
                    self.emit(&Event::Change { table, change, lsn: lsn.0 })?;
                }
            }
            Message::Truncate { relation_oids, lsn } => {
                for oid in relation_oids {
                    let Some(table) = self.table(oid)? else { continue };
                    if self.relations.get(&oid).is_some_and(|known| known.is_part) {
                        tracing::warn!(
                            "a partition of \"{table}\" was emptied, which no event tells"
                        );
                    } else {
                        self.emit(&Event::Truncate { table, lsn: lsn.0 })?;
                    }
                }
            }
            Message::Logical { prefix, content, transactional, lsn } => {
                let Value::Text(content) = content else {
                    return Err(Error::failed(format!(
                        "the logical message at {lsn} is too large"
                    ))
                    .with_fix("raise --max-event-size; the message is still unsent"));
                };
                self.emit(&Event::Message { prefix, content, transactional, lsn: lsn.0 })?;
                if !transactional && self.transaction.is_none() {
                    self.feed.advance(lsn);
                }
            }
        }
        Ok(())
    }

    fn emit(&mut self, event: &Event) -> Result<()> {
        self.shaper.shape(event, &mut self.feed.batch)?;
        self.feed.hand_over_if_overfull()
    }

    fn table(&mut self, oid: u32) -> Result<Option<Arc<Table>>> {
        let (Some(known), Some(xid)) = (self.relations.get_mut(&oid), self.transaction) else {
            return Err(Error::failed("the server sent a row before its table or its transaction"));
        };
        if !known.is_resolved {
            let Reader { db, capture, plan, .. } = self.reader;
            // A table that is captured by name stays captured through a change of name.
            let planned = plan.survey.captured.iter().filter(|_| capture.is_plain());
            let planned = planned.filter(|table| table.oid == oid).map(|t| t.table_name()).next();
            let (db, capture, relation) = (db.clone(), capture.clone(), known.relation.clone());
            let hides_generated = plan.survey.publication.as_ref().is_some_and(Publication::is_own);
            let work = async move {
                // The transaction may have made the table or its types.
                wait_until_visible(&db, &[xid]).await?;
                resolve(&db, &capture, &relation, planned, hides_generated).await
            };
            let Resolved { table, is_part, hidden } = wait_for(self.reader, self.feed, work)?;
            (known.is_part, known.hidden) = (is_part, hidden);
            if known.table.as_deref() != table.as_ref() {
                known.table = table.map(Arc::new);
            }
            known.is_resolved = true;
        }
        Ok(known.table.clone())
    }
}

fn hide(positions: &[usize], change: &mut Change) {
    let (before, after) = match change {
        Change::Insert { after } => (None, Some(after)),
        Change::Update { before, after } => (before.as_mut(), Some(after)),
        Change::Delete { before } => (Some(before), None),
    };
    before.into_iter().chain(after).for_each(|row| remove_all(positions, row));
}

fn remove_all<T>(positions: &[usize], list: &mut Vec<T>) {
    if !positions.is_empty() {
        let mut all = 0..;
        list.retain(|_| all.next().is_none_or(|position| !positions.contains(&position)));
    }
}

/// Runs `work` on the route's runtime, and keeps the server informed meanwhile.
fn wait_for<T: Send + 'static>(
    reader: &Reader,
    feed: &mut Feed<'_>,
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let answer = Arc::new(Mutex::new(None));
    let (slot, waiter) = (answer.clone(), std::thread::current());
    let task = reader.runtime.spawn(async move {
        let outcome = work.await;
        *lock(&slot) = Some(outcome);
        waiter.unpark();
    });
    let held = feed.hold_until(|| lock(&answer).is_some() || task.is_finished());
    task.abort();
    held?;
    lock(&answer)
        .take()
        .unwrap_or(Err(Error::failed("the route stopped while reading the catalog")))
}

/// What the catalog adds to a [`Known`].
#[derive(Default)]
struct Resolved {
    table: Option<Table>,
    is_part: bool,
    hidden: Vec<usize>,
}

/// Finds the captured table that the relation belongs to.
async fn resolve(
    db: &Database,
    capture: &Capture,
    relation: &Relation,
    planned: Option<TableName>,
    hides_generated: bool,
) -> Result<Resolved> {
    let own_name = TableName::new(Some(&relation.schema), &relation.name);
    let oid = match relation.replica_identity {
        Some(_) => relation.oid.to_string(),
        None => format!(
            "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              WHERE (nspname, relname) = ({}, {}))",
            db.literal(&relation.schema),
            db.literal(&relation.name)
        ),
    };
    let lineage = format!(
        "SELECT c.oid, nspname, relname FROM (
             SELECT {oid}::oid, 0 UNION ALL SELECT * FROM pg_partition_ancestors({oid}::oid) WITH ORDINALITY
         ) a(oid, place) JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY place"
    );
    let read = |row: &Fields| {
        Ok((
            row.get::<u32>("oid")?,
            TableName::new(Some(row.text("nspname")?), row.text("relname")?),
        ))
    };
    let lineage = db.query(lineage).await?.iter().map(read).collect::<Result<Vec<_>>>()?;
    let own_oid = lineage.first().map(|(oid, _)| *oid);
    let is_captured = capture.captures(&relation.schema, &relation.name)?;
    let is_part = planned.is_none() && !is_captured;
    let (oid, name) = match planned.or(is_captured.then(|| own_name.clone())) {
        Some(name) => (own_oid, name),
        None => {
            let above = lineage.into_iter().filter(|(oid, _)| Some(*oid) != own_oid);
            let mut captured = above.map(|(oid, name)| {
                let is_captured = capture.captures(name.schema().unwrap_or_default(), name.name());
                is_captured.map(|is_captured| is_captured.then_some((oid, name)))
            });
            let Some((oid, name)) = captured.find_map(Result::transpose).transpose()? else {
                return Ok(Resolved::default());
            };
            (Some(oid), name)
        }
    };
    let types = relation.columns.iter().map(|column| column.type_oid);
    let described = db.query_one(Catalog::sql(oid, types)).await.map_err(|error| {
        error.context(format_args!("cannot describe {}", own_name.quoted(Dialect::Postgres)))
    })?;
    let (catalog, mut relation) = (Catalog::parse(&described)?, relation.clone());
    let is_hidden = |position: &usize| {
        let (table, column) = (catalog.tables.first(), &relation.columns[*position].name);
        hides_generated && table.is_some_and(|t| t.is_generated(column) && !t.is_in_key(column))
    };
    let hidden: Vec<_> = (0..relation.columns.len()).filter(is_hidden).collect();
    remove_all(&hidden, &mut relation.columns);
    let table = catalog.streamed_table(&relation, name.schema().unwrap_or_default(), name.name());
    Ok(Resolved { table: Some(table), is_part, hidden })
}
