//! What a test of a consumer needs: records of its own making, and a look at the group.

use anyhow::{Result, anyhow};
use rdkafka::admin::AdminOptions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use tokio::task::spawn_blocking;

use super::Kafka;
use crate::wait::PATIENCE;
use crate::{Record, unique_name};

impl Kafka {
    /// Writes the records in this order, as another tool's producer would.
    pub async fn feed(&self, records: &[Record]) -> Result<()> {
        let producer = self.client_config().set("enable.idempotence", "true").create()?;
        send_all(&producer, records).await
    }

    /// Writes the records in a transaction, which is then aborted.
    pub async fn feed_and_abort(&self, records: &[Record]) -> Result<()> {
        let producer: FutureProducer =
            self.client_config().set("transactional.id", unique_name("aborter")).create()?;
        producer.init_transactions(PATIENCE)?;
        producer.begin_transaction()?;
        send_all(&producer, records).await?;
        Ok(producer.abort_transaction(PATIENCE)?)
    }

    /// The sum of a group's committed offsets in a topic.
    pub async fn committed(&self, group: &str, topic: &str) -> Result<usize> {
        let partitions = self.every_partition(topic, Offset::Invalid).await?;
        let consumer: BaseConsumer = self.client_config().set("group.id", group).create()?;
        let found = spawn_blocking(move || consumer.committed_offsets(partitions, PATIENCE));
        let found = found.await??;
        let offsets = found.elements().into_iter().filter_map(|found| found.offset().to_raw());
        Ok(offsets.filter_map(|offset| usize::try_from(offset).ok()).sum())
    }

    /// Commits `offset`, with no metadata, in every partition. The group must have no member.
    pub async fn commit_offset(&self, group: &str, topic: &str, offset: usize) -> Result<()> {
        let partitions = self.every_partition(topic, Offset::Offset(offset.try_into()?)).await?;
        let consumer: BaseConsumer = self.client_config().set("group.id", group).create()?;
        Ok(spawn_blocking(move || consumer.commit(&partitions, CommitMode::Sync)).await??)
    }

    /// Moves the offsets of a group with no member to the topic's end, as an operator's tool would.
    pub async fn skip_to_end(&self, group: &str, topic: &str) -> Result<()> {
        let ends = self.every_partition(topic, Offset::End).await?;
        let consumer: BaseConsumer = self.client_config().set("group.id", group).create()?;
        let skip =
            move || consumer.commit(&consumer.offsets_for_times(ends, PATIENCE)?, CommitMode::Sync);
        Ok(spawn_blocking(skip).await??)
    }

    /// Deletes the offsets of a group with no member, as their retention would.
    pub async fn delete_group(&self, group: &str) -> Result<()> {
        for answer in self.admin()?.delete_groups(&[group], &AdminOptions::new()).await? {
            answer.map_err(|(_, code)| anyhow!("can't delete group {group}: {code}"))?;
        }
        Ok(())
    }

    /// Deletes all that a topic holds, as its retention would.
    pub async fn expire(&self, topic: &str) -> Result<()> {
        let partitions = self.every_partition(topic, Offset::End).await?;
        let deleted = self.admin()?.delete_records(&partitions, &AdminOptions::new()).await?;
        Ok(deleted.elements().iter().try_for_each(|partition| partition.error())?)
    }

    async fn every_partition(&self, topic: &str, offset: Offset) -> Result<TopicPartitionList> {
        let mut partitions = TopicPartitionList::new();
        for partition in 0..self.partitions(topic).await?.unwrap_or(0) {
            partitions.add_partition_offset(topic, partition.try_into()?, offset)?;
        }
        Ok(partitions)
    }
}

async fn send_all(producer: &FutureProducer, records: &[Record]) -> Result<()> {
    let send = |record: &Record| {
        let headers = record.headers.iter().fold(OwnedHeaders::new(), |all, (key, value)| {
            all.insert(Header { key, value: value.as_ref() })
        });
        let (key, payload) = (record.key.as_ref(), record.value.as_ref());
        let message = FutureRecord {
            key,
            payload,
            partition: record.partition,
            ..FutureRecord::to(&record.topic)
        };
        producer.send_result(message.headers(headers)).map_err(|(error, _)| error)
    };
    for delivery in records.iter().map(send).collect::<Result<Vec<_>, _>>()? {
        delivery.await?.map_err(|(error, _)| anyhow!("can't produce: {error}"))?;
    }
    Ok(())
}
