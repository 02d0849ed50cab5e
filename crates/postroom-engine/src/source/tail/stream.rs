//! From the replication stream to batches, while keeping the server informed.

use std::time::{Duration, Instant};

use postroom_model::{Change, Relation, Row, Value};
use postroom_pgwal::{Lsn, Message, ReplicationStream};

use super::link::{FINISH_TIME_LIMIT, Link, Report, WAKE_INTERVAL};
use super::reader::Reader;
use crate::db::postgres::explain_replication;
use crate::outbox::catalog::Column;
use crate::source::receipt::BatchBuilder;
use crate::{Error, Result};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// A new position is told sooner than that, and progress without events is passed on this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// After this much silence the server is asked for a sign of life, and after the limit given up.
const SILENCE_BEFORE_ASKING: Duration = Duration::from_secs(2);
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// A read that was answered this fast, with less than this, means a steady trickle of messages. A
/// nap then turns many small reads into one.
const BUSY_WAIT: Duration = Duration::from_micros(500);
const SMALL_READ_BYTES: usize = 128 << 10;
const NAP: Duration = Duration::from_millis(1);

/// Where the columns of interest are in the stream's rows. A change to the table can move them.
struct Positions {
    shape: Vec<usize>,
    handle: Option<usize>,
    marker: Option<usize>,
}

/// The connection, and what the server has been told over it.
struct Server {
    stream: ReplicationStream,
    told: Lsn,
    told_at: Instant,
    heard_at: Instant,
}

pub(super) struct Streamer<'a> {
    reader: &'a Reader,
    link: &'a Link,
    server: Server,
    positions: Option<Positions>,
    transaction: Option<u32>,
    /// Everything before this is in the batch or was handed over.
    position: Lsn,
    batch: BatchBuilder,
    handed_over_at: Instant,
}

impl<'a> Streamer<'a> {
    pub(super) fn new(
        reader: &'a Reader,
        stream: ReplicationStream,
        link: &'a Link,
        position: Lsn,
    ) -> Self {
        let now = Instant::now();
        Self {
            reader,
            link,
            server: Server { stream, told: position, told_at: now, heard_at: now },
            positions: None,
            transaction: None,
            position,
            batch: BatchBuilder::default(),
            handed_over_at: now,
        }
    }

    /// After its last report the reader stays, to pass on the positions that are still to settle.
    pub(super) fn run(mut self) -> Result<()> {
        let last_report = match self.stream() {
            Ok(()) => Report::End,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => Report::Failure(error),
        };
        self.hand_over()?;
        self.report(last_report)?;
        while !self.link.is_stopping() {
            // Nobody may be listening for an error by now; the watchdog notices a lost server.
            self.server.keep_informed(self.link)?;
            std::thread::park_timeout(WAKE_INTERVAL);
        }
        self.server.stream.finish(self.link.confirmed(), FINISH_TIME_LIMIT).map_err(lost)
    }

    fn stream(&mut self) -> Result<()> {
        while !self.link.is_stopping() {
            let began = Instant::now();
            let read_bytes = self.server.read()?;
            let is_trickling =
                (1..SMALL_READ_BYTES).contains(&read_bytes) && began.elapsed() < BUSY_WAIT;
            while let Some(message) = self.server.stream.next_buffered().map_err(lost)? {
                self.take(message)?;
                if self.reader.end.is_some_and(|end| self.position >= end) {
                    return Ok(());
                }
            }
            let has_progress = self.batch.receipt.lsn.is_some()
                && self.handed_over_at.elapsed() >= PROGRESS_INTERVAL;
            if !self.batch.is_empty() || has_progress {
                self.hand_over()?;
            }
            self.server.keep_informed(self.link)?;
            if is_trickling {
                std::thread::sleep(NAP);
            }
        }
        Ok(())
    }

    fn take(&mut self, message: Message) -> Result<()> {
        let table_oid = self.reader.outbox.table.oid;
        match message {
            Message::Begin { xid, .. } => self.transaction = Some(xid),
            Message::Commit { end_lsn, .. } => {
                self.transaction = None;
                self.advance(end_lsn);
            }
            Message::Keepalive { wal_end, reply_requested } => {
                // This is what lets the slot of an idle outbox follow other tables' WAL.
                if self.transaction.is_none() {
                    self.advance(wal_end);
                }
                if reply_requested && self.server.told_at.elapsed() >= PROGRESS_INTERVAL {
                    self.server.tell(self.link)?;
                }
            }
            Message::Relation(relation) if relation.oid == table_oid => {
                self.positions = Some(self.locate(&relation)?);
            }
            Message::Change { relation_oid, change: Change::Insert { after }, .. }
                if relation_oid == table_oid =>
            {
                self.insert(&after)?;
            }
            Message::Relation(_) | Message::Change { .. } | Message::Truncate { .. } => {}
        }
        Ok(())
    }

