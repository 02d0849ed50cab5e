//! Sparing a receiver that fails every request.
//!
//! The pipeline backs off key by key, which with thousands of waiting keys is no relief at all. So
//! after a run of failures only a sample of the records is tried, until one succeeds. A pause for all
//! would be simpler, but the oldest records go first, and if the receiver fails just those, the
//! others would never get a turn.

use std::time::Duration;

use tokio::time::Instant;

/// Failures in a row that are no reason to hold anything back.
const TOLERATED_FAILURES: usize = 32;
/// With this many, one record in 64 is tried.
const MOST_FAILURES: usize = 64 * TOLERATED_FAILURES;
/// After this long without a request, the next record is tried, so that a recovery is soon seen.
const LULL: Duration = Duration::from_millis(100);

pub(super) struct Throttle {
    failures_in_a_row: usize,
    last_request: Instant,
    random: fastrand::Rng,
}

impl Throttle {
    pub(super) fn new(random: fastrand::Rng) -> Self {
        Self { failures_in_a_row: 0, last_request: Instant::now(), random }
    }

    pub(super) fn allows_request(&mut self) -> bool {
        let is_sampled = self.random.usize(..=self.failures_in_a_row) < TOLERATED_FAILURES;
        let is_allowed = is_sampled || self.last_request.elapsed() >= LULL;
        if is_allowed {
            self.last_request = Instant::now();
        }
        is_allowed
    }

    pub(super) fn note(&mut self, has_failed: bool) {
        self.failures_in_a_row =
            if has_failed { MOST_FAILURES.min(self.failures_in_a_row + 1) } else { 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_failing_receiver_gets_a_sample_until_it_recovers() {
        let mut throttle = Throttle::new(fastrand::Rng::with_seed(1));
        let allowed =
            |throttle: &mut Throttle| (0..6400).filter(|_| throttle.allows_request()).count();
        (0..100_000).for_each(|_| throttle.note(true));
        assert!((50..200).contains(&allowed(&mut throttle)));
        for _ in 0..10 {
            tokio::time::advance(LULL).await;
            assert!(throttle.allows_request());
        }
        throttle.note(false);
        assert_eq!(allowed(&mut throttle), 6400);
    }
}
