//! A parked store that keeps nothing.

use async_trait::async_trait;
use postroom_model::Record;

use super::{Attempted, Fetched, ParkedStore, Parking, Survey, Wanted};
use crate::Result;

/// Calls its function with each rejected record and the reason, and forgets it.
pub(crate) struct Discard(pub(crate) fn(&Record, &str));

#[async_trait]
impl ParkedStore for Discard {
    fn keeps_records(&self) -> bool {
        false
    }

    async fn survey(&self) -> Result<Survey> {
        Ok(Survey::default())
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        for Parking { record, cause, .. } in records {
            self.0(&record, cause.reason().unwrap_or_default());
        }
        Ok(())
    }

    async fn fetch(&self, wanted: Vec<Wanted>) -> Result<Vec<Fetched>> {
        Ok(wanted.iter().map(|_| Fetched::default()).collect())
    }

    async fn note_attempts(&self, attempts: Vec<Attempted>) -> Result<Vec<bool>> {
        Ok(vec![false; attempts.len()])
    }
}
