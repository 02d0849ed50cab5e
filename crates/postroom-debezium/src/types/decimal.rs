//! `numeric` and `money`.

use num_bigint::BigInt;

use super::Decimals;
use crate::connect::{Datum, Decimal};

/// `None` if `text` is no number, or has more digits than `scale` can hold.
pub(super) fn decode(text: &str, mode: Decimals, scale: Option<i32>) -> Option<Datum> {
    let special = match text {
        "NaN" => Some("NAN"),
        "Infinity" => Some("POSITIVE_INFINITY"),
        "-Infinity" => Some("NEGATIVE_INFINITY"),
        _ => None,
    };
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    Some(match (mode, special, scale) {
        (Decimals::Double, _, _) => Datum::Double(text.parse().ok()?),
        (Decimals::Text, Some(name), _) => Datum::literal(name),
        (Decimals::Text, None, _) => {
            text.parse::<f64>().ok()?;
            match scale.and_then(|scale| usize::try_from(scale).ok()) {
                Some(scale) if scale > fraction.len() => {
                    Datum::text(format!("{whole}.{fraction:0<scale$}"))
                }
                _ => Datum::text(text),
            }
        }
        (Decimals::Precise, Some(_), _) => Datum::Null,
        (Decimals::Precise, None, Some(scale)) => {
            Datum::Decimal(Box::new(Decimal { unscaled: unscaled(whole, fraction, scale)?, scale }))
        }
        (Decimals::Precise, None, None) => {
            let scale = i32::try_from(fraction.trim_end_matches('0').len()).ok()?;
            let bytes = unscaled(whole, fraction, scale)?.to_signed_bytes_be();
            Datum::Struct(vec![Datum::Int(scale.into()), Datum::Bytes(bytes.into())])
        }
    })
}

fn unscaled(whole: &str, fraction: &str, scale: i32) -> Option<BigInt> {
    let mut digits = [whole, fraction].concat();
    let missing = i64::from(scale) - fraction.len() as i64;
    for _ in 0..missing {
        digits.push('0');
    }
    for _ in missing..0 {
        if digits != "0" && digits.pop()? != '0' {
            return None;
        }
    }
    digits.parse().ok()
}
