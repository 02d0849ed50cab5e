//! Reading back what was enqueued.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;

use crate::outbox::outgoing::Payload;
use crate::{Dialect, Error, IntoOutgoing, Outbox, Outgoing, Statement, TableName, Transaction};

const COLUMNS: [&str; 9] = [
    "id",
    "aggregate_type",
    "aggregate_id",
    "event_type",
    "payload",
    "payload_bytes",
    "headers",
    "schema_version",
    "not_before",
];

/// Every event in the outbox that `tx` can see, sent or not, oldest first.
///
/// That includes its own, so a test can look and then roll back.
pub async fn enqueued<T: Transaction>(tx: &mut T, outbox: &Outbox) -> Result<Vec<Outgoing>, Error> {
    let (dialect, table) = (T::DIALECT, &outbox.table);
    let present: Vec<_> = tx.run(&column_names(dialect, table)).await?.first_column().collect();
    let has =
        |column: &str| present.iter().any(|name| name.eq_ignore_ascii_case(column.as_bytes()));
    let values = COLUMNS.map(|column| match dialect {
        _ if !has(column) => "NULL".to_owned(),
        _ if column == "payload_bytes" => column.to_owned(),
        _ if column == "not_before" => not_before_ms(dialect),
        Dialect::MySql => format!("CAST({column} AS char)"),
        Dialect::Postgres | Dialect::Sqlite => format!("CAST({column} AS text)"),
    });
    // One process draws its UUIDv7 ids in ascending order.
    let order = if has("seq") { "seq" } else { "id" };
    let sql =
        format!("SELECT {} FROM {} ORDER BY {order}", values.join(", "), table.quoted(dialect));
    let rows = tx.run(&Statement::new(dialect).with_sql(sql)).await?.rows;
    let malformed = || {
        Error::Table(format!("a row of {table} lacks a UUID, a key or a type, or has bad headers"))
    };
    rows.into_iter().map(|row| event_of(row).ok_or_else(malformed)).collect()
}

/// Asserts that the outbox holds exactly these events, in this order.
///
/// Ids and times are not compared, JSON is compared by its meaning, and an event may have more
/// headers than the expected one names.
///
/// # Panics
///
/// If the outbox holds anything else, or can't be read.
pub async fn assert_enqueued<T: Transaction>(
    tx: &mut T,
    outbox: &Outbox,
    expected: impl IntoIterator<Item: IntoOutgoing>,
) {
    let expected: Result<Vec<_>, _> = expected.into_iter().map(|e| e.into_outgoing()).collect();
    let expected = expected.expect("the expected events can't be serialized");
    let found = enqueued(tx, outbox).await.expect("the outbox can't be read");
    let is_alike = found.len() == expected.len()
        && found.iter().zip(&expected).all(|(found, expected)| resembles(found, expected));
    let (found, expected) = (listing(&found), listing(&expected));
    assert!(is_alike, "the outbox holds:{found}\nbut should hold:{expected}");
}

fn not_before_ms(dialect: Dialect) -> String {
    match dialect {
        Dialect::Postgres => "round(extract(epoch FROM not_before) * 1000)::text".to_owned(),
        Dialect::MySql => {
            "CAST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', not_before) DIV 1000 AS char)".to_owned()
        }
        Dialect::Sqlite => {
            let seconds = Dialect::sqlite_seconds("not_before");
            format!("CAST(CAST(round({seconds} * 1000) AS integer) AS text)")
        }
    }
}

fn column_names(dialect: Dialect, table: &TableName) -> Statement {
    let mut statement = Statement::new(dialect);
    let sql = match dialect {
        Dialect::Postgres => format!(
            "SELECT attname::text FROM pg_attribute WHERE attrelid = {}",
            statement.bind_as("regclass", &table.quoted(dialect))
        ),
        Dialect::MySql => format!("SHOW COLUMNS FROM {}", table.quoted(dialect)),
        Dialect::Sqlite => format!(
            "SELECT name FROM pragma_table_info({}, {})",
            statement.bind_text(table.name()),
            table.schema().map_or("NULL".to_owned(), |schema| statement.bind_text(schema))
        ),
    };
    statement.with_sql(sql)
}

fn event_of(row: Vec<Option<Vec<u8>>>) -> Option<Outgoing> {
    let [id, aggregate_type, key, event_type, json, bytes, headers, version, not_before] =
        row.try_into().ok()?;
    let text = |value: Option<Vec<u8>>| String::from_utf8(value?).ok();
    let headers: Option<BTreeMap<String, Value>> =
        serde_json::from_slice(headers.as_deref().unwrap_or(b"null")).ok()?;
    let headers = headers.into_iter().flatten().map(|(name, value)| match value {
        Value::String(text) => (name, text),
        other => (name, other.to_string()),
    });
    Some(Outgoing {
        id: text(id)?.parse().ok()?,
        aggregate_type: text(aggregate_type)?,
        key: text(key)?,
        event_type: text(event_type)?,
        payload: bytes.map(Payload::Bytes).or(text(json).map(Payload::Json)),
        headers: headers.collect(),
        schema_version: text(version).and_then(|version| version.parse().ok()),
        not_before: text(not_before)
            .and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms.parse().ok()?))),
    })
}

fn resembles(found: &Outgoing, expected: &Outgoing) -> bool {
    let meaning = |json: &str| serde_json::from_str::<Value>(json).ok();
    let has_payload = match (&found.payload, &expected.payload) {
        (Some(Payload::Json(found)), Some(Payload::Json(expected))) => {
            found == expected
                || meaning(found).is_some_and(|found| Some(found) == meaning(expected))
        }
        _ => found.payload() == expected.payload(),
    };
    has_payload
        && found.aggregate_type == expected.aggregate_type
        && found.key == expected.key
        && found.event_type == expected.event_type
        && found.schema_version == expected.schema_version
        && expected.headers.iter().all(|(name, value)| found.header(name) == Some(value))
}

fn listing(events: &[Outgoing]) -> String {
    let line = |event: &Outgoing| {
        let Outgoing { aggregate_type, key, event_type, schema_version, headers, .. } = event;
        let payload = event.payload().map_or("no payload".into(), String::from_utf8_lossy);
        let version =
            schema_version.map(|version| format!(" version {version}")).unwrap_or_default();
        format!(
            "\n  {event_type}{version} of {aggregate_type} {key:?}: {payload}, headers {headers:?}"
        )
    };
    if events.is_empty() { " nothing".to_owned() } else { events.iter().map(line).collect() }
}
