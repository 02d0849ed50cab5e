//! The two ways in which Connect writes a value as text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::write_list;
use crate::connect::{Datum, Kind, Schema, logical};
use crate::java::format_float;

const DAY_MS: i64 = 86_400_000;

/// A value that holds no others, without quotes.
pub(super) fn write_scalar(datum: &Datum, out: &mut Vec<u8>) {
    let mut write = |text: &str| out.extend_from_slice(text.as_bytes());
    match datum {
        Datum::Bool(true) => write("true"),
        Datum::Bool(false) => write("false"),
        Datum::Int(number) => write(itoa::Buffer::new().format(*number)),
        Datum::Float(number) => write(&format_float(*number)),
        Datum::Double(number) => write(&format_float(*number)),
        Datum::Decimal(decimal) => write(&decimal.to_string()),
        Datum::Bytes(bytes) => write(&BASE64_STANDARD.encode(bytes)),
        Datum::Text(text) | Datum::Json(text) => out.extend_from_slice(text),
        Datum::Null | Datum::Array(_) | Datum::Map(_) | Datum::Struct(_) => write("null"),
    }
}

/// Connect's own dates and times are `java.util.Date`s, which are written as such. `format` chooses
/// by the milliseconds since the epoch.
fn write_leaf(schema: &Schema, datum: &Datum, format: fn(i64) -> &'static str, out: &mut Vec<u8>) {
    let time_ms = datum.as_int().and_then(|number| match schema.name.as_deref()? {
        logical::DATE => number.checked_mul(DAY_MS),
        logical::TIME | logical::TIMESTAMP => Some(number),
        _ => None,
    });
    match time_ms.and_then(|time_ms| jiff::Timestamp::from_millisecond(time_ms).ok()) {
        Some(time) => out.extend(time.strftime(format(time.as_millisecond())).to_string().bytes()),
        None => write_scalar(datum, out),
    }
}

/// Java's `toString`, which is all that `StringConverter` does.
pub(super) fn write_to_string(schema: &Schema, datum: &Datum, out: &mut Vec<u8>) {
    let write_entry = |(name, schema, value): (&[u8], &Schema, &Datum), out: &mut Vec<u8>| {
        out.extend_from_slice(name);
        out.push(b'=');
        write_to_string(schema, value, out);
    };
    match (datum, &schema.kind) {
        (Datum::Array(items), Kind::Array(schema)) => {
            write_list(out, ["[", ", ", "]"], items, |item, out| {
                write_to_string(schema, item, out)
            });
        }
        (Datum::Struct(_), _) if !schema.is_absent => {
            let set = members(schema, datum).filter(|(_, _, value)| !value.is_null());
            write_list(out, ["Struct{", ",", "}"], set, write_entry);
        }
        (Datum::Struct(_) | Datum::Map(_), _) => {
            write_list(out, ["{", ", ", "}"], members(schema, datum), write_entry);
        }
        _ => write_leaf(schema, datum, |_| "%a %b %d %H:%M:%S UTC %Y", out),
    }
}

/// `SimpleHeaderConverter`: nearly JSON, with quotes only around strings that are `nested`.
pub(super) fn write_header(schema: &Schema, datum: &Datum, nested: bool, out: &mut Vec<u8>) {
    match (datum, &schema.kind) {
        (Datum::Array(items), Kind::Array(schema)) => {
            write_list(out, ["[", ",", "]"], items, |item, out| {
                write_header(schema, item, true, out)
            });
        }
        (Datum::Struct(_) | Datum::Map(_), _) => {
            write_list(
                out,
                ["{", ",", "}"],
                members(schema, datum),
                |(name, schema, value), out| {
                    write_quoted(name, out);
                    out.push(b':');
                    write_header(schema, value.or_default(schema), true, out);
                },
            );
        }
        (Datum::Text(text) | Datum::Json(text), _) if nested => write_quoted(text, out),
        (Datum::Bytes(bytes), _) if nested => {
            write_quoted(BASE64_STANDARD.encode(bytes).as_bytes(), out);
        }
        _ => {
            let format = |time_ms| match time_ms {
                ..DAY_MS => "%H:%M:%S%.3fZ",
                _ if time_ms % DAY_MS == 0 => "%Y-%m-%d",
                _ => "%Y-%m-%dT%H:%M:%S%.3fZ",
            };
            write_leaf(schema, datum, format, out);
        }
    }
}

fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for &byte in text {
        if matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    out.push(b'"');
}

/// The fields of a struct or the entries of a map.
fn members<'a>(
    schema: &'a Schema,
    datum: &'a Datum,
) -> Box<dyn Iterator<Item = (&'a [u8], &'a Schema, &'a Datum)> + 'a> {
    match (datum, &schema.kind) {
        (Datum::Map(entries), Kind::Map(schema) | Kind::NumberedMap { values: schema, .. }) => {
            Box::new(entries.iter().map(|(key, value)| (&key[..], &**schema, value)))
        }
        _ => {
            let fields = schema.fields().iter().enumerate();
            Box::new(fields.map(|(at, field)| (&field.name[..], &*field.schema, datum.field(at))))
        }
    }
}
