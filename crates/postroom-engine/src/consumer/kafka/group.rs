//! This member's share of the group: its partitions, their streams, and their offsets.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{ClientContext, Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::Subscription;
use super::offsets::{Resumptions, metadata_of, offset_of, to_metadata};
use crate::Error;
use crate::base::threads::lock;
use crate::client::kafka::{Health, REQUEST_TIME_LIMIT};
use crate::contract::Trace;
use crate::pipeline::{Checkpoint, StreamId};
use crate::store::Positions;

pub(super) type Consumer = BaseConsumer<Context>;

struct Assigned {
    topic: Arc<str>,
    partition: i32,
    /// The offset after the last settled record, and whether it is still to be committed.
    settled: Option<(i64, bool)>,
    /// For a bounded run: where the partition ended when it was assigned, unless that is reached.
    end: Option<i64>,
}

pub(super) struct Group {
    pub(super) subscription: Arc<Subscription>,
    pub(super) health: Health,
    pub(super) stopping: AtomicBool,
    /// Goes up with each change to `assigned`.
    pub(super) generation: AtomicU64,
    /// What went wrong in a callback.
    pub(super) failure: Mutex<Option<Error>>,
    /// Positions that the route's store doesn't have yet.
    pub(super) unsaved: Mutex<Positions>,
    /// Goes with each offset.
    metadata: String,
    /// Each is used once.
    resumptions: Mutex<Resumptions>,
    assigned: Mutex<HashMap<StreamId, Assigned>>,
    has_assignment: AtomicBool,
    streams_drawn: AtomicU64,
    revoke: mpsc::UnboundedSender<StreamId>,
}

pub(super) fn checkpoint(next_offset: i64) -> Checkpoint {
    Checkpoint(next_offset.to_be_bytes().to_vec().into())
}

impl Group {
    pub(super) fn new(
        subscription: Arc<Subscription>,
        revoke: mpsc::UnboundedSender<StreamId>,
    ) -> Self {
        Self {
            health: Health::new(&subscription.brokers),
            subscription,
            stopping: AtomicBool::new(false),
            generation: AtomicU64::new(0),
            failure: Mutex::default(),
            unsaved: Mutex::default(),
            metadata: String::new(),
            resumptions: Mutex::default(),
            assigned: Mutex::default(),
            has_assignment: AtomicBool::new(false),
            streams_drawn: AtomicU64::new(0),
            revoke,
        }
    }

    pub(super) fn starting_with(self, trace: &Trace, resumptions: Resumptions) -> Self {
        Self { metadata: to_metadata(trace), resumptions: resumptions.into(), ..self }
    }

    pub(super) fn stream_of(&self, topic: &str, partition: i32) -> Option<(StreamId, Arc<str>)> {
        let assigned = lock(&self.assigned);
        let found = assigned.iter().find(|(_, a)| a.partition == partition && &*a.topic == topic);
        found.map(|(stream, assigned)| (*stream, assigned.topic.clone()))
    }

    pub(super) fn settle(&self, checkpoints: &[(StreamId, Checkpoint)]) {
        let mut assigned = lock(&self.assigned);
        for (stream, Checkpoint(offset)) in checkpoints {
            if let (Some(assigned), Ok(offset)) = (assigned.get_mut(stream), offset[..].try_into())
            {
                let offset = i64::from_be_bytes(offset);
                assigned.settled = Some((offset, true));
                lock(&self.unsaved)
                    .insert((assigned.topic.to_string(), assigned.partition), offset);
            }
        }
    }

    /// A commit that doesn't wait may fail unseen, so one that waits repeats every offset.
    pub(super) fn commit(&self, consumer: &Consumer, mode: CommitMode) {
        let mut offsets = TopicPartitionList::new();
        for Assigned { topic, partition, settled, .. } in lock(&self.assigned).values_mut() {
            if let Some((offset, is_new)) = settled
                && (std::mem::take(is_new) || matches!(mode, CommitMode::Sync))
            {
                let mut element = offsets.add_partition(topic, *partition);
                _ = element.set_offset(Offset::Offset(*offset));
                element.set_metadata(&self.metadata);
            }
        }
        if offsets.count() > 0
            && let Err(error) = consumer.commit(&offsets, mode)
        {
            tracing::debug!("offsets were not committed, so some events may repeat: {error}");
        }
    }

