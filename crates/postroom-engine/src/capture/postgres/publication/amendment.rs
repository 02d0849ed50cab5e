//! One change to what is published.

use super::quoted;
use crate::Result;
use crate::base::threads::lock;
use crate::capture::postgres::Capture;
use crate::capture::postgres::survey::Candidate;
use crate::contract::Plan;
use crate::sql::Database;
use crate::sql::postgres::BEFORE_PUBLISHING;

#[derive(Clone)]
pub(in crate::capture) struct Amendment {
    /// Completes "cannot …".
    purpose: String,
    pub(super) sql: String,
    need: Need,
}

/// When the route can't go on without it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Always,
    /// Later, one table's lock must not keep the others waiting.
    AtFirst,
    Never,
}

impl Amendment {
    pub(super) fn new(purpose: String, sql: String) -> Self {
        Self { purpose, sql, need: Need::AtFirst }
    }

    pub(super) fn addition(publication: &str, table: &Candidate) -> Self {
        Self::new(
            format!("add table \"{table}\" to publication \"{publication}\""),
            // Without ONLY, the tables that inherit from it would be published too.
            format!("ALTER PUBLICATION {} ADD TABLE ONLY {};", quoted(publication), table.quoted()),
        )
    }

    pub(super) fn removal(publication: &str, table: &Candidate) -> Self {
        Self::new(
            format!("take table \"{table}\" out of publication \"{publication}\""),
            format!(
                "ALTER PUBLICATION {} DROP TABLE ONLY {};",
                quoted(publication),
                table.quoted()
            ),
        )
    }

    pub(super) fn needed(self) -> Self {
        Self { need: Need::Always, ..self }
    }

    pub(super) fn dispensable(self) -> Self {
        Self { need: Need::Never, ..self }
    }

    pub(in crate::capture) async fn apply(&self, db: &Database) -> Result<()> {
        db.execute_atomically(format!("{BEFORE_PUBLISHING}{}", self.sql)).await?;
        tracing::info!("done: {}", self.purpose);
        Ok(())
    }

    pub(in crate::capture) fn purpose(&self) -> &str {
        &self.purpose
    }

    /// With `can_wait`, one that fails is left for the running route to try again.
    pub(in crate::capture) fn add_to(
        self,
        plan: &mut Plan,
        db: &Database,
        capture: &Capture,
        can_wait: bool,
    ) {
        let (db, capture) = (db.clone(), capture.clone());
        let can_wait = self.need == Need::Never || self.need == Need::AtFirst && can_wait;
        plan.step(self.purpose.clone(), async move {
            match self.apply(&db).await {
                Err(_) if can_wait => lock(&capture.memory).amendments.push(self),
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => return Err(error.with_fix(format!("as the owner, run {}", self.sql))),
                Ok(()) => {}
            }
            Ok(())
        });
    }
}
