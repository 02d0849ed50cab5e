//! What only the database can tell of a row in its log: whether it meets `--where`, when it is due,
//! and what its large object holds. The row's values stand in for the table, which may have lost it.

use indexmap::IndexMap;
use postroom_model::{Row, Value};

use crate::Result;
use crate::outbox::Outbox;
use crate::sql::{Column, Database, Fields, Kind};

pub(super) struct Evaluation {
    pub(super) is_wanted: bool,
    /// In seconds since 1970.
    pub(super) due: Option<f64>,
    pub(super) now: f64,
    pub(super) is_delayed: bool,
    /// The content of each large object, by its place in the shape.
    pub(super) contents: Vec<(usize, Value)>,
    pub(super) obstacle: Option<String>,
}

impl Outbox {
    pub(super) fn large_objects(&self) -> impl Iterator<Item = (usize, &Column)> {
        let payloads = self.shape.columns.iter().take(self.shape.payload_columns).enumerate();
        payloads.filter(|(_, column)| column.kind == Kind::LargeObject)
    }

    /// The columns that an evaluation reads. Any `not_before` comes first.
    pub(super) fn evaluated_columns(&self) -> Vec<&Column> {
        let layout = &self.layout;
        let times =
            layout.not_before.iter().flat_map(|due| [due].into_iter().chain(&layout.created_at));
        let all = times.chain(self.filter_columns()).chain(self.large_objects().map(|(_, c)| c));
        all.map(|column| (&column.name, column)).collect::<IndexMap<_, _>>().into_values().collect()
    }

    /// The columns that the log must have.
    pub(super) fn logged_columns(&self) -> impl Iterator<Item = &Column> {
        self.shape.columns.iter().chain(self.evaluated_columns())
    }

    /// Each row has the values of [`Self::evaluated_columns`].
    pub(super) async fn evaluate(&self, db: &Database, rows: Vec<Row>) -> Result<Vec<Evaluation>> {
        let (columns, sql) = (self.evaluated_columns(), self.sql());
        let content = |(place, column): (usize, &Column)| {
            let content =
                sql.payload_sql(self.quote(column), column.kind, self.shape.max_event_bytes);
            format!(", {content} AS postroom_content_{place}")
        };
        let query = format!(
            "SELECT {} AS postroom_is_wanted, {} AS postroom_due, {} IS NOT NULL AS postroom_is_delayed,
                    {} AS postroom_now, {} AS postroom_obstacle{}
             FROM {} ORDER BY postroom_place",
            self.filter_sql().as_deref().unwrap_or("true"),
            self.due_seconds_sql().as_deref().unwrap_or("NULL"),
            self.delayed_until_sql().as_deref().unwrap_or("NULL"),
            db.syntax().now_seconds(),
            sql.obstacle_sql(self).as_deref().unwrap_or("NULL"),
            self.large_objects().map(content).collect::<String>(),
            sql.logged_rows_sql(db, self, &columns, &rows),
        );
        let read = |row: &Fields| {
            let content =
                |(place, _)| Ok((place, row.value(&format!("postroom_content_{place}"))?.clone()));
            Ok(Evaluation {
                is_wanted: row.is_true("postroom_is_wanted")?,
                due: row.optional("postroom_due")?,
                now: row.get("postroom_now")?,
                is_delayed: row.is_true("postroom_is_delayed")?,
                contents: self.large_objects().map(content).collect::<Result<_>>()?,
                obstacle: row.optional("postroom_obstacle")?,
            })
        };
        db.query(db.reading_bytes(&query)).await?.iter().map(read).collect()
    }
}
