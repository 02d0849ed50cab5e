//! A Debezium connector's config, as a route's source and as defaults for its connections.

use std::borrow::Cow;
use std::sync::Arc;

use postroom_debezium::{Connector, Lookup, Properties};
use sha2::{Digest, Sha256};

use super::url::SecretUrl;
use super::{Options, producer};
use crate::{Error, Result, Route};

#[derive(Clone)]
pub(crate) struct ConnectorSetting {
    pub(crate) connector: Arc<Connector>,
    /// Differs between two runs whose filters may let different tables through.
    pub(crate) filters: String,
}

impl std::fmt::Debug for ConnectorSetting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "connector {:?}", self.connector.name)
    }
}

fn look_up(lookup: Lookup<'_>) -> Result<String, String> {
    match lookup {
        // The variable's own error would show a value that isn't UTF-8.
        Lookup::Env(name) => std::env::var(name).map_err(|_| "it is not set".to_owned()),
        Lookup::File(path) => std::fs::read_to_string(path).map_err(|error| error.to_string()),
    }
}

impl Route {
    /// Makes this a route that stands in for a connector with these options.
    #[doc(hidden)]
    pub fn set_connector(&mut self, properties: &Properties) -> Result<&mut Self> {
        let connector = Connector::new(properties, &look_up).map_err(|error| {
            error.help.into_iter().fold(Error::config(error.message), Error::with_help)
        })?;
        let filters = hex::encode(&Sha256::digest(&connector.table_filters)[..8]);
        self.connector = Some(ConnectorSetting { connector: Arc::new(connector), filters });
        Ok(self)
    }

    /// Whether the route reads tables' changes, rather than an outbox or topics.
    #[doc(hidden)]
    pub(crate) fn is_capture(&self) -> bool {
        self.connector.is_some() || !self.capture.is_empty()
    }

    /// The route, with its connector's database unless `from` replaces that.
    pub(crate) fn with_connectors_source(&self) -> Result<Cow<'_, Self>> {
        let (Some(setting), None, None) = (&self.connector, &self.from, &self.from_pool) else {
            return Ok(Cow::Borrowed(self));
        };
        let parameters = &setting.connector.database.parameters;
        if parameters.is_empty() {
            return Err(Error::config("the connector's config names no database")
                .with_help("pass --from postgres://USER@HOST/DATABASE, or set database.hostname"));
        }
        let mut from_options = Options::default();
        let own = parameters.iter().map(|(name, value)| (*name, value.as_str()));
        own.chain(self.from_options.exposed()).for_each(|option| from_options.insert(option));
        let from = Some(SecretUrl::new("postgres://"));
        Ok(Cow::Owned(Self { from, from_options, ..self.clone() }))
    }

    /// The route, with its connector's brokers and producer settings beneath its own.
    pub(crate) fn with_connectors_sink(&self) -> Result<Cow<'_, Self>> {
        let Some(ConnectorSetting { connector, .. }) = &self.connector else {
            return Ok(Cow::Borrowed(self));
        };
        let brokers = connector.brokers.as_ref().filter(|_| self.handler.is_none()).map(|list| {
            // Java's client takes a listener's name before a broker, and ignores it.
            let brokers = list.split(',').filter_map(|broker| broker.rsplit("://").next());
            SecretUrl::new(&format!("kafka://{}", brokers.collect::<Vec<_>>().join(",")))
        });
        let to = self.to.clone().or(brokers);
        if to.as_ref().is_none_or(|url| url.split().0 != "kafka") {
            return Ok(Cow::Borrowed(self));
        }
        let mut to_options = producer::translate(&connector.producer, &self.to_options)?;
        let create_topics = self
            .create_topics
            .or(connector.topic_creation.as_ref().map(|topics| topics.partitions));
        // As in Java's producer. Some consumers can't read what postroom would choose.
        let mut given = to_options.exposed().chain(self.to_options.exposed());
        let is_chosen =
            given.any(|(name, _)| matches!(name, "compression.type" | "compression.codec"));
        drop(given);
        if !is_chosen {
            to_options.insert(("compression.type", "none"));
        }
        // Kafka Connect leaves a missing topic to the broker, which may be set to create it.
        if create_topics.is_none() {
            to_options.insert(("allow.auto.create.topics", "true"));
        }
        self.to_options.exposed().for_each(|option| to_options.insert(option));
        Ok(Cow::Owned(Self { to, to_options, create_topics, ..self.clone() }))
    }
}
