//! Taking a snapshot's rows back to an earlier position, by the changes that it may show beyond that.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use postroom_model::{Change, JSON_TYPE_MARK, Row, Value};

use super::worker::too_busy;
use crate::Result;
use crate::capture::backend::CapturedTable;
use crate::capture::mysql::Capture;
use crate::capture::mysql::survey::Captured;
use crate::capture::snapshot::in_snapshot;
use crate::log::chunks::key_of;
use crate::log::mysql::Message;

/// Of one table: each key that has changed since the position, with the row that it had there.
#[derive(Default)]
pub(super) struct Rewind(BTreeMap<Vec<Bytes>, Option<Row>>);

impl Rewind {
    /// By the tables' names in the ledger. The inner error says why there can be none.
    pub(super) fn of<'t>(
        capture: &Capture,
        tables: impl Iterator<Item = &'t Captured>,
        changes: &[Message],
    ) -> Result<Result<HashMap<String, Self>>> {
        let tables = HashMap::<_, _>::from_iter(tables.map(|it| ((it.schema(), it.name()), it)));
        let mut all = HashMap::<_, Self>::new();
        for message in changes {
            let Message::Rows(rows) = message else { continue };
            let definition = &rows.layout.definition;
            let Some(table) = tables.get(&(&*definition.database, &*definition.name)) else {
                continue;
            };
            if table.key().is_empty() {
                return Ok(Err(in_snapshot(too_busy(), *table)));
            }
            // Such rows are sent as they are read. Their changes follow, and bring them to the same end.
            if !table.can_be_read_in_chunks()
                || capture.custom_select(table.schema(), table.name()).is_some()
            {
                continue;
            }
            let rewind = all.entry(table.ledger_name()).or_default();
            for change in rows.changes()? {
                rewind.note(table, change?.1);
            }
        }
        Ok(Ok(all))
    }

    fn note(&mut self, table: &Captured, change: Change) {
        let (before, after) = match change {
            Change::Insert { after } => (None, Some(after)),
            Change::Update { before, after } => (before, Some(after)),
            Change::Delete { before } => (Some(before), None),
        };
        let key = |row: &Option<Row>| key_of(table.key(), &table.table, row.as_ref()?, None);
        for (key, row) in [(key(&before), before), (key(&after), None)] {
            if let Some(key) = key {
                self.0.entry(key).or_insert(row);
            }
        }
    }

    /// Whether a row that was read may be later than the position.
    pub(super) fn replaces(&self, table: &Captured, row: &Row) -> bool {
        !self.0.is_empty()
            && key_of(table.key(), &table.table, row, None)
                .is_some_and(|key| self.0.contains_key(&key))
    }

    /// Those that take their places, as a query would have given them.
    pub(super) fn into_rows(self, table: &Captured) -> impl Iterator<Item = Row> {
        self.0.into_values().flatten().map(|mut row| {
            for (value, column) in row.iter_mut().zip(&table.definition.columns) {
                if let (Value::Text(text), "json") = (value, column.data_type.name.as_str()) {
                    *text = text.iter().copied().filter(|byte| *byte != JSON_TYPE_MARK).collect();
                }
            }
            row
        })
    }
}
