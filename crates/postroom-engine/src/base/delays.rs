//! How long records took to become durable, as a histogram.

const BOUNDS_MS: [u64; 12] = [5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000, 600_000];

#[derive(Debug, Clone, Copy, Default)]
pub struct Delays {
    /// The last is for what is above every bound.
    counts: [u64; BOUNDS_MS.len() + 1],
    sum_ms: u64,
}

impl Delays {
    /// Counts the time from each timestamp until now. One from a clock that is ahead counts as zero.
    pub(crate) fn add(&mut self, timestamps_ms: impl Iterator<Item = i64>) {
        let now_ms = super::now_ms();
        for timestamp_ms in timestamps_ms {
            let delay_ms = now_ms.saturating_sub(timestamp_ms).max(0) as u64;
            self.counts[BOUNDS_MS.partition_point(|bound| *bound < delay_ms)] += 1;
            self.sum_ms = self.sum_ms.saturating_add(delay_ms);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, count)| *own += count);
        self.sum_ms = self.sum_ms.saturating_add(other.sum_ms);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.sum_ms as f64 / 1000.0
    }

    /// Each bucket's upper bound in seconds, and its own count. The last bound is infinite.
    pub fn buckets(&self) -> Vec<(f64, u64)> {
        let bounds = BOUNDS_MS.iter().map(|ms| *ms as f64 / 1000.0).chain([f64::INFINITY]);
        bounds.zip(self.counts).collect()
    }
}
