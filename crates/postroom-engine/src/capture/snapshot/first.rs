//! Reading tables in a slot's snapshot, and sending their rows. Each has a thread of its own.

use std::sync::{Arc, MutexGuard};
use std::time::Instant;

use postroom_model::{Event, Row, Snapshot, SnapshotPlace, Table};
use postroom_pgwal::{Connection, Lsn};

use super::table::{NO_POLICIES, TableReader, source_sql};
use super::{ProgressLog, key_text, mark_epoch};
use crate::base::threads::lock;
use crate::capture::ledger::{self, nonce};
use crate::capture::reader::Reader;
use crate::capture::shape::Shaper;
use crate::capture::survey::Candidate;
use crate::log::batch::BatchBuilder;
use crate::log::chunks::{Mark, Progress, Settled, key_of};
use crate::log::postgres::link::ReaderLink;
use crate::log::postgres::query_one;
use crate::log::postgres::read_ahead::{Consumer, Item, Producer};
use crate::pipeline::ReaderMessage;
use crate::sql::postgres::explain_replication;
use crate::{Error, Result};

/// The point of the WAL that a snapshot shows.
pub(in crate::capture) struct Moment {
    pub(in crate::capture) position: Lsn,
    /// As `pg_current_snapshot` gives it.
    pub(in crate::capture) transactions: String,
    stamp: Snapshot,
}

impl Moment {
    pub(in crate::capture) fn of(connection: &mut Connection, position: Lsn) -> Result<Self> {
        let sql = "SELECT pg_current_snapshot() AS transactions, pg_snapshot_xmax(pg_current_snapshot()) AS xid,
                          (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS time_us";
        let row = query_one(connection, sql)?;
        let stamp =
            Snapshot { lsn: position.0, xid: row.get("xid")?, time_us: row.get("time_us")? };
        Ok(Self { position, transactions: row.get("transactions")?, stamp })
    }
}

/// Whether the tables are read in the order of their keys, so that chunks can go on after a crash.
fn is_resumable(reader: &Reader) -> bool {
    reader.capture.is_plain() && reader.keeper.home.store().is_some()
}

/// Closing the connection at the end gives up the snapshot, and a temporary slot.
pub(in crate::capture) fn read(
    reader: &Reader,
    mut connection: Connection,
    rows: &mut Producer<'_, Arc<Table>>,
) -> Result<()> {
    connection.query(&format!("{NO_POLICIES}; SAVEPOINT postroom")).map_err(explain_replication)?;
    let (capture, has_generated_keys) =
        (&reader.capture, reader.keeper.survey().publishes_generated());
    for (candidate, _) in reader.plan.snapshot.iter().flatten() {
        let table_reader = TableReader { capture, candidate, has_generated_keys };
        let mut read = || {
            let table = Arc::new(table_reader.describe(&mut connection)?);
            rows.heading(table.clone())?;
            // Debezium's has the rows of the tables that inherit from it, too.
            let source =
                if capture.is_plain() { source_sql(candidate) } else { candidate.quoted() };
            let order = match is_resumable(reader) && !candidate.layout.key.is_empty() {
                true => format!(" ORDER BY {}", table_reader.key_sql("")),
                false => String::new(),
            };
            table_reader.read_all(&mut connection, (&table, &source, &order), |row| rows.row(row))
        };
        read().map_err(|error| in_snapshot(error, candidate))?;
        // This lets go of the table's lock, and keeps the snapshot.
        connection.ask("ROLLBACK TO postroom").map_err(explain_replication)?;
    }
    Ok(())
}

fn in_snapshot(error: Error, table: &Candidate) -> Error {
    error.context(format_args!("in the snapshot of \"{table}\""))
}

struct Sender<'a> {
    reader: &'a Reader,
    shaper: MutexGuard<'a, Shaper>,
    link: &'a ReaderLink,
    stamp: Snapshot,
    batch: BatchBuilder,
    /// A row's place is known only once the next has been read.
    held: Option<(Arc<Table>, Row, SnapshotPlace)>,
    /// Of the tables whose last row is the held one, or before it.
    finished: Vec<Mark>,
    log: ProgressLog,
}

/// The table whose rows are being sent.
struct Current<'a> {
    table: Arc<Table>,
    candidate: &'a Candidate,
    snapshot: &'a ledger::Snapshot,
    is_first: bool,
    epoch: String,
    began: Instant,
    rows: u64,
}

