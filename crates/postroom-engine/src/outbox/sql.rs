//! The statements that find and read an outbox's rows.

use postroom::Dialect;
use postroom_model::{Row, Value};

use super::Outbox;
use super::catalog::{Column, Kind};
use crate::db::{Database, Fields};
use crate::pipeline::Entry;
use crate::{Error, Result};

/// What finds a row again: a value's text for PostgreSQL, and elsewhere a literal that the database spelt.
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
        } else if id.is_none() {
            terms.push(self.quote(&self.layout.id));
        }
        terms
    }

    /// Rows that meet `condition`, in order. The server holds back a payload that is too large.
    pub(crate) fn select(&self, condition: &str, limit: Option<usize>) -> String {
        let (is_postgres, payloads) =
            (self.dialect() == Dialect::Postgres, self.shape.payload_columns);
        let value = |(index, column): (usize, &Column)| match column.kind {
            Kind::Text | Kind::Bytes => self.quote(column),
            _ if is_postgres && index < payloads => format!("{}::text", self.quote(column)),
            _ => self.quote(column),
        };
        let mut values: Vec<_> = self.shape.columns.iter().enumerate().map(value).collect();
        values.push(self.layout.handle.as_ref().map_or("NULL".to_owned(), |c| self.handle_sql(c)));
        values.push(self.layout.seq.as_ref().map_or("NULL".to_owned(), |seq| self.quote(seq)));
        let mut rows = format!(
            "{} WHERE {condition} ORDER BY {}{}",
            self.quoted_name(),
            self.order_terms().join(", "),
            limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default(),
        );
        if is_postgres {
            // Spelling out jsonb is most of the query's cost, and the subquery has it done once.
            let names: Vec<_> =
                (0..values.len()).map(|index| format!("postroom_{index}")).collect();
            let named: Vec<_> =
                values.iter().zip(&names).map(|(sql, name)| format!("{sql} AS {name}")).collect();
            (rows, values) =
                (format!("(SELECT {} FROM {rows}) AS unsent", named.join(", ")), names);
        }
        for index in 0..payloads {
            let (payload, max) = (&values[index], self.shape.max_event_bytes);
            let size = format!("octet_length({payload})");
            values[index] = format!("CASE WHEN {size} <= {max} THEN {payload} END");
            values.push(size);
        }
        format!("SELECT {} FROM {rows}", values.join(", "))
    }

    pub(crate) fn handle_sql(&self, column: &Column) -> String {
        let quoted = self.quote(column);
        match (self.dialect(), column.kind) {
            (Dialect::Postgres, _) | (Dialect::MySql, Kind::Integer) => quoted,
            (Dialect::MySql, Kind::Bytes) => format!("concat('x''', hex({quoted}), '''')"),
            (Dialect::MySql, _) => {
                format!("concat('_utf8mb4 x''', hex(CONVERT({quoted} USING utf8mb4)), '''')")
            }
            // quote() stops at a NUL, and spells NULL as a word.
            _ => format!(
                "CASE typeof({quoted}) WHEN 'null' THEN NULL
                 WHEN 'text' THEN 'CAST(x''' || hex({quoted}) || ''' AS TEXT)' ELSE quote({quoted}) END"
            ),
        }
    }

    pub(crate) fn read_selected(&self, mut values: Row) -> Result<OutboxRow> {
        let extras = Fields(values.split_off(self.shape.columns.len().min(values.len())));
        for (payload, index) in values.iter_mut().take(self.shape.payload_columns).zip(2..) {
            if let (Value::Null, Some(size_bytes)) = (&payload, extras.parse_optional(index)?) {
                *payload = Value::TooLarge { size_bytes };
            }
        }
        Ok(OutboxRow {
            entry: self.shape.entry(&values, extras.optional_text(0))?,
            handle: extras.optional_text(0).map(str::to_owned),
            seq: extras.parse_optional(1)?,
        })
    }

    pub(crate) async fn read_one(&self, db: &Database, handle: &Handle) -> Result<Option<Entry>> {
        let select = self.select(&self.is_among([handle].into_iter())?, Some(1));
        let row = db.query_optional(db.reading_bytes(&select)).await?;
        row.map(|row| Ok(self.read_selected(row.0)?.entry)).transpose()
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
}
