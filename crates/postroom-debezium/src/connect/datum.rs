//! Values, which mean nothing without their schema.

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use num_bigint::{BigInt, Sign};

use super::Schema;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Datum {
    #[default]
    Null,
    Bool(bool),
    /// An integer of any width, or one of Connect's dates and times.
    Int(i64),
    Float(f32),
    Double(f64),
    /// UTF-8.
    Text(Bytes),
    /// Valid JSON that no schema describes. It is text, except in JSON without schemas.
    Json(Bytes),
    Bytes(Bytes),
    Decimal(Box<Decimal>),
    Array(Vec<Datum>),
    Map(Vec<(Bytes, Datum)>),
    /// One value for each of the schema's fields.
    Struct(Vec<Datum>),
}

impl Datum {
    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into().into())
    }

    pub(crate) const fn literal(text: &'static str) -> Self {
        Self::Text(Bytes::from_static(text.as_bytes()))
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub(crate) fn as_int(&self) -> Option<i64> {
        if let Self::Int(number) = self { Some(*number) } else { None }
    }

    pub(crate) fn as_text(&self) -> Option<Cow<'_, str>> {
        if let Self::Text(text) = self { Some(String::from_utf8_lossy(text)) } else { None }
    }

    /// A struct's field. Every field of a null is null.
    pub(crate) fn field(&self, index: usize) -> &Self {
        static NULL: Datum = Datum::Null;
        if let Self::Struct(fields) = self { fields.get(index).unwrap_or(&NULL) } else { &NULL }
    }

    pub(crate) fn take_field(&mut self, index: usize) -> Self {
        let Self::Struct(fields) = self else { return Self::Null };
        fields.get_mut(index).map(std::mem::take).unwrap_or_default()
    }

    /// Connect reads a null as its schema's default.
    pub(crate) fn or_default<'a>(&'a self, schema: &'a Schema) -> &'a Self {
        schema.default.as_ref().filter(|_| self.is_null()).unwrap_or(self)
    }

    pub(crate) fn fill_default(&mut self, schema: &Schema) {
        if let Some(default) = schema.default.as_ref().filter(|_| self.is_null()) {
            *self = default.clone();
        }
    }
}

/// `unscaled` times ten to the power of minus `scale`.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Decimal {
    pub(crate) unscaled: BigInt,
    pub(crate) scale: i32,
}

/// As Java's `BigDecimal` writes it, with an exponent when it is tiny or its scale is negative.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.unscaled.sign() == Sign::Minus { "-" } else { "" };
        let digits = self.unscaled.magnitude().to_string();
        let exponent = digits.len() as i64 - 1 - i64::from(self.scale);
        match usize::try_from(self.scale) {
            Ok(0) => write!(f, "{sign}{digits}"),
            Ok(scale) if exponent >= -6 => {
                let digits = "0".repeat((scale + 1).saturating_sub(digits.len())) + &digits;
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                write!(f, "{sign}{whole}.{fraction}")
            }
            _ => {
                let (first, rest) = digits.split_at(1);
                let point = if rest.is_empty() { "" } else { "." };
                write!(f, "{sign}{first}{point}{rest}E{exponent:+}")
            }
        }
    }
}