/// Sends what [`read`] gives.
pub(in crate::capture) fn send(
    reader: &Reader,
    rows: &mut Consumer<'_, Arc<Table>>,
    link: &ReaderLink,
    moment: &Moment,
) -> Result<()> {
    let mut sender = Sender {
        reader,
        shaper: lock(&reader.capture.shaper),
        link,
        stamp: moment.stamp,
        batch: BatchBuilder::default(),
        held: None,
        finished: Vec::new(),
        log: ProgressLog(Instant::now()),
    };
    let outcome = sender.send_all(rows);
    sender.hand_over().and(outcome)
}

impl<'a> Sender<'a> {
    fn send_all(&mut self, rows: &mut Consumer<'_, Arc<Table>>) -> Result<()> {
        let tables = self.reader.plan.snapshot.as_deref().unwrap_or_default();
        let (began, mut planned) = (Instant::now(), tables.iter().enumerate());
        let (mut current, mut total) = (None, 0);
        while let Some(item) = rows.next()? {
            match (item, &mut current) {
                (Item::Heading(table), _) => {
                    current.take().into_iter().for_each(|done| self.finish(&done));
                    let (index, (candidate, snapshot)) = planned.next().ok_or_else(stray_rows)?;
                    let (number, all) = (index + 1, tables.len());
                    tracing::info!("snapshot: reading \"{candidate}\", table {number} of {all}");
                    current = Some(self.begin(table, (candidate, snapshot), index == 0)?);
                }
                (Item::Row(row), Some(current)) => {
                    self.send_row(current, row).map_err(|it| in_snapshot(it, current.candidate))?;
                    total += 1;
                }
                (Item::Row(_), None) => return Err(stray_rows()),
            }
        }
        if !self.link.is_stopping() {
            current.into_iter().for_each(|done| self.finish(&done));
            self.release(true, true)?;
            tracing::info!("snapshot: read {total} rows in {} s", began.elapsed().as_secs());
        }
        Ok(())
    }

    fn begin(
        &mut self,
        table: Arc<Table>,
        (candidate, snapshot): (&'a Candidate, &'a ledger::Snapshot),
        is_first: bool,
    ) -> Result<Current<'a>> {
        let mut epoch = String::new();
        self.reader.keeper.edit_entry(&candidate.ledger_name(), |entry| {
            entry.epoch = if snapshot.truncates { nonce() } else { entry.epoch.clone() };
            (epoch, entry.is_blank) = (entry.epoch.clone(), false);
        });
        if snapshot.truncates {
            let batch = &mut self.batch;
            self.shaper
                .truncate(&table, self.stamp.lsn, &epoch, &mut |entry| batch.push(entry, None))?;
        }
        epoch.retain(|_| self.reader.capture.is_plain());
        Ok(Current { table, candidate, snapshot, is_first, epoch, began: Instant::now(), rows: 0 })
    }

    fn send_row(&mut self, current: &mut Current<'_>, mut row: Row) -> Result<()> {
        let first_in_table = current.rows == 0;
        let last_sent = self.release(first_in_table, false)?.filter(|_| !first_in_table);
        if self.batch.is_full() {
            let key = &current.candidate.layout.key;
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

    fn finish(&mut self, current: &Current<'_>) {
        self.finished.push(self.mark(current, None, true));
    }

    /// Unless the snapshot can go on from it, it only shows how far that has got.
    fn mark(&self, current: &Current<'_>, after: Option<Vec<String>>, is_last: bool) -> Mark {
        let Current { candidate, snapshot, rows, began, .. } = *current;
        let is_resumable = is_resumable(self.reader);
        let mut progress = Progress {
            rows,
            estimated_rows: if is_last { Some(rows) } else { candidate.estimate() },
            busy_ms: began.elapsed().as_millis() as u64,
            ..Progress::default()
        };
        if is_resumable && (is_last || after.is_some()) {
            let settled = Some(Settled { position: self.stamp.lsn, time_us: self.stamp.time_us });
            let (key, has_truncated) = (candidate.layout.key.clone(), snapshot.truncates);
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

    fn hand_over(&mut self) -> Result<()> {
        self.link.report(ReaderMessage::Batch(self.batch.take()?), || Ok(()))
    }
}

fn stray_rows() -> Error {
    Error::failed("the snapshot has rows of a table that it wasn't to read")
}
