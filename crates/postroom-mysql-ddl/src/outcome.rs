//! What a statement did.

use postroom_model::mysql::TableDefinition;

use crate::TableName;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub kind: StatementKind,
    /// Of the first table or database that the statement names, or else the default one.
    pub database: Option<String>,
    /// In the order in which they happened.
    pub events: Vec<TableEvent>,
    /// The statement may have touched tables that have no event: it is [`StatementKind::Unknown`],
    /// or it calls what may be a stored function.
    pub may_touch_any_table: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatementKind {
    CreateDatabase,
    AlterDatabase,
    DropDatabase,
    /// Also of a sequence, as are the next two.
    CreateTable,
    AlterTable,
    DropTable,
    RenameTable,
    TruncateTable,
    CreateIndex,
    DropIndex,
    /// A write in statement format. The tables that its triggers or a view lead to have no event.
    Write,
    /// `CREATE`, `ALTER` or `DROP` of a view.
    View,
    /// `CREATE` or `DROP` of a temporary table.
    TemporaryTable,
    /// It changes no table: triggers, routines, accounts, maintenance, transaction control.
    Other,
    /// It can't be told which tables it names, so every table in the set is not understood.
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableEvent {
    /// After a renaming, the new name.
    pub table: TableName,
    pub change: Change,
    /// After the change, or the last one of a dropped table. None if the set doesn't hold it.
    pub definition: Option<TableDefinition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    /// `OR REPLACE` gives [`Change::Dropped`] first.
    Created,
    /// Both flags concern existing rows, for which the log has no row events.
    Altered {
        may_change_values: bool,
        adds_columns: bool,
    },
    Renamed {
        from: TableName,
    },
    Dropped,
    Truncated,
    /// Some rows may be gone with no row events. `by` is the clause, such as `DROP PARTITION`.
    RowsRemoved {
        by: &'static str,
    },
    /// Some rows may have come with no row events.
    RowsAdded {
        by: &'static str,
    },
    /// A statement-format write may have changed its rows.
    Written,
    /// Anything may have happened to it. The set no longer holds its definition.
    NotUnderstood(NotUnderstood),
}

/// The reason quotes names and keywords, but no string, which might be a password.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct NotUnderstood {
    pub reason: String,
}

impl NotUnderstood {
    pub(crate) fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into() }
    }
}
