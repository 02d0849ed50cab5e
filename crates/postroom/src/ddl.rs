//! The SQL that creates postroom's tables.

use crate::{Dialect, TableName};

/// The format version of the table that [`outbox`] creates.
pub const OUTBOX_FORMAT: u32 = 1;

/// SQLite has no UUID function; this spells a random one, version 4.
const SQLITE_RANDOM_UUID: &str = "lower(
        hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-' ||
        substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))";

/// A script that creates an outbox and its index, unless they exist.
pub fn outbox(dialect: Dialect, table: &TableName) -> String {
    // `seq` gives the order. Its numbers must be drawn one at a time, and never be used again.
    let columns = match dialect {
        Dialect::Postgres => "
    seq            bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    id             uuid NOT NULL UNIQUE DEFAULT gen_random_uuid(),
    aggregate_type text NOT NULL,
    aggregate_id   text NOT NULL,
    event_type     text NOT NULL,
    payload        jsonb,
    headers        jsonb CHECK (jsonb_typeof(headers) IN ('object', 'null')),
    schema_version integer,
    created_at     timestamptz NOT NULL DEFAULT now(),
    published_at   timestamptz"
            .to_owned(),
        Dialect::Sqlite => format!(
            "
    seq            INTEGER PRIMARY KEY AUTOINCREMENT,
    id             TEXT NOT NULL UNIQUE DEFAULT ({SQLITE_RANDOM_UUID}),
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    payload        TEXT,
    headers        TEXT CHECK (json_type(headers) IN ('object', 'null')),
    schema_version INTEGER,
    created_at     TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
    published_at   TEXT"
        ),
    };
    let index = dialect.identifier(&table.with_suffix("unsent"));
    let table = table.quoted(dialect);
    format!(
        "CREATE TABLE IF NOT EXISTS {table} ({columns}\n);\n\
         CREATE INDEX IF NOT EXISTS {index} ON {table} (seq) WHERE published_at IS NULL;"
    )
}
