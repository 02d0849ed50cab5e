//! What a replication stream says, whichever plugin encoded it.

use postroom_model::{Change, Relation, Value};

use crate::Lsn;

/// The protocol counts time from 2000-01-01.
pub(crate) const POSTGRES_EPOCH_UNIX_US: i64 = 946_684_800_000_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Message {
    /// Every transaction that committed before `wal_end` has been sent.
    Keepalive {
        wal_end: Lsn,
        reply_requested: bool,
    },
    /// `commit_time_us` counts from the Unix epoch. Only pgoutput gives a `commit_lsn`, here and in
    /// `Commit`; decoderbufs leaves it at zero.
    Begin {
        xid: u32,
        lsn: Lsn,
        commit_lsn: Lsn,
        commit_time_us: i64,
    },
    /// Confirming `end_lsn` tells the server that this transaction need not be sent again.
    Commit {
        commit_lsn: Lsn,
        end_lsn: Lsn,
    },
    /// Comes before a table's first change on each connection, and again after it is altered.
    Relation(Relation),
    /// `lsn` is neither unique nor increasing from one change to the next.
    Change {
        relation_oid: u32,
        lsn: Lsn,
        change: Change,
    },
    Truncate {
        relation_oids: Vec<u32>,
        lsn: Lsn,
    },
    /// The open transaction was replicated from elsewhere, where it committed at `lsn`.
    Origin {
        name: String,
        lsn: Lsn,
    },
    /// From `pg_logical_emit_message`. One that isn't `transactional` comes between transactions.
    Logical {
        prefix: String,
        content: Value,
        transactional: bool,
        lsn: Lsn,
    },
}
