//! Noticing that the database has lost a commit which it acknowledged.
//!
//! # Why nothing is built on a lost commit
//!
//! A restore, a crash or a failover takes a database back to some moment: it loses the latest
//! commits, never one from between. Each writer of a session has a row with a counter, which it
//! raises in each of its transactions, and the session remembers the last one that was committed.
//! So a row with that counter or a higher one proves that all of the writer's commits are there.
//!
//! The proof is read in the transaction that depends on it, so both are on the same server. An effect
//! depends on its own worker, which has had all of its key, and on the assignment, which took the
//! effects of earlier members for granted. Parking and positions depend on every writer.
//!
//! One counter for all would make the workers commit in turn. The server's own log position would
//! need no rows, but SQLite has none, and a promoted standby uses the lost ones again.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use super::StateTables;
use super::schema::WRITERS;
use crate::sql::Fields;
use crate::{Error, Result};

/// Rows that show no sign of life for this long were left by a session that has ended.
const STALE_AFTER: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy)]
pub(crate) enum Writer {
    Assignment,
    Parking,
    Worker(usize),
}

impl Writer {
    fn number(self) -> usize {
        match self {
            Self::Assignment => 0,
            Self::Parking => 1,
            Self::Worker(index) => 2 + index,
        }
    }
}

/// One session's rows.
pub(crate) struct Writers {
    tables: StateTables,
    table: String,
    /// Both as literals.
    route: String,
    session: String,
    drawn: AtomicI64,
    committed: Vec<AtomicI64>,
    has_gone_back: AtomicBool,
}

/// One transaction of a worker.
pub(crate) struct Turn<'a> {
    writers: &'a Writers,
    writer: Writer,
    counter: i64,
    is_intact: String,
}

