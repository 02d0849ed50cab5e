//! The calls by which workers in any language take, finish and fail stored events.
//!
//! # Why each key stays in order, and a failing key costs the others nothing
//!
//! An event is taken only if no unfinished event of its key has a lower `seq`, and only by the worker
//! that locks its row. The relay commits a key's events in the order of `seq`, so no lower one can
//! appear later. A failure undoes the work back to a savepoint, and so still holds that lock when it
//! sets `retry_at`.
//!
//! The search for such an event never walks along a key's queue. It tries the retries that are due,
//! then the few oldest events, and then steps from key to key through an index of their hashes. It
//! starts at a random key and tries the oldest of each few first, so no key starves. Each step is one
//! descent of an index that the planner has no choice about. Keys with one hash would only take turns.
//!
//! A barrier is an event with [`BARRIER_KEY`]. It waits for all earlier events of its topic, and all later
//! ones wait for it. The relay commits it after the former, and before the latter.
//!
//! The calls keep no state, so any statement may finish, fail or delete an event beside them. A list
//! of each key's first event would be simpler to search, but a worker that finishes a key's last
//! event can't see the next one being inserted, and one of the two would have to wait for the other.
//! SQLite has one writer at a time, and no procedures, so there triggers do keep that list.

mod mysql;
mod postgres;
mod sqlite;

pub use self::mysql::{INDEXES as MYSQL_INDEXES, KEY_HASH_COLUMN as MYSQL_KEY_HASH_COLUMN};
pub use self::postgres::INDEX as POSTGRES_INDEX;
use crate::{Dialect, TableName};

/// The key under which a captured table's truncates are stored.
pub const BARRIER_KEY: &str = "(truncate)";
/// The key under which a keyless table's changes are stored, which keeps them in order.
pub const TABLE_KEY: &str = "(table)";

/// How many of the oldest events are tried before the search goes by key.
const OLDEST_EVENTS: usize = 16;
const SAMPLED_KEYS: usize = 8;
/// The back-off starts at 1 s, and ends at about an hour.
const DOUBLINGS: u32 = 12;
const ERROR_CHARS: usize = 4000;

const CALLS: [&str; 3] = ["take", "finish", "fail"];

/// The routines or, on SQLite, the triggers that [`script`] creates.
pub fn names(dialect: Dialect, table: &TableName) -> [TableName; 3] {
    let suffixes = dialect.pick(CALLS, CALLS, sqlite::TRIGGERS);
    suffixes.map(|suffix| table.sibling(&table.with_suffix(suffix)))
}

/// It is safe to repeat. On PostgreSQL and MySQL, the indexes must be there.
pub fn script(dialect: Dialect, table: &TableName) -> String {
    match dialect {
        Dialect::Postgres => postgres::script(table),
        Dialect::MySql => mysql::script(table),
        Dialect::Sqlite => sqlite::script(table),
    }
}
