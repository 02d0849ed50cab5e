//! The SQL that creates postroom's tables, for a migration tool.
//!
//! `postroom init --print` gives the same tables, and also records the outbox as postroom's own.
//! Without that record, sent rows are purged only if the route has a `retention`.
//!
//! ```
//! use postroom::{Dialect, ddl};
//!
//! let script = ddl::outbox(Dialect::Postgres, &"shop.outbox".parse()?);
//! assert!(script.starts_with(r#"CREATE TABLE IF NOT EXISTS "shop"."outbox""#));
//! # Ok::<(), postroom::InvalidTableName>(())
//! ```

use crate::inbox::calls;
use crate::outbox::{key_lock, order_trigger};
use crate::{Dialect, TableName};

/// The format version of the table that [`outbox`] creates.
#[doc(hidden)]
pub const OUTBOX_FORMAT: u32 = 1;

/// The format version of the table that [`inbox`] creates.
#[doc(hidden)]
pub const INBOX_FORMAT: u32 = 2;

/// Rows that wait for their time come after all the others, so a poll never meets them.
const POSTGRES_UNSENT_INDEX: (&str, &str) = ("due", "(not_before, seq) WHERE published_at IS NULL");

/// SQLite has no UUID function; this writes a random one, version 4.
const SQLITE_RANDOM_UUID: &str = "lower(
        hex(randomblob(4)) || '-' || hex(randomblob(2)) || '-4' || substr(hex(randomblob(2)), 2) || '-' ||
        substr('89ab', 1 + (random() & 3), 1) || substr(hex(randomblob(2)), 2) || '-' || hex(randomblob(6)))";

/// A script that creates an outbox and its index, unless they exist. On PostgreSQL it adds the
/// trigger that keeps each key's events in commit order.
///
/// An event's body goes in `payload` if it is JSON, and otherwise in `payload_bytes`.
pub fn outbox(dialect: Dialect, table: &TableName) -> String {
    let (headers, now) = (headers_type(dialect), dialect.now());
    // `seq` gives the order. Its numbers must be drawn one at a time, and never be used again.
    let columns = match dialect {
        Dialect::Postgres => postgres_outbox_columns(" PRIMARY KEY", " UNIQUE"),
        Dialect::MySql => format!(
            "
    seq            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    id             CHAR(36) NOT NULL DEFAULT (UUID()) UNIQUE,
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    payload        LONGTEXT,
    payload_bytes  LONGBLOB,
    headers        {headers},
    schema_version INTEGER,
    created_at     DATETIME(6) NOT NULL DEFAULT ({now}),
    published_at   DATETIME(6),
    not_before     DATETIME(6),
    INDEX unsent (published_at, not_before, seq)"
        ),
        Dialect::Sqlite => format!(
            "
    seq            INTEGER PRIMARY KEY AUTOINCREMENT,
    id             TEXT NOT NULL UNIQUE DEFAULT ({SQLITE_RANDOM_UUID}),
    aggregate_type TEXT NOT NULL,
    aggregate_id   TEXT NOT NULL,
    event_type     TEXT NOT NULL,
    payload        TEXT,
    payload_bytes  BLOB,
    headers        {headers},
    schema_version INTEGER,
    created_at     TEXT NOT NULL DEFAULT ({now}),
    published_at   TEXT,
    not_before     TEXT"
        ),
    };
    let create = script(dialect, table, &columns, &[]);
    match dialect {
        Dialect::Postgres => create + &complete_postgres_outbox(table),
        Dialect::MySql => create,
        Dialect::Sqlite => create + &sqlite_unsent_index(table),
    }
}

#[doc(hidden)]
pub fn sqlite_unsent_index(table: &TableName) -> String {
    let due = Dialect::sqlite_seconds("not_before");
    let definition = format!("({due}, seq) WHERE published_at IS NULL");
    indexes(Dialect::Sqlite, table, &[("unsent", &definition)])
}

