//! Under which definition each row of the binlog was written.
//!
//! # Why no value lands in the wrong column
//!
//! A table map with full metadata names its columns, and then it rules. Otherwise a definition is one
//! that the [catalog] was proved to have had at some position, with every statement since applied to
//! it. A statement that isn't understood takes it away, and only another such proof brings it back.
//! With none, the rows aren't read.
//!
//! Each table map is checked against the definition too, and so is the catalog as the reader starts,
//! and whenever it has caught up. That finds DDL that was kept out of the binlog.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use postroom_binlog::{Connection, Position, RowDecoder, Statement, TableMap};
use postroom_model::mysql::{ColumnDefinition, TableDefinition, are_shown_alike};
use postroom_mysql_ddl::{Context, Definitions, Outcome, StatementKind, TableName, difference};
use sha2::{Digest, Sha256};

use super::{Bookmark, Scope, Server, catalog, explain, labels, offset_of};
use crate::{Error, Result};

const COMPARISON_INTERVAL: Duration = Duration::from_secs(60);
/// Comparisons get one part in this many of the time, however many tables there are.
const COMPARISON_TIME_SHARE: u32 = 200;

pub(crate) struct Layout {
    /// It stays the same `Arc` for as long as it is equal.
    pub(crate) definition: Arc<TableDefinition>,
    pub(super) decoder: RowDecoder,
}

/// A layout, after the map that it was last checked against, unless it is in doubt.
type Checked = (Option<Arc<TableMap>>, Arc<Layout>);

pub(super) struct Layouts {
    server: Server,
    scope: Scope,
    context: Context,
    pub(super) definitions: Arc<Definitions>,
    /// By database and table.
    known: HashMap<String, HashMap<String, Checked>>,
    comparison: Option<Comparison>,
    next_comparison: Instant,
}

/// The catalog, as it was before an offset that the stream has yet to reach.
struct Comparison {
    catalog: Definitions,
    offset: u64,
    has_full_metadata: bool,
}

impl Layouts {
    /// Fails if a table would be misread from this bookmark on.
    pub(super) fn new(
        server: &Server,
        connection: &mut Connection,
        scope: &Scope,
        from: &Bookmark,
    ) -> Result<Self> {
        let mut layouts = Self {
            server: server.clone(),
            scope: scope.clone(),
            context: catalog::context(connection)?,
            definitions: from.definitions.clone(),
            known: HashMap::new(),
            comparison: None,
            next_comparison: Instant::now(),
        };
        let comparison = layouts.read_catalog(connection)?;
        let is_suspect = |table: &TableDefinition| {
            !comparison.has_full_metadata && layouts.would_misread(table).is_some()
        };
        // Usually the binlog has the statement that made the difference.
        if comparison.catalog.tables().any(is_suspect) {
            let proved = catalog::as_of(server, connection, scope, &from.position)?.definitions;
            for table in proved.tables() {
                if let Some(held) = layouts.would_misread(table) {
                    layouts.require_accepted(held, table)?;
                    layouts.adopt(table);
                }
            }
        }
        Ok(Self { comparison: Some(comparison), ..layouts })
    }

    /// For a map of the transaction that ends at `position`.
    pub(super) fn of(&mut self, map: &Arc<TableMap>, position: &Position) -> Result<Arc<Layout>> {
        let known = self.known.get(&map.database).and_then(|tables| tables.get(&map.name));
        if let Some((Some(checked), layout)) = known
            && Arc::ptr_eq(checked, map)
        {
            return Ok(layout.clone());
        }
        let before = known.map(|(_, layout)| layout.definition.clone());
        let definition = self.definition_of(map, position)?;
        if !map.has_full_metadata() {
            labels::require_known(&definition)?;
        }
        let mut decoder = map.decoder(&definition).map_err(explain)?;
        decoder.marks_json_types = self.scope.marks_json_types;
        let definition =
            before.filter(|it| **it == definition).unwrap_or_else(|| definition.into());
        let layout = Arc::new(Layout { definition, decoder });
        let tables = self.known.entry(map.database.clone()).or_default();
        tables.insert(map.name.clone(), (Some(map.clone()), layout.clone()));
        Ok(layout)
    }

