//! A route's settings. Flags, files and programs all set them here, by the same keys.

mod connector;
mod options;
mod producer;
mod retention;
pub(crate) mod url;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use postroom::TableName;

use self::connector::ConnectorSetting;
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

const LONGEST_POLL_INTERVAL: Duration = Duration::from_secs(24 * 60 * 60);
/// Twice this, as hexadecimal text, is the most that PostgreSQL can send.
const LARGEST_EVENT_BYTES: u64 = 256 << 20;

/// Defines an enum whose variants are spelt the same in settings and in the state table.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal),+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub(crate) enum $name { $($variant),+ }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(word: &str) -> $crate::Result<Self> {
                match word {
                    $($word => Ok(Self::$variant),)+
                    _ => Err($crate::Error::config(format!("{word:?} is not one of its values"))
                        .with_help($crate::error::suggest(word, [$($word),+]))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}
pub(crate) use keywords;

keywords!(Mode { Poll = "poll", Tail = "tail" });
keywords!(
    /// What a first start does with the rows that are there.
    Start { All = "all", Now = "now" }
);
keywords!(
    /// What becomes of a row once its event is durable.
    OnSent { Mark = "mark", Delete = "delete", Keep = "keep" }
);
keywords!(
    /// What becomes of a rejected event: it is parked with its key's later events behind it, it is
    /// parked and they go on, or the route stops.
    OnReject { Park = "park", Pass = "pass", Stop = "stop" }
);
keywords!(Switch { On = "true", Off = "false" });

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
    pub(crate) poll_interval: Duration,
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
    pub(crate) attempts: u32,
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
            poll_interval: Duration::from_millis(100),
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
            attempts: 5,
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

    fn set_known(&mut self, key: &str, value: &str) -> Result<()> {
        if value.is_empty() {
            return Err(Error::config("it is empty").with_help("give it a value, or leave it out"));
        }
        let is_on = || Ok(value.parse::<Switch>()? == Switch::On);
        match key {
            "from" => self.from = Some(SecretUrl::new(value)),
            "to" => self.to = Some(SecretUrl::new(value)),
            "from_option" => self.from_options.insert(split_pair(value)?),
            "to_option" => self.to_options.insert(split_pair(value)?),
            "name" => self.name = Some(value.to_owned()),
            "table" => self.table = parse_table(value)?,
            "mode" => self.mode = Some(value.parse()?),
            "topic" => self.topic = Some(value.parse()?),
            "source_name" => {
                self.source_name = Some(value.to_owned()).filter(|name| !name.is_empty())
            }
            "start" => self.start = Some(value.parse()?),
            "on_sent" => self.on_sent = Some(value.parse()?),
            "once" => self.once = is_on()?,
            "take_over" => self.take_over = is_on()?,
            "poll_interval" => self.poll_interval = parse_interval(value)?,
            "notify" => self.notify = is_on()?,
            "create_topics" => self.create_topics = Some(parse_count(value, 1..=100_000)?),
            "subscribe" => {
                self.subscribe.extend(value.split(',').map(|topic| topic.trim().to_owned()))
            }
            "on_reject" => self.on_reject = value.parse()?,
            "retention" => self.retention = Some(value.parse()?),
            "inbox_retention" => self.inbox_retention = Some(value.parse()?),
            "lanes" => self.lanes = Some(parse_count(value, 1..=256)?),
            "exactly_once" => self.exactly_once = is_on()?,
            "accept_gap" => self.accept_gap = Some(parse_position(value)?),
            "group" => self.group = Some(value.to_owned()),
            "id_from" => self.id_from = Some(value.to_owned()),
            "inbox_table" => self.inbox_table = Some(parse_table(value)?),
            "consumer" => self.consumer = Some(value.to_owned()),
            "apply" => self.apply = Some(value.to_owned()),
            "workers" => self.workers = Some(parse_count(value, 1..=64)?),
            "attempts" => self.attempts = parse_count(value, 2..=1_000_000)?,
            "schemas" => self.schemas = Some(value.into()),
            "capture" => self.capture.extend(parse_tables(value)?),
            "snapshot" => self.snapshot.extend(parse_tables(value)?),
            "shadow" => self.shadow = is_on()?,
            "column" => self.mapping.assign(split_pair(value)?)?,
            "sent_status" => self.mapping.sent_status = Some(value.to_owned()),
            "unsent_status" => self.mapping.unsent_status = Some(value.to_owned()),
            _ => self.max_event_bytes = parse_size(value)?,
        }
        Ok(())
    }

    /// The name under which the route keeps its state: the group's or the table's, unless one was set.
    pub fn name(&self) -> &str {
        let of_connector = self.connector.as_ref().map(|setting| setting.connector.name.as_str());
        let usual =
            if self.is_capture() { crate::source::names::CAPTURE } else { self.table.name() };
        self.name.as_deref().or(self.group.as_deref()).or(of_connector).unwrap_or(usual)
    }

    /// The name under which its events are claimed in an inbox.
    pub(crate) fn consumer_name(&self) -> &str {
        self.consumer.as_deref().or(self.group.as_deref()).unwrap_or(self.name())
    }

    pub(crate) fn reads_outbox(&self) -> bool {
        !self.reads_kafka() && !self.is_capture()
    }

    pub(crate) fn reads_kafka(&self) -> bool {
        self.from.as_ref().is_some_and(|url| url.split().0 == "kafka")
    }

    /// Where there is no outbox, `table` can only mean the inbox.
    pub(crate) fn inbox_table(&self, has_outbox: bool) -> TableName {
        let named =
            Some(&self.table).filter(|table| !has_outbox && **table != Self::default().table);
        self.inbox_table.as_ref().or(named).cloned().unwrap_or(TableName::new(None, "inbox"))
    }
}

