//! Names made fit for Kafka and for Avro. Java goes by UTF-16 units, so these do too.

use crate::config::Scope;
use crate::error::Result;

const MAX_TOPIC_CHARS: usize = 249;

fn suits_topic(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-')
}

pub(crate) fn is_legal_topic(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && name.len() <= MAX_TOPIC_CHARS
        && name.bytes().all(suits_topic)
}

pub(super) fn sanitize_topic(name: &str) -> String {
    let sanitize =
        |unit| u8::try_from(unit).ok().filter(|byte| suits_topic(*byte)).map_or('_', char::from);
    name.encode_utf16().take(MAX_TOPIC_CHARS).map(sanitize).collect()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Adjustment {
    None,
    Avro,
    AvroUnicode,
}

impl Adjustment {
    pub(crate) fn read(options: &Scope<'_>, option: &str) -> Result<Self> {
        options.first_or(
            option,
            &[("none", Self::None), ("avro", Self::Avro), ("avro_unicode", Self::AvroUnicode)],
        )
    }

    pub(crate) fn schema_name(self, name: &str) -> String {
        self.adjust(name, true)
    }

    pub(super) fn field_name(self, name: &str) -> String {
        self.adjust(name, false)
    }

    fn adjust(self, name: &str, allows_dots: bool) -> String {
        if self == Self::None {
            return name.to_owned();
        }
        let mut adjusted = String::new();
        for (index, unit) in name.encode_utf16().enumerate() {
            let c = u8::try_from(unit).map_or('?', char::from);
            let may_follow = c.is_ascii_digit() || c == '.' && allows_dots;
            if c.is_ascii_alphabetic() || index > 0 && may_follow {
                adjusted.push(c);
            } else if self == Self::AvroUnicode {
                let padding = if unit <= 0xff { "00" } else { "" };
                adjusted.push_str(&format!("_u{padding}{unit:x}"));
            } else {
                adjusted.push('_');
                adjusted.extend(c.is_ascii_digit().then_some(c));
            }
        }
        adjusted
    }
}
