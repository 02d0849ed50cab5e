//! The SQL that creates postroom's own tables.

use postroom::{Dialect, TableName};

use super::{DROPPED, FORMATS, LEASES, PARKED, RELAYS, ROUTES, STATE_FORMAT, all_tables};
use crate::db::unless_present;

pub(crate) fn tables_sql(dialect: Dialect, beside: &TableName) -> String {
    let (serial, name, long, bytes, time) = match dialect {
        Dialect::Postgres => (
            "bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
            "text",
            "text",
            "bytea",
            "timestamptz",
        ),
        Dialect::MySql => (
            "bigint AUTO_INCREMENT PRIMARY KEY",
            "varchar(255)",
            "longtext",
            "longblob",
            "datetime(6)",
        ),
        _ => ("integer PRIMARY KEY AUTOINCREMENT", "text", "text", "blob", "text"),
    };
    let now = dialect.now();
    let quoted = |table| beside.sibling(table).quoted(dialect);
    let (options, inline_index, index) = match dialect {
        Dialect::MySql => (
            " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin",
            ",\n    INDEX by_key (route, key_hash, n)",
            String::new(),
        ),
        _ => (
            "",
            "",
            format!(
                "CREATE INDEX IF NOT EXISTS {PARKED}_by_key ON {} (route, key_hash, n);\n",
                quoted(PARKED)
            ),
        ),
    };
    let create = |table, columns: String| {
        format!("CREATE TABLE IF NOT EXISTS {} ({columns}\n){options};\n", quoted(table))
    };
    let formats = format!(
        "
    table_name {name} PRIMARY KEY,
    version    integer NOT NULL"
    );
    let routes = format!(
        "
    name          {name} PRIMARY KEY,
    id            text NOT NULL,
    cluster       text,
    outbox        text NOT NULL,
    owns          {name} UNIQUE,
    mode          text NOT NULL,
    on_sent       text NOT NULL,
    destination   text NOT NULL,
    retention     text,
    delivered     boolean NOT NULL,
    slot          text,
    slot_phase    text,
    slot_position text,
    published     text,
    started_at    {time} NOT NULL"
    );
    let leases = format!(
        "
    route      {name} NOT NULL,
    lane       integer NOT NULL,
    holder     text,
    epoch      bigint NOT NULL,
    expires_ms bigint NOT NULL,
    problem    text,
    PRIMARY KEY (route, lane)"
    );
    let relays = format!(
        "
    route      {name} NOT NULL,
    relay      {name} NOT NULL,
    expires_ms bigint NOT NULL,
    PRIMARY KEY (route, relay)"
    );
    let parked = format!(
        "
    n                {serial},
    route            {name} NOT NULL,
    event_id         text,
    reason           {long},
    topic            text NOT NULL,
    record_key       {bytes},
    record_value     {bytes},
    record_partition integer,
    headers          {long} NOT NULL,
    outbox_row       text,
    key_hash         {name},
    record_hash      {name} UNIQUE,
    parked_at        {time} NOT NULL DEFAULT ({now}){inline_index}"
    );
    let dropped = format!(
        "
    n          {serial},
    route      {name} NOT NULL,
    event_id   text NOT NULL,
    dropped_at {time} NOT NULL DEFAULT ({now})"
    );
    let versions: Vec<_> = all_tables().map(|table| (table, STATE_FORMAT)).collect();
    let tables = [
        (FORMATS, formats),
        (ROUTES, routes),
        (LEASES, leases),
        (RELAYS, relays),
        (PARKED, parked),
        (DROPPED, dropped),
    ];
    tables.map(|(table, columns)| create(table, columns)).concat()
        + &index
        + &record_formats_sql(dialect, beside, &versions)
}

pub(crate) fn record_formats_sql(
    dialect: Dialect,
    beside: &TableName,
    versions: &[(&str, u32)],
) -> String {
    let rows =
        versions.iter().map(|(name, version)| format!("({}, {version})", dialect.literal(name)));
    format!(
        "INSERT INTO {} (table_name, version)\nVALUES {}\n{};",
        beside.sibling(FORMATS).quoted(dialect),
        rows.collect::<Vec<_>>().join(", "),
        unless_present(dialect, "table_name")
    )
}
