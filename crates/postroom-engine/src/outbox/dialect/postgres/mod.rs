//! An outbox on PostgreSQL. A handle is a value's text, as the WAL has it too.

mod warnings;

use std::collections::HashSet;

use async_trait::async_trait;
use postroom::Dialect::Postgres as DIALECT;
use postroom::TableName;

use super::{Advice, OutboxDialect, PREPARED};
use crate::contract::Plan;
use crate::outbox::{Handle, Marker, Outbox};
use crate::spec::OnSent;
use crate::sql::{Database, Kind, Table};
use crate::{Error, Result};

pub(super) struct Postgres;

#[async_trait]
impl OutboxDialect for Postgres {
    fn can_notify(&self) -> bool {
        true
    }

    fn unsent_sql(&self, marker: &Marker) -> String {
        marker.typed_unsent_sql(DIALECT)
    }

    /// A literal of no type suits a boolean, a bit and an integer.
    fn flag_sql(&self, is_set: bool) -> &'static str {
        if is_set { "'1'" } else { "'0'" }
    }

    /// By transaction, by statement within it, and by place within that.
    fn last_order_terms(&self, _: &Outbox) -> Vec<String> {
        ["-age(xmin)", "cmin::text::bigint", "ctid"].map(str::to_owned).into()
    }

    fn payload_sql(&self, column: String, kind: Kind) -> String {
        if matches!(kind, Kind::Text | Kind::Bytes) { column } else { column + "::text" }
    }

    /// Formatting jsonb is most of a poll's cost.
    fn evaluate_once(&self, values: Vec<String>, rows: String) -> (Vec<String>, String) {
        let names: Vec<_> = (0..values.len()).map(|index| format!("postroom_{index}")).collect();
        let named: Vec<_> =
            values.iter().zip(&names).map(|(sql, name)| format!("{sql} AS {name}")).collect();
        (names, format!("(SELECT {} FROM {rows}) AS unsent", named.join(", ")))
    }

    /// Statistics are always stale on a queue. Left to them, the planner would sort the whole backlog
    /// for each batch instead of walking the index.
    fn before_polling(&self) -> &'static str {
        "SET LOCAL enable_sort = off; SET LOCAL jit = off;"
    }

    fn handle_sql(&self, column: &str, _: Kind) -> String {
        column.to_owned()
    }

    /// A cast doesn't always give a value's own text.
    fn handle_text_sql(&self, column: &str, _: Kind) -> String {
        format!("format('%s', {column}) COLLATE \"default\"")
    }

    fn handle_literal(&self, handle: &Handle) -> String {
        DIALECT.literal(handle)
    }

    /// An array of no stated type takes the column's, and is far quicker to plan than a list.
    fn is_among(&self, column: &str, handles: &mut dyn Iterator<Item = &Handle>) -> String {
        let mut array = String::from("{");
        for handle in handles {
            array.push_str(if array.len() == 1 { "\"" } else { ",\"" });
            for c in handle.chars() {
                array.extend(matches!(c, '"' | '\\').then_some('\\'));
                array.push(c);
            }
            array.push('"');
        }
        array.push('}');
        format!("{column} = ANY ({})", DIALECT.literal(&array))
    }

    /// A large value isn't fetched.
    fn digest_sql(&self, column: &str, kind: Kind) -> String {
        match kind {
            Kind::Time => format!("floor(extract(epoch FROM {column}))"),
            Kind::Integer | Kind::Uuid => format!("{column}::text"),
            kind => format!(
                "CASE WHEN pg_column_size({column}) < 8192 THEN encode(sha256(textsend({})), 'base64') END",
                self.exact_text_sql(column, kind)
            ),
        }
    }

    fn join_sql(&self, texts: &[String]) -> String {
        format!("concat_ws('/', {}) COLLATE \"default\"", texts.join(", "))
    }

    fn exact_text_sql(&self, column: &str, kind: Kind) -> String {
        if kind == Kind::Bytes {
            format!("encode({column}, 'escape')")
        } else {
            format!("{column}::text")
        }
    }

    fn highest_sql(&self, column: &str, _: Kind) -> String {
        format!("quote_nullable(max({column}))")
    }

    fn hash_sql(&self, column: &str) -> String {
        format!("hashtext({column}::text) & 2147483647")
    }

    fn online(&self) -> &'static str {
        " CONCURRENTLY"
    }

    fn how_to_add_a_sequence(&self) -> &'static str {
        "run `postroom init URL`, which adds one online, or use --mode tail"
    }

    async fn sequence_holders(&self, db: &Database, oid: u32) -> Result<HashSet<String>> {
        let sql = format!(
            "SELECT CASE WHEN pid IS NULL THEN '{PREPARED}' ELSE virtualtransaction END FROM pg_locks
             WHERE relation = {oid} AND mode = 'RowExclusiveLock'
               AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        );
        Ok(db.values(sql).await?.into_iter().collect())
    }

    async fn table_by_oid(&self, db: &Database, oid: u32) -> Result<Option<Table>> {
        let sql = format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE c.oid = {oid} AND relkind IN ('r', 'p')"
        );
        let Some(row) = db.query_optional(sql).await? else { return Ok(None) };
        db.describe(&TableName::new(Some(row.text("nspname")?), row.text("relname")?)).await
    }

    async fn require_privileges(
        &self,
        db: &Database,
        outbox: &Outbox,
        on_sent: OnSent,
    ) -> Result<()> {
        let (oid, table) = (outbox.table.oid, outbox.quoted_name());
        let on_table =
            |right: &str| (format!("has_table_privilege({oid}::oid, '{right}')"), right.to_owned());
        let mut needs = vec![on_table("SELECT")];
        match on_sent {
            OnSent::Keep => {}
            OnSent::Delete => needs.push(on_table("DELETE")),
            OnSent::Mark => {
                needs.extend(outbox.layout.markers.iter().map(|Marker { column, .. }| {
                    let held = format!(
                        "has_column_privilege({oid}::oid, {}, 'UPDATE')",
                        db.literal(&column.name)
                    );
                    (held, format!("UPDATE ({})", outbox.quote(column)))
                }))
            }
        }
        let missing = needs
            .iter()
            .map(|(held, right)| format!("CASE WHEN NOT {held} THEN {} END", db.literal(right)));
        let sql = format!(
            "SELECT quote_ident(current_user) AS role, nullif(concat_ws(', ', {}), '') AS missing,
                    row_security_active({oid}::oid) AND NOT EXISTS (SELECT FROM pg_policy WHERE polrelid = {oid}) AS is_hidden",
            missing.collect::<Vec<_>>().join(", ")
        );
        let row = db.query_one(sql).await?;
        let role = row.text("role")?;
        if let Some(missing) = row.optional_text("missing")? {
            let problem =
                format!("permission denied: role {role} lacks a privilege that the route needs");
            return Err(
                Error::failed(problem).with_fix(format!("GRANT {missing} ON {table} TO {role};"))
            );
        }
        if row.is_true("is_hidden")? {
            let name = &outbox.table.name;
            return Err(Error::failed(format!(
                "row-level security hides every row of \"{name}\" from role {role}"
            ))
            .with_fix(format!("CREATE POLICY postroom ON {table} TO {role} USING (true);")));
        }
        Ok(())
    }

    async fn advise(&self, advice: &Advice<'_>, plan: &mut Plan) -> Result<()> {
        warnings::advise(advice, plan).await
    }
}
