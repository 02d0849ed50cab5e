//! What the brokers say of a group's offsets, asked without joining the group.
//!
//! Each offset that postroom commits carries the route's [`Trace`] as its metadata.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::topic_partition_list::TopicPartitionListElem;
use rdkafka::{Offset, TopicPartitionList};
use tokio::sync::mpsc;

use super::Subscription;
use super::group::{Consumer, Context, Group};
use super::reader::require_topics;
use crate::client::kafka::{REQUEST_TIME_LIMIT, explain_config};
use crate::contract::Trace;
use crate::store::Positions;
use crate::{Error, Result};

/// The brokers' default `offset.metadata.max.bytes`, past which they refuse a commit.
const MAX_METADATA_BYTES: usize = 4096;
const COORDINATOR_DELAY: Duration = Duration::from_millis(400);

/// For a partition, the group's offset as a plan found it, and where to go on instead.
pub(super) type Resumptions = std::collections::BTreeMap<(String, i32), (Option<i64>, i64)>;

pub(super) fn to_metadata(trace: &Trace) -> String {
    Some(serde_json::json!(trace).to_string())
        .filter(|json| json.len() <= MAX_METADATA_BYTES)
        .unwrap_or_default()
}

/// rdkafka panics on metadata that isn't UTF-8, as another client's may be.
pub(super) fn metadata_of(element: &TopicPartitionListElem<'_>) -> String {
    catch_unwind(AssertUnwindSafe(|| element.metadata().to_owned())).unwrap_or_default()
}

pub(super) fn offset_of(element: &TopicPartitionListElem<'_>) -> Option<i64> {
    element.offset().to_raw().filter(|offset| *offset >= 0)
}

#[derive(Debug, Clone, Default)]
pub(super) struct Partition {
    /// Its topic and number.
    pub(super) place: (String, i32),
    pub(super) committed: Option<i64>,
    pub(super) trace: Option<Trace>,
    /// The first offset that it still has, and the one after its last.
    pub(super) low: i64,
    pub(super) high: i64,
}

/// All its methods block.
pub(super) struct Outsider {
    consumer: Consumer,
    group: Arc<Group>,
}

impl Outsider {
    /// Fails unless the brokers answer, and have the topics.
    pub(super) fn connect(subscription: &Arc<Subscription>) -> Result<Self> {
        let group = Arc::new(Group::new(subscription.clone(), mpsc::unbounded_channel().0));
        let mut config = subscription.config.clone();
        // Its commits would count as those of the static member.
        config.remove("group.instance.id");
        let consumer =
            config.create_with_context(Context(group.clone())).map_err(explain_config)?;
        require_topics(&consumer, &group)?;
        Ok(Self { consumer, group })
    }

    pub(super) fn cluster_id(&self) -> Option<String> {
        self.consumer.client().fetch_cluster_id(REQUEST_TIME_LIMIT)
    }

    /// False too if this user may not ask.
    pub(super) fn has_members(&self) -> bool {
        let groups = self
            .consumer
            .fetch_group_list(Some(&self.group.subscription.group), REQUEST_TIME_LIMIT);
        groups.is_ok_and(|list| {
            list.groups().iter().any(|group| !["Empty", "Dead"].contains(&group.state()))
        })
    }

    /// Those of the named topics. Only the brokers can tell what a pattern matches, so with one they
    /// include any that has an offset, or a `recorded` position.
    pub(super) fn partitions(&self, recorded: &Positions) -> Result<Vec<Partition>> {
        // A cluster's first group has no coordinator for a moment.
        (|| self.ask_for_partitions(recorded))
            .retry(ConstantBuilder::new().with_delay(COORDINATOR_DELAY).with_max_times(5))
            .sleep(std::thread::sleep)
            .when(|error| error.message().contains("Coordinator"))
            .call()
    }

    fn ask_for_partitions(&self, recorded: &Positions) -> Result<Vec<Partition>> {
        let (Self { consumer, group }, subscription) = (self, &self.group.subscription);
        let has_pattern = subscription.named_topics().count() < subscription.topics.len();
        let asked = if has_pattern {
            vec![None]
        } else {
            subscription.topics.iter().map(|t| Some(&**t)).collect()
        };
        let mut all = TopicPartitionList::new();
        for name in asked {
            for topic in group.health.ask(consumer.client(), name)?.topics() {
                topic
                    .partitions()
                    .iter()
                    .for_each(|partition| _ = all.add_partition(topic.name(), partition.id()));
            }
        }
        let mut partitions = Vec::new();
        if all.count() > 0 {
            for element in
                consumer.committed_offsets(all, 3 * REQUEST_TIME_LIMIT).map_err(explain)?.elements()
            {
                let (place, committed) =
                    ((element.topic().to_owned(), element.partition()), offset_of(&element));
                if committed.is_some()
                    || recorded.contains_key(&place)
                    || subscription.topics.contains(&place.0)
                {
                    element.error().map_err(explain)?;
                    let trace = serde_json::from_str(&metadata_of(&element)).ok();
                    partitions.push(Partition { place, committed, trace, ..Partition::default() });
                }
            }
        }
        let (lows, highs) =
            (self.ends(&partitions, Offset::Beginning)?, self.ends(&partitions, Offset::End)?);
        let with_ends = |(partition, (low, high))| Partition { low, high, ..partition };
        Ok(partitions.into_iter().zip(lows.into_iter().zip(highs)).map(with_ends).collect())
    }

    fn ends(&self, partitions: &[Partition], end: Offset) -> Result<Vec<i64>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let asked = list(partitions.iter().map(|partition| (&partition.place, end)));
        let found = self.consumer.offsets_for_times(asked, REQUEST_TIME_LIMIT).map_err(explain)?;
        let offset = |Partition { place: (topic, number), .. }: &Partition| {
            let offset = found.find_partition(topic, *number).as_ref().and_then(offset_of);
            offset.ok_or_else(|| {
                Error::outage(format!("partition {number} of Kafka topic {topic:?} is not ready"))
            })
        };
        partitions.iter().map(offset).collect()
    }

    /// Commits the same offsets again, with no trace.
    pub(super) fn erase_traces(&self) -> Result<()> {
        let partitions = self.partitions(&Positions::new())?;
        let traced = partitions.iter().filter(|partition| partition.trace.is_some());
        let offsets = list(traced.filter_map(|partition| {
            Some((&partition.place, Offset::Offset(partition.committed?)))
        }));
        if offsets.count() == 0 {
            Ok(())
        } else {
            self.consumer.commit(&offsets, CommitMode::Sync).map_err(explain)
        }
    }
}

fn list<'p>(offsets: impl Iterator<Item = (&'p (String, i32), Offset)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    offsets.for_each(|((topic, number), offset)| {
        _ = list.add_partition_offset(topic, *number, offset)
    });
    list
}

fn explain(error: KafkaError) -> Error {
    let problem = format!("cannot reach the group's offsets in Kafka: {error}");
    match error.rdkafka_error_code() {
        Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed) => {
            Error::failed(problem)
                .with_fix("give this user ACLs to read the topics and use the group")
        }
        _ => Error::outage(problem),
    }
}
