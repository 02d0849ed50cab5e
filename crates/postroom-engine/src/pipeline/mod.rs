//! The one path from any source to any sink.
//!
//! # Why nothing is lost
//!
//! A source forgets a batch only when it is settled. A batch is settled only when each of its
//! records is durable or stored, and every earlier batch of its stream is settled too. Whatever
//! else happens, be it an error, a lost answer or a crash, the source hands the batch out again. A
//! stored record is removed only once it is durable, or a person has dropped it or deleted its row.
//!
//! # Why keys stay in order
//!
//! The records of a key wait in one queue and leave it from the front. After a failure nothing more
//! of that key is sent until every outstanding answer is in, and then sending resumes at the first
//! record that isn't durable. Either the sink has only one record of the key at a time, or it
//! promises that nothing passes a failure ([`Ordering`]). So what has reached the sink is always a
//! gap-free prefix of the key's records. That makes a second relay, or a stream that was revoked
//! with records under way, harmless: two prefixes of one sequence, however they interleave, give
//! first deliveries in order.
//!
//! The store keeps that order. A record's way leads from the source through its topic's [`Chain`] and
//! then its key's to the sink, and it skips a chain only while that is empty. Records enter and leave
//! a chain in order, so those of a key that are further along are always the older ones. A chain's gate
//! closes before its first record is stored. It opens only on the store's word that the chain is empty,
//! and a topic's only together with word of every key's, since its records may have moved there.
//!
//! A keyless table's records share one key. A barrier, such as a truncate, keeps its place among all
//! the records of its topic (`window/barriers.rs`).
//!
//! # Why one key's trouble is its own
//!
//! A key that fails backs off by itself, and has at most half of the sink when it is tried again. All
//! that it can still take from others is room in the window, and their settlement. So once it holds
//! those up it is deferred (`window/deferring.rs`): its records go to the store, which counts as
//! finished, and so do its later ones as they come. They return a chunk at a time, outside the window.
//! Memory holds one entry for each chain, and a failing topic is one chain whatever its keys. No step
//! costs more for a long chain than for a short one.
//!
//! Retrying a whole batch, or stopping every key for one key's failure, would be simpler, but one
//! bad record would then hold up or repeat all its neighbours. Leaving a stuck key in its source would
//! spare the copy, but a log can't be read that way.

mod channel;
#[cfg_attr(not(feature = "kafka"), allow(dead_code, reason = "only Kafka commits checkpoints"))]
mod deduplication;
mod discard;
mod driver;
mod evidence;
mod holds;
mod log_place;
mod parking;
mod queues;
#[cfg_attr(not(feature = "kafka"), allow(dead_code, reason = "each sink uses its own part"))]
mod sink;
mod source;
mod streams;
#[cfg(test)]
mod tests;
mod window;

pub(crate) use channel::{ReaderChannel, ReaderMessage};
pub(crate) use deduplication::{CheckpointCommit, Fingerprint, SinkCheckpoint};
pub(crate) use discard::Discard;
pub(crate) use driver::{Ending, Pipeline};
pub(crate) use evidence::{FEW_RECORDS, all_alike};
pub(crate) use log_place::LogPlace;
pub(crate) use parking::{
    Attempted, Cause, Chain, Fetched, Head, OrderKey, ParkedId, ParkedStore, Parking, Rest,
    RowChanges, Stored, Survey, Wanted,
};
pub(crate) use sink::{Answer, Blame, Ordering, Shipment, Sink, SinkProfile, Validator};
pub(crate) use source::{
    Batch, Checkpoint, Entry, Progress, Proof, RowRef, Source, SourceRow, StreamId,
};

/// Unsettled records may weigh this much before the source has to wait. One more batch may be
/// under way, so an event of any permitted size gets through.
pub(crate) const WINDOW_BYTES: usize = 6 << 20;
/// A transactional sink takes one shipment at a time, at a cost that doesn't depend on its size.
pub(crate) const TRANSACTIONAL_WINDOW_BYTES: usize = 4 * WINDOW_BYTES;

/// A source ends a batch once it weighs this much.
pub(crate) const BATCH_BYTES: usize = WINDOW_BYTES / 4;

/// Each takes memory, and this many means that something is wrong with all events.
const MAX_CHAINS: usize = 100_000;

/// What a record costs beside its own bytes, so that a bound in bytes bounds the count too.
const RECORD_OVERHEAD_BYTES: usize = 512;

/// The most records that can be unsettled at once. A poll may overshoot its batch by as much again.
pub(crate) const MAX_UNSETTLED_RECORDS: usize =
    (TRANSACTIONAL_WINDOW_BYTES + 2 * BATCH_BYTES) / RECORD_OVERHEAD_BYTES;
