//! A route's settings. Flags, files and programs all set them here, by the same keys.

mod connector;
mod keywords;
mod options;
mod parse;
mod producer;
mod retention;
pub(crate) mod url;

use std::path::PathBuf;
use std::time::Duration;

use postroom::TableName;

use self::connector::ConnectorSetting;
use self::keywords::Switch;
pub(crate) use self::keywords::{Mode, OnReject, OnSent, Start, keywords};
pub(crate) use self::options::Options;
pub(crate) use self::retention::Retention;
use self::url::SecretUrl;
use crate::db::Pool;
use crate::error::suggest;
use crate::outbox::{Mapping, Template};
use crate::sink::inbox::HandlerFactory;
use crate::{Error, Result};

const KEYS: &[&str] = &[
    "from",
    "to",
    "from_option",
    "to_option",
    "name",
    "table",
    "mode",
    "topic",
    "source_name",
    "start",
    "on_sent",
    "once",
    "take_over",
    "poll_interval",
    "notify",
    "create_topics",
    "column",
    "sent_status",
    "unsent_status",
    "max_event_size",
    "on_reject",
    "retention",
    "inbox_retention",
    "lanes",
    "exactly_once",
    "accept_gap",
    "subscribe",
    "group",
    "id_from",
    "inbox_table",
    "consumer",
    "apply",
    "workers",
    "attempts",
    "schemas",
    "capture",
    "snapshot",
    "shadow",
];

/// These begin the state keys of routes that read no outbox.
const OF_KAFKA: &str = "kafka:";
const OF_CAPTURE: &str = "capture:";

#[derive(Clone)]
pub(crate) struct HandlerSetting(pub(crate) HandlerFactory);

impl std::fmt::Debug for HandlerSetting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a handler")
    }
}

/// The way from one source to one sink.
#[derive(Debug, Clone)]
pub struct Route {
    pub(crate) from: Option<SecretUrl>,
    pub(crate) to: Option<SecretUrl>,
    pub(crate) from_options: Options,
    pub(crate) to_options: Options,
    pub(crate) name: Option<String>,
    pub(crate) table: TableName,
    pub(crate) mode: Option<Mode>,
    pub(crate) topic: Option<Template>,
    pub(crate) source_name: Option<String>,
    pub(crate) start: Option<Start>,
    pub(crate) on_sent: Option<OnSent>,
    pub(crate) once: bool,
    pub(crate) take_over: bool,
    pub(crate) poll_interval: Option<Duration>,
    pub(crate) notify: bool,
    /// How many partitions to give a missing topic.
    pub(crate) create_topics: Option<i32>,
    pub(crate) mapping: Mapping,
    pub(crate) max_event_bytes: usize,
    pub(crate) on_reject: OnReject,
    pub(crate) retention: Option<Retention>,
    pub(crate) inbox_retention: Option<Retention>,
    pub(crate) lanes: Option<u32>,
    pub(crate) exactly_once: bool,
    /// The WAL position at which the gap begins that the route may pass over.
    pub(crate) accept_gap: Option<postroom_pgwal::Lsn>,
    pub(crate) from_pool: Option<Pool>,
    pub(crate) handler: Option<HandlerSetting>,
    pub(crate) subscribe: Vec<String>,
    pub(crate) group: Option<String>,
    pub(crate) id_from: Option<String>,
    pub(crate) inbox_table: Option<TableName>,
    pub(crate) consumer: Option<String>,
    pub(crate) apply: Option<String>,
    pub(crate) workers: Option<usize>,
    /// How often an event's effect may fail before the event is parked.
    pub(crate) attempts: Option<u32>,
    pub(crate) schemas: Option<PathBuf>,
    pub(crate) capture: Vec<TableName>,
    /// Captured tables to read again.
    pub(crate) snapshot: Vec<TableName>,
    pub(crate) shadow: bool,
    pub(crate) connector: Option<ConnectorSetting>,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            from: None,
            to: None,
            from_options: Options::default(),
            to_options: Options::default(),
            name: None,
            table: TableName::new(None, "outbox"),
            mode: None,
            topic: None,
            source_name: None,
            start: None,
            on_sent: None,
            once: false,
            take_over: false,
            poll_interval: None,
            notify: false,
            create_topics: None,
            mapping: Mapping::default(),
            max_event_bytes: 16 << 20,
            on_reject: OnReject::Park,
            retention: None,
            inbox_retention: None,
            lanes: None,
            exactly_once: false,
            accept_gap: None,
            from_pool: None,
            handler: None,
            subscribe: Vec::new(),
            group: None,
            id_from: None,
            inbox_table: None,
            consumer: None,
            apply: None,
            workers: None,
            attempts: None,
            schemas: None,
            capture: Vec::new(),
            snapshot: Vec::new(),
            shadow: false,
            connector: None,
        }
    }
}

