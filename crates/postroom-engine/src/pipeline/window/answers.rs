//! What follows from a sink's answers.

use std::sync::Arc;
use std::time::Duration;

use postroom_model::Record;
use tokio::time::Instant;

use super::{Slot, Window};
use crate::Error;
use crate::pipeline::evidence::{Failure, ShipmentNumber, all_alike};
use crate::pipeline::queues::{Parcel, Standing, TakenFrom};
use crate::pipeline::{Answer, Blame, Fingerprint, Ordering};

const LONGEST_BACKOFF: Duration = Duration::from_secs(3);
const SHORTEST_OUTAGE: Duration = Duration::from_secs(1);

/// What the answers to one shipment amount to.
#[derive(Default)]
pub(in crate::pipeline) struct Outcome {
    pub(in crate::pipeline) delivered: u64,
    /// Of those that have one.
    pub(in crate::pipeline) timestamps_ms: Vec<i64>,
    /// A record that had waited for the sink got an answer, so the outage may be over.
    pub(in crate::pipeline) recovering: bool,
    pub(in crate::pipeline) needs_retry: bool,
    /// What may be holding up the whole route.
    pub(in crate::pipeline) trouble: Option<Error>,
    pub(in crate::pipeline) fatal: Option<Error>,
}

/// One shipment's answers, while they are gone through.
struct Answering {
    shipment: ShipmentNumber,
    alone: bool,
    now: Instant,
    outcome: Outcome,
}

