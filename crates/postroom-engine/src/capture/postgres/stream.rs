//! From the replication stream to the captured tables' events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use postroom_model::{Change, Event, Relation, Row, Snapshot, SnapshotPlace, Table, Value};
use postroom_pgwal::{Lsn, Message};

use super::ledger::{self, Extent, Sighting};
use super::reader::Reader;
use super::resolve::{Resolved, remove_all, resolve};
use super::snapshot::first::Moment;
use super::survey::Candidate;
use super::unlogged_values;
use crate::base::threads::lock;
use crate::capture::selection::name_of;
use crate::capture::shape::Shaper;
use crate::capture::signals;
use crate::capture::snapshot::{Stream, Weaver};
use crate::log::chunks::Settled;
use crate::log::postgres::feed::Feed;
use crate::log::postgres::{is_visible, wait_until_visible};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) enum Until<'a> {
    Stopped,
    /// And until the pending snapshots are sent.
    Position(Lsn),
    /// Up to the first transaction that the snapshot doesn't show.
    Snapshot(&'a Moment),
}

struct Known {
    relation: Relation,
    /// The server describes tables that then have no change, so the catalog is asked only for one.
    is_resolved: bool,
    /// `None` if it isn't captured.
    target: Option<Arc<Target>>,
    /// Whether the ledger has been told of its changes.
    is_noted: bool,
}

/// What a relation's changes are sent as.
struct Target {
    table: Arc<Table>,
    /// In the ledger.
    name: String,
    oid: u32,
    candidate: Option<Candidate>,
    is_part: bool,
    hidden: Vec<usize>,
    /// A snapshot has overtaken its changes up to here.
    settled: Option<Settled>,
    is_compacted: bool,
}

#[derive(Clone, Copy)]
struct Transaction {
    xid: u32,
    commit_lsn: u64,
    commit_time_us: i64,
}

pub(super) struct Streamer<'a, 'link> {
    reader: &'a Reader,
    feed: &'a mut Feed<'link>,
    shaper: MutexGuard<'a, Shaper>,
    relations: HashMap<u32, Known>,
    transaction: Option<Transaction>,
    /// The last two relations to be described. A partition follows the root under whose name it is sent.
    described: [Option<u32>; 2],
    weaver: Option<Weaver<'a, Reader>>,
}

impl<'a, 'link> Streamer<'a, 'link> {
    pub(super) fn new(reader: &'a Reader, feed: &'a mut Feed<'link>) -> Self {
        let shaper = lock(&reader.capture.shaper);
        let has_weaver = reader.plan.snapshot.is_none() && !reader.capture.is_temporary();
        let weaver = has_weaver.then(|| Weaver::new(reader));
        Self {
            reader,
            feed,
            shaper,
            relations: HashMap::new(),
            transaction: None,
            described: [None; 2],
            weaver,
        }
    }

    pub(super) fn run(mut self, until: Until<'_>) -> Result<()> {
        let (end, moment) = match until {
            Until::Stopped => (Lsn(u64::MAX), None),
            Until::Position(end) => (end, None),
            Until::Snapshot(moment) => (moment.position, Some(moment)),
        };
        let has_ended = |this: &Self| {
            let is_woven = || this.weaver.as_ref().is_none_or(Weaver::is_done);
            this.feed.position() >= end && this.transaction.is_none() && is_woven()
        };
        loop {
            if moment.is_none() && self.transaction.is_none() {
                self.beat()?;
                self.weave()?;
            }
            self.feed.set_hurry(self.weaver.as_ref().is_some_and(Weaver::is_busy));
            if has_ended(&self) || !self.feed.read()? {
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
                if has_ended(&self) {
                    return Ok(());
                }
            }
        }
    }

    fn weave(&mut self) -> Result<()> {
        let Some(weaver) = &mut self.weaver else { return Ok(()) };
        let position = self.feed.offset();
        weaver.step(&mut Stream { feed: self.feed, shaper: &mut self.shaper, position })?;
        if weaver.is_ahead() { self.feed.ask_for_position() } else { Ok(()) }
    }

    fn beat(&mut self) -> Result<()> {
        if self.reader.capture.take_heartbeat() { self.emit(&Event::Heartbeat) } else { Ok(()) }
    }

