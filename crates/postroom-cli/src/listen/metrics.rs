//! `/metrics`. The relay only adds to a few totals, and everything else is worked out at a scrape.

use std::collections::HashSet;
use std::fmt;

use postroom_engine::State;
use postroom_engine::cli::{Condition, Monitor, Report};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge, Histogram};
use prometheus_client::registry::Registry;

use super::Board;

const MAX_LABEL_CHARS: usize = 200;

/// A name, its type, its help, and its value. What doesn't apply, or isn't known, is left out.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<f64>);

fn flag(is_set: bool) -> Option<f64> {
    Some(f64::from(u8::from(is_set)))
}

#[rustfmt::skip]
const OF_THE_RELAY: [Metric<Monitor>; 6] = [
    ("postroom_events_delivered_total", Counter, "Records that the sink took, repeats included.",
        |relay| Some(relay.status().delivered as f64)),
    ("postroom_repeats_dropped_total", Counter, "Records that an inbox or a NATS stream dropped as repeats.",
        |relay| Some(relay.status().repeats as f64)),
    ("postroom_events_parked_total", Counter, "Records that were parked, rejected or behind one that was.",
        |relay| Some(relay.status().parked as f64)),
    ("postroom_outages_total", Counter, "Times that the relay met trouble with its source or its sink.",
        |relay| Some(relay.outages() as f64)),
    ("postroom_relay_leading", Gauge, "1 while this relay runs the route, 0 while it stands by or connects.",
        |relay| flag(relay.status().state == State::Relaying)),
    ("postroom_relay_failed", Gauge, "1 if the route has failed in this relay, and waits for a reload or a restart.",
        |relay| flag(relay.status().state == State::Failed)),
];

#[rustfmt::skip]
const OF_THE_DATABASE: &[Metric<Report>] = &[
    ("postroom_database_up", Gauge, "1 if the route's state could be read from its database.",
        |r| flag(r.condition != Condition::Unknown)),
    ("postroom_lanes_unled", Gauge, "Lanes that no relay is running. A route has at least one lane.",
        |r| r.relays.as_ref().map(|relays| (relays.lanes.max(1) - relays.lanes_led) as f64)),
    ("postroom_backlog_events", Gauge, "Unsent rows in the outbox, estimated above 100,000.",
        |r| Some(r.backlog.as_ref()?.events as f64)),
    ("postroom_backlog_age_seconds", Gauge, "Age of the oldest unsent row, or 0.",
        |r| r.backlog.as_ref()?.oldest_age_seconds),
    ("postroom_rejected_events", Gauge, "Events that were rejected and are parked.",
        |r| Some(r.parked.as_ref()?.rejected as f64)),
    ("postroom_waiting_events", Gauge, "Events that are parked behind a rejected one, or wait for their retry.",
        |r| Some(r.parked.as_ref()?.waiting as f64)),
    ("postroom_stuck_events", Gauge, "Events that a relay keeps trying, counted up to 10.",
        |r| (r.parked.is_some() || !r.stuck.is_empty()).then_some(r.stuck.len() as f64)),
    ("postroom_inbox_unprocessed_events", Gauge, "Stored events that no worker has finished, counted up to 100,000.",
        |r| Some(r.inbox.as_ref()?.unprocessed as f64)),
    ("postroom_inbox_age_seconds", Gauge, "Age of the oldest of those, or 0.",
        |r| r.inbox.as_ref()?.oldest_age_seconds()),
    ("postroom_inbox_failing_events", Gauge, "Unprocessed events that a worker has failed.",
        |r| Some(r.inbox.as_ref()?.failing as f64)),
    ("postroom_snapshots_pending", Gauge, "A capture's snapshots that are not finished.",
        |r| (r.mode.as_deref() == Some("capture")).then_some(r.snapshots.len() as f64)),
    ("postroom_snapshot_rows", Gauge, "Rows that those have delivered.",
        |r| r.snapshots.iter().map(|it| it.rows as f64).reduce(|sum, rows| sum + rows)),
    ("postroom_snapshot_estimated_rows", Gauge, "Rows that those will have delivered in the end, where that is known.",
        |r| r.snapshots.iter().filter_map(|it| it.estimated_rows).reduce(|sum, rows| sum + rows).map(|it| it as f64)),
    ("postroom_snapshot_seconds_left", Gauge, "Time until those that have begun are finished, by their pace so far.",
        |r| r.snapshots.iter().filter_map(|it| it.seconds_left).reduce(|sum, seconds| sum + seconds)),
    ("postroom_slot_active", Gauge, "1 while something reads the slot.",
        |r| flag(r.slot.as_ref()?.is_active)),
    ("postroom_slot_lost", Gauge, "1 if the slot is gone, or the server has removed WAL that it needs.",
        |r| flag(r.slot.as_ref()?.is_lost)),
    ("postroom_slot_lag_bytes", Gauge, "WAL that the route has yet to confirm.",
        |r| Some(r.slot.as_ref()?.lag_bytes as f64)),
    ("postroom_slot_retained_bytes", Gauge, "WAL that the server keeps on disk for the slot.",
        |r| Some(r.slot.as_ref()?.retained_bytes as f64)),
    ("postroom_slot_cap_bytes", Gauge, "max_slot_wal_keep_size, if it is set.",
        |r| Some(r.slot.as_ref()?.cap_bytes? as f64)),
    ("postroom_slot_headroom_bytes", Gauge, "WAL that can be written before the slot may be lost.",
        |r| Some(r.slot.as_ref()?.headroom_bytes? as f64)),
    ("postroom_binlog_lost", Gauge, "1 if the binlog no longer has all that follows the route's position.",
        |r| flag(r.binlog.as_ref()?.is_lost)),
    ("postroom_binlog_lag_bytes", Gauge, "Binlog that the route has yet to settle.",
        |r| Some(r.binlog.as_ref()?.lag_bytes? as f64)),
    ("postroom_binlog_lag_seconds", Gauge, "Age of the route's position; 0 if little or nothing follows it.",
        |r| Some(r.binlog.as_ref()?.lag_seconds)),
    ("postroom_binlog_retention_seconds", Gauge, "For how long the server keeps a binlog file, if it purges them.",
        |r| Some(r.binlog.as_ref()?.retention_seconds? as f64)),
    ("postroom_binlog_headroom_seconds", Gauge, "For how long it will keep the one that the route needs, at the least.",
        |r| Some(r.binlog.as_ref()?.headroom_seconds? as f64)),
];

