//! What differs between the databases, for an outbox.

mod mysql;
pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use postroom::Dialect;
use postroom_model::Row;
use postroom_pgwal::Charset;

use super::tail::OutboxLog;
use super::{Handle, Marker, Outbox, OutboxSpec};
use crate::Result;
use crate::contract::Plan;
use crate::spec::{Mode, OnSent, Risk};
use crate::sql::{Column, Database, DialectExt, Kind, Table};

pub(super) fn of(dialect: Dialect) -> &'static dyn OutboxDialect {
    dialect.pick::<&dyn OutboxDialect>(&postgres::Postgres, &mysql::MySql, &sqlite::Sqlite)
}

/// Stands for any prepared transaction among a sequence's holders, since those change their names.
pub(super) const PREPARED: &str = "prepared";

/// A `column` is SQL for one.
#[async_trait]
pub(super) trait OutboxDialect: Sync {
    fn can_notify(&self) -> bool {
        false
    }

    /// `None` if it can't be tailed.
    fn log(&self) -> Option<&'static dyn OutboxLog> {
        None
    }

    /// A table of these rows of the log, numbered in `postroom_place`, under the outbox's name and with its
    /// columns' types and collations. Only a database that has a log is asked.
    fn logged_rows_sql(&self, _: &Database, outbox: &Outbox, _: &[&Column], _: &[Row]) -> String {
        outbox.quoted_name()
    }

    /// The [`Handle`] for a value from the log.
    fn logged_handle(&self, value: &[u8], _: Kind) -> Option<Handle> {
        str::from_utf8(value).ok().map(str::to_owned)
    }

    /// Whether a commit can give a row another number than its insert did.
    fn may_renumber(&self) -> bool {
        false
    }

    /// Whether texts usually compare without regard to case.
    fn ignores_case(&self) -> bool {
        false
    }

    /// Ends a subquery, so that it is planned by itself.
    fn subquery_fence(&self) -> &'static str {
        "LIMIT 9223372036854775807"
    }

    fn unsent_sql(&self, marker: &Marker) -> String;

    fn flag_sql(&self, is_set: bool) -> &'static str {
        if is_set { "1" } else { "0" }
    }

    /// What orders the rows of a table with no sequence, after their time and their integer id.
    fn last_order_terms(&self, outbox: &Outbox) -> Vec<String> {
        let id = Some(&outbox.layout.id).filter(|id| id.kind != Kind::Integer);
        Vec::from_iter(id.map(|id| outbox.quote(id)))
    }

    /// A payload, in a form whose size can be measured. It may be cut once it is over the limit.
    fn payload_sql(&self, column: String, _: Kind, _max_bytes: usize) -> String {
        column
    }

    /// The database's encoding, if a character of it can have no UTF-8 form.
    async fn charset_with_gaps(&self, _: &Database) -> Result<Option<Arc<Charset>>> {
        Ok(None)
    }

    /// A value's text as bytes, which the server doesn't convert.
    fn unconverted_sql(&self, value: &str) -> String {
        value.to_owned()
    }

    /// Why a row can't be sent, where only the database can tell; NULL if it can.
    fn obstacle_sql(&self, _: &Outbox) -> Option<String> {
        None
    }

    /// What an index holds of a column of times.
    fn due_term(&self, outbox: &Outbox, column: &Column) -> String {
        outbox.quote(column)
    }

    /// Compares that with the present, by `<=` or `>`, so that the index serves.
    fn compare_with_now(&self, outbox: &Outbox, column: &Column, operator: &str) -> String {
        let (name, syntax) = (outbox.quote(column), outbox.dialect().syntax());
        let compare = |now: String| match operator {
            "<=" => self.has_come_sql(&name, &now),
            _ => format!("{name} {operator} {now}"),
        };
        if column.kind != Kind::Integer {
            return compare(syntax.now_in(column));
        }
        // A range for each unit, as `Dialect::units_per_second` tells them apart.
        let bounds = [i64::MIN + 1, 10_i64.pow(11), 10_i64.pow(14), 10_i64.pow(17), i64::MAX];
        let ranges = bounds.windows(2).zip(["1", "1e3", "1e6", "1e9"]).map(|(range, unit)| {
            let now = self.integer_sql(&format!("floor({} * {unit})", syntax.now_seconds()));
            format!("{name} >= {} AND {name} < {} AND {}", range[0], range[1], compare(now))
        });
        format!("({})", Vec::from_iter(ranges).join(" OR "))
    }

    fn defaults_to_transaction_start(&self, _: &Column) -> bool {
        false
    }

    /// Goes before the statement that settles the rows `among`, so that it gives up on a locked row
    /// before it can deadlock with the application. Any row that it gives has two columns.
    fn before_settling(&self, _: &Outbox, _among: &str) -> String {
        String::new()
    }

    /// `time <= now`. It must hold for each visible row that was given the time of its writing.
    fn has_come_sql(&self, time: &str, now: &str) -> String {
        format!("{time} <= {now}")
    }

    fn integer_sql(&self, number: &str) -> String {
        number.to_owned()
    }

    /// Whether an index gives its order only to a query that also sorts by a column that is NULL.
    fn sorts_by_null_columns(&self) -> bool {
        false
    }

    fn may_know_zone(&self, _name: &str) -> bool {
        true
    }

    /// Takes a query's values and what follows FROM, and has each value worked out only once.
    fn evaluate_once(&self, values: Vec<String>, rows: String) -> (Vec<String>, String) {
        (values, rows)
    }

    /// Goes before a poll in the order of the sequence.
    fn before_polling(&self) -> &'static str {
        ""
    }

    /// A row's [`Handle`].
    fn handle_sql(&self, column: &str, kind: Kind) -> String;

    /// The same, as text that compares exactly with the state tables'.
    fn handle_text_sql(&self, column: &str, kind: Kind) -> String {
        self.handle_sql(column, kind)
    }

    fn handle_literal(&self, handle: &Handle) -> String {
        handle.clone()
    }

    fn is_among(&self, column: &str, handles: &mut dyn Iterator<Item = &Handle>) -> String {
        format!("{column} IN ({})", handles.map(String::as_str).collect::<Vec<_>>().join(","))
    }

    /// A column's value as short text, whatever the session's settings. It may be a digest.
    fn digest_sql(&self, column: &str, kind: Kind) -> String;

    /// The same, but of all of a long value.
    fn whole_digest_sql(&self, column: &str, kind: Kind) -> String;

    /// A UUID as text.
    fn id_text_sql(&self, column: &str, kind: Kind) -> String {
        if kind == Kind::Bytes { format!("hex({column})") } else { column.to_owned() }
    }

    /// For a column that is declared to hold UUIDs.
    fn is_uuid_sql(&self, column: &str, _pattern: &str) -> String {
        format!("{column} IS NOT NULL")
    }

    fn is_among_texts(&self, text: &str, texts: &[&str]) -> String;

    /// The transaction that last wrote a row, unless the server was started again since `started`.
    fn last_writer_sql(&self, _started: &str) -> String {
        "NULL".to_owned()
    }

    /// When the server was started, as text.
    fn started_sql(&self) -> &'static str {
        "''"
    }

    /// A value that changes with what keeps the order, and with the server.
    fn order_signature_sql(&self, _: &Outbox) -> String {
        "NULL".to_owned()
    }

    /// A value that changes when the table's numbers start again.
    fn lifetime_sql(&self, _: &Outbox) -> String {
        "NULL".to_owned()
    }

    /// A query that has a row if a trigger or a rule of the application's may undo a settlement.
    fn hooks_sql(&self, outbox: &Outbox) -> String;

    /// Texts, of which any may be NULL, as one that compares exactly with the state tables'.
    fn join_sql(&self, texts: &[String]) -> String;

    /// The bytes that a record would have, whatever the column's type and collation.
    fn exact_text_sql(&self, column: &str, kind: Kind) -> String;

    /// The table, as an UPDATE names it.
    fn update_target(&self, outbox: &Outbox) -> String {
        outbox.quoted_name()
    }

    fn delete_sql(&self, outbox: &Outbox, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition};", outbox.quoted_name())
    }

    /// A column's highest value, as a literal.
    fn highest_sql(&self, column: &str, _: Kind) -> String {
        format!("quote(max({column}))")
    }

    /// A number that is not negative. The server works it out, so that all relays agree.
    fn hash_sql(&self, column: &str) -> String;

    /// Whether a new event can get the id of a deleted one.
    fn may_reuse_ids(&self, _id: &Column) -> bool {
        false
    }

    /// Goes between CREATE INDEX and the name, so that writers don't wait.
    fn online(&self) -> &'static str {
        ""
    }

    /// Why `seq` may not follow the commits of a key's writers, if it may not.
    async fn order_fault(&self, db: &Database, outbox: &Outbox) -> Result<Option<OrderFault>>;

    /// Whether a query can see a commit that a crash of the server would take back. Only a database
    /// whose log can be waited for says so.
    async fn has_lazy_commits(&self, _: &Database) -> Result<bool> {
        Ok(false)
    }

    /// What would lose or invent events: each with its problem and its fix.
    async fn risks(&self, _: &Advice<'_>) -> Result<Vec<(Risk, String, String)>> {
        Ok(Vec::new())
    }

    /// Goes before a query that is to see uncommitted rows too, where one can.
    fn before_dirty_read(&self) -> Option<&'static str> {
        None
    }

    /// The last number that was drawn from a sequence, or NULL if this role may not know.
    fn last_number_sql(&self, _oid: u32) -> String {
        "NULL".to_owned()
    }

    /// The open transactions that have drawn from a sequence.
    async fn sequence_holders(&self, _: &Database, _oid: u32) -> Result<HashSet<String>> {
        Ok(HashSet::new())
    }

    /// Where a table that had the outbox's name is now, if tables have an identity.
    async fn table_by_oid(&self, _: &Database, _oid: u32) -> Result<Option<Table>> {
        Ok(None)
    }

    /// What a statement that changes no row wouldn't find out, or wouldn't explain.
    async fn require_privileges(&self, _: &Database, _: &Outbox, _: OnSent) -> Result<()> {
        Ok(())
    }

    /// Adds the warnings that only this database has.
    async fn advise(&self, _: &Advice<'_>, _: &mut Plan) -> Result<()> {
        Ok(())
    }
}

pub(super) struct OrderFault {
    pub(super) cause: String,
    pub(super) fix: &'static str,
    /// A statement that cures it, if the table is postroom's own and this role may run that.
    pub(super) cure: Option<String>,
}

/// A route as it is to run.
pub(super) struct Advice<'a> {
    pub(super) db: &'a Database,
    pub(super) spec: &'a OutboxSpec,
    pub(super) outbox: &'a Outbox,
    pub(super) mode: Mode,
    pub(super) on_sent: OnSent,
    pub(super) slot: Option<&'a str>,
}