impl Route {
    /// Sets one setting, by its key in a config file. `from_option`, `to_option` and `column` take
    /// `NAME=VALUE`. They add up, as do `subscribe`, `capture` and `snapshot`.
    pub fn set(&mut self, key: &str, value: &str) -> Result<&mut Self> {
        if !KEYS.contains(&key) {
            return Err(Error::config(format!("unknown key `{key}`"))
                .with_help(suggest(key, KEYS.iter().copied())));
        }
        self.set_known(key, value).map_err(|error| error.context(format_args!("bad `{key}`")))?;
        Ok(self)
    }

    /// Like [`set`](Self::set), for a chain of calls.
    pub fn with(mut self, key: &str, value: &str) -> Result<Self> {
        self.set(key, value)?;
        Ok(self)
    }

    /// The folder of payload schemas, if the route has one.
    #[doc(hidden)]
    pub fn schemas(&self) -> Option<&std::path::Path> {
        self.schemas.as_deref()
    }

    /// Empties a list of topics or tables, for a flag that replaces a file's.
    #[doc(hidden)]
    pub fn clear(&mut self, key: &str) {
        match key {
            "subscribe" => self.subscribe.clear(),
            "capture" => self.capture.clear(),
            "snapshot" => self.snapshot.clear(),
            _ => {}
        }
    }

    fn set_known(&mut self, key: &str, value: &str) -> Result<()> {
        if value.is_empty() {
            return Err(Error::config("it is empty").with_help("give it a value, or leave it out"));
        }
        let is_on = || Ok(value.parse::<Switch>()? == Switch::On);
        match key {
            "from" => self.from = Some(SecretUrl::new(value)),
            "to" => self.to = Some(SecretUrl::new(value)),
            "from_option" => self.from_options.insert(parse::pair(value)?),
            "to_option" => self.to_options.insert(parse::pair(value)?),
            "name" if [OF_KAFKA, OF_CAPTURE].iter().any(|kind| value.starts_with(kind)) => {
                return Err(Error::config("its beginning is reserved")
                    .with_help("leave out the colon and what comes before it"));
            }
            "name" => self.name = Some(value.to_owned()),
            "table" => self.table = parse::table(value)?,
            "mode" => self.mode = Some(value.parse()?),
            "topic" => self.topic = Some(value.parse()?),
            "source_name" => self.source_name = Some(value.to_owned()),
            "start" => self.start = Some(value.parse()?),
            "on_sent" => self.on_sent = Some(value.parse()?),
            "once" => self.once = is_on()?,
            "take_over" => self.take_over = is_on()?,
            "poll_interval" => self.poll_interval = Some(parse::interval(value)?),
            "notify" => self.notify = is_on()?,
            "create_topics" => self.create_topics = Some(parse::count(value, 1..=100_000)?),
            "subscribe" => {
                self.subscribe.extend(value.split(',').map(|topic| topic.trim().to_owned()))
            }
            "on_reject" => self.on_reject = value.parse()?,
            "retention" => self.retention = Some(value.parse()?),
            "inbox_retention" => self.inbox_retention = Some(value.parse()?),
            "lanes" => self.lanes = Some(parse::count(value, 1..=256)?),
            "exactly_once" => self.exactly_once = is_on()?,
            "accept_gap" => self.accept_gap = Some(parse::position(value)?),
            "group" => self.group = Some(value.to_owned()),
            "id_from" => self.id_from = Some(value.to_owned()),
            "inbox_table" => self.inbox_table = Some(parse::table(value)?),
            "consumer" => self.consumer = Some(value.to_owned()),
            "apply" => self.apply = Some(value.to_owned()),
            "workers" => self.workers = Some(parse::count(value, 1..=64)?),
            "attempts" => self.attempts = Some(parse::count(value, 2..=1_000_000)?),
            "schemas" => self.schemas = Some(value.into()),
            "capture" => self.capture.extend(parse::tables(value)?),
            "snapshot" => self.snapshot.extend(parse::tables(value)?),
            "shadow" => self.shadow = is_on()?,
            "column" => self.mapping.assign(parse::pair(value)?)?,
            "sent_status" => self.mapping.sent_status = Some(value.to_owned()),
            "unsent_status" => self.mapping.unsent_status = Some(value.to_owned()),
            "max_event_size" => self.max_event_bytes = parse::size(value)?,
            _ => return Err(Error::config("nothing reads it")),
        }
        Ok(())
    }

