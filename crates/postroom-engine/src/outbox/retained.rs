//! The rows that stay in the table after delivery, for replay to read and retention to delete.

use postroom_model::Value;

use super::catalog::Kind;
use super::{Handle, Outbox};
use crate::db::{Fields, time};
use crate::{Result, event_id};

/// A row without its payload.
pub(crate) struct Listed {
    pub(crate) handle: Handle,
    /// As its record's header has it.
    pub(crate) event_id: Option<String>,
}

impl Outbox {
    /// The two values that [`Outbox::read_listed`] expects first.
    pub(crate) fn listing_sql(&self) -> Result<String> {
        Ok(format!("{}, {}", self.handle_sql(self.handle_column()?), self.quote(&self.layout.id)))
    }

    pub(crate) fn read_listed(&self, row: &Fields) -> Result<Listed> {
        let is_binary =
            self.layout.id.kind == Kind::Bytes || matches!(row.0.get(1), Some(Value::Binary(_)));
        let event_id = match is_binary {
            true => row.binary(1, self.dialect())?.map(|id| event_id::of_binary(&id)),
            false => row.optional_text(1).map(str::to_owned),
        };
        let handle = self.require_handle(row.optional_text(0).map(str::to_owned))?;
        Ok(Listed { handle, event_id })
    }

    /// The condition for a row that a route has settled. Where the route leaves rows unmarked, only
    /// its slot can tell, and this leaves out no more than the statuses that it never sends.
    pub(crate) fn settled_sql(&self, route_marks: bool) -> String {
        let dialect = self.dialect();
        match (self.layout.markers.first(), route_marks) {
            (Some(marker), true) => marker.sent_sql(dialect),
            (None, true) => "1 = 0".to_owned(),
            (marker, false) => marker
                .and_then(|marker| marker.strange_sql(dialect))
                .map_or("1 = 1".to_owned(), |strange| format!("({strange}) IS NOT TRUE")),
        }
    }

    /// When a row was written or, failing that, sent.
    pub(crate) fn written_time_sql(&self) -> Option<String> {
        self.created_time_sql().or_else(|| self.sent_time_sql())
    }

    /// When a row was sent or, failing that, written.
    pub(crate) fn retained_since_sql(&self) -> Option<String> {
        match (self.sent_time_sql(), self.created_time_sql()) {
            (Some(sent), Some(created)) => Some(format!("coalesce({sent}, {created})")),
            (sent, created) => sent.or(created),
        }
    }

    fn created_time_sql(&self) -> Option<String> {
        time::of_column(self.dialect(), self.layout.created_at.as_ref()?)
    }

    fn sent_time_sql(&self) -> Option<String> {
        let marker = self.layout.markers.iter().find(|marker| marker.is_time())?;
        time::of_column(self.dialect(), &marker.column)
    }
}
