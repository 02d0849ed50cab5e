//! The store's chains as the pipeline knows them: when each is tried next, and with how many records.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::evidence::Failure;
use super::queues::Gate;
use super::{Blame, Chain, Head, ParkedId, Rest, Wanted};

const MAX_CHUNK_RECORDS: usize = 2000;
/// A chunk grows while it is sent in less than this, and shrinks if it takes four times as long.
const CHUNK_TIME: Duration = Duration::from_millis(250);
const SHORTEST_REST: Duration = Duration::from_millis(100);
const LONGEST_REST_IN_OUTAGE: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(10);
/// With many chains the rests grow, so that together they fail no more often than this.
const TIME_PER_FAILURE: Duration = Duration::from_millis(20);
/// A chain that has got no record after this long never will: its key's last one was delivered after all.
const ANNOUNCEMENT_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Records are diverted to it, and none may have been stored yet.
    Announced(Instant),
    /// It waits for a person, for another relay, or behind a barrier for other chains.
    Blocked,
    Scheduled((Instant, u64)),
    Releasing,
    /// A topic's chain seems to have ended, which only a survey can confirm.
    Emptied,
}

struct Hold {
    state: State,
    is_deferred: bool,
    chunk_records: usize,
    failure: Option<Box<Failure>>,
    /// The record that failed. Once another is the head, there is no reason to rest.
    failed_at: Option<ParkedId>,
    /// How far the loose records have been gone through.
    after: Option<ParkedId>,
    barred_at: Option<ParkedId>,
}

/// How the sending of one chunk went.
pub(super) struct ChunkResult {
    pub(super) chain: Chain,
    pub(super) rest: Rest,
    pub(super) took: Duration,
    pub(super) delivered: usize,
    pub(super) last: Option<ParkedId>,
    pub(super) failure: Option<(ParkedId, Box<Failure>)>,
    /// Whether its first record is still with the sink, from before it was deferred.
    pub(super) is_awaited: bool,
    /// Its first record, if that is a barrier which waits for other chains.
    pub(super) barred_at: Option<ParkedId>,
}

#[derive(Default)]
pub(super) struct Holds {
    holds: HashMap<Chain, Hold>,
    schedule: BTreeMap<(Instant, u64), Chain>,
    next_number: u64,
    changed_gates: Vec<(Chain, Option<Gate>)>,
}

impl Holds {
    pub(super) fn len(&self) -> usize {
        self.holds.len()
    }

    pub(super) fn has(&self, chain: &Chain) -> bool {
        self.holds.contains_key(chain)
    }

    pub(super) fn has_key_of(&self, topic: &str) -> bool {
        self.holds.keys().any(|chain| matches!(chain, Chain::Key(key) if *key.topic == *topic))
    }

    pub(super) fn is_deferred(&self, chain: &Chain) -> bool {
        self.holds.get(chain).is_some_and(|hold| hold.is_deferred)
    }

    pub(super) fn take_changed_gates(&mut self) -> Vec<(Chain, Option<Gate>)> {
        std::mem::take(&mut self.changed_gates)
    }

    pub(super) fn set_gate(&mut self, chain: &Chain, gate: Gate) {
        self.changed_gates.push((chain.clone(), Some(gate)));
    }

    /// Diverts records to a chain from now on. Returns whether it is new.
    pub(super) fn announce(&mut self, chain: &Chain, is_deferred: bool, now: Instant) -> bool {
        if self.holds.contains_key(chain) {
            return false;
        }
        let (state, chunk_records) =
            (State::Announced(now), if is_deferred { 1 } else { MAX_CHUNK_RECORDS / 4 });
        let hold = Hold {
            state,
            is_deferred,
            chunk_records,
            failure: None,
            failed_at: None,
            after: None,
            barred_at: None,
        };
        self.holds.insert(chain.clone(), hold);
        self.set_gate(chain, Gate::Divert);
        true
    }

    /// Passes a record's failures on to the chain that it is to head. Returns false if it will not.
    pub(super) fn inherit(&mut self, chain: &Chain, failure: &Failure) -> bool {
        let hold = self.holds.get_mut(chain).filter(|hold| hold.failure.is_none());
        hold.map(|hold| hold.failure = Some(Box::new(failure.clone()))).is_some()
    }

