//! The driver's calls to the parked store.
//!
//! There is one at a time, so that what the store says of a chain can't be overtaken by a change to it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tokio::time::Instant;

use super::{Done, Driver};
use crate::base::{Error, Result, event_id};
use crate::pipeline::window::{BeingStored, Noting, RowCheck};
use crate::pipeline::{
    Batch, Cause, Fetched, MAX_CHAINS, ParkedStore, Parking, RowChanges, Survey, Wanted,
};

const SURVEY_INTERVAL: Duration = Duration::from_secs(1);
/// With many chains a survey is slow. Surveys get one part in this many of the time.
const SURVEY_TIME_SHARE: u32 = 20;
/// Lets records gather, since each write waits for a disk.
const STORING_INTERVAL: Duration = Duration::from_millis(100);
/// The same for records that only join a chain, which nobody is waiting to see there.
const JOINING_INTERVAL: Duration = Duration::from_millis(500);

pub(super) enum StoreAnswer {
    /// With the first batch of a stream, if that was waiting for it.
    Surveyed(Survey, Option<Batch>),
    Checked(RowCheck, RowChanges),
    Stored(BeingStored),
    Fetched(Vec<Wanted>, Vec<Fetched>),
    Noted(Noting, Vec<bool>),
}

pub(super) struct StoreCalls {
    /// When the call that is under way began.
    pub(super) began: Option<Instant>,
    /// Whoever had its stream before may have stored some of the stream's records.
    pub(super) first_batch: Option<Batch>,
    pub(super) next_storing: Instant,
    next_survey: Instant,
    must_check_rows: bool,
    has_just_stored: bool,
}

impl StoreCalls {
    pub(super) fn new(is_empty: bool, now: Instant) -> Self {
        Self {
            began: None,
            first_batch: None,
            next_storing: now,
            next_survey: if is_empty { now + SURVEY_INTERVAL } else { now },
            must_check_rows: false,
            has_just_stored: false,
        }
    }
}

impl<'a> Driver<'a> {
    pub(super) fn start_store_call(&mut self, now: Instant) {
        if self.store.began.is_some() {
            return;
        }
        let Some(store) = self.pipeline.parked_store else {
            if self.window.has_records_to_store(now) {
                let (records, _) = self.window.begin_storing(now);
                self.wind_down(Err(nowhere_to_park(&records)));
            }
            return;
        };
        // Storing and releasing take turns, so that neither starves.
        _ = self.start_survey(store, now)
            || !self.store.has_just_stored && self.start_storing(store, now)
            || self.start_release(store, now)
            || self.start_storing(store, now);
    }

    fn call(
        &mut self,
        now: Instant,
        call: impl Future<Output = Result<StoreAnswer>> + Send + 'a,
    ) -> bool {
        self.store.began = Some(now);
        self.start(call.map(Done::Store));
        true
    }

    fn start_survey(&mut self, store: &'a dyn ParkedStore, now: Instant) -> bool {
        if self.winding_down.is_some() {
            return false;
        }
        if self.store.first_batch.is_some() || now >= self.store.next_survey {
            let batch = self.store.first_batch.take();
            return self.call(now, store.survey().map_ok(|it| StoreAnswer::Surveyed(it, batch)));
        }
        if !std::mem::take(&mut self.store.must_check_rows) {
            return false;
        }
        let (rows, check) = self.window.rows_to_check(now);
        !rows.is_empty()
            && self.call(now, store.check_rows(rows).map_ok(|it| StoreAnswer::Checked(check, it)))
    }