    fn definition_of(&mut self, map: &TableMap, position: &Position) -> Result<TableDefinition> {
        let TableName { database, name } = self.context.table_name(&map.database, &map.name);
        let held = self.definitions.get(&database, &name).cloned();
        let doubt = match held.as_ref().map(|held| (held, map.check(held))) {
            Some((held, Ok(()))) => return Ok(held.clone()),
            Some((_, Err(postroom_binlog::Error::Mismatch(mismatch)))) => mismatch.reason,
            Some((_, Err(error))) => return Err(explain(error)),
            None => "no statement that postroom understands gives them".to_owned(),
        };
        let found = if map.has_full_metadata() {
            let present =
                catalog::describe(&mut self.server.connect()?, &self.context, &database, &name);
            let present = present.or_else(|e| if e.is_outage() { Err(e) } else { Ok(None) })?;
            map.definition(present.or(held).as_ref()).map_err(explain)?
        } else {
            self.prove(position)?.get(&database, &name).filter(|it| map.check(it).is_ok()).cloned()
        };
        let Some(found) = found else {
            return Err(Error::failed(format!(
                "the columns that table {database}.{name} had are unknown: {doubt}, and the catalog \
                 can't stand in, since the table was changed again or is hidden from this user"
            ))
            .with_fix("SET GLOBAL binlog_row_metadata = FULL; keeps this from happening again"));
        };
        let found = TableDefinition { database, name, ..found };
        Arc::make_mut(&mut self.definitions).insert(found.clone());
        Ok(found)
    }

    /// Returns the definitions that the catalog proves for this position, and fills in those it lacks.
    fn prove(&mut self, position: &Position) -> Result<Definitions> {
        let mut connection = self.server.connect()?;
        let proved = catalog::as_of(&self.server, &mut connection, &self.scope, position)?;
        for table in proved.definitions.tables() {
            if self.definitions.get(&table.database, &table.name).is_none() {
                Arc::make_mut(&mut self.definitions).insert(table.clone());
            }
        }
        Ok(proved.definitions)
    }

    /// What a statement would do where no table is known.
    pub(super) fn read(&self, statement: &Statement) -> Outcome {
        Definitions::default()
            .apply(&statement.text, &catalog::context_of(statement, &self.context))
    }

    /// For a statement of the transaction that ends at `position`.
    pub(super) fn apply(&mut self, statement: &Statement, position: &Position) -> Result<Outcome> {
        let (bare, scope) = (self.read(statement), self.scope.clone());
        let is_watched = bare.kind == StatementKind::Unknown
            || bare.database.iter().any(|database| scope.watches(database))
            || catalog::redefined(&bare).any(|table| scope.watches(&table.database));
        if !is_watched || matches!(bare.kind, StatementKind::Other | StatementKind::TemporaryTable)
        {
            return Ok(bare);
        }
        let context = catalog::context_of(statement, &self.context);
        let mut outcome = Arc::make_mut(&mut self.definitions).apply(&statement.text, &context);
        let redefined = Vec::from_iter(catalog::redefined(&outcome).cloned());
        for TableName { database, name } in &redefined {
            self.doubt(database, name);
        }
        if let Some(Comparison { catalog, .. }) = &mut self.comparison {
            catalog.retain(|table| !redefined.contains(&TableName::of(table)));
        }
        if redefined.iter().any(|table| scope.follows(&table.database, &table.name)) {
            self.next_comparison = Instant::now();
        }
        // Of a table's events, only the last says what it is by now.
        let mut seen = Vec::new();
        let mut lacking = Vec::from_iter(outcome.events.iter_mut().rev().filter(|event| {
            let TableName { database, name } = &event.table;
            let is_last = !seen.contains(&event.table);
            seen.push(event.table.clone());
            is_last
                && event.definition.is_none()
                && event.change != postroom_mysql_ddl::Change::Dropped
                && redefined.contains(&event.table)
                && (scope.follows(database, name) || scope.describes_all && scope.watches(database))
        }));
        if !lacking.is_empty() {
            let proved = self.prove(position)?;
            for event in &mut lacking {
                event.definition = proved.get(&event.table.database, &event.table.name).cloned();
            }
        }
        Ok(outcome)
    }

    /// Has the table's next map checked again.
    fn doubt(&mut self, database: &str, name: &str) {
        let context = &self.context;
        let tables = self.known.iter_mut().filter(|(own, _)| context.fold_case(own) == database);
        let known = tables.flat_map(|(_, tables)| tables);
        known.filter(|(own, _)| context.fold_case(own) == name).for_each(|(_, it)| it.0 = None);
    }

