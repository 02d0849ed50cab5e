//! From the URL and the route's options to librdkafka's properties.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::config::{Options, Route};
use crate::error::nearest;
use crate::pipeline::Ordering;
use crate::{Error, Result};

const DEFAULT_PORT: u16 = 9092;
const JAVA_PARTITIONER: &str = "murmur2_random";

const DEFAULTS: [(&str, &str); 8] = [
    ("client.id", "postroom"),
    ("partitioner", JAVA_PARTITIONER),
    ("compression.codec", "lz4"),
    ("queue.buffering.max.ms", "2"),
    ("allow.auto.create.topics", "false"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
];

/// What the promises rest on: a property's names, the values it may have, and what is at stake.
const REQUIRED: [(&[&str], &[&str], &str); 6] = [
    (&["request.required.acks", "acks"], &["all", "-1"], "an event could be lost"),
    (
        &["message.timeout.ms", "delivery.timeout.ms"],
        &["0"],
        "an event could overtake one that timed out",
    ),
    (&["delivery.report.only.error"], &["false"], "no event would ever count as sent"),
    (&["transactional.id"], &[], "no transaction would ever be committed"),
    (&["bootstrap.servers", "metadata.broker.list"], &[], "the brokers are given in the URL"),
    (&["enable.gapless.guarantee"], &["true"], "an event could overtake one that failed"),
];

/// librdkafka knows these by two names, and would take whichever it happened to be given last.
const ALIASES: [(&str, &str); 2] =
    [("compression.type", "compression.codec"), ("linger.ms", "queue.buffering.max.ms")];

/// Offered as corrections. librdkafka has no list to ask for.
const COMMON_PROPERTIES: &str = "security.protocol sasl.mechanism sasl.username sasl.password \
    ssl.ca.location ssl.certificate.location ssl.key.location ssl.key.password \
    ssl.endpoint.identification.algorithm compression.type linger.ms batch.size client.id \
    message.max.bytes partitioner enable.idempotence";

pub(super) struct Settings {
    /// Sorted, so that the same brokers are the same destination.
    pub(super) brokers: String,
    pub(super) ordering: Ordering,
    pub(super) create_topics: Option<i32>,
    options: Options,
    is_idempotent: bool,
    max_event_bytes: usize,
}

impl Settings {
    pub(super) fn new(brokers: &str, route: &Route) -> Result<Self> {
        let options = &route.to_options;
        for (name, value) in options.exposed() {
            check_option(name, value)?;
        }
        let differs = |property, usual: &str| {
            options
                .exposed()
                .any(|(name, value)| name == property && !value.eq_ignore_ascii_case(usual))
        };
        let is_idempotent = !differs("enable.idempotence", "true");
        // Order within a round needs sequence numbers, and knowing each record's partition.
        let ordering = match is_idempotent && !differs("partitioner", JAVA_PARTITIONER) {
            true => Ordering::NothingPassesAFailure,
            false => Ordering::OnePerKey,
        };
        Ok(Self {
            brokers: parse_brokers(brokers)?,
            ordering,
            create_topics: route.create_topics,
            options: options.clone(),
            is_idempotent,
            max_event_bytes: route.max_event_bytes,
        })
    }

    /// For a client that only asks about topics.
    pub(super) fn admin_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers);
        // The topic's own limit is the one that counts.
        let largest_record = (2 * self.max_event_bytes + (1 << 20)).to_string();
        config.set("message.max.bytes", largest_record);
        let is_required = |name| REQUIRED.iter().any(|(names, ..)| names.contains(&name));
        let options = self.options.exposed().filter(|(name, _)| !is_required(*name));
        for (name, value) in DEFAULTS.into_iter().chain(options) {
            let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
            config.set(alias.map_or(name, |(_, property)| property), value);
        }
        config.set("enable.idempotence", "false");
        config
    }

    /// A broker refuses a whole batch that is over its topic's limit, so none may be.
    pub(super) fn producer_config(&self, max_batch_bytes: usize) -> ClientConfig {
        let mut config = self.admin_config();
        let asked = config.get("batch.size").and_then(|bytes| bytes.parse().ok());
        let batch_bytes = max_batch_bytes.min(asked.unwrap_or(usize::MAX));
        config
            .set("batch.size", batch_bytes.to_string())
            .set("request.required.acks", "all")
            .set("message.timeout.ms", "0")
            .set("enable.idempotence", self.is_idempotent.to_string())
            .set("enable.gapless.guarantee", self.is_idempotent.to_string());
        config
    }
}

