//! Kafka as a source: a consumer group's topics, each assigned partition a stream.
//!
//! # Why nothing is lost
//!
//! The only offsets ever committed are those of settled batches. A revoked partition's unsettled
//! records are dropped, and its next owner reads them again from the committed offset. Records of
//! it that are still on their way here arrive as repeats, which an inbox absorbs.
//!
//! A group with no offset starts at the earliest record. One whose offset the broker has already
//! deleted stops, where Kafka's clients would skip the gap.

mod group;
mod ids;
mod reader;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use rdkafka::ClientConfig;
use tokio::sync::{Mutex, mpsc};

use self::group::Group;
use self::ids::IdSource;
use self::reader::Reader;
use super::reports::Reports;
use crate::config::Route;
use crate::kafka::{Requirement, check_options, client_config, explain_config, parse_brokers};
use crate::pipeline::{Batch, Checkpoint, Source, StreamId};
use crate::{Error, Result, threads};

const DEFAULTS: [(&str, &str); 8] = [
    ("auto.offset.reset", "error"),
    // A killed member holds its partitions for this long. It is the brokers' default minimum.
    ("session.timeout.ms", "6000"),
    ("heartbeat.interval.ms", "500"),
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "4194304"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "100"),
    ("topic.metadata.refresh.interval.ms", "15000"),
];

const REQUIRED: [Requirement; 4] = [
    (&["enable.auto.commit", "auto.commit.enable"], &["false"], "an event could be lost"),
    (&["isolation.level"], &["read_committed"], "an aborted event could take effect"),
    (&["group.id"], &[], "the group is given with --group"),
    (&["enable.partition.eof"], &["false"], "it is not an error"),
];

const CLOSE_TIME_LIMIT: Duration = Duration::from_secs(5);

/// A subscription's settings, checked.
pub(crate) struct Subscription {
    brokers: String,
    topics: Vec<String>,
    group: String,
    config: ClientConfig,
    ids: IdSource,
    once: bool,
}

impl Subscription {
    pub(crate) fn new(brokers: &str, route: &Route) -> Result<Self> {
        let (Some(group), [_, ..]) = (&route.group, route.subscribe.as_slice()) else {
            return Err(Error::config("reading from Kafka needs topics and a consumer group")
                .with_help("pass --subscribe TOPIC and --group NAME"));
        };
        check_options(&route.from_options, &REQUIRED)?;
        let brokers = parse_brokers(brokers)?;
        let mut config = client_config(&brokers, &DEFAULTS, &route.from_options, &REQUIRED);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed");
        Ok(Self {
            brokers,
            topics: route.subscribe.clone(),
            group: group.clone(),
            config,
            ids: route.id_from.as_deref().map_or(Ok(IdSource::default()), str::parse)?,
            once: route.once,
        })
    }

    /// Looks for the brokers and the topics, without joining the group.
    pub(crate) async fn check(self: &Arc<Self>) -> Result<()> {
        let group = Arc::new(Group::new(self.clone(), mpsc::unbounded_channel().0));
        let consumer = self.config.create_with_context(group::Context(group.clone()));
        let consumer = consumer.map_err(explain_config)?;
        let look = tokio::task::spawn_blocking(move || reader::require_topics(&consumer, &group));
        look.await.map_err(|error| Error::failed(error.to_string()))?
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { brokers, topics, group, .. } = self;
        write!(f, "{} from kafka://{brokers} as group \"{group}\"", topics.join(", "))
    }
}

pub(crate) struct KafkaSource {
    group: Arc<Group>,
    reports: Reports,
    revocations: Mutex<mpsc::UnboundedReceiver<StreamId>>,
}

impl KafkaSource {
    /// Returns once the brokers have answered and the topics are found.
    pub(crate) async fn open(subscription: &Arc<Subscription>) -> Result<Self> {
        let (revoke, revocations) = mpsc::unbounded_channel();
        let group = Arc::new(Group::new(subscription.clone(), revoke));
        let consumer = subscription.config.create_with_context(group::Context(group.clone()));
        let (sender, reports) = mpsc::channel(1);
        let reader = Reader::new(consumer.map_err(explain_config)?, group.clone(), sender);
        let thread = threads::spawn("kafka-reader", move || reader.run())?;
        let reports = Reports::new(reports, thread);
        let source = Self { group, reports, revocations: revocations.into() };
        source.reports.next().await?;
        Ok(source)
    }

    fn stop(&self) {
        self.group.stopping.store(true, SeqCst);
        self.reports.wake();
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn trouble(&self) -> Option<Error> {
        self.group.health.trouble()
    }

    async fn read(&self) -> Result<Option<Batch>> {
        self.reports.next().await
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        self.group.settle(&checkpoints);
        Ok(())
    }

    async fn revoked(&self) -> StreamId {
        match self.revocations.lock().await.recv().await {
            Some(stream) => stream,
            None => std::future::pending().await,
        }
    }

    /// If the last commit fails, the next run repeats a few events.
    async fn close(&self) -> Result<()> {
        self.stop();
        self.reports.wait_for_end(CLOSE_TIME_LIMIT).await;
        Ok(())
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.stop();
    }
}
