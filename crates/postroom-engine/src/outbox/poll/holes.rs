//! The numbers at which a row may yet appear, for a database that doesn't say who holds one.
//!
//! The rows of parked and deferred events stay unsent, so a poll from the bottom wades through all of
//! them. While there are any, polls look only above the highest number seen, and in the holes below it.
//!
//! # Why that is safe
//!
//! A number that a poll has found belongs to that row for good, so a late commit can only fill a hole.
//! A hole is closed once it is older than a statement may wait for a lock, so that whoever drew one of
//! its numbers has written the row, and a read of uncommitted rows finds none there to send.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than `innodb_lock_wait_timeout` is by default.
const LIFETIME: Duration = Duration::from_secs(60);
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
const MAX_HOLES: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Hole {
    first: i64,
    last: i64,
    since: Instant,
}

pub(super) struct Holes {
    top: Option<i64>,
    /// In the order of their numbers, which is that of their age.
    holes: Vec<Hole>,
    next_check: Instant,
}

impl Holes {
    pub(super) fn new() -> Self {
        Self { top: None, holes: Vec::new(), next_check: Instant::now() }
    }

    pub(super) fn top(&self) -> Option<i64> {
        self.top
    }

    /// No poll looks at this number or a lower one.
    pub(super) fn bottom(&self) -> Option<i64> {
        self.holes.first().map_or(self.top, |hole| hole.first.checked_sub(1))
    }

    pub(super) fn condition(&self, column: &str) -> Option<String> {
        Some(format!("({column} > {}{})", self.top?, or_within(column, &self.holes)))
    }

    /// A row of this number is on its way.
    pub(super) fn note_found(&mut self, number: i64) {
        self.note_drawn(number.saturating_sub(1));
        self.top = self.top.max(Some(number));
    }

    /// This number and all lower ones have been drawn.
    pub(super) fn note_drawn(&mut self, last: i64) {
        if self.top >= Some(last) {
            return;
        }
        let first = self.top.replace(last).map_or(i64::MIN, |top| top + 1);
        self.holes.push(Hole { first, last, since: Instant::now() });
        if self.holes.len() > MAX_HOLES {
            self.merge_two();
        }
    }

    /// A larger hole costs only time. One that went on growing would never be old enough to close.
    fn merge_two(&mut self) {
        let pairs = self.holes.windows(2).enumerate();
        let of_an_age = pairs.filter(|(_, pair)| {
            let oldest = self.holes[0].since;
            let period = |hole: &Hole| (hole.since - oldest).as_secs() / CHECK_INTERVAL.as_secs();
            period(&pair[0]) == period(&pair[1])
        });
        let nearest = of_an_age.min_by_key(|(_, pair)| pair[1].first.abs_diff(pair[0].last));
        let at = nearest.map_or(0, |(at, _)| at);
        self.holes[at + 1].first = self.holes[at].first;
        self.holes.remove(at);
    }

    /// How many holes may be closed, and the condition for being in them, when it is time to ask.
    pub(super) fn old_enough(&mut self, column: &str) -> Option<(usize, String)> {
        let now = Instant::now();
        let count = self.holes.iter().take_while(|hole| now >= hole.since + LIFETIME).count();
        if count == 0 || now < self.next_check {
            return None;
        }
        self.next_check = now + CHECK_INTERVAL;
        Some((count, format!("(1 = 0{})", or_within(column, &self.holes[..count]))))
    }

    pub(super) fn close(&mut self, count: usize) {
        self.holes.drain(..count);
    }
}

fn or_within(column: &str, holes: &[Hole]) -> String {
    holes
        .iter()
        .map(|hole| format!(" OR {column} BETWEEN {} AND {}", hole.first, hole.last))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_number_that_was_passed_over_is_asked_for_until_its_hole_is_old_and_closed() {
        let mut holes = Holes::new();
        [3, 4, 7, 5].into_iter().for_each(|number| holes.note_found(number));
        let both = format!("(n > 7 OR n BETWEEN {} AND 2 OR n BETWEEN 5 AND 6)", i64::MIN);
        assert_eq!((holes.condition("n"), holes.old_enough("n")), (Some(both), None));
        tokio::time::advance(LIFETIME).await;
        holes.note_found(9);
        let (count, _) = holes.old_enough("n").unwrap();
        holes.close(count);
        assert_eq!(holes.condition("n").unwrap(), "(n > 9 OR n BETWEEN 8 AND 8)");
    }

    #[tokio::test(start_paused = true)]
    async fn merging_loses_no_hole_and_spares_a_long_run_of_rows() {
        let (mut holes, mut rng) = (Holes::new(), fastrand::Rng::with_seed(1));
        let run = 1000..5000;
        let (found, missed): (Vec<_>, Vec<_>) =
            (0..6000).partition(|n| run.contains(n) || rng.bool());
        found.iter().for_each(|number| holes.note_found(*number));
        let is_asked = |n: &i64| {
            Some(*n) > holes.top
                || holes.holes.iter().any(|hole| (hole.first..=hole.last).contains(n))
        };
        assert!(holes.holes.len() <= MAX_HOLES && missed.iter().all(is_asked));
        assert!(!run.clone().any(|n| is_asked(&n)));
    }
}
