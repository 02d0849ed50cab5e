//! The lock that makes a key's writers take turns.
//!
//! A row's `seq` is drawn at insert, but the row appears at commit. A writer that holds its key's
//! lock from before the insert until the commit makes the two orders agree.
//!
//! Keys share a fixed number of slots, since PostgreSQL's lock table is small and MySQL needs a row
//! for each lock: its `GET_LOCK` would outlive the transaction. The aggregate type is left out of
//! the slot, because a topic template can send several types to one topic.

use std::collections::BTreeSet;

use sha2::{Digest, Sha256};

use crate::{Dialect, Param, Statement, TableName};

/// Writers of different versions must agree on this, and on [`slot`].
pub(crate) const SLOTS: u16 = 4096;

/// The first half of each advisory lock, which keeps them apart from the application's own.
const POSTGRES_LOCK_CLASS: i32 = i32::from_be_bytes(*b"post");

pub(crate) fn mysql_table(outbox: &TableName) -> TableName {
    outbox.sibling(&outbox.with_suffix("locks"))
}

/// Locks in ascending order, so that two batches can't deadlock.
pub(super) fn statement<'a>(
    dialect: Dialect,
    outbox: &TableName,
    keys: impl Iterator<Item = &'a str>,
) -> Option<Statement> {
    let mut statement = Statement::new(dialect);
    let slots: BTreeSet<_> = keys.map(slot).collect();
    let row = |slot: u16| format!("({})", statement.bind(Param::Integer(slot.into())));
    let rows = slots.into_iter().map(row).collect::<Vec<_>>().join(", ");
    let sql = match dialect {
        _ if rows.is_empty() => return None,
        Dialect::Postgres => format!(
            "SELECT pg_advisory_xact_lock({POSTGRES_LOCK_CLASS}, slot)::text \
             FROM (VALUES {rows}) AS slots (slot)"
        ),
        Dialect::MySql => format!(
            "INSERT INTO {} (slot) VALUES {rows} ON DUPLICATE KEY UPDATE slot = slot",
            mysql_table(outbox).quoted(dialect)
        ),
        // It has one writer at a time.
        Dialect::Sqlite => return None,
    };
    Some(statement.with_sql(sql))
}

fn slot(key: &str) -> u16 {
    let hash = Sha256::digest(key);
    u16::from_be_bytes([hash[0], hash[1]]) % SLOTS
}
