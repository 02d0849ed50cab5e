//! Telling one key's trouble from an outage.
//!
//! A sink's answer can't settle that: a receiver says 500 both when it is broken and when one event
//! breaks it, and 400 both for a bad event and for a wrong secret. What settles it is a *witness*,
//! which is another record that the sink took although it was sent no earlier than the one that failed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use postroom_model::Record;
use tokio::time::Instant;

use super::Blame;
use crate::Error;

/// Shipments are numbered from 1, in the order of sending.
pub(super) type ShipmentNumber = u64;

const FIRST_RETRY: Duration = Duration::from_millis(20);
/// So many records may fail with no witness, and still be taken for bad records.
pub(crate) const FEW_RECORDS: usize = 3;
/// The same for records that the sink has itself tried many times.
const SEVERAL_RECORDS: usize = 8;
/// How long a declined record with no witness waits for others to be declined too.
const WAIT_FOR_COMPANY: Duration = Duration::from_secs(1);
/// For how long a delivery shows that a sink is set up rightly.
const TRUST: Duration = Duration::from_secs(60);
const MAX_TOPICS: usize = 1000;

/// A record's failures in a row.
#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub(super) record: Arc<Record>,
    pub(super) blame: Blame,
    pub(super) error: Error,
    pub(super) since: Instant,
    pub(super) has_witness: bool,
    pub(super) first_shipment: ShipmentNumber,
    last_shipment: ShipmentNumber,
    count: u32,
    /// How many records had been delivered at the last failure.
    deliveries: u64,
}

impl Failure {
    pub(super) fn delay(&self, longest: Duration) -> Duration {
        FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.count - 1)).min(longest)
    }
}

#[derive(Default)]
pub(super) struct Evidence {
    deliveries: u64,
    last_delivery: Option<Instant>,
    /// The latest shipment of which a record was delivered, and the same for each topic.
    latest: ShipmentNumber,
    latest_by_topic: HashMap<Arc<str>, ShipmentNumber, foldhash::fast::RandomState>,
    /// How many records have failed since the last delivery.
    failing: usize,
}

impl Evidence {
    pub(super) fn note_delivery(
        &mut self,
        topic: &Arc<str>,
        shipment: ShipmentNumber,
        now: Instant,
    ) {
        self.deliveries += 1;
        (self.last_delivery, self.failing) = (Some(now), 0);
        self.latest = self.latest.max(shipment);
        if let Some(latest) = self.latest_by_topic.get_mut(topic) {
            *latest = shipment.max(*latest);
            return;
        }
        if self.latest_by_topic.len() >= MAX_TOPICS {
            self.latest_by_topic.clear();
        }
        self.latest_by_topic.insert(topic.clone(), shipment);
    }

    /// A witness counts only if the record fails again after it. Or every record that was waiting for
    /// its retry when an outage ended would have one.
    pub(super) fn note_failure(
        &mut self,
        before: Option<&Failure>,
        record: &Arc<Record>,
        (blame, error): (Blame, Error),
        shipment: ShipmentNumber,
        now: Instant,
    ) -> Box<Failure> {
        let before =
            before.filter(|before| (before.blame == Blame::Sink) == (blame == Blame::Sink));
        // A key that is known to be stuck says nothing of the sink.
        let is_counted =
            before.is_some_and(|it| it.has_witness || it.deliveries == self.deliveries);
        self.failing += usize::from(!is_counted && blame != Blame::Sink);
        let has_witness = before.is_some_and(|before| before.has_witness)
            || self.latest >= before.map_or(shipment, |before| before.last_shipment);
        Box::new(Failure {
            record: record.clone(),
            blame,
            error,
            since: before.map_or(now, |before| before.since),
            has_witness: has_witness && blame != Blame::Sink,
            first_shipment: before.map_or(shipment, |before| before.first_shipment),
            last_shipment: shipment,
            count: before.map_or(1, |before| before.count.saturating_add(1)),
            deliveries: self.deliveries,
        })
    }

    /// Whether the route as a whole may be held up.
    pub(super) fn may_be_outage(&self, failure: &Failure) -> bool {
        failure.blame == Blame::Sink || !failure.has_witness && self.latest < failure.last_shipment
    }

    /// Whether a declined record is to blame. One with no witness is only if it stays almost alone
    /// and, after a vague answer, only at a sink that has lately worked.
    pub(super) fn believes_decline(&self, failure: &Failure, is_vague: bool, now: Instant) -> bool {
        let has_worked = self.last_delivery.is_some_and(|at| failure.since < at + TRUST);
        let is_alone = now >= failure.since + WAIT_FOR_COMPANY && self.failing <= FEW_RECORDS;
        failure.count > 1 && (failure.has_witness || is_alone && (has_worked || !is_vague))
    }

    /// Whether a record is to blame that the sink has given up after such failures.
    pub(super) fn believes_rejection(&self, failure: &Failure) -> bool {
        failure.blame == Blame::Sink
            || !self.may_be_outage(failure)
            || self.failing <= SEVERAL_RECORDS
    }

    /// Whether the sink has taken a record of the topic since this shipment.
    pub(super) fn topic_flows(&self, topic: &str, since: ShipmentNumber) -> bool {
        self.latest_by_topic.get(topic).is_some_and(|latest| *latest >= since)
    }

    pub(super) fn topics(&self) -> impl Iterator<Item = &Arc<str>> {
        self.latest_by_topic.keys()
    }
}

/// A rejection that isn't believed, since nothing else gets through either.
pub(crate) fn all_alike(reason: String) -> Error {
    Error::failed(reason).with_fix(
        "check the destination's settings and secrets; nothing is parked until it takes some other event",
    )
}
