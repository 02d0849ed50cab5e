//! What the NATS, RabbitMQ, Redis and webhook sinks share.
//!
//! # Why keys stay in order
//!
//! None of the four can promise that a record fails along with the one before it: a full queue, a
//! change of leader or a failed request takes one and lets the next through. So each is given one
//! record of a key at a time, and the next only once that one is durable.
//!
//! That also covers an attempt that was given up and lands late. Every earlier record of its key was
//! durable before it left, so it is either the next first delivery or a repeat. Nothing has to be
//! cancelled or fenced, and any record may take any connection.
//!
//! Pipelining within a key would be faster for one busy key, but a retry could then only repair the
//! loss, not the order.

// Each sink uses its own part of this.
#![cfg_attr(
    not(all(feature = "amqp", feature = "nats", feature = "redis", feature = "webhook")),
    allow(dead_code)
)]

pub(super) mod address;
pub(super) mod broker;
pub(super) mod options;
pub(super) mod text;
pub(super) mod tls;

use postroom::ClaimId;
use postroom_model::{Header, Record};

/// Carries the record's key where a message has no place for one.
pub(super) const KEY_HEADER: &str = "postroom-key";

/// The event's id as an inbox claims it. A receiver that drops repeats by the bare id would take
/// event 17 of one outbox for event 17 of another.
pub(super) fn unique_id(record: &Record) -> Option<ClaimId> {
    let source = record.header(postroom::header::SOURCE).map(|value| &**value);
    Some(ClaimId::of_event(&crate::base::event_id::of(record)?, source, &record.topic))
}

/// A header's value, for a protocol that can't tell none from an empty one.
pub(super) fn value_of(header: &Header) -> &[u8] {
    header.value.as_deref().unwrap_or_default()
}

/// An error with its causes, which is where client libraries keep the reason.
pub(super) fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    causes.map(ToString::to_string).fold(error.to_string(), |text, cause| {
        if text.contains(&cause) { text } else { format!("{text}: {cause}") }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_id_is_spelt_as_an_inbox_spells_it() {
        let id = Header { name: "id".into(), value: Some(vec![0xff; 16].into()) };
        let record = Record { headers: vec![id], ..Record::default() };
        assert_eq!(unique_id(&record).unwrap().as_str(), "ffffffff-ffff-ffff-ffff-ffffffffffff");
    }
}