/// In Prometheus's own text format, which differs from the library's OpenMetrics only in that a
/// counter is described under its full name, and that nothing marks the end.
pub(super) fn render(board: Board) -> Result<String, fmt::Error> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Scrape(board)));
    encode_registry(&mut text, &registry)?;
    Ok(text)
}

struct Scrape(Board);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let relays: Vec<_> =
            self.0.iter().filter_map(|w| Some((w.name(), w.monitor.as_deref()?))).collect();
        let reports: Vec<_> = self.0.iter().filter_map(|watched| watched.report()).collect();
        let reports: Vec<_> =
            reports.iter().map(|report| (report.route.as_str(), report)).collect();

        let mut build =
            out.encode_descriptor("postroom_build_info", "The release.", None, Gauge)?;
        build.encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?.encode_gauge(&1i64)?;
        encode_each(&mut out, &OF_THE_RELAY, &relays)?;
        encode_each(&mut out, OF_THE_DATABASE, &reports)?;

        encode_stuck_events(&mut out, &reports)?;

        let help = "1 for the state that `postroom status` would give, and 0 for the others.";
        let mut states = out.encode_descriptor("postroom_route_state", help, None, Gauge)?;
        for (route, report) in &reports {
            for state in Condition::ALL {
                let labels = [("route", *route), ("state", state.word())];
                states
                    .encode_family(&labels)?
                    .encode_gauge(&i64::from(*state == report.condition))?;
            }
        }
        let help =
            "Time from reading an event, or from its Kafka timestamp, until the sink had it.";
        let mut times =
            out.encode_descriptor("postroom_delivery_seconds", help, None, Histogram)?;
        for (route, relay) in relays {
            let (labels, delays) = ([("route", route)], relay.delays());
            let (sum, count, buckets) = (delays.sum_seconds(), delays.count(), delays.buckets());
            times
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

fn encode_stuck_events(
    out: &mut DescriptorEncoder<'_>,
    reports: &[(&str, &Report)],
) -> fmt::Result {
    let help = "Age of each of those events, with the sink's last answer.";
    let mut ages = out.encode_descriptor("postroom_stuck_event_age_seconds", help, None, Gauge)?;
    for (route, report) in reports {
        let mut seen = HashSet::new();
        for event in &report.stuck {
            let label =
                |text: Option<&str>| format!("{:.MAX_LABEL_CHARS$}", text.unwrap_or_default());
            let labels = [
                ("route", (*route).to_owned()),
                ("id", label(event.id.as_deref())),
                ("topic", label(Some(&event.topic))),
                ("key", label(event.key.as_deref())),
                ("answer", label(event.answer.as_deref())),
            ];
            if seen.insert(labels.clone()) {
                ages.encode_family(&labels)?.encode_gauge(&event.age_seconds)?;
            }
        }
    }
    Ok(())
}

fn encode_each<T>(
    out: &mut DescriptorEncoder<'_>,
    metrics: &[Metric<T>],
    routes: &[(&str, &T)],
) -> fmt::Result {
    for (name, kind, help, value) in metrics {
        let mut metric = out.encode_descriptor(name, help, None, *kind)?;
        for (route, value) in routes.iter().filter_map(|(route, of)| Some((*route, value(of)?))) {
            // As a gauge, a counter gets no second `_total`.
            metric.encode_family(&[("route", route)])?.encode_gauge(&value)?;
        }
    }
    Ok(())
}
