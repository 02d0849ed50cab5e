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

use postroom::Dialect;

use super::{BATCH_ROWS, cannot_tell_age, gently};
use crate::config::OnSent;
use crate::db::{Database, time};
use crate::outbox::{Handle, Listed, Outbox};
use crate::source::tail::unread::{self, IdleSlot};
use crate::state::{Phase, RouteState, Routes, Undelivered};
use crate::{Error, Result};

/// Asking the slots and the parked table is slow, so it is done for this many candidates at once.
const ROUND_ROWS: usize = 20 * BATCH_ROWS;

pub(super) struct Purge<'a> {
    pub(super) db: &'a Database,
    pub(super) outbox: &'a Outbox,
    pub(super) route: &'a RouteState,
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

/// Whether `route` may delete now, given all the routes that read its table.
pub(super) fn is_allowed(route: &RouteState, readers: &[RouteState]) -> Result<bool> {
    if let Some(owner) = readers.iter().find(|other| other.is_owner() && other.name != route.name) {
        return Err(Error::failed(format!("it is for route \"{}\" to do", owner.name))
            .with_help("give --retention to that route, and not to this one"));
    }
    // A second reader's first start sends the rows that the owner has marked, too.
    let is_draining = |reader: &RouteState| {
        !reader.is_owner() && reader.slot.as_ref().is_some_and(|slot| slot.phase == Phase::Drain)
    };
    Ok(!route.is_owner() || !readers.iter().any(is_draining))
}

impl Purge<'_> {
    pub(super) fn require_possible(outbox: &Outbox) -> Result<()> {
        outbox.handle_column()?;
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
        let cutoff = time::ago(self.db.dialect(), self.age);
        let mut condition = format!("{} < {cutoff}", retained_since(self.outbox)?);
        if self.is_partitioned {
            condition += &format!(" AND created_at < date_trunc('day', {cutoff}, 'UTC')");
        }
        Ok(condition)
    }

    fn is_expired_sql(&self) -> Result<String> {
        Ok(format!("{} AND {}", self.outbox.settled_sql(self.route.is_owner()), self.is_old_sql()?))
    }

    /// The next batch of candidates.
    ///
    /// No index has the rows by age, as it would slow down every mark. But where the key is the
    /// sequence, old rows come first: the walk reads each row, and ends at a batch of young ones.
    async fn step(&self, walk: &mut Walk) -> Result<Vec<Listed>> {
        let Self { db, outbox, .. } = self;
        let key = outbox.handle_column()?;
        let has_old_rows_first =
            key.sequence.is_some() && (self.is_partitioned || outbox.table.is_unique(key));
        let (key, is_old, is_expired) =
            (outbox.quote(key), self.is_old_sql()?, self.is_expired_sql()?);
        let mut wanted = match &walk.last {
            None => format!("{key} IS NOT NULL"),
            Some(last) if db.dialect() == Dialect::Postgres => {
                format!("{key} > {}", db.literal(last))
            }
            Some(last) => format!("{key} > {last}"),
        };
        if !has_old_rows_first {
            wanted += &format!(" AND {is_expired}");
        }
        let sql = db.reading_bytes(&format!(
            "SELECT {}, {is_expired}, NOT ({is_old}) FROM {} WHERE {wanted} ORDER BY {key} LIMIT {BATCH_ROWS}",
            outbox.listing_sql()?,
            outbox.quoted_name(),
        ));
        let rows = gently(db, &sql, |sql| db.query(sql)).await?;
        walk.last = rows.last().map(|row| row.text(0).to_owned());
        walk.is_over = rows.len() < BATCH_ROWS || rows.iter().all(|row| row.is_true(3));
        rows.iter().filter(|row| row.is_true(2)).map(|row| outbox.read_listed(row)).collect()
    }

    async fn delete(&self, mut candidates: Vec<Listed>) -> Result<u64> {
        let Self { db, outbox, route, .. } = self;
        if !route.is_owner() {
            let readers = Routes::new(db, &outbox.table.name).of_table(&route.outbox).await?;
            is_allowed(route, &readers)?;
            for reader in readers {
                unread::wait_until_settled(db, outbox, &reader.name, self.idle_slot).await?;
            }
        }
        let parked = Undelivered::parked(db, outbox).await?;
        candidates.retain(|row| !parked.has(row));
        let (is_expired, mut deleted) = (self.is_expired_sql()?, 0);
        for batch in candidates.chunks(BATCH_ROWS) {
            let among = outbox.is_among(batch.iter().map(|row| &row.handle))?;
            let sql = outbox.settle_sql(OnSent::Delete, &format!("{among} AND {is_expired}"));
            deleted += gently(db, &sql, |sql| db.execute(sql)).await?;
        }
        Ok(deleted)
    }
}

fn retained_since(outbox: &Outbox) -> Result<String> {
    outbox.retained_since_sql().ok_or_else(|| {
        let help = "name a column of times with --column created_at=NAME, or use --on-sent delete";
        cannot_tell_age(&outbox.table.name, "--retention", help)
    })
}
