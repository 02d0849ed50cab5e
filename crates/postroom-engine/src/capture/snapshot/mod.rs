//! Sending tables' rows: all at once before the stream, or one table at a time beside it.

mod at_once;
mod attempt;
mod held;
mod operations;
mod piece;
mod weaver;

use std::time::{Duration, Instant};

use postroom_model::{Row, Value};

pub(super) use self::at_once::{Sender, in_snapshot};
pub(super) use self::operations::{TakesRequests, require_key};
pub(super) use self::piece::{
    ChunkSource, Job, MAX_CHUNK_BYTES, Method, Piece, Report, WorkerHandle, size_of_row, spool,
    unspool,
};
pub(super) use self::weaver::{Stream, Weaver};
use super::backend::CapturedTable;
use crate::base::format_seconds;
use crate::contract::Plan;
use crate::log::chunks::Progress;

const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Says now and then how far a snapshot has got.
struct ProgressLog(Instant);

impl ProgressLog {
    fn note(&mut self, table: &str, progress: &Progress) {
        if self.0.elapsed() < LOG_INTERVAL {
            return;
        }
        self.0 = Instant::now();
        let rest = progress.estimated_rows.zip(progress.seconds_left());
        let (all, left) = rest.map_or_else(Default::default, |(all, seconds)| {
            (format!(" of about {all}"), format!(", {} left", format_seconds(seconds)))
        });
        tracing::info!("snapshot: {}{all} rows of \"{table}\"{left}", progress.rows);
    }
}

/// Has a plan say that these tables are to be sent.
pub(super) fn announce(pending: &[&impl CapturedTable], plan: &mut Plan) {
    let names =
        Vec::from_iter(pending.iter().take(3).map(|table| format!("\"{table}\""))).join(", ");
    match pending.len() {
        0 => {}
        1..=3 => plan.announce(format!("send a snapshot of {names}")),
        count => plan.announce(format!("send a snapshot of {names} and {} more tables", count - 3)),
    }
}

/// A row in postroom's own format ends with its version, which makes its id.
fn mark_epoch(row: &mut Row, epoch: &str) {
    if let Some(Value::Text(version)) = row.last_mut().filter(|_| !epoch.is_empty()) {
        *version = [&version[..], b"-", epoch.as_bytes()].concat().into();
    }
}

/// `None` if a part of it is not text.
pub(super) fn key_text(key: &[bytes::Bytes]) -> Option<Vec<String>> {
    key.iter().map(|part| String::from_utf8(part.to_vec()).ok()).collect()
}
