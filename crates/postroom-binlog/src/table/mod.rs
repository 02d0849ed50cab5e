//! Table maps: what the binlog says of a table before each statement's rows.

mod agreement;
mod definition;
mod metadata;
mod storage;

use std::sync::Arc;

pub use agreement::Mismatch;
pub(crate) use agreement::charset_of;
pub use storage::Storage;

use crate::cursor::{Cursor, Parsed, utf8};
use crate::error::Fault;
use crate::{Error, Malformed, Server};

/// More than either server allows, hidden ones included.
const MAX_COLUMNS: usize = 8192;

#[derive(Debug, Clone)]
pub struct TableMap {
    /// It changes when the table is altered or reopened, and a restart reuses it.
    pub id: u64,
    pub database: String,
    pub name: String,
    /// With those that MariaDB hides from its catalog.
    pub columns: Vec<MappedColumn>,
    /// With full metadata. For a table that has none, it is the first unique key without NULLs.
    pub primary_key: Vec<KeyPart>,
    pub(crate) server: Arc<Server>,
}

/// An `Option` is `None` where `binlog_row_metadata` leaves it out, or where it doesn't apply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct MappedColumn {
    pub storage: Storage,
    pub nullable: bool,
    pub is_unsigned: Option<bool>,
    /// [`Server::charset_of`] names its character set.
    pub collation: Option<u32>,
    /// `point`, `polygon` and so on.
    pub geometry_type: Option<&'static str>,
    pub vector_dimensions: Option<u32>,
    pub name: Option<String>,
    /// In the column's character set.
    pub labels: Option<Vec<Vec<u8>>>,
    /// Only MySQL logs it.
    pub is_invisible: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyPart {
    /// An index into the map's columns.
    pub column: usize,
    /// In characters.
    pub prefix_length: Option<u32>,
}

impl TableMap {
    /// Whether it has the columns' names and labels.
    pub fn has_full_metadata(&self) -> bool {
        self.columns.iter().all(|column| column.name.is_some())
    }

    /// `database.table`.
    pub fn qualified_name(&self) -> String {
        format!("{}.{}", self.database, self.name)
    }

    /// An event's table id, database and table, and the rest.
    pub(crate) fn split(event: &[u8]) -> Parsed<(u64, &str, &str, Cursor<'_>)> {
        let mut event = Cursor(event);
        let (id, _flags) = (event.little_endian(6)?, event.u16()?);
        let mut name = || {
            let name = utf8(event.packed_bytes()?)?;
            event.skip(1).map(|()| name)
        };
        let (database, table) = (name()?, name()?);
        Ok((id, database, table, event))
    }

    pub(crate) fn parse(
        id: u64,
        database: &str,
        name: &str,
        mut rest: Cursor<'_>,
        server: &Arc<Server>,
    ) -> Result<Self, Fault> {
        let codes = rest.packed_bytes()?;
        if !(1..=MAX_COLUMNS).contains(&codes.len()) {
            return Err(Malformed("a table map has an impossible number of columns").into());
        }
        let (mut details, nullable) = (Cursor(rest.packed_bytes()?), rest.bits(codes.len())?);
        let mut columns = Vec::with_capacity(codes.len());
        for (index, code) in codes.iter().enumerate() {
            let storage = Storage::parse(*code, &mut details)?.ok_or_else(|| {
                let number = index + 1;
                Error::Unsupported(format!(
                    "column {number} of {database}.{name} has the unknown type {code}"
                ))
            })?;
            columns.push(MappedColumn {
                storage,
                nullable: nullable.has(index),
                is_unsigned: None,
                collation: None,
                geometry_type: None,
                vector_dimensions: None,
                name: None,
                labels: None,
                is_invisible: None,
            });
        }
        let (database, name, server) = (database.to_owned(), name.to_owned(), server.clone());
        let mut map = Self { id, database, name, columns, primary_key: Vec::new(), server };
        while !rest.is_empty() {
            map.read_metadata(rest.u8()?, Cursor(rest.packed_bytes()?))?;
        }
        Ok(map)
    }
}
