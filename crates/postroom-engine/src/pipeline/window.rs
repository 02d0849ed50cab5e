//! The pipeline's decisions, free of I/O and time: what to send, park and settle next.

use std::sync::Arc;

use postroom_model::Record;

use super::deduplication::Deduplicator;
use super::queues::{Parcel, Queues, Standing, TakenFrom};
use super::streams::Streams;
use super::{
    Answer, Batch, Checkpoint, Entry, Fingerprint, OrderKey, Ordering, ParkedId, Parking, Progress,
    Shipment, SinkProfile, StreamId, Validator,
};
use crate::Error;

/// The pipeline's half of a shipment, kept until the sink has answered.
pub(super) struct Manifest {
    parcels: Vec<Parcel>,
    alone: bool,
}

impl Manifest {
    /// Those of the records that became durable.
    pub(super) fn timestamps_ms(&self, answers: &[Answer]) -> impl Iterator<Item = i64> {
        let durable =
            self.parcels.iter().zip(answers).filter(|(_, a)| matches!(a, Answer::Durable));
        durable.filter_map(|(parcel, _)| parcel.record.timestamp_ms.or(parcel.read_at_ms))
    }
}

/// Records that are being written to the parked store.
pub(super) struct BeingParked(Vec<Parcel>);

/// What the answers to one shipment amount to.
#[derive(Default)]
pub(super) struct Outcome {
    pub(super) delivered: u64,
    /// A record that had been delayed got through, so the outage may be over.
    pub(super) recovering: bool,
    pub(super) needs_retry: bool,
    pub(super) trouble: Option<Error>,
    pub(super) fatal: Option<Error>,
}

/// Parked records that were taken up again.
#[derive(Default)]
struct Release {
    unfinished: usize,
    delivered: Vec<ParkedId>,
}

pub(super) struct Window<'a> {
    validator: Option<&'a dyn Validator>,
    profile: SinkProfile,
    streams: Streams,
    queues: Queues,
    release: Option<Release>,
    deduplicator: Option<Deduplicator>,
    next_number: u64,
    round: u64,
    shipments_in_flight: usize,
    /// Nothing is sent until every shipment has been answered: the round has ended, or a record
    /// must be alone.
    draining: bool,
    round_failed: bool,
    delayed_records: usize,
}

impl<'a> Window<'a> {
    pub(super) fn new(
        profile: SinkProfile,
        validator: Option<&'a dyn Validator>,
        lets_keys_pass: bool,
        deduplicator: Option<Deduplicator>,
    ) -> Self {
        Self {
            validator,
            profile,
            streams: Streams::default(),
            queues: Queues::new(profile.ordering, lets_keys_pass),
            release: None,
            deduplicator,
            next_number: 0,
            round: 0,
            shipments_in_flight: 0,
            draining: false,
            round_failed: false,
            delayed_records: 0,
        }
    }

    pub(super) fn knows(&self, stream: StreamId) -> bool {
        self.streams.knows(stream)
    }

    pub(super) fn block(&mut self, keys: Vec<OrderKey>) {
        self.queues.block(keys);
    }

    pub(super) fn admit(&mut self, batch: Batch) {
        let Batch { stream, entries, checkpoint } = batch;
        if self.streams.is_revoked(stream) {
            return;
        }
        let weight_bytes = entries.iter().map(|entry| entry.weight_bytes()).sum();
        let batch = self.streams.add(stream, checkpoint, entries.len(), weight_bytes);
        for entry in entries {
            self.enqueue(TakenFrom::Source(stream, batch), entry);
        }
    }

    fn enqueue(&mut self, taken_from: TakenFrom, entry: Entry) {
        let Entry { record, refusal, row, read_at_ms } = entry;
        let fingerprint = self.deduplicator.as_ref().map(|_| match taken_from {
            TakenFrom::Source(..) => Fingerprint::of(&record),
            TakenFrom::ParkedStore(place) => Fingerprint::of(&record).released_from(place),
        });
        if self.deduplicator.as_ref().zip(fingerprint).is_some_and(|(m, f)| m.has_inherited(f)) {
            return self.note_delivered(taken_from, &record, fingerprint);
        }
        let refusal = refusal.or_else(|| self.validator?.refusal(&record));
        let standing = refusal.map_or(Standing::Good, Standing::Rejected);
        self.next_number += 1;
        let (number, record, delayed) = (self.next_number, Arc::new(record), false);
        self.queues.push(Parcel {
            number,
            taken_from,
            record,
            row,
            read_at_ms,
            fingerprint,
            standing,
            delayed,
        });
    }

