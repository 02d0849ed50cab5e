//! Dates, times and intervals, from the ISO text in UTC that PostgreSQL and MySQL write.
//!
//! PostgreSQL's years run to six digits and jiff's to four, so dates are moved by whole 400-year
//! cycles, in which the calendar repeats.

use jiff::SignedDuration;
use jiff::civil::Date;

use crate::connect::{Datum, Kind, Schema, logical};

const SECOND_US: i64 = 1_000_000;
const DAY_US: i64 = 86_400 * SECOND_US;
const CYCLE_DAYS: i64 = 146_097;
const EPOCH: Date = jiff::civil::date(1970, 1, 1);

/// The JDBC driver's stand-ins for infinite timestamps.
const INFINITY_US: i64 = 9_223_372_036_825_200_000;
const MINUS_INFINITY_US: i64 = -9_223_372_036_832_400_000;

/// How a date or time without a zone is written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Milli,
    Micro,
    Nano,
    /// Milliseconds, under the names of Connect's own types.
    Connect,
    Iso,
}

impl Unit {
    pub(super) fn date_schema(self) -> Schema {
        match self {
            Self::Connect => Kind::Int32.logical(logical::DATE),
            Self::Iso => Kind::String.logical("io.debezium.time.IsoDate"),
            _ => Kind::Int32.logical("io.debezium.time.Date"),
        }
    }

    pub(super) fn time_schema(self) -> Schema {
        match self {
            Self::Milli => Kind::Int32.logical("io.debezium.time.Time"),
            Self::Micro => Kind::Int64.logical("io.debezium.time.MicroTime"),
            Self::Nano => Kind::Int64.logical("io.debezium.time.NanoTime"),
            Self::Connect => Kind::Int32.logical(logical::TIME),
            Self::Iso => Kind::String.logical("io.debezium.time.IsoTime"),
        }
    }

    pub(super) fn timestamp_schema(self) -> Schema {
        match self {
            Self::Milli => Kind::Int64.logical("io.debezium.time.Timestamp"),
            Self::Micro => Kind::Int64.logical("io.debezium.time.MicroTimestamp"),
            Self::Nano => Kind::Int64.logical("io.debezium.time.NanoTimestamp"),
            Self::Connect => Kind::Int64.logical(logical::TIMESTAMP),
            Self::Iso => Kind::String.logical("io.debezium.time.IsoTimestamp"),
        }
    }

