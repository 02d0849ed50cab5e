//! Taking up partitions. Much may have happened since the plan, so each assignment looks again at
//! the brokers and at the route's store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::runtime::Handle;

use super::Subscription;
use super::bookmarks::Bookmarks;
use super::continuity::{self, Cause, Keeping, Known};
use super::offsets::{Outsider, Partition, Resumptions};
use crate::base::threads::lock;
use crate::store::{Place, Position, PositionChange, Positions};
use crate::{Error, Result};

const STOP_INTERVAL: Duration = Duration::from_millis(100);
/// SQLite's one lock may be with a worker.
const TRIES_IF_BUSY: usize = 10;

/// Its methods block, and are for the reader's thread.
pub(super) struct Assigner {
    pub(super) subscription: Arc<Subscription>,
    /// The member's own connections are kept waiting by its fetches.
    pub(super) outsider: Outsider,
    pub(super) bookmarks: Option<Arc<Bookmarks>>,
    pub(super) keeping: Keeping,
    pub(super) route_id: String,
    /// Each is used once.
    pub(super) resumptions: Mutex<Resumptions>,
    pub(super) runtime: Handle,
}

impl Assigner {
    /// Each partition, with where to start in it. A gap is an outage, for the next plan to name.
    pub(super) fn take(
        &self,
        places: &[Place],
        stopping: &AtomicBool,
    ) -> Result<Vec<(Partition, Position)>> {
        let read = self.in_store(stopping, |bookmarks| async move { bookmarks.read().await })?;
        let positions = Arc::new(read.unwrap_or_default());
        let topics: BTreeSet<_> = places.iter().map(|(topic, _)| topic.as_str()).collect();
        let partitions = self.outsider.partitions_of(&Vec::from_iter(topics))?;
        let known = self.known(&positions, &partitions);
        known.added_partitions().inspect(|finding| finding.warn());

        let mut changes: Vec<_> = partitions.iter().filter_map(|p| known.missing(p)).collect();
        let (mut taken, mut starts) = (Vec::new(), BTreeMap::new());
        for place in places {
            let partition = partitions.iter().find(|partition| partition.place == *place);
            let partition = partition.ok_or_else(|| {
                Error::outage(format!("Kafka topic {:?} has lost partition {}", place.0, place.1))
            })?;
            let start = known.at(partition, self.start(&known, partition)?);
            if positions.get(place).is_some_and(|stored| stored.next_offset > start.next_offset) {
                changes.push(PositionChange::Set(place.clone(), start.clone()));
            }
            starts.insert(place.clone(), start.next_offset);
            taken.push((partition.clone(), start));
        }
        let what = Arc::new((positions, changes, starts));
        self.in_store(stopping, |bookmarks| {
            let what = what.clone();
            async move { bookmarks.take(&what.0, &what.1, &what.2).await }
        })?;
        Ok(taken)
    }

    fn known<'a>(&'a self, positions: &'a Positions, partitions: &'a [Partition]) -> Known<'a> {
        let (keeping, may_rewind) = (self.keeping, self.subscription.may_rewind());
        Known { positions, partitions, route_id: &self.route_id, keeping, may_rewind }
    }

    fn start(&self, known: &Known<'_>, partition: &Partition) -> Result<i64> {
        let resumption = lock(&self.resumptions).remove(&partition.place);
        // Another member may have gone on from there since the plan was made.
        let resumption = resumption.filter(|(found, _)| {
            (found.committed, &found.topic_id) == (partition.committed, &partition.topic_id)
        });
        // Only members can move the offsets of a group that has some.
        match (known.gap(partition).filter(|gap| gap.cause != Cause::MovedByOthers), resumption) {
            (None, _) => Ok(known.start(partition)),
            (Some(_), Some((_, start))) if start >= partition.low => Ok(start),
            (Some(gap), _) => Err(Error::outage(continuity::describe(&[gap]).unwrap_or_default())),
        }
    }

    /// `None` for a route with no store.
    fn in_store<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        stopping: &AtomicBool,
        work: impl Fn(Arc<Bookmarks>) -> Work,
    ) -> Result<Option<T>> {
        let Some(bookmarks) = &self.bookmarks else { return Ok(None) };
        let attempt = || {
            let ((reply, answer), work) = (mpsc::channel(), work(bookmarks.clone()));
            let task = self.runtime.spawn(async move { _ = reply.send(work.await) });
            loop {
                match answer.recv_timeout(STOP_INTERVAL) {
                    Ok(answer) => return answer,
                    Err(RecvTimeoutError::Timeout) if !stopping.load(SeqCst) => {}
                    Err(_) => {
                        task.abort();
                        return Err(Error::outage("the route is stopping"));
                    }
                }
            }
        };
        let is_busy = |answer: &Result<T>| answer.as_ref().is_err_and(Error::is_conflict);
        let answer = (0..TRIES_IF_BUSY).map(|_| attempt()).find(|answer| !is_busy(answer));
        answer.unwrap_or_else(attempt).map(Some)
    }
}
