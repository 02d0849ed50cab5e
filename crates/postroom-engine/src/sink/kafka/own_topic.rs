//! Reading a topic that postroom keeps for itself, from its beginning. Such a topic has one partition.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use super::client::Reporter;
use super::settings::Settings;
use crate::client::kafka::{Health, REQUEST_TIME_LIMIT, explain_config};
use crate::{Error, Result};

const SILENCE_LIMIT: Duration = Duration::from_secs(10);

impl ConsumerContext for Reporter {}

pub(super) struct OwnTopic<'a> {
    consumer: BaseConsumer<Reporter>,
    name: &'a str,
}

impl<'a> OwnTopic<'a> {
    pub(super) fn new(settings: &Settings, health: &Arc<Health>, name: &'a str) -> Result<Self> {
        let consumer = settings
            .admin_config()
            // librdkafka wants a group even for a partition that is assigned by hand.
            .set("group.id", name)
            .set("allow.auto.create.topics", "false")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("fetch.wait.max.ms", "10")
            .create_with_context(Reporter::new(health.clone()));
        Ok(Self { consumer: consumer.map_err(explain_config)?, name })
    }

    /// `None` if it is empty.
    pub(super) fn last_offset(&self) -> Result<Option<i64>> {
        let marks = self.consumer.fetch_watermarks(self.name, 0, REQUEST_TIME_LIMIT);
        let (low, high) = marks.map_err(|error| self.unreadable(error))?;
        Ok((high > low).then_some(high - 1))
    }

    /// Gives `take` each record, until it returns true. Blocks.
    pub(super) fn read(&self, mut take: impl FnMut(&BorrowedMessage<'_>) -> bool) -> Result<()> {
        let mut partition = TopicPartitionList::new();
        let assigned = partition.add_partition_offset(self.name, 0, Offset::Beginning);
        assigned.and_then(|()| self.consumer.assign(&partition)).map_err(|e| self.unreadable(e))?;
        let (mut heard_at, mut complaint) =
            (Instant::now(), "the broker gave no answer".to_owned());
        while heard_at.elapsed() < SILENCE_LIMIT {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) if take(&message) => return Ok(()),
                Some(Ok(_)) => heard_at = Instant::now(),
                Some(Err(error)) => complaint = error.to_string(),
                None => {}
            }
        }
        Err(self.unreadable(complaint))
    }

    fn unreadable(&self, cause: impl std::fmt::Display) -> Error {
        Error::outage(format!("cannot read topic {:?}: {cause}", self.name))
    }
}
