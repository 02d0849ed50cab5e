//! `postroom snapshot`: a capture's snapshots, whether or not a relay is running it.

use postroom::TableName;

use super::Admin;
use crate::contract::{SnapshotReport, Snapshots};
use crate::route::FoundState;
use crate::spec::{keys, tables};
use crate::{Error, Result};

impl Admin {
    async fn snapshots_of(
        &self,
        names: &[String],
    ) -> Result<(&dyn Snapshots, FoundState, Vec<TableName>)> {
        let snapshots = self.route.origin.snapshots().ok_or_else(|| {
            Error::config("only a capture has snapshots")
                .with_fix("to send an outbox's events again, use `postroom replay`")
        })?;
        let names = names.iter().map(|list| tables(list)).collect::<Result<Vec<_>>>()?.concat();
        Ok((snapshots, self.state().await?, names))
    }

    /// Of these tables or, with none, of all. The route's `where` picks their rows. Returns the tables.
    pub async fn start_snapshots(&self, names: &[String]) -> Result<Vec<String>> {
        let (snapshots, state, names) = self.snapshots_of(names).await?;
        let condition = self.route.settings.get(keys::WHERE).map(String::as_str);
        snapshots.start(state.outlook(), &names, condition).await
    }

    pub async fn cancel_snapshots(&self, names: &[String]) -> Result<Vec<SnapshotReport>> {
        let (snapshots, state, names) = self.snapshots_of(names).await?;
        snapshots.cancel(state.outlook(), &names).await
    }

    pub async fn snapshots(&self, names: &[String]) -> Result<Vec<SnapshotReport>> {
        let (snapshots, state, names) = self.snapshots_of(names).await?;
        snapshots.list(state.outlook(), &names).await
    }
}
