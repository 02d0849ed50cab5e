//! A simulated source, sink and parked store, which fail by a seeded script and check the pipeline's
//! side of each contract as they go.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use postroom_model::Record;

use crate::pipeline::*;
use crate::{Error, Result};

pub(super) const WINDOW_BYTES: usize = 16_000;
pub(super) const MAX_BATCH_RECORDS: usize = 6;

/// One ordered log, which a new stream takes up after each revocation.
#[derive(Default)]
pub(super) struct Log {
    pub(super) records: Vec<Record>,
    read: usize,
    settled: usize,
    /// How far earlier streams have read.
    furthest_before: usize,
    stream: StreamId,
}

pub(super) struct State {
    pub(super) rng: fastrand::Rng,
    pub(super) logs: Vec<Log>,
    /// How likely each step is to fail, in percent.
    pub(super) fault_rate: u8,
    pub(super) revokes: bool,
    pub(super) poison: HashSet<String>,
    pub(super) delivered: Vec<Record>,
    pub(super) store: BTreeMap<ParkedId, (Record, Option<String>)>,
    pub(super) most_unsettled: usize,
    pub(super) most_shipments: usize,
    /// Of each run with a transactional sink.
    pub(super) checkpoints: BTreeMap<i64, SinkCheckpoint>,
    numbers_drawn: i64,
}

#[derive(Clone)]
pub(super) struct World(Arc<Mutex<State>>);

pub(super) fn id(record: &Record) -> String {
    String::from_utf8_lossy(record.value.as_deref().unwrap()).into_owned()
}

impl State {
    pub(super) fn fails(&mut self) -> bool {
        self.rng.u8(..100) < self.fault_rate
    }

    pub(super) fn draw(&mut self) -> i64 {
        self.numbers_drawn += 1;
        self.numbers_drawn
    }

    fn reassign(&mut self, log: usize) {
        let stream = StreamId(self.draw().cast_unsigned());
        let log = &mut self.logs[log];
        log.furthest_before = log.furthest_before.max(log.read);
        (log.read, log.stream) = (log.settled, stream);
    }

    fn is_safe(&self, record: &Record) -> bool {
        self.delivered.contains(record) || self.store.values().any(|(parked, _)| parked == record)
    }
}

impl World {
    pub(super) fn new(rng: fastrand::Rng, logs: Vec<Vec<Record>>) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng,
            logs: logs.into_iter().map(|records| Log { records, ..Log::default() }).collect(),
            fault_rate: 0,
            revokes: true,
            poison: HashSet::new(),
            delivered: Vec::new(),
            store: BTreeMap::new(),
            most_unsettled: 0,
            most_shipments: 0,
            checkpoints: BTreeMap::new(),
            numbers_drawn: 0,
        })))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// As after a crash: everything unsettled is to be read again.
    pub(super) fn restart(&self) {
        let mut state = self.state();
        (0..state.logs.len()).for_each(|log| state.reassign(log));
    }

    pub(super) async fn dawdle(&self, longest_ms: u64) {
        let delay = Duration::from_millis(self.state().rng.u64(..=longest_ms));
        tokio::time::sleep(delay).await;
    }

    /// A database call, whose answer may be lost after it took effect.
    async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.dawdle(8).await;
        let result = effect(&mut self.state());
        self.dawdle(8).await;
        let mut state = self.state();
        if state.fails() && state.fails() { Err(Error::outage("scripted")) } else { Ok(result) }
    }
}

#[async_trait]
impl Source for World {
    async fn read(&self) -> Result<Option<Batch>> {
        self.call(|state| {
            let unread = (0..state.logs.len())
                .filter(|i| state.logs[*i].read < state.logs[*i].records.len());
            let index = state.rng.choice(unread.collect::<Vec<_>>())?;
            let log = &mut state.logs[index];
            let start = log.read;
            log.read = (start + state.rng.usize(..=MAX_BATCH_RECORDS)).min(log.records.len());
            let entry = |record: &Record| Entry::new(record.clone(), None);
            let batch = Batch {
                stream: log.stream,
                entries: log.records[start..log.read].iter().map(entry).collect(),
                checkpoint: Checkpoint(serde_json::to_vec(&(start, log.read)).unwrap().into()),
            };
            let unsettled = state.logs.iter().map(|log| log.read - log.settled).sum();
            state.most_unsettled = state.most_unsettled.max(unsettled);
            Some(batch)
        })
        .await
    }

    async fn settle(&self, checkpoints: Vec<(StreamId, Checkpoint)>) -> Result<()> {
        self.call(|state| {
            for (stream, checkpoint) in checkpoints {
                let Some(log) = state.logs.iter().position(|log| log.stream == stream) else {
                    continue;
                };
                let (start, end): (usize, usize) = serde_json::from_slice(&checkpoint.0).unwrap();
                assert_eq!(start, state.logs[log].settled, "settled out of order");
                assert!(state.logs[log].records[start..end].iter().all(|r| state.is_safe(r)));
                state.logs[log].settled = end;
            }
        })
        .await
    }

