//! Marking or deleting any number of rows without sending them.
//!
//! One statement would lock them all until its end, and on SQLite the whole database. So one query
//! lists them, which fixes the rows that are meant, and then they are settled in batches.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::ops::ControlFlow;
use std::time::Duration;

use tempfile::SpooledTempFile;
use tokio::time::{Instant, sleep};

use super::{Handle, Outbox};
use crate::contract::CLEANUP_BATCH_ROWS;
use crate::spec::OnSent;
use crate::sql::{Database, Fields};
use crate::{Error, Result};

/// A longer list goes to a temporary file.
const LIST_MEMORY_BYTES: usize = 8 << 20;
/// Beginning again would list later rows too, so a locked row is waited for.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY_DELAY: Duration = Duration::from_millis(250);

impl Outbox {
    /// Settles the rows that meet `condition` now.
    pub(super) async fn pass_over(
        &self,
        db: &Database,
        how: OnSent,
        condition: &str,
    ) -> Result<()> {
        let Some(handle) = &self.layout.handle else {
            return db
                .without_time_limit()
                .execute(self.settle_sql(how, condition))
                .await
                .map(drop);
        };
        let mut lines =
            BufReader::new(self.list(db, &self.handle_sql(handle), condition).await?).lines();
        loop {
            let read = |line: io::Result<String>| Ok(serde_json::from_str(&line?)?);
            let batch: io::Result<Vec<Option<Handle>>> =
                lines.by_ref().take(CLEANUP_BATCH_ROWS).map(read).collect();
            let batch = batch.map_err(no_room)?;
            let mut listed = Vec::new();
            if batch.iter().any(Option::is_some) {
                listed.push(self.is_among(batch.iter().flatten())?);
            }
            if batch.contains(&None) {
                listed.push(format!("{} IS NULL", self.quote(handle)));
            }
            if listed.is_empty() {
                return Ok(());
            }
            let rows = format!("({}) AND {condition}", listed.join(" OR "));
            execute_patiently(db, &self.settle_sql(how, &rows)).await?;
        }
    }

    /// A line of JSON for each row.
    async fn list(&self, db: &Database, handle: &str, condition: &str) -> Result<SpooledTempFile> {
        let (mut list, mut written) =
            (BufWriter::new(SpooledTempFile::new(LIST_MEMORY_BYTES)), Ok(()));
        let mut note = |row: Fields| {
            let values = row.into_values();
            let handle = values.first().and_then(|handle| handle.as_str());
            written = writeln!(list, "{}", serde_json::json!(handle));
            if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        let sql = format!("SELECT {handle} FROM {} WHERE {condition}", self.quoted_name());
        db.without_time_limit().scan(db.reading_bytes(&sql), &mut note).await?;
        let mut list = written.and_then(|()| Ok(list.into_inner()?)).map_err(no_room)?;
        list.rewind().map(|()| list).map_err(no_room)
    }
}

async fn execute_patiently(db: &Database, sql: &str) -> Result<()> {
    let began = Instant::now();
    loop {
        match db.throttled(sql, |sql| db.execute(sql)).await {
            Err(error) if error.is_outage() && began.elapsed() < PATIENCE => {
                sleep(RETRY_DELAY).await
            }
            result => return result.map(drop),
        }
    }
}

fn no_room(error: io::Error) -> Error {
    Error::failed(format!("cannot keep a list of rows in a temporary file: {error}"))
        .with_fix("point TMPDIR at a folder that can be written to")
}
