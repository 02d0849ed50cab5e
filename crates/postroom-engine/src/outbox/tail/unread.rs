//! What a slot has yet to deliver. For a route that leaves its rows unmarked, nothing else can tell.
//!
//! # Why a row counts as delivered
//!
//! A row that a query has seen was committed before any WAL position that is read afterwards, and a
//! route records a position only when all before it is settled. Neither a row's age nor its number
//! shows as much: a transaction may commit long after it drew them.

use std::time::Duration;

use postroom::TableName;
use postroom_pgwal::Lsn;
use tokio::time::Instant;

use super::publication;
use crate::log::postgres::names;
use crate::log::postgres::slot::{self, Peek};
use crate::outbox::Outbox;
use crate::sql::Database;
use crate::store::{Phase, RouteRecord, StateTables};
use crate::{Error, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(20);
const MESSAGES_LOOKED_AT: u32 = 100_000;

/// What to make of a slot that nobody is reading.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum IdleSlot {
    /// Looking into it would keep a relay from opening it.
    WaitFor,
    LookInto,
}

#[derive(PartialEq, Eq)]
pub(crate) struct Unread {
    pub(crate) events: u64,
    /// Whether the count got to the end.
    pub(crate) is_all: bool,
}

/// Counts the events in a slot that nobody is reading.
pub(crate) async fn count(
    db: &Database,
    table: &TableName,
    slot: &str,
    before: Option<Lsn>,
) -> Result<Unread> {
    let columns = format!(
        "count(*) FILTER (WHERE kind = 'I') AS events, count(*) < {MESSAGES_LOOKED_AT} AS is_all"
    );
    let publications = &names::of_table(table);
    let peek = Peek { slot, publications, before, most: MESSAGES_LOOKED_AT, ..Peek::default() };
    let sql = slot::peek_sql(db, &columns, peek);
    let row = db.query_one(sql).await?;
    Ok(Unread { events: row.get("events")?, is_all: row.is_true("is_all")? })
}

/// Whether a slot that nobody is reading may hold an insert into a table that matches.
pub(crate) async fn has_inserts_into(
    db: &Database,
    slot: &str,
    publication: &str,
    pattern: &crate::spec::Pattern,
) -> Result<bool> {
    let columns = "CASE WHEN kind = 'R' THEN encode(substr(data, 6), 'hex') END AS names, count(*) AS messages";
    let peek =
        Peek { slot, publications: publication, most: MESSAGES_LOOKED_AT, ..Peek::default() };
    let sql = slot::peek_sql(db, columns, peek) + " GROUP BY 1";
    let mut messages = 0;
    for row in db.query(sql).await? {
        messages += row.get::<u32>("messages")?;
        // A table is described before its first insert, by its schema and then its name.
        let names =
            hex::decode(row.optional_text("names")?.unwrap_or_default()).unwrap_or_default();
        let mut names = names.split(|byte| *byte == 0).map(String::from_utf8_lossy);
        if names.next().is_some_and(|schema| pattern.matches(&schema))
            && names.next().is_some_and(|table| table == pattern.table_name())
        {
            return Ok(true);
        }
    }
    Ok(messages >= MESSAGES_LOOKED_AT)
}

/// Returns once the route has settled every row that was visible before the call.
pub(crate) async fn wait_until_settled(
    db: &Database,
    outbox: &Outbox,
    state: &StateTables,
    route: &str,
    idle_slot: IdleSlot,
) -> Result<()> {
    let (position, began) = (slot::present_position(db).await?, Instant::now());
    while began.elapsed() < PATIENCE {
        let Some(record) = state.record(route).await? else { break };
        match has_settled(db, outbox, &record, position, idle_slot).await? {
            Some(true) => return Ok(()),
            Some(false) => break,
            None => tokio::time::sleep(LOOK_INTERVAL).await,
        }
    }
    Err(Error::failed(format!(
        "route \"{route}\" leaves its rows unmarked and is behind, so it is unknown which were delivered"
    ))
    .with_fix("run the route until it has caught up, or remove it with `postroom teardown`"))
}

/// `None` if it may yet.
async fn has_settled(
    db: &Database,
    outbox: &Outbox,
    record: &RouteRecord,
    position: Lsn,
    idle_slot: IdleSlot,
) -> Result<Option<bool>> {
    let Some(recorded) = &record.slot else { return Ok(Some(false)) };
    let is_streaming = recorded.phase == Phase::Stream;
    if is_streaming && recorded.position >= Some(position) {
        return Ok(Some(true));
    }
    let Some(found) = slot::find(db, &recorded.name).await? else { return Ok(Some(false)) };
    if idle_slot == IdleSlot::WaitFor || found.require_free().is_err() {
        return Ok(None);
    }
    // After a gap, an empty slot proves nothing.
    let is_unbroken = is_streaming
        && !found.is_lost
        && found.confirmed <= recorded.position
        && publication::inspect(db, outbox)
            .await?
            .is_some_and(|now| Some(now) == recorded.published);
    let unread = || count(db, &outbox.table.name, &recorded.name, Some(position));
    Ok(Some(is_unbroken && unread().await? == Unread { events: 0, is_all: true }))
}
