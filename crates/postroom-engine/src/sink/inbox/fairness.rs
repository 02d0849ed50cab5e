//! Keeping one slow key from taking all of a worker's time.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::pipeline::OrderKey;

/// A batch whose events take less than this each is nobody's fault.
const SLOW_EVENT_TIME: Duration = Duration::from_millis(50);
/// How long a key may keep a worker busy, if it takes more of the time than all others together.
const TIME_SLICE: Duration = Duration::from_millis(250);

/// It starts anew with each round.
#[derive(Default)]
pub(super) struct Fairness {
    spent: HashMap<OrderKey, Duration>,
    total: Duration,
    postponed: HashSet<OrderKey>,
}

impl Fairness {
    pub(super) fn note_batch<'k>(
        &mut self,
        keys: impl ExactSizeIterator<Item = Option<&'k OrderKey>>,
        took: Duration,
    ) {
        let each = took / keys.len().max(1) as u32;
        if each < SLOW_EVENT_TIME {
            return;
        }
        self.total += took;
        for key in keys.flatten() {
            let spent = self.spent.entry(key.clone()).or_default();
            *spent += each;
            if *spent >= TIME_SLICE.max(self.total / 2) {
                self.postponed.insert(key.clone());
            }
        }
    }

    /// Nothing was waiting, so the time that was spent held up nobody.
    pub(super) fn note_idle(&mut self) {
        (self.spent, self.total) = Default::default();
    }

    pub(super) fn postpones(&self, key: &OrderKey) -> bool {
        !self.postponed.is_empty() && self.postponed.contains(key)
    }
}
