//! Bringing the ledger up to date with the binlog, which decides the snapshots that are needed.
//!
//! # Why a consumer's copy ends up right
//!
//! Every statement that changes rows with no row events is in the stream, and is judged before the position
//! moves past it. What it says of itself counts, such as a swap or a dropped partition, and so does any
//! difference that it leaves in a definition. One that is read again costs a second snapshot at most.
//!
//! The server may also lose transactions that were sent, in a failover. Those before the stored position
//! make a gap. Of those after it, only the run that sent them knows. So a run that has ended without
//! storing its position puts every table in doubt, if another server has taken over since.

use std::collections::HashSet;

use postroom_binlog::Position;
use postroom_debezium::SnapshotMode;
use postroom_model::mysql::{ColumnDefault, ColumnDefinition, TableDefinition};
use postroom_mysql_ddl::{Change, TableEvent, TableName};

use super::Capture;
use super::ledger::{Entry, Facts, Ledger};
use super::survey::{Captured, Survey};
use crate::capture::backend::CapturedTable;
use crate::capture::ledger::{Difference, Extent, Snapshot};
use crate::capture::selection::name_of;

const NEW: &str = "it is new to the route";

impl Ledger {
    /// At a session's start. `is_first` says that the route has followed no table so far.
    pub(super) fn reconcile(&mut self, capture: &Capture, survey: &Survey, is_first: bool) {
        let has_other_filters = self.header.filters.as_ref() != Some(&capture.filters);
        for table in &survey.captured {
            let is_known = self.tables.contains_key(&table.ledger_name());
            self.follow(capture, table, is_first || has_other_filters).is_blank |= !is_known;
        }
        self.forget_all_but(survey);
        if has_other_filters {
            let others = self.tables.values_mut().filter(|entry| !entry.is_followed());
            others.for_each(Entry::clear_snapshots);
        }
        self.header.filters = Some(capture.filters.clone());
    }

    /// For new definitions in the stream, at `position`. With `is_first`, nothing has been sent yet.
    pub(super) fn compare(
        &mut self,
        capture: &Capture,
        (before, now): (&Survey, &Survey),
        position: u64,
        is_first: bool,
    ) {
        for table in &now.captured {
            let entry = self.follow(capture, table, is_first);
            let earlier = before.get(table.schema(), table.name());
            if let Some(difference) = earlier.and_then(|earlier| difference(earlier, table)) {
                entry.judge(capture, difference, position);
            }
        }
        self.forget_all_but(now);
    }

    /// A pending snapshot stays, since its table may be back once more of the binlog has been read.
    fn forget_all_but(&mut self, survey: &Survey) {
        let names = HashSet::<_>::from_iter(survey.captured.iter().map(Captured::ledger_name));
        let others = self.tables.iter_mut().filter(|(name, _)| !names.contains(*name));
        others.for_each(|(_, entry)| entry.facts = None);
    }

    /// `is_chosen_anew` says that the route's settings, and not DDL, have brought it in, if it is new.
    fn follow(&mut self, capture: &Capture, table: &Captured, is_chosen_anew: bool) -> &mut Entry {
        let name = table.ledger_name();
        let has_other_rows = self.may_have_other_rows(capture, &name);
        let entry = self.entry(&name, capture.is_plain());
        if entry.facts.is_some() {
            return entry;
        }
        entry.facts = Some(Facts::default());
        if capture.snapshot_mode == SnapshotMode::NoData && is_chosen_anew
            || !capture.may_read(table.schema(), table.name())
        {
            entry.is_partial = true;
        } else if !capture.is_plain() && !is_chosen_anew {
            // A connector's consumers get what Debezium would give them, which is the changes.
        } else if has_other_rows {
            entry.reset("its changes were not followed for a while");
        } else {
            entry.add(Snapshot::new(NEW, Extent::All));
        }
        entry
    }

    fn may_have_other_rows(&self, capture: &Capture, name: &str) -> bool {
        self.tables.contains_key(name) || self.header.may_lack_names && capture.keeps_copies_right()
    }

    /// For a statement at `position`. `is_captured` is about the event's own table, which was as in `before`.
    pub(super) fn note_statement(
        &mut self,
        capture: &Capture,
        TableEvent { table, change, definition }: &TableEvent,
        (is_captured, before): (bool, &Survey),
        position: u64,
    ) {
        match change {
            Change::Renamed { from } => self.let_go(from),
            Change::Dropped => self.let_go(table),
            _ => {}
        }
        let name = name_of(&table.database, &table.name);
        let difference = match change {
            _ if !is_captured => return,
            Change::Created | Change::Renamed { .. } if capture.is_plain() => {
                let has_other_rows = self.may_have_other_rows(capture, &name);
                let entry = self.entry(&name, true);
                entry.facts = Some(Facts::default());
                if has_other_rows {
                    entry.reset("another table has taken its name");
                } else if *change != Change::Created {
                    entry.add(Snapshot::new(NEW, Extent::All));
                }
                return;
            }
            Change::Created | Change::Renamed { .. } => {
                Difference::Gap("another table has taken its name")
            }
            Change::Written => Difference::Gap("a write to it was logged as a statement"),
            Change::NotUnderstood(_) => Difference::Gap("a statement about it was not understood"),
            Change::RowsRemoved { .. } => {
                Difference::Rows("a statement removed rows, as by dropping a partition")
            }
            Change::RowsAdded { .. } => {
                Difference::Values("a statement added rows, as by exchanging a partition")
            }
            Change::Altered { may_change_values: true, adds_columns } => {
                let both = before.get(&table.database, &table.name).zip(definition.as_ref());
                // An added column may have taken the place of the key.
                if !adds_columns && both.is_some_and(|(old, new)| has_same_key_columns(old, new)) {
                    Difference::Values(CONVERTED)
                } else {
                    Difference::Rows("its key may have been converted")
                }
            }
            Change::Altered { .. } | Change::Dropped | Change::Truncated => return,
        };
        if let Some(entry) = self.tables.get_mut(&name) {
            entry.judge(capture, difference, position);
        }
    }

