//! What `postroom snapshot` asks PostgreSQL.

use async_trait::async_trait;

use super::source_sql;
use super::table::NO_POLICIES;
use crate::Result;
use crate::capture::CaptureSpec;
use crate::capture::postgres::ledger::{Home, Ledger, Postgres};
use crate::capture::postgres::survey::Survey;
use crate::capture::postgres::{Capture, fitness};
use crate::capture::snapshot::{TakesRequests, require_key};

#[async_trait]
impl TakesRequests for Capture {
    type Backend = Postgres;

    fn spec(&self) -> &CaptureSpec {
        self
    }

    async fn ledger_without_store(&self) -> Result<Option<Ledger>> {
        let db = self.db.get().await?;
        let survey = Survey::take(&db, self, true).await?;
        Home::new(&db, self, None, &survey).read(&Default::default(), &survey)
    }

    async fn require_readable(&self, tables: &[String], condition: Option<&str>) -> Result<()> {
        let db = self.db.get().await?;
        let survey = Survey::take(&db, self, true).await?;
        for table in tables.iter().filter_map(|name| survey.named(name)) {
            fitness::unreadable(table).map_or(Ok(()), Err)?;
            let Some(condition) = condition else { continue };
            require_key(table)?;
            let trial = format!(
                "SET LOCAL transaction_read_only = on; {NO_POLICIES}; SELECT FROM {} WHERE ({condition}) LIMIT 0",
                source_sql(table)
            );
            db.execute(trial)
                .await
                .map_err(|it| it.context(format_args!("--where doesn't fit \"{table}\"")))?;
        }
        Ok(())
    }
}
