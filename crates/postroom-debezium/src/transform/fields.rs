//! Connect's stock transforms of a key's or a value's fields.

use std::sync::Arc;

use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Draft, Field, Kind, PerSchema, Schema, Typed, logical};
use crate::error::Result;

#[derive(Clone)]
pub(super) struct FieldTransform {
    on_key: bool,
    operation: Operation,
    /// `replace.null.with.default`.
    fills_defaults: bool,
    plans: PerSchema<Plan>,
}

#[derive(Clone)]
enum Operation {
    /// A path through nested structs.
    Extract(Vec<String>),
    Hoist(String),
    Insert(Vec<(Field, Insertion)>),
    Replace {
        include: Vec<String>,
        exclude: Vec<String>,
        renames: Vec<(String, String)>,
    },
    SetMetadata {
        name: Option<String>,
        version: Option<i32>,
    },
    ValueToKey(Vec<String>),
}

#[derive(Clone)]
enum Insertion {
    Topic,
    Partition,
    Timestamp,
    Static(Datum),
}

#[derive(Clone)]
struct Plan {
    schema: Arc<Schema>,
    /// Which of the old fields the result is made of.
    kept: Vec<usize>,
}

impl FieldTransform {
    /// `None` if `class`, given without its package, is none of these.
    pub(super) fn read(options: &Scope<'_>, class: &str) -> Result<Option<Self>> {
        let (name, side) = class.split_once('$').unwrap_or((class, ""));
        let operation = match (name, side) {
            ("ValueToKey", "") => {
                options.required("fields")?;
                Operation::ValueToKey(options.strings("fields"))
            }
            ("ExtractField", "Key" | "Value") => Operation::Extract(read_path(options)?),
            ("HoistField", "Key" | "Value") => {
                Operation::Hoist(options.required("field")?.to_owned())
            }
            ("InsertField", "Key" | "Value") => Operation::Insert(read_insertions(options)?),
            ("ReplaceField", "Key" | "Value") => read_replace(options)?,
            ("SetSchemaMetadata", "Key" | "Value") => {
                let version = options.number("schema.version")?;
                if version.is_none() {
                    options.required("schema.name")?;
                }
                Operation::SetMetadata {
                    name: options.get("schema.name").map(str::to_owned),
                    version,
                }
            }
            _ => return Ok(None),
        };
        let fills_defaults = !matches!(operation, Operation::Hoist(_))
            && options.flag("replace.null.with.default", true)?;
        Ok(Some(Self {
            on_key: side == "Key",
            operation,
            fills_defaults,
            plans: PerSchema::default(),
        }))
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<()> {
        let Self { operation, fills_defaults, .. } = self;
        let Typed { schema, datum } = if self.on_key { &mut draft.key } else { &mut draft.value };
        if datum.is_null() {
            match operation {
                Operation::Insert(_) | Operation::Replace { .. } => return Ok(()),
                Operation::Extract(_) | Operation::SetMetadata { .. } if schema.is_absent => {
                    return Ok(());
                }
                Operation::ValueToKey(_) => {
                    return Err(Error::new("it needs a value, but got a null")
                        .with_help("skip those with a negated RecordIsTombstone predicate"));
                }
                _ => {}
            }
        }
        let plan = self.plans.get(schema, || operation.plan(schema))?;
        let filled = |value: Datum, schema: &Schema| match &schema.default {
            Some(default) if *fills_defaults && value.is_null() => default.clone(),
            _ => value,
        };
        let mut kept = || -> Vec<Datum> {
            let take =
                |&index: &usize| filled(datum.take_field(index), &schema.fields()[index].schema);
            plan.kept.iter().map(take).collect()
        };
        *datum = match operation {
            Operation::Replace { .. } => Datum::Struct(kept()),
            Operation::Insert(insertions) => {
                let mut fields = kept();
                for (field, insertion) in insertions {
                    let value = match insertion {
                        Insertion::Topic => Some(Datum::text(&*draft.topic)),
                        Insertion::Partition => {
                            draft.partition.map(|partition| Datum::Int(partition.into()))
                        }
                        Insertion::Timestamp => draft.timestamp_ms.map(Datum::Int),
                        Insertion::Static(value) => Some(value.clone()),
                    };
                    if value.is_none() && !field.schema.optional {
                        return Err(Error::new(format!(
                            "the record has nothing for the required field {}",
                            field.name()
                        )));
                    }
                    fields.push(value.unwrap_or_default());
                }
                Datum::Struct(fields)
            }
            Operation::SetMetadata { .. } => {
                let fields = kept();
                if matches!(datum, Datum::Struct(_)) {
                    Datum::Struct(fields)
                } else {
                    std::mem::take(datum)
                }
            }
            Operation::Hoist(_) => Datum::Struct(vec![std::mem::take(datum)]),
            Operation::Extract(_) if datum.is_null() => Datum::Null,
            Operation::Extract(_) => {
                let descend = |mut parent: Datum, index: &usize| parent.take_field(*index);
                filled(plan.kept.iter().fold(std::mem::take(datum), descend), &plan.schema)
            }
            Operation::ValueToKey(_) => {
                let copy = |&index: &usize| {
                    filled(datum.field(index).clone(), &schema.fields()[index].schema)
                };
                draft.key =
                    Typed::new(&plan.schema, Datum::Struct(plan.kept.iter().map(copy).collect()));
                return Ok(());
            }
        };
        *schema = plan.schema.clone();
        Ok(())
    }
}

impl Operation {
    fn plan(&self, old: &Arc<Schema>) -> Result<Plan> {
        let mut kept: Vec<usize> = (0..old.fields().len()).collect();
        let schema = match self {
            Self::Extract(path) => {
                kept.clear();
                let mut schema = old;
                for name in path {
                    let index = schema.require(name)?;
                    kept.push(index);
                    schema = &schema.fields()[index].schema;
                }
                schema.clone()
            }
            Self::Hoist(name) => {
                let hoisted = Kind::Struct(vec![Field::new(name, old.clone())]).required();
                Schema { is_absent: old.is_absent, ..hoisted }.into()
            }
            Self::Insert(insertions) => {
                let added = insertions.iter().map(|(field, _)| field);
                old.derive_struct(old.require_struct()?.iter().chain(added).cloned().collect())?
            }
            Self::Replace { include, exclude, renames } => {
                let fields = old.require_struct()?;
                let lists = |names: &[String], index: usize| {
                    names.iter().any(|name| fields[index].name == *name)
                };
                kept.retain(|&index| {
                    !lists(exclude, index) && (include.is_empty() || lists(include, index))
                });
                let renamed = |&index: &usize| {
                    let field: &Field = &fields[index];
                    let rename = renames.iter().rfind(|(from, _)| field.name == *from);
                    rename.map_or_else(
                        || field.clone(),
                        |(_, to)| Field::new(to, field.schema.clone()),
                    )
                };
                old.derive_struct(kept.iter().map(renamed).collect())?
            }
            Self::SetMetadata { name, version } => {
                let name = name.clone().map(Into::into).or_else(|| old.name.clone());
                Schema { name, version: version.or(old.version), ..(**old).clone() }.into()
            }
            Self::ValueToKey(names) => {
                kept = names.iter().map(|name| old.require(name)).collect::<Result<_>>()?;
                Kind::Struct(kept.iter().map(|&index| old.fields()[index].clone()).collect())
                    .required()
                    .into()
            }
        };
        Ok(Plan { schema, kept })
    }
}

fn read_path(options: &Scope<'_>) -> Result<Vec<String>> {
    let field = options.required("field")?;
    if !options.first_or("field.syntax.version", &[("V1", false), ("V2", true)])? {
        return Ok(vec![field.to_owned()]);
    }
    if field.contains('`') {
        return Err(options.invalid("field", "postroom doesn't read backticks in a path"));
    }
    Ok(field.split('.').map(str::to_owned).collect())
}

fn read_insertions(options: &Scope<'_>) -> Result<Vec<(Field, Insertion)>> {
    if options.get("offset.field").is_some() {
        return Err(options.invalid("offset.field", "only a sink connector's records have offsets"));
    }
    let text = options.raw("static.value").map(|text| Datum::text(text.trim()));
    if text.is_none() && options.get("static.field").is_some() {
        options.required("static.value")?;
    }
    let candidates = [
        ("topic.field", Kind::String.required(), Insertion::Topic),
        ("partition.field", Kind::Int32.required(), Insertion::Partition),
        ("timestamp.field", Kind::Int64.logical(logical::TIMESTAMP), Insertion::Timestamp),
        ("static.field", Kind::String.required(), Insertion::Static(text.unwrap_or_default())),
    ];
    let read = |(option, schema, insertion): (&str, Schema, Insertion)| {
        let name = options.get(option)?;
        let field = match name.strip_suffix('!') {
            Some(name) => Field::new(name, schema),
            None => Field::new(name.strip_suffix('?').unwrap_or(name), schema.optional()),
        };
        Some((field, insertion))
    };
    let insertions: Vec<_> = candidates.into_iter().filter_map(read).collect();
    if insertions.is_empty() {
        options.required("static.field")?;
    }
    Ok(insertions)
}

fn read_replace(options: &Scope<'_>) -> Result<Operation> {
    // Connect knew the old names for as long as Debezium 1 was around.
    let list = |name, old| options.strings(if options.old(old).is_some() { old } else { name });
    let rename =
        |rename: &str| rename.split_once(':').map(|(from, to)| (from.to_owned(), to.to_owned()));
    let renames = options.list("renames").into_iter().map(rename).collect::<Option<_>>();
    Ok(Operation::Replace {
        include: list("include", "whitelist"),
        exclude: list("exclude", "blacklist"),
        renames: renames.ok_or_else(|| options.invalid("renames", "each must be OLD:NEW"))?,
    })
}
