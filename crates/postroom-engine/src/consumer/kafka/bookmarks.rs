//! A running member's positions in its route's store.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::base::retry::{Backoff, Trouble};
use crate::base::threads::lock;
use crate::store::{Place, PositionChange, Positions, StateTables, Writer, Writers};
use crate::{Error, Result};

const FIRST_RETRY: Duration = Duration::from_millis(20);
const LONGEST_RETRY: Duration = Duration::from_secs(1);
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Bookmarks {
    tables: StateTables,
    key: String,
    /// Set if the store is in the inbox's database.
    writers: Option<Arc<Writers>>,
    /// What the store is known to have reached, in each partition that is this member's.
    reached: Mutex<BTreeMap<Place, i64>>,
    /// What a store elsewhere doesn't have yet.
    unsaved: Mutex<Positions>,
}

impl Bookmarks {
    pub(super) fn new(tables: StateTables, key: String, writers: Option<Arc<Writers>>) -> Self {
        Self { tables, key, writers, reached: Mutex::default(), unsaved: Mutex::default() }
    }

    pub(super) async fn read(&self) -> Result<Positions> {
        self.tables.positions(&self.key).await
    }

    /// Notes new partitions, whose effects before `starts` are from now on taken for granted.
    /// `stored` is what [`Self::read`] gave.
    pub(super) async fn take(
        &self,
        stored: &Positions,
        changes: &[PositionChange],
        starts: &BTreeMap<Place, i64>,
    ) -> Result<()> {
        let Some(writers) = &self.writers else {
            return self.tables.change_positions(&self.key, changes).await;
        };
        let relied_on = |(place, start): (&Place, &i64)| {
            Some((place.clone(), stored.get(place)?.next_offset.min(*start)))
        };
        let relied_on = starts.iter().filter_map(relied_on).collect();
        let condition = self.tables.has_reached_sql(&self.key, &relied_on);
        let script = self.tables.positions_sql(&self.key, changes);
        writers.write(Some(Writer::Assignment), &script, &|| condition.clone()).await?;
        lock(&self.reached).extend(relied_on);
        Ok(())
    }

    pub(super) fn give_up(&self, place: &Place) {
        lock(&self.reached).remove(place);
    }

    /// Beside the effects, they are stored by the time this returns. An outage is waited out.
    pub(super) async fn advance(&self, positions: Positions) -> Result<()> {
        let Some(writers) = self.writers.as_ref().filter(|_| !positions.is_empty()) else {
            lock(&self.unsaved).extend(positions);
            return Ok(());
        };
        let script = self.tables.positions_sql(&self.key, &advances(&positions));
        let condition = || {
            let mut reached = lock(&self.reached).clone();
            reached.retain(|place, _| positions.contains_key(place));
            self.tables.has_reached_sql(&self.key, &reached)
        };
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        let mut trouble = Trouble::new("route's state");
        while let Err(error) = writers.write(None, &script, &condition).await {
            writers.require_sound()?;
            if !error.is_outage() {
                return Err(error);
            }
            if !error.is_conflict() {
                trouble.report(&error.context("cannot save the route's position"));
            }
            sleep(backoff.next_delay()).await;
        }
        trouble.clear();
        let mut reached = lock(&self.reached);
        for (place, position) in &positions {
            reached.get_mut(place).into_iter().for_each(|at| *at = position.next_offset);
        }
        Ok(())
    }

    /// Reading never depends on positions that are kept elsewhere, so they outwait an outage.
    pub(super) async fn flush(&self) -> Result<()> {
        let unsaved = lock(&self.unsaved).clone();
        match self.tables.change_positions(&self.key, &advances(&unsaved)).await {
            Ok(()) => lock(&self.unsaved).retain(|place, at| unsaved.get(place) != Some(at)),
            Err(error) if error.is_outage() => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Returns when the database has gone back, which no write would notice while nothing arrives.
    pub(super) async fn watch(&self) -> Error {
        let condition = || self.tables.has_reached_sql(&self.key, &lock(&self.reached));
        let mut shown_at = Instant::now();
        loop {
            sleep(WATCH_INTERVAL).await;
            let Some(writers) = &self.writers else {
                match self.tables.db().require_same_file() {
                    Ok(()) => continue,
                    Err(error) => return error,
                }
            };
            // An outage is no news here, and the watchdog reports any other failure of the store.
            _ = writers.verify(&condition).await;
            if let Err(error) = writers.require_sound() {
                return error;
            }
            if shown_at.elapsed() >= Writers::HEARTBEAT && writers.show_life().await.is_ok() {
                shown_at = Instant::now();
            }
        }
    }

    pub(super) async fn close(&self) -> Result<()> {
        match &self.writers {
            Some(writers) => writers.close().await,
            None => self.flush().await,
        }
    }
}

fn advances(positions: &Positions) -> Vec<PositionChange> {
    positions.iter().map(|(place, at)| PositionChange::Advance(place.clone(), at.clone())).collect()
}
