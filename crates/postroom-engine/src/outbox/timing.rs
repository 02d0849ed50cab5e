//! Delayed events: when a row is due, and where it then stands in the order.
//!
//! A row with a `not_before` is *timed*. It is *delayed* if that is well after it was written; many
//! tables just fill the column with the present time. A delayed row goes before the first row that
//! was written after it fell due. So a key's order is the same whether or not the relay was running.
//! Every other row keeps the place of its `seq`.

use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use super::{Handle, Outbox};
use crate::sql::{Column, Database, DialectExt, Fields, Kind};
use crate::{Error, Result};

const SHORTEST_DELAY_SECONDS: f64 = 0.5;
/// Where every row is timed and `created_at` is the start of its transaction, which may be long.
const SHORTEST_SURE_DELAY_SECONDS: f64 = 60.0;

impl Outbox {
    /// What the index of unsent rows holds for `not_before`. NULL for a row that isn't timed.
    pub(crate) fn due_term(&self) -> Option<String> {
        Some(self.sql().due_term(self, self.layout.not_before.as_ref()?))
    }

    pub(super) fn is_untimed_sql(&self) -> String {
        self.due_term().map_or("1 = 1".to_owned(), |due| format!("{due} IS NULL"))
    }

    /// The condition for a timed row whose time has come. `None` if no row can be timed.
    pub(super) fn has_fallen_due_sql(&self) -> Option<String> {
        Some(self.sql().compare_with_now(self, self.layout.not_before.as_ref()?, "<="))
    }

    /// Its opposite, among timed rows.
    pub(super) fn is_early_sql(&self) -> Option<String> {
        Some(self.sql().compare_with_now(self, self.layout.not_before.as_ref()?, ">"))
    }

    /// The condition for a row that may be sent now.
    pub(super) fn is_due_sql(&self) -> String {
        let timed = self.has_fallen_due_sql().map(|due| format!(" OR {due}"));
        format!("({}{})", self.is_untimed_sql(), timed.unwrap_or_default())
    }

    fn seconds_sql(&self, column: Option<&Column>) -> Option<String> {
        self.dialect().syntax().seconds_of(column?)
    }

    pub(super) fn due_seconds_sql(&self) -> Option<String> {
        self.seconds_sql(self.layout.not_before.as_ref())
    }

    pub(super) fn written_seconds_sql(&self) -> Option<String> {
        self.seconds_sql(self.layout.created_at.as_ref())
    }

    /// When a delayed row falls due, and NULL for any other. `None` if no row can be told to be one.
    pub(super) fn delayed_until_sql(&self) -> Option<String> {
        let (due, written) = (self.due_seconds_sql()?, self.written_seconds_sql()?);
        let (timed, created) = (self.layout.not_before.as_ref()?, self.layout.created_at.as_ref()?);
        let is_always_timed = !timed.nullable || timed.default.is_some();
        let shortest = match is_always_timed && self.sql().defaults_to_transaction_start(created) {
            true => SHORTEST_SURE_DELAY_SECONDS,
            false => SHORTEST_DELAY_SECONDS,
        };
        Some(format!("CASE WHEN {due} >= {written} + {shortest} THEN {due} END"))
    }

    /// The condition for a row that was due when it was written, as far as that can be told.
    pub(super) fn was_never_early_sql(&self) -> String {
        let times = self.due_seconds_sql().zip(self.written_seconds_sql());
        let timed = times.map(|(due, written)| format!(" OR {due} <= {written}"));
        format!("({}{})", self.is_untimed_sql(), timed.unwrap_or_default())
    }

    /// The order of untimed rows, as their index has it.
    pub(super) fn untimed_order_sql(&self) -> String {
        self.untimed_order_terms().join(", ")
    }

    pub(super) fn untimed_order_terms(&self) -> Vec<String> {
        let leading = self.due_term().filter(|_| self.sql().sorts_by_null_columns());
        leading.into_iter().chain(self.order_terms()).collect()
    }

    pub(super) fn select_untimed(&self, condition: &str, limit: Option<usize>) -> String {
        let condition = format!("{condition} AND {}", self.is_untimed_sql());
        self.select_with(&condition, &self.untimed_order_sql(), limit, &[])
    }

    /// The order of rows of any kind. No index has it.
    pub(super) fn mixed_order_sql(&self) -> String {
        let order = self.order_terms().join(", ");
        match self.delayed_until_sql().zip(self.written_seconds_sql()) {
            Some((until, written)) => merged_order(&until, &written, &order),
            None => order,
        }
    }

