//! `ExtractNewRecordState`: a change's row in place of its envelope.

use std::sync::Arc;

use super::Outcome;
use super::headers::header_name;
use crate::Error;
use crate::config::{Scope, Version};
use crate::connect::{Datum, Draft, Field, PerSchema, Schema, Typed, shared};
use crate::error::Result;

#[derive(Clone)]
pub(super) struct Unwrap {
    deletes: Deletes,
    keeps_tombstones: bool,
    /// `replace.null.with.default`, which only a rewrite heeds.
    fills_defaults: bool,
    pub(super) route_by: Option<String>,
    fields: Vec<Reference>,
    headers: Vec<Reference>,
    plans: PerSchema<Plan>,
}

#[derive(Clone, Copy, PartialEq)]
enum Deletes {
    Drop,
    /// A null that keeps the row's schema.
    Null,
    Tombstone,
    /// The old row, with `__deleted`.
    Rewrite,
}

/// An entry of `add.fields` or `add.headers`.
#[derive(Clone)]
struct Reference {
    /// The part of the envelope that holds the field, unless the envelope itself does.
    parent: Option<String>,
    field: String,
    name: &'static str,
}

#[derive(Clone)]
struct Plan {
    before: usize,
    after: usize,
    route_by: Option<usize>,
    fields: Vec<Found>,
    headers: Vec<Found>,
    schema: Arc<Schema>,
}

#[derive(Clone)]
struct Found {
    name: &'static str,
    parent: Option<usize>,
    index: usize,
    schema: Arc<Schema>,
}

impl Unwrap {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        if options.get("drop.fields.header.name").is_some() {
            return Err(options.unsupported("drop.fields.header.name"));
        }
        options.under("drop.fields.");
        let modes = [
            ("tombstone", (Deletes::Null, false)),
            ("drop", (Deletes::Drop, false)),
            ("rewrite", (Deletes::Rewrite, false)),
            ("rewrite-with-tombstone", (Deletes::Rewrite, true)),
            ("delete-to-tombstone", (Deletes::Tombstone, false)),
        ];
        let (deletes, keeps_tombstones) =
            match options.choice("delete.tombstone.handling.mode", &modes)? {
                Some(mode) => mode,
                None => read_old_modes(options)?,
            };
        let mut fields = Reference::read(options, "add.fields")?;
        let mut headers = Reference::read(options, "add.headers")?;
        if options.is_legacy() {
            let reference = |parent: Option<&str>, field: &str, name: &str| Reference {
                parent: parent.map(str::to_owned),
                field: field.to_owned(),
                name: header_name(name),
            };
            let of_source = |field| reference(Some("source"), field, &format!("__{field}"));
            fields.extend(options.list("add.source.fields").into_iter().map(of_source));
            if options.flag("operation.header", false)? {
                headers.push(reference(None, "op", "__debezium-operation"));
            }
        }
        Ok(Self {
            deletes,
            keeps_tombstones,
            fills_defaults: options.flag("replace.null.with.default", true)?,
            route_by: options.get("route.by.field").map(str::to_owned),
            fields,
            headers,
            plans: PerSchema::default(),
        })
    }

    pub(super) fn apply(&mut self, draft: &mut Draft) -> Result<Outcome> {
        let Typed { schema, datum: envelope } = &mut draft.value;
        if envelope.is_null() {
            let operations = self.headers.iter().filter(|header| header.field == "op");
            draft.headers.extend(operations.map(|header| (header.name, Typed::text("d"))));
            return Ok(if self.keeps_tombstones { Outcome::Keep } else { Outcome::Drop });
        }
        if !schema.is_envelope() {
            return Ok(Outcome::Keep);
        }
        let rewrites = self.deletes == Deletes::Rewrite;
        let plan = self.plans.get(schema, || {
            Plan::new(schema, [&self.fields, &self.headers], self.route_by.as_deref(), rewrites)
        })?;
        let is_delete = envelope.field(plan.after).is_null();
        let state = if is_delete { plan.before } else { plan.after };
        if envelope.field(state).is_null() || is_delete && self.deletes == Deletes::Drop {
            return Ok(Outcome::Drop);
        }
        let header = |found: &Found| (found.name, Typed::new(&found.schema, found.value(envelope)));
        draft.headers.extend(plan.headers.iter().map(header));
        let added: Vec<Datum> = plan.fields.iter().map(|found| found.value(envelope)).collect();

        let row_schema = &schema.fields()[state].schema;
        let mut row = envelope.take_field(state);
        let route = plan
            .route_by
            .and_then(|at| row.field(at).or_default(&row_schema.fields()[at].schema).as_text());
        if let Some(topic) = route.filter(|topic| !topic.trim().is_empty()) {
            draft.topic = topic.into();
        }
        if let Datum::Struct(values) = &mut row {
            if rewrites && self.fills_defaults {
                for (value, field) in
                    values.iter_mut().zip(row_schema.fields()).filter(|(v, _)| v.is_null())
                {
                    *value = field.schema.default.clone().unwrap_or_default();
                }
            }
            values
                .extend(rewrites.then(|| Datum::literal(if is_delete { "true" } else { "false" })));
            values.extend(added);
        }
        draft.value = match self.deletes {
            Deletes::Null if is_delete => Typed::new(row_schema, Datum::Null),
            Deletes::Tombstone if is_delete => Typed::nothing(),
            _ => Typed::new(&plan.schema, row),
        };
        Ok(Outcome::Keep)
    }
}

