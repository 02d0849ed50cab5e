//! The definitions of tables at one position of a log.

use std::collections::BTreeMap;
use std::fmt;

use postroom_model::mysql::TableDefinition;
use serde::{Deserialize, Serialize};

use crate::charset;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub name: String,
}

impl TableName {
    pub fn of(table: &TableDefinition) -> Self {
        Self { database: table.database.clone(), name: table.name.clone() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.name)
    }
}

/// Names are matched exactly, so pass them through [`crate::Context::fold_case`].
///
/// A server may log `CREATE … IF NOT EXISTS` whether or not it created anything. To understand that,
/// the set must know that the name was free: see [`Self::list_tables`] and [`Self::list_databases`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definitions {
    databases: BTreeMap<String, Database>,
    lists_all_databases: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
struct Database {
    charset: Option<String>,
    /// A name with no definition may be a table's or a view's, or be free.
    tables: BTreeMap<String, Option<TableDefinition>>,
    lists_all_tables: bool,
}

impl Definitions {
    pub fn get(&self, database: &str, name: &str) -> Option<&TableDefinition> {
        self.databases.get(database)?.tables.get(name)?.as_ref()
    }

    /// Whether it has the name, with a definition or without.
    pub fn lists(&self, database: &str, name: &str) -> bool {
        self.databases.get(database).is_some_and(|database| database.tables.contains_key(name))
    }

    /// By database and name.
    pub fn tables(&self) -> impl Iterator<Item = &TableDefinition> {
        self.databases.values().flat_map(|database| database.tables.values().flatten())
    }

    pub fn insert(&mut self, table: TableDefinition) {
        self.put(&TableName::of(&table), Some(table));
    }

    /// Forgets the other definitions, but not their names.
    pub fn retain(&mut self, mut keep: impl FnMut(&TableDefinition) -> bool) {
        for table in self.databases.values_mut().flat_map(|database| database.tables.values_mut()) {
            table.take_if(|table| !keep(table));
        }
    }

    pub fn database_charset(&self, database: &str) -> Option<&str> {
        self.databases.get(database)?.charset.as_deref()
    }

    /// Without it, a new table there is understood only if it names its own character set.
    pub fn set_database_charset(&mut self, database: &str, charset: &str) {
        self.database(database).charset = Some(charset::canonical_name(charset));
    }

    /// Says that the database has these tables and views, and no others.
    pub fn list_tables(&mut self, database: &str, names: impl IntoIterator<Item = String>) {
        let database = self.database(database);
        database.tables = keep_listed(&mut database.tables, names);
        database.lists_all_tables = true;
    }

    /// Says that the server has these databases, and no others.
    pub fn list_databases(&mut self, names: impl IntoIterator<Item = String>) {
        self.databases = keep_listed(&mut self.databases, names);
        self.lists_all_databases = true;
    }

    fn database(&mut self, name: &str) -> &mut Database {
        self.databases.entry(name.to_owned()).or_default()
    }

    pub(crate) fn held(&self, table: &TableName) -> Option<&TableDefinition> {
        self.get(&table.database, &table.name)
    }

    pub(crate) fn tables_mut(&mut self) -> impl Iterator<Item = &mut TableDefinition> {
        self.databases.values_mut().flat_map(|database| database.tables.values_mut().flatten())
    }

    pub(crate) fn put(&mut self, table: &TableName, definition: Option<TableDefinition>) {
        self.database(&table.database).tables.insert(table.name.clone(), definition);
    }

    /// Frees the name.
    pub(crate) fn remove(&mut self, table: &TableName) -> Option<TableDefinition> {
        self.databases.get_mut(&table.database)?.tables.remove(&table.name)?
    }

    pub(crate) fn is_surely_free(&self, table: &TableName) -> bool {
        self.databases.get(&table.database).is_some_and(|database| {
            database.lists_all_tables && !database.tables.contains_key(&table.name)
        })
    }

    pub(crate) fn is_database_surely_free(&self, database: &str) -> bool {
        self.lists_all_databases && !self.databases.contains_key(database)
    }

    pub(crate) fn names_in(&self, database: &str) -> Vec<TableName> {
        let names = self.databases.get(database).into_iter().flat_map(|held| held.tables.keys());
        names.map(|name| TableName { database: database.to_owned(), name: name.clone() }).collect()
    }

    pub(crate) fn database_names(&self) -> Vec<String> {
        self.databases.keys().cloned().collect()
    }

    pub(crate) fn put_empty_database(&mut self, name: &str, charset: Option<String>) {
        *self.database(name) =
            Database { charset, tables: BTreeMap::new(), lists_all_tables: true };
    }

    /// Notes that the database exists, and returns the place of its character set.
    pub(crate) fn database_charset_mut(&mut self, name: &str) -> &mut Option<String> {
        &mut self.database(name).charset
    }

    pub(crate) fn remove_database(&mut self, name: &str) {
        self.databases.remove(name);
    }
}

fn keep_listed<T: Default>(
    known: &mut BTreeMap<String, T>,
    names: impl IntoIterator<Item = String>,
) -> BTreeMap<String, T> {
    let mut listed = BTreeMap::new();
    for name in names {
        listed.entry(name).or_insert_with_key(|name| known.remove(name).unwrap_or_default());
    }
    listed
}
