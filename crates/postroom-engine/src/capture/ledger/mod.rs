//! What a capture relies on of each table, and which snapshots are pending.
//!
//! # Why a consumer's copy ends up right
//!
//! A table's rows can change with no word of them in the log, as when it is swapped or has a column filled.
//! Whatever the [`Backend`] finds of that kind becomes a pending snapshot. If consumers may hold rows that
//! the table no longer has, a truncate goes first.
//!
//! A doubt is stored before the position is moved past its cause, and progress only after it is settled.
//! So a crash can cost a second snapshot, but never a needed one.

mod keeper;
mod requests;
mod stored;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub(super) use self::keeper::Keeper;
pub(super) use self::requests::{REQUESTED, Request};
pub(super) use self::stored::{HEADER, parse};
use super::backend::{Backend, CapturedTable};
use crate::log::chunks::{Mark, Progress, Settled};

/// Beyond so many for parts of a table, one of the whole is cheaper.
const MAX_SNAPSHOTS: usize = 100;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound = "")]
pub(super) struct Ledger<B: Backend> {
    pub(super) header: Header<B>,
    /// By [`name_of`](super::selection::name_of). A name stays once anything may have been sent under it.
    pub(super) tables: BTreeMap<String, Entry<B>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound = "")]
pub(super) struct Header<B: Backend> {
    /// Changes with the settings that choose tables.
    pub(super) filters: Option<String>,
    #[serde(flatten)]
    pub(super) notes: B::SourceNotes,
    /// Whether this ledger may have gone back with its database, and so lack names that were in use.
    pub(super) may_lack_names: bool,
    pub(super) is_paused: bool,
    /// Of the next signal in Kafka.
    pub(super) signal_offset: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, bound = "")]
