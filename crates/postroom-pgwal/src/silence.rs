//! Telling, from another thread, how long a query has gone without a byte of its answer.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Only waits that have no time limit count.
#[derive(Clone, Default)]
pub struct Silence(Arc<Mutex<Option<Instant>>>);

impl Silence {
    /// Zero unless the connection is waiting at this moment.
    pub fn duration(&self) -> Duration {
        let since = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub(crate) fn set(&self, since: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = since;
    }
}
