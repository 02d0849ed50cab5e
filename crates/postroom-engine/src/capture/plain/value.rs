//! PostgreSQL's text forms as JSON. What has no better form stays PostgreSQL's text.

use base64::prelude::{BASE64_STANDARD, Engine};
use postroom_model::{Type, TypeKind};

use super::mysql_value::MySqlForm;

#[derive(Debug)]
pub(super) enum JsonForm {
    Text,
    Boolean,
    Number,
    Money,
    Json,
    Bytes,
    Timestamp,
    ZonedTime,
    Array { element: Box<JsonForm>, delimiter: char },
    MySql(MySqlForm),
}

pub(super) fn write_string(out: &mut Vec<u8>, text: &str) {
    // Writing to memory can't fail.
    _ = serde_json::to_writer(out, text);
}

impl JsonForm {
    pub(super) fn of(data_type: &Type) -> Self {
        /// Users' own types come after these, whatever they are called.
        const FIRST_USER_OID: u32 = 16_384;
        match (&data_type.kind, data_type.name.as_str()) {
            (TypeKind::MySql(column), _) => Self::MySql(MySqlForm::of(column)),
            (TypeKind::Domain { base, .. }, _) => Self::of(base),
            (TypeKind::Array { element }, _) => {
                Self::Array { element: Box::new(Self::of(element)), delimiter: delimiter(element) }
            }
            _ if data_type.oid >= FIRST_USER_OID => Self::Text,
            (_, "bool") => Self::Boolean,
            (_, "int2" | "int4" | "int8" | "oid" | "float4" | "float8") => Self::Number,
            (_, "money") => Self::Money,
            (_, "json" | "jsonb") => Self::Json,
            (_, "bytea") => Self::Bytes,
            (_, "timestamp" | "timestamptz") => Self::Timestamp,
            (_, "timetz") => Self::ZonedTime,
            _ => Self::Text,
        }
    }

    pub(super) fn write_value(&self, out: &mut Vec<u8>, value: &[u8]) {
        match self {
            Self::MySql(form) => form.write(out, value),
            _ => self.write(out, &String::from_utf8_lossy(value)),
        }
    }

    fn write(&self, out: &mut Vec<u8>, text: &str) {
        match self {
            Self::Boolean => out.extend_from_slice(if text == "t" { b"true" } else { b"false" }),
            // JSON has no NaN and no infinity.
            Self::Number if text.ends_with(|c: char| c.is_ascii_digit()) => {
                out.extend_from_slice(text.as_bytes());
            }
            Self::Json => out.extend_from_slice(text.as_bytes()),
            Self::Money => write_string(out, &text.replace(['$', ','], "")),
            Self::Bytes => {
                match text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok()) {
                    Some(bytes) => write_string(out, &BASE64_STANDARD.encode(bytes)),
                    None => write_string(out, text),
                }
            }
            Self::Timestamp if !text.ends_with("BC") => {
                write_string(out, &text.replacen(' ', "T", 1).replace("+00", "Z"));
            }
            Self::ZonedTime if text.rfind(['+', '-']).is_some_and(|at| at + 3 == text.len()) => {
                write_string(out, &format!("{text}:00"));
            }
            Self::Array { element, delimiter } if text.starts_with(['{', '[']) => {
                write_array(out, text, element, *delimiter);
            }
            _ => write_string(out, text),
        }
    }
}

/// What parts the elements of an array of this type.
fn delimiter(element: &Type) -> char {
    match (&element.kind, element.name.as_str()) {
        (TypeKind::Domain { base, .. }, _) => delimiter(base),
        (TypeKind::Base, "box") => ';',
        (TypeKind::Base, "geometry" | "geography") => ':',
        _ => ',',
    }
}

/// Bounds, as in `[0:1]={1,2}`, are left out.
fn write_array(out: &mut Vec<u8>, text: &str, element: &JsonForm, delimiter: char) {
    let mut characters = text.chars().skip_while(|c| *c != '{').peekable();
    let mut item = String::new();
    while let Some(character) = characters.next() {
        item.clear();
        match character {
            '{' => out.push(b'['),
            '}' => out.push(b']'),
            '"' => {
                while let Some(next) = characters.next().filter(|c| *c != '"') {
                    item.extend(if next == '\\' { characters.next() } else { Some(next) });
                }
                element.write(out, &item);
            }
            _ if character == delimiter => out.push(b','),
            first => {
                item.push(first);
                item.extend(std::iter::from_fn(|| {
                    characters.next_if(|c| *c != delimiter && *c != '}')
                }));
                match item.as_str() {
                    "NULL" => out.extend_from_slice(b"null"),
                    item => element.write(out, item),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::JsonForm::{self, *};

    fn array(element: JsonForm) -> JsonForm {
        Array { element: Box::new(element), delimiter: ',' }
    }

    #[test]
    fn every_value_is_json() {
        for (form, text, json) in [
            (Number, "-1e+100", "-1e+100"),
            (Number, "-Infinity", r#""-Infinity""#),
            (Money, "-$1,234.50", r#""-1234.50""#),
            (Timestamp, "2024-01-05 10:00:00.5+00", r#""2024-01-05T10:00:00.5Z""#),
            (Timestamp, "0044-03-15 00:00:00 BC", r#""0044-03-15 00:00:00 BC""#),
            (ZonedTime, "10:00:00-02", r#""10:00:00-02:00""#),
            (ZonedTime, "10:00:00+05:30", r#""10:00:00+05:30""#),
            (array(Number), "[0:1][1:2]={{1,NULL},{3,NaN}}", r#"[[1,null],[3,"NaN"]]"#),
            (array(Text), r#"{"NULL","a,\"}\\",é,""}"#, r#"["NULL","a,\"}\\","é",""]"#),
            (array(Bytes), r#"{"\\xff"}"#, r#"["/w=="]"#),
            (array(Json), "{}", "[]"),
        ] {
            let mut out = Vec::new();
            form.write(&mut out, text);
            assert_eq!(String::from_utf8(out).unwrap(), json);
        }
    }
}
