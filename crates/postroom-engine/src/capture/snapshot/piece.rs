//! What passes between the stream and the thread that reads one table for a snapshot beside it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use postroom_model::{Row, Table};

use crate::capture::CaptureSpec;
use crate::capture::backend::Backend;
use crate::capture::ledger::{Extent, Keeper};
use crate::log::chunks::Progress;
use crate::log::spool::{Spool, SpooledRows};
use crate::{Error, Result};

pub(in crate::capture) const MAX_CHUNK_BYTES: usize = 512 << 10;
const SPOOLED_ROWS: usize = 64;

/// A log's reader, as far as snapshots beside its stream depend on the database.
pub(in crate::capture) trait ChunkSource {
    type Backend: Backend;
    /// Names a transaction of the stream.
    type Transaction: Copy;
    /// Names the transactions that a read shows.
    type Horizon: Clone + Send + 'static;
    /// Dropping it stops the worker.
    type Worker: WorkerHandle;

    fn capture(&self) -> &CaptureSpec;

    fn keeper(&self) -> &Keeper<Self::Backend>;

    fn shows(horizon: &Self::Horizon, transaction: Self::Transaction) -> bool;

    fn start_worker(
        &self,
        job: Job<Self::Backend, Self::Horizon>,
        spare: Option<Spare<Self>>,
    ) -> Result<Self::Worker>;
}

pub(in crate::capture) trait WorkerHandle {
    type Connection;

    /// The worker has reported a horizon, so it has a connection.
    fn note_connected(&mut self) {}

    /// Its connection, if it has finished with that.
    fn take_connection(&mut self) -> Option<Self::Connection>;
}

/// The connection of an earlier worker.
pub(in crate::capture) type Spare<S> = <<S as ChunkSource>::Worker as WorkerHandle>::Connection;

pub(in crate::capture) struct Job<B: Backend, H> {
    pub(in crate::capture) table: B::Table,
    /// The snapshot's.
    pub(in crate::capture) id: String,
    pub(in crate::capture) method: Method,
    pub(in crate::capture) extent: Extent,
    pub(in crate::capture) progress: Progress,
    pub(in crate::capture) reports: SyncSender<Report<H>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::capture) enum Method {
    /// Only finds out that the table can be read, and from where on its truncate may be sent.
    Truncate,
    Chunks,
    /// One statement, for a table that can't be read in chunks or has a statement of its own.
    Whole,
}

pub(in crate::capture) enum Report<H> {
    /// Transactions that whatever is read from now on will show.
    Horizon(H),
    /// Asks whether the table has had no change beyond the horizon, among the transactions before `offset`.
    Doubt {
        transactions: H,
        offset: u64,
        answer: SyncSender<bool>,
    },
    Waiting(Error),
    Read(Box<Piece<H>>),
    Failed(Error),
}

pub(in crate::capture) struct Piece<H> {
    pub(in crate::capture) table: Arc<Table>,
    /// It shows these transactions. One of a keyless table shows no other changes of that table.
    pub(in crate::capture) transactions: H,
    /// The stream's offset after all that it shows.
    pub(in crate::capture) offset: u64,
    pub(in crate::capture) stamp: postroom_model::Snapshot,
    pub(in crate::capture) rows: Vec<Row>,
    pub(in crate::capture) spooled: VecDeque<SpooledRows>,
    /// With it sent.
    pub(in crate::capture) progress: Progress,
    pub(in crate::capture) is_last: bool,
}

/// Keeps the rows that `read` gives in temporary files.
pub(in crate::capture) fn spool(
    read: impl FnOnce(&mut (dyn FnMut(Row) -> Result<()> + Send)) -> Result<()>,
) -> Result<VecDeque<SpooledRows>> {
    let (mut spool, mut spooled, mut rows) = (Spool::default(), VecDeque::new(), Vec::new());
    let mut write = |rows: &mut Vec<Row>| {
        let written = spool.write(&std::mem::take(rows)).map_err(|error| {
            Error::failed(format!("cannot keep rows in a temporary file: {error}")).with_fix(
                "point TMPDIR at a folder with room for the table, or give the table a key",
            )
        });
        written.map(|rows| spooled.push_back(rows))
    };
    let mut size_bytes = 0;
    read(&mut |row| {
        size_bytes += size_of_row(&row);
        rows.push(row);
        if rows.len() < SPOOLED_ROWS && size_bytes < MAX_CHUNK_BYTES {
            return Ok(());
        }
        size_bytes = 0;
        write(&mut rows)
    })?;
    write(&mut rows).map(|()| spooled)
}

pub(in crate::capture) fn unspool(rows: SpooledRows) -> Result<Vec<Row>> {
    rows.read()
        .map_err(|error| Error::outage(format!("cannot read rows from a temporary file: {error}")))
}

pub(in crate::capture) fn size_of_row(row: &Row) -> usize {
    row.iter().map(|value| size_of_val(value) + value.bytes().map_or(0, |bytes| bytes.len())).sum()
}
