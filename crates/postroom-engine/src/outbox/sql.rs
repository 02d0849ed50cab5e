//! The statements that find and read an outbox's rows.

use postroom_model::{Row, Value};

use super::Outbox;
use crate::pipeline::Entry;
use crate::sql::{Column, Database, Kind};
use crate::{Error, Result};

/// What finds a row again, in its dialect's own form.
pub(super) type Handle = String;

/// A row as [`Outbox::select`] gives it.
pub(super) struct OutboxRow {
    pub(super) entry: Entry,
    pub(super) handle: Option<Handle>,
    pub(super) seq: Option<i64>,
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
        let first = self.layout.created_at.iter().chain(id).map(|column| self.quote(column));
        first.chain(self.sql().last_order_terms(self)).collect()
    }

    /// Rows that meet `condition`, in order. The server holds back a payload that is too large.
    ///
    /// Each has the shape's columns, its handle, its number, and the size of each payload.
    pub(super) fn select(&self, condition: &str, limit: Option<usize>) -> String {
        let payloads = self.shape.payload_columns;
        let value = |(index, column): (usize, &Column)| match index < payloads {
            true => self.sql().payload_sql(self.quote(column), column.kind),
            false => self.quote(column),
        };
        let mut values: Vec<_> = self.shape.columns.iter().enumerate().map(value).collect();
        values.push(self.layout.handle.as_ref().map_or("NULL".to_owned(), |c| self.handle_sql(c)));
        values.push(self.layout.seq.as_ref().map_or("NULL".to_owned(), |seq| self.quote(seq)));
        let rows = format!(
            "{} WHERE {condition} ORDER BY {}{}",
            self.quoted_name(),
            self.order_terms().join(", "),
            limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default(),
        );
        let (mut values, rows) = self.sql().evaluate_once(values, rows);
        for index in 0..payloads {
            let (payload, max) = (&values[index], self.shape.max_event_bytes);
            let size = format!("octet_length({payload})");
            values[index] = format!("CASE WHEN {size} <= {max} THEN {payload} END");
            values.push(size);
        }
        format!("SELECT {} FROM {rows}", values.join(", "))
    }

    pub(super) fn handle_sql(&self, column: &Column) -> String {
        self.sql().handle_sql(&self.quote(column), column.kind)
    }

    pub(super) fn read_selected(&self, mut values: Row) -> Result<OutboxRow> {
        let extras = values.split_off(self.shape.columns.len().min(values.len()));
        let [handle, seq, sizes @ ..] = &extras[..] else {
            return Err(Error::failed("the database gave fewer columns than were asked for"));
        };
        for (payload, size) in values.iter_mut().zip(sizes) {
            if let (Value::Null, Some(size_bytes)) = (&payload, number(size)?) {
                *payload = Value::TooLarge { size_bytes };
            }
        }
        let entry = self.shape.entry(&values, handle.as_str())?;
        Ok(OutboxRow { entry, handle: handle.as_str().map(str::to_owned), seq: number(seq)? })
    }

    pub(super) async fn read_one(&self, db: &Database, handle: &str) -> Result<Option<Entry>> {
        let select = self.select(&self.is_among([handle.to_owned()].iter())?, Some(1));
        let row = db.query_optional(db.reading_bytes(&select)).await?;
        row.map(|row| Ok(self.read_selected(row.into_values())?.entry)).transpose()
    }

    pub(super) fn handle_column(&self) -> Result<&Column> {
        self.layout.handle.as_ref().ok_or_else(|| {
            Error::failed(format!(
                "no single column tells the rows of \"{}\" apart",
                self.table.name
            ))
            .with_fix("`postroom init URL` adds one, online")
        })
    }

    /// A row that can't be found again would be sent without end.
    pub(super) fn require_handle(&self, handle: Option<Handle>) -> Result<Handle> {
        let column = &self.handle_column()?.name;
        handle.ok_or_else(|| {
            Error::failed(format!("a row of \"{}\" has a NULL \"{column}\"", self.table.name))
                .with_fix("give it a value, and make the column NOT NULL")
        })
    }

    /// The condition for being one of these rows, of which there is at least one.
    pub(super) fn is_among<'h>(
        &self,
        mut handles: impl Iterator<Item = &'h Handle>,
    ) -> Result<String> {
        Ok(self.sql().is_among(&self.quote(self.handle_column()?), &mut handles))
    }
}

fn number<T: std::str::FromStr>(value: &Value) -> Result<Option<T>> {
    let strange = |text| Error::failed(format!("the database gave {text:?} as a number"));
    value.as_str().map(|text| text.parse().map_err(|_| strange(text))).transpose()
}