/// What becomes of deletes, and whether tombstones are kept, without `delete.tombstone.handling.mode`.
/// Debezium 2 has two options for that, which 3.6 ignores.
fn read_old_modes(options: &Scope<'_>) -> Result<(Deletes, bool)> {
    const OF_DEBEZIUM_3: (Deletes, bool) = (Deletes::Null, false);
    let names = ["delete.handling.mode", "drop.tombstones"];
    let old = || {
        let modes =
            [("drop", Deletes::Drop), ("none", Deletes::Null), ("rewrite", Deletes::Rewrite)];
        Ok((options.first_or(names[0], &modes)?, !options.flag(names[1], true)?))
    };
    match options.version() {
        Some(Version::One | Version::Two) => old(),
        Some(Version::Three) => Ok(OF_DEBEZIUM_3),
        None => match names.into_iter().find(|name| options.get(name).is_some()) {
            Some(name) if old()? != OF_DEBEZIUM_3 => Err(Error::new(format!(
                "Debezium 2 honours {} and Debezium 3.6 ignores it, so they send deletes differently",
                options.name(name)
            ))
            .with_help(
                "say which of them ran this config: pass --debezium-version 2 or 3, which in TOML \
                 is debezium_version",
            )),
            _ => Ok(OF_DEBEZIUM_3),
        },
    }
}

impl Plan {
    fn new(
        envelope: &Schema,
        references: [&[Reference]; 2],
        route_by: Option<&str>,
        rewrites: bool,
    ) -> Result<Self> {
        let (before, after) = (envelope.require("before")?, envelope.require("after")?);
        let row = &envelope.fields()[after].schema;
        let [fields, headers] = references.map(|references| {
            let found =
                references.iter().filter_map(|reference| reference.find(envelope).transpose());
            found.collect::<Result<Vec<_>>>()
        });
        let (fields, headers) = (fields?, headers?);
        let mut all = row.require_struct()?.to_vec();
        all.extend(rewrites.then(|| Field::new("__deleted", shared::MAYBE_STRING.clone())));
        all.extend(fields.iter().map(|found| Field::new(found.name, found.schema.clone())));
        let route_by = route_by
            .map(|name| super::outbox::require_text(row, row.require(name)?))
            .transpose()?;
        Ok(Self { before, after, route_by, fields, headers, schema: row.derive_struct(all)? })
    }
}

impl Reference {
    /// From a list of `[PARENT.]FIELD[:NAME]`.
    fn read(options: &Scope<'_>, option: &str) -> Result<Vec<Self>> {
        let prefix = options.raw(&format!("{option}.prefix")).unwrap_or("__");
        let read = |entry: &str| {
            let (path, name) =
                entry.split_once(':').map_or((entry, None), |(path, name)| (path, Some(name)));
            if name.is_some_and(|name| name.contains(':')) {
                return Err(options.invalid(option, "each entry must be FIELD or FIELD:NAME"));
            }
            let (parent, field) = match path.split_once('.') {
                Some((parent, field)) => (Some(parent), field),
                None if ["op", "ts_ms", "ts_us", "ts_ns"].contains(&path) => (None, path),
                None if ["id", "total_order", "data_collection_order"].contains(&path) => {
                    (Some("transaction"), path)
                }
                None => (Some("source"), path),
            };
            let name = name.map_or_else(|| path.replace('.', "_"), str::to_owned);
            let name = header_name(&format!("{prefix}{name}"));
            Ok(Self { parent: parent.map(str::to_owned), field: field.to_owned(), name })
        };
        options.list(option).into_iter().map(read).collect()
    }

    /// A field that its parent lacks is looked for in the envelope, and then left out.
    fn find(&self, envelope: &Schema) -> Result<Option<Found>> {
        let parent = self.parent.as_ref().map(|parent| envelope.require(parent)).transpose()?;
        let holders =
            [parent.map(|at| (Some(at), &*envelope.fields()[at].schema)), Some((None, envelope))];
        let found = holders.into_iter().flatten().find_map(|(parent, holder)| {
            let index = holder.position(&self.field)?;
            let schema = &holder.fields()[index].schema;
            Some(Found {
                name: self.name,
                parent,
                index,
                schema: schema.derive(schema.kind.clone()).optional().into(),
            })
        });
        if found.is_none() {
            tracing::warn!(
                "{} is not added, as in Debezium: a change has no field {:?}",
                self.name,
                self.field
            );
        }
        Ok(found)
    }
}

impl Found {
    fn value(&self, envelope: &Datum) -> Datum {
        self.parent.map_or(envelope, |parent| envelope.field(parent)).field(self.index).clone()
    }
}
