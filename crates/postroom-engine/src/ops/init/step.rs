//! One step of `init`, as SQL that can be printed or run. Every step is safe to repeat.

use std::fmt;
use std::time::Duration;

use crate::Result;
use crate::base::retry::{Backoff, Trouble};
use crate::sql::Database;
use crate::sql::postgres::{briefly_locking, execute_outside_transaction};
use crate::store::StateTables;

/// With a lock timeout of its own, a step that can't get its lock fails quickly, and is tried again.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct SqlStep {
    /// Goes into a comment, so it holds no name of the user's.
    pub(super) purpose: &'static str,
    pub(super) sql: String,
    pub(super) outside_transaction: bool,
    /// It is printed, but needn't be run.
    pub(super) is_done: bool,
    /// Set if a route can do without the step: when it will be needed.
    pub(super) if_refused: Option<&'static str>,
    /// What the application's owner should know before it is run.
    pub(super) caveat: Option<&'static str>,
    /// Set if it migrates these tables, of which each try does what is left.
    pub(super) migrates: Option<StateTables>,
}

impl SqlStep {
    pub(super) fn new(purpose: &'static str, sql: String) -> Self {
        Self { purpose, sql, ..Self::default() }
    }

    pub(super) fn for_tailing(self) -> Self {
        Self { if_refused: Some("before using --mode tail"), ..self }
    }

    pub(super) fn for_speed(self) -> Self {
        Self { if_refused: Some("to keep polls quick on a large table"), ..self }
    }

    pub(super) fn briefly_locking(purpose: &'static str, statements: &[String]) -> Self {
        Self::new(purpose, briefly_locking(statements))
    }

    pub(super) async fn run(&self, db: &Database) -> Result<()> {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
        let mut trouble = Trouble::new("database");
        loop {
            let result = match &self.migrates {
                _ if self.outside_transaction => {
                    return execute_outside_transaction(db, &self.sql).await;
                }
                Some(tables) => tables.reopen().await?.migrate().await,
                None => db.execute(db.syntax().migration(&self.sql)).await.map(drop),
            };
            let error = match result {
                Err(error) if error.is_outage() => error,
                result => return result,
            };
            let error =
                error.with_fix("a long transaction is using the table; end it, or try later");
            if trouble.report(&error) >= LOCK_PATIENCE {
                return Err(error);
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }
}

impl fmt::Display for SqlStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, rest) = self.purpose.split_at(1);
        writeln!(f, "-- {}{rest}.", first.to_uppercase())?;
        self.caveat.iter().try_for_each(|caveat| writeln!(f, "-- Note: {caveat}."))?;
        if self.outside_transaction {
            writeln!(f, "-- Run this step outside a transaction.")?;
        }
        writeln!(f, "{}", self.sql)
    }
}
