//! Runs the window's decisions against a source, a sink and a parked store, all at the same time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, TryFutureExt};
use postroom_model::Record;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::deduplication::Deduplicator;
use super::window::{BeingParked, Manifest, Window};
use super::{
    Answer, Batch, OrderKey, ParkedId, ParkedStore, Parking, Sink, Source, StreamId, Validator,
};
use crate::base::Monitor;
use crate::base::retry::{Backoff, ONCE_PATIENCE, Trouble};
use crate::base::{Error, Result, event_id};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);
/// A sink that has taken nothing for this long is reported.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// How long a stop waits for what is under way. Whatever is left is sent again by the next run.
const STOP_GRACE: Duration = Duration::from_secs(8);
const STOP_GRACE_IN_TROUBLE: Duration = Duration::from_secs(1);
const PARKED_STORE_LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Blocked keys are kept in memory, and this many means that something is wrong with all events.
const MAX_BLOCKED_KEYS: usize = 100_000;

pub(crate) struct Pipeline<'a> {
    pub(crate) source: &'a dyn Source,
    pub(crate) sink: &'a mut dyn Sink,
    /// Without one, a rejected record stops the route.
    pub(crate) parked_store: Option<&'a dyn ParkedStore>,
    /// Whether later records of a parked record's key go on without it.
    pub(crate) lets_keys_pass: bool,
    pub(crate) validator: Option<&'a dyn Validator>,
    pub(crate) window_bytes: usize,
    /// Gives up on a sink that has never worked or that needs a person, as `--once` does.
    pub(crate) impatient: bool,
    pub(crate) monitor: &'a Monitor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The source had no more, and everything is settled.
    Finished,
    Stopped,
}

/// Something that was under way, and has ended.
enum Done {
    Read(Result<Option<Batch>>),
    /// The first batch of a stream, and the keys that are blocked by now.
    Introduced(Batch, Result<Vec<OrderKey>>),
    Revoked(StreamId),
    Answered(Manifest, Vec<Answer>),
    Settled(Result<()>),
    BeingParked(Result<BeingParked>),
    Looked(Result<Vec<(ParkedId, Record)>>, Duration),
    Removed(Result<Vec<OrderKey>>),
    RetryDue,
    Tick,
}

struct Driver<'a> {
    pipeline: Pipeline<'a>,
    window: Window<'a>,
    under_way: FuturesUnordered<BoxFuture<'a, Done>>,
    reading: bool,
    exhausted: bool,
    settling: bool,
    shipments: usize,
    store_busy: bool,
    /// When to look for parked records that have been freed.
    next_look: Instant,
    /// Whether a release may have left more to release.
    must_look: bool,
    retry_pending: bool,
    backoff: Backoff,
    trouble: Trouble,
    last_progress: Instant,
    /// Set once nothing more is to be read: how to end, and by when.
    winding_down: Option<(Result<Ending>, Instant)>,
    sink_is_dead: bool,
}

impl Pipeline<'_> {
    /// Runs until the source ends, `stop` fires or something fails. The source is left open.
    ///
    /// The sink's outages are waited out here. The source's end the run at once, for the caller to
    /// open it anew.
    pub(crate) async fn run(self, stop: &CancellationToken) -> Result<Ending> {
        let (profile, mut deduplicator) = (self.sink.profile(), None);
        if profile.commits_checkpoints {
            let parked =
                OptionFuture::from(self.parked_store.map(|store| store.latest_fingerprints()));
            let parked = parked.await.transpose()?;
            let deduplicator =
                deduplicator.insert(Deduplicator::new(self.sink.earlier_checkpoints(), parked));
            deduplicator.note_progress(self.source.progress());
        }
        let driver = Driver {
            window: Window::new(profile, self.validator, self.lets_keys_pass, deduplicator),
            must_look: self.parked_store.is_some(),
            pipeline: Pipeline { sink: &mut *self.sink, ..self },
            under_way: FuturesUnordered::new(),
            reading: false,
            exhausted: false,
            settling: false,
            shipments: 0,
            store_busy: false,
            next_look: Instant::now(),
            retry_pending: false,
            backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            trouble: Trouble::new("sink"),
            last_progress: Instant::now(),
            winding_down: None,
            sink_is_dead: false,
        };
        driver.run(stop).await
    }
}

