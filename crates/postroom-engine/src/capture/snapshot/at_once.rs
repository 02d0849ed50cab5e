//! Sending the rows of several tables as of one moment, while the stream waits.

use std::sync::Arc;
use std::time::Instant;

use postroom_model::{Event, Row, Snapshot, SnapshotPlace, Table};

use super::{ProgressLog, key_text, mark_epoch};
use crate::capture::CaptureSpec;
use crate::capture::backend::{Backend, CapturedTable};
use crate::capture::ledger::{self, Keeper, nonce};
use crate::capture::shape::Shaper;
use crate::log::batch::BatchBuilder;
use crate::log::chunks::{Mark, Progress, Settled, key_of};
use crate::log::link::Link;
use crate::pipeline::ReaderMessage;
use crate::{Error, Result};

pub(in crate::capture) struct Sender<'a, B: Backend> {
    capture: &'a CaptureSpec,
    keeper: &'a Keeper<B>,
    shaper: &'a mut Shaper,
    link: &'a Link,
    tables: &'a [(B::Table, ledger::Snapshot)],
    stamp: Snapshot,
    /// Whether rows come in the order of their keys, so that chunks can go on after a crash.
    pub(in crate::capture) is_resumable: bool,
    began: Instant,
    tables_begun: usize,
    rows: u64,
    current: Option<Current<'a, B>>,
    batch: BatchBuilder,
    /// A row's place is known only once the next has been read.
    held: Option<(Arc<Table>, Row, SnapshotPlace)>,
    /// Of the tables whose last row is the held one, or before it.
    finished: Vec<Mark>,
    log: ProgressLog,
}

/// The table whose rows are being sent.
struct Current<'a, B: Backend> {
    table: Arc<Table>,
    candidate: &'a B::Table,
    snapshot: &'a ledger::Snapshot,
    is_first: bool,
    epoch: String,
    began: Instant,
    rows: u64,
}

pub(in crate::capture) fn in_snapshot(error: Error, table: &impl CapturedTable) -> Error {
    error.context(format_args!("in the snapshot of \"{table}\""))
}

impl<'a, B: Backend> Sender<'a, B> {
    pub(in crate::capture) fn new(
        (capture, keeper): (&'a CaptureSpec, &'a Keeper<B>),
        shaper: &'a mut Shaper,
        link: &'a Link,
        tables: &'a [(B::Table, ledger::Snapshot)],
        stamp: Snapshot,
    ) -> Self {
        Self {
            capture,
            keeper,
            shaper,
            link,
            tables,
            stamp,
            is_resumable: false,
            began: Instant::now(),
            tables_begun: 0,
            rows: 0,
            current: None,
            batch: BatchBuilder::default(),
            held: None,
            finished: Vec::new(),
            log: ProgressLog(Instant::now()),
        }
    }

    /// For each of its tables in turn, as the rows after it have it.
    pub(in crate::capture) fn begin_table(&mut self, table: Arc<Table>) -> Result<()> {
        self.finish_table();
        let (candidate, snapshot) = self.tables.get(self.tables_begun).ok_or_else(stray_rows)?;
        self.tables_begun += 1;
        let (number, all) = (self.tables_begun, self.tables.len());
        tracing::info!("snapshot: reading \"{candidate}\", table {number} of {all}");
        self.current = Some(self.begin(table, (candidate, snapshot), number == 1)?);
        Ok(())
    }

    pub(in crate::capture) fn send_row(&mut self, row: Row) -> Result<()> {
        let mut current = self.current.take().ok_or_else(stray_rows)?;
        self.hold(&mut current, row).map_err(|error| in_snapshot(error, current.candidate))?;
        (self.current, self.rows) = (Some(current), self.rows + 1);
        Ok(())
    }

    /// After the last row of all.
    pub(in crate::capture) fn end(&mut self) -> Result<()> {
        self.finish_table();
        self.release(true, true)?;
        tracing::info!("snapshot: read {} rows in {} s", self.rows, self.began.elapsed().as_secs());
        Ok(())
    }

