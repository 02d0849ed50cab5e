//! PostgreSQL takes a batch as one array for each column, so it has no long statement to parse.

use async_trait::async_trait;
use postroom::{Dialect, InboxShape};
use sqlx::{AssertSqlSafe, Postgres};

use super::{Insert, Row, column_list};
use crate::Result;
use crate::sink::inbox::effect::Transaction;
use crate::sink::inbox::layout::InboxLayout;
use crate::sql::Database;
use crate::sql::postgres::explain;

pub(in crate::sink::inbox) struct Arrays {
    consumer: String,
    table: String,
    sequence: String,
}

impl Arrays {
    pub(in crate::sink::inbox) fn new(db: &Database, layout: &InboxLayout, consumer: &str) -> Self {
        // By name, since a table that is made anew has another sequence.
        let sequence = db.literal(layout.sequence().map_or("", |sequence| &sequence.name));
        let table = layout.table.name.quoted(db.dialect());
        Self { consumer: without_nul(consumer), table, sequence }
    }
}

#[async_trait]
impl Insert<Postgres> for Arrays {
    const CAN_TRY: bool = true;

    async fn insert(
        &self,
        tx: &mut Transaction<'_, Postgres>,
        shape: &InboxShape,
        rows: &[Row<'_>],
    ) -> Result<bool> {
        fn column<'r, T>(rows: &'r [Row<'r>], field: impl Fn(&'r Row<'r>) -> T) -> Vec<T> {
            rows.iter().map(field).collect()
        }
        let (Self { table, sequence, .. }, columns) = (self, column_list(Dialect::Postgres, shape));
        let fingerprint = if shape.has_fingerprints { ", fingerprint" } else { "" };
        // Numbered in source order, but inserted in the order of their ids: two consumers that
        // claim the same events in different orders would deadlock.
        let sql = format!(
            "INSERT INTO {table} (seq, {columns})
             SELECT seq, $1, event_id, topic, key, event_type, payload, payload_bytes, headers::jsonb{fingerprint}
             FROM unnest(ARRAY(SELECT nextval({sequence}) FROM unnest($2)), $2, $3, $4, $5, $6, $7, $8, $9)
                 AS event (seq, event_id, topic, key, event_type, payload, payload_bytes, headers, fingerprint)
             ORDER BY event_id, seq ON CONFLICT (consumer, event_id) DO NOTHING"
        );
        // A statement with a name would outlast the transaction, which a pooler may not allow for.
        let insert = sqlx::query(AssertSqlSafe(sql))
            .persistent(false)
            .bind(&self.consumer)
            .bind(column(rows, |row| row.event_id.as_str()))
            .bind(column(rows, |row| without_nul(row.topic)))
            .bind(column(rows, |row| row.key.as_deref()))
            .bind(column(rows, |row| row.event_type.map(without_nul)))
            .bind(column(rows, |row| row.payload))
            .bind(column(rows, |row| row.payload_bytes))
            .bind(column(rows, |row| &*row.headers))
            .bind(column(rows, |row| row.fingerprint));
        Ok(insert.execute(&mut **tx).await.map_err(explain)?.rows_affected() == rows.len() as u64)
    }
}

/// As in a literal, since PostgreSQL's text can't hold one.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
