//! A schema file, and the schemas inside it.

use std::collections::BTreeSet;

use jsonschema::{Draft, Validator, ValidatorMap};
use serde_json::Value;

use crate::schemas::LoadError;
use crate::schemas::folder::Schema;

pub(super) struct Document<'a> {
    pub(super) json: &'a Value,
    pub(super) draft: Draft,
    validators: ValidatorMap,
}

/// One schema in a document.
#[derive(Clone)]
pub(super) struct Node<'a> {
    document: &'a Document<'a>,
    /// As a `$ref` would name it.
    pub(super) pointer: String,
    pub(super) json: &'a Value,
}

impl<'a> Document<'a> {
    pub(super) fn new(schema: &'a Schema) -> Result<Self, LoadError> {
        let validators = jsonschema::options().offline().build_map(&schema.json);
        let validators = validators.map_err(|error| LoadError::new(&schema.file, error))?;
        Ok(Self { json: &schema.json, draft: Draft::default().detect(&schema.json), validators })
    }

    pub(super) fn root(&'a self) -> Node<'a> {
        Node { document: self, pointer: "#".to_owned(), json: self.json }
    }

    /// Something that gives keywords or references another meaning than a [`Node`] assumes.
    pub(super) fn obstacle(&self) -> Option<String> {
        if !matches!(
            self.draft,
            Draft::Draft6 | Draft::Draft7 | Draft::Draft201909 | Draft::Draft202012
        ) {
            return Some("only draft 6 and later are compared".to_owned());
        }
        let objects = objects_in(self.json);
        objects.iter().enumerate().find_map(|(index, object)| {
            let is_root = index == 0;
            let text = |keyword| object.get(keyword).and_then(Value::as_str);
            let scopes = ["$id", "$schema"].into_iter().filter(|_| !is_root);
            let mut keywords = scopes.chain(["$dynamicRef", "$recursiveRef"]);
            if let Some(keyword) = keywords.find(|keyword| text(*keyword).is_some()) {
                return Some(format!("{keyword} inside a schema is not followed"));
            }
            let reference = text("$ref").filter(|reference| self.resolve(reference).is_none())?;
            Some(format!("the $ref {reference:?} is not a plain pointer, such as #/$defs/item"))
        })
    }

    fn resolve(&self, reference: &str) -> Option<&'a Value> {
        self.json.pointer(reference.strip_prefix('#').filter(|pointer| !pointer.contains('%'))?)
    }
}

impl<'a> Node<'a> {
    pub(super) fn get(&self, keyword: &str) -> Option<&'a Value> {
        // Until draft 2019-09, whatever stands beside a `$ref` is ignored.
        let is_ignored = matches!(self.document.draft, Draft::Draft6 | Draft::Draft7)
            && keyword != "$ref"
            && self.json.get("$ref").is_some();
        self.json.get(keyword).filter(|_| !is_ignored)
    }

    pub(super) fn has(&self, keyword: &str) -> bool {
        self.get(keyword).is_some()
    }

    /// The schema that a keyword holds.
    pub(super) fn child(&self, keyword: &str) -> Option<Self> {
        Some(self.below(keyword, self.get(keyword)?))
    }

    /// The schemas that a keyword lists.
    pub(super) fn children(&self, keyword: &str) -> Option<Vec<Self>> {
        let list = self.child(keyword)?;
        let items = list.json.as_array()?.iter().enumerate();
        Some(items.map(|(index, json)| list.below(&index.to_string(), json)).collect())
    }

    pub(super) fn property(&self, name: &str) -> Option<Self> {
        let properties = self.child("properties")?;
        Some(properties.below(name, properties.json.get(name)?))
    }

    pub(super) fn property_names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let properties = self.get("properties").and_then(Value::as_object);
        properties.into_iter().flat_map(|properties| properties.keys().map(String::as_str))
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let names = self.get("required").and_then(Value::as_array);
        names.into_iter().flatten().filter_map(Value::as_str)
    }

    /// What its `$ref` points to.
    pub(super) fn target(&self) -> Option<Self> {
        let pointer = self.get("$ref")?.as_str()?.to_owned();
        Some(Self { document: self.document, json: self.document.resolve(&pointer)?, pointer })
    }

    pub(super) fn validator(&self) -> Option<&'a Validator> {
        self.document.validators.get(&self.pointer)
    }

    /// Whether it means the same as a schema of another document.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.json == other.json && self.references_agree(other, self.json)
    }

    /// Whether these keywords mean the same in a schema of another document.
    pub(super) fn agrees_on(&self, other: &Self, keywords: &[&str]) -> bool {
        keywords.iter().all(|keyword| {
            let value = self.get(keyword);
            value == other.get(keyword)
                && value.is_none_or(|value| self.references_agree(other, value))
        })
    }

    /// Equal text means the same only if all that it refers to is equal too.
    fn references_agree(&self, other: &Self, value: &'a Value) -> bool {
        let mut followed = BTreeSet::new();
        let mut unread = vec![value];
        while let Some(value) = unread.pop() {
            let objects = objects_in(value).into_iter();
            for reference in objects.filter_map(|object| object.get("$ref")?.as_str()) {
                if followed.insert(reference) {
                    let target = self.document.resolve(reference);
                    if target != other.document.resolve(reference) {
                        return false;
                    }
                    unread.extend(target);
                }
            }
        }
        true
    }

    fn below(&self, step: &str, json: &'a Value) -> Self {
        let pointer = format!("{}/{}", self.pointer, step.replace('~', "~0").replace('/', "~1"));
        Self { document: self.document, pointer, json }
    }
}

/// Every object in a value, starting with the value itself.
fn objects_in(value: &Value) -> Vec<&Value> {
    let mut objects = Vec::new();
    let mut unread = vec![value];
    while let Some(value) = unread.pop() {
        match value {
            Value::Array(items) => unread.extend(items),
            Value::Object(fields) => {
                objects.push(value);
                unread.extend(fields.values());
            }
            _ => {}
        }
    }
    objects
}
