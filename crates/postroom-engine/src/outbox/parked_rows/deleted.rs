//! Telling a person who deletes a stuck event's row from an application that cleans its outbox up.
//!
//! Beside a tailing route the application may delete any row at any time, and its event is still owed.
//! Such a cleanup goes by age, and so takes the rows before the stuck one too. A deletion that spares
//! those was aimed at the event. In doubt the event is kept, since `parked add` can always reach it.

use crate::Result;
use crate::outbox::Outbox;
use crate::sql::Database;

/// One row that a cleanup has missed long ago shows nothing.
const NEIGHBOURS: i64 = 1000;

pub(super) struct Deletion<'a> {
    /// Of the stuck events' rows that are gone.
    pub(super) handles: &'a [&'a str],
    /// How many events are stored, or have been given up, or are among those and only in memory.
    pub(super) stuck_events: u64,
    /// The condition for the row of an event that isn't stored.
    pub(super) is_not_stored: String,
}

impl Outbox {
    pub(super) async fn is_aimed(&self, db: &Database, deletion: Deletion<'_>) -> Result<bool> {
        let numbers = deletion.handles.iter().filter_map(|handle| handle.parse::<i64>().ok());
        let seq = self.layout.seq.as_ref().filter(|_| self.has_seq_as_handle());
        let Some((seq, (first, last))) = seq.zip(numbers.clone().min().zip(numbers.max())) else {
            return Ok(false);
        };
        let (column, table) = (self.quote(seq), self.quoted_name());
        let is_just_before =
            format!("{column} < {first} AND {column} >= {}", first.saturating_sub(NEIGHBOURS));
        if self.has_rows(db, &is_just_before).await? {
            return Ok(true);
        }
        // These may be the table's first rows. Then no other may be missing.
        let drawn = seq.sequence.as_ref().map(|it| self.sql().last_number_sql(it.oid));
        let sql = format!(
            "SELECT greatest({last}, max({column}), {}) AS written, count(CASE WHEN {} THEN 1 END) AS others,
                    count(*) AS present, count(CASE WHEN {} THEN 1 END) AS unsent FROM {table}",
            drawn.as_deref().unwrap_or("0"),
            deletion.is_not_stored,
            self.unsent_sql(),
        );
        let row = db.without_time_limit().query_one(sql).await?;
        let [written, others, present, unsent] =
            ["written", "others", "present", "unsent"].map(|name| row.get::<i64>(name));
        let (written, present) = (written?, present?);
        // If nothing was ever sent, a cleanup would look just like this.
        let has_sent_rows = unsent? < present;
        Ok(others?.saturating_add_unsigned(deletion.stuck_events) >= written
            && (has_sent_rows || written - present <= 1))
    }
}
