//! A captured table, as the catalog knows it.

use std::fmt;
use std::sync::Arc;

use crate::mysql::ColumnDefinition;

/// The layout of a run of rows. A change to the table makes a new `Table`.
///
/// For streamed rows, the columns' names, order and types are the stream's, since the catalog may be
/// ahead of it. The rest comes from the catalog's column of the same name. A column that the catalog
/// no longer has is nullable and has no default.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// One for each value of a row. A snapshot has stored generated columns; the stream doesn't.
    pub columns: Vec<TableColumn>,
    /// Indexes into `columns`, in the key's own order: of the primary key, or else of the replica
    /// identity's index, or else of a unique index on plain columns. Empty if there is none.
    pub key: Vec<usize>,
    pub replica_identity: ReplicaIdentity,
}

/// Writes `schema.name`, unquoted.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableColumn {
    pub name: String,
    pub data_type: Arc<Type>,
    /// `atttypmod`: -1 for none. On an array it applies to the elements.
    pub type_modifier: i32,
    pub nullable: bool,
    /// The default's expression, from `pg_get_expr`. Generated and identity columns have none.
    /// MySQL's is in [`TypeKind::MySql`].
    pub default: Option<String>,
    /// Whether an old row holds this column's value. In other columns its NULL means "unknown".
    pub in_replica_identity: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReplicaIdentity {
    Default,
    Nothing,
    Full,
    Index,
}

impl ReplicaIdentity {
    /// From the letter that the catalog and the stream have for it.
    pub fn from_code(code: u8) -> Self {
        match code {
            b'n' => Self::Nothing,
            b'f' => Self::Full,
            b'i' => Self::Index,
            _ => Self::Default,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Type {
    pub oid: u32,
    /// `typname`, without a schema: `int4`, `_text`, `hstore`.
    pub name: String,
    pub kind: TypeKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TypeKind {
    /// Any type that is none of the others, ranges and composites included.
    Base,
    /// A type with `typcategory` A and `typlen` -1. `name` and `point` are not arrays.
    Array { element: Arc<Type> },
    /// `labels` are in their sort order.
    Enum { labels: Vec<String> },
    /// `type_modifier` is `typtypmod`, which applies to `base`.
    Domain { base: Arc<Type>, type_modifier: i32 },
    /// In MySQL and MariaDB, each column declares a type of its own.
    MySql(Box<ColumnDefinition>),
}
