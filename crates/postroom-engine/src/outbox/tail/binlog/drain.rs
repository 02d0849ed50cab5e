//! The rows from before a route's position in the binlog.
//!
//! # Why the drain fits the stream
//!
//! No snapshot can be tied to a position without a lock. But queries see all that lies before the
//! position, so one query that is made afterwards finds every such row, and some later ones too. The
//! binlog's end is read next. The inserts between the position and that end are those later ones, and
//! the drain leaves them to the stream.
//!
//! The query's answer goes to a temporary file, so that it holds up no DDL while the sink is slow. A
//! route that settles rows keeps only their handles there, and loads them as polling does.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use postroom_model::{Row, Value};

use super::inserts::Inserts;
use crate::log::batch::BatchBuilder;
use crate::log::mysql::{Bookmark, Feed, ReaderLink, present_offset};
use crate::log::spool::{Spool, SpooledRows};
use crate::outbox::OutboxRow;
use crate::outbox::reading::OpenOutbox;
use crate::outbox::row_queue::RowQueue;
use crate::outbox::tail::errand::Errand;
use crate::outbox::tail::reader::Reader;
use crate::outbox::tail::stream::Logged;
use crate::pipeline::ReaderMessage;
use crate::sql::Fields;
use crate::{Error, Result};

const CHUNK_BYTES: usize = 256 << 10;

/// In the order in which to send them: whole rows, or only their handles.
#[derive(Default)]
struct Found {
    spool: Spool,
    chunks: Vec<SpooledRows>,
    rest: Vec<Row>,
    rest_bytes: usize,
}

pub(super) fn run(
    reader: &Reader,
    link: &ReaderLink,
    from: &Bookmark,
    batch: &mut BatchBuilder,
) -> Result<()> {
    let (open, to_drain, by_handles) =
        (reader.open.clone(), reader.to_drain.clone(), reader.settles_rows);
    let find = async move {
        let found = find(&open, &to_drain, by_handles).await;
        let found = found.map_err(|error| error.context("cannot read the outbox"))?;
        Ok((found, present_offset(&open.db).await?))
    };
    let (Found { chunks, rest, .. }, end) =
        Errand::start(&reader.runtime, find).wait_beside(link)?;
    if chunks.is_empty() && rest.is_empty() {
        return Ok(());
    }
    let left = left_to_stream(reader, link, from, end)?;
    let mut send = |row: OutboxRow| {
        let name = row.row.as_ref().map(|row| &row.0).or(row.id.as_ref());
        if name.is_none_or(|name| !left.contains(name)) {
            reader.push_from_table(batch, row)?;
        }
        match batch.is_full() {
            true => link.report(ReaderMessage::Batch(batch.take()?), || Ok(())),
            false => Ok(()),
        }
    };
    let chunks = chunks.into_iter().map(|chunk| chunk.read().map_err(file_fault));
    for rows in chunks.chain([Ok(rest)]).take_while(|_| !link.is_stopping()) {
        let (rows, outbox) = (rows?, &reader.open.outbox);
        if !by_handles {
            rows.into_iter().try_for_each(|row| send(outbox.read_selected(row)?))?;
            continue;
        }
        let handle =
            |row: &Row| outbox.require_handle(row.first().and_then(Value::as_str).map(Into::into));
        let mut queue = RowQueue::new(rows.iter().map(handle).collect::<Result<Vec<_>>>()?);
        while !queue.is_empty() {
            let (open, to_drain) = (Arc::clone(&reader.open), reader.to_drain.clone());
            let load = async move {
                let rows = queue.load(&open.db, &open.outbox, &to_drain).await?;
                open.require_unchanged().await.map(|()| (queue, rows))
            };
            let rows;
            (queue, rows) = Errand::start(&reader.runtime, load).wait_beside(link)?;
            rows.into_iter().try_for_each(&mut send)?;
        }
    }
    Ok(())
}

async fn find(open: &OpenOutbox, to_drain: &str, by_handles: bool) -> Result<Found> {
    let (db, outbox, mut found) = (&open.db.without_time_limit(), &open.outbox, Found::default());
    let has_due_rows = match outbox.any_fallen_due_sql(to_drain) {
        Some(sql) => db.has_rows(sql).await?,
        None => false,
    };
    let select = match (by_handles, has_due_rows) {
        (true, true) => {
            for handle in outbox.list_due(db, to_drain, usize::MAX).await? {
                found.add(vec![Value::Text(handle.into())])?;
            }
            return Ok(found);
        }
        (true, false) => format!(
            "SELECT {} FROM {} WHERE {to_drain} AND {} ORDER BY {}",
            outbox.handle_sql(outbox.handle_column()?),
            outbox.quoted_name(),
            outbox.is_untimed_sql(),
            outbox.untimed_order_sql(),
        ),
        (false, true) => {
            let is_due = format!("{to_drain} AND {}", outbox.is_due_sql());
            outbox.select_with(&is_due, &outbox.mixed_order_sql(), None, &[])
        }
        (false, false) => outbox.select_untimed(to_drain, None),
    };
    let mut added = Ok(());
    let mut add = |row: Fields| {
        added = found.add(row.into_values());
        if added.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    };
    db.scan(select, &mut add).await?;
    added?;
    open.require_unchanged().await.map(|()| found)
}

impl Found {
    fn add(&mut self, row: Row) -> Result<()> {
        let size = |value: &Value| size_of::<Value>() + value.bytes().map_or(0, |it| it.len());
        self.rest_bytes += row.iter().map(size).sum::<usize>();
        self.rest.push(row);
        if self.rest_bytes >= CHUNK_BYTES {
            self.chunks.push(self.spool.write(&self.rest).map_err(file_fault)?);
            (self.rest, self.rest_bytes) = Default::default();
        }
        Ok(())
    }
}

fn file_fault(error: std::io::Error) -> Error {
    Error::outage(format!("cannot keep the outbox's rows in a temporary file: {error}"))
        .with_fix("point TMPDIR at a folder with room for them")
}

/// The handles, or else the ids, of the rows that are inserted from the bookmark up to `end`.
fn left_to_stream(
    reader: &Reader,
    link: &ReaderLink,
    from: &Bookmark,
    end: u64,
) -> Result<HashSet<String>> {
    let (outbox, mut feed) = (&reader.open.outbox, Feed::open(link, from.clone())?);
    feed.withhold_position(true);
    let (mut inserts, mut positions, mut left) = (Inserts::new(reader, None), None, HashSet::new());
    while feed.offset() < end && feed.read()? {
        while let Some(logged) = inserts.next(&mut feed)? {
            match (logged, &positions) {
                (Logged::Layout(layout), _) => positions = Some(layout?),
                (Logged::Commit(offset), _) => feed.advance_to(offset),
                (Logged::Insert(row), Some(positions)) => left.extend(match positions.handle {
                    Some(at) => row.get(at).and_then(|handle| outbox.logged_handle(handle)),
                    None => {
                        let values = positions.shape_values(&row, outbox)?;
                        outbox.shape.raw_id(&values).map(str::to_owned)
                    }
                }),
                _ => {}
            }
        }
    }
    Ok(left)
}
