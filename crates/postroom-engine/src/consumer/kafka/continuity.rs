//! Whether a group's offsets still lead to every record that its route has not read. No I/O.
//!
//! The route's store has a position for each partition, which is never ahead of what was settled. It
//! may lag behind the route's own commits, which are known by their metadata.

use sha2::{Digest, Sha256};

use super::offsets::Partition;
use crate::store::Positions;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Expired,
    /// The offset is past the partition's end.
    Shortened,
    MovedByOthers,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Gap<'a> {
    pub(super) place: &'a (String, i32),
    pub(super) cause: Cause,
    /// The first offset that wasn't read.
    pub(super) from: i64,
}

pub(super) fn find<'a>(
    partition: &'a Partition,
    recorded: &Positions,
    route_id: &str,
    is_store_in_destination: bool,
) -> Option<Gap<'a>> {
    let Partition { place, committed, trace, low, high } = partition;
    let recorded = recorded.get(place).copied();
    let is_own = trace.as_ref().is_some_and(|trace| trace.id == route_id);
    let (cause, from) = match (*committed, recorded) {
        (Some(committed), Some(from)) if !is_own && committed > from => {
            (Cause::MovedByOthers, from)
        }
        (Some(from), _) if from > *high => (Cause::Shortened, from),
        // The destination may have been restored, and its store says what it had by then.
        (_, Some(from)) if is_store_in_destination => {
            (Cause::Expired, Some(from).filter(|from| from < low)?)
        }
        (committed, recorded) => {
            (Cause::Expired, committed.max(recorded).filter(|from| from < low)?)
        }
    };
    Some(Gap { place, cause, from })
}

/// What `--accept-gap` takes. A later gap begins at other offsets, and so has another name.
pub(super) fn name(gaps: &[Gap<'_>]) -> String {
    let starts = gaps
        .iter()
        .map(|Gap { place: (topic, number), from, .. }| format!("{topic} {number} {from}\n"));
    hex::encode(&Sha256::digest(starts.collect::<String>())[..4])
}

pub(super) fn describe(gaps: &[Gap<'_>]) -> Option<String> {
    let Gap { place: (topic, number), cause, from } = gaps.first()?;
    let what = match cause {
        Cause::Expired => "Kafka has deleted records that were never read",
        Cause::Shortened => {
            "the group's offset is past the last record, as if the topic was made anew"
        }
        Cause::MovedByOthers => {
            "someone else has moved the group's offset past records that were never read"
        }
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
    use super::*;
    use crate::contract::Trace;

    /// In a partition that has offsets 10 to 19.
    fn cause(committed: Option<(i64, &str)>, recorded: Option<i64>) -> Option<Cause> {
        let trace = |id: &str| Trace {
            id: id.to_owned(),
            destination: String::new(),
            delivered: true,
            has_store: true,
        };
        let (committed, trace) = committed.map(|(offset, id)| (offset, trace(id))).unzip();
        let partition = Partition { committed, trace, low: 10, high: 20, ..Partition::default() };
        let recorded =
            Positions::from_iter(recorded.map(|offset| (partition.place.clone(), offset)));
        find(&partition, &recorded, "own", false).map(|gap| gap.cause)
    }

    #[test]
    fn only_records_that_were_never_read_are_a_gap() {
        assert_eq!(cause(None, None), None);
        assert_eq!(cause(None, Some(10)), None);
        assert_eq!(cause(None, Some(9)), Some(Cause::Expired));
        assert_eq!(cause(Some((9, "own")), None), Some(Cause::Expired));
        assert_eq!(cause(Some((9, "own")), Some(10)), None);
        assert_eq!(cause(Some((15, "own")), Some(5)), None);
        assert_eq!(cause(Some((15, "other")), Some(14)), Some(Cause::MovedByOthers));
        assert_eq!(cause(Some((12, "other")), Some(15)), None);
        assert_eq!(cause(Some((21, "own")), Some(21)), Some(Cause::Shortened));
    }
}