    pub(super) fn next_shipment(&mut self) -> Option<(Shipment, Manifest)> {
        if self.draining || self.shipments_in_flight >= self.profile.max_shipments_in_flight {
            return None;
        }
        let alone = match self.queues.peek_sendable() {
            Some(first) => first.standing == Standing::Suspect,
            None if self
                .deduplicator
                .as_ref()
                .is_some_and(Deduplicator::has_checkpoints_to_delete) =>
            {
                false
            }
            None => return None,
        };
        if alone && self.shipments_in_flight > 0 {
            return None;
        }
        let limit = if alone { 1 } else { self.profile.max_records_per_shipment };
        let mut parcels = Vec::new();
        while parcels.len() < limit
            && self.queues.peek_sendable().is_some_and(|p| alone || p.standing == Standing::Good)
        {
            parcels.extend(self.queues.take_sendable());
        }
        self.shipments_in_flight += 1;
        self.draining = alone;
        let shipment = Shipment {
            round: self.round,
            records: parcels.iter().map(|parcel| parcel.record.clone()).collect(),
            commit: self.deduplicator.as_mut().map(|deduplicator| {
                let fingerprints = parcels.iter().filter_map(|parcel| parcel.fingerprint);
                deduplicator.commit(self.streams.finished_records(), fingerprints.collect())
            }),
        };
        Some((shipment, Manifest { parcels, alone }))
    }

    pub(super) fn answered(&mut self, manifest: Manifest, answers: Vec<Answer>) -> Outcome {
        let mut outcome = Outcome::default();
        let mut answers = answers.into_iter();
        for parcel in manifest.parcels {
            let answer = answers.next().unwrap_or_else(|| {
                Answer::TryAgain(Error::outage("the sink gave no answer for a record"))
            });
            self.round_failed |= answer != Answer::Durable;
            self.apply(parcel, answer, manifest.alone, &mut outcome);
        }
        self.shipments_in_flight -= 1;
        if self.shipments_in_flight == 0 {
            self.round += u64::from(std::mem::take(&mut self.round_failed));
            self.draining = false;
        } else if self.profile.ordering == Ordering::NothingPassesAFailure {
            self.draining |= self.round_failed;
        }
        outcome
    }

    fn apply(&mut self, mut parcel: Parcel, answer: Answer, alone: bool, outcome: &mut Outcome) {
        if let TakenFrom::Source(stream, _) = parcel.taken_from
            && self.streams.is_revoked(stream)
            && !matches!(answer, Answer::Fatal(_))
        {
            return self.forget(&parcel);
        }
        match answer {
            Answer::Durable => {
                outcome.delivered += 1;
                outcome.recovering |= parcel.delayed;
                self.leave_queue(&parcel);
                return self.note_delivered(parcel.taken_from, &parcel.record, parcel.fingerprint);
            }
            Answer::Rejected(reason) => {
                outcome.recovering = true;
                parcel.standing =
                    if alone { Standing::Rejected(reason) } else { Standing::Suspect };
                return self.queues.put_back(parcel, false);
            }
            Answer::TryAgain(error) => _ = outcome.trouble.get_or_insert(error),
            Answer::Fatal(error) => _ = outcome.fatal.get_or_insert(error),
            Answer::NotAttempted => {}
        }
        outcome.needs_retry = true;
        self.delayed_records += usize::from(!std::mem::replace(&mut parcel.delayed, true));
        self.queues.put_back(parcel, true);
    }

    fn leave_queue(&mut self, parcel: &Parcel) {
        self.forget(parcel);
        self.queues.finish(parcel);
    }

    fn note_delivered(
        &mut self,
        taken_from: TakenFrom,
        record: &Record,
        print: Option<Fingerprint>,
    ) {
        if let (TakenFrom::ParkedStore(place), Some(release)) = (taken_from, &mut self.release) {
            release.delivered.push(place);
            if let Some((deduplicator, fingerprint)) = self.deduplicator.as_mut().zip(print) {
                deduplicator.note_released(fingerprint, record);
            }
        }
        self.note_finished(taken_from, print);
    }

