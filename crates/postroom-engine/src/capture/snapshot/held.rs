//! The changes of a table that is read whole, while they wait for its rows.
//!
//! With no key, a change can't take its row out of the snapshot. So those that the snapshot doesn't show
//! are sent after it, and the slot is not moved past them meanwhile.

use std::collections::VecDeque;

use crate::Result;
use crate::log::postgres::feed::Feed;
use crate::pipeline::Entry;

const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Held {
    /// Each with its transaction.
    entries: VecDeque<(u32, Entry)>,
    weight_bytes: usize,
}

impl Held {
    pub(super) fn push(&mut self, xid: u32, entry: Entry) {
        self.weight_bytes += entry.weight_bytes();
        self.entries.push_back((xid, entry));
    }

    pub(super) fn is_full(&self) -> bool {
        self.weight_bytes >= MAX_BYTES
    }

    pub(super) fn release(
        &mut self,
        feed: &mut Feed<'_>,
        mut may_go: impl FnMut(u32) -> bool,
    ) -> Result<()> {
        for (xid, entry) in std::mem::take(&mut self.entries) {
            if !may_go(xid) {
                self.entries.push_back((xid, entry));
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
