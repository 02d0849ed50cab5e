//! Reading and checking a connector's config.

mod connector;

pub use connector::{Connector, Database, Plugin, PublicationMode, SnapshotMode, TopicCreation};

use crate::Error;
use crate::error::Result;

/// A connector's options as Kafka Connect takes them, in the order they were written.
pub type Properties = indexmap::IndexMap<String, String>;

/// What a placeholder asks the caller for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lookup<'a> {
    /// The value of this environment variable.
    Env(&'a str),
    /// The whole text of the file at this path.
    File(&'a str),
}

/// Reads a connector file, whose form is told from its text, and the worker's properties if any.
///
/// The result stands alone, so `postroom convert` can print it: the worker's converters are filled
/// in, its brokers and security become `producer.override.*`, and placeholders stay as they are.
pub fn read_config(_text: &str, _worker: Option<&str>) -> Result<Properties> {
    Err(Error::new("this build can't read connector files yet"))
}

/// Whether the value of this option must not be printed.
pub fn is_secret(option: &str) -> bool {
    let option = option.to_ascii_lowercase();
    ["password", "secret", "jaas.config", "user.info", "keystore.key", "credentials", "token"]
        .iter()
        .any(|word| option.contains(word))
}
