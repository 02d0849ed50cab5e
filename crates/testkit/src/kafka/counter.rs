//! Watching a topic of one partition fill up, for benchmarks.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::Kafka;

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Counter {
    consumer: BaseConsumer,
    topic: String,
}

impl Kafka {
    pub fn counter(&self, topic: &str) -> Result<Counter> {
        let mut config = self.client_config();
        config.set("group.id", "testkit").set("enable.auto.commit", "false");
        config.set("socket.nagle.disable", "true").set("isolation.level", "read_committed");
        Ok(Counter { consumer: config.create()?, topic: topic.to_owned() })
    }
}

impl Counter {
    /// The end of what is committed, which counts transactions' markers too.
    pub fn count(&self) -> Result<usize> {
        Ok(self.consumer.fetch_watermarks(&self.topic, 0, PATIENCE)?.1.try_into()?)
    }

    /// Returns a function that blocks until `records` more have come, and tells when each did.
    pub fn arrivals_from_now(
        self,
        records: Arc<AtomicUsize>,
    ) -> Result<impl FnOnce() -> Result<Vec<Instant>>> {
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_offset(
            &self.topic,
            0,
            Offset::Offset(self.count()?.try_into()?),
        )?;
        self.consumer.assign(&partitions)?;
        Ok(move || {
            let (mut arrivals, began) = (Vec::new(), Instant::now());
            while arrivals.len() < records.load(SeqCst) {
                let polled = self.consumer.poll(Duration::from_millis(100)).transpose()?;
                arrivals.extend(polled.map(|_| Instant::now()));
                ensure!(arrivals.last().unwrap_or(&began).elapsed() < PATIENCE, "no record came");
            }
            Ok(arrivals)
        })
    }
}
