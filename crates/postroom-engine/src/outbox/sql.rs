//! The statements that find and read an outbox's rows.

use postroom_model::{Row, Value};

use super::Outbox;
use crate::pipeline::{Entry, Proof, RowRef};
use crate::sql::{Column, Database, DialectExt, Kind};
use crate::{Error, Result};

/// What finds a row again, in its dialect's own form.
pub(super) type Handle = String;

/// A row as [`Outbox::select`] gives it.
pub(super) struct OutboxRow {
    pub(super) entry: Entry,
    pub(super) row: Option<RowRef>,
    pub(super) seq: Option<i64>,
    /// As the database spells it.
    pub(super) id: Option<String>,
    /// The further values that were asked for.
    pub(super) extras: Row,
}

impl Outbox {
    pub(crate) fn quote(&self, column: &Column) -> String {
        self.dialect().identifier(&column.name)
    }

    /// In a table with no marker, every row is unsent.
    pub(crate) fn unsent_sql(&self) -> String {
        self.layout.markers.first().map_or("1 = 1".to_owned(), |m| m.unsent_sql(self.dialect()))
    }

    /// The condition for a row being an event at all.
    pub(super) fn filter_sql(&self) -> Option<String> {
        let conditions: Vec<_> = self.layout.filters.iter().map(|sql| format!("({sql})")).collect();
        (!conditions.is_empty()).then(|| conditions.join(" AND "))
    }

    /// The columns whose names are words of that condition.
    pub(super) fn filter_columns(&self) -> impl Iterator<Item = &Column> {
        let sql = self.layout.filters.join(" ").to_lowercase();
        self.table.columns.iter().filter(move |column| {
            let is_letter = |c: char| c.is_alphanumeric() || c == '_';
            sql.match_indices(&column.name.to_lowercase()).any(|(at, name)| {
                !sql[..at].ends_with(is_letter) && !sql[at + name.len()..].starts_with(is_letter)
            })
        })
    }

    /// The condition for a row that is to be sent, now or when it falls due.
    pub(super) fn to_send_sql(&self) -> String {
        self.unsent_sql() + &self.filter_sql().map(|sql| format!(" AND {sql}")).unwrap_or_default()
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

    /// Rows that meet `condition`, in the order of writing.
    pub(super) fn select(&self, condition: &str, limit: Option<usize>) -> String {
        self.select_with(condition, &self.order_terms().join(", "), limit, &[])
    }

    /// Each row has the shape's columns, its handle, its witness, its number, why it can't be sent,
    /// the `extras` and the size of each payload. The server holds back one that is too large.
    pub(super) fn select_with(
        &self,
        condition: &str,
        order: &str,
        limit: Option<usize>,
        extras: &[String],
    ) -> String {
        let (payloads, max) = (self.shape.payload_columns, self.shape.max_event_bytes);
        let value = |(index, column): (usize, &Column)| match index < payloads {
            true if self.shape.charset_of(column).is_none() => {
                self.sql().payload_sql(self.quote(column), column.kind, max)
            }
            _ => self.value_sql(column),
        };
        let mut values: Vec<_> = self.shape.columns.iter().enumerate().map(value).collect();
        let handle = self.layout.handle.as_ref();
        let optional = [
            handle.map(|column| self.handle_sql(column)),
            handle.map(|_| self.witness_sql()),
            self.layout.seq.as_ref().map(|seq| self.quote(seq)),
            self.sql().obstacle_sql(self),
        ];
        values.extend(optional.map(|sql| sql.unwrap_or("NULL".to_owned())));
        values.extend_from_slice(extras);
        let rows = format!(
            "{} WHERE {condition} ORDER BY {order}{}",
            self.quoted_name(),
            limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default(),
        );
        let (mut values, rows) = self.sql().evaluate_once(values, rows);
        for index in 0..payloads {
            let payload = &values[index];
            let size = format!("octet_length({payload})");
            values[index] = format!("CASE WHEN {size} <= {max} THEN {payload} END");
            values.push(size);
        }
        format!("SELECT {} FROM {rows}", values.join(", "))
    }

    /// A column's value in a form that no character can keep the server from sending.
    pub(super) fn value_sql(&self, column: &Column) -> String {
        match self.shape.charset_of(column) {
            Some(_) => self.sql().unconverted_sql(&self.quote(column)),
            None => self.quote(column),
        }
    }

    /// Makes what [`Self::value_sql`] gave into what the WAL would give.
    pub(super) fn decode(&self, column: &Column, value: &mut Value) -> Result<()> {
        if let (Some(charset), Value::Text(text)) = (self.shape.charset_of(column), value) {
            *text = charset.decode(self.dialect().syntax().read_bytes(text)?);
        }
        Ok(())
    }

    pub(super) fn handle_sql(&self, column: &Column) -> String {
        self.sql().handle_sql(&self.quote(column), column.kind)
    }

    pub(super) fn read_selected(&self, mut values: Row) -> Result<OutboxRow> {
        let sizes = values.split_off(values.len().saturating_sub(self.shape.payload_columns));
        let rest = values.split_off(self.shape.columns.len().min(values.len()));
        let [handle, witness, seq, obstacle, extras @ ..] = &rest[..] else {
            return Err(Error::failed("the database gave fewer columns than were asked for"));
        };
        for (payload, size) in values.iter_mut().zip(&sizes) {
            if let (Value::Null, Some(size_bytes)) = (&payload, number(size)?) {
                *payload = Value::TooLarge { size_bytes };
            }
        }
        for (column, value) in self.shape.columns.iter().zip(&mut values) {
            self.decode(column, value)?;
        }
        let witness = Proof::Witness(witness.as_str().unwrap_or_default().to_owned());
        let row = handle.as_str().map(|handle| RowRef(handle.to_owned(), witness));
        let mut entry = self.shape.entry(&values, |_| row.clone())?;
        entry.refusal = entry.refusal.or(obstacle.as_str().map(str::to_owned));
        let id = self.shape.raw_id(&values).map(str::to_owned);
        Ok(OutboxRow { entry, row, seq: number(seq)?, id, extras: extras.to_vec() })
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
    pub(super) fn require_handle<T>(&self, handle: Option<T>) -> Result<T> {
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
