//! Where a ledger is kept: in the route's store, else in the publication's comment, else in memory.

use async_trait::async_trait;
use serde_json::json;

use super::{Entry, Ledger, Postgres};
use crate::Result;
use crate::base::threads::lock;
use crate::capture::backend::LedgerHome;
use crate::capture::ledger::{HEADER, parse};
use crate::capture::postgres::Capture;
use crate::capture::postgres::comment::{self, FormerNote};
use crate::capture::postgres::survey::{Candidate, Survey};
use crate::sql::Database;
use crate::store::{Documents, Store};

#[derive(Clone)]
pub(in crate::capture) struct Home {
    db: Database,
    pub(super) capture: Capture,
    store: Option<Store>,
    /// The publication's comment as it was found, if this role can write it.
    comment: Option<String>,
}

impl Home {
    pub(in crate::capture) fn new(
        db: &Database,
        capture: &Capture,
        store: Option<&Store>,
        survey: &Survey,
    ) -> Self {
        let comment = survey.writable_comment().filter(|_| !capture.is_temporary());
        let (store, comment) = (store.cloned(), comment.map(str::to_owned));
        Self { db: db.clone(), capture: capture.clone(), store, comment }
    }

    /// Whether it outlasts the process.
    pub(in crate::capture) fn is_lasting(&self) -> bool {
        self.store.is_some() || self.comment.is_some()
    }

    /// The documents that a ledger in the store is made of.
    pub(in crate::capture) async fn documents(&self) -> Result<Documents> {
        match &self.store {
            Some(store) => store.documents(&self.capture.route.key, HEADER, false).await,
            None => Ok(Documents::new()),
        }
    }

    /// `None` if the route has never kept one.
    pub(in crate::capture) fn read(
        &self,
        documents: &Documents,
        survey: &Survey,
    ) -> Result<Option<Ledger>> {
        if let Some(ledger) = Ledger::from_documents(documents)? {
            return Ok(Some(ledger));
        }
        let capture = &self.capture;
        let remembered = lock(&capture.memory).ledger.clone();
        let Some(note) = self.comment.as_ref().and_then(|it| comment::note(it, &capture.slot))
        else {
            return Ok(remembered);
        };
        if let Some(former) = FormerNote::parse(note) {
            return Ok(Some(from_former(capture, survey, &former)));
        }
        // Memory has the snapshots' progress too, unless another relay has run since.
        let remembered = remembered.filter(|ledger| as_note(ledger) == note);
        remembered.map_or_else(|| parse(note), Ok).map(Some)
    }

    /// What [`Self::write`] takes to be there already.
    pub(in crate::capture) fn as_written(&self, documents: Documents) -> Documents {
        let note = self.comment.as_ref().and_then(|it| comment::note(it, &self.capture.slot));
        match note.filter(|_| self.store.is_none()) {
            Some(note) => [(HEADER.to_owned(), note.to_owned())].into(),
            None => documents,
        }
    }
}

#[async_trait]
impl LedgerHome<Postgres> for Home {
    fn store(&self) -> Option<&Store> {
        self.store.as_ref()
    }

    async fn write(&self, ledger: &Ledger, is_whole: bool, written: &mut Documents) -> Result<()> {
        let Some(store) = &self.store else {
            let note = as_note(ledger);
            if self.comment.is_some() && written.get(HEADER) != Some(&note) {
                comment::write_note(&self.db, &self.capture, Some(note.clone())).await?;
                written.insert(HEADER.to_owned(), note);
            }
            return Ok(());
        };
        let is_first = !written.contains_key(HEADER);
        ledger.write((store, &self.capture.route.key), is_whole, written).await?;
        let note = self.comment.as_ref().and_then(|it| comment::note(it, &self.capture.slot));
        if is_first && note.is_some() {
            comment::write_note(&self.db, &self.capture, None).await?;
        }
        Ok(())
    }

    fn remember(&self, ledger: Ledger) {
        lock(&self.capture.memory).ledger = Some(ledger);
    }
}

/// Every role can read a comment, and each write changes the catalog. So it has no rows' keys.
fn as_note(ledger: &Ledger) -> String {
    let mut ledger = ledger.clone();
    for snapshot in ledger.tables.values_mut().flat_map(|entry| &mut entry.snapshots) {
        (snapshot.progress, snapshot.problem) = Default::default();
    }
    json!(ledger).to_string()
}

/// Format 1 noted a token for each table that had had its snapshot.
fn from_former(capture: &Capture, survey: &Survey, note: &FormerNote) -> Ledger {
    let is_noted = |table: &Candidate| note.tokens.contains(&table.membership.unwrap_or(table.oid));
    let has_same_filters = capture.is_plain() || note.filters.as_ref() == Some(&capture.filters);
    let has_all_tables = survey.publication.as_ref().is_some_and(|found| found.has_all_tables);
    let is_followed = |table: &Candidate| {
        has_all_tables && has_same_filters && !capture.is_plain()
            || is_noted(table)
            || table.captured_ancestor.and_then(|oid| survey.owner_of(oid)).is_some_and(is_noted)
    };
    // With no filters, it stood for a snapshot that was pending.
    let filters = match capture.is_plain() {
        true => None,
        false => note.filters.clone().or(Some(capture.filters.clone())),
    };
    let mut ledger = Ledger::adopt(capture, survey, filters, is_followed);
    for table in survey.all.iter().filter(|it| is_noted(it) && survey.owner_of(it.oid).is_none()) {
        let facts = Some(super::Facts::of(table));
        ledger.tables.insert(table.ledger_name(), Entry { facts, ..Entry::default() });
    }
    ledger
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It must open in every later release.
    const STORED: &str = r#"{"epoch":"e","facts":{"columns":{"definitions":"a","versions":"b"},"filenode":7,"oid":7,"token":9},"snapshots":[{"extent":{"where":"id > 3"},"id":"1","progress":{"after":["5"],"key":["id"],"rows":2,"settled":{"position":26,"time_us":4}},"truncates":true}]}"#;

    #[test]
    fn the_stored_form_is_fixed() {
        let documents = [("ledger", r#"{"passed_over":[3]}"#), ("ledger/public.t", STORED)];
        let documents = documents.map(|(name, json)| (name.to_owned(), json.to_owned()));
        let ledger = Ledger::from_documents(&documents.into()).unwrap().unwrap();
        let (entry, (_, snapshot)) = (&ledger.tables["public.t"], ledger.pending().next().unwrap());
        assert_eq!((entry.oid(), entry.settled().unwrap().position), (Some(7), 26));
        assert!(snapshot.extent == super::super::Extent::Where("id > 3".to_owned()));
        assert!(snapshot.is_to_truncate() && ledger.header.notes.passed_over.contains(&3));
        assert!(as_note(&ledger).contains(r#""after":null"#));
    }
}
