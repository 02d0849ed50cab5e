//! The simulated parked store.

use std::collections::HashSet;

use async_trait::async_trait;
use postroom_model::{Order, Record};

use super::world::{State, World, id};
use crate::Result;
use crate::pipeline::*;

/// Keeps chunks small, so that chains take several.
const MAX_FETCHED: usize = 5;

pub(super) struct StoredRow {
    pub(super) record: Record,
    pub(super) reason: Option<String>,
    chain: Chain,
    is_deferred: bool,
}

impl State {
    fn chain<'s>(
        &'s self,
        chain: &'s Chain,
    ) -> impl Iterator<Item = (&'s ParkedId, &'s StoredRow)> {
        let is_in = move |row: &StoredRow| {
            row.chain == *chain && (*chain != Chain::Loose || row.reason.is_none())
        };
        self.store.iter().filter(move |(_, row)| is_in(row))
    }

    fn fetch(&self, Wanted { chain, after, limit }: &Wanted) -> Fetched {
        let (mut fetched, is_topic) = (Fetched::default(), matches!(chain, Chain::Topic(_)));
        for (place, row) in self.chain(chain).filter(|(place, _)| Some(**place) > *after) {
            if row.reason.is_some() && (!is_topic || row.record.order == Order::Barrier) {
                return Fetched { rest: Rest::Parked, ..fetched };
            }
            if fetched.records.len() == MAX_FETCHED.min(*limit) {
                return Fetched { rest: Rest::More, ..fetched };
            }
            fetched.is_deferred |= is_topic || fetched.records.is_empty() && row.is_deferred;
            let has_chain = |key: &OrderKey| self.chain(&Chain::Key(key.clone())).next().is_some();
            fetched
                .blocked_keys
                .extend(OrderKey::of(&row.record).filter(|key| is_topic && has_chain(key)));
            fetched.records.push(Stored {
                place: *place,
                record: row.record.clone(),
                reason: row.reason.clone(),
            });
        }
        fetched
    }
}

#[async_trait]
impl ParkedStore for World {
    async fn survey(&self) -> Result<Survey> {
        self.call(|state| {
            let chains = state.store.values().map(|row| &row.chain);
            let mut seen = HashSet::new();
            let head = |chain: &Chain| {
                let (place, row) = state.chain(chain).next()?;
                let is_topic = matches!(chain, Chain::Topic(_));
                let moves_on = is_topic && row.record.order != Order::Barrier;
                let (is_deferred, is_free) =
                    (is_topic || row.is_deferred, moves_on || row.reason.is_none());
                Some(Head { chain: chain.clone(), place: *place, is_deferred, is_free })
            };
            let heads = chains.filter(|chain| seen.insert(*chain)).filter_map(head).collect();
            Survey { heads, requests: state.requests.clone() }
        })
        .await
    }

    async fn latest_fingerprints(&self) -> Result<Vec<Fingerprint>> {
        self.call(|state| state.store.values().map(|row| Fingerprint::of(&row.record)).collect())
            .await
    }

    async fn park(&self, records: Vec<Parking>) -> Result<()> {
        self.call(|state| {
            for Parking { record, cause, chain, place, .. } in records {
                let is_rejected = matches!(cause, Cause::Rejected(_));
                let may_be_rejected =
                    id(&record).ends_with('!') || state.ever_requested.contains(&id(&record));
                assert!(!is_rejected || may_be_rejected, "blamed a neighbour");
                if matches!(cause, Cause::Requested(_)) {
                    state.requests.remove(&id(&record));
                }
                if place.is_some() || state.store.values().all(|row| row.record != *record) {
                    let place = place.unwrap_or_else(|| ParkedId(state.draw()));
                    let before = state.store.remove(&place).and_then(|row| row.reason);
                    let reason = cause.reason().map(str::to_owned).or(before);
                    let (record, is_deferred) =
                        (Record::clone(&record), matches!(cause, Cause::Deferred(_)));
                    state.store.insert(place, StoredRow { record, reason, chain, is_deferred });
                    state.records_stored += 1;
                }
            }
        })
        .await
    }

    async fn fetch(&self, wanted: Vec<Wanted>) -> Result<Vec<Fetched>> {
        self.call(|state| wanted.iter().map(|wanted| state.fetch(wanted)).collect()).await
    }

    async fn note_attempts(&self, attempts: Vec<Attempted>) -> Result<Vec<bool>> {
        self.call(|state| {
            for Attempted { delivered, failed, .. } in &attempts {
                for place in delivered {
                    assert!(state.delivered.contains(&state.store.remove(place).unwrap().record));
                }
                for (place, _) in failed {
                    state.store.get_mut(place).unwrap().is_deferred = true;
                }
            }
            attempts.iter().map(|attempt| state.chain(&attempt.chain).next().is_some()).collect()
        })
        .await
    }
}
