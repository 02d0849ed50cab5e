//! Reading PostgreSQL's tables: all in a slot's snapshot, or one at a time beside the stream.

pub(super) mod first;
mod leash;
mod operations;
mod table;
mod worker;

pub(super) use self::table::{fit_key, source_sql};