/// The pair is not shown in the error, as it may be a password.
fn split_pair(pair: &str) -> Result<(&str, &str)> {
    let split = pair.split_once('=').map(|(name, value)| (name.trim(), value));
    split
        // In `NAME: VALUE==`, what comes before the `=` is no name.
        .filter(|(name, _)| !name.is_empty() && !name.contains([':', ' ']))
        .ok_or_else(|| Error::config("it has no name before a `=`").with_help("write NAME=VALUE"))
}

fn parse_interval(value: &str) -> Result<Duration> {
    let allowed = Duration::from_millis(1)..=LONGEST_POLL_INTERVAL;
    humantime::parse_duration(value).ok().filter(|interval| allowed.contains(interval)).ok_or_else(
        || {
            Error::config(format!("{value:?} is not a time between 1ms and 24h"))
                .with_help("write a number with its unit, such as 100ms or 2s")
        },
    )
}

fn parse_position(value: &str) -> Result<postroom_pgwal::Lsn> {
    value.parse().map_err(|_| {
        Error::config(format!("{value:?} is not a WAL position"))
            .with_help("copy it from the message with which the route stopped, such as 0/1A2B3C0")
    })
}

fn parse_table(value: &str) -> Result<TableName> {
    value.parse().map_err(|error: postroom::InvalidTableName| Error::config(error.to_string()))
}

/// A comma within double quotes is part of a name.
fn parse_tables(list: &str) -> Result<Vec<TableName>> {
    let mut is_quoted = false;
    let names = list.split(|c| {
        is_quoted ^= c == '"';
        c == ',' && !is_quoted
    });
    names.map(|name| parse_table(name.trim())).collect()
}

fn parse_count<T>(value: &str, allowed: RangeInclusive<T>) -> Result<T>
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd,
{
    value.parse().ok().filter(|count| allowed.contains(count)).ok_or_else(|| {
        Error::config(format!("{value:?} is not a count that it can take")).with_help(format!(
            "give a whole number from {} to {}",
            allowed.start(),
            allowed.end()
        ))
    })
}

fn parse_size(value: &str) -> Result<usize> {
    let bytes = value.parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    let bytes = bytes.filter(|bytes| (1..=LARGEST_EVENT_BYTES).contains(bytes));
    bytes.and_then(|bytes| usize::try_from(bytes).ok()).ok_or_else(|| {
        Error::config(format!("{value:?} is not a size of up to 256MiB"))
            .with_help("write a number with its unit, such as 16MiB")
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
