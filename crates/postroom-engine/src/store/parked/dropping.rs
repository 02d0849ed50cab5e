//! Giving parked events up.
//!
//! # Why a dropped event is never sent
//!
//! A relay reads a parked event only once it has no reason and is behind none, and then keeps it in
//! memory for as long as the sink is down. Deleting such a row would stop nothing, so it is too late
//! for it. An event is dropped only while it is rejected, or behind one that is. That is tested
//! again in the transaction that deletes it, under a lock on the rejected row, so a retry comes
//! either wholly before or wholly after. `repeats.rs` deals with a source that gives the event again.

use std::collections::BTreeSet;

use serde::Serialize;

use super::admin::{NO_ID, STATE_COLUMNS};
use super::{ParkedTable, Selection, list_sql};
use crate::Result;
use crate::sql::Fields;
use crate::store::schema::DROPPED;

const BATCH_ROWS: usize = 500;
/// What is kept of a dropped event beside its id, where the tables are of format 2.
const KEPT_COLUMNS: &str =
    "record_key, reason, record_hash, record_timestamp_ms, log_place, source_row";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Dropped {
    pub count: u64,
    /// Selected events that were not dropped, since a relay may be sending them.
    pub too_late: u64,
}

impl ParkedTable {
    /// Events that wait behind a rejected one are spared, unless `with_waiting` is set.
    pub(crate) async fn give_up(
        &self,
        selection: &Selection,
        with_waiting: bool,
    ) -> Result<Dropped> {
        let (selected, mut outcome) = (self.selected_sql(selection)?, Dropped::default());
        // Newest first, or the leader could release an event between two batches.
        let rows =
            self.db.query(format!("SELECT {STATE_COLUMNS} {selected} ORDER BY n DESC")).await?;
        let blockers = self.blockers(rows.iter()).await?;
        for batch in rows.chunks(BATCH_ROWS) {
            let (mut rejected, mut held, mut blocking) = (Vec::new(), Vec::new(), BTreeSet::new());
            for row in batch {
                match blockers.of(row)? {
                    _ if row.is_true("is_rejected")? => rejected.push(row.get("n")?),
                    Some(blocker) if with_waiting => {
                        held.push(row.get("n")?);
                        blocking.insert(blocker);
                    }
                    Some(_) => {}
                    None => outcome.too_late += 1,
                }
            }
            let count = self.drop_batch(&rejected, &held, &blocking).await?;
            outcome.count += count as u64;
            outcome.too_late += (rejected.len() + held.len()).saturating_sub(count) as u64;
        }
        Ok(outcome)
    }

    /// Returns how many could still be dropped. `blocking` is what the `held` ones wait behind.
    async fn drop_batch(
        &self,
        rejected: &[i64],
        held: &[i64],
        blocking: &BTreeSet<i64>,
    ) -> Result<usize> {
        if rejected.is_empty() && held.is_empty() {
            return Ok(0);
        }
        self.settle_rows(&list_sql(rejected.iter().chain(held))).await?;
        let (table, locked) = (&self.table, list_sql(rejected.iter().chain(blocking)));
        // MySQL reads the table that it deletes from only through a derived one.
        let is_held = format!(
            "n IN ({}) AND key_hash IN (SELECT key_hash FROM (
                 SELECT DISTINCT key_hash FROM {table} WHERE n IN ({}) AND reason IS NOT NULL) AS blocked)",
            list_sql(held),
            list_sql(blocking)
        );
        let is_rejected = format!("n IN ({}) AND reason IS NOT NULL", list_sql(rejected));
        let script = format!(
            "{} UPDATE {table} SET route = route WHERE n IN ({locked}); {} {}",
            self.tables.sql().durable_commit(),
            self.move_sql(&is_held),
            self.move_sql(&is_rejected),
        );
        let rows: Vec<Fields> = self.db.query(self.db.syntax().atomic(script)).await?;
        Ok(rows.iter().filter(|row| row.value("dropped").is_ok()).count())
    }

    /// Moves the events that meet `condition` to the dropped ones, and gives a row for each.
    fn move_sql(&self, condition: &str) -> String {
        let rows = format!("FROM {} WHERE {condition}", self.table);
        let (kept, values) = match self.tables.has_part(DROPPED, "parked_number") {
            true => (format!(", {KEPT_COLUMNS}, parked_number"), format!(", {KEPT_COLUMNS}, n")),
            false => Default::default(),
        };
        format!(
            "SELECT n AS dropped {rows};
             INSERT INTO {} (route, event_id{kept})
             SELECT route, coalesce(event_id, concat('{NO_ID}', n)){values} {rows} ORDER BY n;
             DELETE {rows};",
            self.tables.quoted(DROPPED),
        )
    }
}