    /// A record has joined the chain.
    pub(super) fn note_stored(&mut self, chain: &Chain, is_parked: bool, now: Instant) {
        let rest = self.rest_of(chain);
        let Some(hold) = self.holds.get_mut(chain) else { return };
        let is_blocked = is_parked && matches!(chain, Chain::Key(_));
        hold.is_deferred &= !is_blocked;
        match hold.state {
            State::Announced(_) if is_blocked => hold.state = State::Blocked,
            State::Announced(_) | State::Emptied => self.schedule(chain, now + rest),
            State::Blocked | State::Scheduled(_) | State::Releasing => {}
        }
    }

    /// Takes the store's word for everything but what is under way.
    pub(super) fn note_survey(&mut self, heads: Vec<Head>, now: Instant) {
        let present: HashSet<_> = heads.iter().map(|head| &head.chain).collect();
        let has_ended = |(chain, hold): &(&Chain, &Hold)| match hold.state {
            _ if present.contains(chain) => false,
            State::Announced(at) => now >= at + ANNOUNCEMENT_LIFETIME,
            state => state != State::Releasing,
        };
        for chain in Vec::from_iter(self.holds.iter().filter(has_ended).map(|(c, _)| c.clone())) {
            self.remove(&chain, now);
        }
        for Head { chain, place, is_deferred, is_free } in heads {
            self.announce(&chain, is_deferred, now);
            let Some(hold) = self.holds.get_mut(&chain) else { continue };
            if hold.state == State::Releasing {
                continue;
            }
            hold.is_deferred = is_deferred;
            let has_new_head = matches!(chain, Chain::Key(_))
                && hold.failed_at.take_if(|failed| *failed != place).is_some();
            if !is_free || has_new_head {
                hold.failure = None;
            }
            let is_barred = hold.state == State::Blocked && hold.barred_at == Some(place);
            match hold.state {
                _ if !is_free => self.set_state(&chain, State::Blocked),
                _ if is_barred => {}
                State::Scheduled(_) if !has_new_head => {}
                _ => {
                    self.set_gate(&chain, Gate::Divert);
                    self.schedule(&chain, now);
                }
            }
        }
    }

    /// Ends a chain's rest.
    pub(super) fn wake(&mut self, chain: &Chain, now: Instant) {
        let state = self.holds.get(chain).map(|hold| hold.state);
        if matches!(state, Some(State::Scheduled((due, _))) if due > now) {
            self.schedule(chain, now);
        }
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.schedule.keys().next().map(|(due, _)| *due)
    }

    pub(super) fn take_due(&mut self, most: usize, now: Instant) -> Vec<Wanted> {
        let mut wanted = Vec::new();
        while wanted.len() < most
            && let Some(first) = self.schedule.first_entry().filter(|first| first.key().0 <= now)
        {
            let chain = first.remove();
            let Some(hold) = self.holds.get_mut(&chain) else { continue };
            hold.state = State::Releasing;
            let limit =
                if chain == Chain::Loose { MAX_CHUNK_RECORDS / 4 } else { hold.chunk_records };
            wanted.push(Wanted { chain, after: hold.after, limit });
        }
        wanted
    }