    /// The name under which the route keeps its state. Unless one was set, it is the group's, the
    /// connector's, `capture` or the table's.
    pub fn name(&self) -> &str {
        let of_connector = self.connector.as_ref().map(|setting| setting.connector.name.as_str());
        let usual =
            if self.is_capture() { crate::source::names::CAPTURE } else { self.table.name() };
        self.name.as_deref().or(self.group.as_deref()).or(of_connector).unwrap_or(usual)
    }

    /// What its rows in the state tables go by. A service's relay and its consumer may share both a
    /// name and a database, and must not take each other's parked events.
    pub(crate) fn state_key(&self) -> String {
        let kind = match self.reads_kafka() {
            _ if self.reads_outbox() => "",
            true => OF_KAFKA,
            false => OF_CAPTURE,
        };
        format!("{kind}{}", self.name())
    }

    /// The name under which its events are claimed in an inbox.
    pub(crate) fn consumer_name(&self) -> &str {
        self.consumer.as_deref().or(self.group.as_deref()).unwrap_or(self.name())
    }

    pub(crate) fn reads_outbox(&self) -> bool {
        !self.reads_kafka() && !self.is_capture()
    }

    #[doc(hidden)]
    pub fn reads_kafka(&self) -> bool {
        self.from.as_ref().is_some_and(|url| url.split().0 == "kafka")
    }

    /// For a route from Kafka, `table` can only mean the inbox.
    pub(crate) fn inbox_table(&self) -> TableName {
        self.inbox_table_or(self.reads_kafka().then_some(&self.table))
    }

    pub(crate) fn inbox_table_or(&self, table: Option<&TableName>) -> TableName {
        let named = table.filter(|table| **table != Self::default().table);
        self.inbox_table.as_ref().or(named).cloned().unwrap_or(TableName::new(None, "inbox"))
    }
}

/// The route that a [state key](Route::state_key) stands for, in words.
pub(crate) fn describe_state_key(key: &str) -> String {
    match (key.strip_prefix(OF_KAFKA), key.strip_prefix(OF_CAPTURE)) {
        (Some(name), _) => format!("route \"{name}\" from Kafka"),
        (_, Some(name)) => format!("capturing route \"{name}\""),
        _ => format!("route \"{key}\""),
    }
}

/// Fails if any of these flags is set, since it would do nothing.
pub(crate) fn refuse(flags: &[(&str, bool)], purpose: &str) -> Result<()> {
    flags.iter().find(|(_, is_set)| *is_set).map_or(Ok(()), |(flag, _)| {
        Err(Error::config(format!("{flag} is only for {purpose}")).with_help("leave it out"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(key: &str, value: &str) -> String {
        Route::default().set(key, value).map(|_| ()).unwrap_err().to_string()
    }

    #[test]
    fn near_misses_get_a_suggestion() {
        assert!(refusal("on_send", "mark").contains("did you mean `on_sent`?"));
        assert!(refusal("poll-interval", "1s").contains("did you mean `poll_interval`?"));
        assert!(refusal("mode", "tial").contains("did you mean `tail`?"));
        assert!(refusal("column", "paylod=body").contains("did you mean `payload`?"));
    }

    #[test]
    fn quantities_need_a_unit_and_a_sane_range() {
        for (key, value) in [
            ("poll_interval", "100"),
            ("poll_interval", "0s"),
            ("poll_interval", "500000000000y"),
            ("max_event_size", "1TB"),
            ("create_topics", "true"),
        ] {
            assert!(refusal(key, value).starts_with(&format!("bad `{key}`")));
        }
    }

    #[test]
    fn secrets_stay_out_of_debug_output_and_errors() {
        let mut route = Route::default();
        route.set("from", "postgres://u:hunter2@h/db").unwrap();
        route.set("to_option", "sasl.password=hunter2").unwrap();
        assert!(!format!("{route:?}").contains("hunter2"));
        assert!(!refusal("to_option", "hunter2").contains("hunter2"));
    }
}
