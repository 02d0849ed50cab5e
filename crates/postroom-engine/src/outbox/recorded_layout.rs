//! Which column played which role when a route last ran, and following the table's changes since.
//!
//! # Why a new column changes nothing
//!
//! Names are guessed once. From then on each role goes to its recorded column, or to none if it had
//! none. PostgreSQL keeps a column's number through a change of name, so there a rename is followed.
//! Whatever could mean two things is refused, until `--column` says which.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::Layout;
use super::roles::has_own_columns;
use crate::spec::{Mapping, Role};
use crate::sql::{Column, Kind, Table};
use crate::{Error, Result};

/// The key of the column that tells rows apart, beside those of the roles.
const HANDLE: &str = "handle";
const MAX_FORMER_LAYOUTS: usize = 8;
const MARKERS: [Role; 3] = [Role::SentFlag, Role::SentAt, Role::Status];

/// Routes record this as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RecordedLayout {
    /// Zero where tables have no identity but their name.
    pub(super) table_oid: u32,
    columns: Columns,
    unsent_status: Option<String>,
    sent_status: Option<String>,
    /// Oldest first. A log has each row as the table was when it was written.
    former: Vec<Columns>,
    /// All the table's columns in their order, where they have no numbers.
    #[serde(default)]
    order: Vec<String>,
    #[serde(default)]
    filter: Option<String>,
    #[serde(default)]
    pub(super) time_zone: Option<String>,
    /// The header that scopes its ids.
    #[serde(default)]
    pub(super) source: Option<String>,
    #[serde(default)]
    waives_not_before: bool,
    /// Only for a route that marks no rows.
    #[serde(default)]
    pub(super) partitions: Option<Partitions>,
    /// Whether tailing has seen the application delete a row before it was sent.
    #[serde(default)]
    pub(super) loses_unsent_rows: bool,
    /// Rows up to this position in the log were marked before the slot had given them all.
    #[serde(default)]
    pub(super) marked_ahead_to: Option<u64>,
}

/// By their ids.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Partitions {
    pub(super) known: Vec<u32>,
    /// Those that came with rows, which are being drained.
    pub(super) attached: Vec<u32>,
}

type Columns = BTreeMap<String, RecordedColumn>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RecordedColumn {
    pub(super) name: String,
    /// Where columns have no numbers, its place in the table.
    pub(super) number: i16,
    type_oid: u32,
    kind: Kind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    member: Option<String>,
    /// Only a marker's.
    default: Option<String>,
}

impl RecordedLayout {
    pub(super) fn of(
        table: &Table,
        layout: &Layout,
        spec: &super::OutboxSpec,
        earlier: Option<&Self>,
    ) -> Self {
        let record = |column: &Column, role: Option<Role>| RecordedColumn {
            member: role.and_then(|role| layout.place(role)?.1.cloned()),
            name: column.name.clone(),
            number: match table.oid {
                0 => table.place_of(column),
                _ => column.number,
            },
            type_oid: column.type_oid,
            kind: column.kind,
            default: column
                .default
                .clone()
                .filter(|_| role.is_some_and(|role| MARKERS.contains(&role))),
        };
        let roles = Role::iter().filter_map(|role| {
            let column = table.column(&layout.column(role)?.name)?;
            Some((role.to_string(), record(column, Some(role))))
        });
        let handle = layout.handle.iter().map(|column| (HANDLE.to_owned(), record(column, None)));
        let columns: Columns = roles.chain(handle).collect();
        let mut former = Vec::new();
        if let Some(earlier) = earlier.filter(|earlier| earlier.table_oid == table.oid) {
            former.extend(earlier.former.iter().chain([&earlier.columns]).cloned());
            former.retain(|old| *old != columns);
            former.drain(..former.len().saturating_sub(MAX_FORMER_LAYOUTS));
        }
        let statuses = layout.markers.iter().find_map(|marker| marker.statuses());
        let (unsent_status, sent_status) = statuses.unwrap_or_default();
        let order = table.column_names().filter(|_| table.oid == 0).map(str::to_owned).collect();
        let (given, usual_source) = (&spec.mapping, format!("{}.{}", table.database, table.name));
        let kept = |given: &Option<String>, old: fn(&Self) -> &Option<String>| {
            given.clone().or_else(|| old(earlier?).clone())
        };
        Self {
            table_oid: table.oid,
            filter: kept(&given.filter, |old| &old.filter),
            time_zone: kept(&given.time_zone, |old| &old.time_zone),
            source: kept(&spec.source_name, |old| &old.source).or(Some(usual_source)),
            waives_not_before: layout.not_before.is_none()
                && (given.waives(Role::NotBefore)
                    || earlier.is_some_and(|old| old.waives_not_before)),
            partitions: earlier
                .filter(|old| old.is_of(table))
                .and_then(|old| old.partitions.clone()),
            marked_ahead_to: earlier.and_then(|old| old.marked_ahead_to),
            loses_unsent_rows: table.keeps_no_rows
                || earlier.is_some_and(|old| old.loses_unsent_rows),
            columns,
            unsent_status,
            sent_status,
            former,
            order,
        }
    }

