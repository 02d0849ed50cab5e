//! Times in SQL, each in a form that compares rightly with the others.

use std::time::Duration;

use jiff::Timestamp;
use postroom::Dialect;

use crate::outbox::catalog::{Column, Kind};

/// `None` if the column holds no times. SQLite's are text or seconds, and any other value is NULL.
pub(crate) fn of_column(dialect: Dialect, column: &Column) -> Option<String> {
    let name = dialect.identifier(&column.name);
    match dialect {
        Dialect::Sqlite => Some(format!("unixepoch({name}, 'auto', 'subsec')")),
        _ => (column.kind == Kind::Time).then_some(name),
    }
}

/// On the database's clock, which is the one that stamped the rows.
pub(crate) fn ago(dialect: Dialect, age: Duration) -> String {
    let seconds = age.as_secs();
    match dialect {
        Dialect::Postgres => format!("(now() - interval '1 second' * {seconds})"),
        Dialect::MySql => format!("(UTC_TIMESTAMP(6) - INTERVAL {seconds} SECOND)"),
        _ => format!("(unixepoch('subsec') - {seconds})"),
    }
}

pub(crate) fn at(dialect: Dialect, time: Timestamp) -> String {
    let utc = time.strftime("%Y-%m-%d %H:%M:%S%.6f");
    match dialect {
        Dialect::Postgres => format!("timestamptz '{utc}Z'"),
        Dialect::MySql => format!("TIMESTAMP '{utc}'"),
        _ => format!("unixepoch('{utc}', 'subsec')"),
    }
}