    fn let_go(&mut self, table: &TableName) {
        if let Some(entry) = self.tables.get_mut(&name_of(&table.database, &table.name)) {
            entry.facts = None;
            entry.clear_snapshots();
        }
    }

    /// `head` is the end of the binlog of `server`, which is about to be read. With `has_lost_sent`, that is
    /// known to lack transactions which this run has sent.
    pub(super) fn compare_source(
        &mut self,
        capture: &Capture,
        (server, head): (&str, &Position),
        has_lost_sent: bool,
    ) {
        let notes = &mut self.header.notes;
        let is_other = notes.server.replace(server.to_owned()).is_some_and(|last| last != server);
        let was_left_open =
            notes.open_run.replace(capture.run.clone()).is_some_and(|it| it != capture.run);
        if is_other || has_lost_sent {
            self.tables.values_mut().for_each(Entry::forget_settled);
        }
        if (has_lost_sent || is_other && was_left_open) && capture.keeps_copies_right() {
            notes.numbering.branch(head);
            self.header.may_lack_names = true;
            self.reset_all(
                "the server may have lost changes that were sent, in a failover or a crash",
            );
        }
    }

    /// These tables have a foreign key that the route can't follow. One that has lost its own is repaired.
    pub(super) fn note_cascades(&mut self, names: &[String]) {
        for (name, entry) in &mut self.tables {
            let (Some(facts), has_cascades) = (&mut entry.facts, names.contains(name)) else {
                continue;
            };
            if std::mem::replace(&mut facts.has_cascades, has_cascades) && !has_cascades {
                entry.reset("a foreign key may have changed its rows");
            }
        }
    }

    pub(super) fn reset_all(&mut self, reason: &str) {
        let followed = self.tables.values_mut().filter(|entry| entry.is_followed());
        followed.for_each(|entry| entry.reset(reason));
    }
}

impl Entry {
    /// For what a statement at `position` has done to its table.
    fn judge(&mut self, capture: &Capture, difference: Difference, position: u64) {
        if capture.is_plain() {
            let is_kept_right = capture.keeps_copies_right() && !self.is_partial;
            if is_kept_right || matches!(difference, Difference::Gap(_)) {
                self.repair(difference);
            }
        } else if position <= self.notes.read_until
            || self.snapshots.iter().any(|it| it.extent == Extent::All)
        {
            self.add(Snapshot::new("it was altered or replaced while it was read", Extent::All));
        }
    }
}

const CONVERTED: &str = "a column was renamed, converted or dropped";

/// What a copy of `before` lacks of `now`, as far as their definitions show.
fn difference(before: &Captured, now: &Captured) -> Option<Difference> {
    let (old, new) = (&before.definition.columns, &now.definition.columns);
    let is_left = |column: &ColumnDefinition| new.iter().any(|it| has_same_values(column, it));
    let is_filled = |column: &&ColumnDefinition| {
        let has_default = column.default.as_ref().is_some_and(
            |it| !matches!(it, ColumnDefault::Literal(text) if text.eq_ignore_ascii_case("NULL")),
        );
        has_default || !column.nullable || column.is_generated || column.is_auto_increment
    };
    let mut added = new.iter().filter(|column| old.iter().all(|it| it.name != column.name));
    let mut of_key = old.iter().filter(|column| before.key().contains(&column.name));
    if before.key() != now.key() || !of_key.all(is_left) {
        Some(Difference::Rows("its key has changed"))
    } else if !old.iter().all(is_left) {
        Some(Difference::Values(CONVERTED))
    } else if added.any(|column| is_filled(&column)) {
        Some(Difference::Values("a column was added with a default"))
    } else {
        None
    }
}

fn has_same_key_columns(before: &Captured, now: &TableDefinition) -> bool {
    let mut of_key = before.definition.columns.iter().filter(|it| before.key().contains(&it.name));
    of_key.all(|column| now.columns.contains(column))
}

/// Whether values that fit both columns come out alike. A statement says itself if it may have cut some.
fn has_same_values(old: &ColumnDefinition, new: &ColumnDefinition) -> bool {
    let (one, other) = (&old.data_type, &new.data_type);
    let family = |name: &str| {
        let mut families = ["int", "text", "blob"].into_iter().filter(|_| !name.ends_with("point"));
        families.find(|family| name.ends_with(family)).unwrap_or(name).replace("varchar", "text")
    };
    let is_padded = ["binary", "bit", "time", "datetime", "timestamp"].contains(&&*one.name);
    old.name == new.name
        && old.has_json_check == new.has_json_check
        && family(&one.name) == family(&other.name)
        && one.scale.unwrap_or(0) == other.scale.unwrap_or(0)
        && (!is_padded || one.length.unwrap_or(0) == other.length.unwrap_or(0))
        && other.labels.starts_with(&one.labels)
}