    fn begin(
        &mut self,
        table: Arc<Table>,
        (candidate, snapshot): (&'a B::Table, &'a ledger::Snapshot),
        is_first: bool,
    ) -> Result<Current<'a, B>> {
        let mut epoch = String::new();
        self.keeper.edit_entry(&candidate.ledger_name(), |entry| {
            entry.epoch = if snapshot.truncates { nonce() } else { entry.epoch.clone() };
            (epoch, entry.is_blank) = (entry.epoch.clone(), false);
        });
        if snapshot.truncates {
            let batch = &mut self.batch;
            self.shaper
                .truncate(&table, self.stamp.lsn, &epoch, &mut |entry| batch.push(entry, None))?;
        }
        epoch.retain(|_| self.capture.is_plain());
        Ok(Current { table, candidate, snapshot, is_first, epoch, began: Instant::now(), rows: 0 })
    }

    fn hold(&mut self, current: &mut Current<'_, B>, mut row: Row) -> Result<()> {
        let first_in_table = current.rows == 0;
        let last_sent = self.release(first_in_table, false)?.filter(|_| !first_in_table);
        if self.batch.is_full() {
            let key = current.candidate.key();
            let after =
                last_sent.and_then(|row| key_text(&key_of(key, &current.table, &row, None)?));
            let mark = self.mark(current, after.filter(|it| !it.is_empty()), false);
            self.log.note(&mark.table, &mark.progress);
            self.batch.checkpoint.snapshots.push(mark);
            self.hand_over()?;
        }
        mark_epoch(&mut row, &current.epoch);
        let first = first_in_table && current.is_first;
        let place = SnapshotPlace { first, first_in_table, ..SnapshotPlace::default() };
        (self.held, current.rows) = (Some((current.table.clone(), row, place)), current.rows + 1);
        Ok(())
    }

    fn finish_table(&mut self) {
        if let Some(current) = self.current.take() {
            self.finished.push(self.mark(&current, None, true));
        }
    }

    /// Unless the snapshot can go on from it, it only shows how far that has got.
    fn mark(&self, current: &Current<'_, B>, after: Option<Vec<String>>, is_last: bool) -> Mark {
        let Current { candidate, snapshot, rows, began, .. } = *current;
        let is_resumable = self.is_resumable;
        let mut progress = Progress {
            rows,
            estimated_rows: if is_last { Some(rows) } else { candidate.estimate() },
            busy_ms: began.elapsed().as_millis() as u64,
            ..Progress::default()
        };
        if is_resumable && (is_last || after.is_some()) {
            let settled = Some(Settled { position: self.stamp.lsn, time_us: self.stamp.time_us });
            let (key, has_truncated) = (candidate.key().to_vec(), snapshot.truncates);
            progress = Progress { key, after, has_truncated, settled, ..progress };
        }
        let (table, snapshot) = (candidate.ledger_name(), snapshot.id.clone());
        Mark { table, snapshot, progress, is_last: is_last && is_resumable }
    }

    /// Returns the row that it has sent.
    fn release(&mut self, last_in_table: bool, last: bool) -> Result<Option<Row>> {
        let mut sent = None;
        if let Some((table, row, place)) = self.held.take() {
            let place = SnapshotPlace { last_in_table, last, ..place };
            let (event, batch) =
                (Event::Read { table, row, snapshot: self.stamp, place }, &mut self.batch);
            self.shaper.shape(&event, &mut |entry| batch.push(entry, None))?;
            sent = if let Event::Read { row, .. } = event { Some(row) } else { None };
        }
        self.batch.checkpoint.snapshots.append(&mut self.finished);
        Ok(sent)
    }

    pub(in crate::capture) fn hand_over(&mut self) -> Result<()> {
        self.link.report(ReaderMessage::Batch(self.batch.take()?), || Ok(()))
    }
}

fn stray_rows() -> Error {
    Error::failed("the snapshot has rows of a table that it wasn't to read")
}
