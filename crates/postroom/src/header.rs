//! The names of the headers that postroom reads and writes.

pub(crate) const TYPE: &str = "type";
pub(crate) const SOURCE: &str = "source";
pub(crate) const SCHEMA_VERSION: &str = "schema-version";
pub(crate) const TRACEPARENT: &str = "traceparent";
pub(crate) const TRACESTATE: &str = "tracestate";
pub(crate) const ID: &str = "id";

/// The relay sets these, and lets no row override them.
pub const RESERVED: [&str; 4] = [ID, TYPE, SOURCE, SCHEMA_VERSION];
