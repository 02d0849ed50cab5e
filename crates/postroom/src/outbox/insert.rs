//! The statements that insert events.

use std::time::{SystemTime, UNIX_EPOCH};

use super::outgoing::Payload;
use crate::{Dialect, Outgoing, Param, Statement, TableName};

/// At up to eight parameters a row, far below SQLite's limit of 32,766, which is the lowest.
const MAX_ROWS: usize = 1000;

/// Far below MySQL's `max_allowed_packet`. A larger event gets a statement to itself.
const MAX_BYTES: usize = 1 << 20;

/// Binds a column's value and returns its SQL, unless the event has none.
type Bind = fn(&Outgoing, &mut Statement) -> Option<String>;

const COLUMNS: [(&str, Bind); 9] = [
    ("id", |event, to| Some(to.bind_as("uuid", &event.id.to_string()))),
    ("aggregate_type", |event, to| Some(to.bind_text(&event.aggregate_type))),
    ("aggregate_id", |event, to| Some(to.bind_text(&event.key))),
    ("event_type", |event, to| Some(to.bind_text(&event.event_type))),
    ("payload", |event, to| match event.payload.as_ref()? {
        Payload::Json(json) => Some(to.bind_as("json", json)),
        Payload::Bytes(_) => None,
    }),
    ("payload_bytes", |event, to| match event.payload.as_ref()? {
        Payload::Json(_) => None,
        Payload::Bytes(bytes) => Some(to.bind(Param::Bytes(bytes.clone()))),
    }),
    ("headers", |event, to| {
        let headers = || serde_json::Value::from_iter(event.headers.clone()).to_string();
        (!event.headers.is_empty()).then(|| to.bind_as("json", &headers()))
    }),
    ("schema_version", |event, to| {
        Some(to.bind(Param::Integer(event.schema_version?.try_into().ok()?)))
    }),
    ("not_before", |event, to| Some(bind_time(event.not_before?, to))),
];

/// Rounded up to a millisecond, and in UTC whatever the session's zone.
fn bind_time(time: SystemTime, to: &mut Statement) -> String {
    let nanoseconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let ms = to.bind_text(&nanoseconds.div_ceil(1_000_000).to_string());
    match to.dialect {
        Dialect::Postgres => format!("to_timestamp({ms}::numeric / 1000)"),
        Dialect::MySql => {
            format!("TIMESTAMPADD(MICROSECOND, CAST({ms} AS SIGNED) * 1000, '1970-01-01 00:00:00')")
        }
        Dialect::Sqlite => format!("strftime('%Y-%m-%dT%H:%M:%fZ', {ms} / 1000.0, 'unixepoch')"),
    }
}

/// Run in order, these number the events in order.
pub(super) fn statements(
    dialect: Dialect,
    table: &TableName,
    mut events: &[Outgoing],
) -> Vec<Statement> {
    let mut statements = Vec::new();
    while !events.is_empty() {
        let (chunk, rest) = events.split_at(rows_that_fit(events));
        statements.push(statement(dialect, table, chunk));
        events = rest;
    }
    statements
}

fn rows_that_fit(events: &[Outgoing]) -> usize {
    let mut bytes = 0;
    let fits = |event: &&Outgoing| {
        bytes += event.payload().map_or(0, <[u8]>::len);
        bytes += event.texts().map(String::len).sum::<usize>();
        bytes <= MAX_BYTES
    };
    events.iter().take(MAX_ROWS).take_while(fits).count().max(1)
}

/// Names only the columns that some event uses, so that a table may lack the others.
fn statement(dialect: Dialect, table: &TableName, events: &[Outgoing]) -> Statement {
    let mut statement = Statement::new(dialect);
    let rows: Vec<_> =
        events.iter().map(|event| COLUMNS.map(|(_, bind)| bind(event, &mut statement))).collect();
    let used: Vec<_> =
        (0..COLUMNS.len()).filter(|&column| rows.iter().any(|row| row[column].is_some())).collect();
    let names: Vec<_> = used.iter().map(|&column| COLUMNS[column].0).collect();
    let tuples = rows.iter().map(|row| {
        let values = used.iter().map(|&column| row[column].as_deref().unwrap_or("NULL"));
        format!("({})", values.collect::<Vec<_>>().join(", "))
    });
    statement.with_sql(format!(
        "INSERT INTO {} ({}) VALUES {}",
        table.quoted(dialect),
        names.join(", "),
        tuples.collect::<Vec<_>>().join(", ")
    ))
}
