//! Where records go. A new sink is a module here, and one arm of [`Destination::of_route`].

pub(crate) mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod stdout;

use std::fmt;

use crate::config::Route;
use crate::pipeline::Sink;
use crate::{Error, Result};

const FORMS: &str = "kafka://HOST:PORT or stdout";

/// A sink's settings, checked. It displays as what tells it from other destinations, with no secret.
pub(crate) trait Destination: fmt::Display + Send + Sync {
    /// Starts a sink without waiting for the other side.
    fn open(&self) -> Result<Box<dyn Sink>>;
}

impl dyn Destination {
    pub(crate) fn of_route(route: &Route) -> Result<Box<Self>> {
        let url = route.to.as_ref().ok_or_else(|| {
            Error::config("no destination was given, and delivery consumes events").with_help(
                format!("pass --to {FORMS}; `postroom peek` shows events without consuming them"),
            )
        })?;
        match url.split() {
            ("stdout", "") => Ok(Box::new(stdout::Stdout::new(route)?)),
            #[cfg(feature = "kafka")]
            ("kafka", brokers) => Ok(Box::new(kafka::Kafka::new(brokers, route)?)),
            #[cfg(not(feature = "kafka"))]
            ("kafka", _) => Err(Error::config("this build of postroom has no Kafka client")
                .with_help("build it with the `kafka` feature")),
            _ => Err(url.unknown_scheme("the destination", FORMS)),
        }
    }
}

/// Sinks whose client blocks do their work on a thread.
fn spawn_thread(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(work);
    thread.map(|_| ()).map_err(|error| Error::failed(format!("cannot start a thread: {error}")))
}
