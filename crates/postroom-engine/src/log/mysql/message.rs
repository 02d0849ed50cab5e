//! What a binlog's feed gives. Only committed transactions come, each between a `Begin` and a `Commit`.

use std::sync::Arc;

use postroom_binlog::{FilePosition, Gtid, Position, Prepare, Rows, Statement};
use postroom_model::Change;
use postroom_mysql_ddl::Outcome;

use super::{Layout, explain};
use crate::Result;

pub(crate) enum Message {
    /// Also of a transaction that changed no followed table, unless it only kept a route's state.
    Begin(Commit),
    /// Of a followed table.
    Rows(TableRows),
    /// A statement, whichever tables it names, and what it did to them. An event has a definition
    /// where the table's database is watched and that could be told. A write is given only if its gap
    /// was accepted.
    Statement(Box<(Statement, Outcome)>),
    /// The caller advances to this offset, once the transaction's events are in the batch.
    Commit { offset: u64 },
    /// The feed has advanced by itself, or the server has said that there is nothing new.
    Progress,
}

/// The fields are those of a [`postroom_binlog::Transaction`].
pub(crate) struct Commit {
    pub(crate) gtid: Option<Gtid>,
    pub(crate) begin: FilePosition,
    pub(crate) server_id: u32,
    pub(crate) thread: Option<u32>,
    pub(crate) commit_time_us: i64,
    pub(crate) original_commit_time_us: Option<i64>,
    pub(crate) prepare: Option<Box<Prepare>>,
    /// After it.
    pub(crate) position: Position,
}

/// One event's rows.
pub(crate) struct TableRows {
    pub(crate) rows: Rows,
    /// As it was when they were written.
    pub(crate) layout: Arc<Layout>,
}

impl Commit {
    /// The latest that it can have been, since some servers log only whole seconds.
    pub(crate) fn latest_time_us(&self) -> i64 {
        let slack_us = if self.original_commit_time_us.is_some() { 0 } else { 999_999 };
        self.commit_time_us.saturating_add(slack_us)
    }
}

impl TableRows {
    /// Each with its number in the event.
    pub(crate) fn changes(&self) -> Result<impl Iterator<Item = Result<(u32, Change)>>> {
        let changes = self.layout.decoder.changes(&self.rows).map_err(explain)?;
        Ok(changes.map(|change| change.map_err(explain)))
    }
}
