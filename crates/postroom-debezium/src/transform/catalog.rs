//! Every transform that postroom has, by its class.

use super::fields::FieldTransform;
use super::flatten::Flatten;
use super::header_fields::{ChangedColumns, HeaderFrom, HeaderToValue};
use super::headers::InsertHeader;
use super::message::DecodeMessage;
use super::outbox::EventRouter;
use super::partition::PartitionRouting;
use super::routers::{LogicalTableRouter, RegexRouter, TimestampRouter};
use super::timezone::TimezoneConverter;
use super::unwrap::Unwrap;
use super::values::ValueTransform;
use super::{Outcome, STOCK_PACKAGE};
use crate::config::Scope;
use crate::connect::{Datum, Draft, Typed};
use crate::error::Result;

#[derive(Clone)]
pub(super) enum Transform {
    Outbox(Box<EventRouter>),
    Unwrap(Box<Unwrap>),
    Message(DecodeMessage),
    Regex(Box<RegexRouter>),
    LogicalTable(Box<LogicalTableRouter>),
    TimestampRouter(TimestampRouter),
    Partition(PartitionRouting),
    Timezone(TimezoneConverter),
    Fields(FieldTransform),
    Values(ValueTransform),
    Flatten(Flatten),
    InsertHeader(InsertHeader),
    DropHeaders(Vec<String>),
    HeaderFrom(HeaderFrom),
    HeaderToValue(HeaderToValue),
    ChangedColumns(ChangedColumns),
    ReadToInsert,
    Filter,
}

impl Transform {
    /// `options` are the transform's own, among `all` of the connector's.
    pub(super) fn read(all: &Scope<'_>, options: &Scope<'_>) -> Result<Self> {
        let class = options.required("type")?;
        let class = class.strip_prefix(STOCK_PACKAGE).unwrap_or(class);
        let on_key = class.ends_with("$Key");
        Ok(match class {
            "io.debezium.transforms.outbox.EventRouter" => {
                Self::Outbox(EventRouter::read(options)?.into())
            }
            "io.debezium.transforms.ExtractNewRecordState" => {
                Self::Unwrap(Unwrap::read(options)?.into())
            }
            "io.debezium.transforms.UnwrapFromEnvelope" if options.is_legacy() => {
                Self::Unwrap(Unwrap::read(options)?.into())
            }
            "io.debezium.connector.postgresql.transforms.DecodeLogicalDecodingMessageContent" => {
                Self::Message(DecodeMessage::read(all, options)?)
            }
            "io.debezium.transforms.ByLogicalTableRouter" => {
                Self::LogicalTable(LogicalTableRouter::read(options)?.into())
            }
            "io.debezium.transforms.partitions.PartitionRouting" => {
                Self::Partition(PartitionRouting::read(options)?)
            }
            "io.debezium.transforms.TimezoneConverter" => {
                Self::Timezone(TimezoneConverter::read(options)?)
            }
            "io.debezium.transforms.HeaderToValue" => {
                Self::HeaderToValue(HeaderToValue::read(options)?)
            }
            "io.debezium.transforms.ExtractChangedRecordState" => {
                Self::ChangedColumns(ChangedColumns::read(options))
            }
            "io.debezium.connector.mysql.transforms.ReadToInsertEvent" => Self::ReadToInsert,
            "RegexRouter" => Self::Regex(RegexRouter::read(options)?.into()),
            "TimestampRouter" => Self::TimestampRouter(TimestampRouter::read(options)?),
            "Flatten$Key" | "Flatten$Value" => Self::Flatten(Flatten::read(options, on_key)),
            "HeaderFrom$Key" | "HeaderFrom$Value" => {
                Self::HeaderFrom(HeaderFrom::read(options, on_key)?)
            }
            "InsertHeader" => Self::InsertHeader(InsertHeader::read(options)?),
            "DropHeaders" => {
                options.required("headers")?;
                Self::DropHeaders(options.strings("headers"))
            }
            "Filter" => Self::Filter,
            other => match ValueTransform::read(options, other)? {
                Some(transform) => Self::Values(transform),
                None => Self::Fields(FieldTransform::read(options, other)?.ok_or_else(|| {
                    options.invalid("type", "postroom has no such transform").with_help(
                        "it has all of Kafka Connect's own, and Debezium's EventRouter, \
                         ExtractNewRecordState, ExtractChangedRecordState, ByLogicalTableRouter, \
                         DecodeLogicalDecodingMessageContent, HeaderToValue, PartitionRouting, \
                         ReadToInsertEvent and TimezoneConverter",
                    )
                })?),
            },
        })
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<Outcome> {
        match self {
            Self::Outbox(router) => return router.apply(draft),
            Self::Unwrap(unwrap) => return unwrap.apply(draft),
            Self::Filter => return Ok(Outcome::Drop),
            Self::ReadToInsert => read_to_insert(draft),
            Self::Message(decode) => decode.apply(draft)?,
            Self::Regex(router) => router.apply(draft)?,
            Self::LogicalTable(router) => router.apply(draft)?,
            Self::TimestampRouter(router) => router.apply(draft)?,
            Self::Partition(router) => router.apply(draft)?,
            Self::Timezone(converter) => converter.apply(draft),
            Self::Fields(transform) => transform.apply(draft)?,
            Self::Values(transform) => transform.apply(draft)?,
            Self::Flatten(flatten) => flatten.apply(draft)?,
            Self::InsertHeader(insert) => insert.apply(draft),
            Self::DropHeaders(names) => {
                draft.headers.retain(|(header, _)| !names.iter().any(|name| name == header))
            }
            Self::HeaderFrom(transform) => transform.apply(draft)?,
            Self::HeaderToValue(transform) => transform.apply(draft)?,
            Self::ChangedColumns(transform) => transform.apply(draft)?,
        }
        Ok(Outcome::Keep)
    }

    /// Whether Java's transform adds its headers to the list that it was given, and not to a copy.
    pub(super) fn adds_headers_in_place(&self) -> bool {
        matches!(self, Self::Unwrap(_) | Self::ChangedColumns(_))
    }

    /// Whether Java's transform hands on the very list of headers that it was given.
    pub(super) fn hands_headers_on(&self, has_rerouted: bool) -> bool {
        match self {
            Self::Message(_) | Self::Partition(_) | Self::Timezone(_) | Self::ChangedColumns(_) => {
                true
            }
            Self::ReadToInsert => true,
            Self::Regex(_) | Self::LogicalTable(_) => !has_rerouted,
            Self::HeaderToValue(transform) => !transform.moves(),
            _ => false,
        }
    }
}

/// A snapshot's row, as if it had been inserted.
fn read_to_insert(draft: &mut Draft) {
    let Typed { schema, datum: Datum::Struct(fields) } = &mut draft.value else { return };
    let op =
        schema.position("op").filter(|_| schema.is_envelope()).and_then(|at| fields.get_mut(at));
    if let Some(op) = op.filter(|op| **op == Datum::literal("r")) {
        *op = Datum::literal("c");
    }
}
