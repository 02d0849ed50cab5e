//! The labels of an `enum` or a `set`, in which a catalog shows `?` for whatever utf8mb3 lacks.
//!
//! A binlog has only their numbers, unless its metadata is full. So a `?` from the catalog is in doubt
//! until the server or a logged statement has confirmed it.

use postroom::Dialect;
use postroom_binlog::Connection;
use postroom_model::mysql::{TableDefinition, are_shown_alike, as_shown};

use super::server::first_texts;
use crate::{Error, Result};

const WIDE_CHARSETS: [&str; 6] = ["utf8mb4", "utf16", "utf16le", "utf32", "gb18030", "binary"];

/// For a definition from the catalog. MariaDB keeps a column's type through a recursive query, and so
/// gives the label of any number. MySQL gives the number back.
pub(super) fn confirm(connection: &mut Connection, table: &mut TableDefinition) -> Result<()> {
    let [database, name] = [&table.database, &table.name].map(|it| Dialect::MySql.identifier(it));
    for column in &mut table.columns {
        let (quoted, data_type) = (Dialect::MySql.identifier(&column.name), &mut column.data_type);
        let is_wide = data_type.charset.as_deref().is_some_and(|it| WIDE_CHARSETS.contains(&it));
        for (label, index) in data_type.labels.iter_mut().zip(0..) {
            if !is_wide || !label.contains('?') {
                continue;
            }
            let number = if data_type.name == "set" { 1_u64 << index.min(63) } else { index + 1 };
            let sql = format!(
                "WITH RECURSIVE labels (label, step) AS (
                     SELECT t.{quoted}, 0 FROM (SELECT 1) one LEFT JOIN {database}.{name} t ON false
                     UNION ALL SELECT {number}, 1 FROM labels WHERE step = 0)
                 SELECT label FROM labels WHERE step = 1"
            );
            match first_texts(connection, &sql) {
                Ok([told]) if as_shown(&told) == *label => *label = told,
                Err(error) if error.is_outage() => return Err(error),
                _ => data_type.has_doubtful_labels = true,
            }
        }
    }
    Ok(())
}

/// Has a definition from the catalog keep the labels that are known.
pub(super) fn keep_known(table: &mut TableDefinition, held: &TableDefinition) {
    for column in table.columns.iter_mut().filter(|it| it.data_type.has_doubtful_labels) {
        let known = held.columns.iter().find(|it| it.name == column.name).map(|it| &it.data_type);
        if let Some(known) =
            known.filter(|it| are_shown_alike(&it.labels, &column.data_type.labels))
        {
            column.data_type.labels.clone_from(&known.labels);
            column.data_type.has_doubtful_labels = known.has_doubtful_labels;
        }
    }
}

/// For rows that come without their labels.
pub(super) fn require_known(table: &TableDefinition) -> Result<()> {
    let Some(column) = table.columns.iter().find(|it| it.data_type.has_doubtful_labels) else {
        return Ok(());
    };
    Err(Error::failed(format!(
        "the labels of column {} of table {}.{} are unknown: the catalog has a ? in one, as it would \
         for an emoji, and the binlog has only their numbers",
        column.name, table.database, table.name
    ))
    .with_fix("SET GLOBAL binlog_row_metadata = FULL; and keep that in the server's config"))
}
