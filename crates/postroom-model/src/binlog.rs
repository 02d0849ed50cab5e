//! What only a binlog has to say: where an event stands in it, and which statements changed tables.

use std::sync::Arc;

use bytes::Bytes;

use crate::mysql::{ColumnDefinition, TableDefinition};
use crate::{ReplicaIdentity, SnapshotPlace, Table, TableColumn, Type, TypeKind};

/// In the text of a streamed JSON value, a reader may put this before each double, time, datetime and
/// binary string. Debezium spells those in its own way, and the text alone doesn't tell them from
/// decimals and strings. To JSON it is white space, which the server never writes.
pub const JSON_TYPE_MARK: u8 = b'\t';

/// Where in a binlog an event begins. A snapshot's has only its file, its position and its time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BinlogPlace {
    /// Of the server that wrote the event first.
    pub server_id: u32,
    /// Of the transaction, as its server writes it.
    pub gtid: Option<Arc<str>>,
    pub file: Arc<str>,
    /// Of the event, or of the compressed payload around it.
    pub position: u64,
    /// How many rows of a rows event come before the next change.
    pub row: u32,
    /// The connection that began the transaction, where the log names it.
    pub thread: Option<u32>,
    /// The statement that changed the rows, where the log has it.
    pub query: Option<Bytes>,
    /// On MySQL with GTIDs, the original commit's time. Otherwise the event's whole second.
    pub time_us: i64,
}

/// A logged statement that neither writes rows nor controls a transaction, or one that a snapshot
/// makes up to say what there is.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SchemaChange {
    /// The connection's default database, or empty.
    pub database: String,
    /// As it was logged.
    pub statement: String,
    /// In the statement's order, captured or not.
    pub tables: Vec<TableChange>,
    /// Of a made-up one. It is `last` if the snapshot has no rows and this is its last statement, and
    /// has no other flag.
    pub snapshot: Option<SnapshotPlace>,
}

/// A definition is the table's after the change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableChange {
    Created(Arc<TableDefinition>),
    /// Also by `CREATE INDEX` and `DROP INDEX`.
    Altered(Arc<TableDefinition>),
    Renamed {
        old_database: String,
        old_name: String,
        table: Arc<TableDefinition>,
    },
    Dropped {
        database: String,
        name: String,
    },
}

impl Table {
    /// A table of MySQL or MariaDB, whose `schema` is its database. `oid` is any number that no other
    /// table of the run has.
    pub fn from_definition(oid: u32, definition: &TableDefinition) -> Self {
        Self {
            oid,
            schema: definition.database.clone(),
            name: definition.name.clone(),
            columns: definition.columns.iter().map(column_of).collect(),
            key: definition.key(),
            replica_identity: ReplicaIdentity::Full,
        }
    }
}

impl TableDefinition {
    /// Indexes into `columns`: of the primary key, or else of the first unique key whose parts are all
    /// columns that can't be NULL. Debezium and InnoDB both choose so.
    pub fn key(&self) -> Vec<usize> {
        let position = |name: &String| {
            let name = name.to_lowercase();
            self.columns.iter().position(|column| column.name.to_lowercase() == name)
        };
        let positions = |names: &[String]| names.iter().map(position).collect::<Option<Vec<_>>>();
        let unique = (self.unique_keys.iter().filter(|key| !key.has_expression))
            .filter_map(|key| positions(&key.columns))
            .filter(|key| key.iter().all(|index| !self.columns[*index].nullable));
        let mut keys = positions(&self.primary_key).into_iter().chain(unique);
        keys.find(|key| !key.is_empty()).unwrap_or_default()
    }
}

fn column_of(column: &ColumnDefinition) -> TableColumn {
    let kind = TypeKind::MySql(column.clone().into());
    TableColumn {
        name: column.name.clone(),
        data_type: Type { oid: 0, name: column.data_type.name.clone(), kind }.into(),
        type_modifier: -1,
        nullable: column.nullable,
        default: None,
        in_replica_identity: true,
    }
}
