//! The rows that stay in the table after delivery, for replay to read and retention to delete.

use postroom_model::Value;

use super::{Handle, Outbox};
use crate::Result;
use crate::base::event_id;
use crate::sql::{DialectExt, Fields, Kind};

/// A row without its payload.
pub(super) struct Listed {
    pub(super) handle: Handle,
    /// As its record's header has it.
    pub(super) event_id: Option<String>,
}

impl Outbox {
    /// The two values that [`Outbox::read_listed`] expects.
    pub(super) fn listing_sql(&self) -> Result<String> {
        Ok(format!(
            "{} AS postroom_handle, {} AS postroom_id",
            self.handle_sql(self.handle_column()?),
            self.value_sql(&self.layout.id)
        ))
    }

    pub(super) fn read_listed(&self, row: &Fields) -> Result<Listed> {
        let is_binary = self.layout.id.kind == Kind::Bytes
            || matches!(row.value("postroom_id")?, Value::Binary(_));
        let event_id = match is_binary {
            true => row.binary("postroom_id", self.dialect())?.map(|id| event_id::of_binary(&id)),
            false => {
                let mut id = row.value("postroom_id")?.clone();
                self.decode(&self.layout.id, &mut id)?;
                id.as_str().map(str::to_owned)
            }
        };
        let handle = self.require_handle(row.optional("postroom_handle")?)?;
        Ok(Listed { handle, event_id })
    }

    /// The condition for a row that a route has settled. Where the route leaves rows unmarked, only
    /// its slot can tell, and this leaves out no more than the rows that it doesn't send.
    pub(super) fn settled_sql(&self, route_marks: bool) -> String {
        let dialect = self.dialect();
        let settled = match (self.layout.markers.first(), route_marks) {
            (Some(marker), true) => marker.sent_sql(dialect),
            (None, true) => "1 = 0".to_owned(),
            (marker, false) => {
                let strange = marker.and_then(|marker| marker.strange_sql(dialect));
                let is_known = strange.map(|strange| format!("({strange}) IS NOT TRUE AND "));
                is_known.unwrap_or_default() + &self.is_due_sql()
            }
        };
        Vec::from_iter([settled].into_iter().chain(self.filter_sql())).join(" AND ")
    }

    /// When a row was written or, failing that, sent.
    pub(super) fn written_time_sql(&self) -> Option<String> {
        self.created_time_sql().or_else(|| self.sent_time_sql())
    }

    /// The later of when a row was written and sent. Another relay's marks may be in another zone.
    pub(super) fn retained_since_sql(&self) -> Option<String> {
        match (self.sent_time_sql(), self.created_time_sql()) {
            (Some(sent), Some(created)) => Some(format!(
                "CASE WHEN {created} > {sent} THEN {created} ELSE coalesce({sent}, {created}) END"
            )),
            (sent, created) => sent.or(created),
        }
    }

    fn created_time_sql(&self) -> Option<String> {
        self.dialect().syntax().time_of(self.layout.created_at.as_ref()?)
    }

    pub(super) fn sent_time_sql(&self) -> Option<String> {
        let marker = self.layout.markers.iter().find(|marker| marker.is_time())?;
        self.dialect().syntax().time_of(&marker.column)
    }
}
