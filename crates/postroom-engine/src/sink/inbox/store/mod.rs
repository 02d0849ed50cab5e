//! Storing events in the inbox, for the application's own workers. The row is the claim.
//!
//! # Why `seq` follows each key's order
//!
//! During a rebalance, a rival may be storing the first of the same events. So a row's number counts
//! only if it was drawn after the insert of every earlier row of its key had ended. SQLite has one
//! writer. MySQL draws a statement's numbers at its start, so each row is a statement. PostgreSQL
//! numbers a batch ahead, and does so again if it then met a row that was there.

mod arrays;
mod literals;

use postroom::{ClaimId, Dialect, Received};

pub(super) use self::arrays::Arrays;
pub(super) use self::literals::Literals;
use super::layout::InboxLayout;
use super::text::{as_text, key_text};
use crate::base::record_json::header_object;
use crate::{Error, Result};

const COLUMNS: [&str; 8] =
    ["consumer", "event_id", "topic", "key", "event_type", "payload", "payload_bytes", "headers"];

/// What an event puts in [`COLUMNS`].
struct Row<'e> {
    event_id: ClaimId,
    topic: &'e str,
    key: Option<String>,
    event_type: Option<&'e str>,
    payload: Option<&'e str>,
    payload_bytes: Option<&'e [u8]>,
    headers: String,
}

impl<'e> Row<'e> {
    fn of(event: &'e Received) -> Self {
        let payload = event.payload().and_then(as_text);
        Self {
            event_id: event.claim_id(),
            topic: event.topic(),
            key: event.key().map(key_text),
            event_type: event.event_type(),
            payload,
            payload_bytes: event.payload().filter(|_| payload.is_none()),
            headers: header_object(event.headers()),
        }
    }
}

pub(super) fn require_columns(layout: &InboxLayout) -> Result<()> {
    let lack = match COLUMNS.iter().find(|column| !layout.has(column)) {
        Some(missing) => format!("no \"{missing}\" to store events in"),
        None if layout.sequence().is_none() => "no \"seq\" that numbers its rows".to_owned(),
        None => return Ok(()),
    };
    Err(Error::failed(format!("inbox table \"{}\" has {lack}", layout.table.name)).with_fix(
        "pass --apply with the statement to run for each event, or use a table made by \
             `postroom init URL --inbox`",
    ))
}

fn column_list(dialect: Dialect) -> String {
    COLUMNS.map(|column| dialect.identifier(column)).join(", ")
}