    /// Whether a bounded run has read everything. Positions count transaction markers too.
    pub(super) fn has_reached_the_end(&self, consumer: &Consumer) -> bool {
        let Ok(positions) = consumer.position() else { return false };
        let is_reached = |assigned: &Assigned| {
            let position = positions.find_partition(&assigned.topic, assigned.partition);
            assigned.end.is_none_or(|end| position.and_then(|p| p.offset().to_raw()) >= Some(end))
        };
        self.has_assignment.load(SeqCst) && lock(&self.assigned).values().all(is_reached)
    }

    fn take(&self, consumer: &Consumer, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let stops_at_a_gap = self.subscription.offset_reset().is_none();
        let committed = match partitions.count() {
            0 => TopicPartitionList::new(),
            _ => consumer.committed_offsets(partitions.clone(), 3 * REQUEST_TIME_LIMIT)?,
        };
        for mut element in partitions.elements() {
            let (topic, partition): (Arc<str>, _) = (element.topic().into(), element.partition());
            let found = committed.find_partition(&topic, partition);
            found.as_ref().map_or(Ok(()), |found| found.error())?;
            let place = (topic.to_string(), partition);
            let mut start = found.as_ref().and_then(offset_of);
            let mut is_new = found.is_some_and(|found| metadata_of(&found) != self.metadata);
            // Another member may have gone on from there since the plan was made.
            if let Some((_, resumption)) =
                lock(&self.resumptions).remove(&place).filter(|(found, _)| *found == start)
            {
                element.set_offset(Offset::Offset(resumption))?;
                (start, is_new) = (Some(resumption), true);
            }
            lock(&self.unsaved).extend(start.map(|start| (place, start)));
            if start.is_none() && stops_at_a_gap {
                element.set_offset(Offset::Beginning)?;
            }
            let mut end = None;
            if self.subscription.once {
                let (low, high) =
                    consumer.fetch_watermarks(&topic, partition, REQUEST_TIME_LIMIT)?;
                let has_nothing = match stops_at_a_gap {
                    true => start.unwrap_or(low) == high,
                    false if start.is_none() && !self.subscription.may_rewind() => true,
                    false => start.unwrap_or(low).max(low) >= high,
                };
                end = (!has_nothing).then_some(high);
            }
            let stream = StreamId(self.streams_drawn.fetch_add(1, SeqCst));
            let settled = start.filter(|_| is_new).map(|start| (start, true));
            lock(&self.assigned).insert(stream, Assigned { topic, partition, settled, end });
        }
        self.has_assignment.store(true, SeqCst);
        Ok(())
    }

    fn give_up(&self, consumer: &Consumer, partitions: &TopicPartitionList) {
        if !consumer.assignment_lost() {
            self.commit(consumer, CommitMode::Sync);
        }
        self.has_assignment.store(false, SeqCst);
        lock(&self.assigned).retain(|stream, assigned| {
            let is_kept = partitions.find_partition(&assigned.topic, assigned.partition).is_none();
            if !is_kept {
                _ = self.revoke.send(*stream);
            }
            is_kept
        });
    }
}

pub(super) struct Context(pub(super) Arc<Group>);

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.0.health.note_complaint(&error, reason);
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        let group = &self.0;
        group.generation.fetch_add(1, SeqCst);
        let result = match rebalance {
            Rebalance::Assign(partitions) => group.take(consumer, partitions),
            Rebalance::Revoke(partitions) => return group.give_up(consumer, partitions),
            Rebalance::Error(error) => Err(error.clone()),
        };
        if let Err(error) = result {
            *lock(&group.failure) =
                Some(Error::outage(format!("cannot join the Kafka group: {error}")));
        }
    }

    /// A partition that was paused when it was revoked would come back paused.
    fn post_rebalance(&self, consumer: &Consumer, rebalance: &Rebalance<'_>) {
        if let Rebalance::Assign(partitions) = rebalance {
            _ = consumer.resume(partitions);
        }
    }
}
