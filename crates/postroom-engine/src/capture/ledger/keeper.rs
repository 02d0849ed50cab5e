//! A session's ledger, shared by its reader's thread and the route.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use postroom_model::Relation;

use super::{Entry, Home, Ledger, Sighting, is_followable};
use crate::Result;
use crate::base::threads::lock;
use crate::capture::Capture;
use crate::capture::survey::Survey;
use crate::log::chunks::{Mark, Pace};
use crate::store::Documents;

pub(in crate::capture) struct Keeper {
    capture: Capture,
    pub(in crate::capture) home: Home,
    state: Mutex<State>,
    /// Counts the edits.
    version: AtomicU64,
    /// With the version that it is of.
    written: tokio::sync::Mutex<(Documents, u64)>,
    pub(in crate::capture) pace: Mutex<Pace>,
}

struct State {
    ledger: Ledger,
    survey: Arc<Survey>,
    /// The entries that may differ from the stored ones. `None` stands for all.
    edited: Option<BTreeSet<String>>,
}

impl Keeper {
    /// `written` is what its home holds.
    pub(in crate::capture) fn new(
        capture: &Capture,
        (home, written): (Home, Documents),
        ledger: Ledger,
        survey: Arc<Survey>,
    ) -> Self {
        Self {
            capture: capture.clone(),
            home,
            state: Mutex::new(State { ledger, survey, edited: None }),
            version: 1.into(),
            written: (written, 0).into(),
            pace: Mutex::new(Pace::new()),
        }
    }

    pub(in crate::capture) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(in crate::capture) fn survey(&self) -> Arc<Survey> {
        lock(&self.state).survey.clone()
    }

    /// The survey is the one that the ledger was last reconciled with.
    pub(in crate::capture) fn look<T>(&self, look: impl FnOnce(&Ledger, &Survey) -> T) -> T {
        let state = lock(&self.state);
        look(&state.ledger, &state.survey)
    }

    pub(in crate::capture) fn edit<T>(&self, edit: impl FnOnce(&mut Ledger) -> T) -> T {
        let state = &mut *lock(&self.state);
        self.version.fetch_add(1, SeqCst);
        state.edited = None;
        edit(&mut state.ledger)
    }

    /// For an edit of the header, and of no entry but the one of this name.
    fn edit_around<T>(&self, name: &str, edit: impl FnOnce(&mut Ledger, &Survey) -> T) -> T {
        let state = &mut *lock(&self.state);
        self.version.fetch_add(1, SeqCst);
        state.edited.iter_mut().for_each(|names| _ = names.insert(name.to_owned()));
        edit(&mut state.ledger, &state.survey)
    }

    pub(in crate::capture) fn edit_entry(&self, name: &str, edit: impl FnOnce(&mut Entry)) {
        self.edit_around(name, |ledger, _| ledger.tables.get_mut(name).map(edit));
    }

    /// For a relation that has changes in the stream, with the name and the oid of the table that they are
    /// sent under. Returns whether that has a topic of its own.
    pub(in crate::capture) fn note_changes(
        &self,
        relation: &Relation,
        sent_as: Option<(&str, u32)>,
    ) -> bool {
        // decoderbufs gives no oids.
        if relation.replica_identity.is_none() {
            return false;
        }
        let survey = self.survey();
        let surveyed = survey.captured.iter().find(|table| table.oid == relation.oid);
        let own_name =
            surveyed.filter(|it| is_followable(&self.capture, it)).map(|it| it.ledger_name());
        if let Some(name) = own_name.filter(|own| sent_as.is_none_or(|(name, _)| name != own)) {
            self.edit_entry(&name, |entry| {
                entry.reset("some of its changes came under another name")
            });
        }
        let Some((name, oid)) = sent_as else {
            self.edit_around("", |ledger, _| ledger.header.passed_over.insert(relation.oid));
            return false;
        };
        self.edit_around(name, |ledger, _| {
            ledger.note_sent(&self.capture, name, oid);
            ledger.tables.get(name).is_some_and(|entry| entry.is_set_apart)
        })
    }

    pub(in crate::capture) fn note_sighting(&self, name: &str, sighting: Sighting) {
        self.edit_around(name, |ledger, survey| {
            ledger.note_sighting(&self.capture, survey, name, sighting)
        });
    }

    /// For a survey that agrees with the plan's.
    pub(in crate::capture) fn reconcile(&self, survey: Survey) {
        let state = &mut *lock(&self.state);
        let (before, passed_over) = (state.ledger.clone(), state.ledger.header.passed_over.clone());
        state.ledger.reconcile(&self.capture, &survey, false);
        // The stream may have passed over a table that is newer than the survey.
        let newest = survey.all.iter().map(|table| table.oid).max().unwrap_or(0);
        state.ledger.header.passed_over.extend(passed_over.into_iter().filter(|oid| *oid > newest));
        state.survey = survey.into();
        if state.ledger != before {
            self.version.fetch_add(1, SeqCst);
            state.edited = None;
        }
    }

    pub(in crate::capture) fn note_settled(&self, marks: &[Mark]) {
        for mark in marks {
            self.edit_entry(&mark.table, |entry| entry.note(mark));
            lock(&self.pace).note_settled(Instant::now());
        }
    }

    /// Returns once every edit so far is stored.
    pub(in crate::capture) async fn save(&self) -> Result<()> {
        let (documents, saved_version) = &mut *self.written.lock().await;
        if *saved_version == self.version() {
            return Ok(());
        }
        let (version, ledger, is_whole) = {
            let State { ledger, edited, .. } = &*lock(&self.state);
            let edited = edited.as_ref().filter(|_| self.home.store().is_some());
            let entry = |name: &String| Some((name.clone(), ledger.tables.get(name)?.clone()));
            let tables = edited.map(|names| names.iter().filter_map(entry).collect());
            let is_whole = tables.is_none();
            let tables = tables.unwrap_or_else(|| ledger.tables.clone());
            (self.version(), Ledger { header: ledger.header.clone(), tables }, is_whole)
        };
        self.home.write(&ledger, is_whole, documents).await?;
        *saved_version = version;
        if self.home.store().is_none() {
            lock(&self.capture.memory).ledger = Some(ledger);
        }
        let state = &mut *lock(&self.state);
        if self.version() == version {
            state.edited = Some(BTreeSet::new());
        }
        Ok(())
    }
}
