//! Looking at a route from outside, through its database alone. Nothing here writes, and nothing
//! needs a relay to be running. Internal: it may change in any release.

mod backlog;
mod delays;
pub(crate) mod lookout;
mod report;
pub(crate) mod risks;
mod search;
mod slot;
pub(crate) mod survey;

use std::time::Duration;

use tokio::sync::Mutex;

pub use self::backlog::Backlog;
pub use self::delays::Delays;
pub use self::report::{Condition, Limits, Parked, Relays, Report};
pub use self::search::{Fate, Sighting};
pub use self::slot::SlotHealth;
use crate::db::{Address, Database};
pub use crate::route::Check;
pub use crate::status::Monitor;
use crate::{Error, Result, Route};

/// For all the queries of one question together.
const TIME_LIMIT: Duration = Duration::from_secs(15);

/// A route, with a connection to the database that holds its state.
pub struct Inspector {
    route: Route,
    source: String,
    /// `None` for a route from one broker to another.
    home: Option<Address>,
    db: Mutex<Option<Database>>,
}

impl Inspector {
    /// Connects only when it is first asked something.
    pub fn new(route: Route) -> Result<Self> {
        let home = match &route.to {
            _ if !route.reads_kafka() => Some(Address::of_source(&route)?),
            Some(url) => Address::parse(url, &route.to_options)?,
            None => {
                return Err(Error::config("a route from Kafka keeps its state at its destination")
                    .with_help("pass --to, as for `postroom run`"));
            }
        };
        Ok(Self { source: route.describe_source()?, route, home, db: Mutex::default() })
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    /// Where the route reads, with no secret.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// How the route is doing. What keeps it from finding that out is among the report's findings.
    pub async fn report(&self, limits: &Limits) -> Report {
        let mut report = self.blank_report();
        if self.home.is_some() {
            let survey = async { survey::fill(&self.db().await?, &self.route, &mut report).await };
            if let Err(error) = self.in_time(survey).await {
                report.note(Condition::Unknown, error.into());
            }
        }
        report.judge(limits);
        report
    }

    /// What is known without asking.
    pub fn blank_report(&self) -> Report {
        Report::new(&self.route, &self.source)
    }

    /// The event that has `text` as its id, or else the newest that have it as their key.
    pub async fn search(&self, text: &str) -> Result<Vec<Sighting>> {
        if self.home.is_none() {
            return Ok(Vec::new());
        }
        self.in_time(async { search::find(&self.db().await?, &self.route, text).await }).await
    }

    async fn in_time<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        let answer = tokio::time::timeout(TIME_LIMIT, question).await.unwrap_or_else(|_| {
            let seconds = TIME_LIMIT.as_secs();
            Err(Error::outage(format!("the database gave no answer in {seconds} s")))
        });
        if answer.as_ref().is_err_and(Error::is_outage) {
            // Its other connections are likely dead too, and a new pool reports why it can't connect.
            _ = self.db.try_lock().map(|mut db| db.take());
        }
        answer
    }

    async fn db(&self) -> Result<Database> {
        let db = &mut *self.db.lock().await;
        match (&*db, &self.home) {
            (Some(db), _) => Ok(db.clone()),
            (None, Some(home)) => Ok(db.insert(Database::connect(home).await?).clone()),
            (None, None) => Err(Error::failed("this route has no database")),
        }
    }

    /// Says goodbye to the database. The next question connects again.
    pub async fn close(&self) {
        let db = self.db.lock().await.take();
        if let Some(db) = db {
            db.close().await;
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
