//! Letting a barrier through alone: after all earlier records of its topic, and before all later ones.
//!
//! It enters the queues once they hold nothing of its topic, and those behind it once it has left them.
//! Earlier records may have left for the store. The barrier then joins its topic's chain, which diverts
//! the later ones too, and leaves that only when no key of the topic has a chain any more.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use postroom_model::Order;
use tokio::time::Instant;

use super::Window;
use crate::pipeline::queues::TakenFrom;
use crate::pipeline::{Chain, Entry, ParkedId, Rest, Stored, StreamId};

/// By topic.
pub(super) type Barriers = HashMap<Arc<str>, Line>;

/// A topic's records that are kept out of the queues.
#[derive(Default)]
pub(super) struct Line {
    waiting: VecDeque<(TakenFrom, Entry, Instant)>,
    /// When the barrier was admitted that is in the queues, if one is.
    passing: Option<Instant>,
}

impl Window<'_> {
    /// For a record from the source.
    pub(super) fn line_up(&mut self, taken_from: TakenFrom, entry: Entry, now: Instant) {
        let topic = &entry.record.topic;
        let is_free = self.barriers.is_empty() || !self.barriers.contains_key(topic);
        if is_free && entry.record.order != Order::Barrier {
            return self.enqueue(taken_from, entry, now);
        }
        self.queues.watch(topic);
        self.barriers.entry(topic.clone()).or_default().waiting.push_back((taken_from, entry, now));
    }

    pub(super) fn advance_barriers(&mut self) {
        for (topic, mut line) in std::mem::take(&mut self.barriers) {
            let mut is_clear = !self.queues.has_watched(&topic);
            if is_clear {
                line.passing = None;
            }
            while line.passing.is_none()
                && let Some((taken_from, entry, admitted)) = line
                    .waiting
                    .pop_front_if(|(_, entry, _)| is_clear || entry.record.order != Order::Barrier)
            {
                let is_barrier = entry.record.order == Order::Barrier;
                self.enqueue(taken_from, entry, admitted);
                is_clear = !self.queues.has_watched(&topic);
                line.passing = Some(admitted).filter(|_| is_barrier && !is_clear);
            }
            let chain = Chain::Topic(topic.clone());
            if let Some(admitted) = line.passing
                && !self.holds.has(&chain)
                && self.holds.has_key_of(&topic)
            {
                self.holds.announce(&chain, true, admitted);
            }
            if line.passing.is_some() || !line.waiting.is_empty() {
                self.barriers.insert(topic, line);
            } else {
                self.queues.unwatch(&topic);
            }
        }
    }

    /// Cuts a chunk of a topic's chain so that a barrier is alone in it. Returns that barrier's place
    /// if it has to stay, for the chains of the topic's keys.
    pub(super) fn cut_at_barrier(
        &self,
        records: &mut Vec<Stored>,
        rest: &mut Rest,
    ) -> Option<ParkedId> {
        let index = records.iter().position(|it| it.record.order == Order::Barrier)?;
        let Stored { place, ref record, .. } = records[index];
        let stays = index == 0 && self.holds.has_key_of(&record.topic);
        let kept = if stays { 0 } else { index.max(1) };
        if kept < records.len() {
            records.truncate(kept);
            *rest = Rest::More;
        }
        stays.then_some(place)
    }

    pub(super) fn revoke_lines(&mut self, stream: StreamId) {
        for Line { waiting, .. } in self.barriers.values_mut() {
            waiting.retain(|(from, ..)| !matches!(from, TakenFrom::Source(it, _) if *it == stream));
        }
    }
}
