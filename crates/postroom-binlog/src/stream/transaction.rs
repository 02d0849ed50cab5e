//! What a stream yields.

use crate::{FilePosition, Gtid, Parts, Position, Rows, Statement, Xid};

#[derive(Debug)]
pub enum Event {
    /// It may have no parts, as when it changed no wanted table.
    Transaction(Transaction),
    /// Nothing was committed, though the position may have moved.
    Progress(Position),
    /// An XA transaction has committed that was prepared before the first position, so its changes
    /// are unknown. The stream can go on.
    CommitWithoutPrepare { xid: Xid, gtid: Option<Gtid>, position: Position },
}

/// A committed transaction, or a statement that commits by itself.
///
/// For an XA transaction of two phases, these fields describe its `XA COMMIT`.
#[derive(Debug)]
pub struct Transaction {
    pub gtid: Option<Gtid>,
    /// Where MySQL's `BEGIN` or lone statement starts, or MariaDB's GTID event.
    pub begin: FilePosition,
    /// Of the server on which it first ran.
    pub server_id: u32,
    /// MariaDB logs none for a transaction of rows.
    pub thread: Option<u32>,
    /// On the server that is read. Before MySQL 8, and on MariaDB, it is the whole second in which
    /// the last statement started on the first server.
    pub commit_time_us: i64,
    /// On the server on which it first ran. Only MySQL 8 and later log it.
    pub original_commit_time_us: Option<i64>,
    pub prepare: Option<Box<Prepare>>,
    /// To be stored once all of the parts have been dealt with.
    pub position: Position,
    pub parts: Parts,
}

/// The first phase of an XA transaction, which holds its rows.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Prepare {
    pub xid: Xid,
    pub gtid: Option<Gtid>,
    pub begin: FilePosition,
    pub thread: Option<u32>,
}

#[derive(Debug, Clone)]
pub enum Part {
    Rows(Rows),
    /// DDL, `TRUNCATE`, `GRANT`, `FLUSH` and the like, whichever tables it names. In the statement
    /// format, `CREATE TABLE … SELECT` is one of these, and its rows are not logged.
    Statement(Statement),
    /// A write that was logged as a statement. The binlog has neither its rows nor a list of its tables.
    StatementWrite(Statement),
}

impl Event {
    pub fn position(&self) -> &Position {
        match self {
            Self::Transaction(Transaction { position, .. })
            | Self::Progress(position)
            | Self::CommitWithoutPrepare { position, .. } => position,
        }
    }
}
