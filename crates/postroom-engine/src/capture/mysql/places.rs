//! A binlog's transactions and statements, in the model's terms.

use std::sync::Arc;

use postroom_binlog::{FilePosition, Rows, Statement};
use postroom_model::{BinlogPlace, Event, SchemaChange, TableChange};
use postroom_mysql_ddl::{Change, Outcome, StatementKind, TableEvent};

use crate::log::mysql::Commit;

const SECOND_US: i64 = 1_000_000;

/// Where the events of one transaction stand.
pub(super) struct Places {
    /// Of its beginning.
    first: BinlogPlace,
    /// Those of an XA transaction's first phase, which holds its rows.
    prepared: Option<(Option<Arc<str>>, Option<u32>)>,
    /// Whether all its events have the time of its commit.
    has_exact_time: bool,
}

/// For a snapshot, and for what comes before the first transaction.
pub(super) fn outside_transactions(at: &FilePosition, time_us: i64) -> Event {
    let (file, position) = (at.name.clone(), at.offset);
    Event::Binlog(BinlogPlace { file, position, time_us, ..BinlogPlace::default() }.into())
}

impl Places {
    pub(super) fn of(commit: &Commit) -> Self {
        let text = |gtid: &Option<postroom_binlog::Gtid>| gtid.map(|it| it.to_string().into());
        let exact_time_us = commit.original_commit_time_us.filter(|_| commit.gtid.is_some());
        let first = BinlogPlace {
            server_id: commit.server_id,
            gtid: text(&commit.gtid),
            file: commit.begin.name.clone(),
            position: commit.begin.offset,
            thread: commit.thread,
            time_us: exact_time_us.unwrap_or(whole_second(commit.commit_time_us)),
            ..BinlogPlace::default()
        };
        // Debezium takes a thread only from a `BEGIN`.
        let prepared = commit.prepare.as_ref().map(|prepare| (text(&prepare.gtid), None));
        Self { first, prepared, has_exact_time: exact_time_us.is_some() }
    }

    pub(super) fn of_begin(&self) -> Event {
        Event::Binlog(self.first.clone().into())
    }

    /// From the row with this number on.
    pub(super) fn of_rows(&self, rows: &Rows, row: u32) -> Event {
        let mut place = self.at(&rows.at, i64::from(rows.time_seconds) * SECOND_US);
        if let Some(prepared) = &self.prepared {
            (place.gtid, place.thread) = prepared.clone();
        }
        Event::Binlog(BinlogPlace { row, query: rows.query.clone(), ..place }.into())
    }

    pub(super) fn of_statement(&self, statement: &Statement) -> Event {
        let place = self.at(&statement.at, whole_second(statement.time_us));
        Event::Binlog(BinlogPlace { thread: None, ..place }.into())
    }

    fn at(&self, at: &FilePosition, time_us: i64) -> BinlogPlace {
        let time_us = if self.has_exact_time { self.first.time_us } else { time_us };
        BinlogPlace { file: at.name.clone(), position: at.offset, time_us, ..self.first.clone() }
    }
}

fn whole_second(time_us: i64) -> i64 {
    time_us - time_us.rem_euclid(SECOND_US)
}

pub(super) fn schema_change(statement: &Statement, outcome: &Outcome) -> Event {
    let mut tables = Vec::from_iter(outcome.events.iter().filter_map(table_change));
    // It may do several things to its table, of which only the outcome is told.
    if outcome.kind == StatementKind::AlterTable {
        tables.drain(..tables.len().saturating_sub(1));
    }
    let database = statement.database.clone().unwrap_or_default();
    let change =
        SchemaChange { database, statement: statement.text.clone(), tables, snapshot: None };
    Event::SchemaChange(change.into())
}

fn table_change(TableEvent { table, change, definition }: &TableEvent) -> Option<TableChange> {
    let definition = || definition.clone().map(Arc::new);
    Some(match change {
        Change::Created => TableChange::Created(definition()?),
        Change::Renamed { from } => TableChange::Renamed {
            old_database: from.database.clone(),
            old_name: from.name.clone(),
            table: definition()?,
        },
        Change::Dropped => {
            TableChange::Dropped { database: table.database.clone(), name: table.name.clone() }
        }
        Change::Truncated | Change::Written => return None,
        Change::Altered { .. }
        | Change::RowsRemoved { .. }
        | Change::RowsAdded { .. }
        | Change::NotUnderstood(_) => TableChange::Altered(definition()?),
    })
}
