//! PostgreSQL's SQL.

mod catalog;
mod connect;
mod tls;

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use postroom::Dialect;

pub(in crate::sql) use self::connect::{connect, resolve};
pub(crate) use self::connect::{explain, explain_replication};
use super::{Syntax, has_local_default, typed_equals, utc};
use crate::sql::{Column, Kind};
use crate::{Error, Result};

/// Where new state tables go. The migration tools of ORMs don't look there.
pub(crate) const OWN_SCHEMA: &str = "postroom";

/// The zone that the application's sessions get. This session's own is always UTC, and hides the
/// cluster's, for which that of the logs stands in.
const USUAL_ZONE: &str = "(SELECT coalesce((
    SELECT substr(setting, 10) FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE setrole = 0 AND setting ILIKE 'timezone=%'
      AND setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database())
), current_setting('log_timezone')))";

pub(super) struct Postgres;

impl Syntax for Postgres {
    fn isolated(&self, script: String) -> String {
        script
    }

    /// The statements of one message share a transaction.
    fn atomic(&self, script: String) -> String {
        script
    }

    /// Two sessions that both run CREATE TABLE IF NOT EXISTS can collide.
    fn migration(&self, script: &str) -> String {
        format!("SELECT pg_advisory_xact_lock(hashtext('postroom')); {script}")
    }

    fn relaxed_commit(&self, disposable: bool) -> &'static str {
        match disposable {
            true => "SET LOCAL synchronous_commit = off;",
            false => "SET LOCAL synchronous_commit = local;",
        }
    }

    fn background_limits(&self) -> &'static str {
        "SET LOCAL statement_timeout = '30s'; SET LOCAL lock_timeout = '1s';"
    }

    fn statement_time_limit(&self, limit: Duration) -> String {
        format!("SET LOCAL statement_timeout = {};", limit.as_millis())
    }

    fn has_one_writer(&self) -> bool {
        false
    }

    fn unless_present(&self, key: &str) -> String {
        format!("ON CONFLICT ({key}) DO NOTHING")
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!(r"E'\\x{}'::bytea", hex::encode(bytes))
    }

    fn before_reading_bytes(&self) -> &'static str {
        "SET LOCAL bytea_output = hex;"
    }

    fn read_bytes(&self, value: &Bytes) -> Result<Bytes> {
        let bytes = value.strip_prefix(b"\\x").and_then(|digits| hex::decode(digits).ok());
        let malformed = || Error::failed("PostgreSQL sent a malformed bytea value");
        bytes.map(Bytes::from).ok_or_else(malformed)
    }

    fn as_text(&self, column: &Column) -> String {
        let name = Dialect::Postgres.identifier(&column.name);
        if matches!(column.kind, Kind::Text | Kind::Bytes) { name } else { format!("{name}::text") }
    }

    fn equals(&self, column: &Column, text: &str) -> Option<String> {
        typed_equals(Dialect::Postgres, column, text)
    }

    fn time_of(&self, column: &Column) -> Option<String> {
        (column.kind == Kind::Time).then(|| Dialect::Postgres.identifier(&column.name))
    }

    fn time_ago(&self, age: Duration) -> String {
        format!("(now() - interval '1 second' * {})", age.as_secs())
    }

    fn time_at(&self, time: Timestamp) -> String {
        format!("timestamptz '{}Z'", utc(time))
    }

    fn age_seconds(&self, column: &Column) -> Option<String> {
        let name = self.time_of(column)?;
        let zone = if has_local_default(column) { USUAL_ZONE } else { "'UTC'" };
        Some(format!(
            "CASE WHEN isfinite({name}) THEN extract(epoch FROM now() - CASE
                 WHEN pg_typeof({name}) = 'timestamp'::regtype THEN {name}::timestamp AT TIME ZONE {zone}
                 ELSE {name}::timestamptz END) END"
        ))
    }
}

pub(crate) fn do_block(body: &str) -> String {
    format!("DO {};", dollar_quoted(&format!("BEGIN\n    {body}\nEND")))
}

/// DDL that waits for a lock makes every other statement wait behind it, so this doesn't wait long.
pub(crate) fn briefly_locking(statements: &[String]) -> String {
    do_block(&format!("SET LOCAL lock_timeout = '500ms';\n    {}", statements.join("\n    ")))
}

/// Quotes a PL/pgSQL body that may hold users' names.
pub(crate) fn dollar_quoted(body: &str) -> String {
    let mut tag = "$$".to_owned();
    while body.contains(&tag) {
        tag.insert(1, 'q');
    }
    format!("{tag} {body} {tag}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_a_do_block() {
        assert!(do_block(r#"DROP TABLE "$$ $q$";"#).starts_with("DO $qq$ "));
    }
}
