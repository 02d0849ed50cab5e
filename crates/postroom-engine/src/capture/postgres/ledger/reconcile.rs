//! Bringing the ledger up to date with a survey, which decides the snapshots that are needed.

use std::collections::{BTreeSet, HashSet};

use postroom_debezium::SnapshotMode;

use super::facts::{Facts, since_creation};
use super::{Entry, Extent, Ledger, MarkerSlots, Sighting, Snapshot};
use crate::capture::ledger::Difference;
use crate::capture::postgres::Capture;
use crate::capture::postgres::survey::{Candidate, Survey};

/// Whether the stream has all that a copy of the table needs.
pub(in crate::capture) fn is_followable(capture: &Capture, table: &Candidate) -> bool {
    let is_fit = table.unlogged().is_none() && table.layout.unlogged_identity.is_none();
    table.is_published && (is_fit || !capture.is_plain())
}

fn may_read(capture: &Capture, table: &Candidate) -> bool {
    capture.may_read(&table.schema, &table.name)
}

impl Ledger {
    /// For a slot that has no ledger yet, and has followed the tables that `is_followed` says.
    pub(in crate::capture) fn adopt(
        capture: &Capture,
        survey: &Survey,
        filters: Option<String>,
        is_followed: impl Fn(&Candidate) -> bool,
    ) -> Self {
        let mut ledger = Self::default();
        for table in by_age(survey).into_iter().filter(|it| it.is_published && is_followed(it)) {
            let entry = ledger.entry(&table.ledger_name(), capture.is_plain());
            entry.facts = Some(Facts::of(table));
        }
        let is_unknown =
            |table: &&Candidate| survey.owner_of(table.oid).is_none_or(|it| !is_followed(it));
        ledger.header.notes.passed_over =
            survey.all.iter().filter(is_unknown).map(|it| it.oid).collect();
        ledger.header.filters = filters;
        ledger
    }

    /// Keeps a table that is about to be published from passing for one that always was.
    pub(in crate::capture) fn note_unpublished(&mut self, survey: &Survey) {
        let members = survey.captured.iter().flat_map(Candidate::family);
        self.header
            .notes
            .passed_over
            .extend(members.filter(|it| !it.is_published).map(|it| it.oid));
    }

    /// Looks for what puts every table in doubt. `server` is its cluster and its timeline.
    pub(in crate::capture) fn compare_source(
        &mut self,
        capture: &Capture,
        survey: &Survey,
        server: Option<&str>,
    ) {
        let header = &mut self.header;
        let publication = survey.publication.as_ref().map(|it| (it.version, it.owner));
        // A change of its owner explains a new version.
        let was_altered = std::mem::replace(&mut header.notes.publication, publication)
            .zip(publication)
            .is_some_and(|(before, now)| before.0 != now.0 && before.1 == now.1);
        let unguarded = server.filter(|_| !survey.waits_for_standbys).map(str::to_owned);
        let was_promoted = std::mem::replace(&mut header.notes.unguarded_server, unguarded)
            .is_some_and(|before| Some(&*before) != server);
        header.may_lack_names |= was_promoted;
        let reason = match (was_altered, was_promoted && capture.keeps_copies_right()) {
            (true, _) => "the publication was altered",
            (_, true) => {
                "the database was promoted or restored, and may have lost changes that were sent"
            }
            _ => return,
        };
        for table in survey.captured.iter().filter(|table| may_read(capture, table)) {
            let entry = self.tables.get_mut(&table.ledger_name()).filter(|it| it.is_followed());
            entry.into_iter().for_each(|entry| entry.reset(reason));
        }
    }

