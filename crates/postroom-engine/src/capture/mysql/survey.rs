//! Which tables are captured at one position of the binlog.

use std::fmt;
use std::sync::Arc;

use postroom::{Dialect, TableName};
use postroom_model::Table;
use postroom_model::mysql::TableDefinition;
use postroom_mysql_ddl::Definitions;
use sha2::{Digest, Sha256};

use super::Capture;
use super::snapshot::Cursor;
use crate::Result;
use crate::capture::backend::CapturedTable;

#[derive(Default)]
pub(in crate::capture) struct Survey {
    /// Of other tables too.
    pub(super) definitions: Arc<Definitions>,
    /// Ordered by database and name.
    pub(super) captured: Vec<Captured>,
}

#[derive(Clone)]
pub(in crate::capture) struct Captured {
    pub(super) definition: Arc<TableDefinition>,
    pub(super) table: Arc<Table>,
    key: Arc<[String]>,
}

impl Survey {
    /// A table that is as it was in `earlier` keeps its layout.
    pub(super) fn new(
        capture: &Capture,
        definitions: &Arc<Definitions>,
        earlier: &Self,
    ) -> Result<Self> {
        let mut captured = Vec::new();
        for definition in definitions.tables().filter(|table| !table.is_sequence) {
            if capture.follows(&definition.database, &definition.name)? {
                captured.push(earlier.as_defined(definition));
            }
        }
        Ok(Self { definitions: definitions.clone(), captured })
    }

    pub(super) fn get(&self, database: &str, name: &str) -> Option<&Captured> {
        let place =
            self.captured.binary_search_by(|it| (it.schema(), it.name()).cmp(&(database, name)));
        self.captured.get(place.ok()?)
    }

    /// Its own table, if that has this definition.
    pub(super) fn as_defined(&self, definition: &TableDefinition) -> Captured {
        let own = self.get(&definition.database, &definition.name);
        let own = own.filter(|own| *own.definition == *definition);
        own.cloned().unwrap_or_else(|| Captured::new(definition))
    }
}

impl Captured {
    pub(super) fn new(definition: &TableDefinition) -> Self {
        // It is part of a change's id, so every run must give the same.
        let digest = Sha256::digest(format!("{}\0{}", definition.database, definition.name));
        let oid = u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]]);
        let table = Table::from_definition(oid, definition);
        let key = table.key.iter().map(|index| table.columns[*index].name.clone()).collect();
        Self { definition: definition.clone().into(), table: table.into(), key }
    }

    pub(super) fn quoted(&self) -> String {
        TableName::new(Some(self.schema()), self.name()).quoted(Dialect::MySql)
    }
}

impl CapturedTable for Captured {
    fn schema(&self) -> &str {
        &self.definition.database
    }

    fn name(&self) -> &str {
        &self.definition.name
    }

    fn key(&self) -> &[String] {
        &self.key
    }

    fn can_be_read_in_chunks(&self) -> bool {
        Cursor::new(self).is_some()
    }

    fn number(&self) -> u32 {
        self.table.oid
    }
}

impl fmt::Display for Captured {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.fmt(f)
    }
}
