//! Reading the answers to postroom's own queries, by column name.

use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use postroom::Dialect;
use postroom_model::{Row, Value};

use super::DialectExt;
use crate::{Error, Result};

/// One row. A column that is missing is an error, and so is a NULL where none is expected.
pub(crate) struct Fields {
    names: Arc<[String]>,
    values: Row,
}

impl Fields {
    pub(crate) fn new(names: Arc<[String]>, values: Row) -> Self {
        Self { names, values }
    }

    /// For a row of the user's columns, which their reader takes in the order that it asked for.
    pub(crate) fn into_values(self) -> Row {
        self.values
    }

    /// How many columns it has.
    pub(crate) fn width(&self) -> usize {
        self.values.len()
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.values.iter().filter_map(Value::bytes).map(Bytes::len).sum()
    }

    pub(super) fn only_name(&self) -> Result<&str> {
        match &*self.names {
            [name] => Ok(name),
            names => Err(Error::failed(format!("the database gave {} columns", names.len()))),
        }
    }

    /// MySQL gives the names of its own tables' columns in capitals.
    pub(crate) fn value(&self, name: &str) -> Result<&Value> {
        let index = self.names.iter().position(|known| known.eq_ignore_ascii_case(name));
        let value = index.and_then(|index| self.values.get(index));
        value.ok_or_else(|| Error::failed(format!("the database gave no column \"{name}\"")))
    }

    pub(crate) fn optional_text(&self, name: &str) -> Result<Option<&str>> {
        let text = self.value(name)?.bytes().map(|bytes| str::from_utf8(bytes)).transpose();
        text.map_err(|_| Error::failed(format!("the database gave a \"{name}\" that isn't UTF-8")))
    }

    pub(crate) fn text(&self, name: &str) -> Result<&str> {
        self.optional_text(name)?.ok_or_else(|| unexpected_null(name))
    }

    pub(crate) fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let strange = |text| Error::failed(format!("the database gave {text:?} as \"{name}\""));
        self.optional_text(name)?.map(|text| text.parse().map_err(|_| strange(text))).transpose()
    }

    pub(crate) fn get<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| unexpected_null(name))
    }

    /// As in a WHERE clause, NULL is not true.
    pub(crate) fn is_true(&self, name: &str) -> Result<bool> {
        Ok(matches!(self.optional_text(name)?, Some("t" | "true" | "1")))
    }

    /// The content of a bytea or BLOB column.
    pub(crate) fn binary(&self, name: &str, dialect: Dialect) -> Result<Option<Bytes>> {
        self.value(name)?.bytes().map(|bytes| dialect.syntax().read_bytes(bytes)).transpose()
    }
}

fn unexpected_null(name: &str) -> Error {
    Error::failed(format!("the database gave NULL as \"{name}\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_or_a_missing_column_is_never_empty_text() {
        let names = ["A".to_owned(), "none".to_owned()];
        let row = Fields::new(names.into(), vec![Value::Text("7".into()), Value::Null]);
        assert_eq!((row.get("a"), row.optional_text("none")), (Ok(7), Ok(None)));
        assert!(row.text("none").is_err() && row.get::<String>("none").is_err());
        assert!(row.optional_text("absent").is_err() && row.is_true("absent").is_err());
    }
}
