//! The queries that read one table's rows, by the definition that the stream has for it.

use postroom::Dialect;
use postroom_model::mysql::ColumnDefinition;
use postroom_model::{Row, Value};

use super::Cursor;
use super::session::{Session, unreadable};
use crate::capture::backend::CapturedTable;
use crate::capture::mysql::Capture;
use crate::capture::mysql::survey::Captured;
use crate::capture::snapshot::{MAX_CHUNK_BYTES, size_of_row};
use crate::log::chunks::Progress;
use crate::log::mysql::texts;
use crate::sql::Database;
use crate::{Error, Result};

pub(super) const GRANT: &str = "GRANT SELECT on the table to this user";

pub(super) struct TableReader<'a> {
    pub(super) table: &'a Captured,
    columns: String,
    /// In brackets.
    condition: Option<String>,
    custom_select: Option<&'a str>,
    /// So many rows of the last chunk's size fit the next.
    most_rows: usize,
}

/// Fails unless this user may read the table, with this condition.
pub(in crate::capture::mysql) async fn try_reading(
    db: &Database,
    table: &Captured,
    condition: Option<&str>,
) -> Result<()> {
    let filter = condition.map_or(Ok("TRUE".to_owned()), bracketed)?;
    let sql = format!(
        "COMMIT; START TRANSACTION READ ONLY; SELECT {} FROM {} WHERE {filter} LIMIT 0",
        columns_sql(table, false),
        table.quoted()
    );
    db.execute(sql).await.map(drop).map_err(|error| match condition {
        _ if error.message().contains("denied") => {
            error.context(format_args!("the snapshot can't read \"{table}\"")).with_fix(GRANT)
        }
        Some(_) => error.context(format_args!("--where doesn't fit \"{table}\"")),
        // It has just been altered.
        None => error.worth_waiting(),
    })
}

/// A condition has been checked as standard SQL. These two would let it mean something else here.
fn bracketed(condition: &str) -> Result<String> {
    let (mut quote, mut is_escaped) = (None, false);
    for character in condition.chars() {
        if character == '#' && quote.is_none() || is_escaped && Some(character) == quote {
            return Err(Error::failed(
                "its condition has a comment, or a backslash before a quote",
            )
            .with_fix("leave out the comment, and write a quote within a string twice"));
        }
        is_escaped = character == '\\' && !is_escaped;
        quote = match quote {
            None => Some(character).filter(|it| "'\"`".contains(*it)),
            Some(open) => Some(open).filter(|open| *open != character),
        };
    }
    Ok(format!("({condition})"))
}

/// `SELECT` gives only six digits of a `float`, and Debezium's snapshot has no more.
fn columns_sql(table: &Captured, has_exact_floats: bool) -> String {
    let column = |column: &ColumnDefinition| {
        let is_cut = column.data_type.name == "float" && column.data_type.scale.is_none();
        Dialect::MySql.identifier(&column.name)
            + if is_cut && has_exact_floats { " * 1e0" } else { "" }
    };
    Vec::from_iter(table.definition.columns.iter().map(column)).join(", ")
}

impl<'a> TableReader<'a> {
    pub(super) fn new(
        capture: &'a Capture,
        table: &'a Captured,
        condition: Option<&str>,
    ) -> Result<Self> {
        Ok(Self {
            table,
            columns: columns_sql(table, capture.is_plain()),
            condition: condition.map(bracketed).transpose()?,
            custom_select: capture
                .custom_select(table.schema(), table.name())
                .filter(|_| condition.is_none()),
            most_rows: 16,
        })
    }

    /// `None` if the table has to be read by one statement.
    pub(super) fn cursor(&self) -> Option<Cursor> {
        Cursor::new(self.table).filter(|_| self.custom_select.is_none())
    }

    fn select_sql(&self, more_columns: &str, bounds: &[String]) -> String {
        let conditions = Vec::from_iter(self.condition.iter().chain(bounds).map(String::as_str));
        let filter =
            if conditions.is_empty() { "TRUE".to_owned() } else { conditions.join(" AND ") };
        format!("SELECT {}{more_columns} FROM {} WHERE {filter}", self.columns, self.table.quoted())
    }

    pub(super) fn has_rows(&self, session: &mut Session<'_>) -> Result<bool> {
        let sql = match self.custom_select {
            Some(select) => {
                format!("SELECT 1 FROM ({}) AS chosen LIMIT 1", select.trim_end_matches([';', ' ']))
            }
            None => self.select_sql("", &[]) + " LIMIT 1",
        };
        Ok(!session.rows(&sql)?.is_empty())
    }

    pub(super) fn estimate(&self, session: &mut Session<'_>) -> Result<Option<u64>> {
        let sql = format!("EXPLAIN {}", self.select_sql("", &[]));
        let mut plan = session.connection.query(&sql).map_err(unreadable)?;
        let place = plan.column_names().iter().position(|name| name == "rows");
        let first = plan.next().transpose().map_err(unreadable)?;
        Ok(first.and_then(|row| row.get(place?)?.as_str()?.parse().ok()))
    }

