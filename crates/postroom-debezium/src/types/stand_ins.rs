//! What is sent where a column's value is unknown, or doesn't fit Debezium's schema for it.

use bytes::Bytes;
use md5::{Digest, Md5};
use num_bigint::BigInt;
use postroom_model::{Type, TypeKind};

use super::decode::hstore;
use super::{Binary, Codec, Decimals, Modes, MySqlCodec, sparse};
use crate::connect::{Datum, Decimal, Kind, Schema, logical};

/// The most that Connect reads as a time of day. MySQL's `time` is a duration.
const DAY_MS: i64 = 86_400_000;

impl Codec {
    /// What Debezium invents for a NOT NULL column that an old row doesn't hold.
    pub(crate) fn zero(&self) -> Datum {
        let text = match self {
            Self::MySql(codec) => return codec.zero(),
            Self::Text | Self::Bool | Self::Bit | Self::Bits | Self::Unknown { .. } => "",
            Self::Hstore { .. } | Self::Vector(_) => "",
            Self::Int | Self::Float | Self::Double | Self::Decimal { .. } | Self::Money(_) => "0",
            Self::Bytea(_) => r"\x",
            Self::Date(_) => "1970-01-01",
            Self::Time { .. } | Self::ZonedTime { .. } => "00:00:00",
            Self::Timestamp(_) => "1970-01-01 00:00:00",
            Self::ZonedTimestamp { .. } => return Datum::literal("1970-01-01T00:00:00Z"),
            Self::Interval { .. } => "PT0S",
            Self::Point => "(0,0)",
            // An empty GEOMETRYCOLLECTION.
            Self::Geometry => "010700000000000000",
            Self::SparseVector => "{}/0",
            Self::Array { .. } => "{}",
        };
        self.decode(&Bytes::from_static(text.as_bytes())).unwrap_or_default()
    }

    /// What a NULL becomes.
    pub(crate) fn null(&self) -> Datum {
        if let Self::MySql(codec) = self { codec.null() } else { Datum::Null }
    }

    /// What stands for a large value that an update left alone. Debezium has none for some types,
    /// and sends a null that a consumer takes for the value. Those get one in the manner of the rest.
    pub(crate) fn placeholder(&self, data_type: &Type, modes: &Modes) -> Datum {
        let bytes = &modes.placeholder;
        let text = String::from_utf8_lossy(bytes).into_owned();
        let codes = bytes.iter().map(|byte| byte.cast_signed());
        let holds_uuids =
            matches!(&data_type.kind, TypeKind::Array { element } if element.name == "uuid");
        match self {
            Self::Hstore { as_map } => {
                hstore(vec![(text.clone().into(), Some(text.into()))], *as_map)
            }
            Self::Array { .. } if holds_uuids => {
                let uuid = uuid::Builder::from_md5_bytes(Md5::digest(bytes).into()).into_uuid();
                Datum::Array(vec![Datum::text(uuid.to_string())])
            }
            Self::Array { element, .. } | Self::Vector(element) => {
                Datum::Array(match element.zero() {
                    Datum::Int(_) => codes.map(|code| Datum::Int(code.into())).collect(),
                    Datum::Float(_) => codes.map(|code| Datum::Float(code.into())).collect(),
                    Datum::Double(_) => codes.map(|code| Datum::Double(code.into())).collect(),
                    Datum::Bool(_) => codes.map(|code| Datum::Bool(code % 2 != 0)).collect(),
                    _ => vec![element.placeholder(data_type, modes)],
                })
            }
            Self::SparseVector => {
                let entry = |(index, code): (u32, i8)| {
                    (index.to_string().into(), Datum::Double(code.into()))
                };
                let entries = (1..).zip(codes).map(entry).collect();
                Datum::Struct(vec![Datum::Int(bytes.len() as i64), Datum::Map(entries)])
            }
            Self::Geometry => Datum::Struct(vec![Datum::Bytes(bytes.clone()), Datum::Null]),
            Self::Decimal { mode: Decimals::Precise, scale: None } => {
                Datum::Struct(vec![Datum::Int(0), Datum::Bytes(bytes.clone())])
            }
            Self::Decimal { mode: Decimals::Precise, scale: Some(scale) } => Datum::Decimal(
                Decimal { unscaled: BigInt::from_signed_bytes_be(bytes), scale: *scale }.into(),
            ),
            Self::Bytea(Binary::Bytes)
            | Self::Unknown { binary: Binary::Bytes, .. }
            | Self::MySql(MySqlCodec::Binary(Binary::Bytes))
            | Self::Bits => Datum::Bytes(bytes.clone()),
            _ if matches!(self.zero(), Datum::Text(_)) => Datum::text(text),
            _ => Datum::Null,
        }
    }
}

/// Whether Connect couldn't read this value by this schema. Debezium sends a null in its place.
pub(crate) fn outgrows(schema: &Schema, value: &Datum) -> bool {
    match (&schema.kind, value) {
        (Kind::Array(schema), Datum::Array(items)) if !schema.optional => {
            items.iter().any(|item| item.is_null() || outgrows(schema, item))
        }
        (Kind::Struct(_), _) if schema.name.as_deref() == Some(sparse::NAME) => {
            value.field(0).as_int() > Some(i16::MAX.into())
        }
        (Kind::Int32, Datum::Int(time_ms)) if schema.name.as_deref() == Some(logical::TIME) => {
            !(0..=DAY_MS).contains(time_ms)
        }
        _ => false,
    }
}

/// The schema, made fit for any value that [`outgrows`] it.
pub(crate) fn widened(schema: &Schema, codec: &Codec) -> Schema {
    let kind = match &schema.kind {
        Kind::Int32 if matches!(codec, Codec::MySql(MySqlCodec::Time(_))) => {
            return Kind::Int64.required();
        }
        Kind::Array(items) if schema.name.is_none() => {
            Kind::Array(widened(items, codec).optional().into())
        }
        _ if schema.name.as_deref() == Some(sparse::NAME) => sparse::schema(Kind::Int32).kind,
        other => other.clone(),
    };
    Schema { kind, ..schema.clone() }
}
