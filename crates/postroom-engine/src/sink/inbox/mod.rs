//! An inbox as a sink: each event is claimed, and has its effect, in one transaction.
//!
//! # Why the effect happens once, and in order
//!
//! The claim is an insert under a unique key, made first. A second delivery either finds it, or waits
//! on it until the first commits or rolls back. Whatever fails takes its claim with it.
//!
//! Each key belongs to one worker, which takes its events in order. Once an event has failed, the
//! worker passes over the rest of its key until the pipeline starts a new round.

mod apply;
mod effect;
mod layout;
mod store;
mod text;
mod transaction;
mod worker;

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use postroom::{Dialect, Handler, TableName};
use tokio::sync::{mpsc, oneshot};
use tracing::Instrument;

use self::apply::Apply;
use self::effect::{Effect, Handled};
pub(crate) use self::layout::ID_COLUMNS;
use self::layout::InboxLayout;
use self::worker::{Job, Worker};
use super::{Destination, Opened};
use crate::config::Route;
use crate::db::{Address, Database, Driver, Pool};
use crate::pipeline::{Answer, Ordering, Shipment, Sink, SinkProfile};
use crate::{Error, Result};

const DEFAULT_WORKERS: usize = 4;
const DEFAULT_ATTEMPTS: u32 = 5;

/// What every inbox needs to know.
pub(crate) struct Settings {
    table: TableName,
    consumer: String,
    workers: Option<usize>,
    attempts: u32,
}

impl Settings {
    pub(crate) fn new(route: &Route) -> Self {
        Self {
            table: route.inbox_table(),
            consumer: route.consumer_name().to_owned(),
            workers: route.workers,
            attempts: route.attempts.unwrap_or(DEFAULT_ATTEMPTS),
        }
    }

    fn start<DB: Driver>(
        &self,
        pool: &sqlx::Pool<DB>,
        effect: Arc<dyn Effect<DB>>,
    ) -> Box<dyn Sink> {
        // SQLite has one writer at a time, and an application's pool must keep a connection to spare.
        let spare = pool.options().get_max_connections().saturating_sub(1).max(1) as usize;
        let workers = match DB::DIALECT {
            Dialect::Sqlite => 1,
            _ => self.workers.unwrap_or(DEFAULT_WORKERS).min(spare),
        };
        if self.workers.is_some_and(|asked| asked > workers) {
            tracing::warn!(
                "the inbox's database or pool has room for only {workers} of the workers"
            );
        }
        let worker = |_| {
            let (jobs, receiver) = mpsc::unbounded_channel();
            let worker = Worker::new(pool.clone(), effect.clone(), self.attempts);
            tokio::spawn(worker.run(receiver).in_current_span());
            jobs
        };
        Box::new(InboxSink {
            workers: (0..workers).map(worker).collect(),
            hasher: RandomState::new(),
        })
    }
}

/// An inbox at a URL, which stores events or applies a statement to each.
pub(super) struct SqlInbox {
    address: Address,
    settings: Settings,
    apply: Option<apply::Statement>,
}

impl SqlInbox {
    pub(super) fn new(address: Address, route: &Route) -> Result<Self> {
        let apply =
            route.apply.as_deref().map(|sql| apply::Statement::parse(sql, address.dialect()));
        Ok(Self { apply: apply.transpose()?, address, settings: Settings::new(route) })
    }

    async fn start<DB: Driver, Store: Effect<DB> + 'static>(
        &self,
        pool: &sqlx::Pool<DB>,
        db: &Database,
        layout: &InboxLayout,
        store: fn(&Database, &InboxLayout, &str) -> Store,
    ) -> Result<Box<dyn Sink>> {
        let effect: Arc<dyn Effect<DB>> = match &self.apply {
            Some(statement) => {
                Arc::new(Apply::prepare(db, statement, layout.claims(&self.settings)).await?)
            }
            None => {
                store::require_columns(layout)?;
                Arc::new(store(db, layout, &self.settings.consumer))
            }
        };
        Ok(self.settings.start(&transaction::pool_of(pool), effect))
    }
}

