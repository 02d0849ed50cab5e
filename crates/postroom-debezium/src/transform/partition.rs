//! `PartitionRouting`: a change's partition, from the hashes of some of its fields.

use crate::Error;
use crate::config::Scope;
use crate::connect::{Datum, Draft, Kind, Schema, Typed, logical};
use crate::error::Result;
use crate::java::{hash_decimal, hash_long, hash_text, murmur};

#[derive(Clone)]
pub(super) struct PartitionRouting {
    paths: Vec<Vec<String>>,
    partitions: u32,
    uses_murmur: bool,
}

impl PartitionRouting {
    pub(super) fn read(options: &Scope<'_>) -> Result<Self> {
        let (fields, count) = ("partition.payload.fields", "partition.topic.num");
        options.required(fields)?;
        options.required(count)?;
        let partitions = options.number::<i32>(count)?.filter(|partitions| *partitions > 0);
        let path = |path: &str| path.split('.').map(|name| name.trim().to_owned()).collect();
        Ok(Self {
            paths: options.list(fields).into_iter().map(path).collect(),
            partitions: partitions
                .ok_or_else(|| options.invalid(count, "it must be 1 or more"))?
                .unsigned_abs(),
            uses_murmur: options
                .first_or("partition.hash.function", &[("java", false), ("murmur", true)])?,
        })
    }

    /// A record that has none of the fields, such as a tombstone, is left to its key.
    pub(super) fn apply(&self, draft: &mut Draft) -> Result<()> {
        let Typed { schema, datum } = &draft.value;
        if datum.is_null() || !schema.is_envelope() {
            return Ok(());
        }
        let changed = match datum.field(schema.require("op")?).as_text().as_deref() {
            Some("t" | "m") => return Ok(()),
            Some("d") => "before",
            _ => "after",
        };
        let mut sum = None;
        for path in &self.paths {
            let Some((schema, value)) = find(&draft.value, path, changed) else { continue };
            let hash = self.hash(schema, value).ok_or_else(|| {
                let (path, kind) = (path.join("."), schema.kind.name());
                Error::new(format!(
                    "{path} is of type {kind}, by which postroom can't place a record"
                ))
                .with_help("name text, numbers, times or booleans in partition.payload.fields")
            })?;
            sum = Some(hash.wrapping_add(sum.unwrap_or(0)));
        }
        if let Some(sum) = sum {
            let max = i32::MAX.unsigned_abs();
            draft.partition = Some(((sum & max) % max % self.partitions).cast_signed());
        }
        Ok(())
    }

    fn hash(&self, schema: &Schema, value: &Datum) -> Option<u32> {
        let hash_code = match value {
            Datum::Text(text) if self.uses_murmur => return Some(murmur(text)),
            Datum::Text(text) => hash_text(text),
            Datum::Bool(true) => 1231,
            Datum::Bool(false) => 1237,
            // Connect's own dates and times are objects that hold milliseconds.
            Datum::Int(number) => match (schema.name.as_deref(), &schema.kind) {
                (Some(logical::DATE), _) => {
                    hash_long(number.wrapping_mul(86_400_000).cast_unsigned())
                }
                (_, Kind::Int64) => hash_long(number.cast_unsigned()),
                _ => *number as u32,
            },
            Datum::Float(number) => number.to_bits(),
            Datum::Double(number) => hash_long(number.to_bits()),
            Datum::Decimal(decimal) => hash_decimal(decimal),
            _ => return None,
        };
        Some(if self.uses_murmur { murmur(&hash_code.to_le_bytes()) } else { hash_code })
    }
}

/// `None` if the field is missing or null. `change` in a path stands for the `changed` row.
fn find<'a>(value: &'a Typed, path: &[String], changed: &str) -> Option<(&'a Schema, &'a Datum)> {
    let (mut schema, mut datum) = (&*value.schema, &value.datum);
    for (depth, name) in path.iter().enumerate() {
        let is_change = name == "change" && depth + 1 < path.len();
        let at = schema.position(if is_change { changed } else { name })?;
        schema = &schema.fields()[at].schema;
        datum = Some(datum.field(at).or_default(schema)).filter(|datum| !datum.is_null())?;
    }
    Some((schema, datum))
}
