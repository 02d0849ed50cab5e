//! The shape in which the stream sent some of a table's changes.
//!
//! Surveys alone would miss a column, a key or a partition that comes and goes between two of them. But it
//! matters only if changes were sent meanwhile, and then the stream describes it.

use postroom_model::{Relation, Table};
use serde::{Deserialize, Serialize};

use super::facts::sent_columns;
use crate::capture::ledger::Difference;
use crate::capture::postgres::survey::{Candidate, Survey};

const TEXT_OID: u32 = 25;
const VARCHAR_OID: u32 = 1043;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::capture) struct Sighting {
    /// The first transaction to have it.
    pub(super) xid: u32,
    pub(super) table: u32,
    partition: Option<u32>,
    /// Each with its type.
    columns: Vec<(String, u32)>,
    /// As far as the log had it.
    key: Vec<String>,
}

impl Sighting {
    /// `sent` is what `relation` was sent as, and `table` that one's oid.
    pub(in crate::capture) fn new(
        xid: u32,
        (table, partition): (u32, Option<u32>),
        relation: &Relation,
        sent: &Table,
    ) -> Self {
        let place = |name: &String| sent.columns.iter().position(|column| column.name == *name);
        let columns = relation.columns.iter().filter(|column| place(&column.name).is_some());
        let key = columns.clone().filter(|column| {
            column.is_key && place(&column.name).is_some_and(|place| sent.key.contains(&place))
        });
        let as_text = |oid| if oid == VARCHAR_OID { TEXT_OID } else { oid };
        Self {
            xid,
            table,
            partition,
            key: key.map(|column| column.name.clone()).collect(),
            columns: columns.map(|it| (it.name.clone(), as_text(it.type_oid))).collect(),
        }
    }

    /// What is wrong with those changes, for a copy of the table as the survey has it.
    pub(super) fn compare(&self, table: &Candidate, survey: &Survey) -> Option<Difference> {
        let has_stayed = |oid: u32| {
            let part = table.parts.iter().find(|part| part.oid == oid);
            part.is_some_and(|it| {
                let attached_by = it.attached_by.filter(|_| it.made_as_partition_by.is_none());
                !attached_by.is_some_and(|xid| survey.has_since(self.xid, xid))
            })
        };
        let (key, columns) = (&table.layout.key, &table.layout.columns);
        let is_left = |(name, type_oid): &(String, u32)| {
            columns.iter().any(|column| column.name == *name && column.type_oid == *type_oid)
        };
        let was_sent = |name: &String| self.columns.iter().any(|(sent, _)| sent == name);
        if table.is_partitioned && self.partition.is_some_and(|oid| !has_stayed(oid)) {
            Some(Difference::Rows("a partition was detached or dropped"))
        } else if key.len() != self.key.len() || key.iter().any(|it| !self.key.contains(it)) {
            Some(Difference::Rows("its key has changed"))
        } else if !self.columns.iter().all(is_left) {
            Some(Difference::Values("a column was renamed, converted or dropped"))
        } else if sent_columns(table).any(|column| column.was_filled && !was_sent(&column.name)) {
            Some(Difference::Values("a column was added with a default"))
        } else {
            None
        }
    }
}
