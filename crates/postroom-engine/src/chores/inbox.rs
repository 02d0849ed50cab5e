//! Forgetting the events that a consumer processed long ago. A repeat of one then takes effect again.

use std::time::Duration;

use postroom::{Dialect, TableName};

use super::{BATCH_ROWS, cannot_tell_age, gently};
use crate::Result;
use crate::db::{Database, time};
use crate::outbox::catalog;

pub(super) struct Purge {
    pub(super) age: Duration,
    db: Database,
    table: String,
    /// Never true of an unprocessed row, whose time is NULL.
    is_expired: String,
}

impl Purge {
    pub(super) async fn new(
        db: &Database,
        name: &TableName,
        consumer: &str,
        age: Duration,
    ) -> Result<Self> {
        let (dialect, table) = (db.dialect(), catalog::describe(db, name).await?);
        let column = |name| table.as_ref()?.columns.iter().find(|column| column.name == name);
        let processed_at = column("processed_at").and_then(|c| time::of_column(dialect, c));
        let processed_at = processed_at.ok_or_else(|| {
            let help = "give it a column of times named `processed_at`, or leave out the flag";
            cannot_tell_age(name, "--inbox-retention", help)
        })?;
        let mut is_expired = format!("{processed_at} < {}", time::ago(dialect, age));
        if column("consumer").is_some() {
            is_expired += &format!(" AND consumer = {}", db.literal(consumer));
        }
        Ok(Self { age, db: db.clone(), table: name.quoted(dialect), is_expired })
    }

    pub(super) async fn pass(&self) -> Result<()> {
        let (db, mut deleted) = (&self.db, 0);
        while let Some(sql) = self.next_batch_sql().await? {
            match gently(db, &sql, |sql| db.execute(sql)).await? {
                0 => break,
                count => deleted += count,
            }
        }
        if deleted > 0 {
            let age = humantime::format_duration(self.age);
            tracing::info!("deleted {deleted} inbox rows that were processed over {age} ago");
        }
        Ok(())
    }

    /// `None` if nothing is left.
    async fn next_batch_sql(&self) -> Result<Option<String>> {
        let Self { db, table, is_expired, .. } = self;
        let batch = format!("FROM {table} WHERE {is_expired} LIMIT {BATCH_ROWS}");
        let rows = match db.dialect() {
            Dialect::Postgres => {
                format!("ctid = ANY (ARRAY(SELECT ctid {batch} FOR UPDATE SKIP LOCKED))")
            }
            Dialect::MySql => {
                // Left to itself it might scan, and so wait for every claim that is under way.
                let order = format!("ORDER BY processed_at LIMIT {BATCH_ROWS}");
                return Ok(Some(format!("DELETE FROM {table} WHERE {is_expired} {order}")));
            }
            // The search is done first, so that it doesn't hold the one write lock.
            _ => {
                let sql = format!("SELECT group_concat(n) FROM (SELECT _rowid_ AS n {batch})");
                let found = db.query_one(sql).await?;
                let Some(numbers) = found.optional_text(0) else { return Ok(None) };
                format!("_rowid_ IN ({numbers})")
            }
        };
        Ok(Some(format!("DELETE FROM {table} WHERE {rows} AND {is_expired}")))
    }
}
