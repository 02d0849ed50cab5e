//! Numbers, as the servers print them.

use std::iter::repeat_n;

use crate::cursor::{Cursor, Parsed};
use crate::{Malformed, Storage};

/// A decimal is stored in groups of nine digits, and a shorter group at each end.
const GROUP_DIGITS: usize = 9;
const GROUP_BYTES: [usize; GROUP_DIGITS + 1] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];
/// A float or a double is written with an exponent beyond this many places.
const MAX_PLACES: i32 = 15;
const MAX_DISPLAY_WIDTH: u32 = 255;

/// What ZEROFILL pads to.
pub(super) fn width(storage: Storage, length: Option<u32>) -> usize {
    let usual = match storage {
        Storage::Decimal { precision, scale } => {
            return usize::from(precision) + usize::from(scale > 0);
        }
        Storage::Integer { bytes: 1 } => 3,
        Storage::Integer { bytes: 2 } => 5,
        Storage::Integer { bytes: 3 } => 8,
        Storage::Integer { bytes: 4 } => 10,
        Storage::Integer { .. } => 20,
        Storage::Float => 12,
        _ => 22,
    };
    length.filter(|length| *length > 0).unwrap_or(usual).min(MAX_DISPLAY_WIDTH) as usize
}

pub(super) fn write_whole(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

pub(super) fn write_padded(number: u64, width: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    out.extend(repeat_n(b'0', width.saturating_sub(digits.len())));
    out.extend_from_slice(digits.as_bytes());
}

/// From 1 to 8 bytes.
pub(super) fn write_integer(stored: &[u8], is_unsigned: bool, out: &mut Vec<u8>) -> Parsed<()> {
    let (number, unused_bits) =
        (Cursor(stored).little_endian(stored.len())?, 64 - 8 * stored.len());
    match is_unsigned {
        true => write_whole(number, out),
        false => write_whole((number << unused_bits).cast_signed() >> unused_bits, out),
    }
    Ok(())
}

pub(super) fn decimal_bytes(precision: u8, scale: u8) -> usize {
    let bytes = |digits: usize| digits / GROUP_DIGITS * 4 + GROUP_BYTES[digits % GROUP_DIGITS];
    bytes(precision.saturating_sub(scale).into()) + bytes(scale.into())
}

/// The first bit is set in a positive number, and a negative one has every bit inverted.
pub(super) fn write_decimal(
    stored: &[u8],
    precision: u8,
    scale: u8,
    out: &mut Vec<u8>,
) -> Parsed<()> {
    const INVALID: Malformed = Malformed("a decimal is not valid");
    let whole_digits = usize::from(precision.checked_sub(scale).ok_or(INVALID)?);
    let is_negative = stored.first().ok_or(INVALID)? & 0x80 == 0;
    let (mut rest, mut sign_bit, inversion) =
        (Cursor(stored), 0x80, if is_negative { 0xff } else { 0 });
    let mut group = |digits: usize| {
        let plain = |number, byte: &u8| {
            number << 8 | u64::from(byte ^ inversion ^ std::mem::take(&mut sign_bit))
        };
        let number = rest.take(GROUP_BYTES[digits])?.iter().fold(0, plain);
        if number < 10_u64.pow(digits as u32) { Ok(number) } else { Err(INVALID) }
    };
    out.extend(is_negative.then_some(b'-'));
    let start = out.len();
    for digits in [whole_digits % GROUP_DIGITS]
        .into_iter()
        .chain(repeat_n(GROUP_DIGITS, whole_digits / GROUP_DIGITS))
    {
        match group(digits)? {
            number if out.len() > start => write_padded(number, digits, out),
            0 => {}
            number => write_whole(number, out),
        }
    }
    out.extend((out.len() == start).then_some(b'0'));
    out.extend((scale > 0).then_some(b'.'));
    let mut left = usize::from(scale);
    while left > 0 {
        let digits = left.min(GROUP_DIGITS);
        write_padded(group(digits)?, digits, out);
        left -= digits;
    }
    Ok(())
}

/// With all the digits that tell it from its neighbours, where `SELECT` gives only six.
pub(super) fn write_float(number: f32, decimals: Option<usize>, out: &mut Vec<u8>) -> Parsed<()> {
    if decimals.is_some() || !number.is_finite() {
        return write_double(number.into(), decimals, out);
    }
    Digits::of(ryu::Buffer::new().format_finite(number)).write(out);
    Ok(())
}

pub(super) fn write_double(number: f64, decimals: Option<usize>, out: &mut Vec<u8>) -> Parsed<()> {
    if !number.is_finite() {
        return Err(Malformed("a floating-point number is not finite"));
    }
    let digits = Digits::of(ryu::Buffer::new().format_finite(number));
    match decimals {
        None => digits.write(out),
        Some(decimals) if digits.decimals() <= decimals => digits.write_plain(decimals, out),
        Some(decimals) => out.extend_from_slice(format!("{number:.decimals$}").as_bytes()),
    }
    Ok(())
}

/// The shortest digits of a float or a double, with no zeros at either end.
struct Digits {
    is_negative: bool,
    digits: [u8; 24],
    count: usize,
    /// How many places stand before the point. It is negative for 0.01 and less.
    point: i32,
}

impl Digits {
    /// From ryu's text, which is never longer than the array.
    fn of(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (mut digits, mut count) = ([b'0'; 24], 0);
        let mut point = whole.len() as i32 + exponent.parse().unwrap_or(0);
        for digit in whole.bytes().chain(fraction.bytes()) {
            if count == 0 && digit == b'0' {
                point -= 1;
            } else {
                digits[count] = digit;
                count += 1;
            }
        }
        let (count, point) = digits
            .iter()
            .rposition(|digit| *digit != b'0')
            .map_or((1, 1), |last| (last + 1, point));
        Self { is_negative: mantissa.starts_with('-'), digits, count, point }
    }

    fn decimals(&self) -> usize {
        (self.count as i32 - self.point).max(0) as usize
    }

    fn write(&self, out: &mut Vec<u8>) {
        if self.point > -MAX_PLACES && (self.point <= MAX_PLACES || self.decimals() > 0) {
            return self.write_plain(self.decimals(), out);
        }
        Self { point: 1, ..*self }.write_plain(self.count - 1, out);
        out.push(b'e');
        write_whole(self.point - 1, out);
    }

    fn write_plain(&self, decimals: usize, out: &mut Vec<u8>) {
        let digit = |place: i32| {
            usize::try_from(place).ok().and_then(|it| self.digits.get(it)).map_or(b'0', |it| *it)
        };
        out.extend(self.is_negative.then_some(b'-'));
        out.extend((self.point <= 0).then_some(b'0'));
        out.extend((0..self.point).map(digit));
        out.extend((decimals > 0).then_some(b'.'));
        out.extend((self.point..self.point + decimals as i32).map(digit));
    }
}
