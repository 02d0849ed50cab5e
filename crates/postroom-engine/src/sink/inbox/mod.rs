//! An inbox as a sink: each event is claimed, and has its effect, in one transaction.
//!
//! # Why the effect happens once, and in order
//!
//! The claim is an insert under a unique key, made first. A second delivery either finds it, or waits
//! on it until the first commits or rolls back. Whatever fails takes its claim with it.
//!
//! Each key belongs to one worker, which takes its events in order. Once an event has failed, the
//! worker passes over the rest of its key until the pipeline starts a new round.
//!
//! If the database turns out to have lost a commit, or SQLite's file was replaced, a worker's answer
//! is fatal. The next session connects anew, and reads again whatever its source can.

mod apply;
mod destination;
mod dialect;
mod durability;
mod effect;
mod fairness;
mod layout;
mod purge;
mod search;
mod store;
mod stored_events;
mod text;
mod transaction;
mod upgrade;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

pub(super) use self::destination::SqlInbox;
pub(crate) use self::destination::{HandlerFactory, handler_factory};
pub(crate) use self::stored_events::StoredEvents;
use self::transaction::Work;
use self::worker::{Job, Shared, Worker};
use crate::pipeline::{Answer, Ordering, Shipment, Sink, SinkProfile};
use crate::sql::Driver;
use crate::store::nothing_else;
use crate::{Error, Result};

/// Dropping it lets each worker finish its transaction, and then end.
struct InboxSink {
    workers: Vec<mpsc::UnboundedSender<Job>>,
    hasher: RandomState,
    shared: Arc<Shared>,
}

impl InboxSink {
    fn start<DB: Driver>(work: &Arc<Work<DB>>, workers: usize, shared: Arc<Shared>) -> Self {
        let worker = |number| {
            let (jobs, receiver) = mpsc::unbounded_channel();
            let worker = Worker::new(work.clone(), shared.clone(), number);
            tokio::spawn(worker.run(receiver).in_current_span());
            jobs
        };
        Self { workers: (0..workers).map(worker).collect(), hasher: RandomState::new(), shared }
    }
}

impl Sink for InboxSink {
    fn profile(&self) -> SinkProfile {
        SinkProfile {
            ordering: Ordering::NothingPassesAFailure,
            max_shipments_in_flight: 4,
            max_records_per_shipment: 1000,
            commits_checkpoints: false,
        }
    }

    fn can_reopen(&self) -> bool {
        true
    }

    fn confirm(&self) -> BoxFuture<'static, Result<()>> {
        let writers = self.shared.writers.get().cloned();
        Box::pin(async move {
            let Some(writers) = writers else { return Ok(()) };
            writers.verify(&nothing_else).await
        })
    }

    fn take_repeats(&self) -> u64 {
        self.shared.repeats.swap(0, Relaxed)
    }

    fn send(
        &mut self,
        Shipment { round, records, .. }: Shipment,
    ) -> BoxFuture<'static, Vec<Answer>> {
        let count = records.len();
        let mut shares = vec![(Vec::new(), Vec::new()); self.workers.len()];
        for (index, record) in records.into_iter().enumerate() {
            // By the key alone, so that one entity's events from several topics don't race.
            let hash = record.order_key().map_or(index, |key| self.hasher.hash_one(key) as usize);
            let (places, share) = &mut shares[hash % self.workers.len()];
            places.push(index);
            share.push(record);
        }
        let shares =
            shares.into_iter().zip(&self.workers).filter(|((places, _), _)| !places.is_empty());
        let replies = shares.map(|((places, records), worker)| {
            let (reply, answers) = oneshot::channel();
            _ = worker.send(Job { round, records, reply });
            answers.map(|answers| places.into_iter().zip(answers.unwrap_or_default()))
        });
        let in_order = move |shares: Vec<_>| {
            let lost = Answer::Fatal(Error::failed("an inbox worker ended unexpectedly"));
            let mut answers = vec![lost; count];
            shares
                .into_iter()
                .flatten()
                .for_each(|(index, answer): (usize, _)| answers[index] = answer);
            answers
        };
        join_all(replies.collect::<Vec<_>>()).map(in_order).boxed()
    }
}
