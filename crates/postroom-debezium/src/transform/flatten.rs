//! `Flatten`: the fields of nested structs, as fields of the outermost.

use std::sync::Arc;

use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Kind, PerSchema, Schema, Typed};
use crate::error::Result;

#[derive(Clone)]
pub(super) struct Flatten {
    on_key: bool,
    delimiter: String,
    schemas: PerSchema<Arc<Schema>>,
}

impl Flatten {
    pub(super) fn read(options: &Scope<'_>, on_key: bool) -> Self {
        let delimiter = options.raw("delimiter").map_or(".", str::trim).to_owned();
        Self { on_key, delimiter, schemas: PerSchema::default() }
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Typed { schema, datum } = if self.on_key { &mut draft.key } else { &mut draft.value };
        if datum.is_null() {
            return Ok(());
        }
        let flat = self.schemas.get(schema, || {
            let mut fields = Vec::new();
            gather_fields(schema, ("", &self.delimiter), schema.optional, &mut fields)?;
            schema.derive_struct(fields)
        })?;
        let mut values = Vec::with_capacity(flat.fields().len());
        gather_values(schema, std::mem::take(datum), &mut values);
        (*schema, *datum) = (flat.clone(), Datum::Struct(values));
        Ok(())
    }
}

/// Every field below an optional struct is optional.
fn gather_fields(
    parent: &Schema,
    (prefix, delimiter): (&str, &str),
    is_optional: bool,
    out: &mut Vec<Field>,
) -> Result<()> {
    for field in parent.require_struct()? {
        let name = format!("{prefix}{}", field.name());
        let optional = is_optional || field.schema.optional;
        match field.schema.kind {
            Kind::Struct(_) => {
                gather_fields(&field.schema, (&(name + delimiter), delimiter), optional, out)?;
            }
            Kind::Map(_) | Kind::NumberedMap { .. } => {
                return Err(Error::new(format!("{name} is a map, which Connect can't flatten"))
                    .with_help("set hstore.handling.mode=json, or leave the column out"));
            }
            _ => out.push(Field::new(&name, Schema { optional, ..(*field.schema).clone() })),
        }
    }
    Ok(())
}

fn gather_values(schema: &Schema, mut parent: Datum, out: &mut Vec<Datum>) {
    for (index, field) in schema.fields().iter().enumerate() {
        let mut value = parent.take_field(index);
        if matches!(field.schema.kind, Kind::Struct(_)) {
            gather_values(&field.schema, value, out);
        } else {
            if !parent.is_null() {
                value.fill_default(&field.schema);
            }
            out.push(value);
        }
    }
}