/// A service may run its script at every start, so this locks only a table that lacks something.
fn complete_postgres_outbox(table: &TableName) -> String {
    let postgres = Dialect::Postgres;
    let quoted = table.quoted(postgres);
    let body = format!(
        "BEGIN
IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = {oid} AND attname = 'not_before') THEN
ALTER TABLE {quoted} ADD COLUMN not_before timestamptz, ALTER created_at SET DEFAULT clock_timestamp();
END IF;
IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{}') THEN
{}
END IF;
END",
        order_trigger::NAME,
        order_trigger::create(table, "seq", Some("aggregate_id")),
        oid = format_args!("to_regclass({})", postgres.literal(&quoted)),
    );
    let index = indexes(postgres, table, &[POSTGRES_UNSENT_INDEX]);
    format!("\nDO {};{index}", postgres.dollar_quoted(&body))
}

/// The parent table of `postroom init --partition daily`, which also makes its partitions.
#[doc(hidden)]
pub fn partitioned_outbox(table: &TableName) -> String {
    let (postgres, columns) = (Dialect::Postgres, postgres_outbox_columns("", ""));
    format!(
        "CREATE TABLE IF NOT EXISTS {} ({columns},\n    PRIMARY KEY (seq, created_at)\n) \
         PARTITION BY RANGE (created_at);{}",
        table.quoted(postgres),
        complete_postgres_outbox(table)
    )
}

fn postgres_outbox_columns(seq_constraint: &str, id_constraint: &str) -> String {
    // By `now()`, the start of its transaction, a row could seem to be delayed that isn't.
    let (headers, now) = (headers_type(Dialect::Postgres), "clock_timestamp()");
    format!(
        "
    seq            bigint GENERATED ALWAYS AS IDENTITY (CACHE 1){seq_constraint},
    id             uuid NOT NULL{id_constraint} DEFAULT gen_random_uuid(),
    aggregate_type text NOT NULL,
    aggregate_id   text NOT NULL,
    event_type     text NOT NULL,
    payload        jsonb,
    payload_bytes  bytea,
    headers        {headers},
    schema_version integer,
    created_at     timestamptz NOT NULL DEFAULT {now},
    published_at   timestamptz,
    not_before     timestamptz"
    )
}

/// A script that creates an inbox and its indexes, unless they exist.
///
/// A row whose `processed_at` is NULL is a stored event that waits for the application's workers.
pub fn inbox(dialect: Dialect, table: &TableName) -> String {
    let (headers, now) = (headers_type(dialect), dialect.now());
    let columns = match dialect {
        Dialect::Postgres => format!(
            "
    consumer      text NOT NULL,
    event_id      text NOT NULL,
    seq           bigserial,
    topic         text,
    key           text,
    event_type    text,
    payload       text,
    payload_bytes bytea,
    headers       {headers},
    received_at   timestamptz NOT NULL DEFAULT {now},
    processed_at  timestamptz,
    attempts      integer NOT NULL DEFAULT 0,
    retry_at      timestamptz,
    last_error    text,
    fingerprint   text,
    PRIMARY KEY (consumer, event_id)"
        ),
        // Even utf8mb4_bin ignores trailing spaces, hence VARBINARY. The claim is the primary key
        // because a duplicate in any other index also locks the gap before it.
        Dialect::MySql => format!(
            "
    consumer      VARBINARY(255) NOT NULL,
    event_id      VARBINARY(255) NOT NULL,
    seq           BIGINT NOT NULL AUTO_INCREMENT UNIQUE,
    topic         TEXT,
    `key`         TEXT,
    event_type    TEXT,
    payload       LONGTEXT,
    payload_bytes LONGBLOB,
    headers       {headers},
    received_at   DATETIME(6) NOT NULL DEFAULT ({now}),
    processed_at  DATETIME(6),
    attempts      INTEGER NOT NULL DEFAULT 0,
    retry_at      DATETIME(6),
    last_error    TEXT,
    fingerprint   MEDIUMTEXT,
    {key_hash},
    PRIMARY KEY (consumer, event_id),
    INDEX waiting (processed_at, consumer, seq),
    INDEX waiting_keys (consumer, processed_at, topic(100), `key`(100), seq){indexes}",
            key_hash = calls::MYSQL_KEY_HASH_COLUMN,
            indexes = calls::MYSQL_INDEXES
                .map(|(name, key)| format!(",\n    INDEX {name} {key}"))
                .concat(),
        ),
        Dialect::Sqlite => format!(
            "
    consumer      TEXT NOT NULL,
    event_id      TEXT NOT NULL,
    seq           INTEGER PRIMARY KEY AUTOINCREMENT,
    topic         TEXT,
    key           TEXT,
    event_type    TEXT,
    payload       TEXT,
    payload_bytes BLOB,
    headers       {headers},
    received_at   TEXT NOT NULL DEFAULT ({now}),
    processed_at  TEXT,
    attempts      INTEGER NOT NULL DEFAULT 0,
    retry_at      TEXT,
    last_error    TEXT,
    fingerprint   TEXT,
    UNIQUE (consumer, event_id)"
        ),
    };
    let indexes = [
        ("waiting", "(consumer, seq) WHERE processed_at IS NULL"),
        ("waiting_keys", "(consumer, topic, key, seq) WHERE processed_at IS NULL"),
        ("processed", "(processed_at) WHERE processed_at IS NOT NULL"),
    ];
    script(dialect, table, &columns, &indexes)
}

