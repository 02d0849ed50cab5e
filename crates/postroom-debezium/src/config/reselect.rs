//! `ReselectColumnsPostProcessor`: which values of a change are read again from the table.

use postroom_model::{Table, Value};

use super::{Connector, Scope};
use crate::envelope::NameFilter;
use crate::error::Result;

const CLASS: &str = "io.debezium.processors.reselect.ReselectColumnsPostProcessor";

#[derive(Clone)]
pub(super) struct Reselect {
    /// Of `schema.table:column`.
    columns: NameFilter,
    unavailable_values: bool,
    null_values: bool,
}

impl Reselect {
    pub(super) fn read_all(all: &Scope<'_>) -> Result<Vec<Self>> {
        let read = |alias: &str| {
            // Before Debezium 3.1, a processor's options began with its bare name.
            let (new, old) = (all.scope(&format!("post.processors.{alias}")), all.scope(alias));
            let options =
                if new.get("type").is_none() && old.get("type").is_some() { old } else { new };
            if options.required("type")? != CLASS {
                return Err(options
                    .invalid("type", "postroom has no such post-processor")
                    .with_help("it has only ReselectColumnsPostProcessor"));
            }
            // Either key finds the same row.
            options.flag("reselect.use.event.key", false)?;
            options.choice("reselect.error.handling.mode", &[("warn", ())])?;
            Ok(Self {
                columns: NameFilter::read(&options, "reselect.columns")?,
                unavailable_values: options.flag("reselect.unavailable.values", true)?,
                null_values: options.flag("reselect.null.values", true)?,
            })
        };
        all.list("post.processors").into_iter().map(read).collect()
    }
}

impl Connector {
    /// Whether [`Self::reselects`] can ever be true.
    pub fn has_reselect(&self) -> bool {
        self.reselects.iter().any(|reselect| reselect.unavailable_values || reselect.null_values)
    }

    /// Whether this value of a streamed new row is to be replaced by what the table now holds.
    pub fn reselects(&self, table: &Table, column: usize, value: &Value) -> bool {
        let Some(column) = table.columns.get(column) else { return false };
        let asks = |reselect: &Reselect| {
            let is_wanted = match value {
                Value::UnchangedToast => reselect.unavailable_values,
                Value::Null => reselect.null_values,
                _ => false,
            };
            is_wanted && reselect.columns.passes(&format!("{table}:{}", column.name)) == Ok(true)
        };
        self.reselects.iter().any(asks)
            && self.settings.columns.passes(&format!("{table}.{}", column.name)) == Ok(true)
    }
}
