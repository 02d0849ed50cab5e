//! Concurrent writers that act like a service: update an entity, add its events, mostly commit.
//!
//! Updating the entity's row makes a key's writers take turns, and numbers the turns. Each
//! transaction also notes its events in a journal table. The ledger is read from that, so it is
//! right even about a COMMIT whose answer was lost in a crash.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::{Database, Ledger, Row, Session, insert_sql, wait_until};

const KEYS: usize = 16;
const ROLLBACK_ONE_IN: u32 = 5;
const LONGEST_PAUSE_MS: u64 = 20;

/// Writes to the table `outbox`, with the database's name as aggregate type.
#[derive(Clone)]
pub struct Workload {
    pub writers: usize,
    pub most_events_per_transaction: usize,
    /// A PostgreSQL role to write as, which needs its own right to insert into the outbox.
    pub role: Option<String>,
    /// Whether a writer reconnects after an error. Otherwise any error fails the test.
    pub expect_outages: bool,
    /// Whether half the transactions insert some or all of their events before that update, as an
    /// ORM has them do.
    pub inserts_first: bool,
    /// Begins each transaction.
    pub begin: &'static str,
    /// Comes after the inserts that come first.
    pub after_inserting: &'static str,
    /// Between a writer's transactions, beside a short random pause.
    pub rest: Duration,
}

/// A running [`Workload`].
pub struct Writers {
    shared: Arc<Shared>,
    tasks: JoinSet<Result<()>>,
}

struct Shared {
    workload: Workload,
    database: Database,
    stopping: AtomicBool,
    committed: AtomicUsize,
    attempted: Mutex<HashMap<String, Row>>,
    /// The ids of the events for which a COMMIT was sent.
    meant: Mutex<HashSet<String>>,
    /// Each transaction shares it.
    turn: tokio::sync::RwLock<()>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            writers: 8,
            most_events_per_transaction: 3,
            role: None,
            expect_outages: false,
            inserts_first: false,
            begin: "BEGIN",
            after_inserting: "SELECT 1",
            rest: Duration::ZERO,
        }
    }
}

impl Workload {
    pub async fn start(self, database: &Database) -> Result<Writers> {
        let entities: Vec<_> = (0..KEYS).map(|key| format!("('key{key}', 0)")).collect();
        let mut setup = format!(
            "CREATE TABLE entities (name varchar(16) PRIMARY KEY, turn integer NOT NULL);
             CREATE TABLE journal (id varchar(36), turn integer, place integer);
             INSERT INTO entities VALUES {};",
            entities.join(", ")
        );
        if let Some(role) = &self.role {
            setup += &format!("GRANT ALL ON entities, journal TO {role}");
        }
        database.execute(&setup).await?;

        let shared = Arc::new(Shared {
            workload: self,
            database: database.clone(),
            stopping: AtomicBool::new(false),
            committed: AtomicUsize::new(0),
            attempted: Mutex::default(),
            meant: Mutex::default(),
            turn: tokio::sync::RwLock::default(),
        });
        let tasks = (0..shared.workload.writers).map(|_| Arc::clone(&shared).write()).collect();
        Ok(Writers { shared, tasks })
    }
}

impl Writers {
    /// How many events have been committed so far.
    pub fn committed(&self) -> usize {
        self.shared.committed.load(Ordering::Relaxed)
    }

    /// Waits until `events` more have been committed.
    pub async fn wait_for_more(&mut self, events: usize) -> Result<()> {
        let committed = || self.shared.committed.load(Ordering::Relaxed);
        let target = committed() + events;
        wait_until("the writers commit more events", async || {
            self.tasks.try_join_next().transpose()?.transpose()?;
            Ok(committed() >= target)
        })
        .await
    }

    /// No transaction is open while this is held.
    pub async fn pause(&self) -> tokio::sync::RwLockWriteGuard<'_, ()> {
        self.shared.turn.write().await
    }

    /// Stops the writers, and returns what they committed.
    pub async fn finish(self) -> Result<Ledger> {
        Ok(self.finish_after_failovers().await?.0)
    }

    /// Also returns the ids of events that may have been committed on a server that is gone.
    pub async fn finish_after_failovers(self) -> Result<(Ledger, HashSet<String>)> {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.tasks.join_all().await.into_iter().collect::<Result<()>>()?;
        let ids =
            self.shared.database.column("SELECT id FROM journal ORDER BY turn, place").await?;
        let attempted = self.shared.attempted.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(ids.len() < attempted.len(), "the run was too short for any rollback");
        let mut ledger = Ledger::default();
        ledger.commit(ids.iter().map(|id| &attempted[id]));
        let mut undone =
            std::mem::take(&mut *self.shared.meant.lock().unwrap_or_else(PoisonError::into_inner));
        ids.iter().for_each(|id| _ = undone.remove(id));
        Ok((ledger, undone))
    }
}

impl Shared {
    async fn write(self: Arc<Self>) -> Result<()> {
        loop {
            match self.write_on_one_connection().await {
                Err(_) if self.workload.expect_outages && !self.is_stopping() => pause().await,
                outcome => return outcome.context("a writer failed"),
            }
        }
    }

    async fn write_on_one_connection(&self) -> Result<()> {
        let mut session = self.database.session().await?;
        if let Some(role) = &self.workload.role {
            session.execute(&format!("SET ROLE {role}")).await?;
        }
        while !self.is_stopping() {
            self.transact(&mut session).await?;
            sleep(self.workload.rest).await;
            pause().await;
        }
        Ok(())
    }

    async fn transact(&self, session: &mut Session) -> Result<()> {
        let _turn = self.turn.read().await;
        let key = format!("key{}", fastrand::usize(..KEYS));
        let count = fastrand::usize(1..=self.workload.most_events_per_transaction);
        let rows: Vec<_> = (0..count).map(|_| Row::new(self.database.name(), &key)).collect();
        let by_id = rows.iter().map(|row| (row.id.clone(), row.clone()));
        self.attempted.lock().unwrap_or_else(PoisonError::into_inner).extend(by_id);

        let turn = format!("(SELECT turn FROM entities WHERE name = '{key}')");
        let note = |(place, Row { id, .. }): (usize, &Row)| format!("('{id}', {turn}, {place})");
        let notes: Vec<_> = rows.iter().enumerate().map(note).collect();
        let is_early = self.workload.inserts_first && fastrand::bool();
        let (early, late) = rows.split_at(if is_early { fastrand::usize(1..=count) } else { 0 });
        let mut statements = vec![self.workload.begin.to_owned()];
        if is_early {
            session.execute(&statements.remove(0)).await?;
            session.execute(&insert_sql("outbox", early)).await?;
            session.execute(self.workload.after_inserting).await?;
            pause().await;
        }
        statements.push(format!("UPDATE entities SET turn = turn + 1 WHERE name = '{key}'"));
        statements.extend((!late.is_empty()).then(|| insert_sql("outbox", late)));
        statements.push(format!("INSERT INTO journal VALUES {}", notes.join(", ")));
        session.execute(&statements.join("; ")).await?;

        // Lingering here makes transactions commit in another order than they inserted.
        pause().await;
        if fastrand::u32(..ROLLBACK_ONE_IN) == 0 {
            return session.execute("ROLLBACK").await;
        }
        self.meant
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(rows.into_iter().map(|row| row.id));
        session.execute("COMMIT").await?;
        self.committed.fetch_add(count, Ordering::Relaxed);
        Ok(())
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

async fn pause() {
    sleep(Duration::from_millis(fastrand::u64(..=LONGEST_PAUSE_MS))).await;
}