    fn note_finished(&mut self, taken_from: TakenFrom, print: Option<Fingerprint>) {
        match (taken_from, &mut self.release) {
            (TakenFrom::Source(stream, batch), _) => {
                self.streams.record_finished(stream, batch, print)
            }
            (TakenFrom::ParkedStore(_), Some(release)) => release.unfinished -= 1,
            (TakenFrom::ParkedStore(_), None) => {}
        }
    }

    fn forget(&mut self, parcel: &Parcel) {
        self.delayed_records -= usize::from(parcel.delayed);
    }

    /// Lets the keys that failed go again.
    pub(super) fn retry(&mut self) {
        self.queues.retry();
    }

    pub(super) fn revoke(&mut self, stream: StreamId) {
        self.streams.revoke(stream);
        for parcel in self.queues.revoke(stream) {
            self.forget(&parcel);
        }
    }

    pub(super) fn begin_parking(&mut self) -> Option<(Vec<Parking>, BeingParked)> {
        let parcels = self.queues.take_parkable();
        let parking = |parcel: &Parcel| Parking {
            record: parcel.record.clone(),
            row: parcel.row.clone(),
            reason: match &parcel.standing {
                Standing::Rejected(reason) => Some(reason.clone()),
                Standing::Good | Standing::Suspect => None,
            },
            place: match parcel.taken_from {
                TakenFrom::ParkedStore(id) => Some(id),
                TakenFrom::Source(..) => None,
            },
        };
        (!parcels.is_empty()).then(|| (parcels.iter().map(parking).collect(), BeingParked(parcels)))
    }

    /// Returns how many of the records are new to the parked store.
    pub(super) fn end_parking(&mut self, parked: BeingParked) -> u64 {
        for parcel in &parked.0 {
            self.leave_queue(parcel);
            self.note_finished(parcel.taken_from, parcel.fingerprint);
        }
        parked.0.iter().filter(|parcel| matches!(parcel.taken_from, TakenFrom::Source(..))).count()
            as u64
    }

    /// Takes up parked records that are free to go. With none, parking of their keys resumes.
    pub(super) fn begin_release(&mut self, records: Vec<(ParkedId, Record)>) {
        let keys = records.iter().filter_map(|(_, record)| OrderKey::of(record));
        self.queues.set_releasing(keys.collect());
        if let Some(deduplicator) = self.deduplicator.as_mut().filter(|_| records.is_empty()) {
            deduplicator.note_empty_store();
        }
        self.release = (!records.is_empty())
            .then(|| Release { unfinished: records.len(), delivered: Vec::new() });
        for (id, record) in records {
            let refusal = record.topic.is_empty().then(|| "it has no topic".to_owned());
            self.enqueue(TakenFrom::ParkedStore(id), Entry::new(record, refusal));
        }
    }

    /// Once every released record is durable or parked again: the durable ones, and all the keys.
    pub(super) fn finished_release(&mut self) -> Option<(Vec<ParkedId>, Vec<OrderKey>)> {
        let release = self.release.take_if(|release| release.unfinished == 0)?;
        Some((release.delivered, self.queues.releasing_keys()))
    }

    pub(super) fn end_release(&mut self, still_parked: Vec<OrderKey>) {
        self.queues.unblock_released(still_parked);
        self.deduplicator.iter_mut().for_each(Deduplicator::note_removed);
    }

    pub(super) fn begin_settlement(&mut self) -> Vec<(StreamId, Checkpoint)> {
        self.streams.begin_settlement()
    }

    pub(super) fn end_settlement(&mut self, progress: Progress) {
        self.streams.end_settlement();
        if let Some(deduplicator) = &mut self.deduplicator {
            deduplicator.note_progress(progress);
        }
    }

    pub(super) fn is_releasing(&self) -> bool {
        self.release.is_some()
    }

    pub(super) fn has_delayed_records(&self) -> bool {
        self.delayed_records > 0
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.streams.held_bytes()
    }

    pub(super) fn blocked_key_count(&self) -> usize {
        self.queues.blocked_key_count()
    }
}
