//! Running a route: sessions with the database, one after another, until it is done or stopped.
//!
//! A session keeps nothing that the database doesn't have, so the answer to any outage of the
//! source is to drop the session and begin another. That is the path a crash takes too.

mod backlog;
mod checks;
mod claim;
mod continuity;
mod peek;
mod session;
mod watchdog;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use self::session::Session;
use crate::config::{Mode, OnSent};
use crate::db::Address;
use crate::retry::{Backoff, ONCE_PATIENCE, Trouble};
use crate::sink::Destination;
use crate::{Error, Result, Route};

const FIRST_RECONNECT: Duration = Duration::from_millis(50);
const LONGEST_RECONNECT: Duration = Duration::from_secs(2);

/// What a run did.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Records that the sink took, repeats included.
    pub delivered: u64,
    /// Records that were parked when a `once` run finished. Zero for a run that was stopped.
    pub parked: u64,
}

/// What lasts from one session to the next.
struct Run<'a> {
    route: &'a Route,
    address: Address,
    destination: Box<dyn Destination>,
    stop: &'a CancellationToken,
    delivered: AtomicU64,
}

impl Route {
    /// Checks what can be checked without a server.
    pub fn validate(&self) -> Result<()> {
        self.endpoints().map(|_| ())
    }

    fn endpoints(&self) -> Result<(Address, Box<dyn Destination>)> {
        let address = Address::of_source(self)?;
        let is_postgres = matches!(address, Address::Postgres(_));
        if !is_postgres && (self.mode == Some(Mode::Tail) || self.notify) {
            return Err(Error::config("tailing and NOTIFY need PostgreSQL")
                .with_help("leave out --mode tail and --notify"));
        }
        if self.on_sent == Some(OnSent::Keep) && (self.mode == Some(Mode::Poll) || !is_postgres) {
            return Err(claim::polling_cannot_keep());
        }
        Ok((address, <dyn Destination>::of_route(self)?))
    }

    /// Relays until `stop` is cancelled or, with `once`, until what was there is delivered.
    /// Outages are waited out. Dropping the future loses nothing, but may repeat some events.
    pub async fn run(&self, stop: &CancellationToken) -> Result<Summary> {
        let (address, destination) = self.endpoints()?;
        let mut run = Run { route: self, address, destination, stop, delivered: AtomicU64::new(0) };
        let parked = run.sessions().await?;
        Ok(Summary { delivered: *run.delivered.get_mut(), parked })
    }
}

impl Run<'_> {
    /// Returns how many records are parked.
    async fn sessions(&self) -> Result<u64> {
        let mut backoff = Backoff::new(FIRST_RECONNECT, LONGEST_RECONNECT);
        let mut trouble = Trouble::new("database");
        let mut has_started = false;
        loop {
            let session = async {
                let Some(session) =
                    self.stop.run_until_cancelled(Session::open(self, !has_started)).await
                else {
                    return Ok(0);
                };
                let on_relaying = || {
                    has_started = true;
                    trouble.clear();
                    backoff.reset();
                };
                session?.relay(on_relaying).await
            };
            let error = match session.await {
                Err(error) if error.is_outage() => error,
                ending => return ending,
            };
            if trouble.report(&error) >= ONCE_PATIENCE && self.route.once && !has_started {
                return Err(error.given_up());
            }
            tokio::select! {
                () = self.stop.cancelled() => return Ok(0),
                () = tokio::time::sleep(backoff.next_delay()) => {}
            }
        }
    }
}
