//! What the shared parts of a capture need of a kind of database.

use std::fmt::Display;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::ledger::Ledger;
use super::selection::name_of;
use crate::Result;
use crate::store::{Documents, Store};

/// A part of a ledger.
pub(super) trait Stored:
    Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static> Stored
    for T
{
}

pub(super) trait Backend: Clone + Default + PartialEq + Send + Sync + 'static {
    /// What was true of a table when it was last known to be followed whole.
    type Facts: Stored;
    /// What else the ledger holds of each table, and of the source.
    type TableNotes: Stored;
    type SourceNotes: Stored;
    /// Which tables are captured at one moment.
    type Survey: Send + Sync;
    type Table: CapturedTable;
    type Home: LedgerHome<Self>;

    fn captured(survey: &Self::Survey) -> &[Self::Table];

    /// Whether the next survey may call for a snapshot of this table.
    fn awaits_survey(_notes: &Self::TableNotes) -> bool {
        false
    }
}

/// One table of a survey. It displays as `SCHEMA.NAME`.
pub(super) trait CapturedTable: Clone + Display + Send {
    fn schema(&self) -> &str;

    fn name(&self) -> &str;

    /// The columns that tell its rows apart, if any do.
    fn key(&self) -> &[String];

    fn can_be_read_in_chunks(&self) -> bool {
        !self.key().is_empty()
    }

    /// It tells it from the other tables.
    fn number(&self) -> u32;

    fn estimate(&self) -> Option<u64> {
        None
    }

    fn ledger_name(&self) -> String {
        name_of(self.schema(), self.name())
    }
}

/// Where a ledger is kept.
#[async_trait]
pub(super) trait LedgerHome<B: Backend>: Send + Sync {
    fn store(&self) -> Option<&Store>;

    /// As [`Ledger::write`].
    async fn write(
        &self,
        ledger: &Ledger<B>,
        is_whole: bool,
        written: &mut Documents,
    ) -> Result<()>;

    /// With no store, it is given the whole ledger after each write, for the run's next session.
    fn remember(&self, _ledger: Ledger<B>) {}
}
