//! The transforms between fields and headers: `HeaderFrom`, `HeaderToValue` and
//! `ExtractChangedRecordState`.

use std::sync::Arc;

use super::headers::header_name;
use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Kind, PerSchema, Schema, Typed, shared};
use crate::error::Result;

/// The options that both directions have.
#[derive(Clone)]
struct Pairs {
    /// Each field with its header.
    names: Vec<(String, &'static str)>,
    moves: bool,
}

impl Pairs {
    fn read(options: &Scope<'_>) -> Result<Self> {
        for option in ["fields", "headers", "operation"] {
            options.required(option)?;
        }
        let (fields, headers) = (options.strings("fields"), options.list("headers"));
        if fields.len() != headers.len() {
            return Err(options.invalid("headers", "it must have as many names as fields has"));
        }
        Ok(Self {
            names: fields.into_iter().zip(headers.into_iter().map(header_name)).collect(),
            moves: options.first_or("operation", &[("move", true), ("copy", false)])?,
        })
    }
}

#[derive(Clone)]
pub(super) struct HeaderFrom {
    on_key: bool,
    pairs: Pairs,
    fills_defaults: bool,
    /// The positions of the fields, and the schema that is left without them.
    plans: PerSchema<(Vec<usize>, Arc<Schema>)>,
}

impl HeaderFrom {
    pub(super) fn read(options: &Scope<'_>, on_key: bool) -> Result<Self> {
        let fills_defaults = options.flag("replace.null.with.default", true)?;
        Ok(Self {
            on_key,
            pairs: Pairs::read(options)?,
            fills_defaults,
            plans: PerSchema::default(),
        })
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Typed { schema, datum } = if self.on_key { &mut draft.key } else { &mut draft.value };
        if datum.is_null() {
            return Ok(());
        }
        let (positions, rest) = self.plans.get(schema, || {
            let positions = self.pairs.names.iter().map(|(field, _)| schema.require(field));
            let positions = positions.collect::<Result<Vec<_>>>()?;
            let rest = schema.fields().iter().enumerate().filter(|(at, _)| !positions.contains(at));
            let rest = schema.derive_struct(rest.map(|(_, field)| field.clone()).collect())?;
            Ok((positions, rest))
        })?;
        let value = |at: usize| match self.fills_defaults {
            true => datum.field(at).or_default(&schema.fields()[at].schema).clone(),
            false => datum.field(at).clone(),
        };
        for (&at, (_, header)) in positions.iter().zip(&self.pairs.names) {
            draft.headers.push((header, Typed::new(&schema.fields()[at].schema, value(at))));
        }
        if self.pairs.moves {
            let kept = (0..schema.fields().len()).filter(|at| !positions.contains(at));
            (*datum, *schema) = (Datum::Struct(kept.map(value).collect()), rest.clone());
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct HeaderToValue {
    pairs: Pairs,
    /// The result depends on the headers too, so it is made each time. This one is used in its
    /// place if they are equal, since much is remembered by a schema's address.
    usual: PerSchema<Arc<Schema>>,
}

impl HeaderToValue {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        Ok(Self { pairs: Pairs::read(options)?, usual: PerSchema::default() })
    }

    pub(super) fn moves(&self) -> bool {
        self.pairs.moves
    }

    /// New fields are in the order of the record's headers.
    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Draft { value: Typed { schema, datum }, headers, .. } = draft;
        let field_of = |header: &str| self.pairs.names.iter().find(|(_, name)| *name == header);
        let mut grown: Option<Schema> = None;
        for (header, value) in headers.iter() {
            if let Some((path, _)) = field_of(header).filter(|_| !datum.is_null()) {
                grown = Some(add_field(grown.as_ref().unwrap_or(schema), datum, path, value)?);
            }
        }
        let Some(grown) = grown else { return Ok(()) };
        let usual = self.usual.get(schema, || Ok(grown.clone().into()))?;
        *schema = if **usual == grown { usual.clone() } else { grown.into() };
        if self.pairs.moves {
            headers.retain(|(header, _)| field_of(header).is_none());
        }
        Ok(())
    }
}

/// Adds a field at a dotted path, and returns the struct's new schema. Debezium makes every struct
/// on the path required, and fails on one that is null. Here that one stays null, and optional.
fn add_field(schema: &Schema, parent: &mut Datum, path: &str, value: &Typed) -> Result<Schema> {
    let mut fields = schema.require_struct()?.to_vec();
    let mut absent = vec![Datum::Null; if parent.is_null() { fields.len() } else { 0 }];
    let optional = parent.is_null();
    let values = if let Datum::Struct(values) = parent { values } else { &mut absent };
    for (value, field) in values.iter_mut().zip(&fields) {
        value.fill_default(&field.schema);
    }
    match path.split_once('.') {
        Some((name, rest)) => {
            let at = schema.require(name)?;
            let mut missing = Datum::Null;
            let child = values.get_mut(at).unwrap_or(&mut missing);
            fields[at].schema = add_field(&fields[at].schema, child, rest, value)?.into();
        }
        None => {
            fields.push(Field::new(path, value.schema.clone()));
            Field::check_names(&fields)?;
            values.push(value.datum.clone());
        }
    }
    Ok(Schema { optional, ..schema.derive(Kind::Struct(fields)) })
}

/// `ExtractChangedRecordState`: headers that list the columns that an update changed, and the rest.
#[derive(Clone)]
pub(super) struct ChangedColumns(Vec<(&'static str, bool, Arc<Schema>)>);

impl ChangedColumns {
    pub(super) fn read(options: &Scope<'_>) -> Self {
        let header = |(option, lists_changed)| {
            let name = header_name(options.get(option)?);
            let schema = Kind::Array(shared::MAYBE_STRING.clone()).optional().named(name);
            Some((name, lists_changed, schema.into()))
        };
        let headers = [("header.changed.name", true), ("header.unchanged.name", false)];
        Self(headers.into_iter().filter_map(header).collect())
    }

    /// Both lists are empty unless the change has both rows.
    pub(super) fn apply(&self, draft: &mut Draft) -> Result<()> {
        let Typed { schema, datum } = &draft.value;
        if datum.is_null() || !schema.is_envelope() {
            return Ok(());
        }
        let at = schema.require("after")?;
        let (before, after) = (datum.field(schema.require("before")?), datum.field(at));
        let has_both = !before.is_null() && !after.is_null();
        for (header, lists_changed, list_schema) in &self.0 {
            let fields = schema.fields()[at].schema.fields().iter().enumerate();
            let listed = fields.filter(|(at, _)| {
                has_both && (before.field(*at) != after.field(*at)) == *lists_changed
            });
            let names = listed.map(|(_, field)| Datum::Text(field.name.clone())).collect();
            draft.headers.push((header, Typed::new(list_schema, Datum::Array(names))));
        }
        Ok(())
    }
}
