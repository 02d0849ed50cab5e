//! A connector's snapshot: all tables as of one position, before the changes after it.
//!
//! # Why it fits the stream, with no lock
//!
//! The tables are read in one consistent snapshot. MariaDB tells that snapshot's position. On MySQL it lies
//! somewhere between two ends of the binlog, and the few changes between those are read ahead. Each row that
//! they touch is sent as their first old row has it, so the snapshot is exactly that of the earlier end. If
//! they hold DDL, or a change of a keyless table, it is begun anew.
//!
//! The stream is sent up to that position first, so a row that an unfinished attempt has sent is seen to go.
//! A table is locked against DDL only for a chunk at a time. If the stream later shows DDL from the time of
//! the reading, the table gets another snapshot.

use std::collections::HashMap;
use std::time::Instant;

use postroom_model::Event;

use super::rewind::Rewind;
use super::schema;
use super::session::{Session, View};
use super::table::TableReader;
use super::worker::{NOTABLE_WAIT, QUIET_MOMENT_INTERVAL};
use crate::base::retry::Trouble;
use crate::capture::backend::CapturedTable;
use crate::capture::ledger::{Extent, Snapshot};
use crate::capture::mysql::places::outside_transactions;
use crate::capture::mysql::reader::{Reader, Task};
use crate::capture::mysql::stream::Streamer;
use crate::capture::mysql::survey::Captured;
use crate::capture::snapshot::{Sender, in_snapshot, spool, unspool};
use crate::log::chunks::Progress;
use crate::log::link::Link;
use crate::log::mysql::{Message, offset_of};
use crate::{Error, Result};

const CHUNK_ROWS: usize = 8192;
/// A rows event usually has up to 8 KiB.
const MOST_MESSAGES_AHEAD: usize = 4096;

/// What the binlog has between the two ends of a view.
enum Ahead {
    All(Vec<Message>),
    /// Up to DDL, or as much as there is room for.
    Part(Vec<Message>),
    Stopped,
}

/// The session ends after it, and the next one streams from its position.
pub(in crate::capture::mysql) fn send(streamer: &mut Streamer<'_, '_>, link: &Link) -> Result<()> {
    let reader = streamer.reader;
    let mut session = Session::open(&reader.access)?;
    // No transaction is left open while the stream catches up.
    let start = session.head()?.read.file;
    let mut view = View { end: offset_of(&start), start };
    let (mut is_open, mut since, mut trouble) = (false, Instant::now(), Trouble::new("snapshot"));
    loop {
        let ahead = match read_ahead(streamer, &view)? {
            Ahead::Stopped => return Ok(()),
            Ahead::All(ahead) if is_open => {
                let tables = pending(reader);
                match Rewind::of(&reader.access.capture, tables.iter().map(|it| &it.0), &ahead)? {
                    Ok(rewinds) => {
                        return send_view(streamer, link, &mut session, &view, &tables, rewinds);
                    }
                    Err(obstacle) if since.elapsed() >= NOTABLE_WAIT => {
                        _ = trouble.report(&obstacle)
                    }
                    Err(_) => {}
                }
                std::thread::sleep(QUIET_MOMENT_INTERVAL);
                ahead
            }
            Ahead::All(ahead) | Ahead::Part(ahead) => ahead,
        };
        ahead.into_iter().try_for_each(|message| streamer.take(message))?;
        streamer.feed.withhold_position(false);
        if !std::mem::replace(&mut is_open, true) {
            since = Instant::now();
        }
        view = session.open_view()?;
    }
}

/// Streams up to the view's start. The position is withheld from there on.
fn read_ahead(streamer: &mut Streamer<'_, '_>, view: &View) -> Result<Ahead> {
    let (start, mut ahead) = (offset_of(&view.start), Vec::new());
    let mut reached = 0;
    loop {
        let is_between = ahead.last().is_none_or(|last| matches!(last, Message::Commit { .. }));
        if is_between
            && streamer.is_between_transactions()
            && streamer.feed.offset().max(reached) >= view.end
        {
            return Ok(Ahead::All(ahead));
        }
        let Some(message) = streamer.feed.next_message()? else {
            match streamer.feed.read()? {
                true => continue,
                false => return Ok(Ahead::Stopped),
            }
        };
        let is_later =
            matches!(&message, Message::Begin(it) if offset_of(&it.position.read.file) > start);
        if ahead.is_empty() && !is_later {
            streamer.take(message)?;
            continue;
        }
        streamer.feed.withhold_position(true);
        let has_ddl = matches!(&message, Message::Statement(it) if !it.1.events.is_empty());
        match message {
            Message::Progress => continue,
            Message::Commit { offset } => reached = offset,
            _ => {}
        }
        ahead.push(message);
        if has_ddl || ahead.len() >= MOST_MESSAGES_AHEAD {
            return Ok(Ahead::Part(ahead));
        }
    }
}

