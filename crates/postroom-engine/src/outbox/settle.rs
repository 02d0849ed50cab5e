//! Marking or deleting the rows that were sent, those and no others.

use std::time::Duration;

use tokio::time::Instant;

use super::{Handle, Marker, Outbox};
use crate::base::retry::Backoff;
use crate::spec::OnSent;
use crate::sql::Database;
use crate::{Error, Result};

/// Giving up means sending the rows again, so a locked row is waited for. A lost database is for
/// the watchdog to notice.
const PATIENCE: Duration = Duration::from_secs(60);

/// Bounds how long a statement holds its locks, which on SQLite are the whole database's.
pub(super) const MAX_ROWS_PER_SETTLEMENT: usize = 4000;

impl Outbox {
    /// Marks or deletes the rows that meet `condition`.
    pub(super) fn settle_sql(&self, on_sent: OnSent, condition: &str) -> String {
        match on_sent {
            OnSent::Delete => self.sql().delete_sql(self, condition),
            OnSent::Mark | OnSent::Keep => self.mark_sql(true, condition),
        }
    }

    pub(super) fn mark_sql(&self, is_sent: bool, condition: &str) -> String {
        let assign = |m: &Marker| {
            format!("{} = {}", self.quote(&m.column), m.value_sql(self.dialect(), is_sent))
        };
        let marks: Vec<_> = self.layout.markers.iter().map(assign).collect();
        format!(
            "UPDATE {} SET {} WHERE {condition};",
            self.sql().update_target(self),
            marks.join(", ")
        )
    }

    /// Returns whether every row was found.
    pub(super) async fn settle(
        &self,
        db: &Database,
        on_sent: OnSent,
        handles: &[Handle],
    ) -> Result<bool> {
        let column = self.handle_column()?;
        let is_unique = column.sequence.is_some() || self.table.is_unique(column);
        if !is_unique && self.count_unsent_among(db, handles).await? > handles.len() as u64 {
            return Err(Error::failed(format!(
                "several rows of \"{}\" share one \"{}\", so settling one would lose another",
                self.table.name, column.name
            ))
            .with_fix("`postroom init URL` adds a column that tells them apart"));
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

    pub(super) fn may_reuse_ids(&self) -> bool {
        self.sql().may_reuse_ids(&self.layout.id)
    }

    pub(super) async fn count_unsent_among(
        &self,
        db: &Database,
        handles: &[Handle],
    ) -> Result<u64> {
        self.count(db, &format!("{} AND {}", self.unsent_sql(), self.is_among(handles.iter())?))
            .await
    }
}
