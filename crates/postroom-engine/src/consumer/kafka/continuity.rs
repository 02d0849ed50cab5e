//! Where to go on in a partition, and whether that leads to every record not yet read. No I/O.
//!
//! A stored position is never ahead of what was settled. In the destination's own database it goes
//! back with the effects, so nothing after it counts as applied. Elsewhere it may lag behind the
//! route's own commits, which are known by their metadata.

use sha2::{Digest, Sha256};

use super::offsets::Partition;
use crate::Finding;
use crate::store::{Position, PositionChange, Positions};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Expired,
    /// The offset is past the partition's end.
    Shortened,
    MovedByOthers,
    /// Another topic has the name.
    Recreated,
}

pub(super) struct Gap<'a> {
    pub(super) partition: &'a Partition,
    pub(super) cause: Cause,
    /// The first offset that wasn't read.
    from: i64,
}

/// What a route knows of its partitions.
pub(super) struct Known<'a> {
    pub(super) positions: &'a Positions,
    /// Every partition of the topics in question.
    pub(super) partitions: &'a [Partition],
    pub(super) route_id: &'a str,
    pub(super) keeping: Keeping,
    /// Whether a partition with no usable offset is read from its beginning.
    pub(super) may_rewind: bool,
}

/// Where a route's positions are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keeping {
    WithEffects,
    Elsewhere,
    Nowhere,
}

impl Known<'_> {
    /// The position in any partition of the same topic.
    fn of_topic(&self, partition: &Partition) -> Option<&Position> {
        let topic = &partition.place.0;
        let mut all = self.positions.range((topic.clone(), 0)..=(topic.clone(), i32::MAX));
        all.next().map(|(_, position)| position)
    }

    fn is_own(&self, partition: &Partition) -> bool {
        partition.trace.as_ref().is_some_and(|trace| trace.id == self.route_id)
    }

    /// A topic's partitions are all recorded together, so one that is missing came later.
    fn position(&self, partition: &Partition) -> Option<i64> {
        let is_unread = || match self.keeping {
            // Such a route commits where each partition starts.
            Keeping::Nowhere => {
                let is_read = |other: &Partition| {
                    other.place.0 == partition.place.0
                        && other.offset().is_some()
                        && other.trace.as_ref().is_some_and(|trace| !trace.has_store)
                };
                partition.offset().is_none() && self.partitions.iter().any(is_read)
            }
            Keeping::WithEffects if self.is_own(partition) => true,
            Keeping::WithEffects | Keeping::Elsewhere => self.of_topic(partition).is_some(),
        };
        let stored = self.positions.get(&partition.place).map(|position| position.next_offset);
        stored.or_else(|| is_unread().then_some(0))
    }

    fn is_recreated(&self, partition: &Partition) -> bool {
        match self.of_topic(partition).and_then(|position| position.stream_id.as_ref()) {
            Some(old) => partition.topic_id.as_ref().is_some_and(|new| new != old),
            None => partition.is_offset_stale,
        }
    }

    pub(super) fn gap<'p>(&self, partition: &'p Partition) -> Option<Gap<'p>> {
        let Partition { low, high, .. } = partition;
        let (cause, from) = match (partition.offset(), self.position(partition)) {
            (_, position) if self.is_recreated(partition) => {
                (Cause::Recreated, position.or(partition.committed).unwrap_or(0))
            }
            (Some(committed), Some(from)) if !self.is_own(partition) && committed > from => {
                (Cause::MovedByOthers, from)
            }
            (Some(from), _) | (_, Some(from)) if from > *high => (Cause::Shortened, from),
            (_, Some(from)) if self.keeping == Keeping::WithEffects => {
                (Cause::Expired, Some(from).filter(|from| from < low)?)
            }
            (committed, position) => {
                (Cause::Expired, committed.max(position).filter(|from| from < low)?)
            }
        };
        Some(Gap { partition, cause, from })
    }

    /// Where to read, if there is no gap. A group's offset that is before the position was rewound,
    /// or has gone back with Kafka's log, or only lags. Reading again is right in each case.
    pub(super) fn start(&self, partition: &Partition) -> i64 {
        let Partition { low, high, .. } = *partition;
        let committed = partition.offset().filter(|offset| (low..=high).contains(offset));
        match (committed, self.position(partition)) {
            (Some(committed), Some(position)) if self.keeping == Keeping::WithEffects => {
                committed.min(position)
            }
            (Some(start), _) | (None, Some(start)) => start,
            (None, None) if self.may_rewind => low,
            (None, None) => high,
        }
    }

    /// Where to read, once the gap is accepted.
    pub(super) fn start_after(&self, Gap { partition, cause, .. }: &Gap<'_>) -> i64 {
        let Partition { low, high, .. } = **partition;
        let committed = partition.offset().filter(|offset| (low..=high).contains(offset));
        match (cause, committed) {
            (Cause::MovedByOthers, Some(committed)) => committed,
            (Cause::Recreated, _) => low,
            _ if self.may_rewind => low,
            (_, committed) => committed.unwrap_or(high),
        }
    }

    /// The position at this offset of the partition as it is now.
    pub(super) fn at(&self, partition: &Partition, next_offset: i64) -> Position {
        let first = self.of_topic(partition).and_then(|position| position.first_stream_id.clone());
        let stream_id = partition.topic_id.clone();
        Position { next_offset, first_stream_id: first.or(stream_id.clone()), stream_id }
    }

    /// What the store lacks of a partition that has no gap.
    pub(super) fn missing(&self, partition: &Partition) -> Option<PositionChange> {
        let stored = self.positions.get(&partition.place);
        let is_whole =
            stored.is_some_and(|p| p.stream_id.is_some() || partition.topic_id.is_none());
        let first = || self.position(partition).unwrap_or_else(|| self.start(partition));
        (!is_whole)
            .then(|| PositionChange::Add(partition.place.clone(), self.at(partition, first())))
    }

    pub(super) fn added_partitions(&self) -> Option<Finding> {
        let is_added = |partition: &&Partition| {
            self.of_topic(partition).is_some()
                && !self.positions.contains_key(&partition.place)
                && !self.is_recreated(partition)
        };
        let (topic, _) = &self.partitions.iter().find(is_added)?.place;
        Some(crate::client::kafka::repartitioned(topic))
    }
}

