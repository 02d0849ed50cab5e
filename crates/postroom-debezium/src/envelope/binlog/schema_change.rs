//! The records of the topic of schema changes: one for each table that a statement changes, or else
//! one for the statement.

use std::sync::Arc;

use postroom_model::mysql::{ColumnDefinition, Flavor, TableDefinition};
use postroom_model::{SchemaChange, TableChange};

use super::statement::Statement;
use crate::Binlog;
use crate::config::Tables;
use crate::connect::{Datum, Draft, Schema, Typed};
use crate::envelope::source::{Source, now_ns};
use crate::envelope::{Settings, schemas};
use crate::error::Result;
use crate::java::sort_as_hash_map;
use crate::types::{MySqlModes, escaped};

pub(in crate::envelope) struct SchemaChanges {
    topic: Arc<str>,
    schemas: [Arc<Schema>; 2],
    options: Binlog,
    tables: Tables,
    modes: MySqlModes,
}

/// What one record says.
struct Part<'a> {
    database: &'a str,
    /// As the source block has it.
    tables: Option<String>,
    statement: String,
    change: Option<&'a TableChange>,
}

impl SchemaChanges {
    /// `None` if they aren't sent.
    pub(in crate::envelope) fn new(settings: &Settings, tables: &Tables) -> Option<Self> {
        let options = settings.binlog.as_ref().filter(|binlog| binlog.sends_schema_changes)?;
        Some(Self {
            topic: settings.prefix.as_str().into(),
            schemas: schemas::schema_change(options.flavor),
            options: options.clone(),
            tables: tables.clone(),
            modes: settings.mysql_modes.clone()?,
        })
    }

    pub(in crate::envelope) fn drafts(
        &self,
        change: &SchemaChange,
        source: &Source,
    ) -> Result<Vec<Draft>> {
        let mut drafts = Vec::new();
        for Part { database, tables, statement, change: table } in self.parts(change)? {
            let is_wanted = database.is_empty()
                || !self.options.describes_only_captured_databases
                    && !self.options.describes_only_captured_tables
                || self.tables.has_schema(database)?;
            if !is_wanted {
                continue;
            }
            let database = Datum::text(database);
            let names = [database.clone(), tables.map(Datum::text).unwrap_or_default()];
            let value = Datum::Struct(vec![
                source.of_statement(names, change.snapshot),
                Datum::Int(now_ns() / 1_000_000),
                database.clone(),
                Datum::Null,
                Datum::text(statement),
                Datum::Array(table.iter().map(|table| self.change(table)).collect()),
            ]);
            let [key_schema, value_schema] = &self.schemas;
            let key = Typed::new(key_schema, Datum::Struct(vec![database]));
            let draft = Draft::new(&self.topic, key, Typed::new(value_schema, value));
            drafts.push(Draft { partition: Some(0), ..draft });
        }
        Ok(drafts)
    }

