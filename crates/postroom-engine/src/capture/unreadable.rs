//! Changes with a character that has no UTF-8 form, which a database in another encoding can hold.

use postroom_model::{Change, Event, Record, Table, Value};

use crate::base::replacement;

/// The first column of an event that has such a character.
pub(super) struct Column<'e> {
    table: &'e Table,
    index: usize,
}

impl<'e> Column<'e> {
    pub(super) fn find(event: &'e Event) -> Option<Self> {
        let (table, rows) = match event {
            Event::Read { table, row, .. } => (table, [Some(row), None]),
            Event::Change { table, change, .. } => match change {
                Change::Insert { after: row } | Change::Delete { before: row } => {
                    (table, [Some(row), None])
                }
                Change::Update { before, after } => (table, [Some(after), before.as_ref()]),
            },
            _ => return None,
        };
        let index =
            rows.into_iter().flatten().find_map(|row| row.iter().position(is_unreadable))?;
        Some(Self { table, index })
    }

    /// `None` for a record that leaves the value out, as a column filter may have it do.
    pub(super) fn refusal(&self, record: &Record) -> Option<String> {
        let name = self.table.columns.get(self.index).map_or("", |column| &column.name);
        replacement::is_in(record).then(|| {
            format!("column \"{name}\" of \"{}\" has a character with no UTF-8 form", self.table)
        })
    }
}

fn is_unreadable(value: &Value) -> bool {
    matches!(value, Value::Text(_)) && value.as_str().is_none()
}

/// The event with U+FFFD for each such character.
pub(super) fn with_replacements(event: &Event) -> Event {
    let mut event = event.clone();
    for value in super::shape::rows_mut(&mut event).flatten() {
        if let Value::Text(text) = value {
            *text = String::from_utf8_lossy(text).into_owned().into();
        }
    }
    event
}
