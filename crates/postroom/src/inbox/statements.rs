//! Claims for a driver that has no adapter here. A statement can't look at the table first, so it
//! goes by what the [`Inbox`] was told.

use super::rows::POSTGRES_DURABLE;
use super::{ClaimId, Inbox};
use crate::{Dialect, Error, Statement};

impl Inbox {
    /// The claim as statements, to be run in order. The event is new if the last changes one row.
    ///
    /// They need postroom's own table, with its column `fingerprint`.
    pub fn claim_statements(
        &self,
        dialect: Dialect,
        id: &ClaimId,
    ) -> Result<Vec<Statement>, Error> {
        if dialect != Dialect::MySql {
            return Ok(vec![self.claim_statement(dialect, id)?]);
        }
        let fingerprint = self.listed(id).ok_or_else(|| {
            let problem = "on MySQL, a claim with no fingerprint or in a table of your own is made \
                           by `claim_statement`";
            Error::Invalid(problem.to_owned())
        })?;
        self.check_consumer()?;
        // An upsert's row count depends on a flag of the connection, and this update's doesn't.
        let mut lock = self.insert_statement(dialect, id, Some(""));
        lock.sql += " ON DUPLICATE KEY UPDATE consumer = consumer";
        let mut add = Statement::new(dialect);
        for text in [fingerprint, &self.consumer, id.as_str(), fingerprint] {
            add.bind_text(text);
        }
        let sql = format!(
            "UPDATE {} SET {}fingerprint = LTRIM(CONCAT(fingerprint, ' ', ?)) \
             WHERE consumer = ? AND event_id = ? AND INSTR(fingerprint, ?) = 0",
            self.table.quoted(dialect),
            self.renewal(dialect, "processed_at", "TRUE"),
        );
        Ok(vec![lock, add.with_sql(sql)])
    }

    /// The claim as one statement. The event is new if that changes one row. For a repeat it
    /// changes none, or on MySQL fails with error 1062, which leaves the transaction usable.
    ///
    /// On MySQL it goes by the id alone, so prefer [`Self::claim_statements`]. It does that too in
    /// a table of your own.
    pub fn claim_statement(&self, dialect: Dialect, id: &ClaimId) -> Result<Statement, Error> {
        self.check_consumer()?;
        let fingerprint = self.listed(id).filter(|_| dialect != Dialect::MySql);
        let mut statement = self.insert_statement(dialect, id, fingerprint);
        if dialect != Dialect::MySql {
            statement.sql += &format!(" {}", self.on_conflict(dialect, fingerprint.is_some()));
        }
        if dialect == Dialect::Postgres {
            statement.sql += &format!(" RETURNING {POSTGRES_DURABLE}");
        }
        Ok(statement)
    }

    /// The claim's fingerprint, if the table was described as postroom's own.
    fn listed<'i>(&self, id: &'i ClaimId) -> Option<&'i str> {
        let is_own = self.unique_columns().eq(["consumer", "event_id"]) && self.has_processed_at;
        id.fingerprint().filter(|_| is_own && self.may_have_fingerprints)
    }

    fn insert_statement(&self, dialect: Dialect, id: &ClaimId, list: Option<&str>) -> Statement {
        let mut statement = Statement::new(dialect);
        let bind = |text: &str, is_uuid| match is_uuid {
            true => statement.bind_as("uuid", text),
            false => statement.bind_text(text),
        };
        let values = self.values(dialect, (id.as_str(), list), list.is_some(), bind);
        statement.with_sql(format!("{} VALUES {values}", self.insert_into(dialect, list.is_some())))
    }
}
