//! The changes of a table that is read whole, while they wait for its rows.
//!
//! With no key, a change can't take its row out of the snapshot. So those that the snapshot doesn't show
//! are sent after it, and the position is not moved past them meanwhile.

use std::collections::VecDeque;

use crate::Result;
use crate::log::feed::{Feed, Upstream};
use crate::pipeline::Entry;

const MAX_BYTES: usize = 32 << 20;

/// `T` names a transaction.
pub(super) struct Held<T> {
    /// Each with its transaction.
    entries: VecDeque<(T, Entry)>,
    weight_bytes: usize,
}

impl<T: Copy> Held<T> {
    pub(super) fn new() -> Self {
        Self { entries: VecDeque::new(), weight_bytes: 0 }
    }

    pub(super) fn push(&mut self, transaction: T, entry: Entry) {
        self.weight_bytes += entry.weight_bytes();
        self.entries.push_back((transaction, entry));
    }

    pub(super) fn has_any(&self, is_meant: impl Fn(T) -> bool) -> bool {
        self.entries.iter().any(|(transaction, _)| is_meant(*transaction))
    }

    pub(super) fn is_full(&self) -> bool {
        self.weight_bytes >= MAX_BYTES
    }

    pub(super) fn release(
        &mut self,
        feed: &mut Feed<'_, impl Upstream>,
        mut may_go: impl FnMut(T) -> bool,
    ) -> Result<()> {
        for (transaction, entry) in std::mem::take(&mut self.entries) {
            if !may_go(transaction) {
                self.entries.push_back((transaction, entry));
                continue;
            }
            self.weight_bytes -= entry.weight_bytes();
            feed.batch.push(entry, None);
            feed.hand_over_if_overfull()?;
        }
        feed.withhold_position(!self.entries.is_empty());
        Ok(())
    }
}
