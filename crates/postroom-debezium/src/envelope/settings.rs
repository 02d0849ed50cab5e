//! The connector's options that decide what its records hold.

use std::sync::Arc;

use super::{Adjustment, is_legal_topic, schemas};
use crate::config::{Scope, Version};
use crate::connect::Schema;
use crate::error::Result;
use crate::java::{Pattern, split_patterns};
use crate::types::{Masks, Modes, MySqlModes, SourceTypes};
use crate::{Binlog, Error};

pub(crate) struct Settings {
    pub(crate) prefix: String,
    pub(super) delimiter: String,
    pub(super) heartbeat_topic: Arc<str>,
    pub(super) transaction_topic: Arc<str>,
    pub(super) message_topic: Arc<str>,
    pub(super) message_schemas: [Arc<Schema>; 2],
    pub(super) messages: NameFilter,
    pub(crate) columns: NameFilter,
    /// `message.key.columns`: tables, and their keys' columns in order.
    pub(super) keys: Vec<(Pattern, Vec<Pattern>)>,
    pub(super) masks: Masks,
    pub(super) source_types: SourceTypes,
    pub(super) modes: Modes,
    /// These two are `None` for PostgreSQL.
    pub(super) mysql_modes: Option<MySqlModes>,
    pub(super) binlog: Option<Binlog>,
    /// Of the `source` block.
    pub(super) source_schema: Schema,
    pub(super) schema_names: Adjustment,
    pub(super) field_names: Adjustment,
    pub(super) skipped: Vec<&'static str>,
    pub(super) skips_unchanged: bool,
    pub(super) has_tombstones: bool,
    pub(super) has_context_headers: bool,
    pub(crate) has_transactions: bool,
}

/// An `.include.list` or an `.exclude.list`.
#[derive(Clone)]
pub(crate) struct NameFilter {
    patterns: Vec<Pattern>,
    includes: bool,
    option: String,
}

impl NameFilter {
    pub(crate) fn read(options: &Scope<'_>, subject: &str) -> Result<Self> {
        let [include, exclude] =
            ["include", "exclude"].map(|verb| format!("{subject}.{verb}.list"));
        let (included, excluded) = (options.patterns(&include)?, options.patterns(&exclude)?);
        let includes = !included.is_empty();
        let [include, exclude] = [include, exclude].map(|option| options.name(&option));
        if includes && !excluded.is_empty() {
            return Err(Error::new(format!("{include} and {exclude} are both set"))
                .with_help("keep one of them"));
        }
        let (patterns, option) = if includes { (included, include) } else { (excluded, exclude) };
        Ok(Self { patterns, includes, option })
    }

    /// Empty unless this is an include list.
    pub(crate) fn included(&self) -> &[Pattern] {
        if self.includes { &self.patterns } else { &[] }
    }

    pub(crate) fn passes(&self, name: &str) -> Result<bool> {
        let matches = Pattern::any_matches(&self.patterns, name);
        Ok(matches.map_err(|error| error.within(&self.option))? == self.includes)
    }
}

impl Settings {
    pub(crate) fn read(
        options: &Scope<'_>,
        binlog: Option<Binlog>,
        has_outbox: bool,
    ) -> Result<Self> {
        let flavor = binlog.as_ref().map(|binlog| binlog.flavor);
        let named_by = if options.get("topic.prefix").is_some() { "topic.prefix" } else { "name" };
        let prefix = options.get(named_by).ok_or_else(|| {
            Error::new("the config has no topic.prefix")
                .with_help("set it to what the topics' names begin with")
        })?;
        let delimiter = options.get("topic.delimiter").unwrap_or(".");
        let topic = |option: &str, parts: &[&str]| -> Result<Arc<str>> {
            let topic = parts.join(delimiter);
            is_legal_topic(&topic).then(|| topic.into()).ok_or_else(|| {
                options.invalid(
                    option,
                    "topics are named after it, and hold only letters, digits and . _ -",
                )
            })
        };
        topic(named_by, &[prefix])?;
        let message_topic = topic("topic.delimiter", &[prefix, "message"])?;
        let heartbeats = options.get("topic.heartbeat.prefix").unwrap_or("__debezium-heartbeat");
        let transactions = options.get("topic.transaction").unwrap_or("transaction");
        let modes = Modes::read(options, flavor.is_some())?;
        Ok(Self {
            prefix: prefix.to_owned(),
            delimiter: delimiter.to_owned(),
            heartbeat_topic: match options.get("topic.heartbeat.name") {
                Some(name) => topic("topic.heartbeat.name", &[name])?,
                None => topic("topic.heartbeat.prefix", &[heartbeats, prefix])?,
            },
            transaction_topic: match options.old("transaction.topic") {
                Some(name) => {
                    topic("transaction.topic", &[&name.replace("${database.server.name}", prefix)])?
                }
                None => topic("topic.transaction", &[prefix, transactions])?,
            },
            message_topic,
            message_schemas: schemas::message(modes.binary.schema()),
            messages: NameFilter::read(&options.only_if(flavor.is_none()), "message.prefix")?,
            columns: NameFilter::read(options, "column")?,
            keys: read_keys(options)?,
            masks: Masks::read(options)?,
            source_types: SourceTypes::read(options)?,
            modes,
            mysql_modes: binlog
                .as_ref()
                .map(|it| MySqlModes::read(options, it, has_outbox))
                .transpose()?,
            binlog,
            source_schema: schemas::source(flavor),
            schema_names: Adjustment::read(options, "schema.name.adjustment.mode")?,
            field_names: match options.old("sanitize.field.names") {
                Some(_) if options.flag("sanitize.field.names", false)? => Adjustment::Avro,
                _ => Adjustment::read(options, "field.name.adjustment.mode")?,
            },
            skipped: read_skipped(options)?,
            skips_unchanged: options.flag("skip.messages.without.change", false)?,
            has_tombstones: options.flag("tombstones.on.delete", true)?,
            has_context_headers: options
                .flag("extended.headers.enabled", options.version() != Some(Version::Two))?,
            has_transactions: options.flag("provide.transaction.metadata", false)?,
        })
    }
}

fn read_keys(options: &Scope<'_>) -> Result<Vec<(Pattern, Vec<Pattern>)>> {
    let option = "message.key.columns";
    let read = |entry: &str| {
        let (table, columns) =
            entry.rsplit_once(':').ok_or("each entry must be TABLE:COLUMN,COLUMN")?;
        let columns = split_patterns(columns).into_iter().map(Pattern::ignoring_case);
        Ok((Pattern::ignoring_case(table.trim())?, columns.collect::<Result<_, String>>()?))
    };
    let entries =
        options.get(option).unwrap_or_default().split(';').filter(|entry| !entry.trim().is_empty());
    entries.map(read).collect::<Result<_, String>>().map_err(|why| options.invalid(option, why))
}

fn read_skipped(options: &Scope<'_>) -> Result<Vec<&'static str>> {
    let option = "skipped.operations";
    let known = |name: &str| {
        ["c", "u", "d", "t", "none"].into_iter().find(|op| name.eq_ignore_ascii_case(op))
    };
    let mut skipped: Vec<_> = (options.list(option).into_iter().map(known).collect::<Option<_>>())
        .ok_or_else(|| options.invalid(option, "it must be none, or a list of c, u, d and t"))?;
    // Debezium 1 had an option of its own for truncates.
    let skips_truncates = if options.is_legacy() {
        options.first_or("truncate.handling.mode", &[("skip", true), ("include", false)])?
    } else {
        skipped.is_empty()
    };
    skipped.extend(skips_truncates.then_some("t"));
    Ok(skipped)
}
