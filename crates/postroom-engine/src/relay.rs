//! A route that runs inside a service.

use std::sync::Arc;

use postroom::Handler;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::base::Monitor;
use crate::client::url::SecretUrl;
use crate::sink::inbox::handler_factory;
use crate::{Error, Result, Route, SqlDatabase, Status, Summary};

impl Route {
    /// A route from the outbox in the service's own database, on its own pool.
    ///
    /// The relay polls. It borrows a few connections, each for one statement, and with
    /// `notify` it keeps one. If the pool has none for it for some seconds, it pauses and retries.
    pub fn from_pool<DB: SqlDatabase>(pool: sqlx::Pool<DB>) -> Self {
        let mut route = Self::default();
        route.settings.pool = Some(DB::pool(pool));
        route
    }

    /// A route from Kafka topics, read as a consumer group. `url` is `kafka://HOST:PORT`.
    pub fn from_kafka(url: &str, topics: &[&str], group: &str) -> Result<Self> {
        let mut route = Self::default();
        route.set("from", url)?.set("group", group)?;
        if route.settings.source_scheme() != Some("kafka") {
            return Err(SecretUrl::new(url).unknown_scheme("the source", "kafka://HOST:PORT"));
        }
        topics.iter().try_for_each(|topic| route.set("subscribe", topic).map(|_| ()))?;
        Ok(route)
    }

    /// Delivers to a handler in this process, through the inbox in `pool`'s database.
    ///
    /// Each event is claimed and handled in one transaction, which it may share with others. If
    /// that is rolled back, the handler is called again, so it should act only through the
    /// transaction. Keys run concurrently, each in order. An event whose handler keeps failing or
    /// panicking is parked.
    pub fn to_handler<DB: SqlDatabase>(
        self,
        pool: sqlx::Pool<DB>,
        handler: impl Handler<DB>,
    ) -> Self {
        Self { handler: Some(handler_factory(pool, handler)), ..self }
    }

    /// Runs the route on the current Tokio runtime, until it is stopped, fails or is dropped.
    ///
    /// It installs no signal handler and no logger, and reports through `tracing`.
    pub fn start(self) -> Result<Relay> {
        self.start_until(std::future::pending())
    }

    /// Like [`start`](Self::start), and stops cleanly once `shutdown` completes.
    pub fn start_until(self, shutdown: impl Future<Output = ()> + Send + 'static) -> Result<Relay> {
        self.validate()?;
        let runtime =
            tokio::runtime::Handle::try_current().map_err(|e| Error::config(e.to_string()))?;
        let (stop, monitor) = (CancellationToken::new(), Arc::new(Monitor::default()));
        let span = tracing::info_span!("route", name = self.name());
        let (handle, guard) = (RelayHandle(monitor.clone()), stop.clone().drop_guard());
        let run = async move {
            let signal = async {
                shutdown.await;
                stop.cancel();
                std::future::pending().await
            };
            let run = self.run(&stop, &monitor);
            let ending = tokio::select! { ending = run => ending, never = signal => never };
            if let Err(error) = &ending {
                tracing::error!(fix = error.fix(), "{}", error.message());
            }
            ending
        };
        Ok(Relay { task: runtime.spawn(run.instrument(span)), handle, stop: guard })
    }
}

/// A running route. Dropping it stops the route in the background, and loses nothing.
#[derive(Debug)]
#[must_use = "dropping it stops the route"]
pub struct Relay {
    task: JoinHandle<Result<Summary>>,
    handle: RelayHandle,
    stop: DropGuard,
}

/// A way to look at a [`Relay`] and to wake it, from anywhere. It doesn't keep the relay running.
#[derive(Debug, Clone)]
pub struct RelayHandle(Arc<Monitor>);

impl Relay {
    /// A handle for request handlers and health checks.
    pub fn handle(&self) -> RelayHandle {
        self.handle.clone()
    }

    /// See [`RelayHandle::wake`].
    pub fn wake(&self) {
        self.handle.wake();
    }

    /// See [`RelayHandle::status`].
    pub fn status(&self) -> Status {
        self.handle.status()
    }

    /// Lets what is under way finish, settles it, and returns.
    pub async fn stop(self) -> Result<Summary> {
        drop(self.stop);
        joined(self.task).await
    }

    /// Waits until the route ends: by its shutdown signal, by failing or, with `once`, by finishing.
    pub async fn wait(self) -> Result<Summary> {
        joined(self.task).await
    }
}

async fn joined(task: JoinHandle<Result<Summary>>) -> Result<Summary> {
    task.await.map_err(|error| Error::failed(format!("the relay ended unexpectedly: {error}")))?
}

impl RelayHandle {
    /// Has the relay poll now. Call it after a commit; without it, the next poll finds the event.
    pub fn wake(&self) {
        self.0.wake.notify_one();
    }

    /// How the route is doing at this moment.
    pub fn status(&self) -> Status {
        self.0.status()
    }
}
