//! Exactly once: each shipment is one Kafka transaction, which also holds the route's checkpoint.
//!
//! # Why a deposed relay repeats nothing
//!
//! Opening the sink takes over the route's transactional id. That ends the last holder's open
//! transaction one way or the other, and the brokers refuse all its later ones. Only then are the
//! checkpoints read. A producer is never replaced within a session, since the new one would take the id
//! back without reading what was sent meanwhile. So whatever an abort doesn't cure, and any commit
//! whose outcome is unknown, ends the session.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::Duration;

use postroom_model::Record;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::Producer;
use tokio::sync::oneshot;

use super::checkpoints::{CheckpointTopic, TOPIC_SETTINGS};
use super::client::{Tally, Ticket};
use super::worker::{Job, Worker};
use crate::pipeline::{Answer, CheckpointCommit, SinkCheckpoint};
use crate::{Error, Result};

const COORDINATOR_TIME_LIMIT: Duration = Duration::from_secs(8);
const QUEUE_LOOK_INTERVAL: Duration = Duration::from_micros(200);
const MOST_QUEUE_LOOKS: usize = 100;

impl Worker {
    /// Fences earlier runs, and returns their checkpoints.
    pub(super) fn take_over(
        &mut self,
        checkpoint_topic: &mut CheckpointTopic,
    ) -> Result<Vec<SinkCheckpoint>> {
        let name = &checkpoint_topic.topic;
        self.topics.create_single(self.producer.client(), name, &TOPIC_SETTINGS)?;
        self.topics.require_fit_for_checkpoints(name, &TOPIC_SETTINGS)?;
        let taken = self.producer.init_transactions(COORDINATOR_TIME_LIMIT);
        taken
            .map_err(|error| explain("take over the transactional id", &error, checkpoint_topic))?;
        if let Some(answers) =
            self.transact(&[&checkpoint_topic.opening()], checkpoint_topic, || false)?
        {
            return Err(unwritable(&answers, checkpoint_topic));
        }
        checkpoint_topic.read(&self.settings)
    }

    pub(super) fn ship_atomically(
        &mut self,
        Job { shipment, reply }: Job,
        checkpoint_topic: &mut CheckpointTopic,
    ) {
        let tally = Tally::new(shipment.records.len(), reply);
        self.stopped_keys.clear();
        let admitted = self.admit(&shipment, &tally);
        let Some(CheckpointCommit { checkpoint, fingerprints, replaces_earlier }) =
            &shipment.commit
        else {
            return tally
                .set(0, Answer::Fatal(Error::failed("a shipment came without a checkpoint")));
        };
        if admitted.is_empty() && !shipment.records.is_empty() {
            return;
        }
        let first = admitted.first().map_or(0, |first| first.index);
        if self.reporter().is_broken.load(SeqCst) {
            self.settings.first_batch_bytes.store(self.batch_bytes, SeqCst);
            let error = Error::outage("a topic's size limit calls for smaller batches");
            return tally.set(first, Answer::Fatal(error));
        }
        let mut checkpoint = checkpoint.clone();
        checkpoint
            .fingerprints
            .extend(admitted.iter().filter_map(|one| fingerprints.get(one.index)));
        let entries = checkpoint_topic.entries(&checkpoint, *replaces_earlier);
        let records: Vec<_> = admitted.iter().map(|one| one.record).chain(&entries).collect();

        match self.transact(&records, checkpoint_topic, || tally.is_abandoned()) {
            Ok(None) => {
                admitted.iter().for_each(|one| tally.set(one.index, Answer::Durable));
                if *replaces_earlier {
                    checkpoint_topic.forget_earlier_runs();
                }
            }
            Ok(Some(mut answers)) => {
                let of_entries = answers.split_off(admitted.len().min(answers.len()));
                if !answers.iter().any(is_failure) {
                    return tally
                        .set(first, Answer::TryAgain(unwritable(&of_entries, checkpoint_topic)));
                }
                let failures = admitted.iter().zip(answers).filter(|(_, a)| is_failure(a));
                failures.for_each(|(one, answer)| tally.set(one.index, answer));
            }
            Err(error) => tally.set(first, Answer::Fatal(error)),
        }
    }

