//! Which column of a table plays which role.

use std::collections::BTreeMap;

use super::libraries::Library;
use super::marker::Marker;
use super::roles::Finder;
use crate::spec::{Mapping, Role};
use crate::sql::{Column, DialectExt, Kind, Table};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) struct Layout {
    pub(crate) id: Column,
    pub(crate) payload: Column,
    /// Holds the payload instead, where it is not NULL.
    pub(crate) payload_bytes: Option<Column>,
    pub(crate) key: Option<Column>,
    pub(crate) aggregate_type: Option<Column>,
    pub(crate) event_type: Option<Column>,
    pub(crate) headers: Option<Column>,
    pub(crate) schema_version: Option<Column>,
    /// What gives the order of writing.
    pub(crate) seq: Option<Column>,
    pub(crate) created_at: Option<Column>,
    pub(crate) not_before: Option<Column>,
    /// The roles that a member of a column's JSON plays. Of these, only the payload has its column
    /// above too, since no statement can use the others.
    pub(super) members: BTreeMap<Role, (Column, String)>,
    /// The conditions that a row must meet to be an event.
    pub(super) filters: Vec<String>,
    /// The columns whose times may be in UTC or in the server's zone.
    pub(super) in_unknown_zone: Vec<String>,
    /// What tells one row from all others, for marking or deleting it.
    pub(crate) handle: Option<Column>,
    /// The first of these says whether a row is unsent. Marking sets them all.
    pub(crate) markers: Vec<Marker>,
}

impl Layout {
    pub(super) fn recognise(table: &Table, mapping: &Mapping) -> Result<Self> {
        let finder = Finder::new(table, mapping);
        let members = finder.members()?;
        let find = |role| match members.get(&role) {
            Some((column, _)) => Ok((role == Role::Payload).then(|| column.clone())),
            None => finder.find(role).map(|column| column.cloned()),
        };
        let not_before = find(Role::NotBefore)?;
        if let Some(column) =
            not_before.as_ref().filter(|c| table.dialect.syntax().time_of(c).is_none())
        {
            return Err(Error::failed(format!("column \"{}\" holds no times", column.name))
                .with_fix(
                    "give not_before a column of times, or of integers that count from 1970",
                ));
        }
        let primary_key = match table.primary_key().as_slice() {
            [only] => Some((*only).clone()),
            _ => None,
        };
        let seq = find(Role::Seq)?;
        if let Some(seq) = seq.as_ref().filter(|seq| seq.kind != Kind::Integer) {
            return Err(Error::failed(format!("column \"{}\" is no integer", seq.name))
                .with_fix("to order by a time, give it as --column created_at=NAME"));
        }
        let serial_id = table.column("id").cloned();
        let id = find(Role::Id)?.or(serial_id).or(primary_key.clone()).or(seq.clone());
        let id = id.ok_or_else(|| missing(Role::Id, table))?;

        // Under a key of several columns an id is likely to repeat. Where it merely could, settling
        // checks that it doesn't.
        let id_should_be_unique = table.primary_key().is_empty() || id.kind == Kind::Uuid;
        let numbered = seq.clone().filter(|seq| seq.sequence.is_some());
        let handle = primary_key
            .or(numbered.clone().filter(|seq| !seq.nullable))
            .or(Some(id.clone()).filter(|id| table.is_unique(id)))
            .or(numbered)
            .or(id_should_be_unique.then(|| id.clone()));

        // SQLite's writers take turns, so its own row numbers follow commit order.
        let rowid = Column { name: "_rowid_".to_owned(), kind: Kind::Integer, ..Column::default() };
        Ok(Self {
            payload: find(Role::Payload)?.ok_or_else(|| missing(Role::Payload, table))?,
            payload_bytes: find(Role::PayloadBytes)?,
            key: find(Role::Key)?,
            aggregate_type: find(Role::AggregateType)?,
            event_type: find(Role::EventType)?,
            headers: find(Role::Headers)?,
            schema_version: find(Role::SchemaVersion)?,
            seq: seq.or(table.has_rowid.then_some(rowid)),
            created_at: find(Role::CreatedAt)?,
            markers: Marker::recognise(&finder, mapping)?,
            filters: Library::of(table).conditions(table).chain(mapping.filter.clone()).collect(),
            in_unknown_zone: Vec::new(),
            not_before,
            members,
            handle,
            id,
        })
    }

    /// A role's column, and the member of its JSON if that is what plays the role.
    pub(super) fn place(&self, role: Role) -> Option<(&Column, Option<&String>)> {
        Some((self.column(role)?, self.members.get(&role).map(|(_, name)| name)))
    }

    pub(crate) fn has_key(&self) -> bool {
        self.column(Role::Key).is_some()
    }

