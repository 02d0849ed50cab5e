//! Kafka, through librdkafka.
//!
//! # Why nothing passes a failure
//!
//! The producer is idempotent and never times a record out, so it retries an outage by itself, and
//! the broker takes a partition's batches only in sequence. When a batch is refused for good,
//! `enable.gapless.guarantee` kills the producer instead of letting it renumber the later ones, and
//! the next round gets a new producer.
//!
//! That leaves one hole: a broker that knows nothing of a producer yet takes any sequence number, so
//! a second batch could pass a first that failed. A partition's first record therefore goes alone,
//! and the rest follow once it is durable.
//!
//! What can be foreseen never gets that far. A record that is too large, or whose topic is illegal or
//! missing, is answered here, and later records of its key are held back for the round.

mod check;
mod client;
mod journal;
mod partition;
mod settings;
mod topics;
mod transaction;
mod worker;

use std::fmt;
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use self::journal::Journal;
use self::settings::Settings;
use self::worker::{Job, Worker};
use super::{Destination, Opened};
use crate::config::Route;
use crate::kafka::Health;
use crate::pipeline::{Answer, MAX_UNSETTLED_RECORDS, Memo, Shipment, Sink, SinkProfile};
use crate::{Error, Finding, Result, threads};

pub(super) struct Kafka(Arc<Settings>);

impl Kafka {
    pub(super) fn new(brokers: &str, route: &Route) -> Result<Self> {
        Settings::new(brokers, route).map(|settings| Self(Arc::new(settings)))
    }
}

impl fmt::Display for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{}", self.0.brokers)
    }
}

#[async_trait::async_trait]
impl Destination for Kafka {
    async fn open(&self) -> Result<Opened> {
        let health = Arc::new(Health::new(&self.0.brokers));
        let worker = Worker::new(self.0.clone(), health.clone(), None)?;
        let (jobs, receiver) = mpsc::channel();
        threads::spawn("kafka", move || worker.run(&receiver, None))?;
        let profile = SinkProfile {
            ordering: self.0.ordering,
            max_shipments_in_flight: 32,
            max_records_per_shipment: 4000,
            commits_checkpoints: false,
        };
        Ok(Opened::homeless(KafkaSink { jobs, health, profile, earlier_memos: Vec::new() }))
    }

    async fn open_transactional(&self, route_id: &str) -> Result<Box<dyn Sink>> {
        let (health, mut journal) =
            (Arc::new(Health::new(&self.0.brokers)), Journal::new(route_id));
        let mut worker = Worker::new(self.0.clone(), health.clone(), Some(&journal))?;
        let ((jobs, receiver), (report, taken_over)) = (mpsc::channel(), oneshot::channel());
        threads::spawn("kafka", move || {
            _ = report.send(worker.take_over(&mut journal));
            worker.run(&receiver, Some(journal));
        })?;
        let earlier_memos = taken_over.await.map_err(|_| ended_unexpectedly())??;
        let profile = SinkProfile {
            ordering: self.0.ordering,
            max_shipments_in_flight: 1,
            // A transaction costs the same whatever its size, so it takes all that is waiting.
            max_records_per_shipment: MAX_UNSETTLED_RECORDS,
            commits_checkpoints: true,
        };
        Ok(Box::new(KafkaSink { jobs, health, profile, earlier_memos }))
    }

    async fn check(&self, topics: &[String]) -> Vec<Finding> {
        let (settings, topics) = (self.0.clone(), topics.to_vec());
        let look = tokio::task::spawn_blocking(move || check::inspect(&settings, &topics)).await;
        let look = look.unwrap_or_else(|_| Err(ended_unexpectedly()));
        look.unwrap_or_else(|error| vec![error.into()])
    }
}

fn ended_unexpectedly() -> Error {
    Error::failed("the Kafka client ended unexpectedly")
}

struct KafkaSink {
    jobs: mpsc::Sender<Job>,
    health: Arc<Health>,
    profile: SinkProfile,
    earlier_memos: Vec<Memo>,
}

impl Sink for KafkaSink {
    fn profile(&self) -> SinkProfile {
        self.profile
    }

    fn send(&mut self, shipment: Shipment) -> BoxFuture<'static, Vec<Answer>> {
        let (reply, answers) = oneshot::channel();
        let count = shipment.records.len();
        let answers = answers.map(Result::unwrap_or_default).boxed();
        if self.jobs.send(Job { shipment, reply }).is_ok() {
            return answers;
        }
        let fatal = Answer::Fatal(ended_unexpectedly());
        std::future::ready(vec![fatal; count]).boxed()
    }

    fn earlier_memos(&self) -> &[Memo] {
        &self.earlier_memos
    }

    fn trouble(&self) -> Option<Error> {
        self.health.trouble()
    }
}
