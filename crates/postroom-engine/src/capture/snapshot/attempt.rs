//! One go at one table's snapshot: its worker on one side, and the stream on the other.

use std::sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel};
use std::time::Instant;

use postroom_model::{Change, Event, SnapshotPlace, Table};

use super::held::Held;
use super::piece::{ChunkSource, Job, Method, Piece, Report, Spare, WorkerHandle, unspool};
use super::{Stream, mark_epoch};
use crate::base::threads::lock;
use crate::capture::backend::{Backend, CapturedTable};
use crate::capture::ledger::{Extent, Snapshot, nonce};
use crate::log::chunks::{Mark, Overlap, Progress, Settled};
use crate::log::feed::Upstream;
use crate::pipeline::Entry;
use crate::{Error, Result};

/// Read while the stream has yet to pass an earlier one.
const CHUNKS_AHEAD: usize = 4;

pub(super) struct Attempt<'a, S: ChunkSource> {
    reader: &'a S,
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
    reports: Receiver<Report<S::Horizon>>,
    pub(super) worker: S::Worker,
    /// The transactions that the next piece shows.
    horizon: Option<S::Horizon>,
    next: Option<Box<Piece<S::Horizon>>>,
    /// A question that waits for the stream to pass its offset.
    doubt: Option<(S::Horizon, u64, SyncSender<bool>)>,
    /// Whether the stream has had DDL that its worker may have read across.
    pub(super) was_altered: bool,
    overlap: Overlap<S::Transaction>,
    pub(super) held: Held<S::Transaction>,
    /// Whether the rows of a whole table are being sent.
    is_pouring: bool,
    counted_at: Instant,
}

pub(super) enum Outcome {
    GoesOn,
    /// The stream has yet to pass what has been read.
    IsAhead,
    Waits(Error),
    /// The truncate has been sent, and the rows need an attempt of their own.
    Truncated,
    Sent,
    Failed(Error),
}

