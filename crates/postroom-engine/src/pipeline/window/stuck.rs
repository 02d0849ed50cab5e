//! Naming the records that don't get through, and letting one go whose row was deleted.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::{Slot, Window};
use crate::Error;
use crate::base::{MAX_STUCK_EVENTS, StuckEvent, event_id};
use crate::pipeline::evidence::Failure;
use crate::pipeline::queues::{Feeder, Parcel, Queue, QueueId, TakenFrom};
use crate::pipeline::{Blame, RowRef, SourceRow};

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

    /// Whether at most one key fails that isn't known to be stuck.
    pub(super) fn is_one_key_failing(&self) -> bool {
        let doubtful = self.failures().filter(|failure| !failure.has_witness);
        let mut keys = doubtful.map(|failure| (&failure.record.topic, &failure.record.key));
        let first = keys.next();
        keys.all(|key| Some(key) == first)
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

    pub(in crate::pipeline) fn rows_to_check(&self, now: Instant) -> (Vec<RowRef>, RowCheck) {
        let (mut rows, mut asked) = (Vec::new(), Vec::new());
        let failing = self.failing_queues(now);
        let share = MAX_ROWS_CHECKED / failing.len().clamp(1, MAX_QUEUES_CHECKED);
        for (id, queue, _) in
            failing.into_iter().take(MAX_QUEUES_CHECKED).filter(|it| it.1.out == 0)
        {
            let mut parcels = queue.waiting.iter().take(share);
            rows.extend(
                parcels.clone().filter_map(|parcel| Some(parcel.row.as_ref()?.row.clone())),
            );
            asked.extend(parcels.next_back().map(|last| (id.clone(), last.number)));
        }
        (rows, RowCheck(asked))
    }

    /// Gives up each stuck record whose row has gone, and the next ones for as long as theirs have.
    /// Under a log the application may clean its table up at any time, which in an outage gives up nothing.
    pub(in crate::pipeline) fn let_go(&mut self, check: RowCheck, missing: &HashSet<RowRef>) {
        let is_missing =
            |parcel: &Parcel| parcel.row.as_ref().is_some_and(|it| missing.contains(&it.row));
        let (mut gone, is_one_key_failing) = (Vec::new(), self.is_one_key_failing());
        for (id, last) in check.0 {
            self.queues.change(id, |queue| {
                for parcel in queue.waiting.iter_mut().take_while(|parcel| parcel.number <= last) {
                    parcel.row_was_there |= !is_missing(parcel);
                }
                let (before, is_stuck) = (gone.len(), queue.out == 0 && queue.failure.is_some());
                let is_singled_out =
                    is_one_key_failing || queue.failure.as_ref().is_some_and(|it| it.has_witness);
                let has_gone = |it: &mut Parcel| {
                    let is_logged = it.row.as_ref().is_some_and(SourceRow::is_logged);
                    is_stuck && (is_singled_out || !is_logged) && it.row_was_there && is_missing(it)
                };
                gone.extend(std::iter::from_fn(|| queue.waiting.pop_front_if(has_gone)));
                queue.failure.take_if(|_| gone.len() > before);
            });
        }
        if let Some(first) = gone.first() {
            StuckEvent::report_gone(&first.record, gone.len());
        }
        for parcel in gone {
            self.note_finished(parcel.taken_from, parcel.fingerprint);
        }
    }
}
