//! Which keys and topics to move out of the window, so that the others can go on and be settled.
//!
//! Deferring is always safe, so these rules are only about cost. In an outage it would copy the whole
//! backlog into the store for nothing. So a failure needs a witness or, where the window is too full
//! to hold one, few others like it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Slot, Window};
use crate::Error;
use crate::pipeline::evidence::{FEW_RECORDS, Failure};
use crate::pipeline::queues::{Feeder, Parcel, QueueId, TakenFrom};
use crate::pipeline::{Blame, Chain, Fingerprint, MAX_CHAINS, Ordering};

/// How long a key may fail, with room in the window and with none.
const FAILING_PATIENCE: [Duration; 2] = [Duration::from_secs(6), Duration::from_millis(200)];
/// How long a record may wait for earlier ones of its key, or for its answer, likewise.
const SLOW_PATIENCE: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(2)];
/// For how long more than a few keys that fail with no witness are taken for an outage.
const DOUBT: Duration = Duration::from_secs(30);
const LEAST_UNDERUSE: Duration = Duration::from_millis(1500);
/// If more keys than this fail with no witness, it is their topic that does, or the sink.
const MANY_KEYS: usize = 32;
/// If more keys than this are slow, it is the sink that is.
const MANY_SLOW_KEYS: usize = 16;

/// What the window can't see for itself.
#[derive(Clone, Copy)]
pub(in crate::pipeline) struct Strain {
    /// Nothing more can be read until records leave.
    pub(in crate::pipeline) is_full: bool,
    pub(in crate::pipeline) is_sink_out: bool,
    pub(in crate::pipeline) can_defer: bool,
    /// Since the last review.
    pub(in crate::pipeline) elapsed: Duration,
}

/// A key or a topic that fails, and the queue that has done so for longest.
struct Failing<'w> {
    chain: Chain,
    queue: &'w QueueId,
    failure: &'w Failure,
    has_witness: bool,
    /// Whether its records can be made again, should the topic turn out to be a typing error.
    has_rows: bool,
}

