//! The binlog's events, one at a time.

mod gtid;
mod payload;
mod query;
mod rows;
mod source;

pub(crate) use gtid::{GroupStart, mariadb_gtid_list};
pub(crate) use payload::Payload;
pub(crate) use query::{Control, Origin, Query, StatementKind};
pub use query::{Statement, Xid};
pub(crate) use rows::RowsHeader;
pub use rows::{Rows, RowsKind};
pub(crate) use source::{EventReader, Source};

use crate::Malformed;
use crate::cursor::{Cursor, Parsed, lossy};

/// Where a file's first event starts.
pub(crate) const FIRST_OFFSET: u64 = 4;
pub(crate) const HEADER_BYTES: usize = 19;

/// The types of events.
pub(crate) mod code {
    pub(crate) const QUERY: u8 = 2;
    pub(crate) const STOP: u8 = 3;
    pub(crate) const ROTATE: u8 = 4;
    pub(crate) const INTVAR: u8 = 5;
    pub(crate) const APPEND_BLOCK: u8 = 9;
    pub(crate) const DELETE_FILE: u8 = 11;
    pub(crate) const RAND: u8 = 13;
    pub(crate) const USER_VAR: u8 = 14;
    pub(crate) const FORMAT_DESCRIPTION: u8 = 15;
    pub(crate) const XID: u8 = 16;
    pub(crate) const BEGIN_LOAD_QUERY: u8 = 17;
    pub(crate) const EXECUTE_LOAD_QUERY: u8 = 18;
    pub(crate) const TABLE_MAP: u8 = 19;
    pub(crate) const WRITE_ROWS_V1: u8 = 23;
    pub(crate) const UPDATE_ROWS_V1: u8 = 24;
    pub(crate) const DELETE_ROWS_V1: u8 = 25;
    pub(crate) const INCIDENT: u8 = 26;
    pub(crate) const HEARTBEAT: u8 = 27;
    pub(crate) const IGNORABLE: u8 = 28;
    pub(crate) const ROWS_QUERY: u8 = 29;
    pub(crate) const WRITE_ROWS: u8 = 30;
    pub(crate) const UPDATE_ROWS: u8 = 31;
    pub(crate) const DELETE_ROWS: u8 = 32;
    pub(crate) const GTID: u8 = 33;
    pub(crate) const ANONYMOUS_GTID: u8 = 34;
    pub(crate) const PREVIOUS_GTIDS: u8 = 35;
    pub(crate) const TRANSACTION_CONTEXT: u8 = 36;
    pub(crate) const VIEW_CHANGE: u8 = 37;
    pub(crate) const XA_PREPARE: u8 = 38;
    pub(crate) const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub(crate) const TRANSACTION_PAYLOAD: u8 = 40;
    pub(crate) const TAGGED_GTID: u8 = 42;

    // MariaDB's own.
    pub(crate) const ANNOTATE_ROWS: u8 = 160;
    pub(crate) const BINLOG_CHECKPOINT: u8 = 161;
    pub(crate) const MARIADB_GTID: u8 = 162;
    pub(crate) const GTID_LIST: u8 = 163;
    pub(crate) const START_ENCRYPTION: u8 = 164;
    pub(crate) const COMPRESSED_QUERY: u8 = 165;
    pub(crate) const COMPRESSED_WRITE_ROWS_V1: u8 = 166;
    pub(crate) const COMPRESSED_UPDATE_ROWS_V1: u8 = 167;
    pub(crate) const COMPRESSED_DELETE_ROWS_V1: u8 = 168;
    pub(crate) const COMPRESSED_WRITE_ROWS: u8 = 169;
    pub(crate) const COMPRESSED_UPDATE_ROWS: u8 = 170;
    pub(crate) const COMPRESSED_DELETE_ROWS: u8 = 171;
}

/// The version of the server that wrote a file, from its format description: 80402, 101106.
pub(crate) fn server_version(description: &[u8]) -> Parsed<u32> {
    let mut description = Cursor(description);
    let (_format, text) = (description.u16()?, lossy(description.take(50)?));
    let numbers = text.split(|c: char| !c.is_ascii_digit()).take(3);
    Ok(numbers.fold(0, |version, number| version * 100 + number.parse::<u8>().map_or(0, u32::from)))
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) time_seconds: u32,
    pub(crate) code: u8,
    pub(crate) server_id: u32,
    /// Counts the header and the checksum too.
    pub(crate) size_bytes: u32,
    /// The low half of the offset at which the event ends, or 0.
    pub(crate) end_offset: u32,
    pub(crate) flags: u16,
}

impl Header {
    pub(crate) fn parse(bytes: &[u8]) -> Parsed<Self> {
        let mut bytes = Cursor(bytes);
        Ok(Self {
            time_seconds: bytes.u32()?,
            code: bytes.u8()?,
            server_id: bytes.u32()?,
            size_bytes: bytes.u32()?,
            end_offset: bytes.u32()?,
            flags: bytes.u16()?,
        })
    }

    pub(crate) fn body_bytes(&self, checksum_bytes: usize) -> Parsed<usize> {
        let size = (self.size_bytes as usize).checked_sub(HEADER_BYTES + checksum_bytes);
        size.ok_or(Malformed("an event is shorter than its header"))
    }

    /// Whether the server made it up for this dump, so that it takes no room in the file.
    pub(crate) fn is_artificial(&self) -> bool {
        self.flags & 0x20 != 0 || self.code == code::HEARTBEAT
    }

    pub(crate) fn is_ignorable(&self) -> bool {
        self.flags & 0x80 != 0
    }
}