/// The snapshots of whole tables, in Debezium's order.
fn pending(Reader { access, keeper, task, .. }: &Reader) -> Vec<(Captured, Snapshot)> {
    let is_repeated = *task != Task::Snapshot { is_first: true };
    let mut tables = keeper.look(|ledger, survey| {
        let of_table = |table: &Captured| {
            let snapshots = &ledger.tables.get(&table.ledger_name())?.snapshots;
            let mut snapshot = snapshots.iter().find(|it| it.extent == Extent::All)?.clone();
            // Rows with no key would add to those that were sent before.
            snapshot.truncates |= is_repeated && table.key().is_empty();
            Some((table.clone(), snapshot))
        };
        Vec::from_iter(survey.captured.iter().filter_map(of_table))
    });
    if let Some(connector) = &access.capture.connector {
        tables
            .sort_by_cached_key(|(table, _)| connector.snapshot_rank(table.schema(), table.name()));
    }
    tables
}

fn send_view(
    streamer: &mut Streamer<'_, '_>,
    link: &Link,
    session: &mut Session<'_>,
    view: &View,
    tables: &[(Captured, Snapshot)],
    mut rewinds: HashMap<String, Rewind>,
) -> Result<()> {
    let Reader { access, keeper, .. } = streamer.reader;
    let (capture, stamp) = (&access.capture, session.stamp());
    streamer.end_silence();
    streamer.emit(&outside_transactions(&view.start, stamp.time_us))?;
    session.rows("SAVEPOINT postroom")?;
    if capture.sends_schema_changes() {
        let mut statements = schema::statements(session, capture, &keeper.survey().definitions)?;
        let mut has_rows = false;
        for (table, _) in tables {
            has_rows = has_rows || TableReader::new(capture, table, None)?.has_rows(session)?;
        }
        release_tables(session)?;
        statements
            .last_mut()
            .and_then(|it| it.snapshot.as_mut())
            .into_iter()
            .for_each(|it| it.last = !has_rows);
        statements.into_iter().try_for_each(|it| streamer.emit(&Event::SchemaChange(it.into())))?;
    }
    streamer.feed.hand_over()?;

    let mut sender = Sender::new((capture, keeper), &mut streamer.shaper, link, tables, stamp);
    let mut send_all = || {
        for (table, snapshot) in tables {
            let (name, mut reader) = (table.ledger_name(), TableReader::new(capture, table, None)?);
            sender.begin_table(table.table.clone())?;
            let rewind = rewinds.remove(&name).unwrap_or_default();
            read(session, &mut reader, |rows| {
                let mut rows = rows.into_iter().filter(|row| !rewind.replaces(table, row));
                rows.try_for_each(|row| sender.send_row(row))?;
                if link.is_stopping() {
                    Err(Error::outage("the route has stopped"))
                } else {
                    Ok(())
                }
            })?;
            rewind.into_rows(table).try_for_each(|row| sender.send_row(row))?;
            let read_until = streamer.numbering.of(&session.head()?);
            keeper.edit_entry(&name, |entry| {
                entry.notes.read_until = read_until;
                entry.snapshot_mut(&snapshot.id).into_iter().for_each(|it| it.has_begun = true);
            });
        }
        sender.end()
    };
    let outcome = send_all();
    sender.hand_over().and(outcome)
}

/// Gives the rows to `send` only while the table isn't locked.
fn read(
    session: &mut Session<'_>,
    reader: &mut TableReader<'_>,
    mut send: impl FnMut(Vec<postroom_model::Row>) -> Result<()>,
) -> Result<()> {
    let table = reader.table;
    let Some(cursor) = reader.cursor() else {
        let spooled =
            spool(|take| reader.read_all(session, take)).map_err(|it| in_snapshot(it, table))?;
        release_tables(session)?;
        return spooled.into_iter().try_for_each(|rows| send(unspool(rows)?));
    };
    let mut progress = Progress::default();
    loop {
        let chunk = reader.read_chunk(session, &cursor, &mut progress, CHUNK_ROWS);
        let (rows, is_last) = chunk.map_err(|error| in_snapshot(error, table))?;
        release_tables(session)?;
        send(rows)?;
        if is_last {
            return Ok(());
        }
    }
}

/// This keeps the snapshot.
fn release_tables(session: &mut Session<'_>) -> Result<()> {
    session.rows("ROLLBACK TO SAVEPOINT postroom").map(drop)
}
