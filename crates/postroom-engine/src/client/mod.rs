//! What clients of any server share: URLs, options, and Kafka's connections.

#[cfg(feature = "kafka")]
pub(crate) mod kafka;
mod options;
pub(crate) mod url;

pub(crate) use self::options::Options;