    fn progress(&self) -> Progress {
        let has_caught_up = self.state().logs.iter().all(|log| log.settled >= log.furthest_before);
        Progress { has_caught_up, ..Progress::default() }
    }

    async fn revoked(&self) -> StreamId {
        loop {
            self.dawdle(200).await;
            let state = &mut *self.state();
            if state.revokes && state.fails() {
                let log = state.rng.usize(..state.logs.len());
                let stream = state.logs[log].stream;
                state.reassign(log);
                return stream;
            }
        }
    }
}

#[async_trait]
impl ParkedStore for World {
    async fn blocked_keys(&self) -> Result<Vec<OrderKey>> {
        self.call(|state| state.store.values().filter_map(|(r, _)| OrderKey::of(r)).collect()).await
    }

    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        self.call(|state| state.store.values().map(|(r, _)| Fingerprint::of(r)).collect()).await
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        self.call(|state| {
            for Parking { record, reason, place, .. } in records {
                assert!(reason.is_none() || id(&record).ends_with('!'), "blamed a neighbour");
                if place.is_some() || state.store.values().all(|(parked, _)| *parked != *record) {
                    let place = place.unwrap_or_else(|| ParkedId(state.draw()));
                    state.store.insert(place, (Record::clone(&record), reason));
                }
            }
        })
        .await
    }

    async fn free_records(&self) -> Result<Vec<(ParkedId, Record)>> {
        self.call(|state| {
            let mut held = HashSet::new();
            let free = state.store.iter().filter(|(_, (record, reason))| {
                let key = OrderKey::of(record);
                held.extend(key.clone().filter(|_| reason.is_some()));
                reason.is_none() && key.is_none_or(|key| !held.contains(&key))
            });
            free.take(3).map(|(place, (record, _))| (*place, record.clone())).collect()
        })
        .await
    }

    async fn remove(
        &self,
        delivered: Vec<ParkedId>,
        mut keys: Vec<OrderKey>,
    ) -> Result<Vec<OrderKey>> {
        self.call(|state| {
            for place in delivered {
                assert!(state.delivered.contains(&state.store.remove(&place).unwrap().0));
            }
            keys.retain(|key| {
                state.store.values().any(|(r, _)| OrderKey::of(r).as_ref() == Some(key))
            });
            keys
        })
        .await
    }
}

/// Answers late and out of order, and fails a poison record's whole shipment.
pub(super) struct ScriptedSink {
    world: World,
    profile: SinkProfile,
    failed_in_round: HashMap<OrderKey, u64>,
    shipments: Arc<()>,
}

impl ScriptedSink {
    pub(super) fn new(world: &World, profile: SinkProfile) -> Self {
        Self {
            world: world.clone(),
            profile,
            failed_in_round: HashMap::new(),
            shipments: Arc::new(()),
        }
    }

    fn attempt(state: &mut State, record: &Record, has_poison: bool) -> Answer {
        if has_poison {
            return Answer::Rejected("poison".to_owned());
        }
        let failed = state.fails();
        // A failure may be only the loss of an acknowledgement.
        if !failed || state.rng.bool() {
            state.delivered.push(record.clone());
        }
        if failed { Answer::TryAgain(Error::outage("scripted")) } else { Answer::Durable }
    }
}

impl Sink for ScriptedSink {
    fn profile(&self) -> SinkProfile {
        self.profile
    }

    fn send(
        &mut self,
        Shipment { round, records, .. }: Shipment,
    ) -> BoxFuture<'static, Vec<Answer>> {
        let (world, shipment) = (self.world.clone(), self.shipments.clone());
        let state = &mut *self.world.state();
        state.most_shipments = state.most_shipments.max(Arc::strong_count(&shipment) - 1);
        assert!((1..=self.profile.max_records_per_shipment).contains(&records.len()));
        let has_poison = records.iter().any(|record| state.poison.contains(&id(record)));

        if self.profile.ordering == Ordering::OnePerKey {
            let late = async move {
                world.dawdle(30).await;
                let state = &mut *world.state();
                let backwards = records.iter().rev().map(|r| Self::attempt(state, r, has_poison));
                let mut answers: Vec<_> = backwards.collect();
                answers.reverse();
                // An answer that goes missing must not count as success.
                if state.fails() {
                    answers.pop();
                }
                drop(shipment);
                answers
            };
            return late.boxed();
        }
        let mut attempt_in_order = |record: &Arc<Record>| {
            let key = OrderKey::of(record);
            if key.as_ref().is_some_and(|key| self.failed_in_round.get(key) == Some(&round)) {
                return Answer::NotAttempted;
            }
            let answer = Self::attempt(state, record, has_poison);
            self.failed_in_round
                .extend(key.filter(|_| answer != Answer::Durable).map(|key| (key, round)));
            answer
        };
        let answers = records.iter().map(&mut attempt_in_order).collect();
        async move {
            world.dawdle(30).await;
            drop(shipment);
            answers
        }
        .boxed()
    }
}
