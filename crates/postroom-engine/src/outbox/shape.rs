//! From an outbox row to its record.

use std::borrow::Cow;

use bytes::Bytes;
use indexmap::IndexMap;
use postroom::Dialect;
use postroom_model::{Header, Record, Value};
use serde_json::value::RawValue;

use super::{Layout, OutboxSpec};
use crate::base::error::suggest;
use crate::base::{event_id, now_ms};
use crate::pipeline::{Entry, SourceRow};
use crate::spec::{Part, Template};
use crate::sql::{Column, DialectExt, Kind, Table};
use crate::{Error, Result};

/// A place in a row whose values are in the order of [`Shape::columns`].
type Field = usize;

#[derive(Clone)]
enum TopicPart {
    Text(String),
    Field(Field),
}

#[derive(Clone)]
pub(super) struct Shape {
    /// The columns that a record is made from. Those of the payload come first.
    pub(super) columns: Vec<Column>,
    pub(super) payload_columns: usize,
    dialect: Dialect,
    pub(super) template: Template,
    pub(super) max_event_bytes: usize,
    topic: Vec<TopicPart>,
    id: Field,
    key: Option<Field>,
    event_type: Option<Field>,
    schema_version: Option<Field>,
    headers: Option<Field>,
    source: Bytes,
}

impl Shape {
    pub(super) fn new(table: &Table, layout: &Layout, spec: &OutboxSpec) -> Result<Self> {
        let template = match (&spec.topic, &layout.aggregate_type) {
            (Some(template), _) => template.clone(),
            (None, Some(_)) => "outbox.event.{aggregate_type}".parse()?,
            (None, None) => "outbox.event".parse()?,
        };
        let mut columns: Vec<_> =
            layout.payload_bytes.iter().chain([&layout.payload]).cloned().collect();
        let payload_columns = columns.len();
        let mut field = |column: &Column| {
            columns.push(column.clone());
            columns.len() - 1
        };
        let mut topic = Vec::new();
        for part in &template.0 {
            topic.push(match part {
                Part::Text(text) => TopicPart::Text(text.clone()),
                Part::Placeholder(name) => TopicPart::Field(field(resolve(name, table, layout)?)),
            });
        }
        Ok(Self {
            id: field(&layout.id),
            key: layout.key.as_ref().map(&mut field),
            event_type: layout.event_type.as_ref().map(&mut field),
            schema_version: layout.schema_version.as_ref().map(&mut field),
            headers: layout.headers.as_ref().map(&mut field),
            source: spec
                .source_name
                .clone()
                .unwrap_or(format!("{}.{}", table.database, table.name))
                .into(),
            max_event_bytes: spec.max_event_bytes,
            payload_columns,
            dialect: table.dialect,
            columns,
            template,
            topic,
        })
    }

    /// A payload that is too large to load makes a refused entry, which names its row by `handle`.
    /// It is an error if that can't be done, or if something else in the row is too large.
    pub(super) fn entry(&self, row: &[Value], handle: Option<&str>) -> Result<Entry> {
        let id = self.id_text(row)?;
        let bytes = |field: Option<Field>| field.map_or(Ok(None), |field| self.bytes(row, field));
        let mut headers = Vec::with_capacity(postroom::header::RESERVED.len());
        let values = [
            id.clone(),
            bytes(self.event_type)?,
            Some(self.source.clone()),
            bytes(self.schema_version)?,
        ];
        for (name, value) in postroom::header::RESERVED.into_iter().zip(values) {
            headers.extend(value.map(|value| Header { name: name.into(), value: Some(value) }));
        }
        if let (Some(field), Some(own)) = (self.headers, bytes(self.headers)?) {
            headers.extend(own_headers(&self.columns[field].name, own));
        }
        let topic = self.topic(row);
        let refusal = match &topic {
            _ if id.is_none() => Some("it has no id".to_owned()),
            topic => topic.as_ref().err().cloned(),
        };

        let mut record = Record {
            topic: topic.unwrap_or_default().into(),
            partition: None,
            // A key can outlive its record, and must not keep the source's whole buffer alive.
            key: bytes(self.key)?.map(|key| Bytes::copy_from_slice(&key)),
            value: None,
            headers,
            // Not the row's own time: a broker would expire an old backlog as soon as it got it.
            timestamp_ms: Some(now_ms()),
        };
        match (
            (0..self.payload_columns).find_map(|field| self.bytes(row, field).transpose()),
            handle,
        ) {
            (Some(Err(_)), Some(handle)) => {
                let limit = bytesize::ByteSize(self.max_event_bytes as u64);
                let refusal =
                    Some(format!("its payload is too large: --max-event-size is {limit}"));
                let row =
                    SourceRow { handle: handle.to_owned(), holds_payload: true, transaction: None };
                return Ok(Entry { row: Some(row), ..Entry::new(record, refusal) });
            }
            (payload, _) => record.value = payload.transpose()?,
        }
        Ok(Entry::new(record, refusal))
    }

