//! `Cast`, which narrows numbers as Java does: an integer wraps, and a float saturates.

use std::sync::Arc;

use num_bigint::{BigInt, Sign};

use super::{Conversion, Target};
use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Decimal, Kind, Schema, Typed};
use crate::converter::Converter;
use crate::error::Result;

/// `spec` is one type, or a list of `FIELD:TYPE`.
pub(super) fn read(options: &Scope<'_>) -> Result<Target> {
    options.required("spec")?;
    let invalid = || {
        options.invalid("spec", "it must be one TYPE, or a list of FIELD:TYPE").with_help(
            "the types are int8, int16, int32, int64, float32, float64, boolean and string",
        )
    };
    let conversion = |name: &str| {
        Ok(Conversion::Cast(match name.trim().to_ascii_lowercase().as_str() {
            "int8" => Kind::Int8,
            "int16" => Kind::Int16,
            "int32" => Kind::Int32,
            "int64" => Kind::Int64,
            "float32" => Kind::Float,
            "float64" => Kind::Double,
            "boolean" => Kind::Boolean,
            "string" => Kind::String,
            _ => return Err(invalid()),
        }))
    };
    let field = |entry: &str| {
        let (field, kind) = entry.split_once(':').ok_or_else(invalid)?;
        Ok((field.trim().to_owned(), conversion(kind)?))
    };
    match options.list("spec")[..] {
        [kind] if !kind.contains(':') => conversion(kind).map(Target::Whole),
        ref entries => {
            entries.iter().copied().map(field).collect::<Result<_>>().map(Target::Fields)
        }
    }
}

pub(super) fn cast(schema: &Arc<Schema>, value: &Datum, to: &Kind) -> Result<Datum> {
    let cast = match (value, to) {
        (Datum::Array(_) | Datum::Map(_) | Datum::Struct(_), _) => None,
        // Connect spells a value here as it does in a header.
        (_, Kind::String) => {
            let text =
                Converter::Header.convert(Typed::new(schema, value.clone()), &mut Vec::new());
            text?.map(Datum::Text)
        }
        (Datum::Text(text) | Datum::Json(text), _) => parse(&String::from_utf8_lossy(text), to),
        (Datum::Bool(flag), _) => Some(from_integer((*flag).into(), to)),
        (Datum::Int(number), _) => Some(from_integer(*number, to)),
        (Datum::Float(number), _) => Some(from_float((*number).into(), to)),
        (Datum::Double(number), _) => Some(from_float(*number, to)),
        (Datum::Decimal(decimal), Kind::Float | Kind::Double) => parse(&decimal.to_string(), to),
        (Datum::Decimal(decimal), _) => Some(from_integer(whole_part(decimal), to)),
        (Datum::Bytes(_) | Datum::Null, _) => None,
    };
    cast.ok_or_else(|| {
        Error::new(format!("this {} can't be cast to {}", schema.kind.name(), to.name()))
            .with_help("correct the value, or choose another type in spec")
    })
}

/// `None` if the text is no such value.
pub(super) fn parse(text: &str, to: &Kind) -> Option<Datum> {
    Some(match to {
        Kind::Boolean => Datum::Bool(text.eq_ignore_ascii_case("true")),
        Kind::Float => Datum::Float(text.trim().parse().ok()?),
        Kind::Double => Datum::Double(text.trim().parse().ok()?),
        _ => {
            let number = text.parse().ok()?;
            Some(from_integer(number, to)).filter(|narrowed| *narrowed == Datum::Int(number))?
        }
    })
}

fn from_integer(number: i64, to: &Kind) -> Datum {
    match to {
        Kind::Boolean => Datum::Bool(number != 0),
        Kind::Int8 => Datum::Int((number as i8).into()),
        Kind::Int16 => Datum::Int((number as i16).into()),
        Kind::Int32 => Datum::Int((number as i32).into()),
        Kind::Float => Datum::Float(number as f32),
        Kind::Double => Datum::Double(number as f64),
        _ => Datum::Int(number),
    }
}

fn from_float(number: f64, to: &Kind) -> Datum {
    match to {
        Kind::Float => Datum::Float(number as f32),
        Kind::Double => Datum::Double(number),
        Kind::Int64 | Kind::Boolean => from_integer(number as i64, to),
        _ => from_integer((number as i32).into(), to),
    }
}

/// Its low 64 bits.
fn whole_part(Decimal { unscaled, scale }: &Decimal) -> i64 {
    let power = BigInt::from(10).pow(scale.unsigned_abs());
    let whole = if *scale < 0 { unscaled * power } else { unscaled / power };
    let low = whole.iter_u64_digits().next().unwrap_or(0).cast_signed();
    if whole.sign() == Sign::Minus { low.wrapping_neg() } else { low }
}
