//! Storing events in the inbox, for the application's own workers. The row is the claim.
//!
//! # Why `seq` follows each key's order
//!
//! During a rebalance, a rival may be storing the first of the same events. So a row's number counts
//! only if it was drawn after the insert of every earlier row of its key had ended. SQLite has one
//! writer. MySQL draws a statement's numbers at its start, so each row is a statement. PostgreSQL
//! numbers a batch ahead, and does so again if it then met a row that was there.

use async_trait::async_trait;
use postroom::{Dialect, Received};
use postroom_model::Value;

use super::effect::{Effect, Failure, Transaction};
use super::layout::InboxLayout;
use crate::db::{self, Database, Driver, Fields};
use crate::sink::json::header_object;
use crate::{Error, Result};

const COLUMNS: [&str; 8] =
    ["consumer", "event_id", "topic", "key", "event_type", "payload", "payload_bytes", "headers"];

pub(super) struct Store {
    db: Database,
    consumer: String,
    /// The statement, in the two parts that go around the rows.
    around: (String, String),
    table: String,
}

impl Store {
    pub(super) async fn new(db: &Database, layout: &InboxLayout, consumer: &str) -> Result<Self> {
        let (dialect, name) = (db.dialect(), &layout.table.name);
        if let Some(missing) = COLUMNS.iter().chain(&["seq"]).find(|column| !layout.has(column)) {
            return Err(Error::failed(format!("inbox table \"{name}\" has no \"{missing}\" to store events in"))
                .with_help("pass --apply with the statement to run for each event, or use a table made by `postroom init URL --inbox`"));
        }
        let (table, columns) =
            (name.quoted(dialect), COLUMNS.map(|c| dialect.identifier(c)).join(", "));
        let around = match dialect {
            // Numbered in source order, but inserted in the order of their ids: two consumers that
            // claim the same events in different orders would deadlock.
            Dialect::Postgres => (
                format!(
                    "WITH event (place, {columns}) AS (VALUES "
                ),
                format!(
                    "), numbered AS MATERIALIZED (
                         SELECT {} AS seq, *
                         FROM (SELECT * FROM event ORDER BY place) in_order)
                     INSERT INTO {table} (seq, {columns})
                     SELECT seq, consumer, event_id, topic, key, event_type, payload, payload_bytes::bytea, headers::jsonb
                     FROM numbered ORDER BY event_id, seq ON CONFLICT (consumer, event_id) DO NOTHING
                     RETURNING event_id",
                    next_number(&table)
                ),
            ),
            _ => (format!("INSERT INTO {table} ({columns}) VALUES "), db::unless_present(dialect, "consumer, event_id")),
        };
        Ok(Self { db: db.clone(), consumer: db.literal(consumer), around, table })
    }

    fn renumber_sql(&self, stored: &[Fields]) -> String {
        let Self { table, consumer, .. } = self;
        let ids: Vec<_> = stored.iter().map(|row| self.db.literal(row.text(0))).collect();
        format!(
            "WITH numbered AS MATERIALIZED (
                 SELECT {} AS seq, event_id
                 FROM (SELECT event_id FROM {table} WHERE consumer = {consumer} AND event_id IN ({})
                       ORDER BY seq) in_order)
             UPDATE {table} AS stored SET seq = numbered.seq FROM numbered
             WHERE consumer = {consumer} AND stored.event_id = numbered.event_id",
            next_number(table),
            ids.join(", ")
        )
    }

    fn row(&self, place: usize, event: &Received) -> String {
        let db = &self.db;
        let (payload, payload_bytes) = match as_value(event.payload()) {
            Value::Binary(_) => (None, event.payload()),
            _ => (event.payload().and_then(|text| std::str::from_utf8(text).ok()), None),
        };
        let values = [
            self.consumer.clone(),
            db.literal(event.claim_id().as_str()),
            db.literal(event.topic()),
            db.optional_literal(event.key().map(key_text).as_deref()),
            db.optional_literal(event.event_type()),
            db.optional_literal(payload),
            db.bytes_literal(payload_bytes),
            db.literal(&header_object(event.headers())),
        ];
        let place =
            if db.dialect() == Dialect::Postgres { format!("{place}, ") } else { String::new() };
        format!("({place}{})", values.join(", "))
    }
}

#[async_trait]
impl<DB: Driver> Effect<DB> for Store {
    async fn run(&self, tx: &mut Transaction<DB>, events: &[&Received]) -> Result<(), Failure> {
        let rows: Vec<_> =
            events.iter().enumerate().map(|(place, event)| self.row(place, event)).collect();
        let (before, after) = &self.around;
        let between = match DB::DIALECT {
            Dialect::MySql => format!(" {after}; {before}"),
            _ => ", ".to_owned(),
        };
        let stored =
            db::query::<DB>(tx, format!("{before}{} {after}", rows.join(&between))).await?;
        if (1..events.len()).contains(&stored.len()) {
            db::query::<DB>(tx, self.renumber_sql(&stored)).await?;
        }
        Ok(())
    }
}

/// The subquery has the sequence looked up once, and not for each row.
fn next_number(table: &str) -> String {
    let table = Dialect::Postgres.literal(table);
    format!("nextval((SELECT pg_get_serial_sequence({table}, 'seq')::regclass))")
}

/// Text if every database can hold it as text.
pub(super) fn as_value(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes.map(bytes::Bytes::copy_from_slice) else { return Value::Null };
    let is_text = !bytes.contains(&0) && std::str::from_utf8(&bytes).is_ok();
    if is_text { Value::Text(bytes) } else { Value::Binary(bytes) }
}

/// A key that isn't text is spelt in hexadecimal.
pub(super) fn key_text(key: &[u8]) -> String {
    let text = std::str::from_utf8(key).ok().filter(|text| !text.contains('\0'));
    text.map_or_else(|| format!("\\x{}", hex::encode(key)), str::to_owned)
}