impl<'a, S: ChunkSource> Attempt<'a, S> {
    pub(super) fn start(
        reader: &'a S,
        table: <S::Backend as Backend>::Table,
        snapshot: Snapshot,
        spare: Option<Spare<S>>,
    ) -> Result<Self> {
        let (name, key) = (table.ledger_name(), table.key().to_vec());
        let has_statement = snapshot.extent == Extent::All
            && reader.capture().custom_select(table.schema(), table.name()).is_some();
        let method = match snapshot.truncates && !snapshot.progress.has_truncated {
            _ if !table.can_be_read_in_chunks() || has_statement => Method::Whole,
            true => Method::Truncate,
            false => Method::Chunks,
        };
        let (sender, reports) = sync_channel(CHUNKS_AHEAD);
        let (extent, progress) = (snapshot.extent.clone(), snapshot.progress.clone());
        let worker = reader.start_worker(
            Job { table, id: snapshot.id.clone(), method, extent, progress, reports: sender },
            spare,
        )?;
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
            worker,
            horizon: None,
            next: None,
            doubt: None,
            was_altered: false,
            overlap: Overlap::new(key),
            held: Held::new(),
            is_pouring: false,
            streamed: 0,
            counted_at: now,
        })
    }

    fn shows(&self, transaction: S::Transaction) -> bool {
        self.horizon.as_ref().is_some_and(|horizon| S::shows(horizon, transaction))
    }

    /// For each change of its table, as it is streamed. No change stands for a truncate.
    pub(super) fn note(
        &mut self,
        transaction: S::Transaction,
        table: &Table,
        change: Option<&Change>,
    ) {
        match change {
            _ if self.method != Method::Chunks || self.shows(transaction) => {}
            Some(change) => self.overlap.note(transaction, table, change),
            None => self.overlap.note_truncate(transaction),
        }
    }

    pub(super) fn must_hold(&self, transaction: S::Transaction) -> bool {
        self.method == Method::Whole && !self.shows(transaction)
    }

    /// Between two transactions or, if too much is held, within one.
    pub(super) fn step(
        &mut self,
        stream: &mut Stream<'_, '_, impl Upstream>,
        latest_us: i64,
    ) -> Result<Outcome> {
        if self.held.is_full() && !self.is_pouring {
            let error = Error::failed("the table changes faster than it can be read in one piece");
            return Ok(Outcome::Failed(error.with_fix("give it a primary key")));
        }
        if self.overlap.is_broken() {
            return Ok(Outcome::Failed(Error::outage("too much has changed beside a chunk")));
        }
        if self.was_altered {
            return Ok(Outcome::Failed(Error::outage("the table has been altered")));
        }
        while self.next.is_none() {
            if self.doubt.as_ref().is_some_and(|(_, offset, _)| stream.feed.offset() < *offset) {
                return Ok(Outcome::IsAhead);
            } else if let Some((transactions, _, answer)) = self.doubt.take() {
                _ = answer.send(!self.held.has_any(|it| S::shows(&transactions, it)));
            }
            match self.reports.try_recv() {
                Ok(Report::Doubt { transactions, offset, answer }) => {
                    self.doubt = Some((transactions, offset, answer))
                }
                Ok(Report::Horizon(transactions)) => self.move_horizon(transactions, stream)?,
                Ok(Report::Waiting(reason)) => {
                    self.is_waiting = true;
                    return Ok(Outcome::Waits(reason));
                }
                Ok(Report::Read(piece)) => {
                    self.move_horizon(piece.transactions.clone(), stream)?;
                    (self.next, self.is_waiting) = (Some(piece), false);
                }
                Ok(Report::Failed(error)) => return Ok(Outcome::Failed(error)),
                Err(TryRecvError::Empty) => return Ok(Outcome::GoesOn),
                Err(TryRecvError::Disconnected) => {
                    return Ok(Outcome::Failed(Error::failed("its thread ended unexpectedly")));
                }
            }
        }
        let has_room = lock(&self.reader.keeper().pace).has_room() || self.held.is_full();
        let offset = stream.feed.offset();
        let Some(mut piece) = self.next.take_if(|piece| offset >= piece.offset && has_room) else {
            return Ok(if has_room { Outcome::IsAhead } else { Outcome::GoesOn });
        };
        piece.stamp.lsn = stream.position;
        let settled =
            Some(Settled { position: offset, time_us: piece.stamp.time_us.max(latest_us) });
        match self.method {
            Method::Truncate => {
                self.truncate(&piece, stream)?;
                self.mark(
                    Progress { has_truncated: true, settled, ..piece.progress },
                    false,
                    stream,
                )?;
                Ok(Outcome::Truncated)
            }
            Method::Chunks => {
                let rows = self.overlap.apply(&piece.table, std::mem::take(&mut piece.rows));
                self.send(&piece, rows, stream)?;
                self.mark(Progress { settled, ..piece.progress }, piece.is_last, stream)?;
                Ok(if piece.is_last { Outcome::Sent } else { Outcome::GoesOn })
            }
            Method::Whole => self.pour(piece, settled, stream),
        }
    }

    fn move_horizon(
        &mut self,
        transactions: S::Horizon,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<()> {
        self.overlap.forget(|it| S::shows(&transactions, it));
        self.held.release(stream.feed, |it| S::shows(&transactions, it))?;
        self.horizon = Some(transactions);
        self.worker.note_connected();
        Ok(())
    }

    /// Sends the next rows of a table that was read whole, and after the last, the changes that waited.
    fn pour(
        &mut self,
        mut piece: Box<Piece<S::Horizon>>,
        settled: Option<Settled>,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<Outcome> {
        if !std::mem::replace(&mut self.is_pouring, true) {
            let is_blank = |ledger: &crate::capture::ledger::Ledger<S::Backend>| {
                ledger.tables.get(&self.name).is_some_and(|it| it.is_blank)
            };
            let has_rows =
                self.is_keyless && !self.reader.keeper().look(|ledger, _| is_blank(ledger));
            if self.snapshot.truncates || has_rows {
                self.truncate(&piece, stream)?;
            }
        }
        let (wanted, mut count) = (lock(&self.reader.keeper().pace).rows(), 0);
        // With no more room for changes, the stream has to wait for all the rows.
        while (count < wanted || self.held.is_full())
            && let Some(spooled) = piece.spooled.pop_front()
        {
            let rows = unspool(spooled)?;
            count += rows.len();
            self.send(&piece, rows, stream)?;
        }
        piece.progress.rows += count as u64;
        if !piece.spooled.is_empty() {
            self.mark(piece.progress.clone(), false, stream)?;
            self.next = Some(piece);
            return Ok(Outcome::GoesOn);
        }
        self.held.release(stream.feed, |_| true)?;
        self.mark(Progress { settled, ..piece.progress }, true, stream).map(|()| Outcome::Sent)
    }

    fn truncate(
        &self,
        piece: &Piece<S::Horizon>,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<()> {
        let epoch = nonce();
        self.reader.keeper().edit_entry(&self.name, |entry| entry.epoch.clone_from(&epoch));
        stream.shaper.truncate(&piece.table, piece.stamp.lsn, &epoch, &mut |entry| {
            stream.feed.batch.push(entry, None)
        })
    }

    fn send(
        &self,
        Piece { table, stamp, .. }: &Piece<S::Horizon>,
        rows: Vec<postroom_model::Row>,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<()> {
        let (mut epoch, is_plain) = (String::new(), self.reader.capture().is_plain());
        self.reader.keeper().edit_entry(&self.name, |entry| {
            entry.is_blank = false;
            epoch.extend(is_plain.then_some(entry.epoch.as_str()));
        });
        let place = SnapshotPlace { is_incremental: true, ..SnapshotPlace::default() };
        for mut row in rows {
            mark_epoch(&mut row, &epoch);
            let event = Event::Read { table: table.clone(), row, snapshot: *stamp, place };
            stream.shaper.shape(&event, &mut |entry: Entry| stream.feed.batch.push(entry, None))?;
            stream.feed.hand_over_if_overfull()?;
        }
        Ok(())
    }

    fn mark(
        &mut self,
        progress: Progress,
        is_last: bool,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<()> {
        let now = Instant::now();
        let took_ms = (now - std::mem::replace(&mut self.counted_at, now)).as_millis() as u64;
        self.snapshot.progress =
            Progress { busy_ms: self.snapshot.progress.busy_ms + took_ms, ..progress };
        let (table, snapshot) = (self.name.clone(), self.snapshot.id.clone());
        let progress = self.snapshot.progress.clone();
        stream.feed.batch.checkpoint.snapshots.push(Mark { table, snapshot, progress, is_last });
        lock(&self.reader.keeper().pace).note_sent(now, std::mem::take(&mut self.streamed));
        // The next chunk is probably ready.
        stream.feed.skip_wait();
        stream.feed.hand_over()
    }
}
