//! An outbox on PostgreSQL. A handle is a value's text, as the WAL has it too.

pub(crate) mod order;
mod warnings;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use postroom::Dialect::Postgres as DIALECT;
use postroom::TableName;
use postroom_model::{Row, Value};
use postroom_pgwal::Charset;

use super::{Advice, OrderFault, OutboxDialect, PREPARED};
use crate::contract::Plan;
use crate::outbox::tail::OutboxLog;
use crate::outbox::tail::wal::Wal;
use crate::outbox::{Handle, Marker, Outbox};
use crate::spec::{OnSent, Risk};
use crate::sql::{Column, Database, Kind, Table};
use crate::{Error, Result};

pub(super) struct Postgres;

#[async_trait]
impl OutboxDialect for Postgres {
    fn can_notify(&self) -> bool {
        true
    }

    fn log(&self) -> Option<&'static dyn OutboxLog> {
        Some(&Wal)
    }

    fn logged_rows_sql(
        &self,
        db: &Database,
        outbox: &Outbox,
        columns: &[&Column],
        rows: &[Row],
    ) -> String {
        let tuple = |(place, row): (usize, &Row)| {
            let cast = |(value, column): (&Value, &&Column)| {
                // As NULL, a value with an unreadable character could hide its row from `--where`.
                let text = value.bytes().map(|text| match str::from_utf8(text) {
                    Ok(text) => text.to_owned(),
                    Err(_) => {
                        String::from_utf8_lossy(text).replace(char::REPLACEMENT_CHARACTER, "?")
                    }
                });
                format!(", {}::{}", db.optional_literal(text.as_deref()), column.type_name)
            };
            format!("({place}{})", row.iter().zip(columns).map(cast).collect::<String>())
        };
        let names: String = columns.iter().map(|c| format!(", {}", outbox.quote(c))).collect();
        format!(
            "(SELECT 0{names} FROM {} WHERE false UNION ALL VALUES {}) AS {} (postroom_place{names})",
            outbox.quoted_name(),
            Vec::from_iter(rows.iter().enumerate().map(tuple)).join(", "),
            DIALECT.identifier(outbox.table.name.name()),
        )
    }

    /// The order trigger does.
    fn may_renumber(&self) -> bool {
        true
    }

    fn subquery_fence(&self) -> &'static str {
        "OFFSET 0"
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

    fn payload_sql(&self, column: String, kind: Kind, max_bytes: usize) -> String {
        match kind {
            Kind::Text | Kind::Bytes => column,
            Kind::LargeObject => {
                format!(
                    "CASE WHEN {} THEN lo_get({column}, 0, {max_bytes} + 1) END",
                    exists(&column)
                )
            }
            _ => column + "::text",
        }
    }

    async fn charset_with_gaps(&self, db: &Database) -> Result<Option<Arc<Charset>>> {
        let name: String = db.value(Charset::NAME_SQL).await?;
        if !Charset::is_needed_for(&name) {
            return Ok(None);
        }
        let charset = match Charset::known(&name) {
            Some(charset) => Some(charset),
            None => Charset::learn(&name, &db.value::<String>(Charset::TABLE_SQL).await?),
        };
        let charset =
            charset.ok_or_else(|| Error::failed("the server did not describe its encoding"))?;
        Ok(Some(charset).filter(|charset| charset.has_gaps()))
    }

    /// Unlike a cast, `concat` gives any value's own text.
    fn unconverted_sql(&self, value: &str) -> String {
        format!(
            "CASE WHEN num_nulls({value}) = 0 THEN convert_to(concat({value}), getdatabaseencoding()) END"
        )
    }

    fn obstacle_sql(&self, outbox: &Outbox) -> Option<String> {
        let payloads = outbox.shape.columns.iter().take(outbox.shape.payload_columns);
        let objects = payloads.filter(|c| c.kind == Kind::LargeObject).map(|c| outbox.quote(c));
        let is_gone = objects.map(|c| format!("{c} IS NOT NULL AND NOT {}", exists(&c)));
        let is_gone = is_gone.reduce(|one, other| format!("{one} OR {other}"))?;
        Some(format!("CASE WHEN {is_gone} THEN 'its payload is a large object that is gone' END"))
    }

    fn integer_sql(&self, number: &str) -> String {
        format!("{number}::bigint")
    }

    fn sorts_by_null_columns(&self) -> bool {
        true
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
    /// `now()` is earlier than the snapshot, and a key's times needn't rise, so it could pass over a
    /// row and take the next. The planner can't estimate the clock, and gets a second bound for that.
    fn has_come_sql(&self, time: &str, now: &str) -> String {
        let by = |clock| now.replacen("now()", clock, 1);
        let (clock, soon) =
            (by("clock_timestamp()"), by("(statement_timestamp() + interval '1 minute')"));
        format!("({time} <= (SELECT {clock}) AND {time} <= {soon})")
    }

    fn defaults_to_transaction_start(&self, column: &Column) -> bool {
        let default = column.default.as_deref().unwrap_or_default().to_lowercase();
        ["now()", "current_timestamp", "localtimestamp", "transaction_timestamp"]
            .iter()
            .any(|clock| default.contains(clock))
    }

    /// A deadlock is looked for after a second. A deferred trigger that undoes marks must show too.
    fn before_settling(&self, _: &Outbox, _: &str) -> String {
        "SET LOCAL lock_timeout = '200ms'; SET LOCAL jit = off; SET CONSTRAINTS ALL IMMEDIATE;"
            .to_owned()
    }

    fn before_polling(&self) -> &'static str {
        "SET LOCAL enable_sort = off;"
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
        is_any(column, handles.map(String::as_str))
    }

    fn is_among_texts(&self, text: &str, texts: &[&str]) -> String {
        is_any(text, texts.iter().copied())
    }

    fn whole_digest_sql(&self, column: &str, kind: Kind) -> String {
        match kind {
            Kind::Time => format!("date_part('epoch', {column})::numeric"),
            Kind::Integer | Kind::Uuid => column.to_owned(),
            Kind::Bytes => format!("encode(sha256({column}), 'hex')"),
            _ => format!("hashtextextended({column}::text COLLATE \"C\", 0)"),
        }
    }

    fn id_text_sql(&self, column: &str, kind: Kind) -> String {
        if kind == Kind::Bytes { format!("encode({column}, 'hex')") } else { column.to_owned() }
    }

    fn last_writer_sql(&self, started: &str) -> String {
        format!(
            "CASE WHEN {} = {} THEN xmin::text END",
            self.started_sql(),
            DIALECT.literal(started)
        )
    }

    fn started_sql(&self) -> &'static str {
        "extract(epoch FROM pg_postmaster_start_time())::text"
    }

    fn order_signature_sql(&self, outbox: &Outbox) -> String {
        order::signature_sql(outbox)
    }

    /// TRUNCATE and RESTART give a relation a new file.
    fn lifetime_sql(&self, outbox: &Outbox) -> String {
        let sequence = outbox.layout.seq.as_ref().and_then(|seq| seq.sequence.as_ref());
        let (table, sequence) = (outbox.table.oid, sequence.map_or(0, |sequence| sequence.oid));
        format!(
            "concat_ws('/', pg_relation_filenode({table}::oid), pg_relation_filenode({sequence}::oid),
                       extract(epoch FROM pg_postmaster_start_time()))"
        )
    }

    /// A trigger's type has the bit 8 for DELETE, and 16 for UPDATE.
    fn hooks_sql(&self, outbox: &Outbox) -> String {
        format!(
            "SELECT 1 FROM pg_class c WHERE oid = {} AND (relhasrules OR relrowsecurity OR EXISTS (
                SELECT FROM pg_trigger WHERE NOT tgisinternal AND tgtype & 24 > 0 AND tgname <> '{}'
                AND (tgrelid = c.oid OR tgrelid IN (SELECT inhrelid FROM pg_inherits WHERE inhparent = c.oid))))",
            outbox.table.oid,
            postroom::order_trigger::AGAIN,
        )
    }

    /// A large value isn't fetched.
    fn digest_sql(&self, column: &str, kind: Kind) -> String {
        match kind {
            Kind::Time => format!("floor(extract(epoch FROM {column}))"),
            Kind::Integer | Kind::Uuid => format!("{column}::text"),
            kind => format!(
                "CASE WHEN pg_column_size({column}) < 8192 THEN encode(sha256(convert_to({}, getdatabaseencoding())), 'base64') END",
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

    async fn order_fault(&self, db: &Database, outbox: &Outbox) -> Result<Option<OrderFault>> {
        order::fault(db, outbox).await
    }

    async fn has_lazy_commits(&self, db: &Database) -> Result<bool> {
        let sql = "SELECT current_setting('synchronous_commit') = 'off' OR EXISTS (
            SELECT FROM pg_db_role_setting, unnest(setconfig) setting
            WHERE setting ~* '^synchronous_commit=(of|f|n|0)'
              AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))";
        db.is_true(sql).await
    }

    async fn risks(&self, advice: &Advice<'_>) -> Result<Vec<(Risk, String, String)>> {
        warnings::risks(advice).await
    }

    fn last_number_sql(&self, oid: u32) -> String {
        format!(
            "CASE WHEN has_sequence_privilege({oid}::oid, 'SELECT, USAGE') THEN pg_sequence_last_value({oid}::oid) END"
        )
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

fn is_any<'t>(value: &str, texts: impl Iterator<Item = &'t str>) -> String {
    let mut array = String::from("{");
    for text in texts {
        array.push_str(if array.len() == 1 { "\"" } else { ",\"" });
        for c in text.chars() {
            array.extend(matches!(c, '"' | '\\').then_some('\\'));
            array.push(c);
        }
        array.push('"');
    }
    array.push('}');
    format!("{value} = ANY ({})", DIALECT.literal(&array))
}

/// Reading a large object that doesn't exist is an error.
fn exists(large_object: &str) -> String {
    format!("EXISTS (SELECT FROM pg_largeobject_metadata o WHERE o.oid = {large_object} OFFSET 0)")
}