    /// What its JSON has in common with that of every layout of the same table.
    pub(super) fn identity_json(&self) -> Option<String> {
        (self.table_oid != 0).then(|| format!("\"table_oid\":{},", self.table_oid))
    }

    pub(super) fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| {
            Error::failed(format!("the route's record has a malformed layout: {error}"))
                .with_fix("restore it from a backup, and let nothing but postroom write there")
        })
    }

    pub(super) fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// On another cluster, ids and numbers mean other things.
    pub(super) fn forget_identity(&mut self) {
        self.table_oid = 0;
    }

    fn is_of(&self, table: &Table) -> bool {
        self.table_oid != 0 && self.table_oid == table.oid
    }

    pub(super) fn is_of_another_than(&self, table: &Table) -> bool {
        self.table_oid != 0 && self.table_oid != table.oid
    }

    /// The layout that `table` has now. What the user has `given` comes first.
    pub(super) fn follow(
        &self,
        table: &Table,
        given: &Mapping,
        needs_a_marker: bool,
    ) -> Result<Layout> {
        let has_marker = MARKERS.iter().any(|role| self.column(*role).is_some());
        let mut mapping = given.clone();
        mapping.filter = mapping.filter.or(self.filter.clone());
        for role in Role::iter().filter(|role| !given.columns.contains_key(role)) {
            let added_seq = added_sequence(table, self.column(role)).filter(|_| role == Role::Seq);
            let column = match (added_seq, self.column(role)) {
                (Some(seq), _) => Some(seq),
                (None, Some(old)) => Some(self.successor(table, role, old)?),
                (None, None) if role == Role::Status && given.has_statuses() => continue,
                // `init` adds it to a table of its own.
                (None, None)
                    if role == Role::NotBefore
                        && has_own_columns(table)
                        && !self.waives_not_before =>
                {
                    continue;
                }
                (None, None) if MARKERS.contains(&role) && needs_a_marker && !has_marker => {
                    continue;
                }
                (None, None) => None,
            };
            let member = self.column(role).and_then(|old| old.member.as_ref());
            let name = column.map(|column| &column.name).into_iter().chain(member).cloned();
            mapping.columns.insert(role, Vec::from_iter(name).join("."));
        }
        let status = mapping.columns.get(&Role::Status).and_then(|name| table.column(name));
        if status.is_some_and(|status| self.was(table, Role::Status, status).is_some()) {
            mapping.unsent_status = mapping.unsent_status.or(self.unsent_status.clone());
            mapping.sent_status = mapping.sent_status.or(self.sent_status.clone());
        }
        let mut layout = Layout::recognise(table, &mapping)?;
        for marker in &layout.markers {
            if let Some(old) = self.was(table, marker.role(), &marker.column) {
                marker.require_same_meaning(old.kind, old.default.as_deref())?;
            }
        }
        // Parked events know their rows by it.
        let handle = self
            .columns
            .get(HANDLE)
            .and_then(|old| self.by_number(table, old).or(table.column(&old.name)));
        let handle = handle.filter(|column| column.sequence.is_some() || table.is_unique(column));
        layout.handle = handle.cloned().or(layout.handle);
        Ok(layout)
    }

    fn column(&self, role: Role) -> Option<&RecordedColumn> {
        self.columns.get(&role.to_string())
    }

    /// What is recorded of `column`, if it had this role.
    fn was(&self, table: &Table, role: Role, column: &Column) -> Option<&RecordedColumn> {
        self.column(role).filter(|old| match self.is_of(table) {
            true => old.number == column.number,
            false => old.name.eq_ignore_ascii_case(&column.name),
        })
    }

    fn by_number<'t>(&self, table: &'t Table, old: &RecordedColumn) -> Option<&'t Column> {
        table.columns.iter().find(|column| self.is_of(table) && column.number == old.number)
    }

    /// A column in `old`'s place that may be it under another name, while a column that is new, or
    /// has swapped names with it, has its own.
    fn by_place<'t>(&self, table: &'t Table, old: &RecordedColumn) -> Option<&'t Column> {
        let (then, now) = (&self.order, Vec::from_iter(table.column_names()));
        let was_at = then.iter().position(|name| *name == old.name)?;
        let is_at = now.iter().position(|name| *name == old.name).filter(|at| *at != was_at)?;
        let other = table.columns.get(was_at).filter(|other| other.kind == old.kind)?;
        let mut restored = now;
        restored.swap(was_at, is_at);
        (restored.len() >= then.len() && restored.iter().zip(then).all(|(a, b)| a == b))
            .then_some(other)
    }

    /// The column that had `column`'s role before, if that has been dropped.
    pub(super) fn dropped_predecessor(&self, table: &Table, column: &Column) -> Option<&str> {
        let is_dropped = |old: &&RecordedColumn| self.by_number(table, old).is_none();
        self.history().filter_map(|then| then(column)).find(is_dropped).map(|old| &*old.name)
    }

    fn successor<'t>(
        &self,
        table: &'t Table,
        role: Role,
        old: &RecordedColumn,
    ) -> Result<&'t Column> {
        let had_a_role = |column: &Column| {
            self.is_of(table) && self.columns.values().any(|old| old.number == column.number)
        };
        let name = &old.name;
        let same = self.by_number(table, old).or_else(|| self.by_place(table, old));
        let problem = match (table.column(name), same) {
            (Some(named), Some(renamed)) if !had_a_role(named) => format!(
                "its {role} could be \"{}\", which seems to have been renamed from \"{name}\", or the new \"{name}\"",
                renamed.name
            ),
            (_, Some(same)) => return Ok(same),
            (Some(_), None) if self.is_of(table) && MARKERS.contains(&role) => {
                format!("column \"{name}\" was made anew, so rows that were sent may look unsent")
            }
            (Some(named), None) if !had_a_role(named) => return Ok(named),
            _ => format!("column \"{name}\", which the route reads as its {role}, is gone"),
        };
        let or_none = match role {
            Role::Id | Role::Payload => String::new(),
            _ => format!(", or pass `--column {role}=` if none does"),
        };
        let fix =
            format!("name the column that plays this role with --column {role}=NAME{or_none}");
        Err(Error::failed(problem).with_fix(fix))
    }

    /// The present layout, and then the former ones, newest first. Each gives what a column of the
    /// present layout was then, if it has a role.
    pub(super) fn history<'a>(
        &'a self,
    ) -> impl Iterator<Item = impl Fn(&Column) -> Option<&'a RecordedColumn>> {
        [&self.columns].into_iter().chain(self.former.iter().rev()).map(move |then| {
            move |column: &Column| {
                let roles = || self.columns.iter().filter(|(_, now)| now.name == column.name);
                roles().find_map(|(role, _)| then.get(role)).or(roles().map(|(_, now)| now).next())
            }
        })
    }

    /// Whether the payloads have been rewritten as `jsonb`, which gives them other bytes.
    pub(super) fn has_normalised_payloads(&self) -> bool {
        const JSONB: u32 = 3802;
        let is_jsonb = |columns: &Columns| {
            columns.get(&Role::Payload.to_string()).is_some_and(|c| c.type_oid == JSONB)
        };
        is_jsonb(&self.columns) && !self.former.iter().all(is_jsonb)
    }

    /// Whether a column of this type held bytes, at any recorded time.
    pub(super) fn is_binary_type(&self, type_oid: u32) -> bool {
        let mut all = self.former.iter().chain([&self.columns]).flat_map(Columns::values);
        all.any(|column| (column.type_oid, column.kind) == (type_oid, Kind::Bytes))
    }
}