    fn bytes(&self, row: &[Value], field: Field) -> Result<Option<Bytes>> {
        let bytes = match row.get(field) {
            Some(Value::TooLarge { .. }) => return Err(self.too_large(row, field)),
            Some(Value::Text(text)) if self.columns[field].kind == Kind::Bytes => {
                self.dialect.syntax().read_bytes(text)?
            }
            Some(Value::Text(bytes) | Value::Binary(bytes)) => bytes.clone(),
            Some(Value::Null | Value::UnchangedToast) | None => return Ok(None),
        };
        if bytes.len() > self.max_event_bytes {
            return Err(self.too_large(row, field));
        }
        Ok(Some(bytes))
    }

    fn too_large(&self, row: &[Value], field: Field) -> Error {
        let id = row.get(self.id).and_then(Value::as_str).unwrap_or_default();
        let limit = bytesize::ByteSize(self.max_event_bytes as u64);
        let column = &self.columns[field].name;
        Error::failed(format!("event {id:.80} is too large: its \"{column}\" is over {limit}"))
            .with_fix("raise --max-event-size; the event is still unsent")
    }

    fn id_text(&self, row: &[Value]) -> Result<Option<Bytes>> {
        let is_binary = self.columns[self.id].kind == Kind::Bytes
            || matches!(row.get(self.id), Some(Value::Binary(_)));
        Ok(self
            .bytes(row, self.id)?
            .map(|id| if is_binary { event_id::of_binary(&id).into() } else { id }))
    }

    /// The columns that fill the topic's placeholders, in their order.
    pub(super) fn topic_columns(&self) -> impl Iterator<Item = &Column> {
        self.topic.iter().filter_map(|part| match part {
            TopicPart::Field(field) => Some(&self.columns[*field]),
            TopicPart::Text(_) => None,
        })
    }

    /// The topic for these values of [`Self::topic_columns`], which follow the payload's in a row.
    pub(super) fn topic_of(&self, values: &[Value]) -> Option<String> {
        self.topic(&[&vec![Value::Null; self.payload_columns], values].concat()).ok()
    }

    fn topic(&self, row: &[Value]) -> Result<String, String> {
        let mut topic = String::new();
        for part in &self.topic {
            topic.push_str(match part {
                TopicPart::Text(text) => text,
                TopicPart::Field(field) => {
                    let text = row.get(*field).and_then(Value::as_str);
                    text.filter(|text| !text.is_empty()).ok_or_else(|| {
                        format!(
                            "it has no topic: \"{}\" is NULL or empty",
                            self.columns[*field].name
                        )
                    })?
                }
            });
        }
        Ok(topic)
    }
}

/// A placeholder is a role that a column plays, or the name of any column.
fn resolve<'a>(name: &str, table: &'a Table, layout: &'a Layout) -> Result<&'a Column> {
    let parts = [
        ("aggregate_type", &layout.aggregate_type),
        ("aggregate_id", &layout.key),
        ("key", &layout.key),
        ("event_type", &layout.event_type),
        ("schema_version", &layout.schema_version),
    ];
    let played = parts.iter().find(|(part, _)| *part == name).and_then(|(_, c)| c.as_ref());
    played.or(table.column(name)).ok_or_else(|| {
        Error::failed(format!("no column fills {{{name}}} in the topic"))
            .with_fix(suggest(name, table.column_names()))
    })
}

/// The members of a JSON object, strings bare and the rest as JSON. Anything else that the column
/// holds is passed on whole, under the column's name.
fn own_headers(column: &str, content: Bytes) -> Vec<Header> {
    if content.is_empty() {
        return Vec::new();
    }
    let Ok(members) = serde_json::from_slice::<Option<IndexMap<String, &RawValue>>>(&content)
    else {
        return vec![Header { name: Cow::Owned(column.to_owned()), value: Some(content) }];
    };
    let is_free =
        |name: &str| !postroom::header::RESERVED.iter().any(|r| r.eq_ignore_ascii_case(name));
    let header = |(name, json): (String, &RawValue)| {
        let text = serde_json::from_str::<Option<String>>(json.get());
        let value = text.unwrap_or_else(|_| Some(json.get().to_owned()));
        Header { name: name.into(), value: value.map(Bytes::from) }
    };
    members.into_iter().flatten().filter(|(name, _)| is_free(name)).map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers_of(content: &'static str) -> Vec<String> {
        let show = |Header { name, value }| match value {
            Some(value) => format!("{name}={}", String::from_utf8_lossy(&value)),
            None => name.into_owned(),
        };
        own_headers("meta", content.into()).into_iter().map(show).collect()
    }

    #[test]
    fn a_rows_headers_keep_their_order_and_spelling() {
        let json = r#"{"z": "a\nb", "n": 1.50, "o": {"x": [1]}, "none": null, "ID": "forged"}"#;
        assert_eq!(headers_of(json), ["z=a\nb", "n=1.50", r#"o={"x": [1]}"#, "none"]);
    }

    #[test]
    fn headers_that_are_no_object_are_passed_on_whole() {
        assert_eq!(headers_of("a=1;b=2"), ["meta=a=1;b=2"]);
        assert!(headers_of("null").is_empty() && headers_of("").is_empty());
    }
}
