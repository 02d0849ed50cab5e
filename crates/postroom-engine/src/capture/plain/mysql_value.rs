//! MySQL's values as JSON, alike whether a query or the binlog gave them.

use base64::prelude::{BASE64_STANDARD, Engine};
use postroom_model::mysql::ColumnDefinition;

use super::value::write_string;

#[derive(Debug, Clone, Copy)]
pub(super) enum MySqlForm {
    Text,
    Number,
    /// With the digits that tell it from its neighbours.
    Float,
    Decimal,
    Boolean,
    Bits,
    Bytes,
    /// With what follows it.
    DateTime(&'static str),
    Set,
    Json,
    /// Text that a check, which can be switched off, says is JSON.
    CheckedJson,
    Vector,
}

impl MySqlForm {
    pub(super) fn of(column: &ColumnDefinition) -> Self {
        let data_type = &column.data_type;
        match data_type.name.as_str() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" | "double" => {
                Self::Number
            }
            "float" => Self::Float,
            "decimal" => Self::Decimal,
            "bit" if data_type.length.unwrap_or(1) == 1 => Self::Boolean,
            "bit" => Self::Bits,
            "datetime" => Self::DateTime(""),
            "timestamp" => Self::DateTime("Z"),
            "set" => Self::Set,
            "json" => Self::Json,
            "vector" => Self::Vector,
            _ if column.has_json_check => Self::CheckedJson,
            "date" | "time" | "enum" | "uuid" | "inet4" | "inet6" => Self::Text,
            _ if data_type.charset.as_deref().is_some_and(|charset| charset != "binary") => {
                Self::Text
            }
            _ => Self::Bytes,
        }
    }

    pub(super) fn write(self, out: &mut Vec<u8>, value: &[u8]) {
        let text = || String::from_utf8_lossy(value);
        // Writing to memory can't fail.
        match self {
            Self::Number => out.extend_from_slice(unfilled(&text()).as_bytes()),
            Self::Float => match text().parse::<f32>() {
                Ok(number) => _ = serde_json::to_writer(out, &number),
                Err(_) => write_string(out, &text()),
            },
            Self::Decimal => write_string(out, unfilled(&text())),
            Self::Boolean => _ = serde_json::to_writer(out, &value.iter().any(|byte| *byte != 0)),
            Self::Bits => {
                let number =
                    value.iter().fold(0_u64, |number, byte| number << 8 | u64::from(*byte));
                _ = serde_json::to_writer(out, &number);
            }
            Self::Bytes => write_string(out, &BASE64_STANDARD.encode(value)),
            Self::DateTime(zone) => write_string(out, &(text().replacen(' ', "T", 1) + zone)),
            Self::Set => {
                _ = serde_json::to_writer(out, &Vec::from_iter(text().split_terminator(',')))
            }
            // A column that can't be NULL is filled with nothing, when it is added.
            Self::Json if value.is_empty() => out.extend_from_slice(b"null"),
            Self::Json => out.extend_from_slice(value),
            Self::CheckedJson
                if serde_json::from_slice::<&serde_json::value::RawValue>(value).is_ok() =>
            {
                out.extend_from_slice(value);
            }
            Self::Vector => {
                let numbers = value.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
                _ = serde_json::to_writer(out, &Vec::from_iter(numbers));
            }
            Self::Text | Self::CheckedJson => write_string(out, &text()),
        }
    }
}

/// Without the zeros of `ZEROFILL`.
fn unfilled(number: &str) -> &str {
    let digits = number.bytes().take_while(u8::is_ascii_digit).count();
    let zeros = number.bytes().take_while(|byte| *byte == b'0').count();
    &number[zeros.min(digits.saturating_sub(1))..]
}
