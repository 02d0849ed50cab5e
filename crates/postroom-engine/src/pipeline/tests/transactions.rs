//! A simulated sink that commits a checkpoint with its records, and may not learn whether it has.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::world::{World, id};
use crate::Error;
use crate::pipeline::*;

pub(super) struct TransactionalSink {
    world: World,
    profile: SinkProfile,
    run: i64,
    earlier: Vec<SinkCheckpoint>,
}

impl TransactionalSink {
    pub(super) fn new(world: &World, profile: SinkProfile) -> Self {
        let state = &mut *world.state();
        let earlier = state.checkpoints.values().cloned().collect();
        Self { world: world.clone(), profile, run: state.draw(), earlier }
    }

    fn transact(&self, Shipment { records, commit, .. }: Shipment) -> Vec<Answer> {
        let state = &mut *self.world.state();
        let answer_all = |answer| vec![answer; records.len()];
        if records.iter().any(|record| state.poison.contains(&id(record))) {
            return answer_all(Answer::Rejected("poison".to_owned()));
        }
        if state.fails() {
            return answer_all(Answer::TryAgain(Error::outage("aborted")));
        }
        // As Kafka's does, it commits the records of the other topics.
        let refusals = Vec::from_iter(records.iter().map(|record| state.refusal(record)));
        let is_unknown = state.fails() && state.fails() && !records.is_empty();
        if !is_unknown || state.rng.bool() {
            let CheckpointCommit { mut checkpoint, fingerprints, replaces_earlier } =
                commit.unwrap();
            let taken = || (0..records.len()).filter(|index| refusals[*index].is_none());
            checkpoint.fingerprints.extend(taken().map(|index| fingerprints[index]));
            state.checkpoints.retain(|_, _| !replaces_earlier);
            state.checkpoints.insert(self.run, checkpoint);
            state.delivered.extend(taken().map(|index| (*records[index]).clone()));
        }
        if is_unknown {
            return answer_all(Answer::Fatal(Error::outage("unknown")));
        }
        refusals.into_iter().map(|refusal| refusal.unwrap_or(Answer::Durable)).collect()
    }
}

impl Sink for TransactionalSink {
    fn profile(&self) -> SinkProfile {
        self.profile
    }

    fn send(&mut self, shipment: Shipment) -> BoxFuture<'static, Vec<Answer>> {
        let (answers, world) = (self.transact(shipment), self.world.clone());
        async move { world.dawdle(30).map(|()| answers).await }.boxed()
    }

    fn earlier_checkpoints(&self) -> &[SinkCheckpoint] {
        &self.earlier
    }
}
