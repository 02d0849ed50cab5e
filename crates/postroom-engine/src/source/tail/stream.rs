//! From the replication stream to the outbox's events.

use postroom_model::{Change, Relation, Row, Value};
use postroom_pgwal::Message;

use super::cursor::Place;
use super::reader::Reader;
use crate::outbox::catalog::Column;
use crate::source::wal::feed::Feed;
use crate::{Error, Result};

/// Where the columns of interest are in the stream's rows. A change to the table can move them.
struct Positions {
    shape: Vec<usize>,
    handle: Option<usize>,
    marker: Option<usize>,
}

struct Transaction {
    xid: u32,
    commit_time_us: i64,
    /// Where its last event so far ends.
    place: Place,
}

pub(super) struct Streamer<'a> {
    reader: &'a Reader,
    feed: Feed<'a>,
    positions: Option<Positions>,
    transaction: Option<Transaction>,
}

impl<'a> Streamer<'a> {
    pub(super) fn new(reader: &'a Reader, feed: Feed<'a>) -> Self {
        Self { reader, feed, positions: None, transaction: None }
    }

    pub(super) fn run(mut self) -> Result<()> {
        let outcome = self.stream();
        self.feed.conclude(outcome)
    }

    fn stream(&mut self) -> Result<()> {
        while self.feed.read()? {
            while let Some(message) = self.feed.next_message()? {
                self.take(message)?;
                if self.reader.end.is_some_and(|end| self.feed.position() >= end) {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, message: Message) -> Result<()> {
        let table_oid = self.reader.outbox.table.oid;
        match message {
            Message::Begin { xid, commit_lsn, commit_time_us, .. } => {
                let place = Place::at(commit_lsn);
                self.transaction = Some(Transaction { xid, commit_time_us, place });
            }
            Message::Commit { end_lsn, .. } => {
                self.transaction = None;
                self.feed.advance(end_lsn);
            }
            Message::Relation(relation) if relation.oid == table_oid => {
                self.positions = Some(self.locate(&relation)?);
            }
            Message::Change { relation_oid, change: Change::Insert { after }, .. }
                if relation_oid == table_oid =>
            {
                self.insert(&after)?;
            }
            _ => {}
        }
        Ok(())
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
        let (Some(positions), Some(transaction)) = (&self.positions, &mut self.transaction) else {
            return Err(Error::failed("the server sent a row before its table or its transaction"));
        };
        transaction.place.ordinal += 1;
        let Transaction { xid, commit_time_us, place } = *transaction;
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
        let batch = &mut self.feed.batch;
        if handle.is_some() && batch.receipt.xids.last() != Some(&xid) {
            batch.receipt.xids.push(xid);
        }
        batch.receipt.last_place = place;
        batch.receipt.latest_commit_us = batch.receipt.latest_commit_us.max(commit_time_us);
        match self.reader.sent.iter().any(|cursor| cursor.covers(place, commit_time_us)) {
            true => batch.pass_over(&entry, handle.transpose()?),
            false => batch.push(entry, handle.transpose()?),
        }
        self.feed.hand_over_if_overfull()
    }
}
