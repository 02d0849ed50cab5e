//! What a slot has yet to deliver. For a route that leaves its rows unmarked, nothing else can tell.

use postroom::TableName;
use postroom_pgwal::Lsn;

use super::publication;
use crate::Result;
use crate::contract::Teardown;
use crate::log::postgres::names;
use crate::log::postgres::slot::{self, Peek};
use crate::outbox::Outbox;
use crate::outbox::tail::delivered::IdleSlot;
use crate::sql::Database;
use crate::store::{Phase, SlotRecord};

const MESSAGES_LOOKED_AT: u32 = 100_000;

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

/// `None` if it may yet.
pub(super) async fn has_settled(
    db: &Database,
    outbox: &Outbox,
    recorded: &SlotRecord,
    position: Lsn,
    idle_slot: IdleSlot,
) -> Result<Option<bool>> {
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

pub(in crate::outbox) async fn plan_removal(
    db: &Database,
    table: &TableName,
    name: &str,
    is_owner: bool,
    plan: &mut Teardown,
) -> Result<()> {
    let Some(found) = slot::find(db, name).await? else { return Ok(()) };
    plan.remove_slot(db, found)?;
    let also = match is_owner {
        true => "; those whose rows the application has deleted are nowhere else",
        false => "",
    };
    // A slot that is too broken to read is the one that most needs to be dropped.
    match count(db, table, name, None).await {
        Ok(unread) if unread.events == 0 && unread.is_all => {}
        Ok(unread) => plan.losses.push(format!(
            "unread events in the slot ({}{}){also}",
            if unread.is_all { "" } else { "at least " },
            unread.events
        )),
        Err(error) => plan.losses.push(format!(
            "any unread events in the slot, which can't be read: {}",
            error.message()
        )),
    }
    Ok(())
}
