//! What differs between the databases, for an outbox.

mod mysql;
mod postgres;
pub(crate) mod sqlite;

use std::collections::HashSet;

use async_trait::async_trait;
use postroom::Dialect;

use super::{Handle, Marker, Outbox, OutboxSpec};
use crate::Result;
use crate::contract::Plan;
use crate::spec::{Mode, OnSent};
use crate::sql::{Column, Database, Kind, Table};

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

    fn unsent_sql(&self, marker: &Marker) -> String;

    fn flag_sql(&self, is_set: bool) -> &'static str {
        if is_set { "1" } else { "0" }
    }

    /// What orders the rows of a table with no sequence, after their time and their integer id.
    fn last_order_terms(&self, outbox: &Outbox) -> Vec<String> {
        let id = Some(&outbox.layout.id).filter(|id| id.kind != Kind::Integer);
        Vec::from_iter(id.map(|id| outbox.quote(id)))
    }

    /// A payload, in a form whose size can be measured.
    fn payload_sql(&self, column: String, _: Kind) -> String {
        column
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

    fn how_to_add_a_sequence(&self) -> &'static str;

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

/// A route as it is to run.
pub(super) struct Advice<'a> {
    pub(super) db: &'a Database,
    pub(super) spec: &'a OutboxSpec,
    pub(super) outbox: &'a Outbox,
    pub(super) mode: Mode,
    pub(super) on_sent: OnSent,
    pub(super) slot: Option<&'a str>,
}
