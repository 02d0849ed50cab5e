//! MySQL and SQLite take a batch as one script.

use async_trait::async_trait;
use postroom::Received;

use super::{Row, column_list};
use crate::sink::inbox::dialect;
use crate::sink::inbox::effect::{Effect, Failure, Transaction};
use crate::sink::inbox::layout::InboxLayout;
use crate::sql::{self, Database, Driver};

pub(in crate::sink::inbox) struct Literals {
    db: Database,
    consumer: String,
    /// The statement, in the two parts that go around the rows.
    around: (String, String),
}

impl Literals {
    pub(in crate::sink::inbox) fn new(db: &Database, layout: &InboxLayout, consumer: &str) -> Self {
        let dialect = db.dialect();
        let (table, columns) = (layout.table.name.quoted(dialect), column_list(dialect));
        let around = (
            format!("INSERT INTO {table} ({columns}) VALUES "),
            db.syntax().unless_present("consumer, event_id"),
        );
        Self { db: db.clone(), consumer: db.literal(consumer), around }
    }

    fn values(&self, row: &Row<'_>) -> String {
        let db = &self.db;
        let values = [
            self.consumer.clone(),
            db.literal(row.event_id.as_str()),
            db.literal(row.topic),
            db.optional_literal(row.key.as_deref()),
            db.optional_literal(row.event_type),
            db.optional_literal(row.payload),
            db.bytes_literal(row.payload_bytes),
            db.literal(&row.headers),
        ];
        format!("({})", values.join(", "))
    }
}

#[async_trait]
impl<DB: Driver> Effect<DB> for Literals {
    async fn run(&self, tx: &mut Transaction<DB>, events: &[&Received]) -> Result<(), Failure> {
        let rows: Vec<_> = events.iter().map(|event| self.values(&Row::of(event))).collect();
        let (before, after) = &self.around;
        let between = match dialect::of(DB::DIALECT).numbers_rows_ahead {
            true => format!(" {after}; {before}"),
            false => ", ".to_owned(),
        };
        sql::query::<DB>(tx, format!("{before}{} {after}", rows.join(&between))).await?;
        Ok(())
    }
}