impl Window<'_> {
    /// Returns what it would have deferred, if there is nowhere to.
    pub(in crate::pipeline) fn review(&mut self, strain: Strain, now: Instant) -> Option<Error> {
        self.cut_slow_releases(now);
        let mut blocker = None;
        let is_young = |admitted| now < admitted + FAILING_PATIENCE[1];
        if strain.is_sink_out || self.streams.oldest_unfinished().is_none_or(is_young) {
            self.underuse = Duration::ZERO;
        } else {
            let (failing, slow) =
                (self.failing_to_defer(strain, now), self.slow_to_defer(strain, now));
            if !strain.can_defer {
                let first = failing.into_iter().filter_map(|(_, _, error)| error).next();
                blocker = first
                    .or(slow.first().map(|_| Error::outage("one key's events are taken slowly")));
            } else {
                let slow = slow.into_iter().map(|queue| (queue.chain(), queue, None));
                for (chain, queue, _) in failing.into_iter().chain(slow) {
                    self.defer(&chain, queue, now);
                }
                self.reconcile();
                self.detach_hanging(strain, now);
            }
        }
        self.reconcile();
        blocker
    }

    pub(super) fn defer(&mut self, chain: &Chain, queue: QueueId, now: Instant) {
        if self.holds.len() >= MAX_CHAINS {
            return;
        }
        self.holds.announce(chain, true, now);
        if *chain == Chain::Loose {
            self.queues.change(queue, |queue| queue.is_to_be_deferred = true);
        }
    }

    fn failing_to_defer(
        &self,
        strain: Strain,
        now: Instant,
    ) -> Vec<(Chain, QueueId, Option<Error>)> {
        let all = self.failing();
        let deferred = self.holds.failures().filter(|(_, failure)| !failure.has_witness);
        let doubtful =
            all.iter().filter(|it| !it.has_witness).count() + deferred.take(MANY_KEYS).count();
        let failing_topics: HashSet<_> = (all.iter().map(|it| it.failure))
            .chain(self.holds.failures().take(MANY_KEYS).map(|(_, failure)| failure))
            .map(|failure| &failure.record.topic)
            .collect();
        let has_other_topic = self.evidence.topics().any(|topic| !failing_topics.contains(topic));
        let is_due = |it: &&Failing<'_>| {
            let is_plausible = match (&it.chain, it.failure.blame) {
                _ if it.has_witness => true,
                // Its next attempt will tell.
                _ if !self.evidence.may_be_outage(it.failure) => false,
                _ if !strain.is_full => {
                    doubtful <= FEW_RECORDS && self.streams.has_finished_records()
                }
                (Chain::Topic(_), Blame::Key) if !has_other_topic => false,
                (Chain::Topic(_), _) if !it.has_rows && !has_other_topic => doubtful == 1,
                _ if now >= it.failure.since + DOUBT => doubtful <= MANY_KEYS,
                _ => doubtful <= FEW_RECORDS,
            };
            is_plausible && now >= it.failure.since + FAILING_PATIENCE[usize::from(strain.is_full)]
        };
        let due = all.iter().filter(is_due);
        due.map(|it| (it.chain.clone(), it.queue.clone(), Some(it.failure.error.clone()))).collect()
    }

    fn failing(&self) -> Vec<Failing<'_>> {
        let mut by_topic = HashMap::<&Arc<str>, Vec<Failing<'_>>>::new();
        for (id, queue) in self.queues.iter() {
            let Some(failure) = queue.failure.as_deref().filter(|it| it.blame != Blame::Sink)
            else {
                continue;
            };
            if matches!(id.feeder, Feeder::Stream(_)) && self.queues.gated_by(id).is_none() {
                by_topic.entry(&failure.record.topic).or_default().push(Failing {
                    chain: id.chain(),
                    queue: id,
                    failure,
                    has_witness: failure.has_witness,
                    has_rows: queue.waiting.front().is_some_and(|parcel| parcel.row.is_some()),
                });
            }
        }
        let mut all = Vec::new();
        for (topic, keys) in by_topic {
            let is_stopped =
                |it: &&Failing<'_>| !self.evidence.topic_flows(topic, it.failure.first_shipment);
            let is_topics_fault = keys.iter().any(|it| it.failure.blame == Blame::Topic)
                || keys.iter().filter(is_stopped).count() > MANY_KEYS;
            if !is_topics_fault {
                all.extend(keys);
                continue;
            }
            let (has_witness, has_rows) =
                (keys.iter().any(|it| it.has_witness), keys.iter().any(|it| it.has_rows));
            let first = keys.into_iter().min_by_key(|it| it.failure.since);
            let chain = Chain::Topic(topic.clone());
            all.extend(first.map(|first| Failing { chain, has_witness, has_rows, ..first }));
        }
        all
    }

    /// The keys that keep the sink from work that it has time for.
    fn slow_to_defer(&mut self, strain: Strain, now: Instant) -> Vec<QueueId> {
        let patience = SLOW_PATIENCE[usize::from(strain.is_full)];
        let (mut is_any_late, mut slow, mut postponed) = (false, HashSet::new(), HashSet::new());
        for manifest in self.manifests.values() {
            for slot in &manifest.slots {
                let Slot::Sent(parcel @ Parcel { taken_from: TakenFrom::Source(..), .. }) = slot
                else {
                    continue;
                };
                if now < parcel.admitted + FAILING_PATIENCE[1] {
                    continue;
                }
                // Whether a key that fails promptly is deferred is for the evidence to say.
                let (id, hangs) = (parcel.queue_id(), now >= manifest.sent + patience);
                let Some(queue) = self.queues.get(&id) else { continue };
                if queue.is_slow {
                    postponed.extend((now >= parcel.admitted + SLOW_PATIENCE[1]).then_some(id));
                } else if hangs || queue.failure.is_none() {
                    is_any_late = true;
                    let holds_up = strain.is_full || parcel.number < self.highest_delivered;
                    slow.extend((holds_up && now >= parcel.admitted + patience).then_some(id));
                }
            }
        }
        let has_time = self.manifests.len() < self.profile.max_shipments_in_flight
            && self.queues.peek_sendable(false).is_none();
        self.underuse = match is_any_late && has_time {
            true => (self.underuse + strain.elapsed).min(2 * LEAST_UNDERUSE),
            false => self.underuse.saturating_sub(strain.elapsed / 4),
        };
        let unanswered = self.detached.values().filter(|is_delivered| !**is_delivered).count();
        if self.underuse < LEAST_UNDERUSE || slow.len() + unanswered > MANY_SLOW_KEYS {
            slow.clear();
        }
        // A sink that is slow with every key postpones each of them in turn.
        if postponed.len() > FEW_RECORDS {
            postponed.clear();
        }
        slow.into_iter().chain(postponed).collect()
    }

    /// A diverted key would wait for its last answer, which may take as long as the sink's time limit.
    /// So that record is stored too, and its answer is remembered for when its turn comes.
    fn detach_hanging(&mut self, strain: Strain, now: Instant) {
        if self.profile.ordering != Ordering::OnePerKey || self.profile.commits_checkpoints {
            return;
        }
        let patience = SLOW_PATIENCE[usize::from(strain.is_full)];
        for manifest in self.manifests.values_mut().filter(|it| now >= it.sent + patience) {
            for slot in &mut manifest.slots {
                let Slot::Sent(parcel @ Parcel { taken_from: TakenFrom::Source(..), .. }) = slot
                else {
                    continue;
                };
                let (id, fingerprint) = (parcel.queue_id(), Fingerprint::of(&parcel.record));
                let is_loose = self.queues.get(&id).is_some_and(|queue| queue.is_to_be_deferred);
                let Some(chain) = self.queues.gated_by(&id).or(is_loose.then_some(Chain::Loose))
                else {
                    continue;
                };
                if self.queues.get(&id).is_none() || self.detached.contains_key(&fingerprint) {
                    continue;
                }
                self.detached.insert(fingerprint, false);
                if let Slot::Sent(parcel) =
                    std::mem::replace(slot, Slot::Detached(fingerprint, chain))
                {
                    self.queues.change(id, |queue| {
                        // Should the gate open again, the record still may not be sent twice at once.
                        queue.is_to_be_deferred = true;
                        queue.put_back(parcel);
                    });
                }
            }
            if !manifest.is_troubled
                && manifest.slots.iter().all(|it| matches!(it, Slot::Detached(..)))
            {
                manifest.is_troubled = true;
                self.troubled_in_flight += 1;
            }
        }
    }
}
