//! What the database says of a route, and the verdict on it. No I/O.

use std::time::Duration;

use serde::Serialize;

use super::{InboxHealth, Plan, SnapshotReport};
use crate::base::{StuckEvent, format_bytes, format_seconds};
use crate::log::mysql::BinlogHealth;
use crate::log::postgres::SlotHealth;
use crate::store::ParkedSummary;
use crate::{Finding, Severity};

/// Beyond these, a route needs someone's attention.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub max_age: Duration,
    /// Of an event that waits for an inbox's workers, if that isn't `max_age`.
    pub max_inbox_age: Option<Duration>,
    pub max_parked: u64,
    pub max_wal_bytes: u64,
    pub max_backlog: Option<u64>,
    /// Whether a route that no relay is running is in order, as it is between runs of `--once`.
    pub allows_down: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_age: Duration::from_secs(300),
            max_inbox_age: None,
            max_parked: 0,
            max_wal_bytes: 1 << 30,
            max_backlog: None,
            allows_down: false,
        }
    }
}

/// A route in one word. Of several that apply, the last one here is given.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    Ok,
    /// Nothing is known to be wrong, but nothing shows that events flow.
    Unverified,
    /// Events are parked, are stuck or have waited long in the inbox, or the slot holds much WAL.
    Attention,
    /// The unsent events are too old, or too many.
    Behind,
    /// A relay is running, but can't deliver.
    Stalled,
    /// No relay is running.
    Down,
    /// The database answers, but starting a relay wouldn't help.
    Broken,
    /// The database can't be asked.
    Unknown,
}

impl Condition {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn word(self) -> &'static str {
        self.into()
    }

    /// For an error that brings no fix of its own.
    fn usual_fix(self) -> Option<&'static str> {
        match self {
            Self::Stalled => Some(
                "see that server's own log and health; the relay keeps trying, and resumes by itself",
            ),
            Self::Unknown => Some("see whether that server is running, overloaded or out of reach"),
            _ => None,
        }
    }
}

/// `postroom status --json` prints this, so its fields are kept. `None` is what doesn't apply to
/// the route, or couldn't be found out.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub route: String,
    #[serde(rename = "state")]
    pub condition: Condition,
    pub source: String,
    pub destination: Option<String>,
    pub mode: Option<String>,
    /// Whether its table is a pattern. Backlogs and parked events are then in its tenants' reports.
    pub has_tenants: bool,
    pub relays: Option<Relays>,
    pub backlog: Option<Backlog>,
    pub parked: Option<ParkedSummary>,
    /// The oldest of the events that a relay keeps trying, each the first of its key or its topic.
    pub stuck: Vec<StuckEvent>,
    pub slot: Option<SlotHealth>,
    pub binlog: Option<BinlogHealth>,
    /// Of a route that stores events for the application's workers.
    pub inbox: Option<InboxHealth>,
    /// Those of a capture that are not finished.
    pub snapshots: Vec<SnapshotReport>,
    pub findings: Vec<Finding>,
    /// Whether a relay holds a lease, in which it says what holds it up.
    #[serde(skip)]
    pub(crate) is_relay_heard: bool,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Relays {
    /// Each as `HOST/PID`.
    pub leaders: Vec<String>,
    pub lanes: usize,
    pub lanes_led: usize,
}

#[derive(Debug, Clone, Serialize)]
pub struct Backlog {
    pub events: u64,
    /// Whether there were too many to count.
    pub is_estimate: bool,
    /// Zero with no unsent event. `None` if the table doesn't say when a row was written.
    pub oldest_age_seconds: Option<f64>,
}

impl Report {
    pub(crate) fn new(route: &str, source: String, destination: Option<String>) -> Self {
        Self {
            route: route.to_owned(),
            condition: Condition::Ok,
            source,
            destination,
            mode: None,
            has_tenants: false,
            relays: None,
            backlog: None,
            parked: None,
            stuck: Vec::new(),
            slot: None,
            binlog: None,
            inbox: None,
            snapshots: Vec::new(),
            findings: Vec::new(),
            is_relay_heard: false,
        }
    }

    /// Adds a finding, unless it is there. A failure makes the condition at least this bad.
    pub fn note(&mut self, condition: Condition, mut finding: Finding) {
        if finding.severity == Severity::Failure {
            finding.fix = finding.fix.or_else(|| condition.usual_fix().map(str::to_owned));
            self.condition = self.condition.max(condition);
        }
        if self.findings.iter().all(|known| known.message != finding.message) {
            self.findings.push(finding);
        }
    }

    /// Notes what a start would warn of, or stop at.
    pub(crate) fn note_plan(&mut self, plan: &Plan) {
        plan.findings().for_each(|finding| self.note(Condition::Broken, finding.clone()));
    }

