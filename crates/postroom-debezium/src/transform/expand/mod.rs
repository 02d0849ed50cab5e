//! `table.expand.json.payload`: a schema is guessed from each payload, which is then fitted to it.
//!
//! Where Debezium can guess no schema it leaves the payload a string, and so does this. Where it guesses
//! one that the payload then doesn't fit, it fails. Here that payload goes out as the JSON that it is.

mod tree;

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::value::RawValue;

use crate::connect::{Datum, Field, Kind, Schema, Typed, shared};
use tree::Node;

/// No schema describes an array in the payload.
struct Mixed;

/// `name` is the payload's column. Null members are dropped unless `keeps_nulls`.
pub(super) fn expand(payload: Typed, name: &[u8], keeps_nulls: bool) -> Typed {
    let Datum::Text(text) = &payload.datum else { return payload };
    if !matches!(text.first(), Some(b'{' | b'[')) {
        return payload;
    }
    // Like Jackson, this stops after the first value.
    let Some(Ok(json)) = serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>().next()
    else {
        return payload;
    };
    let json = text.slice_ref(json.get().as_bytes());
    if let Some(root) = Node::parse(&json) {
        let name = String::from_utf8_lossy(name);
        let Ok(schema) = (Guess { keeps_nulls }).schema(Some(&name), &root) else { return payload };
        let schema = schema.filter(|_| matches!(root, Node::Object(_)));
        if let Some((datum, schema)) = schema.and_then(|schema| Some((fit(root, &schema)?, schema)))
        {
            return Typed { schema, datum };
        }
    }
    Typed { datum: Datum::Json(json), ..payload }
}

/// A JSON object as a row. A member that no schema describes stays JSON. `None` for anything else.
pub(super) fn expand_row(json: &Bytes, keeps_nulls: bool) -> Option<Typed> {
    let written: HashMap<String, &RawValue> = serde_json::from_slice(json).ok()?;
    let Node::Object(members) = Node::parse(json)? else { return None };
    let (mut fields, mut values) = (Vec::new(), Vec::new());
    for (name, member) in members {
        let path = String::from_utf8_lossy(&name);
        let fitted = match (Guess { keeps_nulls }).schema(Some(&path), &member) {
            Ok(None) => continue,
            Ok(Some(schema)) => fit(member, &schema).map(|value| (schema, value)),
            Err(Mixed) => None,
        };
        let (schema, value) = fitted.or_else(|| {
            let text = json.slice_ref(written.get(&*path)?.get().as_bytes());
            Some((shared::MAYBE_STRING.clone(), Datum::Json(text)))
        })?;
        fields.push(Field { name, schema });
        values.push(value);
    }
    Some(Typed { schema: Kind::Struct(fields).optional().into(), datum: Datum::Struct(values) })
}

#[derive(Clone, Copy)]
struct Guess {
    keeps_nulls: bool,
}

impl Guess {
    /// `None` for what is dropped. Objects are named by their `path`.
    fn schema(self, path: Option<&str>, node: &Node) -> Result<Option<Arc<Schema>>, Mixed> {
        Ok(Some(match node {
            Node::Null if !self.keeps_nulls => return Ok(None),
            Node::Null => shared::MAYBE_BYTES.clone(),
            Node::Bool(_) => shared::MAYBE_BOOLEAN.clone(),
            Node::Int(number) if i32::try_from(*number).is_ok() => shared::MAYBE_INT32.clone(),
            Node::Int(_) => shared::MAYBE_INT64.clone(),
            Node::Double(_) | Node::HugeInt => shared::MAYBE_DOUBLE.clone(),
            Node::Text(_) => shared::MAYBE_STRING.clone(),
            Node::Array(items) if items.is_empty() => return Ok(None),
            Node::Array(items) => Kind::Array(self.items(path, items)?).optional().into(),
            Node::Object(members) => {
                let mut fields = Vec::with_capacity(members.len());
                for (name, member) in members {
                    let inner = matches!(member, Node::Object(_) | Node::Array(_)).then(|| {
                        let name = String::from_utf8_lossy(name);
                        match path.filter(|path| !path.trim().is_empty()) {
                            Some(path) => format!("{path}.{name}"),
                            None => name.into_owned(),
                        }
                    });
                    let schema = self.schema(inner.as_deref(), member)?;
                    fields.extend(schema.map(|schema| Field { name: name.clone(), schema }));
                }
                let name = path.map(|path| path.to_owned().into());
                Schema { name, ..Kind::Struct(fields).optional() }.into()
            }
        }))
    }

    fn items(self, path: Option<&str>, items: &[Node]) -> Result<Arc<Schema>, Mixed> {
        let present = || items.iter().filter(|item| !matches!(item, Node::Null));
        let first = present().next().unwrap_or(&Node::Null);
        if present().any(|item| item.class() != first.class()) {
            return Err(Mixed);
        }
        if !matches!(first, Node::Object(_)) {
            return self.schema(None, first)?.ok_or(Mixed);
        }
        let mut merged: Option<Arc<Schema>> = None;
        for item in present() {
            let schema = self.schema(path, item)?.ok_or(Mixed)?;
            merged = Some(match merged {
                Some(merged) if merged == schema => merged,
                Some(merged) => merged.derive(merge(&merged, &schema)).into(),
                None => schema,
            });
        }
        merged.ok_or(Mixed)
    }
}

/// The fields of both. Debezium merges only one level, and loses members below it by chance.
fn merge(left: &Schema, right: &Schema) -> Kind {
    match (&left.kind, &right.kind) {
        (Kind::Array(left), Kind::Array(right)) => Kind::Array(merge_members(left, right)),
        (Kind::Struct(left), Kind::Struct(right)) => {
            let mut fields: indexmap::IndexMap<Bytes, Arc<Schema>> =
                left.iter().map(|field| (field.name.clone(), field.schema.clone())).collect();
            for Field { name, schema } in right {
                let merged = fields
                    .get(name)
                    .map_or_else(|| schema.clone(), |old| merge_members(old, schema));
                fields.insert(name.clone(), merged);
            }
            Kind::Struct(fields.into_iter().map(|(name, schema)| Field { name, schema }).collect())
        }
        (other, _) => other.clone(),
    }
}

fn merge_members(left: &Arc<Schema>, right: &Arc<Schema>) -> Arc<Schema> {
    match left.kind {
        // Only a null is guessed to be bytes.
        Kind::Bytes => right.clone(),
        _ if left == right => left.clone(),
        _ => Schema { kind: merge(left, right), ..(**left).clone() }.into(),
    }
}

fn fit(node: Node, schema: &Schema) -> Option<Datum> {
    Some(match (node, &schema.kind) {
        (Node::Null, _) if schema.optional => Datum::Null,
        (Node::Bool(flag), Kind::Boolean) => Datum::Bool(flag),
        (Node::Int(number), Kind::Int32) if i32::try_from(number).is_ok() => Datum::Int(number),
        (Node::Int(number), Kind::Int64) if i32::try_from(number).is_err() => Datum::Int(number),
        (Node::Double(number), Kind::Double) => Datum::Double(number),
        (Node::Text(text), Kind::String) => Datum::Text(text),
        (Node::Array(items), Kind::Array(schema)) => {
            Datum::Array(items.into_iter().map(|item| fit(item, schema)).collect::<Option<_>>()?)
        }
        (Node::Object(mut members), Kind::Struct(fields)) => {
            let member = |field: &Field| match members.get_mut(&field.name) {
                Some(member) => fit(std::mem::replace(member, Node::Null), &field.schema),
                None => Some(Datum::Null),
            };
            Datum::Struct(fields.iter().map(member).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
