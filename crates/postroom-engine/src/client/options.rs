//! Options that are passed on to a client library.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

/// Any value may be a password, so none is ever shown.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options(BTreeMap<String, SecretString>);

impl Options {
    pub(crate) fn insert(&mut self, (name, value): (&str, &str)) {
        self.0.insert(name.to_owned(), value.into());
    }

    pub(crate) fn exposed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.expose_secret()))
    }

    /// For an endpoint that takes no options.
    pub(crate) fn require_none(&self, endpoint: &str) -> crate::Result<()> {
        self.0.keys().next().map_or(Ok(()), |name| {
            Err(crate::Error::config(format!("{endpoint} takes no options, but got `{name}`"))
                .with_fix("leave the option out"))
        })
    }
}
