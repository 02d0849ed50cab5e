//! What Kafka's source and sink share: addresses, options, and the state of a client's connections.

mod health;
mod options;

pub(crate) use self::health::Health;
pub(crate) use self::options::{
    Requirement, check_options, client_config, explain_config, parse_brokers,
};

pub(crate) const REQUEST_TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(3);
