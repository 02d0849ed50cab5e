//! Deleting an outbox's sent rows once they are past their retention.
//!
//! # Why no unsent or parked event is deleted
//!
//! Age only makes a row a candidate. It is deleted by name, if it is marked as sent at that moment
//! and no route has it parked. Where nobody marks the rows, every route's slot must first have got
//! past the candidates. Deleting by age alone, or up to the highest number sent, loses the rows of
//! an outage and of transactions that commit late.
//!
//! Candidates are found without locks and deleted by their key, so that on MySQL no lock falls on a
//! gap, or on a row that a writer or the poll wants.

use std::time::Duration;

use crate::contract::CLEANUP_BATCH_ROWS as BATCH_ROWS;
use crate::outbox::reading::OpenOutbox;
use crate::outbox::tail::delivered::{self, IdleSlot};
use crate::outbox::{Handle, Listed, Outbox};
use crate::spec::OnSent;
use crate::store::{Phase, RouteRecord};
use crate::{Error, Result};

/// Asking the slots and the parked table is slow, so it is done for this many candidates at once.
const ROUND_ROWS: usize = 20 * BATCH_ROWS;

pub(super) struct Purge<'a> {
    pub(super) open: &'a OpenOutbox,
    pub(super) key: &'a str,
    pub(super) age: Duration,
    /// By `init`. A day's rows then wait for the day to be dropped whole.
    pub(super) is_partitioned: bool,
    pub(super) idle_slot: IdleSlot,
}

/// How far a walk through the table, in the order of its handles, has got.
#[derive(Default)]
struct Walk {
    last: Option<Handle>,
    is_over: bool,
}

/// Whether the route with this key may delete now, given all the routes that read its table.
pub(super) fn is_allowed(key: &str, is_owner: bool, readers: &[RouteRecord]) -> Result<bool> {
    if let Some(owner) = readers.iter().find(|other| other.is_owner() && other.key != key) {
        return Err(Error::failed(format!(
            "only route \"{}\" may delete rows, because it marks them",
            owner.key
        ))
        .with_fix("give --retention to that route, and not to this one"));
    }
    // A second reader's first start sends the rows that the owner has marked, too.
    let is_draining = |reader: &RouteRecord| {
        !reader.is_owner() && reader.slot.as_ref().is_some_and(|slot| slot.phase == Phase::Drain)
    };
    Ok(!is_owner || !readers.iter().any(is_draining))
}

impl Purge<'_> {
    pub(super) fn require_possible(outbox: &Outbox) -> Result<()> {
        outbox.handle_column()?;
        if outbox.sent_time_sql().is_none() {
            outbox.layout.require_zone(outbox.layout.created_at.as_ref())?;
        }
        retained_since(outbox).map(|_| ())
    }

    pub(super) async fn pass(&self) -> Result<()> {
        let (mut walk, mut deleted) = (Walk::default(), 0);
        while !walk.is_over {
            let mut candidates = Vec::new();
            while !walk.is_over && candidates.len() < ROUND_ROWS {
                candidates.extend(self.step(&mut walk).await?);
            }
            if !candidates.is_empty() {
                deleted += self.delete(candidates).await?;
            }
        }
        if deleted > 0 {
            let age = humantime::format_duration(self.age);
            tracing::info!("deleted {deleted} sent rows that were older than {age}");
        }
        Ok(())
    }

    fn is_old_sql(&self) -> Result<String> {
        let cutoff = self.open.db.syntax().time_ago(self.age);
        let mut condition = format!("{} < {cutoff}", retained_since(&self.open.outbox)?);
        if self.is_partitioned {
            condition += &format!(" AND created_at < date_trunc('day', {cutoff}, 'UTC')");
        }
        Ok(condition)
    }

    fn is_owner(&self) -> bool {
        self.open.on_sent != OnSent::Keep
    }

    fn is_expired_sql(&self) -> Result<String> {
        Ok(format!("{} AND {}", self.open.outbox.settled_sql(self.is_owner()), self.is_old_sql()?))
    }

    /// The next batch of candidates.
    ///
    /// No index has the rows by age, as it would slow down every mark. But where the key is the
    /// sequence, old rows come first: the walk reads each row, and ends at a batch of young ones.
    async fn step(&self, walk: &mut Walk) -> Result<Vec<Listed>> {
        let OpenOutbox { db, outbox, .. } = self.open;
        let key = outbox.handle_column()?;
        let has_old_rows_first =
            key.sequence.is_some() && (self.is_partitioned || outbox.table.is_unique(key));
        let (key, is_old, is_expired) =
            (outbox.quote(key), self.is_old_sql()?, self.is_expired_sql()?);
        let mut wanted = match &walk.last {
            None => format!("{key} IS NOT NULL"),
            Some(last) => format!("{key} > {}", outbox.sql().handle_literal(last)),
        };
        if !has_old_rows_first {
            wanted += &format!(" AND {is_expired}");
        }
        let sql = db.reading_bytes(&format!(
            "SELECT {}, {is_expired} AS is_expired, NOT ({is_old}) AS is_young
             FROM {} WHERE {wanted} ORDER BY {key} LIMIT {BATCH_ROWS}",
            outbox.listing_sql()?,
            outbox.quoted_name(),
        ));
        let rows = db.throttled(&sql, |sql| db.query(sql)).await?;
        let (mut expired, mut are_all_young) = (Vec::new(), true);
        for row in &rows {
            let listed = outbox.read_listed(row)?;
            are_all_young &= row.is_true("is_young")?;
            walk.last = Some(listed.handle.clone());
            expired.extend(row.is_true("is_expired")?.then_some(listed));
        }
        walk.is_over = rows.len() < BATCH_ROWS || are_all_young;
        Ok(expired)
    }

    async fn delete(&self, mut candidates: Vec<Listed>) -> Result<u64> {
        let OpenOutbox { db, outbox, state, .. } = self.open;
        let table = outbox.table.name.name();
        if !self.is_owner() {
            let readers = state.readers_of(table).await?;
            is_allowed(self.key, false, &readers)?;
            for reader in readers {
                delivered::wait_until_settled(db, outbox, state, &reader.key, self.idle_slot)
                    .await?;
            }
        }
        let parked = state.parked_from(table).await?;
        candidates.retain(|row| !parked.has(&row.handle, row.event_id.as_deref()));
        let (is_expired, mut deleted) = (self.is_expired_sql()?, 0);
        for batch in candidates.chunks(BATCH_ROWS) {
            let among = outbox.is_among(batch.iter().map(|row| &row.handle))?;
            let sql = outbox.settle_sql(OnSent::Delete, &format!("{among} AND {is_expired}"));
            deleted += db.throttled(&sql, |sql| db.execute(sql)).await?;
        }
        Ok(deleted)
    }
}

fn retained_since(outbox: &Outbox) -> Result<String> {
    outbox.retained_since_sql().ok_or_else(|| {
        let table = &outbox.table.name;
        Error::failed(format!("--retention can't tell how old the rows of \"{table}\" are"))
            .with_fix(
                "name a column of times with --column created_at=NAME, or use --on-sent delete",
            )
    })
}
