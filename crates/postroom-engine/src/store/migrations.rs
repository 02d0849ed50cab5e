//! Bringing state tables to the present format.
//!
//! # Why a migration can be killed
//!
//! What is left to do is read from the catalog, never from a count of steps, and each statement adds
//! one thing. The version is written last. So whoever comes next finishes the work, even on MySQL,
//! where DDL commits by itself.

use postroom::{Dialect, TableName};

use super::schema::{FORMAT, FORMATS, PARKED, ROUTES, definitions, table_names};
use super::{Location, Phase, StateTables, dialect};

use crate::sql::DialectExt;
use crate::{Error, Result};

impl Location {
    /// Statements that make the tables where there are none, and are safe to repeat.
    pub(crate) fn creation_sql(&self, dialect: Dialect) -> Vec<String> {
        let sql = dialect::of(dialect);
        let mut statements = Vec::from_iter(sql.create_schema(self));
        for table in definitions() {
            statements.extend(sql.create_table(&self.table(table.name), &table));
        }
        statements.push(self.versions_sql(dialect));
        statements
    }

    fn versions_sql(&self, dialect: Dialect) -> String {
        let rows: Vec<_> = table_names().map(|table| format!("('{table}', {FORMAT})")).collect();
        self.insert_formats_sql(dialect, &rows.join(", "))
    }

    /// Records that `init` has created an outbox or an inbox.
    pub(crate) fn record_table_sql(
        &self,
        dialect: Dialect,
        table: &TableName,
        format: u32,
    ) -> String {
        let is_unplaced = table.schema().is_none() && !self.suffix().is_empty();
        let name = match dialect::of(dialect).current_suffix_sql().filter(|_| is_unplaced) {
            Some(suffix) => format!("{} || {suffix}", dialect.literal(table.name())),
            None => dialect.literal(&format!("{}{}", table.name(), self.suffix())),
        };
        self.insert_formats_sql(dialect, &format!("({name}, {format})"))
    }

    /// Records that such a table has been brought to a later format.
    pub(crate) fn raise_format_sql(
        &self,
        dialect: Dialect,
        table: &TableName,
        format: u32,
    ) -> String {
        format!(
            "UPDATE {} SET version = {format} WHERE table_name = {} AND version < {format};",
            self.table(FORMATS).quoted(dialect),
            dialect.literal(&format!("{}{}", table.name(), self.suffix()))
        )
    }

    fn insert_formats_sql(&self, dialect: Dialect, rows: &str) -> String {
        format!(
            "INSERT INTO {} (table_name, version)\nVALUES {rows}\n{};",
            self.table(FORMATS).quoted(dialect),
            dialect.syntax().unless_present("table_name")
        )
    }
}

impl StateTables {
    /// What is left to do, which may be nothing. It also makes lost tables anew.
    pub(crate) fn migration_sql(&self) -> Vec<String> {
        let (dialect, sql, location) = (self.db.dialect(), self.sql(), &self.location);
        if !self.exist() {
            return location.creation_sql(dialect);
        }
        let (mut created, mut altered) = (Vec::new(), Vec::new());
        // The slot has passed the rows whose events were parked, so only a drain finds them again.
        if self.lost().contains(&PARKED) && self.has(ROUTES) {
            created.push(format!(
                "UPDATE {} SET slot_phase = '{}' WHERE slot_phase = '{}' AND outbox <> '';",
                self.quoted(ROUTES),
                Phase::Drain,
                Phase::Stream,
            ));
        }
        for table in definitions() {
            let name = location.table(table.name);
            if !self.has(table.name) {
                created.extend(sql.create_table(&name, &table));
                continue;
            }
            let columns = table.columns.iter().filter(|c| !self.has_part(table.name, c.0));
            altered.extend(columns.map(|column| sql.add_column(&name, column)));
            let indexes = (0..table.indexes.len())
                .filter(|index| !self.has_part(table.name, table.indexes[*index].0));
            altered.extend(indexes.map(|index| sql.add_index(&name, &table, index)));
        }
        let is_current = table_names().all(|table| self.formats.get(table) == Some(&FORMAT));
        if created.is_empty() && altered.is_empty() && is_current {
            return Vec::new();
        }
        let mut statements = [created, sql.briefly(altered), self.grants_sql()].concat();
        let names: Vec<_> = table_names().map(|table| format!("'{table}'")).collect();
        statements.push(location.versions_sql(dialect));
        statements.push(format!(
            "UPDATE {} SET version = {FORMAT} WHERE version < {FORMAT} AND table_name IN ({});",
            self.quoted(FORMATS),
            names.join(", ")
        ));
        statements
    }

    /// Lets whoever could use the old tables use the new ones, even if an earlier try made them.
    fn grants_sql(&self) -> Vec<String> {
        let is_old = |name: &&str| *name != FORMATS && self.has(name);
        let Some(model) = table_names().find(is_old) else { return Vec::new() };
        let new =
            definitions().into_iter().filter(|t| t.since > self.format() || !self.has(t.name));
        let table = |name| self.location.table(name);
        let new = new.map(|new| new.name).filter(|name| *name != model);
        new.filter_map(|name| self.sql().copy_grants(&table(model), &table(name))).collect()
    }

    /// What [`Self::migrate`] would do, in words. Fails if this role may not do it.
    pub(crate) async fn plan_migration(&self) -> Result<Option<String>> {
        if self.migration_sql().is_empty() {
            return Ok(None);
        }
        let (purpose, problem) = match self.format() {
            0 => {
                (format!("create {self}"), "are missing, and this role may not create them".into())
            }
            format => (
                format!("migrate {self} to format {FORMAT}"),
                format!("are in format {format}, and this role may not migrate them"),
            ),
        };
        if self.sql().may_migrate(self).await? {
            return Ok(Some(purpose));
        }
        Err(Error::failed(format!("postroom's state tables {problem}")).with_fix(format!(
            "as their owner, run {}, or apply the SQL that it gives with --print",
            self.init_command()
        )))
    }

    pub(crate) async fn migrate(&self) -> Result<()> {
        let mut statements = self.migration_sql();
        while !statements.is_empty() {
            let script = self.db.syntax().migration(&statements.join("\n"));
            let Err(error) = self.db.execute(script).await else { break };
            // Another relay may have been doing the same.
            let left = self.reopen().await?.migration_sql();
            if left == statements {
                return Err(error);
            }
            statements = left;
        }
        Ok(())
    }
}
