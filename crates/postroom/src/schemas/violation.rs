//! Why an event fails validation, told without its values, since this ends up in logs.

use std::fmt;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::Value;

/// A path or a rule can quote the payload's field names, which may be of any length and number.
const MAX_QUOTED_BYTES: usize = 300;

/// Why an event fails validation. It names the field and the rule, and none of the payload's values.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    event_type: String,
    version: Option<u32>,
    problem: Problem,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Problem {
    UnknownType,
    UnknownVersion { known: Vec<u32> },
    NotJson(String),
    BrokenRule { path: String, rule: String },
}

impl Violation {
    pub(super) fn new(event_type: &str, version: Option<u32>, problem: Problem) -> Self {
        Self { event_type: shortened(event_type), version, problem }
    }

    /// The offending field, such as `$.items[0].price`, if a rule of the schema was broken.
    pub fn path(&self) -> Option<&str> {
        match &self.problem {
            Problem::BrokenRule { path, .. } => Some(path),
            _ => None,
        }
    }
}

impl Problem {
    pub(super) fn broken_rule(error: &ValidationError<'_>, payload: &Value) -> Self {
        let mut path = "$".to_owned();
        // A pointer writes an index and a name alike; only the payload tells them apart.
        let mut value = payload;
        for step in error.instance_path().as_str().split('/').skip(1) {
            let name = step.replace("~1", "/").replace("~0", "~");
            (path, value) = match name.parse::<usize>() {
                Ok(index) if value.is_array() => (format!("{path}[{index}]"), &value[index]),
                _ => (field_path(&path, &name), &value[&name]),
            };
        }
        // These rules are the object's, but the fault is a field's.
        let field = match error.kind() {
            ValidationErrorKind::Required { property } => property.as_str(),
            ValidationErrorKind::AdditionalProperties { unexpected }
            | ValidationErrorKind::UnevaluatedProperties { unexpected } => {
                unexpected.first().map(String::as_str)
            }
            _ => None,
        };
        if let Some(field) = field {
            path = field_path(&path, field);
        }
        let message = shortened(&error.masked_with("the value").to_string());
        let rule = format!("{message} ({})", error.kind().keyword());
        Self::BrokenRule { path: shortened(&path), rule }
    }
}

/// The JSONPath of a field of the object at `path`.
pub(super) fn field_path(path: &str, name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_plain { format!("{path}.{name}") } else { format!("{path}[{}]", Value::from(name)) }
}

fn shortened(text: &str) -> String {
    if text.len() <= MAX_QUOTED_BYTES {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)])
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the event {:?}", self.event_type)?;
        if let Some(version) = self.version {
            write!(f, " (version {version})")?;
        }
        match &self.problem {
            Problem::UnknownType => write!(f, " has no schema: no folder has its type's name"),
            Problem::UnknownVersion { known } => {
                write!(f, " has no schema: its type's versions are {known:?}")
            }
            Problem::NotJson(error) => write!(f, " has a payload that is not JSON: {error}"),
            Problem::BrokenRule { path, rule } => write!(f, " breaks its schema at {path}: {rule}"),
        }
    }
}

impl std::error::Error for Violation {}
