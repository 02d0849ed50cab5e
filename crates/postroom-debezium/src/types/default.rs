//! A column's default, as Debezium guesses it from the expression's text.

use bytes::Bytes;
use postroom_model::{TableColumn, TypeKind};

use super::{Codec, FIRST_USER_OID};
use crate::connect::Datum;

/// A literal gives its value and a function call gives the type's zero. Anything else gives none.
pub(crate) fn default_of(column: &TableColumn, codec: &Codec) -> Option<Datum> {
    let expression = column.default.as_deref().filter(|text| !text.starts_with("NULL::"))?;
    let data_type = &column.data_type;
    if matches!(data_type.kind, TypeKind::Enum { .. }) {
        let label = expression.rsplit_once("::")?.0.strip_prefix('\'')?.strip_suffix('\'')?;
        return Some(Datum::text(label));
    }
    let zero = match data_type.name.as_str() {
        _ if data_type.oid >= FIRST_USER_OID => return None,
        "bool" | "bit" | "varbit" | "int2" | "int4" | "int8" | "float4" | "float8" => "0",
        "numeric" => "0.0",
        "text" | "varchar" | "bpchar" | "xml" => "",
        "json" | "jsonb" => "{}",
        "uuid" => "00000000-0000-0000-0000-000000000000",
        "date" | "timestamp" | "timestamptz" => "1970-01-01",
        "time" => "00:00",
        "interval" => "PT0S",
        _ => return None,
    };
    let text = if is_call(expression) { zero.to_owned() } else { first_literal(expression) };
    match codec {
        Codec::Bool => Some(Datum::Bool(text == "true")),
        _ if data_type.name == "uuid" && text.parse::<uuid::Uuid>().is_err() => None,
        _ => codec
            .decode(&Bytes::from(text))
            .filter(|value| !matches!(value, Datum::Null | Datum::Struct(_))),
    }
}

fn is_call(expression: &str) -> bool {
    let clocks =
        ["current_timestamp", "current_time", "current_date", "localtime", "localtimestamp"];
    let call = expression.strip_prefix('(').unwrap_or(expression).split_once('(');
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.".contains(c))
    };
    call.is_some_and(|(name, _)| is_name(name))
        || clocks.iter().any(|clock| expression.eq_ignore_ascii_case(clock))
}

/// The first quoted string, or else the whole expression.
fn first_literal(expression: &str) -> String {
    let Some((_, mut rest)) = expression.split_once('\'') else { return expression.to_owned() };
    let mut literal = String::new();
    while let Some((part, after)) = rest.split_once('\'') {
        literal.push_str(part);
        let Some(after) = after.strip_prefix('\'') else { break };
        literal.push('\'');
        rest = after;
    }
    literal
}
