//! Where a database's log has a change. Its record may differ when the log gives it again, but this doesn't.

use std::fmt;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct LogPlace {
    /// Where its transaction committed, or 0 if the log doesn't say.
    pub(crate) commit: u64,
    pub(crate) change: u64,
    /// Counts the records that have all else in common.
    pub(crate) index: u32,
    /// A restored or promoted server writes other commits at the same positions, but later.
    pub(crate) commit_time_us: i64,
}

impl LogPlace {
    /// False if that isn't certain.
    pub(crate) fn precedes(&self, other: &Self) -> bool {
        let position = |place: &Self| (place.commit, place.change, place.index);
        self.commit != 0
            && position(self) < position(other)
            && self.commit_time_us <= other.commit_time_us
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(' ');
        Some(Self {
            commit: parts.next()?.parse().ok()?,
            change: parts.next()?.parse().ok()?,
            index: parts.next()?.parse().ok()?,
            commit_time_us: parts.next()?.parse().ok()?,
        })
    }
}

/// As it is stored.
impl fmt::Display for LogPlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} {}", self.commit, self.change, self.index, self.commit_time_us)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_precedes_only_later_ones_of_the_same_history() {
        let place = |text| LogPlace::parse(text).unwrap();
        let stored = place("200 150 1 5000");
        assert_eq!(stored.to_string(), "200 150 1 5000");
        for earlier in ["200 150 0 5000", "200 140 7 5000", "190 180 0 4000"] {
            assert!(place(earlier).precedes(&stored), "{earlier}");
        }
        for other in ["200 150 1 5000", "210 100 0 4999", "190 180 0 9000", "0 100 0 4000"] {
            assert!(!place(other).precedes(&stored), "{other}");
        }
    }
}
