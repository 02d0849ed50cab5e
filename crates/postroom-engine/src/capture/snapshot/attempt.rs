//! One go at one table's snapshot: its worker on one side, and the stream on the other.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};
use std::time::Instant;

use postroom_model::{Change, Event, SnapshotPlace, Table};
use postroom_pgwal::Connection;
use tokio::task::AbortHandle;

use super::held::Held;
use super::mark_epoch;
use super::table::TableReader;
use super::worker::{Leash, Method, Piece, Report, Worker};
use crate::base::threads::{self, lock};
use crate::capture::ledger::{Extent, Snapshot, nonce};
use crate::capture::reader::Reader;
use crate::capture::shape::Shaper;
use crate::capture::survey::Candidate;
use crate::log::chunks::{Mark, Overlap, Progress, Settled};
use crate::log::postgres::feed::Feed;
use crate::log::postgres::is_visible;
use crate::log::postgres::read_ahead::until_waited_for;
use crate::pipeline::Entry;
use crate::sql::postgres::explain_replication;
use crate::{Error, Result};

/// Read while the stream has yet to pass an earlier one.
const CHUNKS_AHEAD: usize = 4;

pub(super) struct Attempt<'a> {
    reader: &'a Reader,
    pub(super) name: String,
    /// Its progress is that of what has been sent.
    pub(super) snapshot: Snapshot,
    pub(super) method: Method,
    pub(super) began: Instant,
    /// Whether its worker has yet to get past the table's writers.
    pub(super) is_waiting: bool,
    /// Changes of any table since its last chunk.
    pub(super) streamed: usize,
    is_keyless: bool,
    reports: Receiver<Report>,
    pub(super) leash: Arc<Leash>,
    guard: Option<AbortHandle>,
    /// The transactions that the next piece shows.
    horizon: Option<String>,
    next: Option<Box<Piece>>,
    overlap: Overlap<u32>,
    pub(super) held: Held,
    /// Whether the rows of a whole table are being sent.
    is_pouring: bool,
    counted_at: Instant,
}

pub(super) enum Outcome {
    GoesOn,
    Waits(Error),
    /// The truncate has been sent, and the rows need an attempt of their own.
    Truncated,
    Sent,
    Failed(Error),
}

impl<'a> Attempt<'a> {
    pub(super) fn start(
        reader: &'a Reader,
        candidate: Candidate,
        snapshot: Snapshot,
        spare: Option<Connection>,
    ) -> Result<Self> {
        let (capture, keeper) = (reader.capture.clone(), reader.keeper.clone());
        let (db, runtime) = (reader.db.clone(), reader.runtime.clone());
        let (name, key) = (candidate.ledger_name(), candidate.layout.key.clone());
        let has_generated_keys = keeper.survey().publishes_generated();
        let has_statement = snapshot.extent == Extent::All
            && TableReader { capture: &capture, candidate: &candidate, has_generated_keys }
                .custom_select()
                .is_some();
        let method = match snapshot.truncates && !snapshot.progress.has_truncated {
            _ if key.is_empty() || has_statement => Method::Whole,
            true => Method::Truncate,
            false => Method::Chunks,
        };
        let ((sender, reports), leash) = (sync_channel(CHUNKS_AHEAD), Arc::new(Leash::default()));
        let (extent, progress, own) =
            (snapshot.extent.clone(), snapshot.progress.clone(), leash.clone());
        let work = move || {
            let read = || {
                let mut connection = match spare {
                    Some(connection) => connection,
                    None => {
                        let mut connection =
                            runtime.block_on(capture.replication_connection(&db))?;
                        for statement in capture.initial_statements() {
                            connection.query(statement).map_err(explain_replication)?;
                        }
                        connection
                    }
                };
                *lock(&own.interrupter) =
                    Some((connection.interrupter(), connection.backend_pid()));
                let reader =
                    TableReader { capture: &capture, candidate: &candidate, has_generated_keys };
                let (keeper, reports, leash, flushed) =
                    (&*keeper, &sender, &*own, Default::default());
                let worker = Worker { reader, keeper, extent, progress, reports, leash, flushed };
                let last = worker.run(&mut connection, method);
                *lock(&own.interrupter) = None;
                *lock(&own.spare) = last.is_ok().then_some(connection);
                last
            };
            _ = sender.send(read().map_or_else(Report::Failed, |piece| Report::Read(piece.into())));
        };
        threads::spawn("snapshot", work)?;
        let now = Instant::now();
        Ok(Self {
            reader,
            name,
            snapshot,
            method,
            began: now,
            is_waiting: false,
            is_keyless: key.is_empty(),
            reports,
            leash,
            guard: None,
            horizon: None,
            next: None,
            overlap: Overlap::new(key),
            held: Held::default(),
            is_pouring: false,
            streamed: 0,
            counted_at: now,
        })
    }

