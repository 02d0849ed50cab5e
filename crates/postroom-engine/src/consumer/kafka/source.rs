//! A member of the group, as the pipeline's source.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};

use super::Subscription;
use super::group::{Context, Group};
use super::offsets::Resumptions;
use super::reader::Reader;
use crate::base::threads::{self, lock};
use crate::client::kafka::explain_config;
use crate::contract::{Next, OpenContext, Opener, Reading, Trace};
use crate::pipeline::{Batch, Checkpoint, Ending, ReaderChannel, Source, StreamId};
use crate::store::{Positions, StateTables, Store};
use crate::{Error, Result};

const CLOSE_TIME_LIMIT: Duration = Duration::from_secs(4);

pub(super) struct KafkaOpener {
    pub(super) subscription: Arc<Subscription>,
    pub(super) resumptions: Resumptions,
    /// What the route's store is to say from now on.
    pub(super) positions: Positions,
}

#[async_trait]
impl Opener for KafkaOpener {
    /// Returns once the brokers have answered and the topics are found.
    async fn open(self: Box<Self>, context: OpenContext<'_>) -> Result<Box<dyn Reading>> {
        let Self { subscription, resumptions, positions } = *self;
        let (record, store) = (context.recorder.record().await, context.recorder.store());
        let state =
            store.and_then(Store::tables).map(|tables| (tables.clone(), record.key.clone()));
        if let Some((tables, key)) = &state {
            tables.save_positions(key, &positions).await?;
        }
        // An offset is committed only for what the destination has taken.
        let trace = Trace { delivered: true, ..Trace::of(&record, store.is_some()) };
        let (revoke, revocations) = mpsc::unbounded_channel();
        let group =
            Arc::new(Group::new(subscription.clone(), revoke).starting_with(&trace, resumptions));
        let consumer = subscription.config.create_with_context(Context(group.clone()));
        let (sender, messages) = mpsc::channel(1);
        let reader = Reader::new(consumer.map_err(explain_config)?, group.clone(), sender);
        let thread = threads::spawn("kafka-reader", move || reader.run())?;
        let messages = ReaderChannel::new(messages, thread);
        let source = KafkaSource { group, messages, revocations: revocations.into(), state };
        source.messages.next().await?;
        Ok(Box::new(source))
    }
}

struct KafkaSource {
    group: Arc<Group>,
    messages: ReaderChannel,
    revocations: Mutex<mpsc::UnboundedReceiver<StreamId>>,
    /// With the route's key.
    state: Option<(StateTables, String)>,
}

impl KafkaSource {
    fn stop(&self) {
        self.group.stopping.store(true, SeqCst);
        self.messages.wake();
    }
}

#[async_trait]
impl Source for KafkaSource {
    fn trouble(&self) -> Option<Error> {
        self.group.health.trouble()
    }

    async fn read(&self) -> Result<Option<Batch>> {
        self.messages.next().await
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

    /// Reading never depends on these positions, so they wait out an outage of the store.
    async fn tick(&self) -> Result<()> {
        let unsaved = lock(&self.group.unsaved).clone();
        let Some((tables, key)) = &self.state else { return Ok(()) };
        match tables.save_positions(key, &unsaved).await {
            Ok(()) => {
                lock(&self.group.unsaved).retain(|place, offset| unsaved.get(place) != Some(offset))
            }
            Err(error) if error.is_outage() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// If the last commit fails, the next run repeats a few events.
    async fn close(&self) -> Result<()> {
        self.stop();
        tokio::join!(self.tick(), self.messages.wait_for_end(CLOSE_TIME_LIMIT)).0
    }
}

#[async_trait]
impl Reading for KafkaSource {
    fn source(&self) -> &dyn Source {
        self
    }

    fn describe(&self) -> (String, String) {
        (self.group.subscription.to_string(), String::new())
    }

    async fn finish(&self, ending: Result<Ending>) -> Result<Next> {
        Ok(if ending? == Ending::Finished { Next::Done } else { Next::Again })
    }
}

impl Drop for KafkaSource {
    fn drop(&mut self) {
        self.stop();
    }
}
