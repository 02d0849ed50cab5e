//! Standing by until some of a route's lanes are free, and keeping them.
//!
//! # Why a deposed relay does no harm
//!
//! A lease can't stop a frozen relay from sending when it wakes. What it has in memory is a gap-free
//! prefix of each key, so those are repeats. It must not read further, since its successor may have
//! parked the next event of a key: each poll checks the lease in its own snapshot, and the server
//! has closed a tailing relay's stream before another can open the slot.

use std::time::Duration;

use postroom::Dialect;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Run, identity};
use crate::db::Database;
use crate::outbox::Outbox;
use crate::outbox::catalog::Column;
use crate::state::{Lane, Leases};
use crate::{Error, Result};

const STANDBY_INTERVAL: Duration = Duration::from_millis(200);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// With the interval, this has a leader step down before its lease runs out.
const RENEWAL_TIME_LIMIT: Duration = Duration::from_secs(4);

pub(super) struct Leadership<'a> {
    run: &'a Run<'a>,
    leases: Leases,
    dialect: Dialect,
    held: Vec<Lane>,
    lane_count: usize,
}

impl<'a> Leadership<'a> {
    pub(super) fn new(run: &'a Run<'a>, db: &Database, outbox: &Outbox) -> Self {
        let db = db.with_time_limit(RENEWAL_TIME_LIMIT);
        let leases = Leases::new(&db, &outbox.table.name, run.route.name());
        Self { run, leases, dialect: db.dialect(), held: Vec::new(), lane_count: 0 }
    }

    /// Returns once it holds a lane. With no count, the route keeps the lanes that it has.
    pub(super) async fn acquire(&mut self, lane_count: Option<u32>) -> Result<()> {
        let (me, began) = (&self.run.relay_name, Instant::now());
        loop {
            let lanes = self.living_lanes(Some(me)).await?;
            let leader = lanes.iter().find_map(|lane| lane.holder.as_deref());
            let wanted = lane_count.unwrap_or(lanes.len().max(1) as u32);
            if lanes.len() != wanted as usize {
                if let Some(leader) = leader {
                    return Err(Error::failed(format!(
                        "relay {leader} is running this route with {} lanes, not {wanted}",
                        lanes.len()
                    ))
                    .with_help(
                        "leave out --lanes, or stop all of the route's relays to change it",
                    ));
                }
                self.leases.set_lane_count(wanted).await?;
                continue;
            }
            self.lane_count = lanes.len();
            // `--once` answers for every event, so it needs every lane.
            let (share, free) =
                (self.share().await?, lanes.iter().filter(|l| l.holder.is_none()).count());
            if share > 0 && free >= if self.run.route.once { share } else { 1 } {
                self.leases.take(me, share).await?;
                self.held = self.leases.lanes().await?;
                self.held.retain(|lane| lane.holder.as_ref() == Some(me));
                if self.held.len() >= if self.run.route.once { share } else { 1 } {
                    return Ok(());
                }
            }
            if let Some(leader) = leader {
                let obstacle = Error::failed(format!("relay {leader} is running this route"));
                self.run.stand_by(obstacle, began.elapsed())?;
            }
            tokio::time::sleep(STANDBY_INTERVAL).await;
        }
    }

    /// The lanes, after releasing those of relays that have ended, and of `also`.
    async fn living_lanes(&self, also: Option<&String>) -> Result<Vec<Lane>> {
        let mut lanes = self.leases.lanes().await?;
        for lane in &mut lanes {
            if let Some(gone) =
                lane.holder.take_if(|relay| Some(&*relay) == also || identity::has_ended(relay))
            {
                self.leases.release(&gone).await?;
            }
        }
        Ok(lanes)
    }

    /// How many lanes are this relay's due. The shares of all relays add up to all the lanes.
    async fn share(&self) -> Result<usize> {
        if self.lane_count == 1 || self.run.route.once {
            return Ok(self.lane_count);
        }
        let mut relays = self.leases.attend(&self.run.relay_name).await?;
        relays.retain(|relay| !identity::has_ended(relay));
        let rank = relays.iter().position(|relay| *relay == self.run.relay_name).unwrap_or(0);
        let count = relays.len().max(1);
        Ok(self.lane_count / count + usize::from(rank < self.lane_count % count))
    }

