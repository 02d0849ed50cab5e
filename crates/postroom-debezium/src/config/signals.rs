//! Debezium's signals: where they come from, and what one asks for.
//!
//! An error here is about one signal. Debezium logs such a signal and goes on, and so should the caller.

use fancy_regex::Regex;
use serde_json::Value as Json;

use super::{Connector, Properties, Scope};
use crate::Error;
use crate::envelope::is_legal_topic;
use crate::error::Result;
use crate::java::Pattern;

const QUOTES: [char; 2] = ['"', '`'];

/// The Kafka channel. It has no `Debug`: it may hold secrets.
#[derive(Clone)]
pub struct SignalTopic {
    /// `signal.kafka.topic`.
    pub name: String,
    /// `signal.kafka.bootstrap.servers`.
    pub brokers: Option<String>,
    /// `signal.consumer.*`, under the Java client's names. They are not checked here.
    pub consumer: Properties,
}

#[derive(Debug, Clone)]
pub enum Signal {
    /// An incremental or a blocking snapshot.
    Start(TableChoice),
    Stop(TableChoice),
    Pause,
    Resume,
}

/// The tables that a signal is about.
#[derive(Debug, Clone)]
pub struct TableChoice {
    /// Empty for all.
    tables: Vec<Collection>,
    conditions: Vec<(Collection, String)>,
}

/// Debezium reads a collection's name as a pattern, and also as a name that may be quoted.
#[derive(Debug, Clone)]
struct Collection {
    pattern: Option<Pattern>,
    name: String,
}

impl TableChoice {
    pub fn includes(&self, schema: &str, table: &str) -> bool {
        self.tables.is_empty() || self.tables.iter().any(|tables| tables.has(schema, table))
    }

    /// The SQL condition that the table's rows must meet, from `additional-conditions`.
    pub fn condition(&self, schema: &str, table: &str) -> Option<&str> {
        let found = self.conditions.iter().find(|(tables, _)| tables.has(schema, table));
        found.map(|(_, condition)| condition.as_str())
    }

    fn read(data: &Json) -> Result<Self> {
        let is_blocking = match data["type"].as_str().map(str::to_ascii_lowercase).as_deref() {
            None | Some("incremental") => false,
            Some("blocking") => true,
            Some(_) => return Err(malformed("its type is neither incremental nor blocking")),
        };
        let list = |member: &str| match &data[member] {
            Json::Null => Ok(&[][..]),
            Json::Array(items) => Ok(&items[..]),
            _ => Err(malformed(&format!("its {member} is no array"))),
        };
        let tables = list("data-collections")?.iter().map(|name| Collection::read(name.as_str()));
        let mut conditions = Vec::new();
        for entry in list("additional-conditions")? {
            let tables = Collection::read(entry["data-collection"].as_str())?;
            let filter = entry["filter"].as_str().map(str::trim);
            let filter = filter.ok_or_else(|| malformed("a condition has no filter"))?;
            let filter = if is_blocking { condition_of_select(filter)? } else { filter };
            conditions.extend((!filter.is_empty()).then(|| (tables, filter.to_owned())));
        }
        // Debezium 2 has this spelling too, for one condition on every table.
        if let Some(filter) = data["additional-condition"].as_str().filter(|it| !it.is_empty()) {
            conditions.push((Collection::read(Some(".*"))?, filter.to_owned()));
        }
        Ok(Self { tables: tables.collect::<Result<_>>()?, conditions })
    }
}

/// A blocking snapshot's filter is a whole statement. Its order is of no account to a consumer.
fn condition_of_select(select: &str) -> Result<&str> {
    let form = r#"(?is)\Aselect\s+\*\s+from\s+[^\s;]+(?:\s+where\s+(.+?))?(?:\s+order\s+by\s+[\w\s,."`]+)?\s*;?\z"#;
    let found = Regex::new(form).ok().and_then(|form| form.captures(select).ok()?);
    found.map(|found| found.get(1).map_or("", |condition| condition.as_str())).ok_or_else(|| {
        Error::new("the filter of a blocking snapshot is not of a form that postroom can run")
            .with_help("write it as SELECT * FROM TABLE WHERE CONDITION")
    })
}

impl Collection {
    fn read(name: Option<&str>) -> Result<Self> {
        let name = name.ok_or_else(|| malformed("a collection's name is no string"))?.trim();
        let pattern = Pattern::ignoring_case(name);
        match pattern {
            Err(why) if !name.contains(QUOTES) => Err(malformed(&format!("{name:?}: {why}"))),
            _ => Ok(Self { pattern: pattern.ok(), name: name.replace(QUOTES, "") }),
        }
    }

