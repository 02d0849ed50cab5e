//! The rows whose inserts a slot holds, which a second drain must leave to it to repeat none.
//!
//! Dropping the slot and starting anew would repeat none either, but would lose the rows that the
//! application has deleted since.

use std::collections::HashSet;
use std::time::Duration;

use postroom_model::Change;
use postroom_pgwal::{Connection, Lsn, Message, Plugin};

use crate::Result;
use crate::log::postgres::silence::StreamSilence;
use crate::log::postgres::{limit_values, names};
use crate::outbox::Outbox;
use crate::sql::postgres::explain_replication;

/// The reader speaks only when the server is silent, and reports no position.
pub(super) const SESSION_SETTINGS: [(&str, &str); 1] = [("wal_sender_timeout", "0")];
const READ_INTERVAL: Duration = Duration::from_secs(1);

/// Reads a temporary copy of the slot up to `end`, and returns the rows' locators. Blocks.
pub(super) fn rows(
    mut connection: Connection,
    mut silence: StreamSilence,
    outbox: &Outbox,
    slot: &str,
    end: Lsn,
) -> Result<HashSet<String>> {
    let explain = |error| explain_replication(error).context("cannot look into the slot");
    let copy = format!("postroom_copy_{}", connection.backend_pid());
    let slot = postroom::Dialect::Postgres.literal(slot);
    connection
        .ask(&format!("SELECT pg_copy_logical_replication_slot({slot}, '{copy}', true)"))
        .map_err(explain)?;
    limit_values(&mut connection, outbox.shape.max_event_bytes);
    let plugin = Plugin::pgoutput(&names::of_table(&outbox.table.name));
    let mut stream = connection.start_replication(&copy, &plugin).map_err(explain)?;
    let (name, oid) = (&outbox.locator_column()?.name, outbox.table.oid);
    let (mut held, mut position) = (HashSet::new(), None);
    loop {
        match stream.next_buffered().map_err(explain)? {
            Some(Message::Relation(relation)) if relation.oid == oid => {
                position = relation.columns.iter().position(|column| column.name == *name);
            }
            Some(Message::Change { relation_oid, change: Change::Insert { after }, .. })
                if relation_oid == oid =>
            {
                held.extend(position.and_then(|at| Some(after.get(at)?.as_str()?.to_owned())));
            }
            Some(
                Message::Commit { end_lsn: reached, .. }
                | Message::Keepalive { wal_end: reached, .. },
            ) if reached >= end => {
                return Ok(held);
            }
            None if stream.fill(READ_INTERVAL).map_err(explain)? > 0 => silence.end(),
            None => {
                silence.require_bearable()?;
                stream.send_status(Lsn(0), None, true).map_err(explain)?;
            }
            _ => {}
        }
    }
}
