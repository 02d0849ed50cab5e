//! The decoding plugins, and what each is asked for.

use crate::quote;

/// A slot's plugin, with the options of its stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Plugin {
    Pgoutput {
        publications: Vec<String>,
        /// Whether to send what `pg_logical_emit_message` wrote. It needs PostgreSQL 14.
        messages: bool,
    },
    /// Sends the changes of every table, but neither truncations nor messages.
    Decoderbufs,
}

impl Plugin {
    /// pgoutput, for the changes in one publication.
    pub fn pgoutput(publication: &str) -> Self {
        Self::Pgoutput { publications: vec![publication.to_owned()], messages: false }
    }

    /// As in `pg_replication_slots`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Pgoutput { .. } => "pgoutput",
            Self::Decoderbufs => "decoderbufs",
        }
    }

    pub(crate) fn options(&self) -> Vec<(&'static str, String)> {
        let Self::Pgoutput { publications, messages } = self else { return Vec::new() };
        let names: Vec<String> = publications.iter().map(|name| quote::identifier(name)).collect();
        let mut options =
            vec![("proto_version", "1".to_owned()), ("publication_names", names.join(","))];
        options.extend(messages.then(|| ("messages", "true".to_owned())));
        options
    }
}
