//! What goes on for all tenants while a relay runs them: the probes, and reading the slot.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use postroom_model::Change;
use postroom_pgwal::{Connection, Lsn, Message, Plugin};
use tokio_util::sync::CancellationToken;

use super::dialect::TenantsDialect;
use super::probes::Probes;
use super::slot::{inspect, publication_name};
use super::{Hub, Stream};
use crate::contract::{Next, OpenContext, Opener, Reading, SharedByTenants, SlotPosition};
use crate::log::batch::SourceCheckpoint;
use crate::log::postgres::feed::Feed;
use crate::log::postgres::link::{ReaderHandle, ReaderLink};
use crate::log::postgres::{connect, limit_values, slot};
use crate::outbox::{OutboxSpec, tail};
use crate::pipeline::{Batch, Checkpoint, Ending, ReaderMessage, Source, StreamId};
use crate::spec::{Pattern, RouteSpec};
use crate::sql::Database;
use crate::sql::postgres::explain_replication;
use crate::store::{Phase, StateTables};
use crate::{Error, Result};

/// A little shorter than a single route's longest pause, since a tenant has yet to wake.
const PROBE_INTERVAL: Duration = Duration::from_millis(75);
const TIDY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct TenantsOpener {
    pub(super) db: Database,
    pub(super) sql: &'static TenantsDialect,
    pub(super) state: StateTables,
    pub(super) route: Arc<RouteSpec>,
    pub(super) spec: OutboxSpec,
    pub(super) pattern: Pattern,
    pub(super) address: String,
}

struct TenantsReading {
    probes: Probes,
    pattern: Pattern,
    address: String,
    tail: Option<Tail>,
}

struct Tail {
    slot: String,
    published: String,
    stream: Arc<Stream>,
    reader: ReaderHandle,
    position: SlotPosition,
}

#[async_trait]
impl Opener for TenantsOpener {
    async fn open(self: Box<Self>, context: OpenContext<'_>) -> Result<Box<dyn Reading>> {
        let tail = self.open_slot(&context).await?;
        let Self { db, sql, spec, pattern, address, .. } = *self;
        let stream = tail.as_ref().map(|tail| tail.stream.clone());
        let hub = Arc::new(Hub { members: Default::default(), stream });
        let interval = spec.poll_interval.unwrap_or(PROBE_INTERVAL);
        let probes = Probes { db, sql, hub, interval, wake: context.wake.clone() };
        Ok(Box::new(TenantsReading { probes, pattern, address, tail }))
    }
}

impl TenantsOpener {
    /// No snapshot is needed: each tenant finds in its table the rows that the stream lacks.
    async fn open_slot(&self, context: &OpenContext<'_>) -> Result<Option<Tail>> {
        let (Self { db, pattern, route, .. }, recorder) = (self, context.recorder);
        let Some(recorded) = recorder.record().await.slot else { return Ok(None) };
        // The plan may have made the publication only now.
        let published = match recorded.published {
            Some(published) => published,
            None => inspect(db, pattern)
                .await?
                .ok_or_else(|| Error::outage("the publication has just gone"))?,
        };
        let note = |slot: &mut crate::store::SlotRecord| slot.published = Some(published.clone());
        recorder.update(|record| record.slot.iter_mut().for_each(note)).await?;
        let confirmed = match slot::find(db, &recorded.name).await? {
            Some(found) => Some(found.require_free()?),
            None if recorded.phase == Phase::Stream => {
                return Err(Error::outage(format!("slot \"{}\" has just gone", recorded.name)));
            }
            None => None,
        };
        let end = if route.once { Some(slot::present_position(db).await?) } else { None };
        let epoch = context.lanes.and_then(|held| held.lanes.first()).map_or(0, |lane| lane.epoch);
        let stream = Arc::new(Stream::open(self.state.changes(&route.key), epoch, end).await?);
        let mut connection = connect(tail::wal::server(db)?).await?;
        limit_values(&mut connection, self.spec.max_event_bytes);
        let dispatcher = Dispatcher {
            slot: recorded.name.clone(),
            pattern: pattern.clone(),
            stream: stream.clone(),
        };
        let read = move |connection, link: &ReaderLink| dispatcher.run(connection, link, confirmed);
        let reader = ReaderHandle::start(db, context.delivered, connection, read).await?;
        let position = SlotPosition::new(recorder, Phase::Stream);
        position.record(stream.position().max(recorded.position.unwrap_or_default())).await?;
        Ok(Some(Tail { slot: recorded.name, published, stream, reader, position }))
    }
}

/// The reader's thread, which puts each insert into its tenant's queue.
struct Dispatcher {
    slot: String,
    pattern: Pattern,
    stream: Arc<Stream>,
}

