//! `MaskField`: what stands in for a value.

use bytes::Bytes;

use super::cast::parse;
use crate::Error;
use crate::connect::{Datum, Schema};
use crate::error::Result;
use crate::types::{Codec, Decimals};

pub(super) fn mask(schema: &Schema, value: &Datum, replacement: Option<&str>) -> Result<Datum> {
    let masked = match (value, replacement) {
        (Datum::Text(_) | Datum::Json(_), _) => Some(Datum::text(replacement.unwrap_or_default())),
        (Datum::Bool(_), None) => Some(Datum::Bool(false)),
        (Datum::Array(_), None) => Some(Datum::Array(Vec::new())),
        (Datum::Map(_), None) => Some(Datum::Map(Vec::new())),
        (Datum::Int(_) | Datum::Float(_) | Datum::Double(_), _) => {
            parse(replacement.unwrap_or("0"), &schema.kind)
        }
        // Connect forgets the scale, and its converter then fails.
        (Datum::Decimal(decimal), _) => {
            let codec = Codec::Decimal { mode: Decimals::Precise, scale: Some(decimal.scale) };
            let number = Bytes::from(replacement.unwrap_or("0").to_owned());
            codec.decode(&number).filter(|number| !number.is_null())
        }
        _ => None,
    };
    masked.ok_or_else(|| {
        let with = if replacement.is_some() { " with that replacement" } else { "" };
        Error::new(format!("a value of type {} can't be masked{with}", schema.kind.name()))
            .with_help("drop the field instead, with ReplaceField or column.exclude.list")
    })
}
