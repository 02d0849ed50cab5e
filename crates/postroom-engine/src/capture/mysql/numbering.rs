//! A binlog's positions as the numbers that records carry.
//!
//! # Why they rise, and are the same after a failover
//!
//! With GTIDs, a position's number counts the transactions before it, which a replica has in the same
//! order. Without, it is the file and the offset. Where a server has lost transactions, or the route has
//! lost its place, numbers would come again. So from there on they are shifted beyond all earlier ones.

use postroom_binlog::Position;
use serde::{Deserialize, Serialize};

use crate::log::mysql::offset_of;

/// Above any offset, so that numbers go on rising when a server gains GTIDs.
const FIRST_COUNT: u64 = 1 << 60;
/// More than a route can have sent beyond its stored position.
const MARGIN: u64 = 1 << 48;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Numbering {
    shift: u64,
    /// An unshifted number, and the shift that holds up to it.
    former: Option<(u64, u64)>,
}

fn unshifted(position: &Position) -> u64 {
    match &position.read.gtids {
        Some(gtids) => FIRST_COUNT.saturating_add(gtids.count()),
        None => offset_of(&position.read.file),
    }
}

impl Numbering {
    pub(super) fn of(&self, position: &Position) -> u64 {
        let number = unshifted(position);
        let former = self.former.filter(|(last, _)| number <= *last);
        number.saturating_add(former.map_or(self.shift, |(_, shift)| shift))
    }

    /// The route goes on from `new`, which has nothing to do with `old`.
    pub(super) fn restart(&mut self, old: Option<&Position>, new: &Position) {
        let fall = old.map_or(0, unshifted).saturating_sub(unshifted(new));
        let shift = self.shift.saturating_add(fall).saturating_add(MARGIN);
        *self = Self { shift, former: None };
    }

    /// The server may lack transactions that were sent. Those that it has up to `head` may be sent again,
    /// and keep their numbers.
    pub(super) fn branch(&mut self, head: &Position) {
        let former = Some((unshifted(head), self.shift));
        *self = Self { shift: self.shift.saturating_add(MARGIN), former };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_rise_whatever_happens_to_the_server() {
        let at = |text: &str| text.parse::<Position>().unwrap();
        let mut numbering = Numbering::default();
        let mut numbers =
            Vec::from(["b.1:9", "b.2:4", "b.2:8[0-1-7]"].map(|it| numbering.of(&at(it))));
        assert_eq!(numbering.of(&at("other.1:4[0-1-7]")), numbers[2]);
        numbers.push(numbering.of(&at("b.2:9[0-1-20]")));
        numbering.branch(&at("other.1:5[0-1-8]"));
        assert_eq!(numbering.of(&at("other.1:4[0-1-7]")), numbers[2]);
        numbers.push(numbering.of(&at("other.1:6[0-2-9]")));
        numbering.restart(Some(&at("other.1:6[0-2-9]")), &at("new.1:4"));
        numbers.push(numbering.of(&at("new.1:4")));
        assert!(numbers.is_sorted_by(|a, b| a < b), "{numbers:?}");
    }
}
