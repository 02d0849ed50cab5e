//! One set of state tables, as it was found.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use postroom::{Dialect, TableName, ddl};

use super::dialect::{self, Parts, StoreDialect};
use super::schema::{self, FORMAT, FORMATS, ROUTES, definitions, table_names, written_tables};
use super::{Writer, Writers, nothing_else};
use crate::sql::Database;
use crate::{Error, Result};

/// Where state tables are, and which of their rows concern one schema's routes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Location {
    schema: Option<String>,
    /// Ends the keys of those routes, and the names of their tables.
    suffix: String,
}

impl Location {
    pub(super) fn new(schema: Option<&str>, suffix: &str) -> Self {
        Self { schema: schema.map(str::to_owned), suffix: suffix.to_owned() }
    }

    /// For the state of this outbox or inbox, with no server to ask.
    pub(crate) fn usual(dialect: Dialect, table: &TableName, schema: Option<&str>) -> Result<Self> {
        dialect::of(dialect).default_location(table, schema)
    }

    pub(crate) fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    pub(super) fn suffix(&self) -> &str {
        &self.suffix
    }

    pub(super) fn table(&self, name: &str) -> TableName {
        TableName::new(self.schema(), name)
    }

    /// What a relay must be granted, each as `RIGHTS ON TABLE`.
    pub(crate) fn needed_rights(&self, dialect: Dialect) -> Vec<String> {
        let on = |rights, name| format!("{rights} ON {}", self.table(name).quoted(dialect));
        let written = written_tables().map(|(name, _)| on("SELECT, INSERT, UPDATE, DELETE", name));
        [on("SELECT", FORMATS)].into_iter().chain(written).collect()
    }
}

/// Reading a table that isn't there gives no rows, and a column that isn't there gives NULL. So a
/// route can be planned and looked at before its tables are made or migrated.
#[derive(Clone)]
pub(crate) struct StateTables {
    pub(super) db: Database,
    pub(super) location: Location,
    pub(super) parts: Arc<Parts>,
    /// The rows of `postroom_formats`.
    pub(super) formats: Arc<BTreeMap<String, u32>>,
    /// The route's own outbox or inbox, if it is in this database.
    pub(super) own_table: Option<TableName>,
    /// Set if parking is to count among a consumer's writers.
    writers: Option<Arc<Writers>>,
}

impl StateTables {
    /// Refuses a format that only a later release knows.
    pub(super) async fn open(
        db: &Database,
        location: Location,
        own_table: Option<&TableName>,
    ) -> Result<Self> {
        let parts = db.query(dialect::of(db.dialect()).parts_sql(&location)).await?;
        let (parts, own_table) = (dialect::read_parts(&parts)?.into(), own_table.cloned());
        let mut tables = Self {
            db: db.clone(),
            location,
            parts,
            formats: Arc::default(),
            own_table,
            writers: None,
        };
        if tables.has(FORMATS) {
            let sql = format!("SELECT table_name, version FROM {}", tables.quoted(FORMATS));
            let rows = match db.query(sql).await {
                Err(error) if error.is_setup() => tables.require_rights().await.and(Err(error)),
                rows => rows,
            }?;
            let formats = rows.iter().map(|row| Ok((row.get("table_name")?, row.get("version")?)));
            tables.formats = Arc::new(formats.collect::<Result<_>>()?);
        }
        let own = tables.own_table.as_ref().map(|table| tables.qualified(table.name()));
        let own = own.map(|name| (name, ddl::OUTBOX_FORMAT.max(ddl::INBOX_FORMAT)));
        for (name, newest) in table_names().map(|name| (name.to_owned(), FORMAT)).chain(own) {
            let format = tables.formats.get(&name).copied().unwrap_or(0);
            schema::require_known(&format!("table \"{name}\""), format, newest)?;
        }
        Ok(tables)
    }

    /// The same tables, as they are now.
    pub(crate) async fn reopen(&self) -> Result<Self> {
        Self::open(&self.db, self.location.clone(), self.own_table.as_ref()).await
    }

    /// See [`Database::urgent`].
    pub(crate) fn urgent(&self, time_limit: std::time::Duration) -> Self {
        Self { db: self.db.urgent(time_limit), ..self.clone() }
    }

