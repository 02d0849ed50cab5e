//! Forgetting the events that a consumer processed long ago. A repeat of one then takes effect again.

use std::time::Duration;

use async_trait::async_trait;

use super::dialect::{self, Batch};
use super::layout::InboxLayout;
use crate::contract::{CLEANUP_BATCH_ROWS, Maintenance};
use crate::sql::Database;
use crate::{Error, Result};

pub(super) struct Purge {
    age: Duration,
    db: Database,
    table: String,
    /// Never true of an unprocessed row, whose time is NULL.
    is_expired: String,
}

impl Purge {
    pub(super) fn new(
        db: &Database,
        layout: &InboxLayout,
        consumer: &str,
        age: Duration,
    ) -> Result<Self> {
        let (table, syntax) = (&layout.table, db.syntax());
        let processed_at = table.columns.iter().find(|column| column.name == "processed_at");
        let processed_at =
            processed_at.and_then(|column| syntax.time_of(column)).ok_or_else(|| {
                let name = &table.name;
                Error::failed(format!(
                    "--inbox-retention can't tell how old the rows of \"{name}\" are"
                ))
                .with_fix("give it a column of times named `processed_at`, or leave out the flag")
            })?;
        let (cutoff, is_own) = (syntax.time_ago(age), layout.is_own_sql(db, consumer));
        let is_expired = format!("{processed_at} < {cutoff} AND {is_own}");
        Ok(Self { age, db: db.clone(), table: table.name.quoted(db.dialect()), is_expired })
    }

    /// `None` if nothing is left.
    async fn next_batch_sql(&self) -> Result<Option<String>> {
        let Self { db, table, is_expired, .. } = self;
        let batch = format!("FROM {table} WHERE {is_expired} LIMIT {CLEANUP_BATCH_ROWS}");
        let limit = match dialect::of(db.dialect()).batch {
            Batch::TupleId => {
                format!("AND ctid = ANY (ARRAY(SELECT ctid {batch} FOR UPDATE SKIP LOCKED))")
            }
            Batch::Limit => format!("ORDER BY processed_at LIMIT {CLEANUP_BATCH_ROWS}"),
            Batch::RowId => {
                let sql = format!("SELECT group_concat(n) FROM (SELECT _rowid_ AS n {batch})");
                let Some(numbers) = db.optional_value::<String>(sql).await? else {
                    return Ok(None);
                };
                format!("AND _rowid_ IN ({numbers})")
            }
        };
        Ok(Some(format!("DELETE FROM {table} WHERE {is_expired} {limit}")))
    }
}

#[async_trait]
impl Maintenance for Purge {
    fn name(&self) -> &'static str {
        "cleanup of the inbox"
    }

    fn retention(&self) -> Option<Duration> {
        Some(self.age)
    }

    async fn pass(&self, _: bool) -> Result<()> {
        let (db, mut deleted) = (&self.db, 0);
        while let Some(sql) = self.next_batch_sql().await? {
            match db.throttled(&sql, |sql| db.execute(sql)).await? {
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
}