    /// `is_first` says that the slot has followed no table so far.
    pub(in crate::capture) fn reconcile(
        &mut self,
        capture: &Capture,
        survey: &Survey,
        is_first: bool,
    ) {
        let known_oids = self.tables.values().filter_map(|entry| entry.facts.as_ref());
        let mut unsent = std::mem::take(&mut self.header.notes.passed_over);
        unsent.extend(known_oids.flat_map(Facts::oids));
        let has_same_filters = self.header.filters.as_ref() == Some(&capture.filters);
        let may_lack_names = self.header.may_lack_names && capture.keeps_copies_right();
        let round = Round { capture, survey, unsent, has_same_filters, may_lack_names, is_first };

        let (mut names, mut followed) = (HashSet::new(), HashSet::new());
        for table in by_age(survey) {
            // Debezium's first snapshot has even the tables that its stream won't.
            let is_followable = is_followable(capture, table);
            if !is_followable && (capture.is_plain() || !is_first) {
                continue;
            }
            let name = table.ledger_name();
            let is_known = self.tables.contains_key(&name);
            let entry = self.entry(&name, capture.is_plain());
            entry.is_blank |= !is_known;
            match entry.facts.take() {
                Some(before) => round.compare(entry, &before, table),
                None => round.join(entry, table, is_known),
            }
            (entry.facts, entry.notes.newcomer) = (is_followable.then(|| Facts::of(table)), None);
            followed.extend(table.family().filter(|_| is_followable).map(|it| it.oid));
            names.insert(name);
        }
        for (_, entry) in self.tables.iter_mut().filter(|(name, _)| !names.contains(*name)) {
            entry.facts = None;
            entry.clear_snapshots();
        }
        self.judge_sightings(survey, |sighting| survey.shows(sighting.xid));
        let others = survey.all.iter().map(|table| table.oid).filter(|oid| !followed.contains(oid));
        self.header.notes.passed_over = others.collect();
        self.header.filters = Some(capture.filters.clone());
        self.header.notes.inserts_publication =
            survey.inserts.as_ref().filter(|_| survey.reads_inserts).map(|it| it.oid);
    }

    /// For those that are older than the survey.
    pub(in crate::capture) fn judge_sightings(
        &mut self,
        survey: &Survey,
        is_older: impl Fn(&Sighting) -> bool,
    ) {
        for (name, entry) in &mut self.tables {
            for sighting in Vec::from_iter(entry.notes.sightings.extract_if(.., |it| is_older(it)))
            {
                let table = survey
                    .named(name)
                    .filter(|it| entry.oid() == Some(sighting.table) && it.oid == sighting.table);
                table
                    .and_then(|it| sighting.compare(it, survey))
                    .into_iter()
                    .for_each(|it| entry.repair(it));
            }
        }
    }

    /// `survey` is the one that the ledger was last reconciled with.
    pub(super) fn note_sighting(
        &mut self,
        capture: &Capture,
        survey: &Survey,
        name: &str,
        sighting: Sighting,
    ) {
        let is_kept_right = |entry: &&mut Entry| capture.keeps_copies_right() && !entry.is_partial;
        let Some(entry) = self.tables.get_mut(name).filter(is_kept_right) else { return };
        let table =
            survey.named(name).filter(|table| table.oid == sighting.table && entry.is_followed());
        match (table.map(|table| sighting.compare(table, survey)), survey.shows(sighting.xid)) {
            (Some(None), _) | (None, true) => {}
            (Some(Some(difference)), true) => entry.repair(difference),
            (_, false) => entry.notes.sightings.push(sighting),
        }
    }

    /// Adds the snapshots that the route's settings ask for at each start, and those that slots stand for.
    pub(in crate::capture) fn add_repeats(
        &mut self,
        capture: &Capture,
        survey: &Survey,
        markers: &MarkerSlots,
    ) {
        let may_repeat = !capture.has_repeated();
        let is_always = may_repeat && capture.snapshot_mode == SnapshotMode::Always;
        for table in &survey.captured {
            let Some(entry) = self.tables.get_mut(&table.ledger_name()) else { continue };
            let is_asked_for = is_always && may_read(capture, table)
                || may_repeat
                    && table.lineage.iter().any(|it| capture.tables_to_repeat.includes_name(it))
                || markers.include(table);
            // One that was interrupted goes on.
            if is_asked_for && entry.snapshots.iter().all(|it| it.extent != Extent::All) {
                entry.add(Snapshot::new("the route's settings ask for it", Extent::All));
            }
        }
    }

