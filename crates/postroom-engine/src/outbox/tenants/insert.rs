//! One insert from the WAL, and the form in which it is stored.

use std::sync::Arc;

use postroom_model::{Column, Relation, Row, Value};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What an insert costs beside its values.
const OVERHEAD_BYTES: usize = 512;

pub(in crate::outbox) struct Insert {
    /// Rises in the order of the stream.
    pub(in crate::outbox) number: u64,
    pub(in crate::outbox) relation: Arc<Relation>,
    pub(in crate::outbox) row: Row,
    pub(in crate::outbox) xid: u32,
    pub(in crate::outbox) commit_time_us: i64,
}

/// It must open in every later release.
#[derive(Serialize, Deserialize)]
struct Stored {
    table_oid: u32,
    xid: u32,
    commit_time_us: i64,
    /// Each with its name and its type's id.
    columns: Vec<(String, u32, StoredValue)>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredValue {
    Text(Option<String>),
    Bytes { hex: String },
    TooLarge { size_bytes: u64 },
}

impl Insert {
    pub(super) fn weight_bytes(&self) -> usize {
        OVERHEAD_BYTES + self.row.iter().filter_map(Value::bytes).map(|b| b.len()).sum::<usize>()
    }

    pub(super) fn to_json(&self) -> String {
        let column = |(column, value): (&Column, &Value)| {
            let value = match (value, value.bytes(), value.as_str()) {
                (&Value::TooLarge { size_bytes }, ..) => StoredValue::TooLarge { size_bytes },
                (_, Some(bytes), None) => StoredValue::Bytes { hex: hex::encode(bytes) },
                (.., text) => StoredValue::Text(text.map(str::to_owned)),
            };
            (column.name.clone(), column.type_oid, value)
        };
        let Self { relation, row, xid, commit_time_us, .. } = self;
        let columns = relation.columns.iter().zip(row).map(column).collect();
        let stored =
            Stored { table_oid: relation.oid, xid: *xid, commit_time_us: *commit_time_us, columns };
        serde_json::json!(stored).to_string()
    }

    pub(super) fn from_json(number: u64, json: &str) -> Result<Self> {
        let malformed = || {
            Error::failed(format!("row {number} of postroom_changes is malformed"))
                .with_fix("restore it from a backup, and let nothing but postroom write there")
        };
        let Stored { table_oid, xid, commit_time_us, columns: stored } =
            serde_json::from_str(json).map_err(|_| malformed())?;
        let (mut columns, mut row) = (Vec::new(), Vec::new());
        for (name, type_oid, value) in stored {
            columns.push(Column { name, type_oid, type_modifier: -1, is_key: false });
            row.push(match value {
                StoredValue::Text(text) => {
                    text.map_or(Value::Null, |text| Value::Text(text.into()))
                }
                StoredValue::Bytes { hex } => {
                    Value::Text(hex::decode(hex).map_err(|_| malformed())?.into())
                }
                StoredValue::TooLarge { size_bytes } => Value::TooLarge { size_bytes },
            });
        }
        let (schema, name) = Default::default();
        let relation = Relation { oid: table_oid, schema, name, columns, replica_identity: None };
        Ok(Self { number, relation: Arc::new(relation), row, xid, commit_time_us })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_fixed() {
        let json = r#"{"table_oid":7,"xid":8,"commit_time_us":9,"columns":[["a",25,"é"],["b",25,null],["c",25,{"hex":"ff"}],["d",17,{"size_bytes":5}]]}"#;
        let insert = Insert::from_json(1, json).unwrap();
        let (text, bytes) = (Value::Text("é".into()), Value::Text(vec![0xff].into()));
        assert_eq!(insert.row, [text, Value::Null, bytes, Value::TooLarge { size_bytes: 5 }]);
        let parsed = |json: &str| serde_json::from_str::<serde_json::Value>(json).unwrap();
        assert_eq!(parsed(&insert.to_json()), parsed(json));
    }
}
