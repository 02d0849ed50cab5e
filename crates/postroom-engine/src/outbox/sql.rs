//! The statements that read, mark and delete an outbox's rows.

use postroom::Dialect;
use postroom_model::{Row, Value};

use super::catalog::{Column, Kind};
use super::{Outbox, Shape};
use crate::config::OnSent;
use crate::db::Fields;
use crate::pipeline::Entry;
use crate::{Error, Result};

/// What finds a row again: a value's text for PostgreSQL, a literal that SQLite spelt for itself.
pub(crate) type Handle = String;

/// A row as [`Outbox::select`] gives it.
pub(crate) struct OutboxRow {
    pub(crate) entry: Entry,
    pub(crate) handle: Option<Handle>,
    pub(crate) seq: Option<i64>,
}

impl Outbox {
    pub(crate) fn quote(&self, column: &Column) -> String {
        self.dialect().identifier(&column.name)
    }

    /// In a table with no marker, every row is unsent.
    pub(crate) fn unsent_sql(&self) -> String {
        self.layout.markers.first().map_or("1 = 1".to_owned(), |m| m.unsent_sql(self.dialect()))
    }

    /// The order of writing, or with no sequence the best guess at it.
    pub(crate) fn order_terms(&self) -> Vec<String> {
        if let Some(seq) = &self.layout.seq {
            return vec![self.quote(seq)];
        }
        let id = Some(&self.layout.id).filter(|id| id.kind == Kind::Integer);
        let mut terms: Vec<_> =
            self.layout.created_at.iter().chain(id).map(|c| self.quote(c)).collect();
        if self.dialect() == Dialect::Postgres {
            // By transaction, by statement within it, and by place within that.
            terms.extend(["-age(xmin)", "cmin::text::bigint", "ctid"].map(str::to_owned));
        } else if terms.is_empty() {
            terms.push(self.quote(&self.layout.id));
        }
        terms
    }

    /// Rows that meet `condition`, in order. The server holds back a payload that is too large.
    pub(crate) fn select(&self, condition: &str, limit: Option<usize>) -> String {
        let payload = self.quote(&self.layout.payload);
        let payload = match (self.dialect(), self.layout.payload.kind) {
            (Dialect::Sqlite, _) | (_, Kind::Text | Kind::Bytes) => payload,
            _ => format!("{payload}::text"),
        };
        let mut inner = vec![payload];
        inner.extend(self.shape.columns.iter().skip(1).map(|column| self.quote(column)));
        inner.push(self.layout.handle.as_ref().map_or("NULL".to_owned(), |c| self.handle_sql(c)));
        inner.push(self.layout.seq.as_ref().map_or("NULL".to_owned(), |seq| self.quote(seq)));

        let max = self.shape.max_event_bytes;
        let mut outer =
            vec![format!("CASE WHEN octet_length(postroom_0) <= {max} THEN postroom_0 END")];
        outer.extend((1..inner.len()).map(|index| format!("postroom_{index}")));
        outer.push("octet_length(postroom_0)".to_owned());
        let inner: Vec<_> =
            inner.iter().enumerate().map(|(i, sql)| format!("{sql} AS postroom_{i}")).collect();
        format!(
            "SELECT {} FROM (SELECT {} FROM {} WHERE {condition} ORDER BY {}{}) AS unsent",
            outer.join(", "),
            inner.join(", "),
            self.quoted_name(),
            self.order_terms().join(", "),
            limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default(),
        )
    }

    fn handle_sql(&self, column: &Column) -> String {
        let column = self.quote(column);
        match self.dialect() {
            Dialect::Postgres => column,
            // quote() stops at a NUL, and spells NULL as a word.
            _ => format!(
                "CASE typeof({column}) WHEN 'null' THEN NULL
                 WHEN 'text' THEN 'CAST(x''' || hex({column}) || ''' AS TEXT)' ELSE quote({column}) END"
            ),
        }
    }

    pub(crate) fn read_selected(&self, mut values: Row) -> Result<OutboxRow> {
        let extras = Fields(values.split_off(self.shape.columns.len().min(values.len())));
        if let (Some(size_bytes), Some(payload @ Value::Null)) =
            (extras.parse_optional(2)?, values.get_mut(Shape::PAYLOAD))
        {
            *payload = Value::TooLarge { size_bytes };
        }
        Ok(OutboxRow {
            entry: self.shape.entry(&values)?,
            handle: extras.optional_text(0).map(str::to_owned),
            seq: extras.parse_optional(1)?,
        })
    }

    pub(crate) fn handle_column(&self) -> Result<&Column> {
        self.layout.handle.as_ref().ok_or_else(|| {
            Error::failed(format!(
                "no single column tells the rows of \"{}\" apart",
                self.table.name
            ))
            .with_help("`postroom init URL` adds one, online")
        })
    }

    /// A row that can't be found again would be sent without end.
    pub(crate) fn require_handle(&self, handle: Option<Handle>) -> Result<Handle> {
        let column = &self.handle_column()?.name;
        handle.ok_or_else(|| {
            Error::failed(format!("a row of \"{}\" has a NULL \"{column}\"", self.table.name))
                .with_help("give it a value, and make the column NOT NULL")
        })
    }

    /// The condition for being one of these rows.
    pub(crate) fn is_among<'h>(&self, handles: impl Iterator<Item = &'h Handle>) -> Result<String> {
        let column = self.quote(self.handle_column()?);
        if self.dialect() != Dialect::Postgres {
            let list: Vec<&str> = handles.map(String::as_str).collect();
            return Ok(format!("{column} IN ({})", list.join(",")));
        }
        // An array of no stated type takes the column's, and is far quicker to plan than a list.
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
        Ok(format!("{column} = ANY ({})", Dialect::Postgres.literal(&array)))
    }

    /// Marks or deletes the rows that meet `condition`.
    pub(crate) fn settle_sql(&self, on_sent: OnSent, condition: &str) -> String {
        let table = self.quoted_name();
        if on_sent == OnSent::Delete {
            return format!("DELETE FROM {table} WHERE {condition};");
        }
        let marks: Vec<_> =
            self.layout.markers.iter().map(|m| m.mark_sql(self.dialect())).collect();
        format!("UPDATE {table} SET {} WHERE {condition};", marks.join(", "))
    }
}
