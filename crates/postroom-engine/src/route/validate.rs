//! What can be checked of a route without a server.

use postroom::Dialect;
use postroom::schemas::Schemas;

use super::claim;
use crate::config::{Mode, OnSent, refuse};
use crate::db::Address;
use crate::sink::{self, Destination};
use crate::source::capture::Capture;
use crate::{Error, Result, Route};

pub(super) enum Origin {
    Outbox(Address),
    Capture(Capture),
    #[cfg(feature = "kafka")]
    Kafka(std::sync::Arc<crate::source::kafka::Subscription>),
}

impl Route {
    /// Checks what can be checked without a server.
    pub fn validate(&self) -> Result<()> {
        self.parts().map(|_| ())
    }

    /// Looks at the destination, and at these topics of it, without changing anything.
    #[doc(hidden)]
    pub async fn check_destination(&self, topics: &[String]) -> Result<Vec<crate::Finding>> {
        Ok(sink::of_route(self)?.check(topics).await)
    }

    pub(super) fn parts(&self) -> Result<(Origin, Box<dyn Destination>, Option<Schemas>)> {
        let schemas = self.schemas.as_ref().map(Schemas::load).transpose();
        let schemas = schemas.map_err(|error| Error::config(format!("bad `schemas`: {error}")))?;
        let parts = (self.origin()?, sink::of_route(self)?, schemas);
        sink::refuse_idle_settings(self).map(|()| parts)
    }

    pub(super) fn origin(&self) -> Result<Origin> {
        if self.is_capture() {
            return self.capture_origin();
        }
        let of_capture = [("--snapshot", !self.snapshot.is_empty()), ("--shadow", self.shadow)];
        refuse(&of_capture, "--capture or a connector's config")?;
        if self.reads_kafka() {
            self.refuse_settings_of_tables()?;
            let of_outboxes = [
                ("--mode", self.mode.is_some()),
                ("--topic", self.topic.is_some()),
                ("--start", self.start.is_some()),
                ("--on-sent", self.on_sent.is_some()),
                ("--retention", self.retention.is_some()),
                ("--source-name", self.source_name.is_some()),
                ("--notify", self.notify),
                ("--lanes", self.lanes.is_some()),
                ("--exactly-once", self.exactly_once),
                ("--accept-gap", self.accept_gap.is_some()),
                ("--take-over", self.take_over),
            ];
            refuse(&of_outboxes, "a route that reads an outbox")?;
            return self.subscription();
        }
        let of_kafka = [
            ("--subscribe", !self.subscribe.is_empty()),
            ("--group", self.group.is_some()),
            ("--id-from", self.id_from.is_some()),
        ];
        refuse(&of_kafka, "a route that reads from Kafka")
            .map_err(|error| error.with_help("pass --from kafka://HOST:PORT, or leave it out"))?;
        claim::require_mode_fits(self, self.mode)?;
        let address = Address::of_source(self)?;
        let can_tail = matches!(address, Address::Postgres(_));
        if !can_tail && self.mode == Some(Mode::Tail)
            || self.notify && address.dialect() != Dialect::Postgres
        {
            return Err(Error::config(
                "tailing and NOTIFY need PostgreSQL, and tailing needs its URL",
            )
            .with_help("leave out --mode tail and --notify"));
        }
        if self.on_sent == Some(OnSent::Keep) && (self.mode == Some(Mode::Poll) || !can_tail) {
            return Err(claim::polling_cannot_keep());
        }
        Ok(Origin::Outbox(address))
    }

    fn refuse_settings_of_tables(&self) -> Result<()> {
        let settings = [
            ("--column", self.mapping.has_columns()),
            ("--sent-status", self.mapping.sent_status.is_some()),
            ("--unsent-status", self.mapping.unsent_status.is_some()),
            ("--poll-interval", self.poll_interval.is_some()),
        ];
        refuse(&settings, "a route that reads an outbox")
    }

    fn capture_origin(&self) -> Result<Origin> {
        let of_others = [
            ("--table", self.table != Self::default().table),
            ("--source-name", self.source_name.is_some()),
            ("--mode poll", self.mode == Some(Mode::Poll)),
            ("--on-sent", self.on_sent.is_some_and(|on_sent| on_sent != OnSent::Keep)),
            ("--notify", self.notify),
            ("--lanes", self.lanes.is_some()),
            ("--exactly-once", self.exactly_once),
            ("--accept-gap", self.accept_gap.is_some()),
            ("--retention", self.retention.is_some()),
            ("--subscribe", !self.subscribe.is_empty()),
            ("--group", self.group.is_some()),
            ("--id-from", self.id_from.is_some()),
        ];
        refuse(&of_others, "a route that doesn't capture tables")?;
        self.refuse_settings_of_tables()?;
        if self.connector.is_some() {
            let of_plain =
                [("--capture", !self.capture.is_empty()), ("--topic", self.topic.is_some())];
            refuse(&of_plain, "a route without a connector's config")?;
        }
        if self.shadow {
            let to_inbox =
                self.to.as_ref().is_some_and(|to| !matches!(to.split().0, "kafka" | "stdout"));
            if to_inbox || self.handler.is_some() {
                return Err(Error::config(
                    "a shadow must have no effects, so it needs Kafka or stdout",
                )
                .with_help(
                    "pass --to stdout, or --to kafka://… for topics that begin with `shadow.`",
                ));
            }
            let of_readers =
                [("--snapshot", !self.snapshot.is_empty()), ("--start", self.start.is_some())];
            refuse(&of_readers, "a route that is no shadow")?;
        }
        Capture::new(self).map(Origin::Capture)
    }

    #[cfg(feature = "kafka")]
    fn subscription(&self) -> Result<Origin> {
        let brokers = self.from.as_ref().map_or("", |url| url.split().1);
        Ok(Origin::Kafka(crate::source::kafka::Subscription::new(brokers, self)?.into()))
    }

    #[cfg(not(feature = "kafka"))]
    fn subscription(&self) -> Result<Origin> {
        Err(Error::built_without_kafka())
    }
}
