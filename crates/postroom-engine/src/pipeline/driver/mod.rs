//! Runs the window's decisions against a source, a sink and a parked store, all at the same time.

mod health;
mod store;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use self::store::{StoreAnswer, StoreCalls};
use super::deduplication::Deduplicator;
use super::evidence::ShipmentNumber;
use super::window::Window;
use super::{Answer, Batch, ParkedStore, Sink, Source, StreamId, Validator};
use crate::base::retry::{Backoff, Trouble};
use crate::base::{Error, Monitor, Result};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
const TICK: Duration = Duration::from_millis(500);
/// How long a stop waits for what is under way. Whatever is left is sent again by the next run.
const STOP_GRACE: Duration = Duration::from_secs(8);
const STOP_GRACE_IN_TROUBLE: Duration = Duration::from_secs(1);

pub(crate) struct Pipeline<'a> {
    pub(crate) source: &'a dyn Source,
    pub(crate) sink: &'a mut dyn Sink,
    /// Without one, a rejected record stops the route, and a stuck one stays in the window.
    pub(crate) parked_store: Option<&'a dyn ParkedStore>,
    /// Whether it is known to hold nothing of this source's, so that no batch need wait for a survey.
    pub(crate) is_store_empty: bool,
    pub(crate) stops_at_rejection: bool,
    /// Whether a source's end is the run's only once the store has nothing more to send either.
    pub(crate) waits_for_stored: bool,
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
    Revoked(StreamId),
    Answered(ShipmentNumber, Vec<Answer>),
    Settled(Result<()>),
    Store(Result<StoreAnswer>),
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
    store: StoreCalls,
    next_review: Instant,
    /// What fills the window, if that can't be deferred.
    blocker: Option<Error>,
    retry_pending: bool,
    backoff: Backoff,
    trouble: Trouble,
    last_progress: Instant,
    last_delivery: Instant,
    /// When it first had work after last having none.
    busy_since: Option<Instant>,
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
        let now = Instant::now();
        let store = StoreCalls::new(self.is_store_empty, now);
        let driver = Driver {
            window: Window::new(profile, self.validator, self.lets_keys_pass, deduplicator),
            pipeline: Pipeline { sink: &mut *self.sink, ..self },
            under_way: FuturesUnordered::new(),
            reading: false,
            exhausted: false,
            settling: false,
            store,
            next_review: now,
            blocker: None,
            retry_pending: false,
            backoff: Backoff::new(FIRST_RETRY, LONGEST_RETRY),
            trouble: Trouble::new("sink"),
            last_progress: now,
            last_delivery: now,
            busy_since: None,
            winding_down: None,
            sink_is_dead: false,
        };
        let monitor = driver.pipeline.monitor;
        let ending = driver.run(stop).await;
        monitor.note_stuck(Vec::new());
        monitor.is_behind.store(false, Relaxed);
        ending
    }
}

