//! Reading a table in chunks, by key, beside the stream of its changes. Nothing here knows a database.
//!
//! # Why the stream and the chunks add up to the table
//!
//! A chunk comes with two marks: which transactions had surely committed before it was read, and a
//! position of the log from after that. It is sent between two transactions, once the stream has passed
//! that position. So every change that it shows has been sent, and none of them follows it.
//!
//! The stream may also have sent changes that the chunk doesn't show. The [`Overlap`] has those, and
//! takes their rows out of the chunk. So no stale row follows a newer change. For that, the overlap must
//! have begun before any such change was streamed: the reader first waits for the table's open writers.
//!
//! A row that is in no chunk came, or took its key, after its range was read, and so is in the stream.
//!
//! # Why a crash costs only the chunks that were under way
//!
//! A [`Mark`] travels in the checkpoint of its chunk's batch, so it is stored only once the chunk and
//! all before it are settled. A log may go back further than that. What it then gives again for this
//! table is left out, since behind a chunk it could be stale.
//!
//! Writing watermarks into the log would spare asking which transactions a read sees, but needs a
//! table in the source, and the right to write to it.

mod overlap;
mod pace;

use serde::{Deserialize, Serialize};

pub(crate) use self::overlap::{Overlap, key_of};
pub(crate) use self::pace::Pace;

/// How far a table's snapshot has got.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// Whether the truncate that goes first has been sent.
    pub(crate) has_truncated: bool,
    /// The columns that it goes by.
    pub(crate) key: Vec<String>,
    /// The last key that was read, and the highest that there was at the start.
    pub(crate) after: Option<Vec<String>>,
    pub(crate) until: Option<Vec<String>>,
    pub(crate) rows: u64,
    pub(crate) estimated_rows: Option<u64>,
    /// How long those rows took.
    pub(crate) busy_ms: u64,
    pub(crate) settled: Option<Settled>,
}

/// The transactions that committed before a position.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Settled {
    pub(crate) position: u64,
    /// A promoted server writes other commits at the same positions, but later than this.
    pub(crate) time_us: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) table: String,
    pub(crate) snapshot: String,
    pub(crate) progress: Progress,
    pub(crate) is_last: bool,
}

impl Settled {
    /// A log that doesn't say where a transaction commits gives 0.
    pub(crate) fn includes(self, commit_position: u64, commit_time_us: i64) -> bool {
        (1..self.position).contains(&commit_position) && commit_time_us <= self.time_us
    }
}

impl Progress {
    pub(crate) fn seconds_left(&self) -> Option<f64> {
        let rows_left = self.estimated_rows?.checked_sub(self.rows).filter(|_| self.rows > 0)?;
        Some(rows_left as f64 * self.busy_ms as f64 / self.rows as f64 / 1000.0)
    }
}