    fn has(&self, schema: &str, table: &str) -> bool {
        let name = format!("{schema}.{table}");
        self.name == name || self.pattern.iter().any(|pattern| pattern.matches(&name) == Ok(true))
    }
}

fn malformed(why: &str) -> Error {
    Error::new(format!("the signal can't be read: {why}")).with_help(
        r#"send another, with data such as {"data-collections": ["public.orders"], "type": "incremental"}"#,
    )
}

fn parse_object(json: &[u8]) -> Result<Json> {
    let object = serde_json::from_slice(json).ok().filter(Json::is_object);
    object.ok_or_else(|| malformed("it holds no JSON object"))
}

fn interpret(kind: &str, data: impl FnOnce() -> Result<Json>) -> Result<Option<Signal>> {
    Ok(Some(match kind {
        "execute-snapshot" => match TableChoice::read(&data()?)? {
            choice if choice.tables.is_empty() => {
                return Err(malformed("it names no table in data-collections"));
            }
            choice => Signal::Start(choice),
        },
        "stop-snapshot" => Signal::Stop(TableChoice::read(&data()?)?),
        "pause-snapshot" => Signal::Pause,
        "resume-snapshot" => Signal::Resume,
        "log" | "snapshot-window-open" | "snapshot-window-close" => return Ok(None),
        _ => {
            let shown: String = kind.chars().take(80).collect();
            return Err(Error::new(format!("postroom has no signal of type {shown:?}")).with_help(
                "it has execute-snapshot, stop-snapshot, pause-snapshot and resume-snapshot",
            ));
        }
    }))
}

impl Connector {
    /// What a row of the table of signals asks for, by its `type` and `data`, if anything.
    pub fn signal(&self, kind: &str, data: Option<&str>) -> Result<Option<Signal>> {
        let data = data.filter(|data| !data.trim().is_empty()).unwrap_or("{}");
        interpret(kind, || parse_object(data.as_bytes()))
    }

    /// The same of a record of the topic of signals, whose key is the topic prefix that it is for.
    pub fn kafka_signal(&self, key: Option<&[u8]>, value: &[u8]) -> Result<Option<Signal>> {
        if key != Some(self.settings.prefix.as_bytes()) {
            return Ok(None);
        }
        let signal = parse_object(value)?;
        let kind = signal["type"].as_str().ok_or_else(|| malformed("it has no type"))?;
        interpret(kind, || match &signal["data"] {
            data @ (Json::Object(_) | Json::Null) => Ok(data.clone()),
            _ => Err(malformed("its data is no JSON object")),
        })
    }
}

/// `signal.data.collection`, whether or not its channel is enabled.
pub(super) fn read_table(options: &Scope<'_>) -> Result<Option<(String, String)>> {
    let option = "signal.data.collection";
    let Some(name) = options.get(option) else { return Ok(None) };
    let mut is_quoted = false;
    let parts = name.split(|c| {
        is_quoted ^= QUOTES.contains(&c);
        c == '.' && !is_quoted
    });
    match parts.map(|part| part.trim_matches(QUOTES)).collect::<Vec<_>>()[..] {
        [schema, table] if !schema.is_empty() && !table.is_empty() && !name.contains(',') => {
            Ok(Some((schema.to_owned(), table.to_owned())))
        }
        _ => Err(options.invalid(option, "it must name one table, as SCHEMA.TABLE")),
    }
}

/// Whether `signal.enabled.channels` has this one.
pub(super) fn has_channel(options: &Scope<'_>, channel: &str) -> Result<bool> {
    let option = "signal.enabled.channels";
    let channels = options.list(option);
    if channels.iter().any(|channel| !["source", "kafka"].contains(channel)) {
        return Err(options.invalid(option, "postroom has only the channels source and kafka"));
    }
    Ok(channels.contains(&channel) || channels.is_empty() && channel == "source")
}

impl SignalTopic {
    pub(super) fn read(options: &Scope<'_>, prefix: &str) -> Result<Option<Self>> {
        if !has_channel(options, "kafka")? {
            return Ok(None);
        }
        let option = "signal.kafka.topic";
        let name = options.get(option).map_or_else(|| format!("{prefix}-signal"), str::to_owned);
        if !is_legal_topic(&name) {
            return Err(options.invalid(option, "a topic has up to 249 letters, digits and . _ -"));
        }
        let consumer = options.under("signal.consumer.").into_iter();
        let mut consumer: Properties =
            consumer.map(|(name, value)| (name.into(), value.trim().into())).collect();
        let brokers = options.get("signal.kafka.bootstrap.servers").map(str::to_owned);
        Ok(Some(Self {
            name,
            brokers: consumer.shift_remove("bootstrap.servers").or(brokers),
            consumer,
        }))
    }
}
