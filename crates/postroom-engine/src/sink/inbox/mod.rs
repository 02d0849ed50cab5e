//! An inbox as a sink: each event is claimed, and has its effect, in one transaction.
//!
//! # Why the effect happens once, and in order
//!
//! The claim is an insert under a unique key, made first. A second delivery either finds it, or waits
//! on it until the first commits or rolls back. Whatever fails takes its claim with it.
//!
//! Each key belongs to one worker, which takes its events in order. Once an event has failed, the
//! worker passes over the rest of its key until the pipeline starts a new round.

mod apply;
mod destination;
mod dialect;
mod effect;
mod layout;
mod purge;
mod store;
mod text;
mod transaction;
mod worker;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

pub(super) use self::destination::SqlInbox;
pub(crate) use self::destination::{HandlerFactory, handler_factory};
use self::effect::Effect;
use self::worker::{Job, Worker};
use crate::Error;
use crate::pipeline::{Answer, Ordering, Shipment, Sink, SinkProfile};
use crate::sql::Driver;

/// Dropping it lets each worker finish its transaction, and then end.
struct InboxSink {
    workers: Vec<mpsc::UnboundedSender<Job>>,
    hasher: RandomState,
}

impl InboxSink {
    fn start<DB: Driver>(
        pool: &sqlx::Pool<DB>,
        effect: &Arc<dyn Effect<DB>>,
        workers: usize,
        attempts: u32,
    ) -> Self {
        let worker = |_| {
            let (jobs, receiver) = mpsc::unbounded_channel();
            let worker = Worker::new(pool.clone(), effect.clone(), attempts);
            tokio::spawn(worker.run(receiver).in_current_span());
            jobs
        };
        Self { workers: (0..workers).map(worker).collect(), hasher: RandomState::new() }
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

    fn send(
        &mut self,
        Shipment { round, records, .. }: Shipment,
    ) -> BoxFuture<'static, Vec<Answer>> {
        let count = records.len();
        let mut shares = vec![(Vec::new(), Vec::new()); self.workers.len()];
        for (index, record) in records.into_iter().enumerate() {
            // By the key alone, so that one entity's events from several topics don't race.
            let hash = record.key.as_ref().map_or(index, |key| self.hasher.hash_one(key) as usize);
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