impl<'a> Driver<'a> {
    async fn run(mut self, stop: &CancellationToken) -> Result<Ending> {
        self.start(sleep(TICK).map(|()| Done::Tick));
        self.start(self.pipeline.source.revoked().map(Done::Revoked));
        let mut stopped = std::pin::pin!(stop.cancelled());
        loop {
            self.start_reading();
            self.start_sending();
            self.start_parked_store_work();
            self.start_settling();

            let idle = self.shipments == 0 && !self.settling && !self.store_busy;
            let deadline = self.winding_down.as_ref().map(|(_, deadline)| *deadline);
            let overdue = deadline.is_some_and(|deadline| Instant::now() >= deadline);
            if let Some((ending, _)) = self.winding_down.take_if(|_| idle || overdue) {
                return ending;
            }
            if idle
                && self.exhausted
                && self.window.held_bytes() == 0
                && !self.window.is_releasing()
            {
                return Ok(Ending::Finished);
            }
            tokio::select! {
                biased;
                () = &mut stopped, if deadline.is_none() => self.wind_down(Ok(Ending::Stopped)),
                Some(done) = self.under_way.next() => self.handle(done)?,
            }
        }
    }

    fn start(&self, work: impl Future<Output = Done> + Send + 'a) {
        self.under_way.push(work.boxed());
    }

    fn start_reading(&mut self) {
        let has_room = self.window.held_bytes() < self.pipeline.window_bytes;
        if has_room && !self.reading && !self.exhausted && self.winding_down.is_none() {
            self.reading = true;
            self.start(self.pipeline.source.read().map(Done::Read));
        }
    }

    fn start_sending(&mut self) {
        while !self.sink_is_dead
            && let Some((shipment, manifest)) = self.window.next_shipment()
        {
            if self.shipments == 0 && !self.window.has_delayed_records() {
                self.last_progress = Instant::now();
            }
            self.shipments += 1;
            let answers = self.pipeline.sink.send(shipment);
            self.start(answers.map(|answers| Done::Answered(manifest, answers)));
        }
    }

    fn start_settling(&mut self) {
        if self.settling {
            return;
        }
        let checkpoints = self.window.begin_settlement();
        if !checkpoints.is_empty() {
            self.settling = true;
            self.start(self.pipeline.source.settle(checkpoints).map(Done::Settled));
        }
    }

    /// One call at a time, so that what the parked store says of a key can't be overtaken by parking it.
    fn start_parked_store_work(&mut self) {
        if self.store_busy {
            return;
        }
        let Some(store) = self.pipeline.parked_store else {
            if let Some((records, _)) = self.window.begin_parking() {
                self.wind_down(Err(nowhere_to_park(&records)));
            }
            return;
        };
        let may_look = !self.window.is_releasing() && self.winding_down.is_none();
        if let Some((delivered, keys)) = self.window.finished_release() {
            // No source would hand these records out again.
            let confirmed = self.pipeline.sink.confirm();
            self.start(confirmed.and_then(|()| store.remove(delivered, keys)).map(Done::Removed));
        } else if may_look && (self.must_look || Instant::now() >= self.next_look) {
            let began = Instant::now();
            self.start(store.free_records().map(move |free| Done::Looked(free, began.elapsed())));
        } else if let Some((records, parked)) = self.window.begin_parking() {
            self.start(
                store.park(records).map(|result| Done::BeingParked(result.map(|()| parked))),
            );
        } else {
            return;
        }
        self.store_busy = true;
    }

    fn handle(&mut self, done: Done) -> Result<()> {
        match done {
            Done::Read(Ok(Some(batch))) => match self.pipeline.parked_store {
                // Whoever had the stream before may have parked some of its records.
                Some(store) if !self.window.knows(batch.stream) => {
                    self.start(store.blocked_keys().map(|keys| Done::Introduced(batch, keys)));
                }
                _ => self.admit(batch),
            },
            Done::Introduced(batch, blocked) => {
                self.window.block(blocked?);
                self.admit(batch);
            }
            Done::Read(Ok(None)) => (self.reading, self.exhausted) = (false, true),
            Done::Read(Err(error)) if error.is_outage() => return Err(error),
            Done::Read(Err(error)) => self.wind_down(Err(error)),
            Done::Revoked(stream) => {
                self.window.revoke(stream);
                self.start(self.pipeline.source.revoked().map(Done::Revoked));
            }
            Done::Answered(manifest, answers) => self.answered(manifest, answers),
            Done::Settled(result) => {
                result?;
                self.settling = false;
                self.window.end_settlement(self.pipeline.source.progress());
            }
            Done::BeingParked(parked) => {
                self.store_busy = false;
                let count = self.window.end_parking(parked?);
                self.pipeline.monitor.parked.fetch_add(count, Relaxed);
                if self.window.blocked_key_count() > MAX_BLOCKED_KEYS {
                    self.wind_down(Err(too_many_blocked_keys()));
                }
            }
            Done::Looked(free, took) => {
                (self.store_busy, self.must_look) = (false, false);
                // A full store makes the look slow; it may take a twentieth of the time at most.
                self.next_look = Instant::now() + PARKED_STORE_LOOK_INTERVAL.max(took * 20);
                self.window.begin_release(free?);
            }
            Done::Removed(still_parked) => {
                (self.store_busy, self.must_look) = (false, true);
                self.window.end_release(still_parked?);
            }
            Done::RetryDue => {
                self.retry_pending = false;
                self.window.retry();
            }
            Done::Tick => {
                self.watch_sink();
                self.start(sleep(TICK).map(|()| Done::Tick));
            }
        }
        Ok(())
    }

