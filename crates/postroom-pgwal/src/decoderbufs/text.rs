//! The plugin's binary values, written as PostgreSQL writes them under
//! [`SESSION_SETTINGS`](postroom_model::SESSION_SETTINGS).

use std::fmt::{Display, LowerExp};

use postroom_model::Value;

use super::malformed;
use super::proto::{Datum, Field};
use crate::Error;

const BYTEA: u32 = 17;
const FLOAT8: u32 = 701;
const MONEY: u32 = 790;
const DATE: u32 = 1082;
const TIME: u32 = 1083;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const TIMETZ: u32 = 1266;

const DAY_US: i64 = 86_400_000_000;
/// The plugin adds this to a date, to the infinite ones too, which then wrap around.
const DAYS_FROM_1970_TO_2000: i32 = 10_957;

pub(super) fn value(field: Field, max_value_bytes: usize) -> Result<Value, Error> {
    let Some(datum) = field.datum else { return Ok(Value::Null) };
    let text = match (datum, field.type_oid) {
        (Datum::UnchangedToast(_), _) => return Ok(Value::UnchangedToast),
        (Datum::Bytes(bytes), BYTEA) => format!("\\x{}", hex::encode(bytes)).into(),
        (Datum::Text(text) | Datum::Bytes(text), _) => text,
        (Datum::Bool(is_true), _) => if is_true { "t" } else { "f" }.into(),
        (Datum::Int32(days), DATE) => date(days).into(),
        (Datum::Int32(number), _) => number.to_string().into(),
        (Datum::Int64(cents), MONEY) => money(cents).into(),
        (Datum::Int64(us), TIME) => clock(us).into(),
        (Datum::Int64(us), TIMESTAMP) => timestamp(us, "").into(),
        (Datum::Int64(us), TIMESTAMPTZ) => timestamp(us, "+00").into(),
        (Datum::Int64(number), _) => number.to_string().into(),
        (Datum::Float(number), _) => float(number, f32::DIGITS).into(),
        (Datum::Double(number), FLOAT8) => float(number, f64::DIGITS).into(),
        // The plugin keeps the instant and loses the zone.
        (Datum::Double(us), TIMETZ) => (clock((us as i64).rem_euclid(DAY_US)) + "+00").into(),
        (Datum::Double(_), oid) => return Err(malformed(format!("type {oid} came as a double"))),
        (Datum::Point(point), _) => {
            format!("({},{})", float(point.x, f64::DIGITS), float(point.y, f64::DIGITS)).into()
        }
    };
    Ok(match text.len() {
        size if size > max_value_bytes => Value::TooLarge { size_bytes: size as u64 },
        _ => Value::Text(text),
    })
}

/// The shortest text that reads back the same, with an exponent where the type's `digits` end.
fn float(number: impl Display + LowerExp, digits: u32) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific.replace("inf", "Infinity");
    };
    match exponent.parse::<i64>() {
        Ok(exponent) if !(-4..digits.into()).contains(&exponent) => {
            format!("{mantissa}e{exponent:+03}")
        }
        _ => number.to_string(),
    }
}

fn money(cents: i64) -> String {
    let mut whole = (cents.unsigned_abs() / 100).to_string();
    for place in (1..whole.len()).rev().skip(2).step_by(3) {
        whole.insert(place, ',');
    }
    format!("{}${whole}.{:02}", if cents < 0 { "-" } else { "" }, cents.unsigned_abs() % 100)
}

fn date(days: i32) -> String {
    match days.wrapping_sub(DAYS_FROM_1970_TO_2000) {
        i32::MAX => "infinity".to_owned(),
        i32::MIN => "-infinity".to_owned(),
        _ => on_day(days.into(), ""),
    }
}

fn timestamp(us: i64, zone: &str) -> String {
    match us {
        i64::MAX => "infinity".to_owned(),
        i64::MIN => "-infinity".to_owned(),
        _ => on_day(us.div_euclid(DAY_US), &format!(" {}{zone}", clock(us.rem_euclid(DAY_US)))),
    }
}

/// PostgreSQL's years go far beyond jiff's, but the calendar repeats every 400 of them.
fn on_day(days_from_1970: i64, time: &str) -> String {
    const CYCLE_DAYS: i64 = 146_097;
    let within_cycle = jiff::SignedDuration::from_hours(24 * days_from_1970.rem_euclid(CYCLE_DAYS));
    let date = jiff::civil::date(1970, 1, 1).saturating_add(within_cycle);
    let year = i64::from(date.year()) + 400 * days_from_1970.div_euclid(CYCLE_DAYS);
    let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
    format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
}

fn clock(us: i64) -> String {
    let (seconds, fraction) = (us / 1_000_000, format!(".{:06}", us % 1_000_000));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{:02}:{:02}:{:02}{fraction}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_spelt_as_postgres_does() {
        let doubles = [1.5, 1e14, 1e15, 1e-4, -2.5e-5, 1e100, -0.0, f64::NAN, f64::NEG_INFINITY];
        assert_eq!(
            doubles.map(|number| float(number, f64::DIGITS)).join(" "),
            "1.5 100000000000000 1e+15 0.0001 -2.5e-05 1e+100 -0 NaN -Infinity"
        );
        assert_eq!(float(1e6f32, f32::DIGITS), "1e+06");
        assert_eq!([5, -99_999, 123_456_789].map(money), ["$0.05", "-$999.99", "$1,234,567.89"]);
    }

    #[test]
    fn times_reach_as_far_as_postgres_does() {
        assert_eq!(timestamp(-63_517_824_000_000_000, "+00"), "0044-03-15 00:00:00+00 BC");
        assert_eq!(timestamp(-500_000, ""), "1969-12-31 23:59:59.5");
        assert_eq!(clock(DAY_US), "24:00:00");
        let days = [-2_147_472_692, -2_147_472_691, 2_145_042_905];
        assert_eq!(days.map(date), ["infinity", "-infinity", "5874897-12-31"]);
    }
}
