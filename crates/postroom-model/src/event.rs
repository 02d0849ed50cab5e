//! What a capture reads from a database, in order.
//!
//! From PostgreSQL, every value is its text form under [`SESSION_SETTINGS`], whether it comes from a
//! snapshot or from either decoding plugin, and positions (`lsn`) are byte offsets in the write-ahead
//! log. From MySQL, values are as [`crate::mysql`] says, and `lsn` and `xid` are numbers of the
//! reader's choice, since [`Event::Binlog`] says where things stand. Times count microseconds from
//! the Unix epoch.

use std::sync::Arc;

use bytes::Bytes;

use crate::{BinlogPlace, Change, Row, SchemaChange, Table};

/// What a reader must set on every connection that gives values or defaults: the snapshot's, the
/// stream's and the catalog's.
pub const SESSION_SETTINGS: [(&str, &str); 7] = [
    ("TimeZone", "UTC"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "iso_8601"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
];

/// Rows of one layout share one `Arc<Table>`: what is derived from it is kept until the pointer for
/// its oid changes. Only captured tables have events, but `Begin` and `Commit` are also given for a
/// transaction that touched none.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// A row of a snapshot. Tables come one after another.
    Read { table: Arc<Table>, row: Row, snapshot: Snapshot, place: SnapshotPlace },
    /// `lsn` is where the stream put this message, which is the transaction's first change.
    Begin { xid: u32, lsn: u64, commit_lsn: u64, commit_time_us: i64 },
    /// Says that the open transaction was replicated from elsewhere.
    Origin { name: String, lsn: u64 },
    /// A change within the open transaction. `lsn` is neither unique nor increasing.
    Change { table: Arc<Table>, change: Change, lsn: u64 },
    /// One event for each table that the statement emptied.
    Truncate { table: Arc<Table>, lsn: u64 },
    /// From `pg_logical_emit_message`. Unless it is `transactional`, no transaction is open.
    Message { prefix: String, content: Bytes, transactional: bool, lsn: u64 },
    /// Ends the open transaction. `end_lsn` is the position to confirm.
    Commit { end_lsn: u64 },
    /// Says where in a binlog the events after it stand, until the next. Each `Change` takes the next
    /// row's number. It precedes a first snapshot, a `Begin`, each rows event, a `Truncate` and a
    /// `SchemaChange`, and may precede a `Commit`. A binlog's truncates and schema changes need no
    /// open transaction.
    Binlog(Box<BinlogPlace>),
    /// Only a binlog has these.
    SchemaChange(Box<SchemaChange>),
    /// The reader's timer: once as streaming begins, before any change, and then at each interval.
    Heartbeat,
}

/// The moment that a snapshot shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub lsn: u64,
    /// Any transaction id of that moment, such as the snapshot's `xmax`.
    pub xid: u64,
    pub time_us: i64,
}

/// Where a row stands in its snapshot. `first` is the first table's alone, while `last` passes over empty
/// tables, so a reader holds one row back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SnapshotPlace {
    pub first: bool,
    pub first_in_table: bool,
    pub last_in_table: bool,
    pub last: bool,
    /// Of a snapshot that runs beside the stream. The other flags then count for nothing.
    pub is_incremental: bool,
}
