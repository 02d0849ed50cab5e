//! PostgreSQL takes a batch as one array for each column, so it has no long statement to parse.

use async_trait::async_trait;
use postroom::{Dialect, Received};
use sqlx::{AssertSqlSafe, Postgres};

use super::{Row, column_list};
use crate::sink::inbox::effect::{Effect, Failure, Transaction};
use crate::sink::inbox::layout::InboxLayout;
use crate::sql::Database;
use crate::sql::postgres::explain;

pub(in crate::sink::inbox) struct Arrays {
    consumer: String,
    insert: String,
    renumber: String,
}

impl Arrays {
    pub(in crate::sink::inbox) fn new(_: &Database, layout: &InboxLayout, consumer: &str) -> Self {
        let dialect = Dialect::Postgres;
        let (table, columns) = (layout.table.name.quoted(dialect), column_list(dialect));
        // By name, since a table that is made anew has another sequence.
        let sequence = dialect.literal(layout.sequence().map_or("", |sequence| &sequence.name));
        let numbers = format!("ARRAY(SELECT nextval({sequence}) FROM unnest($2))");
        // Numbered in source order, but inserted in the order of their ids: two consumers that
        // claim the same events in different orders would deadlock.
        let insert = format!(
            "INSERT INTO {table} (seq, {columns})
             SELECT seq, $1, event_id, topic, key, event_type, payload, payload_bytes, headers::jsonb
             FROM unnest({numbers}, $2, $3, $4, $5, $6, $7, $8)
                 AS event (seq, event_id, topic, key, event_type, payload, payload_bytes, headers)
             ORDER BY event_id, seq ON CONFLICT (consumer, event_id) DO NOTHING
             RETURNING event_id::text"
        );
        let renumber = format!(
            "UPDATE {table} AS stored SET seq = numbered.seq
             FROM unnest({numbers}, ARRAY(
                 SELECT event_id FROM {table} WHERE consumer = $1 AND event_id = ANY ($2) ORDER BY seq
             )) AS numbered (seq, event_id)
             WHERE consumer = $1 AND stored.event_id = numbered.event_id"
        );
        Self { consumer: without_nul(consumer), insert, renumber }
    }
}

#[async_trait]
impl Effect<Postgres> for Arrays {
    async fn run(
        &self,
        tx: &mut Transaction<Postgres>,
        events: &[&Received],
    ) -> Result<(), Failure> {
        fn column<'r, T>(rows: &'r [Row<'r>], field: impl Fn(&'r Row<'r>) -> T) -> Vec<T> {
            rows.iter().map(field).collect()
        }
        let rows: Vec<_> = events.iter().map(|event| Row::of(event)).collect();
        // A statement with a name would outlast the transaction, which a pooler may not allow for.
        let insert = sqlx::query_scalar(AssertSqlSafe(&*self.insert))
            .persistent(false)
            .bind(&self.consumer)
            .bind(column(&rows, |row| row.event_id.as_str()))
            .bind(column(&rows, |row| without_nul(row.topic)))
            .bind(column(&rows, |row| row.key.as_deref()))
            .bind(column(&rows, |row| row.event_type.map(without_nul)))
            .bind(column(&rows, |row| row.payload))
            .bind(column(&rows, |row| row.payload_bytes))
            .bind(column(&rows, |row| &*row.headers));
        let stored: Vec<String> = insert.fetch_all(&mut **tx).await.map_err(explain)?;
        if (1..events.len()).contains(&stored.len()) {
            let renumber = sqlx::query(AssertSqlSafe(&*self.renumber)).persistent(false);
            renumber.bind(&self.consumer).bind(stored).execute(&mut **tx).await.map_err(explain)?;
        }
        Ok(())
    }
}

/// As in a literal, since PostgreSQL's text can't hold one.
fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