/// A script that installs the calls by which workers take, finish and fail the stored events of an
/// [`inbox`]. It is safe to repeat. On MySQL, an inbox of an earlier release needs
/// `postroom init URL --inbox` instead.
pub fn inbox_calls(dialect: Dialect, table: &TableName) -> String {
    let index = dialect.pick(&[calls::POSTGRES_INDEX][..], &[], &[]);
    format!("{}\n{}", indexes(dialect, table, index), calls::script(dialect, table))
        .trim_start()
        .to_owned()
}

/// A statement that adds the column `fingerprint` to an inbox that an earlier release made.
pub fn inbox_fingerprints(dialect: Dialect, table: &TableName) -> String {
    let column = dialect.pick(
        "IF NOT EXISTS fingerprint text",
        "fingerprint MEDIUMTEXT",
        "fingerprint TEXT",
    );
    format!("ALTER TABLE {} ADD COLUMN {column};", table.quoted(dialect))
}

/// A script that creates the table which [`Outbox::lock_keys`](crate::Outbox::lock_keys) needs on
/// MySQL, beside `outbox`. The other databases need none.
pub fn mysql_key_locks(outbox: &TableName) -> String {
    let table = key_lock::mysql_table(outbox);
    let create = script(Dialect::MySql, &table, "\n    slot INTEGER NOT NULL PRIMARY KEY", &[]);
    // Writers that wait for a new row deadlock if its insert is rolled back, so all exist at once.
    // Two short counts stay below the servers' limit on recursion.
    let side = key_lock::SLOTS.isqrt();
    format!(
        "{create}\nINSERT IGNORE INTO {} (slot)\n\
         WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {side})\n\
         SELECT a.i * {side} + b.i FROM n a, n b;",
        table.quoted(Dialect::MySql)
    )
}

fn headers_type(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => "jsonb CHECK (jsonb_typeof(headers) IN ('object', 'null'))",
        Dialect::MySql => {
            "LONGTEXT CHECK (JSON_VALID(headers) AND JSON_TYPE(headers) IN ('OBJECT', 'NULL'))"
        }
        Dialect::Sqlite => "TEXT CHECK (json_type(headers) IN ('object', 'null'))",
    }
}

/// MySQL has no partial indexes, so its own are among its columns.
fn script(
    dialect: Dialect,
    table: &TableName,
    columns: &str,
    partial_indexes: &[(&str, &str)],
) -> String {
    let create = format!("CREATE TABLE IF NOT EXISTS {} ({columns}\n)", table.quoted(dialect));
    if dialect == Dialect::MySql {
        return format!("{create} ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;");
    }
    format!("{create};{}", indexes(dialect, table, partial_indexes))
}

fn indexes(dialect: Dialect, table: &TableName, partial_indexes: &[(&str, &str)]) -> String {
    let mut script = String::new();
    for (suffix, definition) in partial_indexes {
        let name = table.with_suffix(suffix);
        // SQLite wants the schema on the index, and PostgreSQL on the table.
        let (index, table) = match dialect {
            Dialect::Sqlite => {
                (table.sibling(&name).quoted(dialect), dialect.identifier(table.name()))
            }
            _ => (dialect.identifier(&name), table.quoted(dialect)),
        };
        script += &format!("\nCREATE INDEX IF NOT EXISTS {index} ON {table} {definition};");
    }
    script
}
