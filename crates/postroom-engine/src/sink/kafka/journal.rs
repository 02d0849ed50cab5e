//! A route's checkpoint topic: the memo of each run that still matters, under a key of its own.
//!
//! Each route has a topic to itself, since a reader has to wait for every open transaction in it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use postroom_model::Record;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::client::Reporter;
use super::settings::Settings;
use crate::kafka::{Health, explain_config};
use crate::pipeline::{Fingerprint, MAX_UNSETTLED_RECORDS, Memo};
use crate::{Error, Result};

/// The topic's `max.message.bytes`. A memo names what was delivered and what was parked.
pub(super) const MAX_MEMO_BYTES: usize = 2 << 20;
const _: () =
    assert!(2 * MAX_UNSETTLED_RECORDS * size_of::<Fingerprint>() + (64 << 10) < MAX_MEMO_BYTES);

/// Every start reads the whole topic, so little of it may wait for the cleaner.
pub(super) const TOPIC_SETTINGS: [(&str, &str); 5] = [
    ("cleanup.policy", "compact"),
    ("max.message.bytes", "2097152"),
    ("segment.bytes", "8388608"),
    ("segment.ms", "600000"),
    ("delete.retention.ms", "60000"),
];

/// Its value names the run that began last.
const OPENING_KEY: &[u8] = b"opened";
const SILENCE_LIMIT: Duration = Duration::from_secs(10);

impl ConsumerContext for Reporter {}

pub(super) struct Journal {
    /// Also the transactional id.
    pub(super) topic: Arc<str>,
    run: Bytes,
    earlier_runs: Vec<Bytes>,
}

impl Journal {
    pub(super) fn new(route_id: &str) -> Self {
        Self {
            topic: format!("postroom.checkpoints.{route_id}").into(),
            run: uuid::Uuid::now_v7().to_string().into(),
            earlier_runs: Vec::new(),
        }
    }

    fn record(&self, key: Bytes, value: Option<Bytes>) -> Record {
        let topic = self.topic.clone();
        Record { topic, partition: Some(0), key: Some(key), value, ..Record::default() }
    }

    /// To be committed before reading. Having read up to it shows that nothing was missed, which the
    /// end of a partition doesn't while its leader is changing.
    pub(super) fn opening(&self) -> Record {
        self.record(OPENING_KEY.into(), Some(self.run.clone()))
    }

    pub(super) fn entries(&self, memo: &Memo, replaces_earlier: bool) -> Vec<Record> {
        let replaced = self.earlier_runs.iter().filter(|_| replaces_earlier);
        let tombstones = replaced.map(|run| self.record(run.clone(), None));
        [self.record(self.run.clone(), Some(memo.encode()))].into_iter().chain(tombstones).collect()
    }

    pub(super) fn forget_earlier_runs(&mut self) {
        self.earlier_runs.clear();
    }

    pub(super) fn read(&mut self, settings: &Settings, health: &Arc<Health>) -> Result<Vec<Memo>> {
        let latest = self.read_to_opening(settings, health)?;
        let memos: Option<_> = latest.values().map(|value| Memo::decode(value)).collect();
        self.earlier_runs = latest.into_keys().collect();
        memos.ok_or_else(|| {
            Error::failed(format!("topic {:?} holds a checkpoint of an unknown format", self.topic))
                .with_help("upgrade postroom, and let nothing else write to the topic")
        })
    }

    fn read_to_opening(
        &self,
        settings: &Settings,
        health: &Arc<Health>,
    ) -> Result<HashMap<Bytes, Vec<u8>>> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Error::outage(format!("cannot read topic {:?}: {cause}", self.topic))
        };
        let consumer: BaseConsumer<Reporter> = settings
            .admin_config()
            // librdkafka wants a group even for a partition that is assigned by hand.
            .set("group.id", &*self.topic)
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("fetch.wait.max.ms", "10")
            .create_with_context(Reporter::new(health.clone()))
            .map_err(explain_config)?;
        let mut partition = TopicPartitionList::new();
        let assigned = partition.add_partition_offset(&self.topic, 0, Offset::Beginning);
        assigned.and_then(|()| consumer.assign(&partition)).map_err(|error| unreadable(&error))?;

        let (mut latest, mut heard_at) = (HashMap::new(), Instant::now());
        let mut complaint = "the broker gave no answer".to_owned();
        while heard_at.elapsed() < SILENCE_LIMIT {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => {
                    heard_at = Instant::now();
                    match (message.key().unwrap_or_default(), message.payload()) {
                        (OPENING_KEY, run) if run == Some(&self.run) => return Ok(latest),
                        (OPENING_KEY, _) => {}
                        (run, Some(memo)) => _ = latest.insert(run.to_vec().into(), memo.to_vec()),
                        (run, None) => _ = latest.remove(run),
                    }
                }
                Some(Err(error)) => complaint = error.to_string(),
                None => {}
            }
        }
        Err(unreadable(&complaint))
    }
}
