//! A session's ledger, shared by its reader's thread and the route.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::{Entry, Ledger};
use crate::Result;
use crate::base::threads::lock;
use crate::capture::backend::{Backend, LedgerHome};
use crate::log::chunks::{Mark, Pace};
use crate::store::Documents;

pub(in crate::capture) struct Keeper<B: Backend> {
    pub(in crate::capture) home: B::Home,
    state: Mutex<State<B>>,
    /// Counts the edits.
    version: AtomicU64,
    /// With the version that it is of.
    written: tokio::sync::Mutex<(Documents, u64)>,
    pub(in crate::capture) pace: Mutex<Pace>,
}

struct State<B: Backend> {
    ledger: Ledger<B>,
    survey: Arc<B::Survey>,
    /// The entries that may differ from the stored ones. `None` stands for all.
    edited: Option<BTreeSet<String>>,
}

impl<B: Backend> Keeper<B> {
    /// `written` is what its home holds.
    pub(in crate::capture) fn new(
        (home, written): (B::Home, Documents),
        ledger: Ledger<B>,
        survey: Arc<B::Survey>,
    ) -> Self {
        Self {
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

    pub(in crate::capture) fn survey(&self) -> Arc<B::Survey> {
        lock(&self.state).survey.clone()
    }

    /// The survey is the one that the ledger was last reconciled with.
    pub(in crate::capture) fn look<T>(&self, look: impl FnOnce(&Ledger<B>, &B::Survey) -> T) -> T {
        let state = lock(&self.state);
        look(&state.ledger, &state.survey)
    }

    pub(in crate::capture) fn edit<T>(&self, edit: impl FnOnce(&mut Ledger<B>) -> T) -> T {
        let state = &mut *lock(&self.state);
        self.version.fetch_add(1, SeqCst);
        state.edited = None;
        edit(&mut state.ledger)
    }

    /// For an edit of the header, and of no entry but the one of this name.
    pub(in crate::capture) fn edit_around<T>(
        &self,
        name: &str,
        edit: impl FnOnce(&mut Ledger<B>, &B::Survey) -> T,
    ) -> T {
        let state = &mut *lock(&self.state);
        self.version.fetch_add(1, SeqCst);
        state.edited.iter_mut().for_each(|names| _ = names.insert(name.to_owned()));
        edit(&mut state.ledger, &state.survey)
    }

    pub(in crate::capture) fn edit_entry(&self, name: &str, edit: impl FnOnce(&mut Entry<B>)) {
        self.edit_around(name, |ledger, _| ledger.tables.get_mut(name).map(edit));
    }

    /// Brings the ledger up to date with a survey, which takes the place of the last.
    pub(in crate::capture) fn resurvey(
        &self,
        survey: B::Survey,
        reconcile: impl FnOnce(&mut Ledger<B>, &B::Survey),
    ) {
        let state = &mut *lock(&self.state);
        let before = state.ledger.clone();
        reconcile(&mut state.ledger, &survey);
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
            self.home.remember(ledger);
        }
        let state = &mut *lock(&self.state);
        if self.version() == version {
            state.edited = Some(BTreeSet::new());
        }
        Ok(())
    }
}