    /// Causes come before their effects.
    pub(crate) fn judge(&mut self, limits: &Limits) {
        let (slot, binlog) = (self.slot.as_ref(), self.binlog.as_ref());
        let severity = if limits.allows_down { Severity::Warning } else { Severity::Failure };
        let unled = self.relays.as_ref().and_then(|relays| relays.finding(slot));
        let (inbox, max_inbox_age) =
            (self.inbox.as_ref(), limits.max_inbox_age.unwrap_or(limits.max_age));
        let verdicts = [
            (Condition::Down, unled.map(|finding| Finding { severity, ..finding })),
            (Condition::Attention, self.stuck.first().map(stuck_finding)),
            (Condition::Attention, self.snapshots.iter().find_map(SnapshotReport::finding)),
            (Condition::Behind, self.backlog.as_ref().and_then(|backlog| late(backlog, limits))),
            (
                Condition::Attention,
                self.parked.as_ref().and_then(|parked| parked_finding(parked, limits)),
            ),
            (Condition::Attention, inbox.and_then(|inbox| inbox.late(max_inbox_age))),
            (Condition::Ok, inbox.and_then(InboxHealth::failures)),
            (Condition::Behind, binlog.and_then(|binlog| lagging(binlog, limits))),
            (Condition::Attention, binlog.and_then(BinlogHealth::danger)),
            (Condition::Attention, slot.and_then(|slot| slot.danger(limits.max_wal_bytes))),
            (
                Condition::Ok,
                slot.filter(|slot| slot.cap_bytes.is_none() && !slot.is_lost)
                    .map(|_| SlotHealth::no_cap()),
            ),
        ];
        for (condition, finding) in verdicts {
            finding.into_iter().for_each(|finding| self.note(condition, finding));
        }
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    }
}

impl Relays {
    pub(crate) fn finding(&self, slot: Option<&SlotHealth>) -> Option<Finding> {
        let mut message = match self.lanes_led {
            0 => "no relay is running this route".to_owned(),
            led if led >= self.lanes => return None,
            led => format!("only {led} of the route's {} lanes have a relay", self.lanes),
        };
        if let Some(slot) = slot.filter(|slot| !slot.is_lost) {
            let held = format_bytes(slot.retained_bytes);
            message += &format!(", so its slot holds back {held} of WAL, and keeps growing");
        }
        let fix = "start `postroom run`; if the route is no longer wanted, `postroom teardown` removes it";
        Some(Finding::failure(message, fix))
    }
}

fn late(backlog: &Backlog, limits: &Limits) -> Option<Finding> {
    let age = backlog.oldest_age_seconds.filter(|age| *age > limits.max_age.as_secs_f64());
    let message = match (age, limits.max_backlog) {
        (Some(age), _) => format!("the oldest unsent event has waited for {}", format_seconds(age)),
        (_, Some(max)) if backlog.events > max => format!("more than {max} events are unsent"),
        _ => return None,
    };
    let fix = "if the backlog is shrinking, wait; otherwise fix any other failure that is shown, or add --lanes or a faster sink";
    Some(Finding::failure(message, fix))
}

/// Between the runs of a route that may be down, other tables' commits are expected to pile up.
fn lagging(binlog: &BinlogHealth, limits: &Limits) -> Option<Finding> {
    let is_late = binlog.lag_seconds > limits.max_age.as_secs_f64() && !limits.allows_down;
    (is_late && !binlog.is_lost).then(|| {
        Finding::failure(
            format!(
                "the route's place in the binlog is {} old",
                format_seconds(binlog.lag_seconds)
            ),
            "if the lag is shrinking, wait; otherwise fix any other failure that is shown",
        )
    })
}

fn stuck_finding(event: &StuckEvent) -> Finding {
    let id = event.id.as_deref();
    let name = id.map_or("an event with no id".to_owned(), |id| format!("event {id}"));
    let answer =
        event.answer.as_deref().unwrap_or("the sink is slow to take it, or has yet to answer");
    let cure = event.fix.as_deref().unwrap_or("fix the cause, and the relay sends it by itself");
    let parking = id.map(|id| format!("; or stop trying with `postroom parked add --id {id}`"));
    Finding::failure(
        format!("{name} is stuck: {answer}"),
        cure.to_owned() + &parking.unwrap_or_default(),
    )
}

fn parked_finding(parked: &ParkedSummary, limits: &Limits) -> Option<Finding> {
    let reason = parked.first_reason.as_ref()?;
    let (events, why) = match parked.rejected {
        1 => ("1 event is".to_owned(), "because"),
        count => (format!("{count} events are"), "the first because"),
    };
    let waiting = match parked.waiting {
        0 => String::new(),
        count => format!(", with {count} waiting behind"),
    };
    let finding = Finding::failure(
        format!("{events} parked{waiting}, {why}: {reason}"),
        "see `postroom parked list`; fix the cause and `postroom parked retry`, or `postroom parked drop`",
    );
    Some(if parked.rejected > limits.max_parked { finding } else { finding.into_warning() })
}
