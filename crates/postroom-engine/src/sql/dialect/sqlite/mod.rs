//! SQLite's SQL. Any column may hold any kind of value, and a time is text or a number.

mod catalog;
mod connect;

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use postroom::Dialect;

pub(in crate::sql) use self::connect::{OpenFile, connect, path};
use super::{Syntax, as_bytes, utc};
use crate::Result;
use crate::sql::{Column, Kind};

pub(super) struct Sqlite;

impl Syntax for Sqlite {
    fn isolated(&self, script: String) -> String {
        script
    }

    fn atomic(&self, script: String) -> String {
        format!("BEGIN IMMEDIATE; {script}\nCOMMIT;")
    }

    fn migration(&self, script: &str) -> String {
        self.atomic(script.to_owned())
    }

    fn relaxed_commit(&self, _: bool) -> &'static str {
        ""
    }

    fn background_limits(&self) -> &'static str {
        ""
    }

    fn without_time_limits(&self, script: &str) -> String {
        script.to_owned()
    }

    fn statement_time_limit(&self, _: Duration) -> String {
        String::new()
    }

    fn is_writable_sql(&self) -> &'static str {
        "SELECT 1"
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    fn unless_present(&self, key: &str) -> String {
        format!("ON CONFLICT ({key}) DO NOTHING")
    }

    fn bytes_literal(&self, bytes: &[u8]) -> String {
        format!("x'{}'", hex::encode(bytes))
    }

    fn before_reading_bytes(&self) -> &'static str {
        ""
    }

    fn read_bytes(&self, value: &Bytes) -> Result<Bytes> {
        Ok(value.clone())
    }

    fn as_text(&self, column: &Column) -> String {
        Dialect::Sqlite.identifier(&column.name)
    }

    fn equals(&self, column: &Column, text: &str) -> Option<String> {
        let values = match column.kind {
            Kind::Integer => text.parse::<i64>().ok()?.to_string(),
            _ => format!("{}, {}", Dialect::Sqlite.literal(text), as_bytes(self, text)),
        };
        Some(format!("{} IN ({values})", self.as_text(column)))
    }

    /// A value that is no time gives NULL. The only zone but UTC is the machine's.
    fn time_of(&self, column: &Column) -> Option<String> {
        let name = self.as_text(column);
        Some(match column.zone {
            None => Dialect::sqlite_seconds(&name),
            Some(_) => format!("unixepoch({name}, 'utc', 'subsec')"),
        })
    }

    fn time_ago(&self, age: Duration) -> String {
        format!("(unixepoch('subsec') - {})", age.as_secs())
    }

    fn time_at(&self, time: Timestamp) -> String {
        format!("unixepoch('{}', 'subsec')", utc(time))
    }

    fn epoch_seconds(&self, time: &str) -> String {
        format!("({time})")
    }

    fn now_in(&self, column: &Column) -> String {
        match column.zone {
            None => Dialect::Sqlite.now().to_owned(),
            Some(_) => "strftime('%Y-%m-%d %H:%M:%f', 'now', 'localtime')".to_owned(),
        }
    }
}
