//! A record as a line of JSON. Bytes that aren't UTF-8 are given in base64.
//!
//! Parked records store their headers in this form, so it can't change.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use postroom_model::{Header, Record};
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Content<Text> {
    Text(Option<Text>),
    Binary { b64: String },
}

impl<'a> Content<&'a str> {
    fn of(bytes: Option<&'a [u8]>) -> Self {
        match bytes.map(|bytes| std::str::from_utf8(bytes).map_err(|_| bytes)).transpose() {
            Ok(text) => Self::Text(text),
            Err(bytes) => Self::Binary { b64: STANDARD.encode(bytes) },
        }
    }
}

struct Headers<'a>(&'a [Header]);

impl Serialize for Headers<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|h| (&h.name, Content::of(h.value.as_deref()))))
    }
}

struct Line<'a>(&'a Record);

impl Serialize for Line<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Record { topic, partition, key, value, headers, timestamp_ms, order: _ } = self.0;
        let mut line = serializer.serialize_map(None)?;
        line.serialize_entry("topic", &**topic)?;
        line.serialize_entry("partition", partition)?;
        for (name, binary_name, bytes) in [("key", "key_b64", key), ("value", "value_b64", value)] {
            match Content::of(bytes.as_deref()) {
                Content::Text(text) => line.serialize_entry(name, &text)?,
                Content::Binary { b64 } => line.serialize_entry(binary_name, &b64)?,
            }
        }
        line.serialize_entry("headers", &Headers(headers))?;
        line.serialize_entry("timestamp", timestamp_ms)?;
        line.end()
    }
}

pub(crate) fn write_line(out: &mut impl std::io::Write, record: &Record) -> std::io::Result<()> {
    serde_json::to_writer(&mut *out, &Line(record))?;
    out.write_all(b"\n")
}

pub(crate) fn to_value(record: &Record) -> serde_json::Value {
    serde_json::json!(Line(record))
}

pub(crate) fn headers_to_json(headers: &[Header]) -> serde_json::Value {
    serde_json::json!(Headers(headers))
}

/// As an object, for SQL to pick from. PostgreSQL's JSON can't hold a NUL.
pub(crate) fn header_object<'a>(
    headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>,
) -> String {
    let member = |(name, value): (&str, Option<&'a [u8]>)| {
        let content = match value.filter(|bytes| bytes.contains(&0)) {
            Some(bytes) => Content::Binary { b64: STANDARD.encode(bytes) },
            None => Content::of(value),
        };
        (name.replace('\0', "\u{fffd}"), content)
    };
    serde_json::to_string(&headers.map(member).collect::<BTreeMap<_, _>>()).unwrap_or_default()
}

pub(crate) fn headers_from_json(json: &str) -> Option<Vec<Header>> {
    let header = |(name, content): (String, Content<String>)| {
        let value = match content {
            Content::Text(text) => text.map(Into::into),
            Content::Binary { b64 } => Some(STANDARD.decode(b64).ok()?.into()),
        };
        Some(Header { name: name.into(), value })
    };
    serde_json::from_str::<Vec<_>>(json).ok()?.into_iter().map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_readable_and_other_bytes_survive() {
        let header = |name: &'static str, value: Option<&'static [u8]>| Header {
            name: name.into(),
            value: value.map(Into::into),
        };
        let record = Record {
            topic: "t".into(),
            key: Some("k\n".into()),
            value: Some(vec![0xff].into()),
            headers: vec![header("a", Some(b"x")), header("b", Some(b"\xfe")), header("c", None)],
            ..Record::default()
        };
        let mut line = Vec::new();
        write_line(&mut line, &record).unwrap();
        let expected = r#"{"topic":"t","partition":null,"key":"k\n","value_b64":"/w==","headers":[["a","x"],["b",{"b64":"/g=="}],["c",null]],"timestamp":null}"#;
        assert_eq!(String::from_utf8(line).unwrap(), format!("{expected}\n"));
        let stored = headers_to_json(&record.headers).to_string();
        assert_eq!(headers_from_json(&stored), Some(record.headers));
    }
}