    fn shows(&self, xid: u32) -> bool {
        self.horizon.as_ref().is_some_and(|horizon| is_visible(xid, horizon))
    }

    /// For each change of its table, as it is streamed. No change stands for a truncate.
    pub(super) fn note(&mut self, xid: u32, table: &Table, change: Option<&Change>) {
        match change {
            _ if self.method != Method::Chunks || self.shows(xid) => {}
            Some(change) => self.overlap.note(xid, table, change),
            None => self.overlap.note_truncate(xid),
        }
    }

    pub(super) fn must_hold(&self, xid: u32) -> bool {
        self.method == Method::Whole && !self.shows(xid)
    }

    /// Between two transactions or, if too much is held, within one.
    pub(super) fn step(
        &mut self,
        feed: &mut Feed<'_>,
        shaper: &mut Shaper,
        latest_us: i64,
    ) -> Result<Outcome> {
        if self.held.is_full() && !self.is_pouring {
            let error = Error::failed("the table changes faster than it can be read in one piece");
            return Ok(Outcome::Failed(error.with_fix("give it a primary key")));
        }
        if self.overlap.is_broken() {
            return Ok(Outcome::Failed(Error::outage("too much has changed beside a chunk")));
        }
        while self.next.is_none() {
            match self.reports.try_recv() {
                Ok(Report::Horizon(transactions)) => self.move_horizon(transactions, feed)?,
                Ok(Report::Waiting(reason)) => {
                    self.is_waiting = true;
                    return Ok(Outcome::Waits(reason));
                }
                Ok(Report::Read(piece)) => {
                    self.move_horizon(piece.transactions.clone(), feed)?;
                    (self.next, self.is_waiting) = (Some(piece), false);
                }
                Ok(Report::Failed(error)) => return Ok(Outcome::Failed(error)),
                Err(TryRecvError::Empty) => return Ok(Outcome::GoesOn),
                Err(TryRecvError::Disconnected) => {
                    return Ok(Outcome::Failed(Error::failed("its thread ended unexpectedly")));
                }
            }
        }
        let has_room = lock(&self.reader.keeper.pace).has_room() || self.held.is_full();
        let Some(mut piece) =
            self.next.take_if(|piece| feed.position() >= piece.position && has_room)
        else {
            if has_room {
                feed.ask_for_position()?;
            }
            return Ok(Outcome::GoesOn);
        };
        piece.stamp.lsn = feed.position().0;
        let settled = Some(Settled {
            position: piece.stamp.lsn,
            time_us: piece.stamp.time_us.max(latest_us),
        });
        match self.method {
            Method::Truncate => {
                self.truncate(&piece, feed, shaper)?;
                self.mark(
                    Progress { has_truncated: true, settled, ..piece.progress },
                    false,
                    feed,
                )?;
                Ok(Outcome::Truncated)
            }
            Method::Chunks => {
                let rows = self.overlap.apply(&piece.table, std::mem::take(&mut piece.rows));
                self.send(&piece, rows, feed, shaper)?;
                self.mark(Progress { settled, ..piece.progress }, piece.is_last, feed)?;
                Ok(if piece.is_last { Outcome::Sent } else { Outcome::GoesOn })
            }
            Method::Whole => self.pour(piece, settled, feed, shaper),
        }
    }

    fn move_horizon(&mut self, transactions: String, feed: &mut Feed<'_>) -> Result<()> {
        self.overlap.forget(|xid| is_visible(xid, &transactions));
        self.held.release(feed, |xid| is_visible(xid, &transactions))?;
        self.horizon = Some(transactions);
        let Some((interrupter, pid)) =
            lock(&self.leash.interrupter).clone().filter(|_| self.guard.is_none())
        else {
            return Ok(());
        };
        let db = self.reader.db.clone();
        let give_way = async move {
            loop {
                until_waited_for(&db, pid).await;
                let interrupter = interrupter.clone();
                _ = tokio::task::spawn_blocking(move || interrupter.cancel_query()).await;
            }
        };
        self.guard = Some(self.reader.runtime.spawn(give_way).abort_handle());
        Ok(())
    }

