//! Handing records to the store: those that were rejected, and those that a gate diverts.

use postroom_model::Record;
use tokio::time::Instant;

use super::Window;
use crate::base::event_id;
use crate::pipeline::queues::{Parcel, QueueId, Standing, TakenFrom};
use crate::pipeline::{Cause, Chain, Parking, Survey};

const REQUESTED: &str = "it was parked on request";

/// Records that are being written to the store, each with its chain and its cause.
pub(in crate::pipeline) struct BeingStored(Vec<(Parcel, Chain, Cause)>);

impl Window<'_> {
    pub(in crate::pipeline) fn has_records_to_store(&self, now: Instant) -> bool {
        self.queues.first_parkable().is_some() && self.allowed_records(now) > 0
    }

    fn allowed_records(&self, now: Instant) -> usize {
        self.allowance.filter(|(_, until)| now < *until).map_or(usize::MAX, |(count, _)| count)
    }

    /// Takes the records that are to be stored, each key's in order, and closes their chains' gates.
    pub(in crate::pipeline) fn begin_storing(
        &mut self,
        now: Instant,
    ) -> (Vec<Parking>, BeingStored) {
        let (mut taken, allowed) = (Vec::new(), self.allowed_records(now));
        while taken.len() < allowed
            && let Some(id) = self.queues.first_parkable().cloned()
        {
            self.take_queue(id, allowed - taken.len(), now, &mut taken);
        }
        if let Some((count, _)) = &mut self.allowance {
            *count = count.saturating_sub(taken.len());
        }
        self.reconcile();
        // A topic's chain is sent in this order, so its oldest record should be its first.
        taken.sort_by_key(|(parcel, ..)| parcel.number);
        let parking = |(parcel, chain, cause): &(Parcel, Chain, Cause)| Parking {
            record: parcel.record.clone(),
            row: parcel.row.clone(),
            log_place: parcel.log_place,
            chain: chain.clone(),
            cause: cause.clone(),
            place: match parcel.taken_from {
                TakenFrom::Store(_, place) => Some(place),
                TakenFrom::Source(..) => None,
            },
        };
        (taken.iter().map(parking).collect(), BeingStored(taken))
    }

    fn take_queue(
        &mut self,
        id: QueueId,
        allowed: usize,
        now: Instant,
        taken: &mut Vec<(Parcel, Chain, Cause)>,
    ) {
        let Some(queue) = self.queues.get(&id) else { return };
        let (gate, failure) = (self.queues.gated_by(&id), queue.failure.clone());
        let is_rejected = queue.waiting.front().is_some_and(|it| it.standing.is_to_be_parked());
        let takes_all =
            gate.is_some() || id.passes_gates() && !(is_rejected && self.lets_keys_pass);
        let chain = match (gate, self.release_chain(&id)) {
            (Some(chain), _) => chain,
            (None, _) if is_rejected && self.lets_keys_pass => Chain::Loose,
            (None, Some(chain)) if !id.passes_gates() => chain.clone(),
            (None, _) => id.chain(),
        };
        if chain != Chain::Loose || !is_rejected {
            self.holds.announce(&chain, !is_rejected, now);
        }
        let is_deferred = self.holds.is_deferred(&chain) || !matches!(chain, Chain::Key(_));
        let mut failure = failure.map(|failure| {
            let is_first = !is_rejected && self.holds.inherit(&chain, &failure);
            (failure, is_first || !matches!(chain, Chain::Topic(_)))
        });
        for parcel in self.queues.take_to_store(id.clone(), if takes_all { allowed } else { 1 }) {
            let failure = failure.take();
            let cause = match &parcel.standing {
                Standing::Rejected(reason) => Cause::Rejected(reason.clone()),
                Standing::Requested(reason) => Cause::Requested(match failure {
                    Some((failure, _)) => format!("{reason}, after: {}", failure.error.message()),
                    None => reason.clone(),
                }),
                Standing::Good | Standing::Suspect if !is_deferred => Cause::BehindParked,
                Standing::Good | Standing::Suspect => {
                    Cause::Deferred(failure.filter(|(_, is_head)| *is_head).map(|(it, _)| it.error))
                }
            };
            let passes = self.lets_keys_pass && cause.reason().is_some();
            taken.push((parcel, if passes { Chain::Loose } else { chain.clone() }, cause));
        }
        // The records behind it are in its chain already.
        if !id.passes_gates() && !self.lets_keys_pass {
            self.queues.change(id, |queue| queue.is_abandoned = true);
        }
    }

    /// Returns how many of the records are newly parked.
    pub(in crate::pipeline) fn end_storing(&mut self, stored: BeingStored, now: Instant) -> u64 {
        let mut parked = 0;
        for (parcel, chain, cause) in stored.0 {
            let was_parked =
                matches!(parcel.taken_from, TakenFrom::Store(id, _) if !id.is_deferred);
            parked += u64::from(!was_parked && !matches!(cause, Cause::Deferred(_)));
            if let (Cause::Requested(_), Some(id)) = (&cause, event_id::of(&parcel.record)) {
                self.requests.remove(&id);
            }
            if chain != Chain::Loose || cause.reason().is_none() {
                self.holds.note_stored(&chain, cause.reason().is_some(), now);
            }
            self.queues.change(parcel.queue_id(), |queue| queue.out -= 1);
            self.note_finished(parcel.taken_from, parcel.fingerprint);
        }
        self.reconcile();
        parked
    }

    pub(in crate::pipeline) fn note_survey(&mut self, survey: Survey, now: Instant) {
        self.holds.note_survey(survey.heads, now);
        self.requests = survey.requests;
        if !self.requests.is_empty() {
            self.apply_requests(now);
        }
        self.note_store_progress();
        self.reconcile();
    }

    pub(super) fn requested(&self, record: &Record) -> Option<Standing> {
        let is_requested =
            !self.requests.is_empty() && self.requests.contains(&event_id::of(record)?);
        is_requested.then(|| Standing::Requested(REQUESTED.to_owned()))
    }

    fn apply_requests(&mut self, now: Instant) {
        let failures = self.holds.failures().filter(|(_, it)| self.requested(&it.record).is_some());
        for chain in Vec::from_iter(failures.map(|(chain, _)| chain.clone())) {
            self.holds.wake(&chain, now);
        }
        let requests = &self.requests;
        let is_requested = |parcel: &Parcel| {
            !parcel.standing.is_to_be_parked()
                && event_id::of(&parcel.record).is_some_and(|id| requests.contains(&id))
        };
        self.queues.change_all(
            |_, queue| queue.waiting.iter().any(is_requested),
            |queue| {
                for parcel in queue.waiting.iter_mut().filter(|parcel| is_requested(parcel)) {
                    parcel.standing = Standing::Requested(REQUESTED.to_owned());
                }
            },
        );
    }
}