impl Window<'_> {
    pub(in crate::pipeline) fn answered(
        &mut self,
        shipment: ShipmentNumber,
        answers: Vec<Answer>,
        now: Instant,
    ) -> Outcome {
        let Some(manifest) = self.manifests.remove(&shipment) else { return Outcome::default() };
        self.troubled_in_flight -= usize::from(manifest.is_troubled);
        let mut answering =
            Answering { shipment, alone: manifest.alone, now, outcome: Outcome::default() };
        let mut answers = answers.into_iter();
        for slot in manifest.slots {
            let answer = answers.next().unwrap_or_else(|| {
                Answer::TryAgain(Error::outage("the sink gave no answer for a record"))
            });
            self.round_failed |= answer != Answer::Durable;
            match slot {
                Slot::Sent(parcel) => self.apply(parcel, answer, &mut answering),
                Slot::Detached(fingerprint, chain) => {
                    self.holds.wake(&chain, now);
                    self.detached.remove(&fingerprint);
                    match answer {
                        Answer::Durable => {
                            answering.outcome.delivered += 1;
                            self.detached.insert(fingerprint, true);
                        }
                        Answer::Fatal(error) => _ = answering.outcome.fatal.get_or_insert(error),
                        _ => {}
                    }
                }
            }
        }
        self.reconcile();
        if self.manifests.is_empty() {
            self.round += u64::from(std::mem::take(&mut self.round_failed));
            self.draining = false;
        } else if self.profile.ordering == Ordering::NothingPassesAFailure {
            self.draining |= self.round_failed;
        }
        answering.outcome
    }

    fn apply(&mut self, mut parcel: Parcel, answer: Answer, answering: &mut Answering) {
        if let Answer::Fatal(error) = &answer {
            answering.outcome.fatal.get_or_insert_with(|| error.clone());
        }
        if matches!(parcel.taken_from, TakenFrom::Source(stream, _) if self.streams.is_revoked(stream))
        {
            return;
        }
        match answer {
            Answer::Durable => self.apply_durable(&parcel, answering),
            Answer::Rejected(_) | Answer::Declined { .. } if !answering.alone => {
                answering.outcome.recovering = true;
                parcel.standing = Standing::Suspect;
                self.queues.change(parcel.queue_id(), |queue| queue.put_back(parcel));
            }
            Answer::Rejected(reason) | Answer::GivenUp(reason) => {
                match self.failure_before(&parcel) {
                    Some(failure) if !self.evidence.believes_rejection(failure) => {
                        let failure =
                            self.count_failure(&parcel, Blame::Key, all_alike(reason), answering);
                        self.back_off(parcel, failure, answering);
                    }
                    _ => self.reject(parcel, reason, answering),
                }
            }
            Answer::Declined { reason, is_vague } => {
                let error = all_alike(reason.clone());
                let failure = self.count_failure(&parcel, Blame::Key, error, answering);
                let was_parked =
                    matches!(parcel.taken_from, TakenFrom::Store(r, _) if !r.is_deferred);
                match was_parked
                    || self.evidence.believes_decline(&failure, is_vague, answering.now)
                {
                    true => self.reject(parcel, reason, answering),
                    false => self.back_off(parcel, failure, answering),
                }
            }
            Answer::Failed(blame, error) => self.fail(parcel, blame, error, answering),
            Answer::TryAgain(error) => self.fail(parcel, Blame::Sink, error, answering),
            Answer::Postponed => {
                self.queues.change(parcel.queue_id(), |queue| {
                    queue.is_slow = true;
                    queue.is_abandoned |= matches!(parcel.taken_from, TakenFrom::Store(..));
                    queue.put_back(parcel);
                });
            }
            Answer::NotAttempted | Answer::Fatal(_) => self.wait_for_sink(parcel, None, answering),
        }
    }

    fn apply_durable(&mut self, parcel: &Parcel, answering: &mut Answering) {
        let Answering { shipment, now, outcome, .. } = answering;
        outcome.delivered += 1;
        outcome.recovering |= parcel.delayed;
        outcome.timestamps_ms.extend(parcel.record.timestamp_ms.or(parcel.read_at_ms));
        self.evidence.note_delivery(&parcel.record.topic, *shipment, *now);
        self.highest_delivered = self.highest_delivered.max(parcel.number);
        let cured = self.queues.change(parcel.queue_id(), |queue| {
            queue.out -= 1;
            // The answer to an earlier record can come after that of the one that failed.
            queue.failure.take_if(|failure| Arc::ptr_eq(&failure.record, &parcel.record))
        });
        // That may have been an outage, which is then over for every key.
        if cured.flatten().is_some_and(|it| !it.has_witness && *now >= it.since + SHORTEST_OUTAGE) {
            self.queues.retry_due(*now + LONGEST_BACKOFF);
        }
        self.note_delivered(parcel.taken_from, &parcel.record, parcel.fingerprint);
    }

    pub(super) fn note_delivered(
        &mut self,
        taken_from: TakenFrom,
        record: &Record,
        print: Option<Fingerprint>,
    ) {
        if let TakenFrom::Store(id, place) = taken_from
            && let Some(release) = self.releases.get_mut(&id.number)
        {
            release.delivered.push(place);
            if let Some((deduplicator, fingerprint)) = self.deduplicator.as_mut().zip(print) {
                deduplicator.note_released(id.number, fingerprint, record);
            }
        }
        self.note_finished(taken_from, print);
    }

    fn reject(&mut self, mut parcel: Parcel, reason: String, answering: &mut Answering) {
        answering.outcome.recovering = true;
        parcel.standing = Standing::Rejected(reason);
        self.queues.change(parcel.queue_id(), |queue| queue.put_back(parcel));
    }

    fn failure_before(&self, parcel: &Parcel) -> Option<&Failure> {
        match parcel.taken_from {
            TakenFrom::Source(..) => self.queues.get(&parcel.queue_id())?.failure.as_deref(),
            TakenFrom::Store(id, _) => {
                let release = self.releases.get(&id.number)?;
                self.holds.failure_of(&release.chain).filter(|_| release.delivered.is_empty())
            }
        }
    }

    fn count_failure(
        &mut self,
        parcel: &Parcel,
        blame: Blame,
        error: Error,
        answering: &Answering,
    ) -> Box<Failure> {
        let (before, Answering { shipment, now, .. }) =
            (self.failure_before(parcel).cloned(), answering);
        self.evidence.note_failure(before.as_ref(), &parcel.record, (blame, error), *shipment, *now)
    }

    fn fail(&mut self, parcel: Parcel, blame: Blame, error: Error, answering: &mut Answering) {
        // A sink may fail the records behind the first one too, which says nothing new.
        let queue = self.queues.get(&parcel.queue_id());
        let first = queue.filter(|queue| queue.interrupted).map(|queue| queue.waiting.front());
        if first.is_some_and(|first| first.is_none_or(|first| first.number < parcel.number)) {
            if blame == Blame::Sink {
                answering.outcome.trouble.get_or_insert(error);
            }
            return self.wait_for_sink(parcel, None, answering);
        }
        let failure = self.count_failure(&parcel, blame, error, answering);
        self.back_off(parcel, failure, answering);
    }

    fn back_off(&mut self, mut parcel: Parcel, failure: Box<Failure>, answering: &mut Answering) {
        if self.evidence.may_be_outage(&failure) {
            answering.outcome.trouble.get_or_insert_with(|| failure.error.clone());
        }
        if let Some(requested) = self.requested(&parcel.record) {
            parcel.standing = requested;
            self.queues.change(parcel.queue_id(), |queue| {
                queue.failure = Some(failure);
                queue.put_back(parcel);
            });
        } else if let TakenFrom::Store(..) = parcel.taken_from {
            self.fail_released(parcel, failure, answering.now);
        } else if failure.blame == Blame::Sink {
            self.wait_for_sink(parcel, Some(failure), answering);
        } else {
            let until = answering.now + failure.delay(LONGEST_BACKOFF);
            self.queues.back_off(parcel, failure, until);
        }
    }

    /// Unless its queue has a reason of its own to wait.
    fn wait_for_sink(
        &mut self,
        mut parcel: Parcel,
        failure: Option<Box<Failure>>,
        answering: &mut Answering,
    ) {
        self.queues.change(parcel.queue_id(), |queue| {
            let waits = failure.is_some() || !queue.backs_off();
            queue.failure = failure.or(queue.failure.take());
            (queue.cooling, parcel.delayed) = (queue.cooling || waits, parcel.delayed || waits);
            answering.outcome.needs_retry |= waits;
            queue.put_back(parcel);
        });
    }
}
