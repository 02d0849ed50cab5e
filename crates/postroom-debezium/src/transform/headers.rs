//! Headers that a config names.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use crate::config::Scope;
use crate::connect::{Datum, Draft, Kind, Typed};
use crate::error::Result;

/// Makes a name from a config last as long as the process, so that no record has to copy it.
pub(super) fn header_name(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
    names.insert(name);
    name
}

#[derive(Clone)]
pub(super) struct InsertHeader {
    name: &'static str,
    value: Typed,
}

impl InsertHeader {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        let name = header_name(options.required("header")?);
        let option = "value.literal";
        let literal = options.raw(option).map_or_else(|| options.required(option), Ok)?;
        let value = parse_literal(literal.trim()).ok_or_else(|| {
            options
                .invalid(
                    option,
                    "Kafka Connect would parse it and write it in a spelling of its own",
                )
                .with_help("postroom takes plain text, booleans, integers and decimals here")
        })?;
        Ok(Self { name, value })
    }

    pub(super) fn apply(&self, draft: &mut Draft) {
        draft.headers.push((self.name, self.value.clone()));
    }
}

/// Connect guesses a literal's type. `None` for lists, maps, times and huge numbers.
fn parse_literal(literal: &str) -> Option<Typed> {
    let typed = |kind: Kind, datum| Some(Typed { schema: kind.required().into(), datum });
    let token = literal.split([',', ':', '{', '}', '[', ']', '"']).next()?.trim();
    let is_shaped = |shape: &str| {
        let fits =
            |(byte, shape): (u8, u8)| byte == shape || shape == b'0' && byte.is_ascii_digit();
        literal.len() >= shape.len() && literal.bytes().zip(shape.bytes()).all(fits)
    };
    if literal == "null"
        || literal.starts_with(['[', '{'])
        || is_shaped("0000-00-00")
        || is_shaped("00:00:00")
    {
        return None;
    }
    if let Ok(flag) = literal.parse() {
        return typed(Kind::Boolean, Datum::Bool(flag));
    }
    let is_numeric = token.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-');
    let Some(number) = token.parse::<f64>().ok().filter(|number| is_numeric && number.is_finite())
    else {
        return Some(Typed::text(literal));
    };
    let whole = match token.parse::<i64>() {
        Ok(whole) => whole,
        Err(_) if number.abs() >= 1e15 => return None,
        Err(_) if number.fract() == 0.0 => number as i64,
        Err(_) => return typed(Kind::Float, Datum::Float(token.parse().ok()?)),
    };
    let kind = match whole {
        -0x80..0x80 => Kind::Int8,
        _ if i16::try_from(whole).is_ok() => Kind::Int16,
        _ if i32::try_from(whole).is_ok() => Kind::Int32,
        _ => Kind::Int64,
    };
    typed(kind, Datum::Int(whole))
}