    /// To be called between transactions. `is_idle` says that the stream may have caught up.
    pub(super) fn compare_with_catalog(&mut self, offset: u64, is_idle: bool) -> Result<()> {
        if self.comparison.is_none() && is_idle && Instant::now() >= self.next_comparison {
            self.comparison = Some(self.read_catalog(&mut self.server.connect()?)?);
        }
        let Some(Comparison { catalog, has_full_metadata, .. }) =
            self.comparison.take_if(|comparison| offset >= comparison.offset)
        else {
            return Ok(());
        };
        for table in catalog.tables() {
            if let Some(held) = self.would_misread(table).filter(|_| !has_full_metadata) {
                self.require_accepted(held, table)?;
            }
            let held = self.definitions.get(&table.database, &table.name);
            if held.is_none_or(|held| difference(held, table).is_some()) {
                self.adopt(table);
            }
        }
        Ok(())
    }

    fn read_catalog(&mut self, connection: &mut Connection) -> Result<Comparison> {
        let began = Instant::now();
        let catalog = catalog::read(connection, &self.context, &self.scope)?;
        let offset = offset_of(&connection.head().map_err(explain)?.read.file);
        let has_full_metadata = catalog::has_full_metadata(connection)?;
        let rest = COMPARISON_INTERVAL.max(began.elapsed() * COMPARISON_TIME_SHARE);
        self.next_comparison = Instant::now() + rest;
        Ok(Comparison { catalog, offset, has_full_metadata })
    }

    /// The definition of a followed table, if the rows that it has now would be misread by that.
    fn would_misread(&self, actual: &TableDefinition) -> Option<&TableDefinition> {
        let TableDefinition { database, name, .. } = actual;
        let held = self.definitions.get(database, name);
        held.filter(|held| self.scope.follows(database, name) && could_be_misread(held, actual))
    }

    fn require_accepted(&self, held: &TableDefinition, actual: &TableDefinition) -> Result<()> {
        let Some(difference) = difference(held, actual) else { return Ok(()) };
        let (table, gap) = (TableName::of(actual), gap_name(actual));
        let problem = format!(
            "table {table} was changed by a statement that is not in the binlog ({difference}), so \
             rows from around that time may be misread"
        );
        if self.scope.accepts(&gap) {
            tracing::warn!("{problem}; going on, since the gap was accepted");
            return Ok(());
        }
        Err(Error::failed(problem).with_fix(format!(
            "to read all further rows as the table is now, run the route with --accept-gap {gap}; \
             SET GLOBAL binlog_row_metadata = FULL; keeps this from happening again"
        )))
    }

    fn adopt(&mut self, table: &TableDefinition) {
        let mut adopted = table.clone();
        if let Some(held) = self.definitions.get(&table.database, &table.name) {
            labels::keep_known(&mut adopted, held);
        }
        Arc::make_mut(&mut self.definitions).insert(adopted);
        self.doubt(&table.database, &table.name);
    }
}

/// Whether rows of `actual` may pass for those of `held`, and mean something else.
fn could_be_misread(held: &TableDefinition, actual: &TableDefinition) -> bool {
    let pairs = || held.columns.iter().zip(&actual.columns);
    let is_misread = |(held, actual): (&ColumnDefinition, &ColumnDefinition)| {
        let (old, new) = (&held.data_type, &actual.data_type);
        !held.name.eq_ignore_ascii_case(&actual.name)
            || (old.is_unsigned, &old.charset) != (new.is_unsigned, &new.charset)
            || !are_shown_alike(&old.labels, &new.labels)
    };
    held.columns.len() == actual.columns.len()
        && pairs().all(|(held, actual)| held.data_type.name == actual.data_type.name)
        && pairs().any(is_misread)
}

/// A flag that is left in a unit file accepts no later change.
fn gap_name(table: &TableDefinition) -> String {
    let columns = table.columns.iter().map(|column| (&column.name, &column.data_type));
    let text = serde_json::json!([table.database, table.name, Vec::from_iter(columns)]).to_string();
    format!("columns-{}", hex::encode(&Sha256::digest(text)[..4]))
}