pub(super) struct Entry<B: Backend> {
    /// `None` while no table of this name is followed.
    pub(super) facts: Option<B::Facts>,
    #[serde(flatten)]
    pub(super) notes: B::TableNotes,
    /// Whether consumers were never meant to have all its rows.
    pub(super) is_partial: bool,
    /// Ends the ids of its snapshots' rows. With a new one, no inbox takes them for repeats.
    pub(super) epoch: String,
    /// Whether its topic would be another table's, and so has an ending of its own.
    pub(super) is_set_apart: bool,
    /// The first is the one that is read.
    pub(super) snapshots: Vec<Snapshot>,
    /// As of its last snapshot's last chunk.
    pub(super) settled: Option<Settled>,
    /// Whether it is certain that nothing was ever sent under this name.
    #[serde(skip)]
    pub(super) is_blank: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Snapshot {
    pub(super) id: String,
    /// Completes "because …".
    pub(super) reason: String,
    /// Whether a truncate goes first.
    pub(super) truncates: bool,
    pub(super) extent: Extent,
    pub(super) progress: Progress,
    /// What it waits for or has failed with, and the fix.
    pub(super) problem: Option<(String, Option<String>)>,
    /// Whether that truncate may have left, in this session.
    #[serde(skip)]
    pub(super) has_begun: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Extent {
    #[default]
    All,
    Where(String),
    /// A partition's rows or, if a transaction is given, only those that it wrote.
    Partition(u32, Option<u32>),
}

/// What has happened to a table with no rows in the stream. Each has its reason.
pub(super) enum Difference {
    /// Changes may have been missed, or were another table's.
    Gap(&'static str),
    /// Rows have gone, or have other keys.
    Rows(&'static str),
    Values(&'static str),
}

pub(super) fn nonce() -> String {
    format!("{:012x}", uuid::Uuid::new_v4().as_u128() as u64 >> 16)
}

impl Snapshot {
    pub(super) fn new(reason: impl Into<String>, extent: Extent) -> Self {
        Self { id: nonce(), reason: reason.into(), extent, ..Self::default() }
    }

    pub(super) fn is_to_truncate(&self) -> bool {
        self.truncates && !self.progress.has_truncated
    }
}

impl<B: Backend> Entry<B> {
    pub(super) fn is_followed(&self) -> bool {
        self.facts.is_some()
    }

    /// Its changes up to here must not be sent again.
    pub(super) fn settled(&self) -> Option<Settled> {
        let all = self.snapshots.iter().filter_map(|it| it.progress.settled).chain(self.settled);
        all.max_by_key(|settled| settled.time_us)
    }

    /// One of the whole table takes the place of all others, and begins at the first row.
    pub(super) fn add(&mut self, mut snapshot: Snapshot) {
        if snapshot.extent != Extent::All {
            return self.add_part(snapshot);
        }
        snapshot.truncates |= self.snapshots.iter().any(Snapshot::is_to_truncate);
        self.clear_snapshots();
        (self.snapshots, self.is_partial) = (vec![snapshot], false);
    }

    fn add_part(&mut self, mut snapshot: Snapshot) {
        let mut waiting = self.snapshots.iter().skip(1);
        if waiting.any(|it| it.extent == Extent::All || it.extent == snapshot.extent) {
            return;
        }
        if self.snapshots.len() >= MAX_SNAPSHOTS {
            self.snapshots.truncate(1);
            snapshot.extent = Extent::All;
        }
        self.snapshots.push(snapshot);
    }

    /// Has consumers' copies emptied and filled again.
    pub(super) fn reset(&mut self, reason: &str) {
        if !self.snapshots.first().is_some_and(|it| it.is_to_truncate() && !it.has_begun) {
            self.add(Snapshot { truncates: true, ..Snapshot::new(reason, Extent::All) });
        }
    }

    pub(super) fn repair(&mut self, difference: Difference) {
        match difference {
            Difference::Gap(reason) | Difference::Rows(reason) => self.reset(reason),
            Difference::Values(reason) => {
                self.epoch = nonce();
                self.add(Snapshot::new(reason, Extent::All));
            }
        }
    }

    /// For another server's log, in which its positions mean nothing.
    pub(super) fn forget_settled(&mut self) {
        self.settled = None;
        self.snapshots.iter_mut().for_each(|snapshot| snapshot.progress.settled = None);
    }

    pub(super) fn cancel(&mut self) {
        self.is_partial |= self.snapshots.iter().any(|it| it.progress.has_truncated);
        self.clear_snapshots();
    }

    pub(super) fn clear_snapshots(&mut self) {
        self.settled = self.settled();
        self.snapshots.clear();
    }

    pub(super) fn snapshot_mut(&mut self, id: &str) -> Option<&mut Snapshot> {
        self.snapshots.iter_mut().find(|snapshot| snapshot.id == id)
    }

    fn note(&mut self, mark: &Mark) {
        match self.snapshot_mut(&mark.snapshot).filter(|_| !mark.is_last) {
            Some(it) => (it.progress, it.problem) = (mark.progress.clone(), None),
            None => {
                self.settled = mark.progress.settled.or(self.settled);
                self.snapshots.retain(|snapshot| snapshot.id != mark.snapshot);
            }
        }
    }
}

impl<B: Backend> Ledger<B> {
    /// With `is_plain`, postroom chooses the topics.
    pub(super) fn entry(&mut self, name: &str, is_plain: bool) -> &mut Entry<B> {
        if !self.tables.contains_key(name) {
            let is_alike = |other: &String| super::plain::have_one_topic(name, other);
            let is_set_apart = is_plain && self.tables.keys().any(is_alike);
            self.tables.insert(name.to_owned(), Entry { is_set_apart, ..Entry::default() });
        }
        self.tables.entry(name.to_owned()).or_default()
    }

    pub(super) fn pending(&self) -> impl Iterator<Item = (&String, &Snapshot)> {
        self.tables.iter().filter_map(|(name, entry)| Some((name, entry.snapshots.first()?)))
    }

    /// Those of these tables that have a pending snapshot.
    pub(super) fn pending_among<'t>(&self, tables: &'t [B::Table]) -> Vec<&'t B::Table> {
        let is_pending = |table: &&B::Table| {
            self.tables.get(&table.ledger_name()).is_some_and(|it| !it.snapshots.is_empty())
        };
        tables.iter().filter(is_pending).collect()
    }

    /// Whether the next survey may call for a snapshot.
    pub(super) fn awaits_survey(&self) -> bool {
        self.tables.values().any(|entry| B::awaits_survey(&entry.notes))
    }

    /// After a gap in the log, only the names are of any use.
    pub(super) fn after_gap(mut self) -> Self {
        self.header = Header {
            signal_offset: self.header.signal_offset,
            may_lack_names: true,
            ..Header::default()
        };
        for entry in self.tables.values_mut() {
            (entry.facts, entry.notes, entry.settled) = Default::default();
            entry.snapshots.clear();
        }
        self
    }
}
