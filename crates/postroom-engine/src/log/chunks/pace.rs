//! How many rows a chunk may have, so that other tables' changes don't wait long behind it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const FEWEST_ROWS: usize = 16;
const MOST_ROWS: usize = 4096;
/// A stream that is behind by itself still leaves a snapshot this share.
const CHANGES_PER_ROW: usize = 4;
/// Enough to keep a sink busy that lingers before it sends.
const MOST_UNSETTLED: usize = 8;
/// How much longer than the quickest one a chunk may take to settle.
const ALLOWANCE: Duration = Duration::from_millis(25);

pub(crate) struct Pace {
    rows: usize,
    /// When each unsettled chunk was sent.
    unsettled: VecDeque<Instant>,
    quickest: Duration,
    /// How many were streamed between the last two chunks.
    changes: usize,
}

impl Pace {
    pub(crate) fn new() -> Self {
        Self { rows: FEWEST_ROWS, unsettled: VecDeque::new(), quickest: Duration::MAX, changes: 0 }
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn has_room(&self) -> bool {
        self.unsettled.len() < MOST_UNSETTLED
    }

    pub(crate) fn note_sent(&mut self, now: Instant, changes: usize) {
        self.changes = changes;
        self.unsettled.push_back(now);
    }

    pub(crate) fn note_settled(&mut self, now: Instant) {
        let Some(sent) = self.unsettled.pop_front() else { return };
        let took = now.saturating_duration_since(sent);
        // It creeps up, so that a sink which has become slow for good isn't fed crumbs.
        self.quickest = took.min(self.quickest.saturating_add(self.quickest / 64));
        self.rows = match took - self.quickest {
            excess if excess < ALLOWANCE => self.rows * 3 / 2,
            excess if excess > 2 * ALLOWANCE => self.rows * 2 / 3,
            _ => self.rows,
        }
        .max(self.changes / CHANGES_PER_ROW)
        .clamp(FEWEST_ROWS, MOST_ROWS);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows_for(distance: Duration, time_per_row: Duration) -> usize {
        let (mut pace, mut now) = (Pace::new(), Instant::now());
        for _ in 0..30 {
            pace.note_sent(now, 0);
            now += distance + time_per_row * pace.rows() as u32;
            pace.note_settled(now);
        }
        pace.rows()
    }

    #[test]
    fn a_stream_that_is_behind_does_not_starve_a_snapshot() {
        let (mut pace, mut now) = (Pace::new(), Instant::now());
        for seconds in 1..10 {
            pace.note_sent(now, 4000);
            now += Duration::from_secs(seconds);
            pace.note_settled(now);
        }
        assert_eq!(pace.rows(), 1000);
    }

    #[test]
    fn a_slow_sink_gets_small_chunks_and_a_distant_one_does_not() {
        assert_eq!(rows_for(Duration::from_millis(300), Duration::from_micros(2)), MOST_ROWS);
        assert!(rows_for(Duration::ZERO, Duration::from_millis(1)) < 100);
    }
}
