//! A column's default, as Debezium reads it from the statement.

use bytes::Bytes;
use num_bigint::{BigInt, BigUint};
use postroom_model::mysql::ColumnDefinition;

use super::MySqlCodec;
use super::declared::{Declared, EPOCH};
use super::decode::Moment;
use crate::connect::Datum;
use crate::types::Codec;

/// `codec` is the column's in the stream. An expression gives none, nor does a literal that can't be read.
pub(super) fn default_of(
    column: &ColumnDefinition,
    declared: &Declared,
    codec: &Codec,
) -> Option<Datum> {
    let expression = declared.default.as_deref()?;
    let number = match expression.trim().trim_start_matches('+') {
        word if word.eq_ignore_ascii_case("true") => "1",
        word if word.eq_ignore_ascii_case("false") => "0",
        number => number,
    };
    let decode = |text: &str| codec.decode(&Bytes::copy_from_slice(text.as_bytes()));
    let Codec::MySql(own) = codec else {
        return match codec {
            Codec::Text => Some(Datum::text(expression)),
            Codec::Int => decode(&rounded(number, 0)?),
            _ => decode(number),
        };
    };
    match own {
        MySqlCodec::EscapedLabel | MySqlCodec::Json { .. } => Some(Datum::text(expression)),
        MySqlCodec::WidenedFloat => number.parse().ok().map(Datum::Double),
        MySqlCodec::Decimal { scale, .. } => decode(&rounded(number, *scale)?),
        MySqlCodec::Bit => Some(Datum::Bool(number.parse::<u8>().is_ok_and(|bit| bit != 0))),
        MySqlCodec::Bits { .. } => {
            own.decode(&BigUint::parse_bytes(number.as_bytes(), 2)?.to_bytes_be().into())
        }
        MySqlCodec::Year { .. } => {
            MySqlCodec::Year { zero: 2000 }.decode(&number.to_owned().into())
        }
        MySqlCodec::Time(_) => decode(number.rsplit(' ').next().filter(|it| it.contains(':'))?),
        MySqlCodec::Calendar(calendar) => {
            let is_timestamp = matches!(calendar.moment, Moment::Timestamp { .. });
            let value = calendar.decode(number).filter(|_| !is_timestamp || number != EPOCH);
            let epoch = (!column.nullable).then(|| calendar.moment.epoch());
            value.filter(|value| !value.is_null()).or(epoch)
        }
        MySqlCodec::Binary(_) => decode(expression),
        MySqlCodec::Point | MySqlCodec::Geometry | MySqlCodec::Vector => None,
        MySqlCodec::NonZero | MySqlCodec::Positive { .. } | MySqlCodec::Wrapped => {
            decode(&rounded(number, 0)?)
        }
    }
}

/// With `scale` digits after its point, and a half rounded away from zero.
fn rounded(number: &str, scale: i32) -> Option<String> {
    let scale = usize::try_from(scale).ok().filter(|scale| *scale < 100)?;
    let (sign, number) = number.strip_prefix('-').map_or(("", number), |number| ("-", number));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let padded = fraction.chars().chain(std::iter::repeat('0')).take(scale + 1);
    let digits: BigInt = whole.chars().chain(padded).collect::<String>().parse().ok()?;
    let digits = format!("{:0>1$}", ((digits + 5_u8) / 10_u8).to_string(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    Some(format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }))
}
