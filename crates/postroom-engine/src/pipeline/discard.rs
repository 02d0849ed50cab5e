//! A parked store that keeps nothing.

use async_trait::async_trait;
use postroom_model::Record;

use super::{OrderKey, ParkedId, ParkedStore, Parking};
use crate::Result;

/// Calls its function with each rejected record and the reason, and forgets it.
pub(crate) struct Discard(pub(crate) fn(&Record, &str));

#[async_trait]
impl ParkedStore for Discard {
    async fn blocked_keys(&self) -> Result<Vec<OrderKey>> {
        Ok(Vec::new())
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        for Parking { record, reason, .. } in records {
            self.0(&record, &reason.unwrap_or_default());
        }
        Ok(())
    }

    async fn free_records(&self) -> Result<Vec<(ParkedId, Record)>> {
        Ok(Vec::new())
    }

    async fn remove(&self, _: Vec<ParkedId>, _: Vec<OrderKey>) -> Result<Vec<OrderKey>> {
        Ok(Vec::new())
    }
}
