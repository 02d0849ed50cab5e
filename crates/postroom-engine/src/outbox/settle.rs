//! Marking or deleting the rows that were sent, those and no others.

use std::time::Duration;

use tokio::time::Instant;

use super::reading::OpenOutbox;
use super::{Marker, Outbox, identity};
use crate::base::retry::Backoff;
use crate::pipeline::RowRef;
use crate::spec::OnSent;
use crate::sql::{Database, Fields};
use crate::{Error, Result};

/// Giving up means sending the rows again, so a locked row is waited for. A lost database is for
/// the watchdog to notice.
const PATIENCE: Duration = Duration::from_secs(60);

/// Bounds how long a statement holds its locks, which on SQLite are the whole database's.
pub(super) const MAX_ROWS_PER_SETTLEMENT: usize = 4000;

/// A trigger can undo a mark and leave the count as it was. A row that stays unsent is read again,
/// and is then among the first.
const ROWS_CHECKED: usize = 32;

pub(super) fn unsettled() -> Error {
    Error::failed("rows that were sent could not be marked or deleted")
        .with_fix("check the table's triggers, rules and row-level security policies")
}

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
            let value = match m.is_time() && is_sent {
                true => self.sent_time_value_sql(&m.column),
                false => m.value_sql(self.dialect(), is_sent),
            };
            format!("{} = {value}", self.quote(&m.column))
        };
        let marks: Vec<_> = self.layout.markers.iter().map(assign).collect();
        format!(
            "UPDATE {} SET {} WHERE {condition};",
            self.sql().update_target(self),
            marks.join(", ")
        )
    }

    pub(super) fn may_reuse_ids(&self) -> bool {
        self.sql().may_reuse_ids(&self.layout.id)
    }

    async fn require_distinct_handles(&self, db: &Database, rows: &[&RowRef]) -> Result<()> {
        let column = self.handle_column()?;
        if column.sequence.is_some() || self.table.is_unique(column) {
            return Ok(());
        }
        let among = self.is_among(rows.iter().map(|row| &row.0))?;
        if self.count(db, &format!("{} AND {among}", self.unsent_sql())).await? <= rows.len() as u64
        {
            return Ok(());
        }
        Err(Error::failed(format!(
            "several rows of \"{}\" share one \"{}\", so settling one would lose another",
            self.table.name, column.name
        ))
        .with_fix("`postroom init URL` adds a column that tells them apart"))
    }
}

impl OpenOutbox {
    /// Marks or deletes those of the rows that are still there, unless their events are parked.
    /// Returns whether all were there to be settled.
    pub(super) async fn settle(&self, rows: &[RowRef]) -> Result<bool> {
        let Self { db, outbox, started, .. } = self;
        db.expect_work();
        let sent = self.rows.unless_just_parked(rows);
        let known: Vec<_> =
            sent.iter().copied().filter(|row| identity::witness(row).is_some()).collect();
        let (wanted, at_once) = (sent.len(), self.try_to_settle(&known).await?);
        if at_once >= wanted {
            return Ok(true);
        }
        let is_unsettled = format!(
            "({}) IS TRUE{}",
            outbox.unsent_sql(),
            self.rows.and_is_not_parked_sql().await?
        );
        let found = outbox.locate(db, sent, &is_unsettled, started).await?;
        let found: Vec<_> = found.iter().map(|(_, now)| now).collect();
        // The application may have deleted a row. One that is still unsent would go round for ever.
        let later = self.try_to_settle(&found).await?;
        if later < found.len()
            && outbox
                .has_rows(db, &format!("{} AND {is_unsettled}", outbox.is_one_of(found)?))
                .await?
        {
            return Err(unsettled());
        }
        Ok(at_once + later >= wanted)
    }

    /// Returns how many of them seem to be settled.
    async fn try_to_settle(&self, rows: &[&RowRef]) -> Result<usize> {
        let Self { db, outbox, on_sent, .. } = self;
        if rows.is_empty() {
            return Ok(0);
        }
        outbox.require_distinct_handles(db, rows).await?;
        let handles = Vec::from_iter(rows.iter().map(|row| &row.0));
        let all = outbox.is_one_of(rows.iter().copied())?
            + &self.rows.and_is_not_parked_among_sql(&handles).await?;
        let sql = format!(
            "{}{} SELECT 1 FROM {} WHERE {} AND {} LIMIT 1",
            outbox.sql().before_settling(outbox, &outbox.is_among(rows.iter().map(|row| &row.0))?),
            outbox.settle_sql(*on_sent, &all),
            outbox.quoted_name(),
            outbox.is_among(rows.iter().take(ROWS_CHECKED).map(|row| &row.0))?,
            format_args!("({}) IS TRUE", outbox.unsent_sql()),
        );
        let (began, mut backoff) =
            (Instant::now(), Backoff::new(Duration::from_millis(20), Duration::from_secs(2)));
        loop {
            let mut is_any_left = false;
            let mut note = |row: Fields| {
                is_any_left |= row.width() == 1;
                std::ops::ControlFlow::Continue(())
            };
            match db.scan(sql.clone(), &mut note).await {
                Ok(_) if is_any_left => return Ok(0),
                Ok(settled) => return Ok(rows.len().min(settled as usize)),
                Err(error) if error.is_outage() && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                Err(error) => return Err(error.context("cannot settle sent rows")),
            }
        }
    }
}
