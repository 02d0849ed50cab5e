//! Taking stored records up again, a chunk of a chain at a time.
//!
//! Each gets one attempt. If that fails it is simply left in the store, with the rest of its key, so
//! a chain that is in trouble takes no memory while it rests.

use std::time::Duration;

use tokio::time::Instant;

use super::Window;
use crate::Error;
use crate::pipeline::evidence::Failure;
use crate::pipeline::holds::ChunkResult;
use crate::pipeline::queues::{Feeder, Gate, Parcel, QueueId, ReleaseId, TakenFrom};
use crate::pipeline::{
    Attempted, BATCH_BYTES, Blame, Chain, Entry, Fetched, Fingerprint, MAX_CHAINS, ParkedId, Rest,
    Stored, Wanted,
};

const MAX_RELEASES: usize = 500;
const MAX_RELEASED_BYTES: usize = 2 * BATCH_BYTES;
/// After this long, a chunk no longer keeps new records waiting, and is cut short.
const PATIENCE: Duration = Duration::from_secs(1);
const ALLOWANCE_LIFETIME: Duration = Duration::from_millis(500);

/// The records that were fetched from a chain together.
pub(super) struct Release {
    pub(super) chain: Chain,
    pub(super) delivered: Vec<ParkedId>,
    began: Instant,
    rest: Rest,
    last: Option<ParkedId>,
    weight_bytes: usize,
    unfinished: usize,
    failed: Vec<(ParkedId, Error)>,
    failure: Option<(ParkedId, Box<Failure>)>,
    is_awaited: bool,
    barred_at: Option<ParkedId>,
}

/// Finished releases that the store is being told of.
pub(in crate::pipeline) struct Noting(Vec<(u64, ChunkResult)>);

