//! The thread that reads one table for a snapshot beside the stream. It holds nothing between chunks.
//!
//! # Why a chunk fits the stream
//!
//! Its [two marks](crate::log::chunks) are ends of the binlog. The first counts only once all before it is
//! visible, since a commit is logged before queries see it. The second is read after the chunk, and nothing
//! is visible before it is logged. Neither needs GTIDs.
//!
//! DDL is logged before it lets go of its table. So if a chunk was read under another definition than the
//! stream's, the stream meets that DDL before the chunk's second mark, and the attempt ends there.
//!
//! A keyless table's change can't take its row out of a snapshot, so there must be none between the marks.
//! MariaDB's are one and the same. On MySQL the stream is asked, and the snapshot is begun anew until so.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use postroom_model::{Row, Value};
use sha2::{Digest, Sha256};
use tokio_util::sync::DropGuard;

use super::session::Session;
use super::table::TableReader;
use crate::base::threads::{self, lock};
use crate::capture::CaptureSpec;
use crate::capture::backend::CapturedTable;
use crate::capture::ledger::Extent;
use crate::capture::mysql::ledger::{Keeper, MySql};
use crate::capture::mysql::reader::{Access, Reader};
use crate::capture::mysql::survey::Captured;
use crate::capture::snapshot::{
    ChunkSource, Job, Method, Piece, Report, WorkerHandle, require_key, spool,
};
use crate::log::chunks::Progress;
use crate::log::mysql::offset_of;
use crate::{Error, Result};

/// A wait for a quiet moment is worth a word after this long.
pub(super) const NOTABLE_WAIT: Duration = Duration::from_secs(2);
pub(super) const QUIET_MOMENT_INTERVAL: Duration = Duration::from_millis(10);

pub(in crate::capture) struct RunningWorker {
    _stop: DropGuard,
}

impl WorkerHandle for RunningWorker {
    type Connection = ();

    fn take_connection(&mut self) -> Option<()> {
        None
    }
}

impl ChunkSource for Reader {
    type Backend = MySql;
    /// The offset after it.
    type Transaction = u64;
    type Horizon = u64;
    type Worker = RunningWorker;

    fn capture(&self) -> &CaptureSpec {
        &self.access.capture
    }

    fn keeper(&self) -> &Keeper {
        &self.keeper
    }

    fn shows(horizon: &u64, transaction: u64) -> bool {
        transaction <= *horizon
    }

    fn start_worker(&self, job: Job<MySql, u64>, _: Option<()>) -> Result<RunningWorker> {
        let Job { table, id, method, extent, progress, reports } = job;
        let (stop, keeper) = (self.access.stop.child_token(), self.keeper.clone());
        let access = Access { stop: stop.clone(), ..self.access.clone() };
        threads::spawn("snapshot", move || {
            let read = || {
                let condition = match &extent {
                    Extent::Where(sql) => require_key(&table).map(|()| Some(sql.as_str()))?,
                    Extent::All | Extent::Partition(..) => None,
                };
                let reader = TableReader::new(&access.capture, &table, condition)?;
                let versions = access.capture.is_plain().then(|| Versions::new(&id, &table));
                let (session, keeper, reports) = (Session::open(&access)?, &*keeper, &reports);
                Worker { session, reader, keeper, progress, versions, reports }.run(method)
            };
            _ = reports.send(read().map_or_else(Report::Failed, |it| Report::Read(it.into())));
        })?;
        Ok(RunningWorker { _stop: stop.drop_guard() })
    }
}

struct Worker<'a> {
    session: Session<'a>,
    reader: TableReader<'a>,
    keeper: &'a Keeper,
    progress: Progress,
    versions: Option<Versions>,
    reports: &'a SyncSender<Report<u64>>,
}

/// Ends each row with what makes its id in postroom's own format: the same if this snapshot sends the same
/// row again, and otherwise another.
struct Versions {
    seed: Sha256,
    /// Rows with no key may be equal, so they are counted too.
    count: Option<u64>,
}

impl Versions {
    fn new(snapshot: &str, table: &Captured) -> Self {
        let seed = Sha256::new_with_prefix(format!("{snapshot} {table}"));
        Self { seed, count: table.key().is_empty().then_some(0) }
    }

