//! Where a stream is.
//!
//! Why a position loses and repeats nothing: it moves only between groups, so a dump from it starts
//! with a whole one. A prepared XA transaction is the one thing that is read and not yet yielded, so
//! the position also names the point before the oldest of them. A dump starts there and replays:
//! it holds what is prepared, forgets what gets its verdict, and yields only groups that lie beyond
//! what had been read. With GTIDs that is decided group by group, so it holds on a server that has
//! the same groups in another order.

use crate::cursor::{Cursor, Parsed, utf8};
use crate::error::Result;
use crate::event::{Header, code};
use crate::{Error, FilePosition, Gtid, Gtids, Malformed, Point, Position, PositionFault};

const LOW_HALF: u64 = u32::MAX as u64;

pub(super) struct Progress {
    /// Of the event in hand.
    start: FilePosition,
    end_offset: u64,
    /// After the last whole group of this dump.
    cursor: Point,
    /// What had been read, for as long as the cursor is behind it.
    read_before: Option<Point>,
    is_by_gtid: bool,
    server_has_gtids: bool,
}

impl Progress {
    pub(super) fn new(from: Position, server_has_gtids: bool) -> Self {
        let (cursor, read_before) = match from.replay_from {
            Some(start) => (start, Some(from.read)),
            None => (from.read, None),
        };
        Self {
            start: cursor.file.clone(),
            end_offset: cursor.file.offset,
            is_by_gtid: cursor.gtids.is_some(),
            cursor,
            read_before,
            server_has_gtids,
        }
    }

    pub(super) fn event_start(&self) -> &FilePosition {
        &self.start
    }

    pub(super) fn cursor(&self) -> &Point {
        &self.cursor
    }

    pub(super) fn position(&self, before_oldest_prepare: Option<&Point>) -> Position {
        let replaying = self.read_before.as_ref().map(|_| &self.cursor);
        Position {
            read: self.read_before.as_ref().unwrap_or(&self.cursor).clone(),
            replay_from: before_oldest_prepare.or(replaying).cloned(),
        }
    }

    /// So that an event that can't be read is blamed on the right place.
    pub(super) fn expect_event(&mut self) {
        self.start.offset = self.end_offset;
    }

    /// Moves over an event of the file or of the dump, but not over one within a payload.
    pub(super) fn pass(&mut self, header: &Header, body: &[u8]) -> Parsed<()> {
        match header.code {
            code::ROTATE => {
                let mut body = Cursor(body);
                self.end_offset = body.u64()?;
                self.start = FilePosition::new(utf8(body.0)?, self.end_offset);
            }
            // These are sent from the file's start, wherever the dump begins.
            code::FORMAT_DESCRIPTION | code::START_ENCRYPTION => {}
            // One may still speak of the file that has just ended.
            code::HEARTBEAT if body != self.start.name.as_bytes() => {}
            _ => {
                const INVALID: Malformed = Malformed("an event's offset is not valid");
                let size = if header.is_artificial() { 0 } else { header.size_bytes.into() };
                let adjacent = self.end_offset.checked_add(size).ok_or(INVALID)?;
                self.end_offset = match header.end_offset {
                    // MariaDB 11.4 and later leave it out within a transaction.
                    0 => adjacent,
                    // The server may have skipped events. A large transaction can outgrow 32 bits.
                    low_half => adjacent & !LOW_HALF | u64::from(low_half),
                };
                self.start.offset = self.end_offset.checked_sub(size).ok_or(INVALID)?;
            }
        }
        Ok(())
    }

    /// Takes what precedes a file as the position's GTIDs, if it has none yet.
    pub(super) fn learn_gtids(&mut self, parse: impl FnOnce() -> Parsed<Gtids>) -> Parsed<()> {
        if self.server_has_gtids && self.cursor.gtids.is_none() {
            self.cursor =
                Point { file: self.start.with_offset(self.end_offset), gtids: Some(parse()?) };
        }
        Ok(())
    }

    /// Moves the position to the end of the event in hand, which lies between groups.
    pub(super) fn settle(&mut self) {
        self.cursor.file = self.start.with_offset(self.end_offset);
        let cursor = &self.cursor;
        self.read_before.take_if(|read| match (&cursor.gtids, &read.gtids) {
            (Some(own), Some(read)) if self.is_by_gtid => own == read,
            _ => cursor.file >= read.file,
        });
    }

    /// Ends a group with the event in hand. Returns whether it is new, and not replayed.
    pub(super) fn end_group(&mut self, gtid: Option<&Gtid>) -> Result<bool> {
        let is_new = self.is_new(gtid)?;
        let read_before = self.read_before.as_mut().filter(|_| is_new);
        for point in [Some(&mut self.cursor), read_before].into_iter().flatten() {
            match (gtid, &mut point.gtids) {
                (Some(gtid), Some(gtids)) => gtids.add(gtid),
                // A dump by GTID could not get past this group.
                (_, gtids) => *gtids = None,
            }
        }
        self.settle();
        Ok(is_new)
    }

    fn is_new(&self, gtid: Option<&Gtid>) -> Result<bool> {
        let Some(read) = &self.read_before else { return Ok(true) };
        let (Some(gtid), Some(own), Some(read), true) =
            (gtid, &self.cursor.gtids, &read.gtids, self.is_by_gtid)
        else {
            return Ok(self.start.with_offset(self.end_offset) > read.file);
        };
        let Gtid::MariaDb(gtid) = gtid else { return Ok(!read.contains(gtid)) };
        // Sequence numbers need not rise, so a domain is replayed until its last GTID has gone by.
        match read.last_in(gtid.domain) {
            last if last == own.last_in(gtid.domain) => Ok(true),
            Some(last) if last.server_id == gtid.server_id && last.sequence < gtid.sequence => {
                let detail = format!("its binlog has no {}", Gtid::MariaDb(*last));
                Err(Error::Position { fault: PositionFault::Ahead, detail })
            }
            last => Ok(last.is_none()),
        }
    }
}
