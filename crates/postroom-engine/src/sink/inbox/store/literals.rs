//! MySQL and SQLite take a batch as one statement, with its values quoted into it.

use async_trait::async_trait;
use futures_util::TryStreamExt;
use postroom::InboxShape;

use super::{Insert, Row, column_list};
use crate::Result;
use crate::sink::inbox::effect::Transaction;
use crate::sink::inbox::layout::InboxLayout;
use crate::sql::{Database, Driver};

pub(in crate::sink::inbox) struct Literals {
    db: Database,
    consumer: String,
    table: String,
}

impl Literals {
    pub(in crate::sink::inbox) fn new(db: &Database, layout: &InboxLayout, consumer: &str) -> Self {
        let table = layout.table.name.quoted(db.dialect());
        Self { db: db.clone(), consumer: db.literal(consumer), table }
    }

    fn values(&self, shape: &InboxShape, row: &Row<'_>) -> String {
        let db = &self.db;
        let mut values = vec![
            self.consumer.clone(),
            db.literal(&row.event_id),
            db.literal(row.topic),
            db.optional_literal(row.key.as_deref()),
            db.optional_literal(row.event_type),
            db.optional_literal(row.payload),
            db.bytes_literal(row.payload_bytes),
            db.literal(&row.headers),
        ];
        values.extend(shape.has_fingerprints.then(|| db.optional_literal(row.fingerprint)));
        format!("({})", values.join(", "))
    }
}

#[async_trait]
impl<DB: Driver> Insert<DB> for Literals {
    const CAN_TRY: bool = false;

    async fn insert(
        &self,
        tx: &mut Transaction<'_, DB>,
        shape: &InboxShape,
        rows: &[Row<'_>],
    ) -> Result<bool> {
        let values: Vec<_> = rows.iter().map(|row| self.values(shape, row)).collect();
        let (table, columns) = (&self.table, column_list(DB::DIALECT, shape));
        let sql = format!("INSERT INTO {table} ({columns}) VALUES {}", values.join(", "));
        match DB::fetch(tx, sql).try_for_each(async |_| Ok(())).await {
            Ok(()) => Ok(true),
            Err(sqlx::Error::Database(error)) if error.is_unique_violation() => Ok(false),
            Err(error) => Err(DB::explain(&error)),
        }
    }
}