    fn start_storing(&mut self, store: &'a dyn ParkedStore, now: Instant) -> bool {
        let is_urgent = self.window.held_bytes() >= self.pipeline.window_bytes / 2
            || self.exhausted
            || self.winding_down.is_some();
        let may_go =
            self.window.has_records_to_store(now) && (is_urgent || now >= self.store.next_storing);
        // A dead sink may have committed records that came back, which the next run knows of.
        if !may_go || self.sink_is_dead {
            return false;
        }
        let (records, stored) = self.window.begin_storing(now);
        let is_rejected = |parking: &Parking| matches!(parking.cause, Cause::Rejected(_));
        if self.pipeline.stops_at_rejection && records.iter().any(is_rejected) {
            self.wind_down(Err(nowhere_to_park(&records)));
            return false;
        }
        let only_joins = |it: &Parking| {
            it.place.is_none() && matches!(it.cause, Cause::BehindParked | Cause::Deferred(None))
        };
        let interval =
            if records.iter().all(only_joins) { JOINING_INTERVAL } else { STORING_INTERVAL };
        (self.store.has_just_stored, self.store.next_storing) = (true, now + interval);
        self.call(now, store.park(records).map_ok(|()| StoreAnswer::Stored(stored)))
    }

    fn start_release(&mut self, store: &'a dyn ParkedStore, now: Instant) -> bool {
        self.store.has_just_stored = false;
        if self.window.has_finished_releases() {
            let (attempts, noting) = self.window.begin_noting(now);
            // No source would hand these records out again.
            let is_any_delivered = attempts.iter().any(|attempt| !attempt.delivered.is_empty());
            let confirmed = is_any_delivered.then(|| self.pipeline.sink.confirm());
            let noted = async move {
                if let Some(confirmed) = confirmed {
                    confirmed.await?;
                }
                Ok(StoreAnswer::Noted(noting, store.note_attempts(attempts).await?))
            };
            return self.call(now, noted);
        }
        let is_leaving = self.exhausted && !self.pipeline.waits_for_stored;
        let wanted = if self.winding_down.is_some() || is_leaving {
            Vec::new()
        } else {
            self.window.wanted(now)
        };
        !wanted.is_empty()
            && self.call(
                now,
                store.fetch(wanted.clone()).map_ok(|it| StoreAnswer::Fetched(wanted, it)),
            )
    }

    pub(super) fn store_answered(&mut self, answer: StoreAnswer, now: Instant) {
        let took = now - self.store.began.take().unwrap_or(now);
        match answer {
            StoreAnswer::Surveyed(survey, batch) => {
                self.store.next_survey = now + SURVEY_INTERVAL.max(took * SURVEY_TIME_SHARE);
                self.store.must_check_rows = true;
                self.window.note_survey(survey, now);
                batch.into_iter().for_each(|batch| self.admit(batch, now));
            }
            StoreAnswer::Checked(check, changes) => {
                self.store.next_survey = self.store.next_survey.max(now + took * SURVEY_TIME_SHARE);
                let given_up = self.window.follow_rows(check, changes, now);
                self.pipeline.parked_store.inspect(|store| store.note_given_up(given_up));
            }
            StoreAnswer::Stored(stored) => {
                let count = self.window.end_storing(stored, now);
                self.pipeline.monitor.parked.fetch_add(count, Relaxed);
                if count > 0 && self.window.chain_count() > MAX_CHAINS + MAX_CHAINS / 10 {
                    self.wind_down(Err(too_many_chains()));
                }
            }
            StoreAnswer::Fetched(wanted, fetched) => self.window.release(wanted, fetched, now),
            StoreAnswer::Noted(noting, has_heads) => {
                if self.window.end_noting(noting, has_heads, now) {
                    self.store.next_survey = now;
                }
            }
        }
    }
}

fn nowhere_to_park(records: &[Parking]) -> Error {
    let rejected = records.iter().find_map(|it| Some((&it.record, it.cause.reason()?)));
    let id = rejected.and_then(|(record, _)| event_id::of(record));
    let event = id.map_or("an event".to_owned(), |id| format!("event {id:.80}"));
    let reason = rejected.map_or("", |(_, reason)| reason);
    Error::failed(format!("{event} was rejected, and this route doesn't park events: {reason}"))
        .with_fix("fix the cause and start again; the event is still unsent")
}

fn too_many_chains() -> Error {
    Error::failed(format!("more than {MAX_CHAINS} keys wait behind parked events"))
        .with_fix("fix the cause that `postroom parked list` gives, then retry those events")
}
