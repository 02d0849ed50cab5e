//! The table as the pipeline's store.

use std::sync::Arc;

use async_trait::async_trait;
use postroom_model::Record;

use super::{ParkedTable, fingerprint_in};
use crate::Result;
use crate::pipeline::{
    Attempted, Fetched, Fingerprint, MAX_UNSETTLED_RECORDS, ParkedStore, Parking, RowChanges,
    RowRef, Survey, Wanted,
};

#[async_trait]
impl ParkedStore for ParkedTable {
    async fn survey(&self) -> Result<Survey> {
        let survey = self.survey_chains().await?;
        if let Some(rows) = self.rows.as_ref().filter(|rows| rows.may_be_linked())
            && survey.heads.is_empty()
            && self.is_empty().await?
        {
            rows.note_none_linked();
        }
        Ok(survey)
    }

    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        let sql = format!(
            "SELECT record_hash {} AND record_hash IS NOT NULL ORDER BY n DESC LIMIT {MAX_UNSETTLED_RECORDS}",
            self.own_sql()
        );
        let hashes: Vec<String> = self.db.values(sql).await?;
        Ok(hashes.iter().filter_map(|hash| fingerprint_in(hash)).collect())
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        self.store(&records).await
    }

    async fn fetch(&self, wanted: Vec<Wanted>) -> Result<Vec<Fetched>> {
        self.fetch_chunks(&wanted).await
    }

    async fn note_attempts(&self, attempts: Vec<Attempted>) -> Result<Vec<bool>> {
        self.store_attempts(attempts).await
    }

    async fn check_rows(&self, records: Vec<(RowRef, Arc<Record>)>) -> Result<RowChanges> {
        match &self.rows {
            Some(source) => self.compare_rows(&**source, records).await,
            None => Ok(RowChanges::default()),
        }
    }

    fn note_given_up(&self, count: usize) {
        self.rows.iter().for_each(|source| source.note_given_up(count));
    }
}
