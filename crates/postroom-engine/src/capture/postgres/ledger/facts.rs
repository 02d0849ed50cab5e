//! What was true of a table, and what a difference means for a copy of it.

use std::collections::BTreeMap;
use std::fmt::Debug;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::capture::ledger::Difference;
use crate::capture::postgres::survey::{Candidate, LayoutColumn, Survey};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct Facts {
    pub(super) oid: u32,
    token: u32,
    is_insert_only: bool,
    /// The published columns and the row filter, where the publication has a list of the former.
    column_list: Option<(Vec<String>, Option<String>)>,
    filenode: u32,
    /// Each partition's filenode, attachment and token.
    parts: BTreeMap<u32, ((u32, u32), u32)>,
    /// The number of its last column.
    width: u16,
    /// The highest oid of a label of its columns' enums. One that is added later changes no row.
    last_label: u32,
    columns: Digests,
    key: Digests,
}

/// Of some columns.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Digests {
    definitions: String,
    versions: String,
}

fn digest(of: impl Debug) -> String {
    hex::encode(&Sha256::digest(format!("{of:?}"))[..6])
}

impl Digests {
    fn of<'c>(columns: impl Iterator<Item = &'c LayoutColumn> + Clone, last_label: u32) -> Self {
        // Hexadecimal, since these are stored, and how text is debugged may change.
        let definition = |it: &'c LayoutColumn| {
            let labels = Vec::from_iter(it.spelling.labels.range(..=last_label));
            (it.number, hex::encode(&it.name), it.type_oid, labels, &it.spelling.fields)
        };
        Self {
            definitions: digest(Vec::from_iter(columns.clone().map(definition))),
            versions: digest(Vec::from_iter(columns.map(|column| column.version))),
        }
    }

    /// A rewrite can convert a column's values and leave its type.
    fn differ(&self, other: &Self, was_rewritten: bool) -> bool {
        self.definitions != other.definitions || was_rewritten && self.versions != other.versions
    }
}

pub(super) fn sent_columns(table: &Candidate) -> impl Iterator<Item = &LayoutColumn> + Clone {
    let listed = table.published_columns.as_ref().filter(|_| table.has_column_list);
    let is_sent = move |it: &&LayoutColumn| {
        listed.map_or(it.generation.is_empty(), |names| names.contains(&it.name))
    };
    table.layout.columns.iter().filter(is_sent)
}

fn key_columns(table: &Candidate) -> impl Iterator<Item = &LayoutColumn> + Clone {
    let columns = &table.layout.columns;
    table.layout.key.iter().filter_map(|name| columns.iter().find(|column| column.name == *name))
}

fn has_dropped_after(table: &Candidate, number: u16) -> bool {
    let left = table.layout.columns.iter().filter(|column| column.number > number);
    left.count() < table.layout.width.saturating_sub(number).into()
}

/// For a table that the stream has had from its first row, but that no survey has seen.
pub(super) fn since_creation(table: &Candidate, survey: &Survey) -> Option<Difference> {
    let layout = &table.layout;
    let mut labels = layout.columns.iter().flat_map(|column| column.spelling.labels.values());
    let is_younger = |xid: &u32| layout.made_by.is_some_and(|own| survey.has_since(own, *xid));
    if table.family().any(Candidate::was_rewritten) {
        Some(Difference::Rows("it was rewritten or emptied before the route had looked at it"))
    } else if has_dropped_after(table, 0) || labels.any(is_younger) {
        Some(Difference::Values("it was altered before the route had looked at it"))
    } else {
        None
    }
}

impl Facts {
    pub(super) fn of(table: &Candidate) -> Self {
        let layout = &table.layout;
        let listed = table.published_columns.clone().filter(|_| table.has_column_list);
        let labels = layout.columns.iter().flat_map(|column| column.spelling.labels.keys());
        let last_label = labels.max().copied().unwrap_or_default();
        Self {
            oid: table.oid,
            token: table.token,
            is_insert_only: table.is_insert_only,
            column_list: listed.map(|names| (names, table.row_filter.clone())),
            filenode: table.filenode,
            parts: table
                .parts
                .iter()
                .map(|it| (it.oid, ((it.filenode, it.attachment), it.token)))
                .collect(),
            width: layout.width,
            last_label,
            columns: Digests::of(sent_columns(table), last_label),
            key: Digests::of(key_columns(table), last_label),
        }
    }

    /// With `sends_changes_only`, a wider list of columns is no reason to send the rows.
    pub(super) fn compare(
        &self,
        table: &Candidate,
        sends_changes_only: bool,
    ) -> Option<Difference> {
        let now = Self::of(table);
        if now.oid != self.oid {
            return Some(Difference::Gap("another table has taken its name"));
        }
        let is_wider = |(names, filter): &(Vec<String>, Option<String>)| {
            let published = table.published_columns.as_deref().unwrap_or_default();
            *filter == table.row_filter
                && published.len() > names.len()
                && names.iter().all(|name| published.contains(name))
        };
        let is_explained = sends_changes_only && self.column_list.as_ref().is_some_and(is_wider)
            || self.is_insert_only && !table.is_insert_only && table.is_whole;
        let has_new_token = |(oid, (_, token)): (&u32, &((u32, u32), u32))| {
            now.parts.get(oid).is_some_and(|(_, now)| now != token)
        };
        if (now.token != self.token || self.parts.iter().any(has_new_token)) && !is_explained {
            return Some(Difference::Gap("its place in the publication has changed"));
        }
        let is_kept = |(oid, (storage, _)): (&u32, &((u32, u32), u32))| {
            now.parts.get(oid).is_some_and(|(now, _)| now == storage)
        };
        let was_rewritten = now.filenode != self.filenode;
        let (older, mut newer) = (
            sent_columns(table).filter(|column| column.number <= self.width),
            sent_columns(table).filter(|column| column.number > self.width),
        );
        let mut new_parts = table.parts.iter().filter(|part| !self.has_part(part.oid));
        if !self.parts.iter().all(is_kept) || new_parts.any(Candidate::was_rewritten) {
            Some(Difference::Rows("a partition was detached, dropped, emptied or rewritten"))
        } else if Digests::of(key_columns(table), self.last_label).differ(&self.key, was_rewritten)
        {
            Some(Difference::Rows("its key has changed"))
        } else if Digests::of(older, self.last_label).differ(&self.columns, was_rewritten)
            || has_dropped_after(table, self.width)
        {
            Some(Difference::Values(
                "a column was renamed, converted or dropped, or its type was altered",
            ))
        } else if newer.any(|column| column.was_filled || was_rewritten) {
            Some(Difference::Values("a column was added with a default"))
        } else {
            None
        }
    }

    pub(super) fn has_part(&self, oid: u32) -> bool {
        self.parts.contains_key(&oid)
    }

    pub(super) fn oids(&self) -> impl Iterator<Item = u32> {
        self.parts.keys().copied().chain([self.oid])
    }
}
