//! What the simulated source, sink and parked store share, and the source itself. They fail by a
//! seeded script, and check the pipeline's side of each contract as they go.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use postroom_model::Record;

use super::store::StoredRow;
use crate::pipeline::*;
use crate::{Error, Result};

pub(super) const WINDOW_BYTES: usize = 16_000;
pub(super) const MAX_BATCH_RECORDS: usize = 6;

/// One ordered log, which a new stream takes up after each revocation.
#[derive(Default)]
pub(super) struct Log {
    pub(super) records: Vec<Record>,
    read: usize,
    pub(super) settled: usize,
    /// How far earlier streams have read.
    furthest_before: usize,
    stream: StreamId,
}

#[derive(Debug, Clone)]
pub(super) enum Patient {
    Key(String),
    Topic(String),
    All,
}

impl Patient {
    pub(super) fn has(&self, record: &Record) -> bool {
        match self {
            Self::Key(key) => record.key.as_deref() == Some(key.as_bytes()),
            Self::Topic(topic) => *record.topic == **topic,
            Self::All => true,
        }
    }
}

/// What the sink does with each of a patient's records, until it is cured.
#[derive(Debug, Clone, Copy)]
pub(super) enum Ailment {
    Fails(Blame),
    Declines,
    Takes(Duration),
}

pub(super) struct State {
    pub(super) rng: fastrand::Rng,
    pub(super) logs: Vec<Log>,
    /// How likely each step is to fail, in percent.
    pub(super) fault_rate: u8,
    pub(super) revokes: bool,
    pub(super) poison: HashSet<String>,
    pub(super) delivered: Vec<Record>,
    pub(super) ailments: Vec<(Patient, Ailment)>,
    pub(super) store: BTreeMap<ParkedId, StoredRow>,
    pub(super) records_stored: usize,
    pub(super) requests: HashSet<String>,
    pub(super) ever_requested: HashSet<String>,
    pub(super) window_bytes: usize,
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

    fn ailments_of(&self, record: &Record) -> impl Iterator<Item = Ailment> {
        self.ailments.iter().filter(|(patient, _)| patient.has(record)).map(|(_, ailment)| *ailment)
    }

    pub(super) fn refusal(&self, record: &Record) -> Option<Answer> {
        self.ailments_of(record).find_map(|ailment| match ailment {
            Ailment::Fails(blame) => Some(Answer::Failed(blame, Error::outage("ailing"))),
            Ailment::Declines => {
                Some(Answer::Declined { reason: "declined".to_owned(), is_vague: true })
            }
            Ailment::Takes(_) => None,
        })
    }

    pub(super) fn slowness(&self, record: &Record) -> Option<Duration> {
        self.ailments_of(record)
            .find_map(|it| if let Ailment::Takes(time) = it { Some(time) } else { None })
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
        self.delivered.contains(record) || self.store.values().any(|row| row.record == *record)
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
            ailments: Vec::new(),
            store: BTreeMap::new(),
            records_stored: 0,
            requests: HashSet::new(),
            ever_requested: HashSet::new(),
            window_bytes: WINDOW_BYTES,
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
    pub(super) async fn call<T>(&self, effect: impl FnOnce(&mut State) -> T) -> Result<T> {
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