    pub(crate) fn with_writers(&self, writers: Option<Arc<Writers>>) -> Self {
        Self { writers, ..self.clone() }
    }

    /// Runs a script that parks events, atomically. Their source forgets them next, so it must last.
    pub(super) async fn park_durably(&self, script: String) -> Result<()> {
        let script = format!("{}{script}", self.sql().durable_commit());
        match &self.writers {
            Some(writers) => writers.write(Some(Writer::Parking), &script, &nothing_else).await,
            None => self.db.execute_atomically(script).await,
        }
    }

    pub(crate) fn db(&self) -> &Database {
        &self.db
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    pub(super) fn sql(&self) -> &'static dyn StoreDialect {
        dialect::of(self.db.dialect())
    }

    /// Whether any of them is there.
    pub(crate) fn exist(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Whether one statement can read both them and the route's own table.
    pub(crate) fn are_with_own_table(&self) -> bool {
        self.own_table.is_some()
    }

    /// Whether they are where an ORM's generated migration would drop them, on a database that has
    /// a better place.
    pub(crate) fn are_exposed(&self) -> bool {
        let own_schema = self.own_table.as_ref().and_then(TableName::schema);
        let has_schemas = self.sql().create_schema(&self.location).is_some();
        has_schemas && own_schema == self.location.schema()
    }

    pub(super) fn has(&self, table: &str) -> bool {
        self.parts.iter().any(|(name, _)| name == table)
    }

    pub(super) fn has_part(&self, table: &str, part: &str) -> bool {
        self.parts.contains(&(table.to_owned(), part.to_owned()))
    }

    pub(super) fn column_or_null(&self, table: &str, column: &str) -> String {
        if self.has_part(table, column) { column.to_owned() } else { format!("NULL AS {column}") }
    }

    pub(super) fn quoted(&self, table: &str) -> String {
        self.location.table(table).quoted(self.db.dialect())
    }

    pub(super) fn qualified(&self, name: &str) -> String {
        format!("{name}{}", self.location.suffix)
    }

    /// `None` for a name that belongs to another schema's routes.
    pub(super) fn unqualified<'n>(&self, name: &'n str) -> Option<&'n str> {
        name.strip_suffix(&self.location.suffix)
    }

    /// A route's key, as a literal.
    pub(super) fn key_sql(&self, key: &str) -> String {
        self.db.literal(&self.qualified(key))
    }

    /// Whether `init` created a table of this name.
    pub(crate) fn has_created(&self, table: &str) -> bool {
        self.formats.contains_key(&self.qualified(table))
    }

    /// The format that was last completed. Zero while they are still being created.
    pub(super) fn format(&self) -> u32 {
        match self.has(FORMATS) || !self.exist() {
            true => self.formats.get(ROUTES).copied().unwrap_or(0),
            false => 1,
        }
    }

    /// The tables that were there once, and are gone.
    pub(super) fn lost(&self) -> Vec<&'static str> {
        let expected = definitions().into_iter().filter(|table| table.since <= self.format());
        expected.map(|table| table.name).filter(|name| !self.has(name)).collect()
    }

    /// What is left says nothing true of a route, so it is neither shown nor run.
    pub(crate) fn require_whole(&self) -> Result<()> {
        match self.lost().join(", ") {
            lost if lost.is_empty() => Ok(()),
            lost => Err(Error::failed(format!(
                "some of postroom's own tables are missing, or hidden from this role: {lost}"
            ))
            .with_fix(format!(
                "restore them, or make them anew with {}; an outbox's parked events are then read \
                 again from their rows, and any others are lost",
                self.init_command()
            ))),
        }
    }

    pub(super) fn init_command(&self) -> &'static str {
        match self.own_table {
            Some(_) => "`postroom init URL --relay-role ROLE` (for an inbox, add --inbox)",
            None => "`postroom init --state URL --relay-role ROLE`",
        }
    }

    pub(crate) async fn require_rights(&self) -> Result<()> {
        self.sql().require_rights(self).await
    }
}

impl fmt::Display for StateTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.location.schema() {
            Some(schema) => write!(f, "postroom's tables in schema \"{schema}\""),
            None => f.write_str("postroom's tables"),
        }
    }
}
