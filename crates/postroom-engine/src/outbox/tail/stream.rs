//! From the replication stream to the outbox's events.

use postroom::Dialect;
use postroom_model::{Change, Relation, Row, Value};
use postroom_pgwal::Message;

use super::reader::Reader;
use crate::log::batch::Place;
use crate::log::postgres::feed::Feed;
use crate::outbox::recorded_layout::RecordedColumn;
use crate::sql::{Column, DialectExt, Kind, Table};
use crate::{Error, Result};

const BYTEA_OID: u32 = 17;

/// Where the columns of interest are in the stream's rows. A change to the table can move them.
struct Positions {
    /// For each, where its value may be, best first, and whether that was a bytea then.
    shape: Vec<Vec<(usize, bool)>>,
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

    /// Reads the relation by the newest of the route's layouts that fits it.
    fn locate(&self, relation: &Relation) -> Result<Positions> {
        let tries =
            self.reader.outbox.recorded.history().map(|then| self.locate_as(relation, then));
        let first_fit =
            tries.reduce(|earlier, later| earlier.or_else(|error| later.or(Err(error))));
        first_fit.unwrap_or_else(|| Err(Error::failed("the route has no layout")))
    }

    fn locate_as<'r>(
        &self,
        relation: &Relation,
        then: impl Fn(&Column) -> Option<&'r RecordedColumn>,
    ) -> Result<Positions> {
        let (outbox, layout) = (&self.reader.outbox, &self.reader.outbox.layout);
        let unfit = |problem: String| {
            Error::failed(format!("the WAL's next event {problem}")).with_fix(
                "if a column was renamed since, give it the name that it had then, until the older \
                 events are through",
            )
        };
        let place_of = |name: &str| relation.columns.iter().position(|column| column.name == name);
        let mut numbered = Vec::new();
        let mut find = |column: &Column, is_needed: bool| {
            let then = then(column);
            let name = then.map_or(&column.name, |then| &then.name);
            let position = place_of(name).or_else(|| {
                fixed_place(&outbox.table, column).filter(|place| *place < relation.columns.len())
            });
            numbered.extend(then.map(|then| then.number).zip(position));
            match position {
                None if is_needed => Err(unfit(format!("has no column \"{name}\""))),
                position => Ok(position),
            }
        };
        let mut shape = Vec::new();
        for column in &outbox.shape.columns {
            // Rows from before an optional column was added just have no value in it.
            let mut optional = [&layout.headers, &layout.schema_version, &layout.payload_bytes]
                .into_iter()
                .flatten();
            let position = find(column, optional.all(|other| other.name != column.name))?;
            // A migration fills the new column by an update, which the stream doesn't show.
            let predecessor =
                outbox.recorded.dropped_predecessor(&outbox.table, column).and_then(place_of);
            let with_type = |position: usize| {
                let type_oid = relation.columns[position].type_oid;
                let is_as_now = type_oid == column.type_oid && column.kind == Kind::Bytes;
                (
                    position,
                    is_as_now || type_oid == BYTEA_OID || outbox.recorded.is_binary_type(type_oid),
                )
            };
            shape.push(position.into_iter().chain(predecessor).map(with_type).collect());
        }
        let handle =
            layout.handle.as_ref().map_or(Ok(None), |c| find(c, self.reader.settles_rows))?;
        let marker =
            layout.markers.first().map_or(Ok(None), |marker| find(&marker.column, false))?;
        // Columns keep their order, which shows when two have swapped names.
        numbered.sort();
        if !numbered.is_sorted_by_key(|(_, position)| position) {
            return Err(unfit("has its columns in another order than the table".to_owned()));
        }
        Ok(Positions { shape, handle, marker })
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
        let field = |(places, column): (&Vec<(usize, bool)>, &Column)| {
            let is_filled = |(position, _): &&(usize, bool)| {
                !matches!(row.get(*position), None | Some(Value::Null))
            };
            let Some(&(position, was_binary)) = places.iter().find(is_filled) else {
                return Ok(Value::Null);
            };
            Ok(match value(position) {
                value if was_binary == (column.kind == Kind::Bytes) => value,
                Value::Text(text) if was_binary => {
                    Value::Text(Dialect::Postgres.syntax().read_bytes(&text)?)
                }
                Value::Text(text) => Value::Binary(text),
                value => value,
            })
        };
        let fields = positions.shape.iter().zip(&outbox.shape.columns).map(field);
        let entry = outbox.shape.entry(&fields.collect::<Result<Row>>()?, handle)?;
        let handle =
            self.reader.settles_rows.then(|| outbox.require_handle(handle.map(str::to_owned)));
        let batch = &mut self.feed.batch;
        if handle.is_some() && batch.checkpoint.xids.last() != Some(&xid) {
            batch.checkpoint.xids.push(xid);
        }
        (batch.transaction, batch.checkpoint.last_place) = (Some(xid), place);
        batch.checkpoint.latest_commit_us = batch.checkpoint.latest_commit_us.max(commit_time_us);
        match self.reader.sent.iter().any(|cursor| cursor.covers(place, commit_time_us)) {
            true => batch.pass_over(&entry, handle.transpose()?),
            false => batch.push(entry, handle.transpose()?),
        }
        self.feed.hand_over_if_overfull()
    }
}

/// Where every row of the WAL has `column`, under whichever name, if no column before it was ever
/// dropped or is left out.
fn fixed_place(table: &Table, column: &Column) -> Option<usize> {
    let before =
        table.columns.iter().filter(|other| other.number < column.number && !other.is_computed);
    Some(before.count()).filter(|count| usize::try_from(column.number) == Ok(count + 1))
}
