//! The rows that a first start finds, which another tool may have sent already.

use super::claim::Claim;
use crate::config::{OnSent, Start};
use crate::db::Database;
use crate::outbox::Outbox;
use crate::state::Formats;
use crate::{Error, Result, Route};

const MAX_ROWS_SENT_UNASKED: u64 = 10_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Backlog {
    Send,
    /// Mark the rows as sent, with this statement.
    Mark(String),
    /// Leave the rows as they are, and tail from now on.
    Skip,
}

pub(super) async fn decide(
    db: &Database,
    route: &Route,
    outbox: &Outbox,
    claim: &Claim,
    formats: &Formats,
) -> Result<Backlog> {
    let was_made_by_init = outbox.was_made_by_init(formats);
    match route.start {
        _ if !claim.meets_unknown_rows() => Ok(Backlog::Send),
        Some(Start::All) => Ok(Backlog::Send),
        Some(Start::Now) => pass_over(outbox, claim),
        None if was_made_by_init && claim.before.is_none() => Ok(Backlog::Send),
        None => require_few_rows(db, outbox, claim).await.map(|()| Backlog::Send),
    }
}

/// The rows are marked even by a route that deletes what it sends. Only retention removes them.
fn pass_over(outbox: &Outbox, claim: &Claim) -> Result<Backlog> {
    if claim.state.is_owner() && !outbox.layout.markers.is_empty() {
        return Ok(Backlog::Mark(outbox.settle_sql(OnSent::Mark, &outbox.unsent_sql())));
    }
    if !claim.state.is_owner() {
        return Ok(Backlog::Skip);
    }
    Err(Error::failed(format!(
        "--start now can't pass over the rows of \"{}\": it has no column to mark them in",
        outbox.table.name
    ))
    .with_help("run `postroom init URL`, which adds one online, or delete the old rows yourself"))
}

async fn require_few_rows(db: &Database, outbox: &Outbox, claim: &Claim) -> Result<()> {
    let to_be_sent = if claim.is_beside_owner { "1 = 1".to_owned() } else { outbox.unsent_sql() };
    let sql = format!("SELECT count(*) FROM {} WHERE {to_be_sent}", outbox.quoted_name());
    let count: u64 = db.without_time_limit().query_one(sql).await?.parse(0)?;
    if count <= MAX_ROWS_SENT_UNASKED {
        return Ok(());
    }
    Err(Error::failed(format!(
        "table \"{}\" has {count} rows that look unsent, but another tool may have sent them",
        outbox.table.name
    ))
    .with_help("pass --start all to send them, or --start now to send only events from now on"))
}
