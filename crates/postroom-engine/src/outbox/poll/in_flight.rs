//! The rows that are on their way, which a poll leaves out.
//!
//! Their handles alone would also hide new rows once numbers start again, and let later ones pass
//! those. Asking for every witness is slow. But to pass them, the numbers must first reach the
//! latest rows, so those are asked for by their witness, and all the others once one was reused.

use std::collections::VecDeque;

use crate::Result;
use crate::outbox::Outbox;
use crate::pipeline::RowRef;

const LATEST_ROWS: usize = 32;

/// In the order of reading, which is that of settling.
#[derive(Default)]
pub(super) struct InFlight {
    rows: VecDeque<RowRef>,
    has_seen_reuse: bool,
}

/// What a poll was told to leave out.
pub(super) struct Exclusion {
    pub(super) condition: Option<String>,
    latest: Vec<String>,
}

impl InFlight {
    pub(super) fn exclusion(&self, outbox: &Outbox) -> Result<Exclusion> {
        let older =
            if self.has_seen_reuse { 0 } else { self.rows.len().saturating_sub(LATEST_ROWS) };
        let mut terms = Vec::new();
        if older > 0 {
            terms.push(outbox.is_among(self.rows.range(..older).map(|row| &row.0))?);
        }
        if !self.rows.is_empty() {
            terms.push(outbox.is_one_of(self.rows.range(older..))?);
        }
        let latest =
            self.rows.range(older..).filter(|_| older > 0).map(|row| row.0.clone()).collect();
        let condition =
            (!terms.is_empty()).then(|| format!("({}) IS NOT TRUE", terms.join(" OR ")));
        Ok(Exclusion { condition, latest })
    }

    /// Whether a poll that found these handles may have missed some, and has to be made again.
    pub(super) fn notices_reuse<'h>(
        &mut self,
        exclusion: &Exclusion,
        mut found: impl Iterator<Item = &'h String>,
    ) -> bool {
        let is_reused = found.any(|handle| exclusion.latest.contains(handle));
        self.has_seen_reuse |= is_reused;
        is_reused
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn add(&mut self, rows: &[RowRef]) {
        self.rows.extend(rows.iter().cloned());
    }

    pub(super) fn remove_oldest(&mut self, count: usize) {
        self.rows.drain(..count.min(self.rows.len()));
        self.has_seen_reuse &= !self.rows.is_empty();
    }
}