    /// A count that 64 bits can't hold becomes the nearest that they can.
    fn count(self, time_us: i128) -> Datum {
        let count = match self {
            Self::Micro => time_us,
            Self::Nano => time_us * 1000,
            _ => time_us.div_euclid(1000),
        };
        Datum::Int(count.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

pub(super) fn date(text: &str, unit: Unit) -> Option<Datum> {
    Some(match (text, unit) {
        ("infinity" | "-infinity", Unit::Iso) => Datum::text(text),
        ("infinity", _) => Datum::Int(i32::MAX.into()),
        ("-infinity", _) => Datum::Int(i32::MIN.into()),
        (_, Unit::Iso) => Datum::text(format_date(parse_moment(text)?.0)? + "Z"),
        _ => Datum::Int(parse_moment(text)?.0),
    })
}

pub(super) fn time(text: &str, unit: Unit, step_us: i64) -> Option<Datum> {
    let time_us = parse_time(text)? / step_us * step_us;
    Some(if unit == Unit::Iso {
        Datum::text(format_time(time_us, 0))
    } else {
        unit.count(time_us.into())
    })
}

/// MySQL's `time`, which may be negative and have three digits of hours.
pub(super) fn duration(text: &str, unit: Unit) -> Option<Datum> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
    let (hours, rest) = text.split_once(':').unwrap_or((text, "0"));
    let hours_us = i64::from(hours.parse::<u16>().ok()?) * 3600 * SECOND_US;
    let time_us = hours_us + parse_clock(rest, &[60, 1])?;
    Some(match unit {
        Unit::Iso if sign < 0 => Datum::text(format!("-{}", format_time(time_us, 0))),
        Unit::Iso => Datum::text(format_time(time_us, 0)),
        _ => unit.count((sign * time_us).into()),
    })
}

pub(super) fn zoned_time(text: &str, step_us: i64) -> Option<Datum> {
    Some(Datum::text(format_time(parse_time(text)?.rem_euclid(DAY_US) / step_us * step_us, 0)))
}

pub(super) fn timestamp(text: &str, unit: Unit) -> Option<Datum> {
    Some(match (text, unit) {
        (_, Unit::Iso) => return zoned_timestamp(text, 0),
        ("infinity", _) => unit.count(INFINITY_US.into()),
        ("-infinity", _) => unit.count(MINUS_INFINITY_US.into()),
        _ => {
            let (days, time_us) = parse_moment(text)?;
            unit.count(i128::from(days) * i128::from(DAY_US) + i128::from(time_us))
        }
    })
}

pub(super) fn zoned_timestamp(text: &str, digits: usize) -> Option<Datum> {
    if text.ends_with("infinity") {
        return Some(Datum::text(text));
    }
    let (days, time_us) = parse_moment(text)?;
    Some(Datum::text(format_date(days)? + "T" + &format_time(time_us, digits)))
}

/// The days since 1970 and the time of day in UTC, from a date with or without a time.
fn parse_moment(text: &str) -> Option<(i64, i64)> {
    let (text, is_bc) = text.strip_suffix(" BC").map_or((text, false), |text| (text, true));
    let (date, time) = text.split_once(' ').unwrap_or((text, "00"));
    let (year, rest) = date.split_once('-')?;
    let (month, day) = rest.split_once('-')?;
    let year = i64::from(year.parse::<u32>().ok()?);
    let year = if is_bc { 1 - year } else { year };
    let date =
        Date::new(year.rem_euclid(400) as i16, month.parse().ok()?, day.parse().ok()?).ok()?;
    let days = date.duration_since(EPOCH).as_hours() / 24 + year.div_euclid(400) * CYCLE_DAYS;
    let time_us = parse_time(time)?;
    Some((days + time_us.div_euclid(DAY_US), time_us.rem_euclid(DAY_US)))
}

/// Microseconds since midnight, less the offset if there is one.
fn parse_time(text: &str) -> Option<i64> {
    let clock = |text| parse_clock(text, &[3600, 60, 1]);
    match (text.split_once('+'), text.split_once('-')) {
        (Some((time, offset)), _) => Some(clock(time)? - clock(offset)?),
        (_, Some((time, offset))) => Some(clock(time)? + clock(offset)?),
        _ => clock(text),
    }
}

/// `units` are the seconds that each of its parts counts.
fn parse_clock(text: &str, units: &[i64]) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let part = |(part, unit): (&str, &i64)| Some(i64::from(part.parse::<u8>().ok()?) * unit);
    let seconds: i64 = whole.split(':').zip(units).map(part).sum::<Option<_>>()?;
    Some(seconds * SECOND_US + parse_fraction_us(fraction)?)
}

fn parse_fraction_us(digits: &str) -> Option<i64> {
    let padded = digits.chars().chain(std::iter::repeat('0')).take(6);
    padded
        .map(|digit| digit.to_digit(10))
        .try_fold(0, |sum, digit| Some(sum * 10 + i64::from(digit?)))
}

fn format_date(days: i64) -> Option<String> {
    let date =
        EPOCH.checked_add(SignedDuration::from_hours(days.rem_euclid(CYCLE_DAYS) * 24)).ok()?;
    let year = i64::from(date.year()) + days.div_euclid(CYCLE_DAYS) * 400;
    let sign = match year {
        ..0 => "-",
        0..10_000 => "",
        _ => "+",
    };
    Some(format!("{sign}{:04}-{:02}-{:02}", year.abs(), date.month(), date.day()))
}

/// With as many digits of the fraction as it takes, and at least `digits`.
fn format_time(time_us: i64, digits: usize) -> String {
    let (seconds, fraction) = (time_us / SECOND_US, time_us % SECOND_US);
    let mut text =
        format!("{:02}:{:02}:{:02}.{fraction:06}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    let shortest = text.trim_end_matches('0').len().max(text.len() - 6 + digits);
    text.truncate(if text[..shortest].ends_with('.') { shortest - 1 } else { shortest });
    text.push('Z');
    text
}

/// From `P1Y2M3DT4H5M6.789S`. Debezium reckons in doubles, so this does too, in the same order.
pub(super) fn interval(text: &str, as_text: bool) -> Option<Datum> {
    let Some(parts) = text.strip_prefix('P') else {
        let count = if text == "infinity" { i64::MAX } else { i64::MIN };
        let infinite = if as_text { Datum::text(text) } else { Datum::Int(count) };
        return text.ends_with("infinity").then_some(infinite);
    };
    let (date, time) = parts.split_once('T').unwrap_or((parts, ""));
    let [years, months, days] = amounts(date, ['Y', 'M', 'D'])?;
    let [hours, minutes, seconds] = amounts(time, ['H', 'M', 'S'])?;
    if as_text {
        let seconds = seconds.to_string();
        let seconds = match seconds.find('.') {
            Some(point) => {
                seconds[..seconds.len().min(point + 10)].trim_end_matches('0').trim_end_matches('.')
            }
            None => &seconds,
        };
        return Some(Datum::text(format!(
            "P{years}Y{months}M{days}DT{hours}H{minutes}M{seconds}S"
        )));
    }
    let days = (years * 12.0 + months) * 30.4375 + days;
    Some(Datum::Int(((((days * 24.0 + hours) * 60.0 + minutes) * 60.0 + seconds) * 1e6) as i64))
}

/// The number before each of these letters, or zero.
fn amounts(mut text: &str, letters: [char; 3]) -> Option<[f64; 3]> {
    let mut amounts = [0.0; 3];
    for (amount, letter) in amounts.iter_mut().zip(letters) {
        if let Some((number, rest)) = text.split_once(letter) {
            let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
            let whole: f64 = whole.parse().ok()?;
            *amount = whole + (parse_fraction_us(fraction)? as f64 / 1e6).copysign(whole);
            text = rest;
        }
    }
    text.is_empty().then_some(amounts)
}