impl<'a> Driver<'a> {
    async fn run(mut self, stop: &CancellationToken) -> Result<Ending> {
        self.start(sleep(TICK).map(|()| Done::Tick));
        self.start(self.pipeline.source.revoked().map(Done::Revoked));
        let mut stopped = std::pin::pin!(stop.cancelled());
        let mut alarm = std::pin::pin!(sleep(TICK));
        loop {
            let now = Instant::now();
            self.window.retry_keys(now);
            self.start_reading();
            self.start_sending(now);
            self.review(now);
            self.start_store_call(now);
            self.start_settling();

            let idle = self.window.shipments_in_flight() == 0
                && !self.settling
                && self.store.began.is_none();
            let deadline = self.winding_down.as_ref().map(|(_, deadline)| *deadline);
            let overdue = deadline.is_some_and(|deadline| now >= deadline);
            if let Some((ending, _)) = self.winding_down.take_if(|_| idle || overdue) {
                return ending;
            }
            let is_busy = self.window.held_bytes() > 0 || self.window.is_releasing();
            self.busy_since =
                (is_busy || self.window.has_stored_work()).then(|| self.busy_since.unwrap_or(now));
            let has_more = self.pipeline.waits_for_stored && self.window.has_stored_work();
            if idle && self.exhausted && !is_busy && !has_more {
                return Ok(Ending::Finished);
            }
            let own = [self.next_review, self.store.next_storing].map(|at| is_busy.then_some(at));
            let next = own
                .into_iter()
                .chain(self.window.deadlines())
                .flatten()
                .filter(|at| *at > now)
                .min();
            if let Some(next) = next.filter(|next| *next != alarm.deadline()) {
                alarm.as_mut().reset(next);
            }
            tokio::select! {
                biased;
                () = &mut stopped, if deadline.is_none() => self.wind_down(Ok(Ending::Stopped)),
                Some(done) = self.under_way.next() => self.handle(done, Instant::now())?,
                () = &mut alarm, if next.is_some() => {}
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

    fn start_sending(&mut self, now: Instant) {
        if !self.window.awaits_sink() && !self.retry_pending && !self.trouble.is_present() {
            self.last_progress = now;
        }
        while !self.sink_is_dead
            && let Some((number, shipment)) = self.window.next_shipment(now)
        {
            let answers = self.pipeline.sink.send(shipment);
            self.start(answers.map(move |answers| Done::Answered(number, answers)));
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

    fn handle(&mut self, done: Done, now: Instant) -> Result<()> {
        match done {
            Done::Read(Ok(Some(batch))) => {
                let may_have_stored =
                    self.pipeline.parked_store.is_some() && !self.pipeline.is_store_empty;
                match may_have_stored && !self.window.knows(batch.stream) {
                    true => self.store.first_batch = Some(batch),
                    false => self.admit(batch, now),
                }
            }
            Done::Read(Ok(None)) => (self.reading, self.exhausted) = (false, true),
            Done::Read(Err(error)) if error.is_outage() => return Err(error),
            Done::Read(Err(error)) => self.wind_down(Err(error)),
            Done::Revoked(stream) => {
                self.window.revoke(stream);
                self.start(self.pipeline.source.revoked().map(Done::Revoked));
            }
            Done::Answered(shipment, answers) => self.answered(shipment, answers, now),
            Done::Settled(result) => {
                result?;
                self.settling = false;
                self.window.end_settlement(self.pipeline.source.progress());
            }
            Done::Store(answer) => self.store_answered(answer?, now),
            Done::RetryDue => {
                self.retry_pending = false;
                self.window.retry_sink();
            }
            Done::Tick => {
                self.watch_sink(now);
                self.start(sleep(TICK).map(|()| Done::Tick));
            }
        }
        Ok(())
    }

    fn admit(&mut self, batch: Batch, now: Instant) {
        self.reading = false;
        if self.winding_down.is_none() {
            self.window.admit(batch, now);
        }
    }

    fn answered(&mut self, shipment: ShipmentNumber, answers: Vec<Answer>, now: Instant) {
        let outcome = self.window.answered(shipment, answers, now);
        self.pipeline.monitor.note_delays(outcome.timestamps_ms.into_iter());
        if outcome.delivered > 0 {
            self.last_delivery = now;
        }
        if outcome.delivered > 0 || outcome.recovering {
            self.last_progress = now;
        }
        self.pipeline.monitor.delivered.fetch_add(outcome.delivered, Relaxed);
        self.pipeline.monitor.repeats.fetch_add(self.pipeline.sink.take_repeats(), Relaxed);
        if outcome.recovering {
            self.backoff.reset();
        }
        if outcome.needs_retry && !std::mem::replace(&mut self.retry_pending, true) {
            let due = now + self.backoff.next_delay();
            self.start(sleep_until(due).map(|()| Done::RetryDue));
        }
        if let Some(error) = outcome.fatal {
            self.sink_is_dead = true;
            let can_go_on = self.pipeline.sink.can_reopen();
            self.wind_down(Err(if can_go_on { error } else { error.given_up() }));
        } else if let Some(error) = outcome.trouble {
            self.report(self.blocker.clone().unwrap_or(error));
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
