//! `DecodeLogicalDecodingMessageContent`: a message's JSON becomes the row of an insert. Before the
//! `EventRouter`, it makes an outbox that has no table.

use std::sync::Arc;

use super::expand::expand_row;
use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Kind, Schema, Typed};
use crate::error::Result;

const MESSAGE: &str = "io.debezium.connector.postgresql.MessageValue";
const ENVELOPE: &str = "io.debezium.connector.postgresql.MessageValue.Envelope";
/// An application's messages have few shapes, and what is worked out for a schema is kept by address.
const MAX_RECENT_SCHEMAS: usize = 16;

#[derive(Clone)]
pub(super) struct DecodeMessage {
    keeps_nulls: bool,
    recent: Vec<Arc<Schema>>,
}

impl DecodeMessage {
    pub(super) fn read(all: &Scope<'_>, options: &Scope<'_>) -> Result<Self> {
        let option = "binary.handling.mode";
        if all.get(option).is_some_and(|mode| !mode.eq_ignore_ascii_case("bytes")) {
            return Err(all.invalid(option, "DecodeLogicalDecodingMessageContent needs bytes"));
        }
        Ok(Self { keeps_nulls: options.flag("fields.null.include", false)?, recent: Vec::new() })
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Typed { schema, datum } = &mut draft.value;
        if schema.name.as_deref() != Some(MESSAGE) {
            return Ok(());
        }
        let at = schema.require("message")?;
        let row = match datum.field(at).field(schema.fields()[at].schema.require("content")?) {
            Datum::Bytes(content) => expand_row(content, self.keeps_nulls),
            _ => None,
        };
        let row = row.ok_or_else(|| {
            Error::new("the message's content is no JSON object")
                .with_help("leave other messages out with message.prefix.include.list")
        })?;
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        for (index, field) in schema.fields().iter().enumerate().filter(|(index, _)| *index != at) {
            values.push(if field.name == "op" {
                Datum::literal("c")
            } else {
                datum.take_field(index)
            });
            fields.push(field.clone());
        }
        fields.push(Field::new("after", row.schema));
        values.push(row.datum);
        let schema = self.share(Kind::Struct(fields).required().named(ENVELOPE));
        (draft.key, draft.value) =
            (Typed::nothing(), Typed { schema, datum: Datum::Struct(values) });
        Ok(())
    }

    fn share(&mut self, schema: Schema) -> Arc<Schema> {
        // Only the row, which comes last, differs from message to message.
        let known =
            self.recent.iter().find(|known| known.fields().last() == schema.fields().last());
        known.cloned().unwrap_or_else(|| {
            self.recent.truncate(MAX_RECENT_SCHEMAS - 1);
            self.recent.insert(0, schema.into());
            self.recent[0].clone()
        })
    }
}
