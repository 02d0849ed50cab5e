//! The habits of Java's standard library that show in Debezium's output.

mod date_format;
mod hash;
mod pattern;
mod postgres;

use std::fmt::LowerExp;

pub(crate) use date_format::{DateFormat, civil_time};
pub(crate) use hash::{hash_decimal, hash_long, hash_text, murmur};
pub(crate) use pattern::{Pattern, Rewrite, split_patterns};
pub(crate) use postgres::to_postgres;

/// As `Double.toString` and `Float.toString` write a number since JDK 19.
pub(crate) fn format_float<F: LowerExp + Into<f64> + Copy>(number: F) -> String {
    let wide: f64 = number.into();
    if wide.is_nan() {
        return "NaN".to_owned();
    }
    let sign = if wide.is_sign_negative() { "-" } else { "" };
    let mut shortest = format!("{number:e}");
    if !shortest.contains('.') {
        // Java takes the closest two digits, which for the tiniest numbers don't end in 0.
        shortest = format!("{number:.1e}");
    }
    let Some((mantissa, exponent)) = shortest.trim_start_matches('-').split_once('e') else {
        return format!("{sign}Infinity");
    };
    let digits = mantissa.replace('.', "");
    match exponent.parse::<isize>() {
        Ok(exponent @ 0..7) => {
            let whole = exponent.unsigned_abs() + 1;
            let digits = format!("{digits:0<width$}", width = whole + 1);
            format!("{sign}{}.{}", &digits[..whole], &digits[whole..])
        }
        Ok(exponent @ -3..0) => {
            let zeros = "0".repeat(exponent.unsigned_abs() - 1);
            format!("{sign}0.{zeros}{}", digits.trim_end_matches('0'))
        }
        _ => format!("{sign}{mantissa}E{exponent}"),
    }
}

/// Puts entries in the order in which a `HashMap` that was filled with them gives them back.
pub(crate) fn sort_as_hash_map<K: AsRef<[u8]>, V>(entries: &mut [(K, V)]) {
    let mut buckets = 16_usize;
    while entries.len() > buckets / 4 * 3 {
        buckets *= 2;
    }
    entries.sort_by_cached_key(|(key, _)| {
        let hash = hash_text(key.as_ref());
        (hash ^ hash >> 16) as usize % buckets
    });
}

/// What `ObjectOutputStream` writes for a string.
pub(crate) fn serialize_string(text: &str) -> Vec<u8> {
    let mut encoded = Vec::with_capacity(text.len());
    for unit in text.encode_utf16() {
        let low_bits = |shift: u16| 0x80 | (unit >> shift & 0x3f) as u8;
        match unit {
            1..0x80 => encoded.push(unit as u8),
            0 | 0x80..0x800 => encoded.extend([0xc0 | (unit >> 6) as u8, low_bits(0)]),
            _ => encoded.extend([0xe0 | (unit >> 12) as u8, low_bits(6), low_bits(0)]),
        }
    }
    let header = match u16::try_from(encoded.len()) {
        Ok(length) => [&[0x74][..], &length.to_be_bytes()].concat(),
        Err(_) => [&[0x7c][..], &(encoded.len() as u64).to_be_bytes()].concat(),
    };
    [&[0xac, 0xed, 0, 5][..], &header, &encoded].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_spelt_as_java_does() {
        let doubles = [
            (0.0, "0.0"),
            (-0.0, "-0.0"),
            (100.0, "100.0"),
            (1.5, "1.5"),
            (0.1, "0.1"),
            (0.001, "0.001"),
            (0.00099, "9.9E-4"),
            (9_999_999.0, "9999999.0"),
            (1e7, "1.0E7"),
            (2e23, "2.0E23"),
            (5e-324, "4.9E-324"),
            (f64::NEG_INFINITY, "-Infinity"),
        ];
        for (number, written) in doubles {
            assert_eq!(format_float(number), written);
        }
        assert_eq!(format_float(1.1_f32), "1.1");
        assert_eq!(format_float(f32::MAX), "3.4028235E38");
    }
}