    fn take(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Keepalive { .. } => {}
            Message::Begin { xid, lsn, commit_lsn: Lsn(commit_lsn), commit_time_us } => {
                self.transaction = Some(Transaction { xid, commit_lsn, commit_time_us });
                self.weaver.iter_mut().for_each(|weaver| weaver.note_commit_time(commit_time_us));
                self.emit(&Event::Begin { xid, lsn: lsn.0, commit_lsn, commit_time_us })?;
            }
            Message::Commit { end_lsn, .. } => {
                self.transaction = None;
                self.emit(&Event::Commit { end_lsn: end_lsn.0 })?;
                self.feed.advance(end_lsn);
                self.weave()?;
            }
            Message::Origin { name, lsn } => self.emit(&Event::Origin { name, lsn: lsn.0 })?,
            Message::Relation(relation) => {
                self.described = [self.described[1], Some(relation.oid)];
                let target = self.relations.remove(&relation.oid).and_then(|known| known.target);
                let known = Known { relation, target, is_resolved: false, is_noted: false };
                self.relations.insert(known.relation.oid, known);
            }
            Message::Change { relation_oid, lsn, change } => {
                let [root, last] = std::mem::take(&mut self.described);
                let partition =
                    last.filter(|oid| root == Some(relation_oid) && *oid != relation_oid);
                if let Some((target, open)) = self.target(relation_oid, partition)? {
                    self.take_change(&target, open, change, lsn.0)?;
                }
            }
            Message::Truncate { relation_oids, lsn } => {
                self.described = [None; 2];
                for oid in relation_oids {
                    // A survey finds that a partition was emptied.
                    if let Some((target, open)) =
                        self.target(oid, None)?.filter(|(it, _)| !it.is_part)
                    {
                        let event = Event::Truncate { table: target.table.clone(), lsn: lsn.0 };
                        self.emit_change(&target, open, &event)?;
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

    fn take_change(
        &mut self,
        target: &Target,
        open: Transaction,
        mut change: Change,
        lsn: u64,
    ) -> Result<()> {
        let (Reader { capture, keeper, .. }, table) = (self.reader, &target.table);
        hide(&target.hidden, &mut change);
        if capture.connector.as_ref().is_some_and(|connector| connector.has_reselect()) {
            self.reselect(target, open, &mut change)?;
        }
        if let Change::Insert { after } = &change {
            signals::take_row(capture, keeper, (table, after), lsn);
        }
        let lacks_values = capture.is_plain() && unlogged_values::are_in(&change);
        let event = Event::Change { table: table.clone(), change, lsn };
        self.emit_change(target, open, &event)?;
        match &event {
            Event::Change { change, .. } if lacks_values => self.complete(target, open, change),
            _ => Ok(()),
        }
    }

    /// The outer `None` is for a query that failed. With `is_patient`, an outage or a lock is waited out.
    fn fetch(
        &mut self,
        target: &Target,
        open: Transaction,
        condition: &str,
        is_patient: bool,
    ) -> Result<Option<Option<Row>>> {
        let Some(candidate) = &target.candidate else { return Ok(Some(None)) };
        let (db, sql) = (
            self.reader.db.clone(),
            unlogged_values::select_sql(candidate, &target.table, condition),
        );
        wait_for(self.reader, self.feed, async move {
            wait_until_visible(&db, &[open.xid]).await?;
            Ok(unlogged_values::fetch(&db, &sql, is_patient).await.ok())
        })
    }

    /// Debezium's post-processor. Where the row has gone, the values stay as they are.
    fn reselect(&mut self, target: &Target, open: Transaction, change: &mut Change) -> Result<()> {
        let (Some(connector), table) = (&self.reader.capture.connector, &target.table) else {
            return Ok(());
        };
        let (Change::Insert { after } | Change::Update { after, .. }) = &*change else {
            return Ok(());
        };
        let wanted = Vec::from_iter(
            (0..after.len()).filter(|it| connector.reselects(table, *it, &after[*it])),
        );
        if wanted.is_empty() {
            return Ok(());
        }
        let key = Vec::from_iter(table.key.iter().map(|index| table.columns[*index].name.clone()));
        let Some((condition, _)) = unlogged_values::locate(&key, table, change) else {
            return Ok(());
        };
        match (self.fetch(target, open, &condition, true)?.flatten(), change) {
            (Some(now), Change::Insert { after } | Change::Update { after, .. }) => {
                wanted.into_iter().for_each(|index| after[index] = now[index].clone());
            }
            _ => tracing::warn!("a row of \"{table}\" could not be selected again"),
        }
        Ok(())
    }

    /// Sends the whole row after an update that lacks values, where no consumer could have them: under
    /// a new key, and in a compacted topic.
    fn complete(&mut self, target: &Target, open: Transaction, change: &Change) -> Result<()> {
        let key = target.candidate.as_ref().map_or(&[][..], |it| &it.layout.key);
        let Some((condition, has_moved)) = unlogged_values::locate(key, &target.table, change)
        else {
            return Ok(());
        };
        if !has_moved && !target.is_compacted {
            return Ok(());
        }
        match if has_moved { None } else { self.fetch(target, open, &condition, false)? } {
            // If not, a later change is on its way.
            Some(now) => {
                now.filter(|now| unlogged_values::is_as_left(change, now)).map_or(Ok(()), |row| {
                    let (table, snapshot, place) =
                        (target.table.clone(), Snapshot::default(), SnapshotPlace::default());
                    self.emit(&Event::Read { table, row, snapshot, place })
                })
            }
            None => {
                let snapshot = ledger::Snapshot::new(
                    "the log lacks a value of a row",
                    Extent::Where(condition),
                );
                self.reader.keeper.edit_entry(&target.name, |entry| entry.add(snapshot));
                Ok(())
            }
        }
    }

    fn emit(&mut self, event: &Event) -> Result<()> {
        self.shaper.shape(event, &mut |entry| self.feed.batch.push(entry, None))?;
        self.feed.hand_over_if_overfull()
    }

    fn emit_change(
        &mut self,
        target: &Target,
        Transaction { xid, .. }: Transaction,
        event: &Event,
    ) -> Result<()> {
        let change = if let Event::Change { change, .. } = event { Some(change) } else { None };
        let must_wait =
            |weaver: &mut Weaver<'_, Reader>| weaver.note(&target.name, xid, &target.table, change);
        let Some(weaver) =
            self.weaver.as_mut().and_then(|weaver| must_wait(weaver).then_some(weaver))
        else {
            return self.emit(event);
        };
        let mut entries = Vec::new();
        self.shaper.shape(event, &mut |entry| entries.push(entry))?;
        let position = self.feed.offset();
        weaver.hold(
            (xid, entries),
            &mut Stream { feed: self.feed, shaper: &mut self.shaper, position },
        )
    }

    /// `None` if the open transaction's changes of this relation are not to be sent.
    fn target(
        &mut self,
        oid: u32,
        partition: Option<u32>,
    ) -> Result<Option<(Arc<Target>, Transaction)>> {
        let (Some(known), Some(open)) = (self.relations.get_mut(&oid), self.transaction) else {
            return Err(Error::failed("the server sent a row before its table or its transaction"));
        };
        let reader = self.reader;
        if !known.is_resolved {
            let (db, capture) = (reader.db.clone(), reader.capture.clone());
            let (survey, relation) = (reader.keeper.survey(), known.relation.clone());
            let work = async move {
                // The transaction may have made the table or its types.
                wait_until_visible(&db, &[open.xid]).await?;
                resolve(&db, &capture, &survey, &relation).await
            };
            let resolved = wait_for(reader, self.feed, work)?;
            known.target = resolved.and_then(|it| Target::new(reader, it, known.target.as_deref()));
            known.is_resolved = true;
        }
        let settled = known.target.as_ref().and_then(|target| target.settled);
        if settled.is_some_and(|it| it.includes(open.commit_lsn, open.commit_time_us)) {
            return Ok(None);
        }
        if !std::mem::replace(&mut known.is_noted, true) {
            let sent_as = known.target.as_ref().map(|target| (&*target.name, target.oid));
            if reader.keeper.note_changes(&known.relation, sent_as) {
                sent_as.inspect(|(name, _)| self.shaper.set_apart(name));
            }
            if let Some(target) = known.target.as_ref().filter(|_| reader.capture.is_plain()) {
                let oids = (target.oid, partition.or(target.is_part.then_some(oid)));
                let sighting = Sighting::new(open.xid, oids, &known.relation, &target.table);
                reader.keeper.note_sighting(&target.name, sighting);
            }
        }
        Ok(known.target.clone().map(|target| (target, open)))
    }
}

impl Target {
    fn new(reader: &Reader, resolved: Resolved, before: Option<&Self>) -> Option<Arc<Self>> {
        let Resolved { table, oid, candidate, is_part, is_unfit, hidden } = resolved;
        let name = name_of(&table.schema, &table.name);
        let settled =
            reader.keeper.look(|ledger, _| ledger.tables.get(&name).map(|entry| entry.settled()));
        if is_unfit && settled.is_none() {
            return None;
        }
        let same = before.map(|it| it.table.clone()).filter(|known| **known == table);
        let is_compacted = reader.capture.has_tombstones || reader.compacted.contains(&name);
        let (table, settled) = (same.unwrap_or_else(|| table.into()), settled.flatten());
        Some(Self { table, name, oid, candidate, is_part, hidden, settled, is_compacted }.into())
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
