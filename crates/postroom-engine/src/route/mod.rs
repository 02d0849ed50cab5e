//! Running a route: sessions with its source, one after another, until it is done or stopped.
//!
//! A session keeps nothing that the servers don't have, so the answer to any outage of the source
//! is to drop the session and begin another. That is the path a crash takes too.

mod backlog;
mod capture;
#[doc(hidden)]
mod check;
mod claim;
mod cluster;
#[cfg(feature = "kafka")]
mod consume;
mod continuity;
mod exactly_once;
mod guards;
mod identity;
mod leadership;
mod peek;
mod plan;
mod risks;
mod screen;
mod session;
mod validate;
mod warnings;
mod watchdog;

use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use postroom::schemas::Schemas;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::check::Check;
pub(crate) use self::continuity::foresee_gap;
use self::validate::Origin;
use crate::config::OnReject;
use crate::pipeline::{
    ParkingLot, Pipeline, Screen, Sink, Source, TRANSACTIONAL_WINDOW_BYTES, WINDOW_BYTES,
};
use crate::retry::{Backoff, ONCE_PATIENCE, Trouble};
use crate::sink::{Destination, Opened};
use crate::state::{self, ParkedTable};
use crate::status::Monitor;
use crate::threads::lock;
use crate::watch::lookout;
use crate::{Error, Result, Route, State};

const FIRST_RECONNECT: Duration = Duration::from_millis(50);
const LONGEST_RECONNECT: Duration = Duration::from_secs(1);
/// A session that ends sooner has probably met the same fault as the last.
const HEALTHY_SESSION: Duration = Duration::from_secs(10);

const CLOSE_TIME_LIMIT: Duration = Duration::from_secs(5);

/// What a run did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Records that the sink took, repeats included.
    pub delivered: u64,
    /// The route's parked records when a `once` run finished, whichever run parked them. A run that
    /// was stopped doesn't count them.
    pub still_parked: Option<u64>,
}

/// What lasts from one session to the next.
struct Run<'a> {
    route: &'a Route,
    destination: Box<dyn Destination>,
    schemas: Option<Schemas>,
    stop: &'a CancellationToken,
    monitor: &'a Monitor,
    relay_name: String,
    history: Mutex<History>,
}

struct History {
    trouble: Trouble,
    has_reached_source: bool,
    /// What was last said to be relayed.
    announced: Option<String>,
}

impl Route {
    /// Relays until `stop` is cancelled or, with `once`, until what was there is delivered.
    /// Outages are waited out. Dropping the future loses nothing, but may repeat some events.
    #[doc(hidden)]
    pub async fn run(&self, stop: &CancellationToken, monitor: &Monitor) -> Result<Summary> {
        let (origin, run) = Run::new(self, stop, monitor)?;
        let parked = tokio::select! {
            parked = run.sessions(&origin) => parked?,
            never = lookout::keep(self, &*run.destination, monitor).boxed() => match never {},
        };
        let still_parked = (parked > 0 || !stop.is_cancelled()).then_some(parked);
        Ok(Summary { delivered: monitor.delivered(), still_parked })
    }
}

impl<'a> Run<'a> {
    fn new(
        route: &'a Route,
        stop: &'a CancellationToken,
        monitor: &'a Monitor,
    ) -> Result<(Origin, Self)> {
        let (origin, destination, schemas) = route.parts()?;
        let history = Mutex::new(History {
            trouble: Trouble::new("source"),
            has_reached_source: false,
            announced: None,
        });
        let relay_name = identity::new_name();
        Ok((origin, Run { route, destination, schemas, stop, monitor, history, relay_name }))
    }

    /// Returns how many records are parked.
    async fn sessions(&self, origin: &Origin) -> Result<u64> {
        let mut backoff = Backoff::new(FIRST_RECONNECT, LONGEST_RECONNECT);
        loop {
            let began = Instant::now();
            // Boxed, or a caller's future would be too deeply nested for the compiler's limits.
            let session = match origin {
                Origin::Outbox(address) => session::run(self, address).boxed(),
                Origin::Capture(capture) => capture::session(self, capture).boxed(),
                #[cfg(feature = "kafka")]
                Origin::Kafka(subscription) => consume::session(self, subscription).boxed(),
            };
            let error = match session.await {
                Err(error) if error.is_outage() => error,
                ending => return ending,
            };
            self.monitor.note_state(State::Connecting, Some(&error));
            let lasted = lock(&self.history).trouble.report(&error);
            if lasted >= ONCE_PATIENCE && self.route.once && !lock(&self.history).has_reached_source
            {
                return Err(error.given_up());
            }
            if began.elapsed() >= HEALTHY_SESSION {
                backoff.reset();
            }
            tokio::select! {
                () = self.stop.cancelled() => return Ok(0),
                () = tokio::time::sleep(backoff.next_delay()) => {}
            }
        }
    }

    /// Whether no session has got as far as relaying yet.
    fn is_first_session(&self) -> bool {
        lock(&self.history).announced.is_none()
    }

    fn note_reached(&self) {
        let history = &mut *lock(&self.history);
        history.trouble.clear();
        history.has_reached_source = true;
    }

    fn note_relaying(&self, what: String) {
        self.note_reached();
        let announced = &mut lock(&self.history).announced;
        if announced.as_ref() != Some(&what) || self.monitor.status().state == State::StandingBy {
            tracing::info!("relaying {what}");
        }
        *announced = Some(what);
        self.monitor.note_state(State::Relaying, None);
    }

    /// Notes that another relay or reader is in the way. A bounded run doesn't wait for it long.
    fn stand_by(&self, obstacle: Error, waited: Duration) -> Result<()> {
        if self.route.once && waited >= ONCE_PATIENCE {
            let help = "it will deliver the events; stop it to run with --once";
            return Err(obstacle.given_up().with_help(help));
        }
        if self.monitor.status().state != State::StandingBy {
            self.note_reached();
            self.monitor.note_state(State::StandingBy, None);
            tracing::info!("standing by: {obstacle}");
        }
        Ok(())
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.stop.run_until_cancelled(work).await.transpose()
    }

    /// For a source with no state of its own: the sink, and a lot in its database if it has one.
    async fn open_with_lot(&self) -> Result<(Opened, Option<ParkedTable>)> {
        let opened = self.destination.open().await?;
        let Some((db, inbox)) = &opened.home else { return Ok((opened, None)) };
        if !state::tables_exist(db, inbox).await? {
            state::create_tables(db, inbox).await?;
        }
        let lot = ParkedTable::new(db, inbox, self.route);
        guards::require_nothing_parked(self.route, Some(&lot)).await?;
        Ok((opened, Some(lot)))
    }

    fn pipeline<'p>(
        &'p self,
        source: &'p dyn Source,
        sink: &'p mut dyn Sink,
        parking_lot: Option<&'p dyn ParkingLot>,
    ) -> Pipeline<'p> {
        Pipeline {
            source,
            sink,
            parking_lot: parking_lot.filter(|_| self.route.on_reject != OnReject::Stop),
            lets_keys_pass: self.route.on_reject == OnReject::Pass,
            screen: self.schemas.as_ref().map(|schemas| schemas as &dyn Screen),
            window_bytes: if self.route.exactly_once {
                TRANSACTIONAL_WINDOW_BYTES
            } else {
                WINDOW_BYTES
            },
            impatient: self.route.once,
            monitor: self.monitor,
        }
    }
}
