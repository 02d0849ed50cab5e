//! Looking at a route from outside, through its database alone. Nothing here writes, and nothing
//! needs a relay to be running. Internal: it may change in any release.

mod backlog;
mod delays;
mod link;
pub(crate) mod lookout;
mod report;
mod search;
pub(crate) mod slot;
pub(crate) mod survey;

use std::time::Duration;

pub use self::backlog::Backlog;
pub use self::delays::Delays;
use self::link::Link;
pub use self::report::{Condition, Limits, Parked, Relays, Report};
pub use self::search::{Fate, Sighting};
pub use self::slot::SlotHealth;
use crate::db::Address;
pub use crate::route::Check;
pub use crate::status::Monitor;
use crate::{Error, Finding, Result, Route};

/// For all the queries of one question together.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// A route, with connections to the databases that hold its state.
pub struct Inspector {
    route: Route,
    source: String,
    /// The database that it reads.
    origin: Option<Link>,
    /// Where a route that has no outbox parks events, if it delivers to a database.
    inbox: Option<Link>,
}

impl Inspector {
    /// Connects only when it is first asked something.
    pub fn new(route: Route) -> Result<Self> {
        if route.reads_kafka() && route.to.is_none() {
            return Err(Error::config("a route from Kafka keeps its state at its destination")
                .with_help("pass --to, as for `postroom run`"));
        }
        let origin = (!route.reads_kafka()).then(|| Address::of_source(&route)).transpose()?;
        let (origin, inbox) = (origin.map(Link::new), Address::of_lot(&route)?.map(Link::new));
        Ok(Self { source: route.describe_source()?, route, origin, inbox })
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// How the route is doing. What keeps it from finding that out is among the report's findings.
    pub async fn report(&self, limits: &Limits) -> Report {
        let mut report = self.blank_report();
        let route = &self.route;
        report.mode = route.reads_kafka().then(|| "consume".to_owned());
        let mut outcomes = Vec::new();
        if let Some(origin) = &self.origin {
            let report = &mut report;
            let filled = origin.ask(|db| async move { survey::fill(&db, route, report).await });
            outcomes.push((origin, filled.await));
        }
        if let Some(inbox) = &self.inbox {
            let parked = inbox.ask(|db| async move { survey::parked_at_inbox(&db, route).await });
            outcomes.push((inbox, parked.await.map(|parked| report.parked = Some(parked))));
        }
        for (link, outcome) in outcomes {
            let Err(error) = outcome else { continue };
            let was_answered = link.is_connected() && !error.is_outage();
            report.note(
                if was_answered { Condition::Broken } else { Condition::Unknown },
                error.into(),
            );
        }
        report.judge(limits);
        report
    }

    /// What a report can't show of this kind of route, since only its relay knows.
    pub fn blind_spot(&self) -> Option<Finding> {
        let unseen = match self.route.reads_kafka() {
            _ if self.route.reads_outbox() => return None,
            true => "whether a relay is running this route, nor how far it is behind",
            false => "whether the sink takes this route's records, until the slot falls behind",
        };
        let fix = "watch the relay's /readyz; `postroom check` tests both ends";
        Some(Finding::warning(format!("the database doesn't show {unseen}"), fix))
    }

    /// What is known without asking.
    pub fn blank_report(&self) -> Report {
        Report::new(&self.route, &self.source)
    }

    /// The event that has `text` as its id, or else the newest that have it as their key.
    pub async fn search(&self, text: &str) -> Result<Vec<Sighting>> {
        let outbox = self.origin.as_ref().filter(|_| self.route.reads_outbox());
        let Some(home) = outbox.or(self.inbox.as_ref()) else { return Ok(Vec::new()) };
        home.ask(|db| async move { search::find(&db, &self.route, text).await }).await
    }

    /// Says goodbye to the databases. The next question connects again.
    pub async fn close(&self) {
        for link in self.origin.iter().chain(&self.inbox) {
            link.close().await;
        }
    }
}

/// A size as people read it, such as `1.5 GiB`.
pub fn spell_bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// A length of time in its two largest units, such as `3h 20m`.
pub fn spell_seconds(seconds: f64) -> String {
    let spelt = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    spelt.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
