//! The transforms that rename topics.

use std::sync::Arc;

use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Kind, PerSchema, Schema, Typed, shared};
use crate::envelope::Adjustment;
use crate::error::Result;
use crate::java::{DateFormat, Pattern, Rewrite};

/// From two options, each given with its value.
pub(super) fn read_rewrite(
    options: &Scope<'_>,
    regex: (&str, &str),
    replacement: (&str, &str),
) -> Result<Rewrite> {
    Pattern::new(regex.1).map_err(|why| options.invalid(regex.0, why))?;
    Rewrite::new(regex.1, replacement.1).map_err(|why| options.invalid(replacement.0, why))
}

fn require_rewrite(options: &Scope<'_>, regex: &str, replacement: &str) -> Result<Rewrite> {
    read_rewrite(
        options,
        (regex, options.required(regex)?),
        (replacement, options.required(replacement)?),
    )
}

#[derive(Clone)]
pub(super) struct RegexRouter(Rewrite);

impl RegexRouter {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        require_rewrite(options, "regex", "replacement").map(Self)
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        if let Some(topic) = self.0.apply(&draft.topic)? {
            draft.topic = topic;
        }
        Ok(())
    }
}

/// A topic that is named after the record's time.
#[derive(Clone)]
pub(super) struct TimestampRouter {
    topic: String,
    time: DateFormat,
}

impl TimestampRouter {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        let time = DateFormat::new(options.get("timestamp.format").unwrap_or("yyyyMMdd"));
        Ok(Self {
            topic: options.get("topic.format").unwrap_or("${topic}-${timestamp}").to_owned(),
            time: time.map_err(|why| options.invalid("timestamp.format", why))?,
        })
    }

    pub(super) fn apply(&self, draft: &mut Draft) -> Result<()> {
        let time_ms = draft.timestamp_ms.ok_or_else(|| {
            Error::new("the record has no timestamp")
                .with_help("only the EventRouter gives it one, so put the transform after that")
        })?;
        let time = self.time.format(time_ms);
        let time =
            time.ok_or_else(|| Error::new("the record's timestamp is after the year 9999"))?;
        draft.topic =
            self.topic.replace("${topic}", &draft.topic).replace("${timestamp}", &time).into();
        Ok(())
    }
}

/// `ByLogicalTableRouter`: several tables on one topic, with their keys kept apart.
#[derive(Clone)]
pub(super) struct LogicalTableRouter {
    topics: Rewrite,
    /// Added to each key, to say which table it is from.
    key_field: Option<Field>,
    key_values: Option<Rewrite>,
    names: Adjustment,
    keys: PerSchema<Arc<Schema>>,
    envelopes: PerSchema<Arc<Schema>>,
}

impl LogicalTableRouter {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        options.get("logical.table.cache.size");
        let key_field = options.get("key.field.name").unwrap_or("__dbz__physicalTableIdentifier");
        let key_values = options
            .get("key.field.regex")
            .map(|_| require_rewrite(options, "key.field.regex", "key.field.replacement"));
        Ok(Self {
            topics: require_rewrite(options, "topic.regex", "topic.replacement")?,
            key_field: (options.flag("key.enforce.uniqueness", true)?)
                .then(|| Field::new(key_field, shared::STRING.clone())),
            key_values: key_values.transpose()?,
            names: Adjustment::read(options, "schema.name.adjustment.mode")?,
            keys: PerSchema::default(),
            envelopes: PerSchema::default(),
        })
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Some(topic) = self.topics.apply(&draft.topic)?.filter(|topic| !topic.is_empty()) else {
            return Ok(());
        };
        let renamed = |schema: &Schema, part: &str, fields: Vec<Field>| {
            let name = self.names.schema_name(&format!("{topic}.{part}"));
            Arc::new(Schema { kind: Kind::Struct(fields), ..schema.clone() }.named(name))
        };
        let Draft { key, value, .. } = draft;
        if key.datum.is_null() {
            *key = Typed::nothing();
        } else {
            let schema = self.keys.get(&key.schema, || {
                let fields = key.schema.require_struct()?.iter().chain(&self.key_field);
                Field::check_names(fields.clone())?;
                Ok(renamed(&key.schema, "Key", fields.cloned().collect()))
            })?;
            key.schema = schema.clone();
            if let (Datum::Struct(fields), Some(_)) = (&mut key.datum, &self.key_field) {
                let table = self
                    .key_values
                    .as_mut()
                    .map_or(Ok(None), |rewrite| rewrite.apply(&draft.topic))?;
                fields.push(Datum::text(&**table.as_ref().unwrap_or(&draft.topic)));
            }
        }
        if value.schema.is_envelope() && !value.datum.is_null() {
            let rename_row = |field: &Field| match &field.name[..] {
                b"before" | b"after" => {
                    let schema = renamed(&field.schema, "Value", field.schema.fields().to_vec());
                    Field { schema, name: field.name.clone() }
                }
                _ => field.clone(),
            };
            let schema = self.envelopes.get(&value.schema, || {
                Ok(renamed(
                    &value.schema,
                    "Envelope",
                    value.schema.fields().iter().map(rename_row).collect(),
                ))
            })?;
            value.schema = schema.clone();
        }
        draft.topic = topic;
        Ok(())
    }
}