    /// Renews the leases until one is lost. Cancels `regroup` when the lanes should be shared anew.
    ///
    /// This is also what notices that the server is going away while the sink is down. The WAL
    /// reader then reads nothing, and a fast shutdown waits for it to confirm everything. The server
    /// ends ordinary connections first, so a renewal fails, and the session disconnects.
    pub(super) async fn keep(&self, regroup: &CancellationToken) -> Error {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            match self.renew().await {
                Ok(true) => {}
                Ok(false) => regroup.cancel(),
                // While a writer holds SQLite's one lock, nobody can take the lease either.
                Err(error) if error.is_conflict() && self.dialect == Dialect::Sqlite => {}
                Err(error) => return error,
            }
        }
    }

    /// Returns whether the relay still has its due.
    async fn renew(&self) -> Result<bool> {
        self.confirm().await?;
        if self.lane_count == 1 {
            return Ok(true);
        }
        let (share, lanes) = (self.share().await?, self.living_lanes(None).await?);
        let can_take_more =
            self.held.len() < share && lanes.iter().any(|lane| lane.holder.is_none());
        Ok(lanes.len() == self.lane_count && self.held.len() <= share && !can_take_more)
    }

    /// Fails if another relay has taken any of the lanes.
    pub(super) async fn confirm(&self) -> Result<()> {
        let problem = self.run.monitor.status().problem;
        match self.leases.renew(&self.run.relay_name, &self.held, problem.as_ref()).await? {
            true => Ok(()),
            false => {
                Err(Error::outage("this relay was silent for too long, and another took its place"))
            }
        }
    }

    /// Leaves word of why the relay ends, for `status` to read.
    pub(super) async fn note_ending(&self, error: Option<&Error>) {
        let problem = error.cloned().or(self.run.monitor.status().problem);
        if problem.is_some() && !self.held.is_empty() {
            _ = self.leases.renew(&self.run.relay_name, &self.held, problem.as_ref()).await;
        }
    }

    /// If this fails, the leases run out by themselves.
    pub(super) async fn release(&self, for_good: bool) {
        if for_good && self.lane_count > 1 {
            _ = self.leases.leave(&self.run.relay_name).await;
        }
        _ = self.leases.release(&self.run.relay_name).await;
    }

    /// One relay of a route does its chores.
    pub(super) fn has_first_lane(&self) -> bool {
        self.held.iter().any(|lane| lane.number == 0)
    }

    /// Empty for a route with one lane.
    pub(super) fn describe(&self) -> String {
        if self.lane_count == 1 {
            String::new()
        } else {
            format!(" {} of {} lanes", self.held.len(), self.lane_count)
        }
    }

    /// The condition for a row being this relay's to send.
    pub(super) fn rows_sql(&self, outbox: &Outbox) -> String {
        let fence = self.leases.fence_sql(&self.run.relay_name, &self.held);
        if self.held.len() == self.lane_count {
            return fence;
        }
        let hash = self.hash_sql(outbox, outbox.layout.key.as_ref().unwrap_or(&outbox.layout.id));
        let numbers: Vec<_> = self.held.iter().map(|lane| lane.number.to_string()).collect();
        format!("{fence} AND coalesce({hash}, 0) % {} IN ({})", self.lane_count, numbers.join(", "))
    }

    /// Computed by the server, so that all relays agree.
    fn hash_sql(&self, outbox: &Outbox, column: &Column) -> String {
        let key = outbox.quote(column);
        match self.dialect {
            Dialect::Postgres => format!("hashtext({key}::text) & 2147483647"),
            Dialect::MySql => format!("crc32({key})"),
            // SQLite has no hash function. Keys mostly differ at their end.
            _ => format!("unicode(substr({key}, -1)) + 31 * unicode(substr('  ' || {key}, -2))"),
        }
    }
}