impl Window<'_> {
    pub(in crate::pipeline) fn wanted(&mut self, now: Instant) -> Vec<Wanted> {
        let has_room = self.released_bytes < MAX_RELEASED_BYTES;
        let most = if has_room { MAX_RELEASES.saturating_sub(self.releases.len()) } else { 0 };
        self.holds.take_due(most, now)
    }

    pub(in crate::pipeline) fn release(
        &mut self,
        wanted: Vec<Wanted>,
        fetched: Vec<Fetched>,
        now: Instant,
    ) {
        for key in fetched.iter().flat_map(|fetched| &fetched.blocked_keys) {
            self.holds.announce(&Chain::Key(key.clone()), false, now);
        }
        self.reconcile();
        for (Wanted { chain, .. }, fetched) in wanted.into_iter().zip(fetched) {
            self.release_chunk(chain, fetched, now);
        }
        self.reconcile();
    }

    fn release_chunk(&mut self, chain: Chain, fetched: Fetched, now: Instant) {
        let Fetched { mut records, mut rest, is_deferred, .. } = fetched;
        let barred_at = match chain {
            Chain::Topic(_) => self.cut_at_barrier(&mut records, &mut rest),
            Chain::Key(_) | Chain::Loose => None,
        };
        if rest == Rest::Nothing {
            self.holds.set_gate(&chain, Gate::Wait);
        }
        self.next_number += 1;
        let (number, is_of_topic) = (self.next_number, matches!(chain, Chain::Topic(_)));
        let id = ReleaseId { number, is_of_topic, is_deferred };
        let entry = |Stored { place, record, reason }| {
            let refusal =
                reason.or_else(|| record.topic.is_empty().then(|| "it has no topic".to_owned()));
            (place, Entry::new(record, refusal))
        };
        let mut entries = Vec::from_iter(records.into_iter().map(entry));
        let last = entries.last().map(|(place, _)| *place);
        // The sink gets no record of a key while it has another.
        let is_out = |(_, entry): &(_, Entry)| self.detached_state(entry) == Some(false);
        let is_awaited = chain != Chain::Loose && entries.iter().any(is_out);
        entries.retain(|entry| !is_awaited && !is_out(entry));

        let weight_bytes = entries.iter().map(|(_, entry)| entry.weight_bytes()).sum();
        self.released_bytes += weight_bytes;
        let release = Release {
            chain,
            delivered: Vec::new(),
            began: now,
            rest,
            last,
            weight_bytes,
            // One more, so that it can't finish before all its records are in.
            unfinished: entries.len() + 1,
            failed: Vec::new(),
            failure: None,
            is_awaited: is_awaited || last.is_some() && entries.is_empty() && rest != Rest::More,
            barred_at,
        };
        self.releases.insert(number, release);
        for (place, entry) in entries {
            if self.detached_state(&entry) == Some(true) {
                self.detached.remove(&Fingerprint::of(&entry.record));
                self.note_delivered(TakenFrom::Store(id, place), &entry.record, None);
            } else {
                self.enqueue(TakenFrom::Store(id, place), entry, now);
            }
        }
        self.note_released(number);
    }

    fn detached_state(&self, entry: &Entry) -> Option<bool> {
        let fingerprint = (!self.detached.is_empty()).then(|| Fingerprint::of(&entry.record))?;
        self.detached.get(&fingerprint).copied()
    }

    pub(super) fn note_released(&mut self, number: u64) {
        let Some(release) = self.releases.get_mut(&number) else { return };
        release.unfinished -= 1;
        if release.unfinished == 0 {
            self.finished_releases.push(number);
        }
    }

    pub(super) fn release_chain(&self, id: &QueueId) -> Option<&Chain> {
        let Feeder::Release(release) = id.feeder else { return None };
        Some(&self.releases.get(&release.number)?.chain)
    }

    pub(super) fn fail_released(&mut self, parcel: Parcel, failure: Box<Failure>, now: Instant) {
        let (TakenFrom::Store(id, place), queue_id) = (parcel.taken_from, parcel.queue_id()) else {
            return;
        };
        let Some(release) = self.releases.get_mut(&id.number) else { return };
        // Or one key's failure would hold up its whole topic.
        let moves = id.is_of_topic
            && failure.blame == Blame::Key
            && parcel.record.order != postroom_model::Order::Barrier
            && self.holds.len() < MAX_CHAINS;
        // A retried record that meets an outage is still a parked one.
        if !moves && (id.is_deferred || failure.blame != Blame::Sink) {
            release.failed.push((place, failure.error.clone()));
        }
        if release.failure.as_ref().is_none_or(|(first, _)| place < *first) {
            release.failure = Some((place, failure.clone()));
        }
        let chain = queue_id.chain();
        if moves {
            self.holds.announce(&chain, true, now);
        }
        self.queues.change(queue_id, |queue| {
            (queue.is_abandoned, queue.failure) = (!moves, Some(failure));
            queue.is_to_be_deferred = moves && chain == Chain::Loose;
            queue.put_back(parcel);
        });
    }

    /// Stops waiting for chunks that have turned out to be slow.
    pub(super) fn cut_slow_releases(&mut self, now: Instant) {
        let is_slow = |release: &Release| release.unfinished > 0 && now >= release.began + PATIENCE;
        let mut is_any_slow = false;
        for release in self.releases.values().filter(|release| is_slow(release)) {
            self.holds.set_gate(&release.chain, Gate::Divert);
            is_any_slow = true;
        }
        if !is_any_slow {
            return;
        }
        let (releases, mut cut) = (&self.releases, Vec::new());
        self.queues.change_all(
            // While a queue is interrupted, records that are out may be later than those that wait.
            |id, queue| {
                let Feeder::Release(id) = id.feeder else { return false };
                !queue.interrupted && releases.get(&id.number).is_some_and(is_slow)
            },
            |queue| {
                let kept = usize::from(queue.out == 0).min(queue.waiting.len());
                cut.extend(queue.waiting.drain(kept..));
            },
        );
        for parcel in cut {
            self.note_finished(parcel.taken_from, None);
        }
    }

    pub(in crate::pipeline) fn has_finished_releases(&self) -> bool {
        !self.finished_releases.is_empty()
    }

    pub(in crate::pipeline) fn begin_noting(&mut self, now: Instant) -> (Vec<Attempted>, Noting) {
        let (mut attempts, mut results) = (Vec::new(), Vec::new());
        for number in std::mem::take(&mut self.finished_releases) {
            let Some(release) = self.releases.remove(&number) else { continue };
            let Release {
                chain, delivered, began, rest, last, failed, failure, is_awaited, ..
            } = release;
            self.released_bytes -= release.weight_bytes;
            let result = ChunkResult {
                chain: chain.clone(),
                rest,
                took: now - began,
                delivered: delivered.len(),
                last,
                failure,
                is_awaited,
                barred_at: release.barred_at,
            };
            results.push((number, result));
            attempts.push(Attempted { chain, delivered, failed });
        }
        (attempts, Noting(results))
    }

    /// Returns whether a survey is needed to open a gate.
    pub(in crate::pipeline) fn end_noting(
        &mut self,
        noting: Noting,
        has_heads: Vec<bool>,
        now: Instant,
    ) -> bool {
        let mut needs_survey = false;
        for ((number, mut result), has_head) in noting.0.into_iter().zip(has_heads) {
            self.deduplicator.iter_mut().for_each(|it| it.note_removed(number));
            needs_survey |= !has_head && matches!(result.chain, Chain::Topic(_));
            if let Chain::Topic(topic) = &result.chain {
                // The last chain that it waited for may have gone since.
                result.barred_at.take_if(|_| !self.holds.has_key_of(topic));
            }
            result.is_awaited &= self.detached.values().any(|is_delivered| !is_delivered);
            let delivered = result.delivered;
            // The store is slower than the direct way, so a busy chain might grow for ever. Until it
            // has caught up, records are stored more slowly than they leave.
            if self.holds.note_chunk(result, has_head, now) {
                self.allowance = Some((delivered.div_ceil(2), now + ALLOWANCE_LIFETIME));
            }
        }
        self.note_store_progress();
        self.reconcile();
        needs_survey
    }

    /// What an earlier run delivered and didn't remove is at the front of a key's chain, and anywhere
    /// in the others.
    pub(super) fn note_store_progress(&mut self) {
        if let Some(deduplicator) = self.deduplicator.as_mut().filter(|it| it.awaits_store())
            && self.holds.have_all_been_tried()
        {
            deduplicator.note_store_gone_through();
        }
    }

    pub(in crate::pipeline) fn is_releasing(&self) -> bool {
        !self.releases.is_empty()
    }

    /// Whether anything in the store is for this relay to send, now or later.
    pub(in crate::pipeline) fn has_stored_work(&self) -> bool {
        self.holds.has_work()
    }
}