impl fmt::Display for SqlInbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\" in {}", self.settings.table, self.address.identity())
    }
}

#[async_trait]
impl Destination for SqlInbox {
    async fn open(&self) -> Result<Opened> {
        let db = Database::connect(&self.address).await?;
        let layout = InboxLayout::find(&db, &self.settings.table).await?;
        let sink = match db.pool() {
            Pool::Postgres(pool) => self.start(pool, &db, &layout, store::Arrays::new).await?,
            Pool::MySql(pool) => self.start(pool, &db, &layout, store::Literals::new).await?,
            Pool::Sqlite(pool) => self.start(pool, &db, &layout, store::Literals::new).await?,
        };
        Ok(Opened { sink, home: Some((db, layout.table.name)) })
    }
}

/// Makes the destination for a handler, once the route's other settings are known.
pub(crate) type HandlerFactory = Arc<dyn Fn(Settings) -> Box<dyn Destination> + Send + Sync>;

struct HandlerInbox<DB: Driver, H> {
    pool: sqlx::Pool<DB>,
    handler: Arc<H>,
    settings: Settings,
}

pub(crate) fn handler_factory<DB: Driver, H: Handler<DB>>(
    pool: sqlx::Pool<DB>,
    handler: H,
) -> HandlerFactory {
    let handler = Arc::new(handler);
    Arc::new(move |settings| {
        Box::new(HandlerInbox { pool: pool.clone(), handler: handler.clone(), settings })
    })
}

impl<DB: Driver, H> fmt::Display for HandlerInbox<DB, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the handler of consumer \"{}\"", self.settings.consumer)
    }
}

#[async_trait]
impl<DB: Driver, H: Handler<DB>> Destination for HandlerInbox<DB, H> {
    async fn open(&self) -> Result<Opened> {
        let db = Database::on(DB::pool(self.pool.clone()));
        let layout = InboxLayout::find(&db, &self.settings.table).await?;
        let effect =
            Handled { claims: layout.claims(&self.settings), handler: self.handler.clone() };
        let sink = self.settings.start(&self.pool, Arc::new(effect));
        Ok(Opened { sink, home: Some((db, layout.table.name)) })
    }
}

/// Dropping it lets each worker finish its transaction, and then end.
struct InboxSink {
    workers: Vec<mpsc::UnboundedSender<Job>>,
    hasher: RandomState,
}

impl Sink for InboxSink {
    fn profile(&self) -> SinkProfile {
        SinkProfile {
            ordering: Ordering::NothingPassesAFailure,
            max_shipments_in_flight: 4,
            max_records_per_shipment: 1000,
            commits_checkpoints: false,
        }
    }

    fn send(
        &mut self,
        Shipment { round, records, .. }: Shipment,
    ) -> BoxFuture<'static, Vec<Answer>> {
        let count = records.len();
        let mut shares = vec![(Vec::new(), Vec::new()); self.workers.len()];
        for (index, record) in records.into_iter().enumerate() {
            // By the key alone, so that one entity's events from several topics don't race.
            let hash = record.key.as_ref().map_or(index, |key| self.hasher.hash_one(key) as usize);
            let (places, share) = &mut shares[hash % self.workers.len()];
            places.push(index);
            share.push(record);
        }
        let shares =
            shares.into_iter().zip(&self.workers).filter(|((places, _), _)| !places.is_empty());
        let replies = shares.map(|((places, records), worker)| {
            let (reply, answers) = oneshot::channel();
            _ = worker.send(Job { round, records, reply });
            answers.map(|answers| places.into_iter().zip(answers.unwrap_or_default()))
        });
        let in_order = move |shares: Vec<_>| {
            let lost = Answer::Fatal(Error::failed("an inbox worker ended unexpectedly"));
            let mut answers = vec![lost; count];
            shares
                .into_iter()
                .flatten()
                .for_each(|(index, answer): (usize, _)| answers[index] = answer);
            answers
        };
        join_all(replies.collect::<Vec<_>>()).map(in_order).boxed()
    }
}
