//! Settings' values, from text.

use std::ops::RangeInclusive;
use std::time::Duration;

use postroom::TableName;

use crate::{Error, Result};

const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// Twice this, as hexadecimal text, is the most that PostgreSQL can send.
const LARGEST_EVENT_BYTES: u64 = 256 << 20;

/// The pair is not shown in the error, as it may be a password.
pub(super) fn pair(pair: &str) -> Result<(&str, &str)> {
    let split = pair.split_once('=').map(|(name, value)| (name.trim(), value));
    split
        // In `NAME: VALUE==`, what comes before the `=` is no name.
        .filter(|(name, _)| !name.is_empty() && !name.contains([':', ' ']))
        .ok_or_else(|| Error::config("it has no name before a `=`").with_help("write NAME=VALUE"))
}

pub(super) fn interval(value: &str) -> Result<Duration> {
    let allowed = Duration::from_millis(1)..=LONGEST_POLL_INTERVAL;
    humantime::parse_duration(value).ok().filter(|interval| allowed.contains(interval)).ok_or_else(
        || {
            Error::config(format!("{value:?} is not a time between 1ms and 24h"))
                .with_help("write a number with its unit, such as 100ms or 2s")
        },
    )
}

pub(super) fn position(value: &str) -> Result<postroom_pgwal::Lsn> {
    value.parse().map_err(|_| {
        Error::config(format!("{value:?} is not a WAL position"))
            .with_help("copy it from the message with which the route stopped, such as 0/1A2B3C0")
    })
}

pub(super) fn table(value: &str) -> Result<TableName> {
    value.parse().map_err(|error: postroom::InvalidTableName| Error::config(error.to_string()))
}

/// A comma within double quotes is part of a name.
pub(super) fn tables(list: &str) -> Result<Vec<TableName>> {
    let mut is_quoted = false;
    let names = list.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    names.map(|name| table(name.trim())).collect()
}

pub(super) fn count<T>(value: &str, allowed: RangeInclusive<T>) -> Result<T>
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd,
{
    value.parse().ok().filter(|count| allowed.contains(count)).ok_or_else(|| {
        Error::config(format!("{value:?} is not a count that it can take")).with_help(format!(
            "give a whole number from {} to {}",
            allowed.start(),
            allowed.end()
        ))
    })
}

pub(super) fn size(value: &str) -> Result<usize> {
    let bytes = value.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    let bytes = bytes.filter(|bytes| (1..=LARGEST_EVENT_BYTES).contains(bytes));
    bytes.and_then(|bytes| usize::try_from(bytes).ok()).ok_or_else(|| {
        Error::config(format!("{value:?} is not a size of up to 256MiB"))
            .with_help("write a number with its unit, such as 16MiB")
    })
}