    /// Commits all the records, or aborts and returns what was said of each.
    fn transact(
        &self,
        records: &[&Record],
        checkpoint_topic: &CheckpointTopic,
        is_abandoned: impl Fn() -> bool,
    ) -> Result<Option<Vec<Answer>>> {
        self.producer.begin_transaction().map_err(|e| explain("begin", &e, checkpoint_topic))?;
        let (reply, mut answers) = oneshot::channel();
        let (tally, (waiter, all_answered)) = (Tally::new(records.len(), reply), mpsc::channel());
        for (index, record) in records.iter().enumerate() {
            let _waiter = Some(waiter.clone());
            self.produce(record, Ticket { tally: tally.clone(), index, _waiter });
        }
        drop((tally, waiter));
        // A commit waits for the delivery reports too, but in steps of 100 ms.
        let stopped = || Error::outage("the route has stopped");
        let has_failed = || self.reporter().is_broken.load(SeqCst);
        if !self.await_answers(&all_answered, || is_abandoned() || has_failed()) {
            if is_abandoned() {
                return Err(stopped());
            }
            // After a failure the producer sends no more, and reports on the rest only at the abort.
            self.abort(checkpoint_topic)?;
            let is_answered = self.await_answers(&all_answered, is_abandoned);
            self.reporter().is_broken.store(!is_answered, SeqCst);
            return is_answered
                .then(|| Some(answers.try_recv().unwrap_or_default()))
                .ok_or_else(stopped);
        }
        // A report is handled a moment before the producer stops counting its record.
        let looks = (0..MOST_QUEUE_LOOKS).take_while(|_| self.producer.in_flight_count() > 0);
        looks.for_each(|_| std::thread::sleep(QUEUE_LOOK_INTERVAL));
        let answers = answers.try_recv().unwrap_or_default();
        if answers.len() == records.len() && answers.iter().all(|a| *a == Answer::Durable) {
            let committed = self.producer.commit_transaction(COORDINATOR_TIME_LIMIT);
            return committed
                .map(|()| None)
                .map_err(|error| explain("commit", &error, checkpoint_topic));
        }
        self.abort(checkpoint_topic).map(|()| Some(answers))
    }

    fn abort(&self, checkpoint_topic: &CheckpointTopic) -> Result<()> {
        let aborted = self.producer.abort_transaction(COORDINATOR_TIME_LIMIT);
        aborted.map_err(|error| explain("abort", &error, checkpoint_topic))?;
        if self.heed_refused_codec() {
            return Err(Error::outage("the brokers call for a producer that doesn't compress"));
        }
        self.reporter().is_broken.store(false, SeqCst);
        Ok(())
    }
}

fn is_failure(answer: &Answer) -> bool {
    !matches!(answer, Answer::Durable | Answer::NotAttempted)
}

fn unwritable(answers: &[Answer], checkpoint_topic: &CheckpointTopic) -> Error {
    match answers.iter().find(|answer| is_failure(answer)) {
        Some(Answer::TryAgain(error) | Answer::Failed(_, error)) => error.clone(),
        Some(Answer::Rejected(reason)) => Error::failed(reason).with_fix(format!(
            "set max.message.bytes of topic {:?} to 2097152 or more",
            checkpoint_topic.topic
        )),
        _ => Error::outage("a Kafka transaction was aborted"),
    }
}

fn explain(step: &str, error: &KafkaError, checkpoint_topic: &CheckpointTopic) -> Error {
    let message = format!("a Kafka transaction failed to {step}: {error}");
    match error.rdkafka_error_code() {
        Some(Code::TransactionalIdAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
            Error::failed(message)
                .with_fix(format!("let this user write as transactional id {:?}", checkpoint_topic.topic))
        }
        Some(Code::InvalidTransactionTimeout) => Error::failed(message)
            .with_fix("pass a lower transaction.timeout.ms with --to-option"),
        Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => {
            Error::outage("another relay has taken over the route's Kafka transactions")
        }
        _ => Error::outage(message).with_fix(
            "check that the brokers are up, and as many as transaction.state.log.replication.factor",
        ),
    }
}
