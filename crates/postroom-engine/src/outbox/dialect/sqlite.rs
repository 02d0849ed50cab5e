//! An outbox on SQLite, where any column may hold any kind of value. A handle is a literal.

use async_trait::async_trait;
use postroom::Dialect;

use super::{Advice, OrderFault, OutboxDialect};
use crate::contract::Plan;
use crate::outbox::marker::Style;
use crate::outbox::{Marker, Outbox};
use crate::sql::{Column, Database, DialectExt, Kind};
use crate::{Finding, Result};

pub(super) struct Sqlite;

/// An expression with one value for all unsent rows. SQLite keeps equal index entries in rowid
/// order, so an index on this serves the poll.
pub(crate) fn index_term(marker: &Marker) -> String {
    let column = Dialect::Sqlite.identifier(&marker.column.name);
    match &marker.style {
        Style::Time => column,
        Style::Flag => format!("coalesce(lower({column}) NOT IN ('0', 'f', 'false'), 0)"),
        Style::Status { .. } => {
            format!(
                "coalesce(CAST({column} AS TEXT), {})",
                marker.value_sql(Dialect::Sqlite, false)
            )
        }
    }
}

#[async_trait]
impl OutboxDialect for Sqlite {
    fn unsent_sql(&self, marker: &Marker) -> String {
        match marker.style {
            Style::Time => format!("{} IS NULL", index_term(marker)),
            Style::Flag | Style::Status { .. } => {
                format!("{} {}", index_term(marker), marker.unsent_test_sql(Dialect::Sqlite))
            }
        }
    }

    /// quote() stops at a NUL, and writes NULL as a word.
    fn handle_sql(&self, column: &str, _: Kind) -> String {
        format!(
            "CASE typeof({column}) WHEN 'null' THEN NULL
             WHEN 'text' THEN 'CAST(x''' || hex({column}) || ''' AS TEXT)' ELSE quote({column}) END"
        )
    }

    fn digest_sql(&self, column: &str, _: Kind) -> String {
        format!("hex(substr({column}, 1, 200))")
    }

    /// SQLite has no hash function, so of a long value it has only the length and both ends.
    fn whole_digest_sql(&self, column: &str, _: Kind) -> String {
        format!(
            "coalesce(length({column}) || hex(substr({column}, 1, 64)) || hex(substr(substr({column}, 65), -64)), '')"
        )
    }

    fn is_uuid_sql(&self, column: &str, pattern: &str) -> String {
        format!("(typeof({column}) = 'text' AND {column} LIKE '{pattern}')")
    }

    fn is_among_texts(&self, text: &str, texts: &[&str]) -> String {
        format!(
            "{text} IN ({})",
            Vec::from_iter(texts.iter().map(|t| Dialect::Sqlite.literal(t))).join(",")
        )
    }

    fn hooks_sql(&self, outbox: &Outbox) -> String {
        let table = Dialect::Sqlite.literal(outbox.table.name.name());
        format!(
            "SELECT 1 FROM sqlite_master WHERE type = 'trigger' AND tbl_name = {table} COLLATE NOCASE"
        )
    }

    fn obstacle_sql(&self, outbox: &Outbox) -> Option<String> {
        let column = outbox.layout.not_before.as_ref()?;
        let (name, time) = (outbox.quote(column), self.due_term(outbox, column));
        Some(format!(
            "CASE WHEN {name} IS NOT NULL AND {time} IS NULL THEN 'its not_before is no time' END"
        ))
    }

    fn due_term(&self, _: &Outbox, column: &Column) -> String {
        Dialect::Sqlite.syntax().time_of(column).unwrap_or_default()
    }

    fn compare_with_now(&self, outbox: &Outbox, column: &Column, operator: &str) -> String {
        format!("{} {operator} unixepoch('subsec')", self.due_term(outbox, column))
    }

    fn may_know_zone(&self, name: &str) -> bool {
        name == "localtime"
    }

    fn join_sql(&self, texts: &[String]) -> String {
        texts.join(" || '/' || ")
    }

    fn exact_text_sql(&self, column: &str, _: Kind) -> String {
        format!("CAST({column} AS TEXT)")
    }

    /// SQLite has no hash function. Keys mostly differ at their end.
    fn hash_sql(&self, column: &str) -> String {
        format!("unicode(substr({column}, -1)) + 31 * unicode(substr('  ' || {column}, -2))")
    }

    /// A deleted row's number goes to a new one, unless the key is AUTOINCREMENT.
    fn may_reuse_ids(&self, id: &Column) -> bool {
        id.kind == Kind::Integer
            && id.sequence.as_ref().is_none_or(|sequence| !sequence.always_rises)
    }

    async fn order_fault(&self, _: &Database, outbox: &Outbox) -> Result<Option<OrderFault>> {
        Ok(outbox.layout.seq.is_none().then(|| OrderFault {
            cause: "nothing numbers its rows".to_owned(),
            fix: "make the table anew, without WITHOUT ROWID",
            cure: None,
        }))
    }

    async fn advise(&self, advice: &Advice<'_>, plan: &mut Plan) -> Result<()> {
        let Advice { outbox, spec, on_sent, .. } = advice;
        let sequence = outbox.layout.seq.as_ref().and_then(|seq| seq.sequence.as_ref());
        if sequence.is_some_and(|sequence| !sequence.always_rises) && spec.deletes_rows(*on_sent) {
            let problem = format!(
                "SQLite will give the numbers of deleted rows of \"{}\" to new ones, which an inbox \
                 would then drop as repeats",
                outbox.table.name
            );
            let fix = "declare the key AUTOINCREMENT, or mark rows and keep them";
            plan.note("table", [Finding::warning(problem, fix)]);
        }
        Ok(())
    }
}
