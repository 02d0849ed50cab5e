//! From a column's text to its value.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use bytes::Bytes;

use super::{Binary, Codec, decimal, literal, sparse, time};
use crate::connect::Datum;
use crate::converter::write_string;
use crate::java::{format_float, sort_as_hash_map};

impl Binary {
    pub(crate) fn encode(self, bytes: Bytes) -> Datum {
        match self {
            Self::Bytes => Datum::Bytes(bytes),
            Self::Base64 => Datum::text(BASE64_STANDARD.encode(bytes)),
            Self::Base64UrlSafe => Datum::text(BASE64_URL_SAFE.encode(bytes)),
            Self::Hex => Datum::text(hex::encode(bytes)),
        }
    }
}

impl Codec {
    /// `None` if this is not the text of such a value.
    pub(crate) fn decode(&self, bytes: &Bytes) -> Option<Datum> {
        let text = || str::from_utf8(bytes).ok();
        Some(match self {
            Self::MySql(codec) => codec.decode(bytes)?,
            Self::Text => Datum::Text(bytes.clone()),
            Self::Bool => Datum::Bool(bytes.starts_with(b"t")),
            Self::Int => Datum::Int(text()?.parse().ok()?),
            Self::Float => Datum::Float(text()?.parse().ok()?),
            Self::Double => Datum::Double(text()?.parse().ok()?),
            Self::Decimal { mode, scale } => decimal::decode(text()?, *mode, *scale)?,
            Self::Money(mode) => decimal::decode(&text()?.replace(['$', ','], ""), *mode, Some(2))?,
            Self::Bytea(binary) => {
                binary.encode(hex::decode(bytes.strip_prefix(br"\x")?).ok()?.into())
            }
            Self::Unknown { binary, is_shape: false } => binary.encode(bytes.clone()),
            Self::Unknown { binary, is_shape: true } => binary.encode(respell(text()?).into()),
            Self::Bit => Datum::Bool(bytes.contains(&b'1')),
            Self::Bits => Datum::Bytes(little_endian(bytes).into()),
            Self::Date(unit) => time::date(text()?, *unit)?,
            Self::Time { unit, step_us } => time::time(text()?, *unit, *step_us)?,
            Self::ZonedTime { step_us } => time::zoned_time(text()?, *step_us)?,
            Self::Timestamp(unit) => time::timestamp(text()?, *unit)?,
            Self::ZonedTimestamp { digits } => time::zoned_timestamp(text()?, *digits)?,
            Self::Interval { as_text } => time::interval(text()?, *as_text)?,
            Self::Hstore { as_map } => hstore(literal::hstore(bytes)?, *as_map),
            Self::Point => point(text()?)?,
            Self::Geometry => geometry(hex::decode(bytes).ok()?)?,
            Self::SparseVector => sparse::decode(bytes)?,
            Self::Vector(element) => {
                let numbers = text()?.trim_matches(['[', ']']).split_terminator([',', ' ']);
                let decode = |number: &str| element.decode(&bytes.slice_ref(number.as_bytes()));
                Datum::Array(numbers.map(decode).collect::<Option<_>>()?)
            }
            Self::Array { element, separator } => {
                let decode = |item: Option<Bytes>| {
                    item.map_or(Some(Datum::Null), |item| element.decode(&item))
                };
                Datum::Array(
                    literal::array(bytes, *separator)?
                        .into_iter()
                        .map(decode)
                        .collect::<Option<_>>()?,
                )
            }
        })
    }
}

/// The number that these binary digits make, without its high zero bytes.
fn little_endian(digits: &[u8]) -> Vec<u8> {
    let first = digits.iter().position(|digit| *digit == b'1').unwrap_or(digits.len());
    let byte = |bits: &[u8]| bits.iter().fold(0, |byte, bit| byte << 1 | u8::from(*bit == b'1'));
    digits[first..].rchunks(8).map(byte).collect()
}

/// A geometric value, with its numbers as Java writes them.
fn respell(shape: &str) -> String {
    let is_mark = |c: char| "()[]{}<>,".contains(c);
    let respell = |piece: &str| {
        let number = piece.trim_end_matches(is_mark);
        number.parse::<f64>().map_or(piece.to_owned(), |n| format_float(n) + &piece[number.len()..])
    };
    shape.split_inclusive(is_mark).map(respell).collect()
}

pub(super) fn hstore(mut entries: Vec<(Bytes, Option<Bytes>)>, as_map: bool) -> Datum {
    sort_as_hash_map(&mut entries);
    if as_map {
        let entry = |(key, value): (_, Option<_>)| (key, value.map_or(Datum::Null, Datum::Text));
        return Datum::Map(entries.into_iter().map(entry).collect());
    }
    let mut json = vec![b'{'];
    for (key, value) in entries {
        if json.len() > 1 {
            json.push(b',');
        }
        write_string(&key, false, &mut json);
        json.push(b':');
        match value {
            Some(value) => write_string(&value, false, &mut json),
            None => json.extend_from_slice(b"null"),
        }
    }
    json.push(b'}');
    Datum::Text(json.into())
}

fn point(text: &str) -> Option<Datum> {
    let (x, y) = text.trim_matches(['(', ')']).split_once(',')?;
    let (x, y): (f64, f64) = (x.parse().ok()?, y.parse().ok()?);
    let wkb = [&[1, 1, 0, 0, 0][..], &x.to_le_bytes(), &y.to_le_bytes()].concat();
    Some(Datum::Struct(vec![
        Datum::Double(x),
        Datum::Double(y),
        Datum::Bytes(wkb.into()),
        Datum::Null,
    ]))
}

/// Extended WKB begins with its byte order, its type and flags, and perhaps an SRID.
fn geometry(ewkb: Vec<u8>) -> Option<Datum> {
    const HAS_SRID: u32 = 0x2000_0000;
    let word = |at: usize| {
        let bytes = ewkb.get(at..at + 4)?.try_into().ok()?;
        Some(if ewkb[0] == 0 { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) })
    };
    let srid = if word(1)? & HAS_SRID == 0 { Datum::Null } else { Datum::Int(word(5)?.into()) };
    Some(Datum::Struct(vec![Datum::Bytes(ewkb.into()), srid]))
}
