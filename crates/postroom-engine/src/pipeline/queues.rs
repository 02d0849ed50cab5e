//! One queue for each key: which record may go next, and whether to the sink or to be parked.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use postroom_model::Record;

use super::streams::BatchNumber;
use super::{Fingerprint, OrderKey, Ordering, ParkedId, StreamId};

/// A record on its way through the pipeline.
pub(super) struct Parcel {
    /// Rises in the order of admission.
    pub(super) number: u64,
    pub(super) taken_from: TakenFrom,
    pub(super) record: Arc<Record>,
    pub(super) row: Option<super::SourceRow>,
    pub(super) read_at_ms: Option<i64>,
    /// Taken only for a sink that commits checkpoints.
    pub(super) fingerprint: Option<Fingerprint>,
    pub(super) standing: Standing,
    /// Whether it has had to wait for a retry.
    pub(super) delayed: bool,
}

#[derive(Clone, Copy)]
pub(super) enum TakenFrom {
    Source(StreamId, BatchNumber),
    ParkedStore(ParkedId),
}

#[derive(PartialEq, Eq)]
pub(super) enum Standing {
    Good,
    /// Rejected in company, and to be sent alone.
    Suspect,
    Rejected(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct QueueId {
    /// `None` for records from the parked store.
    stream: Option<StreamId>,
    /// A record with no key has a queue to itself, by its number.
    key: Result<OrderKey, u64>,
}

impl Parcel {
    fn queue_id(&self) -> QueueId {
        let stream = match self.taken_from {
            TakenFrom::Source(stream, _) => Some(stream),
            TakenFrom::ParkedStore(_) => None,
        };
        QueueId { stream, key: OrderKey::of(&self.record).ok_or(self.number) }
    }
}

#[derive(Default)]
struct Queue {
    /// Sorted by number.
    waiting: VecDeque<Parcel>,
    /// Records that are with the sink or being parked.
    out: usize,
    /// A record came back, so nothing more leaves until all the others have.
    interrupted: bool,
    /// Nothing leaves until the next retry.
    cooling: bool,
}

pub(super) struct Queues {
    /// Whether a rejected record is parked by itself, without blocking its key.
    lets_keys_pass: bool,
    ordering: Ordering,
    /// Looked up several times for each record, hence the quicker hash.
    queues: HashMap<QueueId, Queue, foldhash::fast::RandomState>,
    /// Queues whose front record may be sent, by that record's number.
    sendable: BTreeMap<u64, QueueId>,
    /// Queues that are to be parked whole, likewise.
    parkable: BTreeMap<u64, QueueId>,
    /// Keys that have a record in the parked store.
    blocked: HashSet<OrderKey>,
    /// Blocked keys whose parked records are being sent. Their new records wait here instead of
    /// being parked, or a busy key would never catch up.
    releasing: HashSet<OrderKey>,
}

impl Queues {
    pub(super) fn new(ordering: Ordering, lets_keys_pass: bool) -> Self {
        Self {
            lets_keys_pass,
            ordering,
            queues: HashMap::default(),
            sendable: BTreeMap::new(),
            parkable: BTreeMap::new(),
            blocked: HashSet::new(),
            releasing: HashSet::new(),
        }
    }

    /// Blocking a key needlessly does no harm: its next record is parked, found free, and sent.
    pub(super) fn block(&mut self, keys: Vec<OrderKey>) {
        self.blocked.extend(keys);
    }

    pub(super) fn push(&mut self, parcel: Parcel) {
        let id = parcel.queue_id();
        self.queues.entry(id.clone()).or_default();
        self.change(id, |queue| queue.waiting.push_back(parcel));
    }

    /// The oldest record that may be sent now.
    pub(super) fn peek_sendable(&self) -> Option<&Parcel> {
        self.queues.get(self.sendable.first_key_value()?.1)?.waiting.front()
    }

    pub(super) fn take_sendable(&mut self) -> Option<Parcel> {
        let (_, id) = self.sendable.pop_first()?;
        self.change(id, |queue| {
            queue.out += 1;
            queue.waiting.pop_front()
        })?
    }

    /// Takes every record that is to be parked, each key's in order, and blocks their keys.
    pub(super) fn take_parkable(&mut self) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        while let Some((_, id)) = self.parkable.pop_first() {
            let blocks =
                !self.lets_keys_pass || id.key.as_ref().is_ok_and(|key| self.blocked.contains(key));
            self.blocked.extend(id.key.clone().ok().filter(|_| blocks));
            self.change(id, |queue| {
                let count = if blocks { queue.waiting.len() } else { 1 };
                queue.out += count;
                // Until it is parked, the record may yet be lost with the process, and come again.
                queue.interrupted = true;
                parcels.extend(queue.waiting.drain(..count));
            });
        }
        parcels
    }

    /// A record that was taken is durable or parked.
    pub(super) fn finish(&mut self, parcel: &Parcel) {
        self.change(parcel.queue_id(), |queue| queue.out -= 1);
    }

    /// A record that was taken has to go again: after the next retry if `cool`, else at once.
    pub(super) fn put_back(&mut self, parcel: Parcel, cool: bool) {
        self.change(parcel.queue_id(), |queue| {
            queue.out -= 1;
            queue.interrupted = true;
            queue.cooling |= cool;
            let place = queue.waiting.partition_point(|other| other.number < parcel.number);
            queue.waiting.insert(place, parcel);
        });
    }

    pub(super) fn retry(&mut self) {
        self.change_all(|_, queue| queue.cooling, |queue| queue.cooling = false);
    }

    /// Drops a stream's queues, and returns what was waiting in them.
    pub(super) fn revoke(&mut self, stream: StreamId) -> Vec<Parcel> {
        let mut dropped = Vec::new();
        self.change_all(
            |id, _| id.stream == Some(stream),
            |queue| dropped.extend(std::mem::take(queue).waiting),
        );
        dropped
    }

    /// Starts holding the new records of these keys, in place of any that were held before.
    pub(super) fn set_releasing(&mut self, keys: HashSet<OrderKey>) {
        self.blocked.extend(keys.iter().cloned());
        let before = std::mem::replace(&mut self.releasing, keys);
        let changed: HashSet<_> = before.symmetric_difference(&self.releasing).cloned().collect();
        self.change_all(|id, _| id.key.as_ref().is_ok_and(|key| changed.contains(key)), |_| ());
    }

    pub(super) fn releasing_keys(&self) -> Vec<OrderKey> {
        self.releasing.iter().cloned().collect()
    }

    /// Unblocks the releasing keys, but for those that still have a record parked.
    pub(super) fn unblock_released(&mut self, still_parked: Vec<OrderKey>) {
        self.blocked.retain(|key| !self.releasing.contains(key));
        self.set_releasing(still_parked.into_iter().collect());
    }

    pub(super) fn blocked_key_count(&self) -> usize {
        self.blocked.len()
    }

    fn change_all(
        &mut self,
        select: impl Fn(&QueueId, &Queue) -> bool,
        mut change: impl FnMut(&mut Queue),
    ) {
        let selected = self.queues.iter().filter(|(id, queue)| select(id, queue));
        for id in selected.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.change(id, &mut change);
        }
    }

    /// Every change to a queue goes through here, which then decides what it may do next.
    fn change<T>(&mut self, id: QueueId, change: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let queue = self.queues.get_mut(&id)?;
        if let Some(front) = queue.waiting.front() {
            self.sendable.remove(&front.number);
            self.parkable.remove(&front.number);
        }
        let result = change(queue);
        let all_back = queue.out == 0;
        queue.interrupted &= !all_back;

        let Some(front) = queue.waiting.front() else {
            if all_back {
                self.queues.remove(&id);
            }
            return Some(result);
        };
        let source_key = id.stream.and(id.key.as_ref().ok());
        let is_in = |keys: &HashSet<OrderKey>| source_key.is_some_and(|key| keys.contains(key));
        if is_in(&self.blocked) || matches!(front.standing, Standing::Rejected(_)) {
            if all_back && !is_in(&self.releasing) {
                self.parkable.insert(front.number, id);
            }
        } else if !queue.cooling
            && !queue.interrupted
            && (all_back || self.ordering == Ordering::NothingPassesAFailure)
        {
            self.sendable.insert(front.number, id);
        }
        Some(result)
    }
}