    fn admit(&mut self, batch: Batch) {
        self.reading = false;
        if self.winding_down.is_none() {
            self.window.admit(batch);
        }
    }

    fn answered(&mut self, manifest: Manifest, answers: Vec<Answer>) {
        self.shipments -= 1;
        self.pipeline.monitor.note_delays(manifest.timestamps_ms(&answers));
        let outcome = self.window.answered(manifest, answers);
        if outcome.delivered > 0 || outcome.recovering {
            self.last_progress = Instant::now();
        }
        self.pipeline.monitor.delivered.fetch_add(outcome.delivered, Relaxed);
        self.pipeline.monitor.repeats.fetch_add(self.pipeline.sink.take_repeats(), Relaxed);
        if outcome.recovering {
            self.backoff.reset();
        }
        if outcome.needs_retry && !std::mem::replace(&mut self.retry_pending, true) {
            let due = Instant::now() + self.backoff.next_delay();
            self.start(sleep_until(due).map(|()| Done::RetryDue));
        }
        if let Some(error) = outcome.fatal {
            self.sink_is_dead = true;
            let can_go_on = self.pipeline.sink.can_reopen();
            self.wind_down(Err(if can_go_on { error } else { error.given_up() }));
        } else if let Some(error) = outcome.trouble {
            self.report(error);
        }
    }

    fn watch_sink(&mut self) {
        let is_waiting = self.shipments > 0 || self.window.has_delayed_records();
        if let Some(error) = self.pipeline.sink.trouble() {
            self.report(error);
        } else if is_waiting && self.last_progress.elapsed() >= SILENCE_LIMIT {
            // A slow reader of stdout is no reason to give up, so this is only said.
            if !self.trouble.is_present() {
                let error = Error::outage("the sink has stopped taking records");
                self.pipeline.monitor.note_problem(Some(&error));
                self.trouble.report(&error);
            }
        } else if !self.window.has_delayed_records() {
            self.trouble.clear();
            self.pipeline.monitor.note_problem(self.pipeline.source.trouble().as_ref());
        }
    }

    fn report(&mut self, error: Error) {
        self.pipeline.monitor.note_problem(Some(&error));
        let lasted = self.trouble.report(&error);
        let hopeless = !error.is_outage() || self.pipeline.monitor.delivered() == 0;
        if self.pipeline.impatient && hopeless && lasted >= ONCE_PATIENCE {
            self.wind_down(Err(error.given_up()));
        }
    }

    /// The first error is the one reported, and an error outranks a clean stop.
    fn wind_down(&mut self, ending: Result<Ending>) {
        let grace = if self.trouble.is_present() { STOP_GRACE_IN_TROUBLE } else { STOP_GRACE };
        let (current, _) =
            self.winding_down.get_or_insert((ending.clone(), Instant::now() + grace));
        if current.is_ok() {
            *current = ending;
        }
    }
}

fn nowhere_to_park(records: &[Parking]) -> Error {
    let rejected =
        records.iter().find_map(|parking| Some((&parking.record, parking.reason.as_ref()?)));
    let id = rejected.and_then(|(record, _)| event_id::of(record));
    let event = id.map_or("an event".to_owned(), |id| format!("event {id:.80}"));
    let reason = rejected.map_or("", |(_, reason)| reason);
    Error::failed(format!("{event} was rejected, and this route doesn't park events: {reason}"))
        .with_fix("fix the cause and start again; the event is still unsent")
}

fn too_many_blocked_keys() -> Error {
    Error::failed(format!("more than {MAX_BLOCKED_KEYS} keys wait behind parked events"))
        .with_fix("fix the cause that `postroom parked list` gives, then retry those events")
}