    /// While the server reads up to the slot's position, its keepalives are from before that.
    fn advance(&mut self, position: Lsn) {
        if position > self.position {
            self.position = position;
            self.batch.receipt.lsn = Some(position.0);
        }
    }

    fn locate(&self, relation: &Relation) -> Result<Positions> {
        let outbox = &self.reader.outbox;
        let find = |column: &Column| relation.columns.iter().position(|c| c.name == column.name);
        let require = |column: &Column| {
            find(column).ok_or_else(|| {
                Error::failed(format!("the WAL's next event has no column \"{}\"", column.name))
                    .with_help(
                        "if the column was renamed or added since, run with --column as it was \
                         before, until the older events are through",
                    )
            })
        };
        let handle = match self.reader.settles_rows {
            true => Some(require(outbox.handle_column()?)?),
            false => outbox.layout.handle.as_ref().and_then(find),
        };
        // Rows from before an optional column was added just have no value in it.
        let layout = &outbox.layout;
        let is_optional = |column: &Column| {
            [&layout.headers, &layout.schema_version, &layout.payload_bytes]
                .into_iter()
                .flatten()
                .any(|c| c.name == column.name)
        };
        let shape = outbox.shape.columns.iter().map(|column| match find(column) {
            None if is_optional(column) => Ok(usize::MAX),
            _ => require(column),
        });
        Ok(Positions {
            shape: shape.collect::<Result<_>>()?,
            handle,
            marker: layout.markers.first().and_then(|marker| find(&marker.column)),
        })
    }

    fn insert(&mut self, row: &Row) -> Result<()> {
        let (Some(positions), Some(xid)) = (&self.positions, self.transaction) else {
            return Err(Error::failed("the server sent a row before its table or its transaction"));
        };
        let outbox = &self.reader.outbox;
        let value = |position: usize| row.get(position).cloned().unwrap_or(Value::Null);
        // Marking a row can move it to another partition, which the WAL shows as an insert.
        let marked = outbox.layout.markers.first().zip(positions.marker);
        if marked.is_some_and(|(marker, position)| marker.says_sent(&value(position))) {
            return Ok(());
        }
        let handle = positions.handle.and_then(|position| row.get(position)?.as_str());
        let entry = outbox
            .shape
            .entry(&positions.shape.iter().map(|p| value(*p)).collect::<Row>(), handle)?;
        let handle =
            self.reader.settles_rows.then(|| outbox.require_handle(handle.map(str::to_owned)));
        if handle.is_some() && self.batch.receipt.xids.last() != Some(&xid) {
            self.batch.receipt.xids.push(xid);
        }
        self.batch.push(entry, handle.transpose()?);
        if self.batch.is_full() { self.hand_over() } else { Ok(()) }
    }

    fn hand_over(&mut self) -> Result<()> {
        let batch = self.batch.take()?;
        self.handed_over_at = Instant::now();
        self.report(Report::Batch(batch))
    }

    /// While the route has no room the socket isn't read, so the silence is ours.
    fn report(&mut self, report: Report) -> Result<()> {
        self.link.report(report, || {
            self.server.heard_at = Instant::now();
            self.server.keep_informed(self.link)
        })
    }
}

impl Server {
    fn read(&mut self) -> Result<usize> {
        let read_bytes = self.stream.fill(WAKE_INTERVAL).map_err(lost)?;
        if read_bytes > 0 {
            self.heard_at = Instant::now();
        } else if self.heard_at.elapsed() >= SILENCE_LIMIT {
            return Err(Error::outage("the replication connection has gone silent"));
        }
        Ok(read_bytes)
    }

    fn keep_informed(&mut self, link: &Link) -> Result<()> {
        let interval =
            if link.confirmed() > self.told { PROGRESS_INTERVAL } else { STATUS_INTERVAL };
        if self.told_at.elapsed() >= interval { self.tell(link) } else { Ok(()) }
    }

    fn tell(&mut self, link: &Link) -> Result<()> {
        (self.told, self.told_at) = (link.confirmed(), Instant::now());
        let ask = self.heard_at.elapsed() >= SILENCE_BEFORE_ASKING;
        self.stream.send_status(self.told, ask).map_err(lost)
    }
}

fn lost(error: postroom_pgwal::Error) -> Error {
    explain_replication(error).context("cannot read the slot")
}
