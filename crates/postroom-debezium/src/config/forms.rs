//! The forms that a connector's config is kept in. Errors give a place, and never the text there.

use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{Properties, resources, server};
use crate::Error;
use crate::error::Result;

/// A connector, and the worker that the same file describes, if any.
pub(super) fn read(text: &str) -> Result<(Properties, Option<Properties>)> {
    let text = text.trim_start_matches('\u{feff}');
    let json = without_comments(text);
    if json.trim_start().starts_with(['{', '[']) {
        return Ok((read_json(&json)?, None));
    }
    if text.lines().any(|line| line.starts_with("kind:") || line.starts_with("apiVersion:")) {
        return resources::read(text);
    }
    let properties = read_properties(text)?;
    if properties.keys().any(|name| name.starts_with("debezium.source.")) {
        return Ok((server::translate(&properties)?, None));
    }
    if !properties.contains_key("connector.class") {
        return Err(Error::new("this is no connector's config: it has no connector.class")
            .with_help(
                "give Kafka Connect's JSON or properties, a Strimzi KafkaConnector, or Debezium \
             Server's application.properties or DebeziumServer resource",
            ));
    }
    Ok((properties, None))
}

pub(super) fn read_properties(text: &str) -> Result<Properties> {
    let text = text.trim_start_matches('\u{feff}').as_bytes();
    let mut properties = Properties::new();
    let mut lines = java_properties::PropertiesIter::new_with_encoding(text, encoding_rs::UTF_8);
    let read = lines.read_into(|name, value| drop(properties.insert(name, value)));
    read.map_err(|error| {
        Error::new(format!("line {} is no valid property", error.line_number().unwrap_or(1)))
    })?;
    Ok(properties)
}

/// Blanks out `//`, `#` and `/* */` comments, so that lines and columns stay where they are.
fn without_comments(text: &str) -> String {
    let mut json = String::with_capacity(text.len());
    let mut rest = text;
    let (mut in_string, mut escaped) = (false, false);
    while let Some(c) = rest.chars().next() {
        let comment = match c {
            _ if in_string => None,
            _ if c == '#' || rest.starts_with("//") => Some(rest.find('\n').unwrap_or(rest.len())),
            _ if rest.starts_with("/*") => Some(rest.find("*/").map_or(rest.len(), |end| end + 2)),
            _ => None,
        };
        let (taken, after) = rest.split_at(comment.unwrap_or(c.len_utf8()));
        if comment.is_some() {
            json.extend(taken.chars().map(|c| if c == '\n' { c } else { ' ' }));
        } else {
            in_string ^= c == '"' && !escaped;
            escaped = in_string && c == '\\' && !escaped;
            json.push(c);
        }
        rest = after;
    }
    json
}

fn read_json(text: &str) -> Result<Properties> {
    type Object<'a> = IndexMap<String, &'a RawValue>;
    let whole: &RawValue = serde_json::from_str(text)
        .map_err(|error| Error::new(format!("this is not valid JSON: {error}")))?;
    let object = |json, what: &str| {
        serde_json::from_str::<Object<'_>>(json)
            .map_err(|_| Error::new(format!("{what} must be a JSON object")))
    };
    let mut members = object(whole.get(), "a connector's config")?;
    if let Some(config) = members.get("config") {
        let name = members.get("name").map(|name| ("name".to_owned(), *name));
        members = name.into_iter().chain(object(config.get(), "\"config\"")?).collect();
    }
    let mut properties = Properties::new();
    for (name, value) in members {
        let text = |json: &RawValue| match json.get() {
            string if string.starts_with('"') => serde_json::from_str(string).ok(),
            other => (!other.starts_with(['{', '['])).then(|| other.to_owned()),
        };
        let value = match serde_json::from_str::<Option<Vec<&RawValue>>>(value.get()) {
            Ok(None) => continue,
            Ok(Some(items)) => {
                items.into_iter().map(text).collect::<Option<Vec<_>>>().map(|items| items.join(","))
            }
            Err(_) => text(value),
        };
        let value = value.ok_or_else(|| not_a_scalar(&name))?;
        properties.insert(name, value);
    }
    Ok(properties)
}

pub(super) fn not_a_scalar(option: &str) -> Error {
    Error::new(format!("{option} must be a string, a number or a boolean"))
}
