//! Cleanup, done beside the pipeline by the relay that holds a route's first lane.
//!
//! No chore is needed for delivery, so one that fails or runs out of time is only reported, and tried
//! again. Each is safe if two relays do it at once, and keeps nothing from one pass to the next.

mod inbox;
pub(crate) mod partitions;
mod purge;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use postroom::{Dialect, TableName};
use tokio::time::{Instant, sleep, timeout};

use self::partitions::Partitions;
use self::purge::Purge;
use crate::config::Retention;
use crate::db::Database;
use crate::outbox::Outbox;
use crate::retry::Trouble;
use crate::source::tail::unread::IdleSlot;
use crate::state::{Formats, RouteState, Routes};
use crate::{Error, Result, Route};

const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);
const BATCH_ROWS: usize = 1000;
/// The server's own limit, which also ends a statement whose relay has gone.
const POSTGRES_LIMITS: &str = "SET LOCAL statement_timeout = '30s'; SET LOCAL lock_timeout = '1s';";

const SHORTEST_REST: Duration = Duration::from_secs(1);
const USUAL_REST: Duration = Duration::from_secs(60);
/// After this, a pass begins anew, so that a long purge can't keep partitions from being created.
const PASS_TIME_LIMIT: Duration = Duration::from_secs(10 * 60);
const ONCE_TIME_LIMIT: Duration = Duration::from_secs(30);

/// Fails if the route asks for a retention that its table can't have.
pub(crate) fn require_possible(route: &Route, outbox: &Outbox) -> Result<()> {
    route.retention.and_then(Retention::age).map_or(Ok(()), |_| Purge::require_possible(outbox))
}

/// How long a route retains its sent rows. `None` is for ever.
///
/// A run without the setting never deletes what the last run with it would have kept.
async fn retention(
    route: &Route,
    db: &Database,
    outbox: &Outbox,
    state: &RouteState,
) -> Result<Option<Duration>> {
    let table = &outbox.table.name;
    if let Some(retention) = route.retention {
        return Ok(retention.age());
    }
    if !state.is_owner() || !outbox.was_made_by_init(&Formats::read(db, table).await?) {
        return Ok(None);
    }
    let last = state.retention.unwrap_or(Retention::For(DEFAULT_RETENTION));
    Ok(last.age().map(|age| age.max(DEFAULT_RETENTION)))
}

/// The default is to have none.
#[derive(Default)]
pub(crate) struct Chores {
    outbox: Option<OutboxChores>,
    inbox: Option<inbox::Purge>,
}

struct OutboxChores {
    db: Database,
    outbox: Arc<Outbox>,
    route: RouteState,
    retention: Option<Duration>,
}

impl Chores {
    /// `home` is the route's inbox, if it has one.
    pub(crate) async fn of_inbox(
        route: &Route,
        home: Option<&(Database, TableName)>,
    ) -> Result<Self> {
        let (Some(Retention::For(age)), Some((db, table))) = (route.inbox_retention, home) else {
            return Ok(Self::default());
        };
        let inbox = inbox::Purge::new(db, table, route.consumer_name(), age).await?;
        Ok(Self { inbox: Some(inbox), outbox: None })
    }

    pub(crate) async fn and_outbox(
        self,
        route: &Route,
        db: &Database,
        outbox: &Arc<Outbox>,
        state: &RouteState,
    ) -> Result<Self> {
        let retention = retention(route, db, outbox, state).await?;
        let (db, outbox, route) = (db.clone(), outbox.clone(), state.clone());
        Ok(Self { outbox: Some(OutboxChores { db, outbox, route, retention }), ..self })
    }

    /// Does the chores until it is dropped. A bounded run has [`Chores::once`] instead.
    pub(crate) async fn repeat(&self, route: &Route) -> Infallible {
        let outbox = async {
            if let Some(chores) = &self.outbox {
                let pass = || chores.pass(IdleSlot::WaitFor);
                repeat("cleanup of the outbox", chores.retention, pass).await;
            }
        };
        let inbox = async {
            if let Some(purge) = &self.inbox {
                repeat("cleanup of the inbox", Some(purge.age), || purge.pass()).await;
            }
        };
        if !route.once {
            tokio::join!(outbox, inbox);
        }
        std::future::pending().await
    }

    /// One bounded pass, after a bounded run has let go of its source.
    pub(crate) async fn once(&self) {
        if let Some(chores) = &self.outbox {
            last_pass("outbox", chores.pass(IdleSlot::LookInto)).await;
        }
        if let Some(purge) = &self.inbox {
            last_pass("inbox", purge.pass()).await;
        }
    }
}

impl OutboxChores {
    async fn pass(&self, idle_slot: IdleSlot) -> Result<()> {
        let Self { db, outbox, route, retention } = self;
        let partitions = Partitions::find(db, outbox).await?;
        // The purge is what keeps a table in bounds while its partitions can't be seen to.
        let created = match &partitions {
            Some(partitions) => partitions.create_ahead().await,
            None => Ok(()),
        };
        let Some(age) = *retention else { return created };
        let readers = Routes::new(db, &outbox.table.name).of_table(&route.outbox).await?;
        // Another lane's relay may have been told to keep rows longer since this one began.
        let recorded = readers.iter().find(|it| it.name == route.name).and_then(|it| it.retention);
        let Some(age) = recorded.map_or(Some(age), |told| Some(told.age()?.max(age))) else {
            return created;
        };
        if !purge::is_allowed(route, &readers)? {
            return created;
        }
        let dropped = match &partitions {
            Some(partitions) => partitions.drop_expired(age).await,
            None => Ok(()),
        };
        let is_partitioned = partitions.is_some();
        let purged = Purge { db, outbox, route, age, is_partitioned, idle_slot }.pass().await;
        created.and(dropped).and(purged)
    }
}

async fn repeat<Pass: Future<Output = Result<()>>>(
    chore: &'static str,
    retention: Option<Duration>,
    pass: impl Fn() -> Pass,
) {
    let rest = retention.map_or(USUAL_REST, |age| (age / 2).clamp(SHORTEST_REST, USUAL_REST));
    let mut trouble = Trouble::new(chore);
    loop {
        match timeout(PASS_TIME_LIMIT, pass()).await {
            Ok(Err(error)) => _ = trouble.report(&error.context(chore)),
            Ok(Ok(())) | Err(_) => trouble.clear(),
        }
        sleep(rest).await;
    }
}

async fn last_pass(table: &str, pass: impl Future<Output = Result<()>>) {
    match timeout(ONCE_TIME_LIMIT, pass).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => tracing::warn!("cleanup of the {table}: {error}"),
        Err(_) => tracing::info!("the rest of the {table}'s cleanup is left for the next run"),
    }
}

/// Runs one statement of a chore, and then leaves the database alone for as long as that took. On
/// SQLite this is when other writers get their turn.
async fn gently<T, Statement: Future<Output = Result<T>>>(
    db: &Database,
    sql: &str,
    run: impl FnOnce(String) -> Statement,
) -> Result<T> {
    let limits = if db.dialect() == Dialect::Postgres { POSTGRES_LIMITS } else { "" };
    let began = Instant::now();
    let answer = run(format!("{limits}{sql}")).await?;
    sleep(began.elapsed()).await;
    Ok(answer)
}

fn cannot_tell_age(table: &TableName, flag: &str, help: &str) -> Error {
    Error::failed(format!("{flag} can't tell how old the rows of \"{table}\" are")).with_help(help)
}