    /// The handles of the first due rows that meet `condition`. It reads no row that is still early.
    ///
    /// It sorts as [`merged_order`] does, but here: MariaDB takes quadratic time for a running maximum.
    pub(super) async fn list_due(
        &self,
        db: &Database,
        condition: &str,
        limit: usize,
    ) -> Result<Vec<Handle>> {
        let (mut first, mut latest, mut place) = (BinaryHeap::new(), 0, 0_u64);
        let mut add = |row: Fields| -> Result<()> {
            let micros = |name| -> Result<i64> {
                Ok(row.optional(name)?.map_or(0, |seconds: f64| (seconds * 1e6).round() as i64))
            };
            (latest, place) = (micros("postroom_written")?.max(latest), place + 1);
            let handle = self.require_handle(row.optional("postroom_handle")?)?;
            first.push((micros("postroom_until")?.max(latest), place, handle));
            if first.len() > limit {
                first.pop();
            }
            Ok(())
        };
        let mut added = Ok(());
        let mut take = |row| {
            added = add(row);
            if added.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        db.scan(db.reading_bytes(&self.due_rows_sql(condition, limit)?), &mut take).await?;
        added?;
        Ok(first.into_sorted_vec().into_iter().map(|(_, _, handle)| handle).collect())
    }

    /// The times of the first untimed rows and of all that have fallen due, in the order of writing.
    fn due_rows_sql(&self, condition: &str, limit: usize) -> Result<String> {
        let (written, until) = (self.written_seconds_sql(), self.delayed_until_sql());
        let place = self.layout.seq.as_ref().map(|seq| self.quote(seq)).or(written.clone());
        let rows = format!(
            "SELECT {} AS postroom_handle, {} AS postroom_place, {} AS postroom_written, {} AS postroom_until
             FROM {} WHERE {condition} AND",
            self.handle_sql(self.handle_column()?),
            place.as_deref().unwrap_or("0"),
            written.as_deref().unwrap_or("0"),
            until.as_deref().unwrap_or("0"),
            self.quoted_name(),
        );
        Ok(format!(
            "SELECT postroom_handle, postroom_written, postroom_until FROM (
                 SELECT * FROM ({rows} {} ORDER BY {} LIMIT {limit}) AS untimed UNION ALL {rows} {}
             ) AS due ORDER BY postroom_place",
            self.is_untimed_sql(),
            self.untimed_order_sql(),
            self.has_fallen_due_sql().as_deref().unwrap_or("1 = 0"),
        ))
    }

    /// A query that has a row if a timed row that meets `condition` is due.
    pub(super) fn any_fallen_due_sql(&self, condition: &str) -> Option<String> {
        Some(format!(
            "SELECT 1 FROM {} WHERE {condition} AND {} ORDER BY {} LIMIT 1",
            self.quoted_name(),
            self.has_fallen_due_sql()?,
            self.due_term()?
        ))
    }

    pub(super) fn cannot_delay(&self) -> Error {
        Error::failed(format!(
            "table \"{}\" has a delayed event, and a route that marks no rows couldn't tell later whether it has sent that",
            self.table.name
        ))
        .with_fix("use --on-sent mark or delete, or pass `--column not_before=` to send such events at once")
    }

    /// The present, as a sent time. An integer gets the unit of `created_at`, or else seconds.
    pub(super) fn sent_time_value_sql(&self, column: &Column) -> String {
        let (dialect, syntax) = (self.dialect(), self.dialect().syntax());
        if column.kind != Kind::Integer {
            return syntax.now_in(column);
        }
        let created = self.layout.created_at.as_ref().filter(|c| c.kind == Kind::Integer);
        let unit =
            created.map(|c| dialect.units_per_second(&format!("coalesce({}, 0)", self.quote(c))));
        format!("round({} * {})", syntax.now_seconds(), unit.as_deref().unwrap_or("1"))
    }
}

/// A row is written no earlier than any before it was, though its own time may be its transaction's.
fn merged_order(until: &str, written: &str, order: &str) -> String {
    let latest =
        format!("coalesce(max({written}) OVER (ORDER BY {order} ROWS UNBOUNDED PRECEDING), 0)");
    format!("CASE WHEN {until} > {latest} THEN {until} ELSE {latest} END, {order}")
}
