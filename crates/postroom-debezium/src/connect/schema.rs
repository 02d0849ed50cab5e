//! Schemas, which are built once and then shared.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use super::Datum;
use crate::Error;
use crate::error::Result;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Schema {
    pub(crate) kind: Kind,
    pub(crate) optional: bool,
    pub(crate) name: Option<Cow<'static, str>>,
    pub(crate) version: Option<i32>,
    pub(crate) doc: Option<Cow<'static, str>>,
    pub(crate) parameters: Vec<(&'static str, String)>,
    pub(crate) default: Option<Datum>,
    /// Stands in where Connect has no schema at all, as for a tombstone's value.
    pub(crate) is_absent: bool,
    pub(crate) rendered: Rendered,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Kind {
    Boolean,
    Int8,
    Int16,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Bytes,
    Array(Arc<Schema>),
    /// From strings to these.
    Map(Arc<Schema>),
    /// From integers, which a value holds as digits.
    NumberedMap {
        keys: Arc<Schema>,
        values: Arc<Schema>,
    },
    Struct(Vec<Field>),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Field {
    /// UTF-8.
    pub(crate) name: Bytes,
    pub(crate) schema: Arc<Schema>,
}

/// What the JSON converter works out only once. A copy starts empty, since it is made to be changed.
#[derive(Debug, Default)]
pub(crate) struct Rendered {
    /// The schema itself, for each `decimal.format`.
    pub(crate) json: [OnceLock<Bytes>; 2],
    /// Whether no field's name needs an escape.
    pub(crate) has_plain_names: OnceLock<bool>,
}

impl Clone for Rendered {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Rendered {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Field {
    pub(crate) fn new(name: &str, schema: impl Into<Arc<Schema>>) -> Self {
        Self { name: Bytes::copy_from_slice(name.as_bytes()), schema: schema.into() }
    }

    pub(crate) fn name(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.name)
    }

    pub(crate) fn check_names<'a>(fields: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let mut names = HashSet::new();
        match fields.into_iter().find(|field| !names.insert(&field.name[..])) {
            Some(field) => Err(Error::new(format!("two fields are named {:?}", field.name()))),
            None => Ok(()),
        }
    }
}

impl Kind {
    pub(crate) fn required(self) -> Schema {
        Schema {
            kind: self,
            optional: false,
            name: None,
            version: None,
            doc: None,
            parameters: Vec::new(),
            default: None,
            is_absent: false,
            rendered: Rendered::default(),
        }
    }

    pub(crate) fn optional(self) -> Schema {
        self.required().optional()
    }

    /// A named type, in its first version.
    pub(crate) fn logical(self, name: &'static str) -> Schema {
        Schema { version: Some(1), ..self.required().named(name) }
    }

    pub(crate) fn of_fields<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        Self::Struct(fields.into_iter().map(|(name, schema)| Field::new(name, schema)).collect())
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Boolean => "boolean",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Array(_) => "array",
            Self::Map(_) | Self::NumberedMap { .. } => "map",
            Self::Struct(_) => "struct",
        }
    }
}

impl Schema {
    pub(crate) fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub(crate) fn named(self, name: impl Into<Cow<'static, str>>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    pub(crate) fn with_parameter(mut self, name: &'static str, value: impl ToString) -> Self {
        self.parameters.push((name, value.to_string()));
        self
    }

    /// What Connect's transforms carry over to a schema that they derive. That leaves out whether it
    /// is optional, and its default.
    pub(crate) fn derive(&self, kind: Kind) -> Self {
        Self {
            name: self.name.clone(),
            version: self.version,
            doc: self.doc.clone(),
            parameters: self.parameters.clone(),
            is_absent: self.is_absent,
            ..kind.required()
        }
    }

    /// A derived struct. Two fields of one name are refused.
    pub(crate) fn derive_struct(&self, fields: Vec<Field>) -> Result<Arc<Self>> {
        Field::check_names(&fields)?;
        Ok(Arc::new(self.derive(Kind::Struct(fields))))
    }

    /// Empty unless this is a struct.
    pub(crate) fn fields(&self) -> &[Field] {
        if let Kind::Struct(fields) = &self.kind { fields } else { &[] }
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.fields().iter().position(|field| field.name == name)
    }

    /// The position of a field that a transform can't do without.
    pub(crate) fn require(&self, name: &str) -> Result<usize> {
        self.require_struct()?;
        self.position(name).ok_or_else(|| {
            let names: Vec<_> = self.fields().iter().map(Field::name).collect();
            Error::new(format!("there is no field {name:?} among {}", names.join(", ")))
        })
    }

    pub(crate) fn require_struct(&self) -> Result<&[Field]> {
        match &self.kind {
            Kind::Struct(fields) => Ok(fields),
            _ if self.is_absent => Err(Error::new("it needs a struct, but got a tombstone's null")
                .with_help("skip those with a negated RecordIsTombstone predicate")),
            other => Err(Error::new(format!("it needs a struct, but got {}", other.name()))),
        }
    }

    /// Debezium's transforms know a change by its schema's name.
    pub(crate) fn is_envelope(&self) -> bool {
        self.name.as_ref().is_some_and(|name| name.ends_with(".Envelope"))
    }
}

pub(crate) mod shared {
    use std::sync::{Arc, LazyLock};

    use super::{Kind, Schema};

    type Shared = LazyLock<Arc<Schema>>;

    pub(crate) static ABSENT: Shared =
        LazyLock::new(|| Schema { is_absent: true, ..Kind::String.optional() }.into());
    pub(crate) static STRING: Shared = LazyLock::new(|| Kind::String.required().into());
    pub(crate) static MAYBE_STRING: Shared = LazyLock::new(|| Kind::String.optional().into());
    pub(crate) static MAYBE_BOOLEAN: Shared = LazyLock::new(|| Kind::Boolean.optional().into());
    pub(crate) static MAYBE_INT32: Shared = LazyLock::new(|| Kind::Int32.optional().into());
    pub(crate) static MAYBE_INT64: Shared = LazyLock::new(|| Kind::Int64.optional().into());
    pub(crate) static MAYBE_DOUBLE: Shared = LazyLock::new(|| Kind::Double.optional().into());
    pub(crate) static MAYBE_BYTES: Shared = LazyLock::new(|| Kind::Bytes.optional().into());
}