    pub(super) fn failure_of(&self, chain: &Chain) -> Option<&Failure> {
        self.holds.get(chain)?.failure.as_deref()
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = (&Chain, &Failure)> {
        self.holds.iter().filter_map(|(chain, hold)| Some((chain, hold.failure.as_deref()?)))
    }

    /// Returns whether the chain is sent as fast as the store can hand it out.
    pub(super) fn note_chunk(&mut self, result: ChunkResult, has_head: bool, now: Instant) -> bool {
        let ChunkResult { chain, rest, took, delivered, last, failure, is_awaited, barred_at } =
            result;
        let Some(hold) = self.holds.get_mut(&chain) else { return false };
        let has_recovered = delivered > 0 && hold.failure.take().is_some();
        let has_failed = failure.is_some();
        hold.barred_at = barred_at;
        let is_sink_out = failure.as_ref().is_some_and(|(_, it)| it.blame == Blame::Sink);
        hold.failed_at = failure.as_ref().map(|(place, _)| *place);
        hold.failure = failure.map(|(_, failure)| failure).or(hold.failure.take());
        hold.after = last.filter(|_| chain == Chain::Loose && rest == Rest::More && !is_sink_out);
        let is_at_full_speed = hold.chunk_records == MAX_CHUNK_RECORDS && took < CHUNK_TIME;
        hold.chunk_records = match took {
            _ if has_failed && delivered == 0 => 1,
            _ if took > 4 * CHUNK_TIME => delivered / 2,
            _ if took < CHUNK_TIME && delivered > 0 => hold.chunk_records * 4,
            _ => hold.chunk_records,
        }
        .clamp(1, MAX_CHUNK_RECORDS);

        let goes_on = hold.after.is_some() || delivered > 0 && matches!(chain, Chain::Topic(_));
        let rests = is_awaited
            || !goes_on && hold.failure.is_some() && (has_failed || chain == Chain::Loose);
        match chain {
            Chain::Topic(_) if !has_head => hold.state = State::Emptied,
            _ if !has_head => self.remove(&chain, now),
            _ if barred_at.is_some() => hold.state = State::Blocked,
            _ if rest == Rest::Parked && last.is_none() => {
                (hold.state, hold.is_deferred, hold.failure) = (State::Blocked, false, None);
                self.set_gate(&chain, Gate::Divert);
            }
            _ => {
                let rest = if is_awaited { LONGEST_REST } else { self.rest_of(&chain) };
                self.set_gate(&chain, Gate::Divert);
                self.schedule(&chain, if rests { now + rest } else { now });
            }
        }
        if has_recovered {
            // What cured one may have cured all, and this finds out in a few doublings.
            let resting = self.schedule.range((now, u64::MAX)..).take(2);
            for chain in Vec::from_iter(resting.map(|(_, chain)| chain.clone())) {
                self.wake(&chain, now);
            }
        }
        is_at_full_speed && has_head && delivered > 0
    }

    /// Whether anything in the store is for this relay to send, now or later.
    pub(super) fn has_work(&self) -> bool {
        !self.schedule.is_empty()
    }

    /// Whether the front of each chain has been tried in this run, or can't be.
    pub(super) fn have_all_been_tried(&self) -> bool {
        self.holds.iter().all(|(chain, hold)| match chain {
            Chain::Key(_) => hold.state == State::Blocked || hold.failed_at.is_some(),
            Chain::Topic(_) | Chain::Loose => false,
        })
    }

    fn rest_of(&self, chain: &Chain) -> Duration {
        let Some(failure) = self.failure_of(chain) else { return Duration::ZERO };
        let longest =
            if failure.blame == Blame::Sink { LONGEST_REST_IN_OUTAGE } else { LONGEST_REST };
        let shared = TIME_PER_FAILURE.saturating_mul(self.schedule.len() as u32);
        failure.delay(longest.max(shared)).max(SHORTEST_REST)
    }

    fn schedule(&mut self, chain: &Chain, due: Instant) {
        self.next_number += 1;
        self.set_state(chain, State::Scheduled((due, self.next_number)));
        self.schedule.insert((due, self.next_number), chain.clone());
    }

    fn set_state(&mut self, chain: &Chain, state: State) {
        let before =
            self.holds.get_mut(chain).map(|hold| std::mem::replace(&mut hold.state, state));
        if let Some(State::Scheduled(slot)) = before {
            self.schedule.remove(&slot);
        }
    }

    fn remove(&mut self, chain: &Chain, now: Instant) {
        self.set_state(chain, State::Blocked);
        self.holds.remove(chain);
        self.changed_gates.push((chain.clone(), None));
        // A barrier may have been waiting for it.
        if let Chain::Key(key) = chain {
            let topic = Chain::Topic(key.topic.clone());
            let is_barred = |hold: &Hold| hold.state == State::Blocked && hold.barred_at.is_some();
            if self.holds.get(&topic).is_some_and(is_barred) {
                self.schedule(&topic, now);
            }
        }
    }
}
