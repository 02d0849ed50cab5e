//! Naming the records that don't get through, and following their rows.

use std::sync::Arc;
use std::time::Duration;

use postroom_model::Record;
use tokio::time::Instant;

use super::{Slot, Window};
use crate::Error;
use crate::base::{MAX_STUCK_EVENTS, StuckEvent, event_id};
use crate::pipeline::evidence::Failure;
use crate::pipeline::queues::{Feeder, Parcel, Queue, QueueId, TakenFrom};
use crate::pipeline::{Blame, RowChanges, RowRef, SourceRow};

const FAILING_TIME: Duration = Duration::from_secs(1);
const SLOW_TIME: Duration = Duration::from_secs(10);
const MAX_QUEUES_CHECKED: usize = 32;
const MAX_ROWS_CHECKED: usize = 2000;

/// The rows that were asked about, by queue, with the number of each queue's last.
pub(in crate::pipeline) struct RowCheck(Vec<(QueueId, u64)>);

impl Window<'_> {
    /// The source's queues that have failed for a while by their own fault, the longest first.
    fn failing_queues(&self, now: Instant) -> Vec<(&QueueId, &Queue, &Failure)> {
        let from_source =
            self.queues.iter().filter(|(id, _)| matches!(id.feeder, Feeder::Stream(_)));
        let mut failing: Vec<_> = from_source
            .filter_map(|(id, queue)| Some((id, queue, queue.failure.as_deref()?)))
            .filter(|(.., failure)| {
                failure.blame != Blame::Sink && now >= failure.since + FAILING_TIME
            })
            .collect();
        failing.sort_by_key(|(.., failure)| failure.since);
        failing
    }

    /// Only those in memory. The store knows the deferred ones.
    pub(in crate::pipeline) fn stuck_events(&self, now: Instant) -> Vec<StuckEvent> {
        let waiting = |queue: &Queue| (queue.waiting.len() + queue.out).saturating_sub(1) as u64;
        let failing = self.failing_queues(now).into_iter().map(|(_, queue, failure)| {
            StuckEvent::new(
                &failure.record,
                now - failure.since,
                Some(&failure.error),
                waiting(queue),
            )
        });
        let slots = self
            .manifests
            .values()
            .filter(|it| now >= it.sent + SLOW_TIME)
            .flat_map(|it| &it.slots);
        let hanging = slots.filter_map(|slot| {
            let Slot::Sent(parcel @ Parcel { taken_from: TakenFrom::Source(..), .. }) = slot else {
                return None;
            };
            // If the sink has taken nothing later either, no one record is to blame.
            let is_passed = parcel.number < self.highest_delivered;
            let queue = self.queues.get(&parcel.queue_id())?;
            (is_passed && queue.failure.is_none()).then(|| {
                StuckEvent::new(&parcel.record, now - parcel.admitted, None, waiting(queue))
            })
        });
        failing.chain(hanging).take(MAX_STUCK_EVENTS).collect()
    }

    fn failures(&self) -> impl Iterator<Item = &Failure> {
        let in_memory = self.queues.iter().filter_map(|(_, queue)| queue.failure.as_deref());
        in_memory.chain(self.holds.failures().map(|(_, failure)| failure))
    }

    pub(in crate::pipeline) fn may_be_in_outage(&self) -> bool {
        self.failures().any(|failure| self.evidence.may_be_outage(failure))
    }

    pub(in crate::pipeline) fn is_sink_out(&self) -> bool {
        self.queues
            .iter()
            .any(|(_, queue)| queue.failure.as_ref().is_some_and(|it| it.blame == Blame::Sink))
    }

    /// The record that has failed for longest while others got through, and since when.
    pub(in crate::pipeline) fn longest_stuck(&self) -> Option<(Error, Instant)> {
        let failure = self.failures().filter(|it| it.has_witness).min_by_key(|it| it.since)?;
        let id = event_id::of(&failure.record).unwrap_or_default();
        Some((
            failure.error.clone().context(format_args!("event {id:.80} is stuck")),
            failure.since,
        ))
    }

    pub(in crate::pipeline) fn rows_to_check(
        &self,
        now: Instant,
    ) -> (Vec<(RowRef, Arc<Record>)>, RowCheck) {
        let (mut rows, mut asked) = (Vec::new(), Vec::new());
        let failing = self.failing_queues(now);
        let share = MAX_ROWS_CHECKED / failing.len().clamp(1, MAX_QUEUES_CHECKED);
        for (id, queue, _) in
            failing.into_iter().take(MAX_QUEUES_CHECKED).filter(|it| it.1.out == 0)
        {
            let mut parcels = queue.waiting.iter().take(share);
            let with_row = |it: &Parcel| Some((it.row.as_ref()?.row.clone(), it.record.clone()));
            rows.extend(parcels.clone().filter_map(with_row));
            asked.extend(parcels.next_back().map(|last| (id.clone(), last.number)));
        }
        (rows, RowCheck(asked))
    }

    /// Corrects the waiting records whose rows were edited, and gives up those whose rows were deleted.
    /// Returns how many that is.
    pub(in crate::pipeline) fn follow_rows(
        &mut self,
        check: RowCheck,
        mut changes: RowChanges,
        now: Instant,
    ) -> usize {
        let mut gone = Vec::new();
        for (id, last) in check.0 {
            let mut has_moved = false;
            self.queues.change(id.clone(), |queue| {
                if queue.out > 0 || queue.failure.is_none() {
                    return;
                }
                for mut parcel in std::mem::take(&mut queue.waiting) {
                    match changes.apply(&mut parcel, last) {
                        Fate::Gone => {
                            gone.push(parcel);
                            continue;
                        }
                        fate => has_moved |= fate == Fate::Moved,
                    }
                    queue.waiting.push_back(parcel);
                }
                let first = queue.waiting.front().map(|parcel| &parcel.record);
                queue
                    .failure
                    .take_if(|it| first.is_none_or(|first| !Arc::ptr_eq(first, &it.record)));
            });
            // The store keeps the order of records that change their key or their topic.
            if has_moved {
                self.defer(&id.chain(), id, now);
            }
        }
        self.reconcile();
        let count = gone.len();
        gone.first().inspect(|first| StuckEvent::report_gone(&first.record, count));
        for parcel in gone {
            self.note_finished(parcel.taken_from, parcel.fingerprint);
        }
        count
    }
}

#[derive(PartialEq, Eq)]
enum Fate {
    Stays,
    /// Its row has another key or topic now.
    Moved,
    Gone,
}

impl RowChanges {
    /// `last` is the number of the last record of its queue that was asked about.
    fn apply(&mut self, parcel: &mut Parcel, last: u64) -> Fate {
        let Some(SourceRow { row, .. }) = parcel.row.as_ref().filter(|_| parcel.number <= last)
        else {
            return Fate::Stays;
        };
        if self.missing.contains(row) {
            return if parcel.row_was_there && self.are_given_up {
                Fate::Gone
            } else {
                Fate::Stays
            };
        }
        parcel.row_was_there = true;
        let old = &parcel.record;
        match self.edited.remove(row) {
            Some(now) if (&now.topic, &now.key) != (&old.topic, &old.key) => return Fate::Moved,
            Some(now) => parcel.record = Arc::new(Record { timestamp_ms: old.timestamp_ms, ..now }),
            None => {}
        }
        Fate::Stays
    }
}