    /// Sends the next rows of a table that was read whole, and after the last, the changes that waited.
    fn pour(
        &mut self,
        mut piece: Box<Piece>,
        settled: Option<Settled>,
        feed: &mut Feed<'_>,
        shaper: &mut Shaper,
    ) -> Result<Outcome> {
        if !std::mem::replace(&mut self.is_pouring, true) {
            let is_blank = |ledger: &crate::capture::ledger::Ledger| {
                ledger.tables.get(&self.name).is_some_and(|it| it.is_blank)
            };
            let has_rows =
                self.is_keyless && !self.reader.keeper.look(|ledger, _| is_blank(ledger));
            if self.snapshot.truncates || has_rows {
                self.truncate(&piece, feed, shaper)?;
            }
        }
        let (wanted, mut count) = (lock(&self.reader.keeper.pace).rows(), 0);
        // With no more room for changes, the stream has to wait for all the rows.
        while (count < wanted || self.held.is_full())
            && let Some(spooled) = piece.spooled.pop_front()
        {
            let rows = spooled.read().map_err(|error| {
                Error::outage(format!("cannot read rows from a temporary file: {error}"))
            })?;
            count += rows.len();
            self.send(&piece, rows, feed, shaper)?;
        }
        piece.progress.rows += count as u64;
        if !piece.spooled.is_empty() {
            self.mark(piece.progress.clone(), false, feed)?;
            self.next = Some(piece);
            return Ok(Outcome::GoesOn);
        }
        self.held.release(feed, |_| true)?;
        self.mark(Progress { settled, ..piece.progress }, true, feed).map(|()| Outcome::Sent)
    }

    fn truncate(&self, piece: &Piece, feed: &mut Feed<'_>, shaper: &mut Shaper) -> Result<()> {
        let epoch = nonce();
        self.reader.keeper.edit_entry(&self.name, |entry| entry.epoch.clone_from(&epoch));
        shaper.truncate(&piece.table, piece.stamp.lsn, &epoch, &mut |entry| {
            feed.batch.push(entry, None)
        })
    }

    fn send(
        &self,
        Piece { table, stamp, .. }: &Piece,
        rows: Vec<postroom_model::Row>,
        feed: &mut Feed<'_>,
        shaper: &mut Shaper,
    ) -> Result<()> {
        let (mut epoch, is_plain) = (String::new(), self.reader.capture.is_plain());
        self.reader.keeper.edit_entry(&self.name, |entry| {
            entry.is_blank = false;
            epoch.extend(is_plain.then_some(entry.epoch.as_str()));
        });
        let place = SnapshotPlace { is_incremental: true, ..SnapshotPlace::default() };
        for mut row in rows {
            mark_epoch(&mut row, &epoch);
            let event = Event::Read { table: table.clone(), row, snapshot: *stamp, place };
            shaper.shape(&event, &mut |entry: Entry| feed.batch.push(entry, None))?;
            feed.hand_over_if_overfull()?;
        }
        Ok(())
    }

    fn mark(&mut self, progress: Progress, is_last: bool, feed: &mut Feed<'_>) -> Result<()> {
        let now = Instant::now();
        let took_ms = (now - std::mem::replace(&mut self.counted_at, now)).as_millis() as u64;
        self.snapshot.progress =
            Progress { busy_ms: self.snapshot.progress.busy_ms + took_ms, ..progress };
        let (table, snapshot) = (self.name.clone(), self.snapshot.id.clone());
        let progress = self.snapshot.progress.clone();
        feed.batch.checkpoint.snapshots.push(Mark { table, snapshot, progress, is_last });
        lock(&self.reader.keeper.pace).note_sent(now, std::mem::take(&mut self.streamed));
        // The next chunk is probably ready.
        feed.skip_wait();
        feed.hand_over()
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.guard.iter().for_each(AbortHandle::abort);
        self.leash.is_cut.store(true, SeqCst);
        if let Some((interrupter, _)) = lock(&self.leash.interrupter).take() {
            interrupter.interrupt();
            // A server that is sorting doesn't notice a closed socket.
            _ = threads::spawn("cancel", move || interrupter.cancel_query());
        }
    }
}
