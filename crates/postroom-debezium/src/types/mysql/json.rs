//! JSON as Debezium's reader of the binlog writes it, from the text that the server would.
//!
//! Beyond spaces and the case of escapes, the two differ in doubles, times and binary strings. Text
//! alone can't tell those from decimals and strings, which must stay as they are. So only a value
//! that has [`JSON_TYPE_MARK`] before it is respelt.

use postroom_model::JSON_TYPE_MARK;

use crate::java::format_float;

/// The most that a double has after its point.
const MAX_FRACTION_DIGITS: usize = 1074;

/// `None` for text that the server wouldn't write.
pub(super) fn streamed(mut text: &[u8], keeps_numbers: bool) -> Option<Vec<u8>> {
    let mut out = Vec::with_capacity(text.len());
    while let Some((&first, rest)) = text.split_first() {
        text = match first {
            b' ' => rest,
            b'"' => copy_string(rest, &mut out)?,
            JSON_TYPE_MARK => {
                let end = match rest.strip_prefix(b"\"") {
                    Some(string) => string.iter().position(|byte| *byte == b'"')? + 2,
                    None => rest.iter().position(|it| b",]}".contains(it)).unwrap_or(rest.len()),
                };
                let (value, rest) = rest.split_at(end);
                out.extend(respelt(str::from_utf8(value).ok()?, keeps_numbers)?.bytes());
                rest
            }
            _ => {
                out.push(first);
                rest
            }
        };
    }
    Some(out)
}

/// `text` begins after the opening quote. Gives what follows the closing one.
fn copy_string<'a>(mut text: &'a [u8], out: &mut Vec<u8>) -> Option<&'a [u8]> {
    out.push(b'"');
    loop {
        let at = text.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
        let (plain, rest) = text.split_at(at + 1);
        out.extend_from_slice(plain);
        if plain.ends_with(b"\"") {
            return Some(rest);
        }
        let (&kind, rest) = rest.split_first()?;
        let (digits, rest) = rest.split_at_checked(if kind == b'u' { 4 } else { 0 })?;
        out.push(kind);
        out.extend(digits.iter().map(u8::to_ascii_uppercase));
        text = rest;
    }
}

fn respelt(value: &str, keeps_numbers: bool) -> Option<String> {
    let Some(string) = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')) else {
        let number: f64 = value.parse().ok()?;
        let shortest = format_float(number);
        if !shortest.contains('E') {
            return Some(shortest);
        }
        let exact = format!("{number:.MAX_FRACTION_DIGITS$}");
        let exact = without_zeros(&exact);
        let is_changed = || exact != number.to_string();
        return Some(if keeps_numbers && is_changed() { value } else { exact }.to_owned());
    };
    Some(match string.strip_prefix("base64:type") {
        Some(typed) => {
            format!("\"{}\"", typed.split_once(':')?.1.replace(r"\n", "").replace('\n', ""))
        }
        None => format!("\"{}\"", without_zeros(string)),
    })
}

fn without_zeros(text: &str) -> &str {
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
}
