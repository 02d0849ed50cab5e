//! One table, as a survey finds it.

use std::fmt;

use postroom::{Dialect, TableName};
use serde::Deserialize;

use crate::capture::postgres::publication::Hazard;
use crate::capture::selection::name_of;

#[derive(Clone, Deserialize)]
pub(in crate::capture) struct Candidate {
    pub(in crate::capture) oid: u32,
    pub(in crate::capture) schema: String,
    pub(in crate::capture) name: String,
    pub(in crate::capture) is_partitioned: bool,
    /// Changes when its rows are rewritten or truncated.
    pub(in crate::capture) filenode: u32,
    pub(in crate::capture) replica_identity: char,
    pub(in crate::capture) is_readable: bool,
    pub(in crate::capture) estimated_rows: f64,
    pub(in crate::capture) row_filter: Option<String>,
    pub(in crate::capture) published_columns: Option<Vec<String>>,
    pub(in crate::capture) has_column_list: bool,
    /// The transaction that attached it, if that also created it.
    pub(in crate::capture) made_as_partition_by: Option<u32>,
    pub(in crate::capture) attached_by: Option<u32>,
    /// The transaction that last altered, truncated or attached it.
    pub(super) version: u32,
    /// Its entry in the publication.
    pub(in crate::capture) membership: Option<u32>,
    pub(in crate::capture) inserts_membership: Option<u32>,
    pub(in crate::capture) is_logged: bool,
    /// Whether the server lists it among the publication's tables.
    pub(super) is_listed: bool,
    pub(super) is_partition: bool,
    pub(super) parents: Vec<u32>,
    pub(super) has_identity: bool,
    /// The kind of generated column that its replica identity has: `v` if any is virtual, or else `s`.
    pub(super) generated_identity: Option<char>,
    pub(super) schema_membership: Option<u32>,
    pub(super) was_added_by_trigger: bool,

    #[serde(skip)]
    pub(in crate::capture) is_published: bool,
    /// Whether only its inserts are.
    #[serde(skip)]
    pub(in crate::capture) is_insert_only: bool,
    /// Whether it has been published since before its first row.
    #[serde(skip)]
    pub(in crate::capture) is_whole: bool,
    /// Changes when it is created anew, or is taken out of the publication and put back.
    #[serde(skip)]
    pub(in crate::capture) token: u32,
    /// Changes when it, or a partition above it, is detached and attached again.
    #[serde(skip)]
    pub(in crate::capture) attachment: u32,
    /// Its name, and those of the tables that it is a partition or an heir of.
    #[serde(skip)]
    pub(in crate::capture) lineage: Vec<String>,
    /// The nearest captured table of which this is a partition.
    #[serde(skip)]
    pub(in crate::capture) captured_ancestor: Option<u32>,
    /// This table or a partition of it, if publishing its updates and deletes would make them fail.
    #[serde(skip)]
    pub(in crate::capture) hazard: Option<Hazard>,
    /// The partitions that hold its rows.
    #[serde(skip)]
    pub(in crate::capture) parts: Vec<Candidate>,
    /// Whether it is published through those, since a later one might get no replica identity.
    #[serde(skip)]
    pub(in crate::capture) is_published_by_parts: bool,
    #[serde(skip)]
    pub(in crate::capture) layout: Layout,
}

#[derive(Clone, Default, Deserialize)]
pub(in crate::capture) struct Layout {
    pub(super) oid: u32,
    /// The number of its last column, even if that was dropped.
    pub(in crate::capture) width: u16,
    /// The transaction that created it.
    pub(in crate::capture) made_by: Option<u32>,
    pub(in crate::capture) columns: Vec<LayoutColumn>,
    /// Tells its rows apart at every moment, and is in the log. Empty if nothing does.
    pub(in crate::capture) key: Vec<String>,
    pub(in crate::capture) has_primary_key: bool,
    pub(in crate::capture) identity_index: Option<String>,
    /// A column without which the log doesn't say which row has changed.
    #[serde(skip)]
    pub(in crate::capture) unlogged_identity: Option<String>,
}