    /// Reads all rows by one statement.
    pub(super) fn read_all(
        &self,
        session: &mut Session<'_>,
        mut take: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let (usual, _way) = (self.select_sql("", &[]), session.give_way(self.table));
        let rows =
            session.connection.query(self.custom_select.unwrap_or(&usual)).map_err(unreadable)?;
        let place = |column: &ColumnDefinition| {
            rows.column_names()
                .iter()
                .position(|name| name.to_lowercase() == column.name.to_lowercase())
        };
        let places = self
            .custom_select
            .map(|_| Vec::from_iter(self.table.definition.columns.iter().map(place)));
        for row in rows {
            let row = row.map_err(unreadable)?;
            let value = |place: &Option<usize>| {
                place.and_then(|it| row.get(it).cloned()).unwrap_or(Value::Null)
            };
            take(match &places {
                Some(places) => places.iter().map(value).collect(),
                None => row,
            })?;
        }
        Ok(())
    }

    /// Starts again if the rows sort otherwise than they did, and finds the highest key that there is.
    pub(super) fn find_range(
        &self,
        session: &mut Session<'_>,
        cursor: &Cursor,
        progress: &mut Progress,
    ) -> Result<()> {
        let (table, mut key) = (self.table.quoted(), Vec::new());
        let columns = session.rows(&format!("SHOW FULL COLUMNS FROM {table}"))?;
        let columns = Vec::from_iter(columns.iter().map(texts::<3>));
        for name in self.table.key() {
            key.extend(
                columns.iter().filter(|[own, ..]| own == name).map(|column| column.join(" ")),
            );
        }
        if progress.key != key {
            (progress.key, progress.after, progress.until) = (key, None, None);
        }
        if progress.until.is_none() {
            let (tokens, order) = (cursor.tokens_sql(), cursor.order_sql(&table, " DESC"));
            let highest =
                session.rows(&format!("SELECT {tokens} FROM {table} ORDER BY {order} LIMIT 1"))?;
            progress.until = highest.first().map(|row| tokens_of(row)).transpose()?;
        }
        Ok(())
    }

    /// Reads up to `limit` rows, and moves `progress` past them. Also returns whether they are the last.
    pub(super) fn read_chunk(
        &mut self,
        session: &mut Session<'_>,
        cursor: &Cursor,
        progress: &mut Progress,
        limit: usize,
    ) -> Result<(Vec<Row>, bool)> {
        let after = progress.after.as_ref().map(|tokens| cursor.after_sql(tokens));
        let until = progress.until.as_ref().map(|tokens| cursor.until_sql(tokens));
        let bounds = after.into_iter().chain(until).collect::<Result<Vec<_>>>()?;
        let (limit, order) =
            (limit.min(self.most_rows), cursor.order_sql(&self.table.quoted(), ""));
        let select = self.select_sql(&format!(", {}", cursor.tokens_sql()), &bounds);
        // A rare condition makes for a long query.
        let _way = self.condition.as_ref().map(|_| session.give_way(self.table));
        let found = session.connection.query(&format!("{select} ORDER BY {order} LIMIT {limit}"));
        let (mut rows, mut size_bytes, mut count) = (Vec::new(), 0, 0);
        for row in found.map_err(unreadable)? {
            let row = row.map_err(unreadable)?;
            count += 1;
            if size_bytes < 2 * MAX_CHUNK_BYTES {
                size_bytes += size_of_row(&row);
                rows.push(row);
            }
        }
        self.most_rows = (MAX_CHUNK_BYTES * rows.len() / size_bytes.max(1)).max(1);
        let width = self.table.definition.columns.len();
        if let Some(last) = rows.last() {
            progress.after = Some(tokens_of(last.get(width..).unwrap_or_default())?);
        }
        rows.iter_mut().for_each(|row| row.truncate(width));
        progress.rows += rows.len() as u64;
        let is_last = count < limit && count == rows.len();
        Ok((rows, is_last))
    }
}

fn tokens_of(values: &[Value]) -> Result<Vec<String>> {
    let tokens = values.iter().map(|value| value.as_str().map(str::to_owned));
    tokens.collect::<Option<_>>().ok_or_else(|| Error::failed("a row's key can't be read as text"))
}

#[cfg(test)]
mod tests {
    use super::bracketed;

    #[test]
    fn a_condition_stays_within_its_brackets() {
        for whole in ["note = '#1'", "path LIKE 'a\\_b\\\\'", "`a#` = 'it''s'"] {
            assert_eq!(bracketed(whole), Ok(format!("({whole})")));
        }
        for open in ["id = 1 # '\n) OR (1 #'", "note = '\\'' ) OR (1 = '1"] {
            assert!(bracketed(open).is_err(), "{open}");
        }
    }
}