impl Writers {
    /// How often to call [`Self::show_life`].
    pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5 * 60);

    pub(crate) async fn open(tables: &StateTables, key: &str, workers: usize) -> Result<Self> {
        let (table, route, now) =
            (tables.quoted(WRITERS), tables.key_sql(key), tables.sql().now_ms());
        let session = format!("'{}'", uuid::Uuid::new_v4().simple());
        let numbers = 0..Writer::Worker(workers).number();
        let row = |number| format!("({route}, {session}, {number}, 0, {now})");
        let script = format!(
            "DELETE FROM {table} WHERE route = {route} AND seen_ms < {now} - {};
             INSERT INTO {table} (route, session_id, writer, counter, seen_ms) VALUES {};",
            STALE_AFTER.as_millis(),
            numbers.clone().map(row).collect::<Vec<_>>().join(", ")
        );
        tables.db.execute_atomically(script).await?;
        let (tables, committed) = (tables.clone(), numbers.map(|_| AtomicI64::new(0)).collect());
        let (drawn, has_gone_back) = Default::default();
        Ok(Self { tables, table, route, session, drawn, committed, has_gone_back })
    }

    fn own_sql(&self) -> String {
        format!("route = {} AND session_id = {}", self.route, self.session)
    }

    pub(crate) async fn show_life(&self) -> Result<()> {
        let (table, now) = (&self.table, self.tables.sql().now_ms());
        let sql = format!("UPDATE {table} SET seen_ms = {now} WHERE {}", self.own_sql());
        self.tables.db.execute(sql).await.map(drop)
    }

    pub(crate) async fn close(&self) -> Result<()> {
        let sql = format!("DELETE FROM {} WHERE {}", self.table, self.own_sql());
        self.tables.db.execute(sql).await.map(drop)
    }

    /// The condition that these writers' commits so far are all there.
    fn is_intact_sql(&self, numbers: impl Iterator<Item = usize>) -> String {
        let least =
            |number: usize| format!(" WHEN {number} THEN {}", self.committed[number].load(SeqCst));
        let least: Vec<_> = numbers.map(least).collect();
        format!(
            "(SELECT count(*) FROM {} WHERE {} AND counter >= CASE writer{} END) = {}",
            self.table,
            self.own_sql(),
            least.concat(),
            least.len()
        )
    }

    fn everyone(&self) -> Range<usize> {
        0..self.committed.len()
    }

    /// Call it before the transaction begins, whose snapshot may not have later commits.
    pub(crate) fn turn(&self, writer: Writer) -> Turn<'_> {
        let is_intact =
            self.is_intact_sql([Writer::Assignment.number(), writer.number()].into_iter());
        Turn { writers: self, writer, counter: self.drawn.fetch_add(1, SeqCst) + 1, is_intact }
    }

    /// Fails, with an outage, once the session has to end. It asks no server.
    pub(crate) fn require_sound(&self) -> Result<()> {
        self.tables.db.require_same_file()?;
        if !self.has_gone_back.load(SeqCst) {
            return Ok(());
        }
        let problem = "the inbox's database has lost commits, as in a restore or a failover";
        Err(Error::outage(problem)
            .with_fix("the route reads again from its position; if tables are being restored one by one, stop it and restore again"))
    }

    /// Fails unless every commit is there, and the condition that `also` gives holds.
    pub(crate) async fn verify(&self, also: &(dyn Fn() -> String + Sync)) -> Result<()> {
        loop {
            self.require_sound()?;
            let (is_intact, condition) = (self.is_intact_sql(self.everyone()), also());
            if self.tables.db.is_true(format!("SELECT {is_intact} AND {condition}")).await? {
                return Ok(());
            }
            // What it was about may have passed to another member meanwhile.
            self.has_gone_back.fetch_or(condition == also(), SeqCst);
        }
    }

    /// Runs a script atomically, unless [`Self::verify`] would fail. A write that no other depends on
    /// needs no `writer`.
    pub(crate) async fn write(
        &self,
        writer: Option<Writer>,
        script: &str,
        also: &(dyn Fn() -> String + Sync),
    ) -> Result<()> {
        let (Self { table, route, session, .. }, condition) = (self, also());
        let turn = writer.map(|writer| self.turn(writer));
        // A duplicate key is the one error that plain SQL can raise on every database, in any mode.
        let script = format!(
            "INSERT INTO {table} (route, session_id, writer, counter, seen_ms)
             SELECT {route}, {session}, -1, 0, 0 FROM (SELECT 1 AS n UNION ALL SELECT 2) AS twice
             WHERE NOT ({} AND {condition}); {script}{}",
            self.is_intact_sql(self.everyone()),
            turn.as_ref().map(Turn::raise_sql).unwrap_or_default()
        );
        match self.tables.db.execute_atomically(script).await {
            Ok(()) => {
                turn.into_iter().for_each(Turn::note_committed);
                Ok(())
            }
            Err(error) if error.is_outage() => Err(error),
            Err(error) => {
                self.verify(also).await?;
                Err(if condition == also() { error } else { error.worth_waiting() })
            }
        }
    }
}

/// For a check that has no further condition.
pub(crate) fn nothing_else() -> String {
    "1 = 1".to_owned()
}

impl Turn<'_> {
    fn raise_sql(&self) -> String {
        let (Writers { table, .. }, own) = (self.writers, self.writers.own_sql());
        let (counter, number) = (self.counter, self.writer.number());
        format!("UPDATE {table} SET counter = {counter} WHERE {own} AND writer = {number};")
    }

    /// The last statements of the transaction. Earlier, they would start MySQL's snapshot too soon.
    pub(crate) fn sql(&self) -> String {
        format!("SELECT {} AS is_intact; {}", self.is_intact, self.raise_sql())
    }

    /// Takes their answer, and fails if the transaction must not be committed.
    pub(crate) fn judge(&self, rows: &[Fields]) -> Result<()> {
        let is_intact = rows.first().map_or(Ok(false), |row| row.is_true("is_intact"))?;
        self.writers.has_gone_back.fetch_or(!is_intact, SeqCst);
        self.writers.require_sound()
    }

    pub(crate) fn note_committed(self) {
        self.writers.committed[self.writer.number()].fetch_max(self.counter, SeqCst);
    }
}
