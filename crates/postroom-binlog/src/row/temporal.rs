//! Dates and times, as the servers print them. Any part of a date may be zero.
//!
//! A *packed* value is the servers' form in memory and in JSON: fields of bits, above 24 bits of
//! microseconds, and negated as a whole for a negative time.

use jiff::Timestamp;
use jiff::tz::Offset;

use super::number::write_padded;
use crate::Malformed;
use crate::cursor::{Cursor, Parsed};

const INVALID: Malformed = Malformed("a date or a time is not valid");
const MICROSECOND_BITS: u32 = 24;

pub(super) fn fraction_bytes(digits: u8) -> usize {
    usize::from(digits).div_ceil(2)
}

pub(super) fn write_date(mut stored: Cursor<'_>, out: &mut Vec<u8>) -> Parsed<()> {
    let date = stored.little_endian(3)?;
    write_day([date >> 9, date >> 5 & 15, date & 31], out);
    Ok(())
}

/// One number, fraction included, that counts up from the most negative time.
pub(super) fn write_time(mut stored: Cursor<'_>, digits: u8, out: &mut Vec<u8>) -> Parsed<()> {
    let (bytes, fraction_bits) = (3 + fraction_bytes(digits), 8 * fraction_bytes(digits));
    let signed = stored.big_endian(bytes)?.cast_signed() - (1 << (8 * bytes - 1));
    let size = signed.unsigned_abs();
    out.extend((signed < 0).then_some(b'-'));
    write_packed_clock(size >> fraction_bits, out);
    write_fraction(microseconds(size & ((1 << fraction_bits) - 1), digits), digits, out)
}

pub(super) fn write_datetime(mut stored: Cursor<'_>, digits: u8, out: &mut Vec<u8>) -> Parsed<()> {
    let whole = stored.big_endian(5)?.checked_sub(1 << 39).ok_or(INVALID)?;
    write_packed_day_and_clock(whole, out);
    write_fraction(microseconds(stored.big_endian(fraction_bytes(digits))?, digits), digits, out)
}

pub(super) fn write_timestamp(mut stored: Cursor<'_>, digits: u8, out: &mut Vec<u8>) -> Parsed<()> {
    let (seconds, fraction) = (stored.big_endian(4)?, stored.big_endian(fraction_bytes(digits))?);
    write_utc(seconds, microseconds(fraction, digits), digits, out)
}

pub(super) fn write_old_timestamp(mut stored: Cursor<'_>, out: &mut Vec<u8>) -> Parsed<()> {
    write_utc(stored.little_endian(4)?, 0, 0, out)
}

/// The number `hhmmss`.
pub(super) fn write_old_time(mut stored: Cursor<'_>, out: &mut Vec<u8>) -> Parsed<()> {
    let signed = (stored.little_endian(3)? << 40).cast_signed() >> 40;
    out.extend((signed < 0).then_some(b'-'));
    write_clock(pairs_of_digits(signed.unsigned_abs()), out);
    Ok(())
}

/// The number `YYYYMMDDhhmmss`.
pub(super) fn write_old_datetime(mut stored: Cursor<'_>, out: &mut Vec<u8>) -> Parsed<()> {
    let number = stored.u64()?;
    write_day(pairs_of_digits(number / 1_000_000), out);
    out.push(b' ');
    write_clock(pairs_of_digits(number % 1_000_000), out);
    Ok(())
}

pub(super) fn write_packed_date(packed: i64, out: &mut Vec<u8>) {
    write_packed_day(packed.unsigned_abs() >> MICROSECOND_BITS >> 17, out);
}

pub(super) fn write_packed_time(packed: i64, out: &mut Vec<u8>) -> Parsed<()> {
    out.extend((packed < 0).then_some(b'-'));
    write_packed_clock(packed.unsigned_abs() >> MICROSECOND_BITS, out);
    write_fraction(packed.unsigned_abs() % (1 << MICROSECOND_BITS), 6, out)
}

pub(super) fn write_packed_datetime(packed: i64, out: &mut Vec<u8>) -> Parsed<()> {
    write_packed_day_and_clock(packed.unsigned_abs() >> MICROSECOND_BITS, out);
    write_fraction(packed.unsigned_abs() % (1 << MICROSECOND_BITS), 6, out)
}

fn write_utc(seconds: u64, microseconds: u64, digits: u8, out: &mut Vec<u8>) -> Parsed<()> {
    if (seconds, microseconds) == (0, 0) {
        write_packed_day_and_clock(0, out);
    } else {
        let time = Offset::UTC
            .to_datetime(Timestamp::from_second(seconds.cast_signed()).map_err(|_| INVALID)?);
        write_day(
            [time.year(), time.month().into(), time.day().into()].map(|part| part as u64),
            out,
        );
        out.push(b' ');
        write_clock([time.hour(), time.minute(), time.second()].map(|part| part as u64), out);
    }
    write_fraction(microseconds, digits, out)
}

fn write_packed_day_and_clock(whole: u64, out: &mut Vec<u8>) {
    write_packed_day(whole >> 17, out);
    out.push(b' ');
    write_packed_clock(whole % (1 << 17), out);
}

fn write_packed_day(date: u64, out: &mut Vec<u8>) {
    let months = date >> 5;
    write_day([months / 13, months % 13, date & 31], out);
}

fn write_packed_clock(time: u64, out: &mut Vec<u8>) {
    write_clock([time >> 12, time >> 6 & 63, time & 63], out);
}

fn write_day([year, month, day]: [u64; 3], out: &mut Vec<u8>) {
    write_padded(year, 4, out);
    write_two_pairs(b'-', month, day, out);
}

fn write_clock([hours, minutes, seconds]: [u64; 3], out: &mut Vec<u8>) {
    write_padded(hours, 2, out);
    write_two_pairs(b':', minutes, seconds, out);
}

/// Both are below 100.
fn write_two_pairs(separator: u8, first: u64, second: u64, out: &mut Vec<u8>) {
    let [a, b, c, d] =
        [first / 10, first % 10, second / 10, second % 10].map(|digit| b'0' + digit as u8);
    out.extend_from_slice(&[separator, a, b, separator, c, d]);
}

fn pairs_of_digits(number: u64) -> [u64; 3] {
    [number / 10_000, number / 100 % 100, number % 100]
}

/// Each byte of a fraction holds two digits.
fn microseconds(fraction: u64, digits: u8) -> u64 {
    fraction * 100_u64.pow(3 - fraction_bytes(digits) as u32)
}

fn write_fraction(microseconds: u64, digits: u8, out: &mut Vec<u8>) -> Parsed<()> {
    if microseconds >= 1_000_000 {
        return Err(INVALID);
    }
    if digits > 0 {
        out.push(b'.');
        write_padded(microseconds / 10_u64.pow(6 - u32::from(digits)), digits.into(), out);
    }
    Ok(())
}