    /// For changes of the table with this oid that are sent under `name`.
    pub(super) fn note_sent(&mut self, capture: &Capture, name: &str, oid: u32) {
        let is_known = self.tables.contains_key(name);
        let entry = self.entry(name, capture.is_plain());
        entry.is_blank = false;
        match entry.oid() {
            None if !is_known => entry.notes.newcomer = Some(oid),
            None => entry.notes.newcomer = entry.notes.newcomer.filter(|first| *first == oid),
            Some(own) if own != oid && capture.is_plain() => {
                entry.reset("another table has had its name")
            }
            Some(_) => {}
        }
    }
}

/// Of two tables that would share a topic, the older keeps it.
fn by_age(survey: &Survey) -> Vec<&Candidate> {
    let mut tables = Vec::from_iter(&survey.captured);
    tables.sort_by_key(|table| table.oid);
    tables
}

struct Round<'a> {
    capture: &'a Capture,
    survey: &'a Survey,
    /// The tables whose rows were passed over, or were sent under whichever name they had.
    unsent: BTreeSet<u32>,
    has_same_filters: bool,
    may_lack_names: bool,
    is_first: bool,
}

impl Round<'_> {
    /// Whether the stream has, or has had, every row of a table that is new to the ledger.
    fn is_streamed_whole(&self, table: &Candidate) -> bool {
        let is_new = |it: &Candidate| !self.unsent.contains(&it.oid);
        let has_own_rows = |part: &Candidate| part.made_as_partition_by.is_some();
        !self.is_first
            && table.is_whole
            && table.family().all(is_new)
            && table.parts.iter().all(has_own_rows)
    }

    /// `is_known` says that something may have been sent under its name.
    fn join(&self, entry: &mut Entry, table: &Candidate, is_known: bool) {
        let capture = self.capture;
        let has_other_rows =
            is_known && entry.notes.newcomer != Some(table.oid) || self.may_lack_names;
        let was_streamed = !self.is_first && table.is_whole && !self.unsent.contains(&table.oid);
        if was_streamed && capture.keeps_copies_right() {
            since_creation(table, self.survey).into_iter().for_each(|it| entry.repair(it));
        }
        // A connector's consumers get what Debezium would give them, which is the changes.
        if self.is_streamed_whole(table) && !(has_other_rows && capture.is_plain()) {
            return;
        }
        // Debezium's own publication would have streamed a new table's first rows, with no snapshot.
        let is_arranged_here = capture.is_plain()
            || capture.publication_mode.is_none()
                && self.survey.publication.as_ref().is_some_and(|found| found.is_own());
        let has_missed_changes = self.has_same_filters && (is_known || is_arranged_here);
        if capture.snapshot_mode == SnapshotMode::NoData && !has_missed_changes
            || !may_read(capture, table)
        {
            entry.is_partial = true;
        } else if has_other_rows {
            entry.reset(match is_known {
                true => "its changes were not followed for a while",
                false => "the database may have lost an earlier table of this name",
            });
        } else {
            entry.add(Snapshot::new("it is new to the route", Extent::All));
        }
    }

    fn compare(&self, entry: &mut Entry, before: &Facts, table: &Candidate) {
        let capture = self.capture;
        if !may_read(capture, table) {
            return;
        }
        let is_kept_right = capture.keeps_copies_right() && !entry.is_partial;
        match before.compare(table, !capture.is_plain()) {
            Some(Difference::Gap(_)) if !capture.is_plain() && self.is_streamed_whole(table) => {}
            Some(Difference::Gap(reason)) => return entry.reset(reason),
            Some(difference) if is_kept_right => return entry.repair(difference),
            _ => {}
        }
        let is_new = |part: &&Candidate| before.oid == table.oid && !before.has_part(part.oid);
        for part in table.parts.iter().filter(is_new) {
            let is_whole = part.is_whole && !self.unsent.contains(&part.oid);
            let extent = match part.made_as_partition_by.filter(|_| is_whole) {
                Some(_) if !is_kept_right || table.layout.key.is_empty() => continue,
                None if !is_kept_right && !table.is_published_by_parts => continue,
                _ if table.layout.key.is_empty() => Extent::All,
                // The transaction that made it may have filled it before attaching it.
                writer => Extent::Partition(part.oid, writer),
            };
            entry.add(Snapshot::new(format!("partition \"{part}\" has joined it"), extent));
        }
    }
}