    fn append_to(&mut self, row: &mut Row) {
        let mut digest = self.seed.clone();
        for bytes in row.iter().map(Value::bytes) {
            digest.update(bytes.map_or(u64::MAX, |bytes| bytes.len() as u64).to_be_bytes());
            digest.update(bytes.map_or(&[][..], |bytes| bytes));
        }
        if let Some(count) = &mut self.count {
            *count += 1;
            digest.update(count.to_be_bytes());
        }
        row.push(Value::Text(hex::encode(&digest.finalize()[..12]).into()));
    }
}

pub(super) fn too_busy() -> Error {
    Error::outage("the table has no key, and was being written to at each moment that was tried")
        .with_fix(
            "give it a primary key, which may be an INVISIBLE column; or wait for a quiet moment",
        )
}

impl Worker<'_> {
    /// Returns the last piece.
    fn run(mut self, method: Method) -> Result<Piece<u64>> {
        if self.progress.estimated_rows.is_none() {
            self.progress.estimated_rows = self.reader.estimate(&mut self.session)?;
        }
        if method == Method::Whole {
            return self.read_whole();
        }
        let mut horizon = offset_of(&self.session.visible_end()?);
        self.report(Report::Horizon(horizon))?;
        let Some(cursor) = self.reader.cursor().filter(|_| method == Method::Chunks) else {
            self.reader.has_rows(&mut self.session)?;
            return self.piece(horizon, Vec::new(), true);
        };
        self.reader.find_range(&mut self.session, &cursor, &mut self.progress)?;
        loop {
            let limit = lock(&self.keeper.pace).rows();
            let (mut rows, is_last) =
                self.reader.read_chunk(&mut self.session, &cursor, &mut self.progress, limit)?;
            self.versions
                .iter_mut()
                .for_each(|it| rows.iter_mut().for_each(|row| it.append_to(row)));
            let piece = self.piece(horizon, rows, is_last)?;
            if is_last {
                return Ok(piece);
            }
            let has_moved = std::mem::replace(&mut horizon, piece.offset) != horizon;
            self.report(Report::Read(piece.into()))?;
            if has_moved {
                self.session.wait_until_visible()?;
            }
        }
    }

    fn piece(&mut self, transactions: u64, rows: Vec<Row>, is_last: bool) -> Result<Piece<u64>> {
        Ok(Piece {
            table: Arc::clone(&self.reader.table.table),
            transactions,
            offset: self.session.end()?,
            stamp: self.session.stamp(),
            rows,
            spooled: VecDeque::new(),
            progress: self.progress.clone(),
            is_last,
        })
    }

    fn report(&self, report: Report<u64>) -> Result<()> {
        self.reports.send(report).map_err(|_| interrupted())
    }

    /// Whether the table had no change between the last horizon and this offset.
    fn was_quiet_until(&self, offset: u64) -> Result<bool> {
        let (answer, answered) = sync_channel(1);
        self.report(Report::Doubt { transactions: offset, offset, answer })?;
        answered.recv().map_err(|_| interrupted())
    }

    /// With a key, changes that the rows show already do no harm when they follow those.
    fn read_whole(mut self) -> Result<Piece<u64>> {
        let (table, began, mut has_told) = (self.reader.table, Instant::now(), false);
        let horizon = loop {
            let view = self.session.open_view()?;
            let horizon = offset_of(&view.start);
            self.report(Report::Horizon(horizon))?;
            if !table.key().is_empty() || horizon == view.end || self.was_quiet_until(view.end)? {
                break horizon;
            }
            if began.elapsed() >= NOTABLE_WAIT && !std::mem::replace(&mut has_told, true) {
                self.report(Report::Waiting(too_busy()))?;
            }
            std::thread::sleep(QUIET_MOMENT_INTERVAL);
        };
        let Self { session, reader, versions, .. } = &mut self;
        let spooled = spool(|take| {
            reader.read_all(session, |mut row| {
                versions.iter_mut().for_each(|versions| versions.append_to(&mut row));
                take(row)
            })
        })?;
        self.session.rows("COMMIT")?;
        let piece = Piece { spooled, ..self.piece(horizon, Vec::new(), true)? };
        // Other engines show a table as it is, and not as it was.
        let is_exact = table.definition.engine == "innodb" || !table.key().is_empty();
        if is_exact || self.was_quiet_until(piece.offset)? { Ok(piece) } else { Err(too_busy()) }
    }
}

fn interrupted() -> Error {
    Error::outage("the snapshot was interrupted")
}
