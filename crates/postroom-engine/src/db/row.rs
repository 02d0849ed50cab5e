//! Reading the answers to postroom's own queries.

use std::str::FromStr;

use bytes::Bytes;
use postroom_model::{Row, Value};

use super::postgres::decode_bytea;
use crate::{Error, Result};

pub(crate) struct Fields(pub(crate) Row);

impl Fields {
    pub(crate) fn optional_text(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_str()
    }

    /// NULL reads as empty.
    pub(crate) fn text(&self, index: usize) -> &str {
        self.optional_text(index).unwrap_or_default()
    }

    pub(crate) fn is_true(&self, index: usize) -> bool {
        matches!(self.text(index), "t" | "true" | "1")
    }

    pub(crate) fn parse<T: FromStr>(&self, index: usize) -> Result<T> {
        let text = self.text(index);
        text.parse().map_err(|_| Error::failed(format!("the database gave a strange {text:?}")))
    }

    pub(crate) fn parse_optional<T: FromStr>(&self, index: usize) -> Result<Option<T>> {
        self.optional_text(index).map(|_| self.parse(index)).transpose()
    }

    /// The content of a bytea or BLOB column.
    pub(crate) fn binary(&self, index: usize, dialect: postroom::Dialect) -> Result<Option<Bytes>> {
        match self.0.get(index) {
            Some(Value::Text(hex)) if dialect == postroom::Dialect::Postgres => {
                decode_bytea(hex).map(Some)
            }
            value => Ok(value.and_then(Value::bytes).cloned()),
        }
    }
}
