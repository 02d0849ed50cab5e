//! Connect's stock transforms that put other values in place of some: `Cast`, `MaskField` and
//! `TimestampConverter`. No error here shows a value, which may be the very one to hide.

mod cast;
mod mask;
mod timestamp;

use std::sync::Arc;

use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Kind, PerSchema, Schema, Typed};
use crate::error::Result;
use timestamp::TimeConversion;

#[derive(Clone)]
pub(super) struct ValueTransform {
    on_key: bool,
    target: Target,
    /// `replace.null.with.default`.
    fills_defaults: bool,
    /// For a made-up record, whose text need not parse: what can't be converted becomes null.
    pub(super) ignores_text: bool,
    plans: PerSchema<Plan>,
}

#[derive(Clone)]
enum Target {
    Whole(Conversion),
    /// A field that a record lacks is passed over. Of two entries for one field, the last counts.
    Fields(Vec<(String, Conversion)>),
}

#[derive(Clone)]
enum Conversion {
    Cast(Kind),
    /// With the replacement, if it isn't the type's zero.
    Mask(Option<String>),
    Time(TimeConversion),
}

#[derive(Clone)]
struct Plan {
    schema: Arc<Schema>,
    /// One for each field.
    conversions: Vec<Option<Conversion>>,
}

impl ValueTransform {
    /// `None` if `class`, given without its package, is none of these.
    pub(super) fn read(options: &Scope<'_>, class: &str) -> Result<Option<Self>> {
        let Some((name, side @ ("Key" | "Value"))) = class.split_once('$') else { return Ok(None) };
        let target = match name {
            "Cast" => cast::read(options)?,
            "MaskField" => {
                options.required("fields")?;
                let mask = Conversion::Mask(options.get("replacement").map(str::to_owned));
                let fields = options.strings("fields").into_iter();
                Target::Fields(fields.map(|field| (field, mask.clone())).collect())
            }
            "TimestampConverter" => {
                let conversion = Conversion::Time(TimeConversion::read(options)?);
                match options.get("field") {
                    Some(field) => Target::Fields(vec![(field.to_owned(), conversion)]),
                    None => Target::Whole(conversion),
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(Self {
            on_key: side == "Key",
            target,
            fills_defaults: options.flag("replace.null.with.default", true)?,
            ignores_text: false,
            plans: PerSchema::default(),
        }))
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Typed { schema, datum } = if self.on_key { &mut draft.key } else { &mut draft.value };
        if datum.is_null() && (schema.is_absent || !self.target.retypes_nulls()) {
            return Ok(());
        }
        let plan = self.plans.get(schema, || self.target.plan(schema))?;
        let convert = |conversion: &Conversion, schema: &Arc<Schema>, value: &mut Datum| {
            *value = match conversion.value(schema, value) {
                Err(_) if self.ignores_text && schema.kind == Kind::String => Datum::Null,
                converted => converted?,
            };
            Ok(())
        };
        match (&self.target, datum) {
            (Target::Whole(conversion), value) => convert(conversion, schema, value)?,
            (_, Datum::Struct(values)) => {
                let fields = schema.fields().iter().zip(&plan.conversions);
                for (value, (field, conversion)) in values.iter_mut().zip(fields) {
                    if self.fills_defaults {
                        value.fill_default(&field.schema);
                    }
                    if let Some(conversion) = conversion {
                        convert(conversion, &field.schema, value).map_err(within(field))?;
                    }
                }
            }
            _ => {}
        }
        *schema = plan.schema.clone();
        Ok(())
    }
}

fn within(field: &Field) -> impl FnOnce(crate::Error) -> crate::Error {
    move |error| error.within(format!("field {}", field.name()))
}

impl Target {
    fn retypes_nulls(&self) -> bool {
        match self {
            Self::Whole(conversion) => matches!(conversion, Conversion::Time(_)),
            Self::Fields(fields) => matches!(fields[..], [(_, Conversion::Time(_))]),
        }
    }

    fn plan(&self, old: &Arc<Schema>) -> Result<Plan> {
        let targets = match self {
            Self::Fields(targets) => targets,
            Self::Whole(conversion) => {
                let mut schema = conversion.schema(old)?;
                if let Conversion::Cast(kind) = conversion {
                    let Schema { optional, default, .. } = schema;
                    schema = Schema { optional, default, ..old.derive(kind.clone()) };
                }
                return Ok(Plan { schema: schema.into(), conversions: Vec::new() });
            }
        };
        let (mut fields, mut conversions) = (old.require_struct()?.to_vec(), Vec::new());
        for field in &mut fields {
            let conversion = targets.iter().rfind(|(name, _)| field.name == *name);
            if let Some((_, conversion)) = conversion {
                field.schema = conversion.schema(&field.schema).map_err(within(field))?.into();
            }
            conversions.push(conversion.map(|(_, conversion)| conversion.clone()));
        }
        let schema = Schema { optional: old.optional, ..old.derive(Kind::Struct(fields)) };
        Ok(Plan { schema: schema.into(), conversions })
    }
}

impl Conversion {
    fn schema(&self, old: &Arc<Schema>) -> Result<Schema> {
        let new = match self {
            Self::Mask(_) => return Ok((**old).clone()),
            Self::Cast(kind) => {
                let default = old.default.as_ref().map(|default| self.value(old, default));
                Schema { default: default.transpose()?, ..kind.clone().required() }
            }
            Self::Time(conversion) => conversion.schema(old)?,
        };
        Ok(Schema { optional: old.optional, ..new })
    }

    fn value(&self, schema: &Arc<Schema>, value: &Datum) -> Result<Datum> {
        match self {
            _ if value.is_null() => Ok(Datum::Null),
            Self::Cast(kind) => cast::cast(schema, value, kind),
            Self::Mask(replacement) => mask::mask(schema, value, replacement.as_deref()),
            Self::Time(conversion) => conversion.convert(schema, value),
        }
    }
}