/// What `--accept-gap` takes. A later gap begins at other offsets, or is in another topic of the
/// name, and so has another name.
pub(super) fn name(gaps: &[Gap<'_>]) -> String {
    let start = |Gap { partition, from, .. }: &Gap<'_>| {
        let ((topic, number), id) = (&partition.place, partition.topic_id.as_deref());
        format!("{topic} {} {number} {from}\n", id.unwrap_or_default())
    };
    hex::encode(&Sha256::digest(gaps.iter().map(start).collect::<String>())[..4])
}

pub(super) fn describe(gaps: &[Gap<'_>]) -> Option<String> {
    let Gap { partition: Partition { place: (topic, number), .. }, cause, from } = gaps.first()?;
    let what = match cause {
        Cause::Expired => "Kafka has deleted records that were never read",
        Cause::Shortened => "the route has read past the last record, as if Kafka had lost some",
        Cause::MovedByOthers => {
            "someone else has moved the group's offset past records that were never read"
        }
        Cause::Recreated => "the topic was deleted and made anew",
    };
    let others = match gaps.len() - 1 {
        0 => String::new(),
        count => format!(", and in {count} more"),
    };
    Some(format!(
        "{what}, so events may be missing: from offset {from} in partition {number} of {topic:?}{others}"
    ))
}

#[cfg(test)]
mod tests {
    use super::Keeping::{Elsewhere, WithEffects};
    use super::*;
    use crate::contract::Trace;

    /// In a partition that has offsets 10 to 19.
    fn outcome(
        keeping: Keeping,
        committed: Option<(i64, &str)>,
        stored: Option<i64>,
    ) -> Result<i64, Cause> {
        let trace = |id: &str| Trace {
            id: id.to_owned(),
            destination: String::new(),
            delivered: true,
            has_store: true,
        };
        let (committed, trace) = committed.map(|(offset, id)| (offset, trace(id))).unzip();
        let partition = Partition { committed, trace, low: 10, high: 20, ..Partition::default() };
        let position = |next_offset| Position { next_offset, ..Position::default() };
        let positions =
            &Positions::from_iter(stored.map(|at| (partition.place.clone(), position(at))));
        let known =
            Known { positions, partitions: &[], route_id: "own", keeping, may_rewind: true };
        known.gap(&partition).map_or_else(|| Ok(known.start(&partition)), |gap| Err(gap.cause))
    }

    #[test]
    fn only_records_that_were_never_read_are_a_gap() {
        for keeping in [WithEffects, Elsewhere] {
            let outcome = |committed, stored| outcome(keeping, committed, stored);
            assert_eq!(outcome(None, None), Ok(10));
            assert_eq!(outcome(None, Some(12)), Ok(12));
            assert_eq!(outcome(None, Some(9)), Err(Cause::Expired));
            assert_eq!(outcome(Some((9, "own")), None), Err(Cause::Expired));
            assert_eq!(outcome(Some((9, "own")), Some(10)), Ok(10));
            assert_eq!(outcome(Some((15, "other")), None), Ok(15));
            assert_eq!(outcome(Some((15, "other")), Some(14)), Err(Cause::MovedByOthers));
            assert_eq!(outcome(Some((12, "other")), Some(15)), Ok(12));
            assert_eq!(outcome(Some((21, "own")), Some(21)), Err(Cause::Shortened));
            assert_eq!(outcome(Some((15, "own")), Some(21)), Err(Cause::Shortened));
        }
    }

    #[test]
    fn a_position_beside_the_effects_has_the_last_word() {
        assert_eq!(outcome(WithEffects, Some((15, "own")), Some(12)), Ok(12));
        assert_eq!(outcome(WithEffects, Some((15, "own")), Some(5)), Err(Cause::Expired));
        assert_eq!(outcome(WithEffects, Some((15, "own")), None), Err(Cause::Expired));
        assert_eq!(outcome(Elsewhere, Some((15, "own")), Some(5)), Ok(15));
    }
}
