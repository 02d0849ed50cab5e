//! Where records go. A new sink is a module, and this file is the only other that names it.

#[cfg(feature = "amqp")]
mod amqp;
pub(crate) mod inbox;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "amqp", feature = "nats", feature = "redis", feature = "webhook"))]
mod remote;
mod stdout;
#[cfg(feature = "webhook")]
mod webhook;

use std::fmt;

use async_trait::async_trait;
use postroom::TableName;

use crate::config::{OnReject, Route, refuse};
use crate::db::{Address, Database};
use crate::pipeline::Sink;
use crate::{Error, Finding, Result};

const FORMS: &str = "kafka://HOST:PORT, a nats://, amqp://, redis:// or https:// URL, stdout, or \
                     the URL of a database with an inbox";

/// A sink's settings, checked. It displays as what tells it from other destinations, with no secret.
#[async_trait]
pub(crate) trait Destination: fmt::Display + Send + Sync {
    async fn open(&self) -> Result<Opened>;

    /// Opens a sink that commits checkpoints, and fences every earlier one of this route.
    async fn open_transactional(&self, _route_id: &str) -> Result<Box<dyn Sink>> {
        Err(exactly_once_needs_kafka())
    }

    /// What stands in the way of events for these topics, or weakens a promise. It changes nothing.
    ///
    /// Opening is enough for a destination that connects and looks at its table then, as an inbox
    /// does.
    async fn check(&self, _topics: &[String]) -> Vec<Finding> {
        self.open().await.err().map(Finding::from).into_iter().collect()
    }

    /// The part of that which every start makes.
    async fn check_at_start(&self, topics: &[String]) -> Vec<Finding> {
        self.check(topics).await
    }
}

/// For a destination whose `setting` is below the route's own limit.
#[cfg(any(feature = "kafka", feature = "nats", feature = "redis"))]
fn size_warning(setting: &str, limit_bytes: usize, max_event_bytes: usize) -> Option<Finding> {
    (limit_bytes < max_event_bytes).then(|| {
        Finding::warning(
            format!("{setting} is {limit_bytes} bytes, so a larger event will be rejected"),
            "raise it if events can be that large, or else lower --max-event-size",
        )
    })
}

pub(crate) struct Opened {
    pub(crate) sink: Box<dyn Sink>,
    /// An inbox's database and table. A source with no database keeps its state there.
    pub(crate) home: Option<(Database, TableName)>,
}

impl Opened {
    fn homeless(sink: impl Sink + 'static) -> Self {
        Self { sink: Box::new(sink), home: None }
    }
}

fn exactly_once_needs_kafka() -> Error {
    Error::config("--exactly-once needs Kafka as the destination")
        .with_help("leave it out; an inbox gives each event one effect, whatever the broker")
}

/// `None` unless `to` names a database.
fn inbox_address(route: &Route) -> Result<Option<Address>> {
    route.to.as_ref().map_or(Ok(None), |url| Address::parse(url, &route.to_options))
}

pub(crate) fn of_route(route: &Route) -> Result<Box<dyn Destination>> {
    let route = &*route.with_connectors_sink()?;
    let is_elsewhere = route.to.as_ref().is_some_and(|url| url.split().0 != "kafka");
    if route.exactly_once && (is_elsewhere || route.handler.is_some()) {
        return Err(exactly_once_needs_kafka());
    }
    let to_inbox = inbox_address(route)?;
    if route.apply.is_some() && to_inbox.is_none() {
        return Err(Error::config("--apply needs a database as the destination")
            .with_help("pass --to with the URL of the database that has the inbox"));
    }
    if route.inbox_retention.is_some() && to_inbox.is_none() && route.handler.is_none() {
        return Err(Error::config("--inbox-retention is only for a route into an inbox")
            .with_help("for an outbox's sent rows, pass --retention"));
    }
    let url = match (&route.handler, &route.to, to_inbox) {
        (Some(handler), None, _) => {
            route.to_options.require_none("a handler")?;
            return Ok((handler.0)(inbox::Settings::new(route)));
        }
        (Some(_), Some(_), _) => {
            return Err(Error::config("a route has a handler or `to`, not both"));
        }
        (None, _, Some(address)) => return Ok(Box::new(inbox::SqlInbox::new(address, route)?)),
        (None, Some(url), None) => url,
        (None, None, None) => {
            return Err(Error::config("no destination was given, and delivery consumes events")
                .with_help(format!(
                    "pass --to {FORMS}; `postroom peek` shows events without consuming them"
                )));
        }
    };
    match url.split() {
        ("stdout", "") => Ok(Box::new(stdout::Stdout::new(route)?)),
        #[cfg(feature = "kafka")]
        ("kafka", brokers) => Ok(Box::new(kafka::Kafka::new(brokers, route)?)),
        #[cfg(feature = "nats")]
        (scheme @ ("nats" | "tls"), rest) => nats::destination(scheme, rest, route),
        #[cfg(feature = "amqp")]
        (scheme @ ("amqp" | "amqps"), rest) => amqp::destination(scheme, rest, route),
        #[cfg(feature = "redis")]
        (scheme @ ("redis" | "rediss"), rest) => redis::destination(scheme, rest, route),
        #[cfg(feature = "webhook")]
        ("http" | "https", _) => webhook::destination(url.exposed(), route),
        (scheme, _) => {
            Err(built_without(scheme)
                .unwrap_or_else(|| url.unknown_scheme("the destination", FORMS)))
        }
    }
}

/// Stdout takes any, since that is how a route is tried out with the settings that it will have.
pub(crate) fn refuse_idle_settings(route: &Route) -> Result<()> {
    let route = &*route.with_connectors_sink()?;
    let scheme = route.to.as_ref().map(|url| url.split().0);
    if scheme == Some("stdout") {
        return Ok(());
    }
    if scheme != Some("kafka") {
        refuse(&[("--create-topics", route.create_topics.is_some())], "a route into Kafka")?;
    }
    let defaults = Route::default();
    let names_an_inbox = route.reads_kafka() && route.table != defaults.table;
    if route.to.is_none() || inbox_address(route)?.is_some() {
        let has_limit = route.max_event_bytes != defaults.max_event_bytes;
        let of_databases = [
            ("--table", names_an_inbox && route.inbox_table.is_some()),
            ("--max-event-size", route.reads_kafka() && has_limit),
        ];
        return refuse(&of_databases, "a route that reads a database");
    }
    let settings = [
        ("--table", names_an_inbox),
        ("--inbox-table", route.inbox_table.is_some()),
        ("--consumer", route.consumer.is_some()),
        ("--workers", route.workers.is_some()),
        ("--attempts", route.attempts.is_some()),
        // With no outbox either, there is no database to park events in.
        ("--on-reject pass", route.on_reject == OnReject::Pass && !route.reads_outbox()),
    ];
    refuse(&settings, "a route into an inbox")
}

/// For a scheme whose sink was left out of this build.
fn built_without(scheme: &str) -> Option<Error> {
    let feature = match scheme {
        "kafka" => "kafka",
        "nats" | "tls" => "nats",
        "amqp" | "amqps" => "amqp",
        "redis" | "rediss" => "redis",
        "http" | "https" => "webhook",
        _ => return None,
    };
    let error = Error::config(format!("this build of postroom can't send to {scheme}:// URLs"));
    Some(error.with_help(format!("build it with the `{feature}` feature")))
}
