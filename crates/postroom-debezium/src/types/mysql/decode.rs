//! From what `SELECT` gives for a column to its value.

use bytes::Bytes;

use super::json;
use crate::connect::Datum;
use crate::types::time::{self, Unit};
use crate::types::{Binary, Decimals, decimal};

/// An empty GEOMETRYCOLLECTION, and a point at the origin, each after an SRID of 0.
const NO_GEOMETRY: &[u8] = b"\0\0\0\0\x01\x07\0\0\0\0\0\0\0";
const ORIGIN: &[u8] = b"\0\0\0\0\x01\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MySqlCodec {
    /// `BOOLEAN`.
    NonZero,
    /// The converters' idea of true, as a boolean or as 0 and 1.
    Positive {
        as_number: bool,
    },
    /// An unsigned `bigint`, in the bits of a signed one.
    Wrapped,
    Decimal {
        mode: Decimals,
        scale: i32,
    },
    WidenedFloat,
    Bit,
    Bits {
        bytes: usize,
    },
    /// `zero` stands for the year 0000.
    Year {
        zero: i64,
    },
    Time(Unit),
    Calendar(Box<Calendar>),
    /// An enum's, as the stream has it.
    EscapedLabel,
    /// As the stream has it.
    Json {
        keeps_numbers: bool,
    },
    Binary(Binary),
    Point,
    Geometry,
    Vector,
}

/// A type with a date in it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Calendar {
    pub(super) moment: Moment,
    /// Whether the years up to 99 are taken for 1970 to 2069.
    adjusts_years: bool,
    /// Stands for a date that no calendar has, such as 0000-00-00.
    pub(super) zero: Datum,
    pub(super) null: Datum,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Moment {
    Date(Unit),
    DateTime(Unit),
    Timestamp { digits: usize },
}

impl MySqlCodec {
    /// `None` if this is not such a value.
    pub(crate) fn decode(&self, bytes: &Bytes) -> Option<Datum> {
        let text = || str::from_utf8(bytes).ok();
        let number = || text()?.parse::<i128>().ok();
        Some(match self {
            Self::NonZero => Datum::Bool(number()? != 0),
            Self::Positive { as_number: false } => Datum::Bool(number()? > 0),
            Self::Positive { as_number: true } => Datum::Int((number()? > 0).into()),
            Self::Wrapped => Datum::Int(text()?.parse::<u64>().ok()?.cast_signed()),
            Self::Decimal { mode, scale } => {
                decimal::decode(unfilled(text()?), *mode, Some(*scale))?
            }
            Self::WidenedFloat => Datum::Double(text()?.parse::<f32>().ok()?.into()),
            Self::Bit => Datum::Bool(bytes.iter().any(|byte| *byte != 0)),
            Self::Bits { bytes: count } => {
                let padded = bytes.iter().rev().copied().chain(std::iter::repeat(0));
                Datum::Bytes(padded.take(*count).collect())
            }
            Self::Year { zero } => match text()?.parse().ok()? {
                0 => Datum::Int(*zero),
                year => Datum::Int(full_year(year)),
            },
            Self::Time(unit) => time::duration(text()?, *unit)?,
            Self::Calendar(calendar) => calendar.decode(text()?)?,
            Self::EscapedLabel if bytes.contains(&b',') => Datum::text(text()?.replace(',', r"\,")),
            Self::EscapedLabel => Datum::Text(bytes.clone()),
            Self::Json { keeps_numbers } => {
                Datum::Text(json::streamed(bytes, *keeps_numbers)?.into())
            }
            Self::Binary(binary) => binary.encode(bytes.clone()),
            Self::Point => {
                let [wkb, srid] = geometry(bytes)?;
                let coordinate = |at: usize| {
                    let number = bytes.get(at..at + 8)?.try_into().ok()?;
                    let is_big_endian = bytes.get(4) == Some(&0);
                    let read = if is_big_endian { f64::from_be_bytes } else { f64::from_le_bytes };
                    Some(Datum::Double(read(number)))
                };
                Datum::Struct(vec![coordinate(9)?, coordinate(17)?, wkb, srid])
            }
            Self::Geometry => Datum::Struct(geometry(bytes)?.into()),
            Self::Vector => {
                let (numbers, []) = bytes.as_chunks() else { return None };
                Datum::Array(
                    numbers.iter().map(|it| Datum::Float(f32::from_le_bytes(*it))).collect(),
                )
            }
        })
    }

    /// A value of this type that stands for none.
    pub(crate) fn zero(&self) -> Datum {
        let bytes = match self {
            Self::EscapedLabel | Self::Binary(_) | Self::Bit | Self::Bits { .. } | Self::Vector => {
                &b""[..]
            }
            Self::Json { .. } => b"{}",
            Self::Calendar(calendar) => return calendar.moment.epoch(),
            Self::Point => ORIGIN,
            Self::Geometry => NO_GEOMETRY,
            _ => b"0",
        };
        self.decode(&Bytes::from_static(bytes)).unwrap_or_default()
    }

    /// What a NULL becomes.
    pub(crate) fn null(&self) -> Datum {
        if let Self::Calendar(calendar) = self { calendar.null.clone() } else { Datum::Null }
    }
}

impl Calendar {
    pub(super) fn new(moment: Moment, adjusts_years: bool, zero: Datum) -> Self {
        Self { moment, adjusts_years, zero, null: Datum::Null }
    }

    pub(super) fn decode(&self, text: &str) -> Option<Datum> {
        let (year, rest) = text.split_once('-')?;
        let year: i64 = year.parse().ok()?;
        let value = match year {
            0..100 if self.adjusts_years => {
                self.moment.decode(&format!("{}-{rest}", full_year(year)))
            }
            _ => self.moment.decode(text),
        };
        // A mode of the server lets in February 31 too.
        let is_well_formed = || rest.bytes().all(|c| c.is_ascii_digit() || b"- :.".contains(&c));
        value.or_else(|| is_well_formed().then(|| self.zero.clone()))
    }
}

impl Moment {
    pub(super) fn decode(self, text: &str) -> Option<Datum> {
        match self {
            Self::Date(unit) => time::date(text, unit),
            Self::DateTime(unit) => time::timestamp(text, unit),
            Self::Timestamp { digits } => time::zoned_timestamp(text, digits),
        }
    }

    pub(super) fn epoch(self) -> Datum {
        let moment =
            if let Self::Timestamp { .. } = self { Self::Timestamp { digits: 0 } } else { self };
        moment.decode("1970-01-01").unwrap_or_default()
    }
}

fn full_year(year: i64) -> i64 {
    match year {
        0..70 => year + 2000,
        70..100 => year + 1900,
        _ => year,
    }
}

/// Without the zeros that `ZEROFILL` puts before it.
fn unfilled(number: &str) -> &str {
    let whole = number.split('.').next().unwrap_or_default();
    let zeros = whole.len() - whole.trim_start_matches('0').len();
    &number[zeros.min(whole.len().saturating_sub(1))..]
}

/// The WKB and the SRID, which comes before it. MariaDB has an empty value too.
fn geometry(bytes: &Bytes) -> Option<[Datum; 2]> {
    if bytes.is_empty() {
        return geometry(&Bytes::from_static(NO_GEOMETRY));
    }
    let srid = match i32::from_le_bytes(*bytes.first_chunk()?) {
        0 => Datum::Null,
        srid => Datum::Int(srid.into()),
    };
    Some([Datum::Bytes(bytes.slice(4..)), srid])
}