    fn parts<'a>(&self, change: &'a SchemaChange) -> Result<Vec<Part<'a>>> {
        let statement = Statement::new(&change.statement);
        if !statement.is_sent() {
            return Ok(Vec::new());
        }
        let only_captured = self.options.describes_only_captured_tables;
        let alone = |tables, statement: &str| {
            let (database, statement) = (&change.database, statement.to_owned());
            vec![Part { database, tables, statement, change: None }]
        };
        let is_of_database = statement.is_about("DATABASE") || statement.is_about("SCHEMA");
        if is_of_database && !statement.starts_with(&["ALTER"])
            || change.snapshot.is_some() && change.tables.is_empty()
        {
            return Ok(alone(None, statement.bare()));
        }
        // `ALTER TABLE` may alter and then rename its one table, and `CREATE OR REPLACE` drops it first.
        let has_list = statement.starts_with(&["DROP"]) || statement.starts_with(&["RENAME"]);
        let changes = match &change.tables[..] {
            [.., last] if !has_list => std::slice::from_ref(last),
            all => all,
        };
        if is_of_database || changes.is_empty() || !self.heeds(&statement, changes)? {
            let parts = (!only_captured).then(|| alone(Some(String::new()), statement.whole()));
            return Ok(parts.unwrap_or_default());
        }
        let renames = statement.starts_with(&["RENAME"]).then(|| statement.renames());
        let renames = renames.filter(|renames| renames.len() == changes.len());
        let lists = changes.chunk_by(|one, next| name_of(one).0 == name_of(next).0);
        let lists = lists.flat_map(|run| std::iter::repeat_n(table_list(run), run.len()));
        let mut parts = Vec::new();
        for (index, (table, list)) in changes.iter().zip(lists).enumerate() {
            let (database, name) = name_of(table);
            if only_captured && !self.tables.captures(database, name)? {
                continue;
            }
            // Debezium describes tables as the whole statement leaves them.
            let is_gone = changes[index + 1..].iter().any(|later| {
                matches!(later, TableChange::Renamed { old_database, old_name, .. }
                    if old_database == database && old_name == name)
            });
            parts.push(Part {
                database,
                tables: Some(list),
                statement: match (table, &renames) {
                    (TableChange::Dropped { .. }, _) => statement.drop_of(database, name),
                    (_, Some(renames)) => renames[index].clone(),
                    _ => statement.bare().to_owned(),
                },
                change: (!is_gone).then_some(table),
            });
        }
        Ok(parts)
    }

    /// Of the statements about indexes, Debezium heeds only one that may give a captured table its key.
    fn heeds(&self, statement: &Statement<'_>, changes: &[TableChange]) -> Result<bool> {
        let ([TableChange::Altered(table)], true) = (changes, statement.is_about("INDEX")) else {
            return Ok(true);
        };
        let mut before = TableDefinition::clone(table);
        let added = before.unique_keys.pop();
        Ok(statement.starts_with(&["CREATE", "UNIQUE"])
            && added.is_some_and(|key| !key.has_expression)
            && before.key().is_empty()
            && self.tables.captures(&table.database, &table.name)?)
    }

    fn change(&self, change: &TableChange) -> Datum {
        let (kind, table) = match change {
            TableChange::Created(table) => ("CREATE", self.table(table)),
            TableChange::Altered(table) | TableChange::Renamed { table, .. } => {
                ("ALTER", self.table(table))
            }
            TableChange::Dropped { .. } => ("DROP", Datum::Null),
        };
        let (database, name) = name_of(change);
        let [database, name] = [database, name].map(|name| name.replace('"', "\"\""));
        let id = Datum::text(format!("\"{database}\".\"{name}\""));
        Datum::Struct(vec![Datum::literal(kind), id, table])
    }

    fn table(&self, table: &TableDefinition) -> Datum {
        let key = table.key().into_iter().map(|index| Datum::text(&table.columns[index].name));
        let columns = table.columns.iter().zip(1..).map(|(column, at)| self.column(column, at));
        let comment = table.comment.as_deref().filter(|_| self.modes.has_comments).map(escaped);
        Datum::Struct(vec![
            Datum::text(&table.charset),
            Datum::Array(key.collect()),
            Datum::Array(columns.collect()),
            comment.map(Datum::text).unwrap_or_default(),
        ])
    }

    fn column(&self, column: &ColumnDefinition, position: i64) -> Datum {
        let declared = self.modes.declared(column);
        let number = |number: Option<i32>| number.map_or(Datum::Null, |it| Datum::Int(it.into()));
        let labels = column
            .data_type
            .labels
            .iter()
            .map(|label| Datum::text(format!("'{}'", escaped(label))));
        let labels: Vec<_> = labels.collect();
        // MariaDB's connector takes `ON UPDATE` for a part of the default before it.
        let is_stamped = column.on_update_current_timestamp
            && (self.options.flavor == Flavor::MySql || column.default.is_none());
        let is_set_by_server = Datum::Bool(column.is_auto_increment || is_stamped);
        Datum::Struct(vec![
            Datum::text(&column.name),
            Datum::Int(declared.jdbc_type.into()),
            Datum::Null,
            Datum::text(&declared.type_name),
            Datum::text(declared.type_name),
            declared.charset.map(Datum::text).unwrap_or_default(),
            number(declared.length),
            number(declared.scale),
            Datum::Int(position),
            Datum::Bool(column.nullable),
            is_set_by_server.clone(),
            is_set_by_server,
            declared.comment.map(Datum::text).unwrap_or_default(),
            declared.default.map(Datum::text).unwrap_or_default(),
            if labels.is_empty() { Datum::Null } else { Datum::Array(labels) },
        ])
    }
}

/// The database and the table, after the change.
fn name_of(change: &TableChange) -> (&str, &str) {
    match change {
        TableChange::Created(table)
        | TableChange::Altered(table)
        | TableChange::Renamed { table, .. } => (&table.database, &table.name),
        TableChange::Dropped { database, name } => (database, name),
    }
}

/// In the order of a `HashSet`.
fn table_list(changes: &[TableChange]) -> String {
    let entry = |(database, name)| (format!("{database}.{name}"), name);
    let names: indexmap::IndexMap<_, &str> = changes.iter().map(name_of).map(entry).collect();
    let mut names: Vec<_> = names.into_iter().collect();
    sort_as_hash_map(&mut names);
    names.into_iter().map(|(_, name)| name).collect::<Vec<_>>().join(",")
}
