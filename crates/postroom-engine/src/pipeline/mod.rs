//! The one path from any source to any sink.
//!
//! # Why nothing is lost
//!
//! A source forgets a batch only when it is settled. A batch is settled only when each of its
//! records is durable or parked, and every earlier batch of its stream is settled too. Whatever
//! else happens, be it an error, a lost answer or a crash, the source hands the batch out again.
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
//! Retrying a whole batch, or stopping every key for one key's failure, would be simpler, but one
//! bad record would then hold up or repeat all its neighbours.

mod channel;
#[cfg_attr(not(feature = "kafka"), allow(dead_code, reason = "only Kafka commits checkpoints"))]
mod deduplication;
mod discard;
mod driver;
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
pub(crate) use parking::{OrderKey, ParkedId, ParkedStore, Parking};
pub(crate) use sink::{Answer, Ordering, Shipment, Sink, SinkProfile, Validator};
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

/// What a record costs beside its own bytes, so that a bound in bytes bounds the count too.
const RECORD_OVERHEAD_BYTES: usize = 512;

/// The most records that can be unsettled at once. A poll may overshoot its batch by as much again.
pub(crate) const MAX_UNSETTLED_RECORDS: usize =
    (TRANSACTIONAL_WINDOW_BYTES + 2 * BATCH_BYTES) / RECORD_OVERHEAD_BYTES;
