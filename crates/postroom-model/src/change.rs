//! Tables, rows and changes, alike whether they were polled, streamed or read from a snapshot.

use bytes::Bytes;

use crate::ReplicaIdentity;

/// A table as the change stream describes it at one moment.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relation {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// `None` if the plugin doesn't tell. `oid` and `is_key` then say nothing of the catalog either.
    pub replica_identity: Option<ReplicaIdentity>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// Whether the column is part of the table's replica identity.
    pub is_key: bool,
}

/// One column of one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Value {
    Null,
    /// The database's text form of the value.
    Text(Bytes),
    /// The value's own bytes, from a database that has no text form for them.
    Binary(Bytes),
    /// A large value that an update left alone, and that the log therefore doesn't hold.
    UnchangedToast,
    /// A value that was left unread because of its size.
    TooLarge {
        size_bytes: u64,
    },
}

impl Value {
    /// The bytes that were loaded, if any.
    pub fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Text(bytes) | Self::Binary(bytes) => Some(bytes),
            Self::Null | Self::UnchangedToast | Self::TooLarge { .. } => None,
        }
    }

    /// The value as a string, if it was loaded and is UTF-8.
    pub fn as_str(&self) -> Option<&str> {
        std::str::from_utf8(self.bytes()?).ok()
    }
}

/// Values in the order of their relation's or query's columns.
pub type Row = Vec<Value>;

/// What happened to one row.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Insert {
        after: Row,
    },
    /// `before` is present only as far as the table's replica identity records it.
    Update {
        before: Option<Row>,
        after: Row,
    },
    Delete {
        before: Row,
    },
}