    pub(super) fn column(&self, role: Role) -> Option<&Column> {
        if let Some((column, _)) = self.members.get(&role) {
            return Some(column);
        }
        match role {
            Role::Id => Some(&self.id),
            Role::NotBefore => self.not_before.as_ref(),
            Role::Payload => Some(&self.payload),
            Role::PayloadBytes => self.payload_bytes.as_ref(),
            Role::Key => self.key.as_ref(),
            Role::AggregateType => self.aggregate_type.as_ref(),
            Role::EventType => self.event_type.as_ref(),
            Role::Headers => self.headers.as_ref(),
            Role::SchemaVersion => self.schema_version.as_ref(),
            Role::Seq => self.seq.as_ref(),
            Role::CreatedAt => self.created_at.as_ref(),
            Role::SentFlag | Role::SentAt | Role::Status => self
                .markers
                .iter()
                .find(|marker| marker.role() == role)
                .map(|marker| &marker.column),
        }
    }
}

fn missing(role: Role, table: &Table) -> Error {
    let columns = table.column_names().collect::<Vec<_>>().join(", ");
    Error::failed(format!("none of its columns looks like the event's {role} (it has {columns})"))
        .with_fix(format!("name the column with --column {role}=NAME"))
}

#[cfg(test)]
pub(super) mod tests {
    use postroom::{Dialect, TableName};

    use super::*;
    use crate::sql::Sequence;

    /// Columns are `name[:trait]…`, or `-` for one that was dropped.
    pub(in crate::outbox) fn table(columns: &str) -> Table {
        let column = |(spec, number): (&str, i16)| {
            let has = |word: &str| spec.split(':').skip(1).any(|t| t == word);
            let kinds = [("serial", Kind::Integer), ("time", Kind::Time), ("bool", Kind::Boolean)];
            Column {
                name: spec.split(':').next().unwrap().to_owned(),
                kind: kinds.into_iter().find(|(word, _)| has(word)).map_or(Kind::Text, |k| k.1),
                number,
                nullable: !has("pk"),
                in_primary_key: has("pk"),
                default: has("default").then(|| "'NEW'::text".to_owned()),
                sequence: has("serial").then(|| Sequence {
                    oid: 1,
                    name: String::new(),
                    always_rises: true,
                }),
                ..Column::default()
            }
        };
        Table {
            dialect: Dialect::Postgres,
            database: "app".to_owned(),
            name: TableName::new(None, "outbox"),
            columns: columns
                .split(' ')
                .zip(1..)
                .filter(|(spec, _)| *spec != "-")
                .map(column)
                .collect(),
            oid: 1,
            unique_keys: Vec::new(),
            is_partitioned: false,
            has_rowid: false,
            keeps_no_rows: false,
        }
    }

    fn recognise(columns: &str, mapped: &[(&str, &str)]) -> Result<Layout> {
        let mapped = mapped.iter().map(|(role, name)| (role.parse().unwrap(), name.to_string()));
        Layout::recognise(
            &table(columns),
            &Mapping { columns: mapped.collect(), ..Mapping::default() },
        )
    }

    fn name(column: &Option<Column>) -> &str {
        column.as_ref().map_or("-", |column| &column.name)
    }

    #[test]
    fn usual_names_match_in_any_case() {
        let layout = recognise("Id:pk routingKey Message_Type Body IsSent:bool", &[]).unwrap();
        assert_eq!((name(&layout.key), name(&layout.event_type)), ("routingKey", "Message_Type"));
        assert_eq!((layout.payload.name.as_str(), layout.markers.len()), ("Body", 1));
    }

    #[test]
    fn a_message_id_beside_a_serial_is_the_event_id() {
        let layout = recognise("id:serial:pk message_id payload", &[]).unwrap();
        assert_eq!(layout.id.name, "message_id");
        assert_eq!((name(&layout.seq), name(&layout.handle)), ("id", "id"));
        assert_eq!(recognise("id:serial:pk payload", &[]).unwrap().id.name, "id");
    }

    #[test]
    fn an_ambiguous_table_names_the_candidates_until_it_is_mapped() {
        let error = recognise("id payload body", &[]).unwrap_err().to_string();
        assert!(error.contains(r#""payload", "body""#) && error.contains("--column payload="));
        assert_eq!(
            recognise("id payload body", &[("payload", "BODY")]).unwrap().payload.name,
            "body"
        );
    }

    #[test]
    fn a_time_that_is_filled_on_insert_is_no_marker() {
        assert!(recognise("id payload sent_at:time:default", &[]).unwrap().markers.is_empty());
    }

    #[test]
    fn an_id_that_may_repeat_is_no_handle() {
        assert_eq!(name(&recognise("tenant:pk id:pk payload", &[]).unwrap().handle), "-");
    }
}
