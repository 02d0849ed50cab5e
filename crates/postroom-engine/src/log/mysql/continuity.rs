//! Whether a binlog still holds everything after a bookmark.
//!
//! # Why no gap is silent
//!
//! A server refuses a position that it has purged, and GTIDs that it lacks are looked for. That leaves
//! the positions which it would accept though they mean something else. A file and an offset count only
//! on the server that they were read from. And that server may have been reset, or restored, and have
//! written as many other transactions since: so the bookmark's anchor must still be there.
//!
//! None of this depends on having seen the event, so a gap is found again at every start.

use postroom_binlog::{
    Connection, Error as BinlogError, Event, FilePosition, Point, PositionFault,
};

use super::bookmark::FIRST_OFFSET;
use super::server::{dump, identity};
use super::{Anchor, Bookmark, Server, explain};
use crate::Result;

pub(super) fn find_gap(
    server: &Server,
    mut connection: Connection,
    bookmark: &Bookmark,
) -> Result<Option<String>> {
    let is_same_server = identity(&mut connection)? == bookmark.server;
    if !is_same_server && bookmark.position.read.gtids.is_none() {
        let gap = "this is another server than the one whose binlog was read, and only GTIDs can be \
                   followed from one to another";
        return Ok(Some(gap.to_owned()));
    }
    // A wrong offset shows only in the first event.
    let first =
        dump(connection, &bookmark.position, false, |_, _| false).map(|mut s| s.next_event());
    match first {
        Err(error @ BinlogError::Position { .. })
        | Ok(Err(error @ BinlogError::Position { .. })) => {
            return Ok(Some(error.to_string()));
        }
        Err(error) => return Err(explain(error)),
        // Any other fault is for the reader to meet.
        Ok(_) => {}
    }
    if !is_same_server {
        return Ok(None);
    }
    let is_there = match &bookmark.anchor {
        Some(anchor) => holds(server.connect()?, anchor),
        None => by_file(server.connect()?, &bookmark.position.read.file).map(|_| true),
    };
    match is_there {
        // Then the server has gone past it, and what is needed has been found above.
        Ok(true) | Err(BinlogError::Position { fault: PositionFault::Purged, .. }) => Ok(None),
        Ok(false) | Err(BinlogError::Position { .. } | BinlogError::Damaged { .. }) => {
            Ok(Some("the server's binlog was reset, or restored from a backup".to_owned()))
        }
        Err(error) => Err(explain(error)),
    }
}

/// For a position whose last transaction can't be found quickly. The first of its file shows a reset as
/// well. There may be none, and another reader's file may be another server's.
pub(super) fn first_anchor(connection: Connection, position: &FilePosition) -> Option<Anchor> {
    let from = FilePosition::new(&position.name, FIRST_OFFSET);
    let mut stream = by_file(connection, &from).ok()?;
    while stream.position().read.file < *position {
        if let Event::Transaction(first) = stream.next_event().ok()?
            && first.prepare.is_none()
        {
            let (end, commit_time_us) = (first.position.read.file, first.commit_time_us);
            return (end <= *position).then_some(Anchor { from, end, commit_time_us });
        }
    }
    None
}

fn by_file(
    connection: Connection,
    file: &FilePosition,
) -> Result<postroom_binlog::Stream, BinlogError> {
    dump(connection, &Point { file: file.clone(), gtids: None }.into(), false, |_, _| false)
}

fn holds(mut connection: Connection, anchor: &Anchor) -> Result<bool, BinlogError> {
    if connection.head()?.read.file.partial_cmp(&anchor.end).is_none_or(|order| order.is_lt()) {
        return Ok(false);
    }
    let mut stream = by_file(connection, &anchor.from)?;
    loop {
        match stream.next_event()? {
            event if event.position().read.file < anchor.end => {}
            Event::Transaction(last) => {
                let found = (&last.position.read.file, last.commit_time_us);
                return Ok(found == (&anchor.end, anchor.commit_time_us));
            }
            _ => return Ok(false),
        }
    }
}
