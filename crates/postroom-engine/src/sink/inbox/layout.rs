//! Which kind of inbox a table is: postroom's own, or one that only has a column for the id.

use postroom::{Inbox, TableName};

use super::Settings;
use crate::db::Database;
use crate::outbox::catalog::{self, Sequence, Table};
use crate::state::Formats;
use crate::{Error, Result};

pub(crate) const ID_COLUMNS: [&str; 5] = ["event_id", "message_id", "eventid", "messageid", "id"];

pub(super) struct InboxLayout {
    pub(super) table: Table,
    id_column: String,
}

impl InboxLayout {
    pub(super) async fn find(db: &Database, name: &TableName) -> Result<Self> {
        let table = catalog::describe(db, name).await?.ok_or_else(|| {
            Error::failed(format!("inbox table \"{name}\" does not exist")).with_help(
                "create it with `postroom init URL --inbox`, or name another with --inbox-table",
            )
        })?;
        Formats::read(db, &table.name).await?;
        let id =
            ID_COLUMNS.iter().filter_map(|name| table.column(name)).find(|c| c.sequence.is_none());
        let id_column = id.map(|column| column.name.clone()).ok_or_else(|| {
            Error::failed(format!("inbox table \"{name}\" has no column for the event's id"))
                .with_help("it needs a unique `event_id` or `message_id`")
        })?;
        // MySQL's insert names no conflict target, so without such a key nothing would be noticed.
        let is_the_claim = |key: &Vec<String>| {
            key.contains(&id_column)
                && key.iter().all(|column| *column == id_column || column == "consumer")
                && key.len() == 1 + usize::from(table.column_names().any(|name| name == "consumer"))
        };
        if !table.unique_keys.iter().any(is_the_claim) {
            return Err(Error::failed(format!("nothing keeps \"{id_column}\" unique for each consumer in \"{name}\", so a claim can't tell a repeat"))
                .with_help("add a unique index on it, together with `consumer` if there is such a column"));
        }
        Ok(Self { table, id_column })
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.table.column_names().any(|name| name == column)
    }

    pub(super) fn sequence(&self) -> Option<&Sequence> {
        self.table.column("seq").filter(|column| column.name == "seq")?.sequence.as_ref()
    }

    pub(super) fn claims(&self, settings: &Settings) -> Inbox {
        let mut inbox = Inbox::new(&settings.consumer)
            .table(self.table.name.clone())
            .id_column(&self.id_column);
        if !self.has("consumer") {
            inbox = inbox.without_consumer_column();
        }
        if self.has("processed_at") { inbox } else { inbox.without_processed_at() }
    }
}