fn check_option(name: &str, value: &str) -> Result<()> {
    let unprefixed = name.strip_prefix("topic.").unwrap_or(name);
    if let Some((_, allowed, stake)) =
        REQUIRED.iter().find(|(names, ..)| names.contains(&unprefixed))
    {
        return match allowed.contains(&value) {
            true => Ok(()),
            false => Err(Error::config(format!("Kafka option `{name}` can't be changed: {stake}"))
                .with_help("leave the option out")),
        };
    }
    ClientConfig::new().set(name, value).create_native_config().map(|_| ()).map_err(|error| {
        let error = explain_config(error);
        match nearest(name, COMMON_PROPERTIES.split(' ')).filter(|similar| *similar != name) {
            Some(similar) => error.with_help(format!("did you mean `{similar}`?")),
            None => error,
        }
    })
}

/// rdkafka's own text for a refused property includes its value, which may be a password.
pub(super) fn explain_config(error: KafkaError) -> Error {
    let problem = match error {
        KafkaError::ClientConfig(_, problem, ..) | KafkaError::ClientCreation(problem) => problem,
        other => other.to_string(),
    };
    Error::config(format!("bad Kafka option: {}", problem.trim_end_matches('\0')))
        .with_help("--to-option takes librdkafka's properties")
}

fn parse_brokers(list: &str) -> Result<String> {
    if list.contains('@') {
        return Err(Error::config("a Kafka URL holds no user or password").with_help(
            "pass --to-option security.protocol=SASL_SSL, and likewise sasl.mechanism, \
             sasl.username and sasl.password",
        ));
    }
    let broker = |broker: &str| {
        let (host, port) = match broker.rsplit_once(':').filter(|_| !broker.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|port| *port != 0)?),
            None => (broker, DEFAULT_PORT),
        };
        let marks = if host.starts_with('[') && host.ends_with(']') { "[]:." } else { ".-_" };
        let is_host = !host.is_empty()
            && host.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
        is_host.then(|| format!("{}:{port}", host.to_ascii_lowercase()))
    };
    let brokers = list.trim_end_matches('/').split(',').map(|b| broker(b.trim()));
    let mut brokers: Vec<String> = brokers.collect::<Option<_>>().ok_or_else(|| {
        Error::config("the Kafka URL is malformed").with_help(
            "write kafka://HOST:PORT[,HOST:PORT]; the topic goes in --topic, and settings in --to-option",
        )
    })?;
    brokers.sort();
    brokers.dedup();
    Ok(brokers.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_brokers_are_the_same_destination() {
        assert_eq!(parse_brokers("B:1, a,[::1]:2/").unwrap(), "[::1]:2,a:9092,b:1");
        for bad in ["", "a:x", "a:0", "a:1/topic", "a,,b", "u:p@a:1", "a:1?x=y"] {
            assert!(parse_brokers(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn options_that_would_break_a_promise_are_refused() {
        assert!(check_option("acks", "all").is_ok() && check_option("linger.ms", "9").is_ok());
        for (name, value) in [("acks", "1"), ("topic.acks", "0"), ("delivery.timeout.ms", "5000")] {
            assert!(
                check_option(name, value).unwrap_err().to_string().contains("can't be changed")
            );
        }
    }

    #[test]
    fn a_misspelt_option_is_corrected_without_showing_its_value() {
        let error = check_option("sasl.pasword", "hunter2").unwrap_err().to_string();
        assert!(error.contains("did you mean `sasl.password`?") && !error.contains("hunter2"));
    }
}
