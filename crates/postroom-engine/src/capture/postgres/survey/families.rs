//! Which of a database's tables are captured, given their partitions and the tables that inherit from them.

use std::collections::HashMap;

use super::{Candidate, Publication};
use crate::Result;
use crate::capture::postgres::Capture;
use crate::capture::postgres::publication::{Cause, Hazard};

pub(super) struct Families<'a> {
    capture: &'a Capture,
    publication: Option<&'a Publication>,
    /// decoderbufs has no publication, and sends every table that is in the WAL.
    needs_publication: bool,
    all: &'a [Candidate],
    by_oid: HashMap<u32, &'a Candidate>,
    leaves: HashMap<u32, Vec<&'a Candidate>>,
}

impl<'a> Families<'a> {
    pub(super) fn new(
        capture: &'a Capture,
        (publication, needs_publication): (Option<&'a Publication>, bool),
        all: &'a [Candidate],
    ) -> Self {
        let (by_oid, leaves) =
            (all.iter().map(|table| (table.oid, table)).collect(), HashMap::new());
        let mut families = Self { capture, publication, needs_publication, all, by_oid, leaves };
        for leaf in all.iter().filter(|table| table.is_partition && !table.is_partitioned) {
            for above in families.ancestors(leaf) {
                families.leaves.entry(above.oid).or_default().push(leaf);
            }
        }
        families
    }

    /// The nearest first.
    fn ancestors(&self, table: &Candidate) -> Vec<&'a Candidate> {
        let parents = table.parents.iter().filter_map(|oid| self.by_oid.get(oid).copied());
        parents.flat_map(|parent| std::iter::once(parent).chain(self.ancestors(parent))).collect()
    }

    pub(super) fn hazard(&self, table: &Candidate) -> Option<Hazard> {
        let will_have_generated = self
            .publication
            .is_none_or(|found| found.has_generated || found.may_gain_generated(self.capture));
        let cause = match table.generated_identity {
            _ if !table.has_identity => Cause::NoIdentity,
            Some('v') => Cause::VirtualColumn,
            Some(_) if !will_have_generated && !table.has_column_list => Cause::StoredColumn,
            _ => return None,
        };
        Some(Hazard { table: table.quoted(), cause })
    }

    /// A new partition inherits a primary key but no other identity, so a table without one is never
    /// published as a whole, unless only inserts are.
    fn goes_by_parts(&self, table: &Candidate) -> bool {
        let has_old_rows = self
            .publication
            .map_or(!self.capture.needs_only_inserts(), |found| found.updates || found.deletes);
        table.is_partitioned && !table.has_identity && !table.is_listed && has_old_rows
    }

    pub(super) fn captured(&self) -> Result<Vec<Candidate>> {
        let chosen =
            self.all.iter().map(|t| Ok((t.oid, self.capture.captures(&t.schema, &t.name)?)));
        let chosen: HashMap<u32, bool> = chosen.collect::<Result<_>>()?;
        let is_chosen = |table: &Candidate| chosen.get(&table.oid) == Some(&true);
        // In postroom's own format, each row belongs to one table. Where nothing tells the rows of
        // several partitions or heirs apart, each of those is a table by itself.
        let is_one_table = |table: &Candidate| {
            !self.goes_by_parts(table)
                && (is_chosen(table) || self.ancestors(table).into_iter().any(is_chosen))
        };
        let is_captured = |table: &Candidate| match self.capture.is_plain() {
            true => {
                let is_part =
                    table.is_partition && self.ancestors(table).into_iter().any(is_one_table);
                is_one_table(table) && !is_part
            }
            false => is_chosen(table),
        };
        let complete = |table: &Candidate| {
            let mut above = self.ancestors(table).into_iter().filter(|_| table.is_partition);
            let captured_ancestor = above.find(|it| is_captured(it)).map(|it| it.oid);
            let lineage = std::iter::once(table).chain(self.ancestors(table));
            let lineage = lineage.map(Candidate::ledger_name).collect();
            Candidate { captured_ancestor, lineage, ..self.complete(table) }
        };
        Ok(self.all.iter().filter(|table| is_captured(table)).map(complete).collect())
    }

    fn complete(&self, table: &Candidate) -> Candidate {
        let leaves = self.leaves.get(&table.oid).map_or(&[][..], Vec::as_slice);
        let parts = Vec::from_iter(leaves.iter().map(|leaf| self.complete(leaf)));
        let has_all =
            !self.needs_publication || self.publication.is_some_and(|it| it.has_all_tables);
        let above = if table.is_partition { self.ancestors(table) } else { Vec::new() };
        let entry = |it: &Candidate| it.membership.or(it.schema_membership);
        let inherited = above.iter().find_map(|it| entry(it));
        let is_published_by_parts = self.goes_by_parts(table);
        // The server lists a partitioned table either as itself or as its partitions.
        let are_parts_listed = (is_published_by_parts || !parts.is_empty())
            && parts.iter().all(|part| part.is_published || !part.is_logged);
        let hazard = self.hazard(table).or_else(|| parts.iter().find_map(|it| it.hazard.clone()));
        Candidate {
            is_published: table.is_listed
                || has_all && table.is_logged
                || are_parts_listed
                || entry(table).or(inherited).is_some() && table.is_logged,
            is_whole: has_all
                || table.was_added_by_trigger
                || inherited.is_some() && table.made_as_partition_by.is_some()
                || is_published_by_parts && parts.iter().all(|part| part.is_whole),
            token: entry(table).or(inherited).unwrap_or(table.oid),
            hazard: hazard.filter(|_| !is_published_by_parts),
            attachment: above
                .into_iter()
                .chain([table])
                .filter_map(|it| it.attached_by)
                .fold(0, u32::wrapping_add),
            is_published_by_parts,
            parts,
            ..table.clone()
        }
    }
}