/// The sequence that `init` has added, or that its owner has on postroom's advice.
fn added_sequence<'t>(table: &'t Table, old: Option<&RecordedColumn>) -> Option<&'t Column> {
    table.columns.iter().find(|column| {
        column.sequence.as_ref().is_some_and(|sequence| {
            sequence.name.contains("postroom_seq") || old.is_none() && column.name == "seq"
        })
    })
}

#[cfg(test)]
mod tests {
    use super::super::layout::tests::table;
    use super::*;

    fn follow(before: &str, now: &str) -> Result<Layout> {
        let (before, none) = (table(before), Mapping::default());
        let spec = crate::outbox::OutboxSpec::resolve(&Default::default());
        let recorded =
            RecordedLayout::of(&before, &Layout::recognise(&before, &none)?, &spec, None);
        RecordedLayout::from_json(&recorded.to_json())?.follow(&table(now), &none, false)
    }

    #[test]
    fn a_name_that_passes_to_a_new_column_is_ambiguous_while_the_old_column_stays() {
        let error = follow("id payload", "id old_payload payload").unwrap_err();
        assert!(error.message().contains("could be \"old_payload\""), "{error}");
        assert_eq!(follow("id payload", "id - payload").unwrap().payload.number, 3);
    }

    #[test]
    fn a_marker_that_was_made_anew_is_refused() {
        let error = follow("id payload sent_at:time", "id payload - sent_at:time").unwrap_err();
        assert!(error.message().contains("made anew"), "{error}");
    }

    #[test]
    fn a_role_that_nothing_played_stays_empty() {
        let layout = follow("id payload", "id payload status:default topic sent:bool").unwrap();
        assert!(layout.markers.is_empty() && layout.aggregate_type.is_none());
    }

    /// It must open in every later release.
    #[test]
    fn the_stored_form_is_fixed() {
        const STORED: &str = r#"{"columns":{"id":{"default":null,"kind":"text","name":"a","number":1,"type_oid":25},"payload":{"default":null,"kind":"bytes","name":"b","number":2,"type_oid":17}},"former":[],"sent_status":null,"table_oid":1,"unsent_status":null}"#;
        let recorded = RecordedLayout::from_json(STORED).unwrap();
        let layout = recorded.follow(&table("x y"), &Mapping::default(), false).unwrap();
        assert_eq!((&*layout.id.name, &*layout.payload.name), ("x", "y"));
        assert!(recorded.is_binary_type(17) && !recorded.is_binary_type(25));
    }
}