impl Dispatcher {
    fn run(
        self,
        mut connection: Connection,
        link: &ReaderLink,
        confirmed: Option<Lsn>,
    ) -> Result<()> {
        let plugin = Plugin::pgoutput(&publication_name(&self.pattern));
        let position = match confirmed {
            Some(position) => position,
            None => connection
                .create_slot_with_snapshot(&self.slot, &plugin, false)
                .and_then(|position| connection.ask("COMMIT").map(|_| position))
                .map_err(|error| explain_replication(error).context("cannot create the slot"))?,
        };
        self.stream.advance(position);
        link.report(ReaderMessage::Ready, || Ok(()))?;
        connection.allow_failover(&self.slot).map_err(explain_replication)?;
        let stream = connection.start_replication(&self.slot, &plugin);
        let stream = stream.map_err(|e| explain_replication(e).context("cannot read the slot"))?;
        let mut feed = Feed::new(stream, link, position);
        let outcome = self.dispatch(&mut feed);
        feed.conclude(outcome)
    }

    fn dispatch(&self, feed: &mut Feed<'_>) -> Result<()> {
        let (mut tables, mut transaction) = (HashMap::new(), (0, 0));
        while feed.read()? {
            while let Some(message) = feed.next_message()? {
                match message {
                    Message::Begin { xid, commit_time_us, .. } => {
                        transaction = (xid, commit_time_us)
                    }
                    Message::Commit { end_lsn, .. } => feed.advance(end_lsn),
                    Message::Relation(relation)
                        if relation.name == self.pattern.table_name()
                            && self.pattern.matches(&relation.schema) =>
                    {
                        tables.insert(relation.oid, Arc::new(relation));
                    }
                    Message::Relation(relation) => _ = tables.remove(&relation.oid),
                    Message::Change { relation_oid, change: Change::Insert { after }, .. } => {
                        if let Some(relation) = tables.get(&relation_oid) {
                            self.stream.push(relation, after, transaction);
                            feed.hold_until(|| self.stream.has_room())?;
                        }
                    }
                    _ => {}
                }
                self.stream.advance(feed.position());
            }
        }
        Ok(())
    }
}

impl TenantsReading {
    async fn keep_tidy(&self, tail: &Tail) -> Result<()> {
        loop {
            tokio::time::sleep(TIDY_INTERVAL).await;
            tail.stream.tidy(false).await?;
        }
    }
}

/// Its events all go through the tenants' own sources.
#[async_trait]
impl Source for TenantsReading {
    /// Gives only the slot's progress, which the queues know too. It must be called all the same.
    async fn read(&self) -> Result<Option<Batch>> {
        match &self.tail {
            Some(tail) => tail.reader.next_batch().await,
            None => std::future::pending().await,
        }
    }

    async fn settle(&self, _: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        self.tick().await
    }

    async fn tick(&self) -> Result<()> {
        let Some(Tail { stream, reader, position, published, .. }) = &self.tail else {
            return Ok(());
        };
        let lsn = Some(stream.confirmable().0);
        // After that position was read, so none is confirmed past inserts that went unpublished.
        match inspect(&self.probes.db, &self.pattern).await {
            Ok(Some(now)) if now == *published => {}
            Err(error) if error.is_outage() => return Err(error),
            _ => return Err(Error::outage("the route's publication was changed")),
        }
        if reader.confirmed().map(|lsn| lsn.0) < lsn {
            position.settle(&SourceCheckpoint { lsn, ..Default::default() }, reader).await?;
        }
        position.confirm(reader).await
    }

    async fn close(&self) -> Result<()> {
        let Some(tail) = &self.tail else { return Ok(()) };
        // Or the others' events since one tenant's oldest would be sent again.
        let confirmed = tail.stream.tidy(true).await.and(self.tick().await);
        tail.reader.finish().await;
        confirmed
    }
}

#[async_trait]
impl Reading for TenantsReading {
    fn source(&self) -> &dyn Source {
        self
    }

    fn describe(&self) -> (String, String) {
        let how = self.tail.as_ref().map(|tail| format!("tailing slot \"{}\"", tail.slot));
        (format!("\"{}\" from {}", self.pattern, self.address), how.unwrap_or("polling".to_owned()))
    }

    fn shared_by_tenants(&self) -> Option<SharedByTenants> {
        Some(self.probes.hub.clone())
    }

    async fn watch(&self, _: &CancellationToken) -> Error {
        let Some(tail) = &self.tail else { match self.probes.run().await {} };
        let follow = async {
            while self.read().await?.is_some() {}
            Ok(())
        };
        let ending = tokio::select! {
            never = self.probes.run() => match never {},
            ending = follow => ending,
            ending = self.keep_tidy(tail) => ending,
        };
        ending.err().unwrap_or_else(|| Error::outage("the slot's stream has ended"))
    }

    async fn finish(&self, ending: Result<Ending>) -> Result<Next> {
        Ok(if ending? == Ending::Finished { Next::Done } else { Next::Again })
    }
}
