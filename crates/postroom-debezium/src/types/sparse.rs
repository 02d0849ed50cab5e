//! pgvector's `sparsevec`.

use bytes::Bytes;

use crate::connect::{Datum, Kind, Schema};

pub(super) const NAME: &str = "io.debezium.data.SparseDoubleVector";

/// Debezium counts dimensions in 16 bits, though pgvector allows a billion.
pub(super) fn schema(index: Kind) -> Schema {
    let keys = index.clone().required().into();
    let vector = Kind::NumberedMap { keys, values: Kind::Double.required().into() };
    let fields = Kind::of_fields([("dimensions", index.required()), ("vector", vector.required())]);
    Schema { doc: Some("Sparse double vector".into()), ..fields.logical(NAME) }
}

/// From `{1:0.5,7:2}/9`. The entries are in the order of a `HashMap` that was made for as many.
pub(super) fn decode(bytes: &Bytes) -> Option<Datum> {
    let (entries, dimensions) = str::from_utf8(bytes).ok()?.strip_prefix('{')?.split_once("}/")?;
    let entry = |entry: &str| {
        let (index, value) = entry.split_once(':')?;
        let key = bytes.slice_ref(index.as_bytes());
        Some((index.parse::<usize>().ok()?, (key, Datum::Double(value.parse().ok()?))))
    };
    let mut entries = entries.split_terminator(',').map(entry).collect::<Option<Vec<_>>>()?;
    let least = entries.len().next_power_of_two();
    let buckets = if entries.len() > least * 3 / 4 { least * 2 } else { least };
    entries.sort_by_key(|(index, _)| index % buckets);
    let entries = entries.into_iter().map(|(_, entry)| entry).collect();
    Some(Datum::Struct(vec![Datum::Int(dimensions.parse().ok()?), Datum::Map(entries)]))
}
