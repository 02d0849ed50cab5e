//! Where a route is in a binlog, with all that it needs to read on from there.

use std::sync::Arc;

use postroom_binlog::{FilePosition, Position};
use postroom_mysql_ddl::Definitions;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::sql::Database;

/// Where the events of a file begin.
pub(super) const FIRST_OFFSET: u64 = 4;
/// No file is cut within a transaction, so one can be far larger than `max_binlog_size`.
const OFFSET_BITS: u32 = 38;

#[derive(Debug, Clone)]
pub(crate) struct Bookmark {
    pub(crate) position: Position,
    /// The server whose files the position names.
    pub(crate) server: Arc<str>,
    pub(crate) anchor: Option<Anchor>,
    /// All that was committed before this time lies before the position.
    pub(crate) time_ms: i64,
    /// As they were at the position.
    pub(crate) definitions: Arc<Definitions>,
    /// Counts the transactions of this run so far, but for those on routes' state.
    pub(crate) news: u64,
}

/// A transaction before a position. A binlog that was written anew has another in its place.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Anchor {
    /// A place before it, from which a dump can start.
    pub(super) from: FilePosition,
    pub(super) end: FilePosition,
    pub(super) commit_time_us: i64,
}

impl Bookmark {
    /// What `--accept-gap` calls it.
    pub(crate) fn name(&self) -> String {
        self.position.read.file.to_string()
    }

    /// Whether its files are this server's.
    pub(crate) async fn is_of(&self, db: &Database) -> Result<bool> {
        Ok(super::server_identity(db).await? == *self.server)
    }

    /// It compares only with others of the same server.
    pub(crate) fn offset(&self) -> u64 {
        offset_of(&self.position.read.file)
    }
}

/// A place as a number that rises through one server's binlog. Zero if it names no file.
pub(crate) fn offset_of(place: &FilePosition) -> u64 {
    let number = place.name.rsplit_once('.').and_then(|(_, number)| number.parse::<u64>().ok());
    number.map_or(0, |number| {
        let within = place.offset.min((1 << OFFSET_BITS) - 1);
        number.saturating_mul(1 << OFFSET_BITS).saturating_add(within)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offsets_rise_through_large_files_and_long_numbers() {
        let places =
            [":4", "a.b.000001:4", "a.b.000001:9000000000", "a.b.999999:4", "a.b.1000000:4"];
        let offsets = places.map(|place| offset_of(&place.parse().unwrap()));
        assert!(offsets[0] == 0 && offsets.is_sorted_by(|a, b| a < b), "{offsets:?}");
    }
}