#[derive(Clone, Deserialize)]
pub(in crate::capture) struct LayoutColumn {
    pub(in crate::capture) number: u16,
    pub(in crate::capture) name: String,
    pub(in crate::capture) type_oid: u32,
    /// Changes whenever the column is altered.
    pub(in crate::capture) version: u32,
    /// Whether adding it gave the rows a value.
    pub(in crate::capture) was_filled: bool,
    /// Empty, or else `s` for stored and `v` for virtual.
    pub(in crate::capture) generation: String,
    /// In each partition too.
    pub(in crate::capture) is_in_identity: bool,
    pub(in crate::capture) spelling: Spelling,
}

/// What `ALTER TYPE` can change in the text of a column's values.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct Spelling {
    /// The labels of the enums within its type: each one's oid, and the transaction that named it.
    pub(in crate::capture) labels: std::collections::BTreeMap<u32, u32>,
    /// The numbers of the fields of the composite types within it.
    pub(in crate::capture) fields: Vec<u16>,
}

impl Candidate {
    pub(in crate::capture) fn quoted(&self) -> String {
        TableName::new(Some(&self.schema), &self.name).quoted(Dialect::Postgres)
    }

    pub(in crate::capture) fn ledger_name(&self) -> String {
        name_of(&self.schema, &self.name)
    }

    pub(in crate::capture) fn family(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.parts)
    }

    /// Whether it may have been truncated or rewritten since it was created or attached.
    pub(in crate::capture) fn was_rewritten(&self) -> bool {
        let came_so = self.made_as_partition_by.is_none() && self.attached_by == Some(self.version);
        !self.is_partitioned && self.filenode != self.oid && !came_so
    }

    /// What a publication has to list for it.
    pub(in crate::capture) fn members(&self) -> &[Self] {
        if self.is_published_by_parts { &self.parts } else { std::slice::from_ref(self) }
    }

    /// This table or a partition of it, if that is not in the WAL.
    pub(in crate::capture) fn unlogged(&self) -> Option<&Self> {
        self.family().find(|table| !table.is_logged)
    }

    /// Takes the layouts of its family, and leaves it a key only if the stream has that.
    pub(super) fn lay_out(&mut self, find: impl Fn(u32) -> Option<Layout>, has_generated: bool) {
        let mut layout = find(self.oid).unwrap_or_default();
        for part in self.parts.iter().filter_map(|part| find(part.oid)) {
            for column in &mut layout.columns {
                let Some(own) = part.columns.iter().find(|it| it.name == column.name) else {
                    continue;
                };
                column.is_in_identity &= own.is_in_identity;
                column.was_filled |= own.was_filled;
            }
        }
        let listed = self.published_columns.as_ref().filter(|_| self.has_column_list);
        let is_streamed = |column: &LayoutColumn| match listed {
            Some(names) => names.contains(&column.name),
            None => column.generation.is_empty() || has_generated && column.generation == "s",
        };
        // Its updates and deletes fail or aren't published, so no old row needs naming.
        let has_old_rows = self.hazard.is_none();
        let is_known = |column: &&LayoutColumn| {
            is_streamed(column) && (column.is_in_identity || !has_old_rows)
        };
        let of_key = layout.columns.iter().filter(|column| layout.key.contains(&column.name));
        let lacking = of_key.clone().find(|column| !is_known(column));
        let logs_whole_rows = layout.columns.iter().all(|column| column.is_in_identity);
        let names_no_row = has_old_rows && !(logs_whole_rows && self.replica_identity == 'f');
        if lacking.is_some() || layout.key.is_empty() {
            let unlogged = lacking.or(layout.columns.iter().find(|column| !column.is_in_identity));
            layout.unlogged_identity = unlogged.filter(|_| names_no_row).map(|it| it.name.clone());
            layout.key.clear();
        }
        self.layout = layout;
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}
