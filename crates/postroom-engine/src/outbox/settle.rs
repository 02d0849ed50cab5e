//! Marking or deleting the rows that were sent, those and no others.

use std::time::Duration;

use postroom::Dialect;
use tokio::time::Instant;

use super::catalog::Kind;
use super::{Handle, Outbox};
use crate::config::OnSent;
use crate::db::Database;
use crate::retry::Backoff;
use crate::{Error, Result};

/// Giving up means sending the rows again, so a locked row is waited for. A lost database is for
/// the watchdog to notice.
const PATIENCE: Duration = Duration::from_secs(60);

/// Bounds how long a statement holds its locks, which on SQLite are the whole database's.
pub(crate) const MAX_ROWS_PER_SETTLEMENT: usize = 4000;

impl Outbox {
    /// Marks or deletes the rows that meet `condition`.
    pub(crate) fn settle_sql(&self, on_sent: OnSent, condition: &str) -> String {
        let table = self.quoted_name();
        // On a small table MySQL would rather scan, and so wait for every uncommitted insert.
        let by_key = self.dialect() == Dialect::MySql
            && self
                .layout
                .handle
                .as_ref()
                .is_some_and(|c| c.in_primary_key && self.table.is_unique(c));
        let marks: Vec<_> =
            self.layout.markers.iter().map(|m| m.mark_sql(self.dialect())).collect();
        match (on_sent, if by_key { " FORCE INDEX (PRIMARY)" } else { "" }) {
            (OnSent::Delete, "") => format!("DELETE FROM {table} WHERE {condition};"),
            (OnSent::Delete, hint) => {
                // If only the key were read, the hint would allow a scan of the whole of it.
                let other = self.quote(&self.layout.payload);
                format!(
                    "DELETE {table} FROM {table}{hint}
                     WHERE ({condition}) AND ({other} IS NULL OR {other} IS NOT NULL);"
                )
            }
            (_, hint) => {
                format!("UPDATE {table}{hint} SET {} WHERE {condition};", marks.join(", "))
            }
        }
    }

    /// Returns whether every row was found.
    pub(crate) async fn settle(
        &self,
        db: &Database,
        on_sent: OnSent,
        handles: &[Handle],
    ) -> Result<bool> {
        let column = self.handle_column()?;
        let is_unique = column.sequence.is_some() || self.table.is_unique(column);
        if !is_unique && self.count_unsent_among(db, handles).await? > handles.len() {
            return Err(Error::failed(format!(
                "several rows of \"{}\" share one \"{}\", so settling one would lose another",
                self.table.name, column.name
            ))
            .with_help("`postroom init URL` adds a column that tells them apart"));
        }
        let sql = self.settle_sql(on_sent, &self.is_among(handles.iter())?);
        let (began, mut backoff) =
            (Instant::now(), Backoff::new(Duration::from_millis(20), Duration::from_secs(2)));
        loop {
            match db.execute(sql.clone()).await {
                Ok(settled) => return Ok(settled >= handles.len() as u64),
                Err(error) if error.is_outage() && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                Err(error) => return Err(error.context("cannot settle sent rows")),
            }
        }
    }

    /// A commit that waits for a synchronous standby is in the WAL before its rows can be seen. So a
    /// row counts as missing only once every transaction that is open now has ended.
    pub(crate) async fn will_have_row(&self, db: &Database, handle: &Handle) -> Result<bool> {
        let is_there = async || Ok(self.read_one(db, handle).await?.is_some());
        if is_there().await? {
            return Ok(true);
        }
        if db.dialect() != Dialect::Postgres {
            return Ok(false);
        }
        let next = "SET LOCAL synchronous_commit = local; SELECT pg_current_xact_id()";
        let next: u64 = db.query_one(next.to_owned()).await?.parse(0)?;
        let have_ended = format!("SELECT pg_snapshot_xmin(pg_current_snapshot()) > '{next}'");
        let began = Instant::now();
        loop {
            let is_final =
                began.elapsed() > PATIENCE || db.query_one(have_ended.clone()).await?.is_true(0);
            match is_there().await? {
                false if !is_final => tokio::time::sleep(Duration::from_millis(100)).await,
                is_there => return Ok(is_there),
            }
        }
    }

    /// SQLite gives a deleted row's number to a new one, unless the key is AUTOINCREMENT.
    pub(crate) fn may_reuse_ids(&self) -> bool {
        let id = &self.layout.id;
        self.dialect() == Dialect::Sqlite
            && id.kind == Kind::Integer
            && id.sequence.as_ref().is_none_or(|sequence| !sequence.always_rises)
    }

    pub(crate) async fn count_unsent_among(
        &self,
        db: &Database,
        handles: &[Handle],
    ) -> Result<usize> {
        let (table, unsent, among) =
            (self.quoted_name(), self.unsent_sql(), self.is_among(handles.iter())?);
        db.query_one(format!("SELECT count(*) FROM {table} WHERE {unsent} AND {among}"))
            .await?
            .parse(0)
    }
}
