//! An event as an application writes it.

use crate::Event;

#[derive(Clone, Debug)]
pub struct Row {
    pub id: String,
    pub aggregate_type: String,
    pub key: String,
    pub event_type: String,
    /// JSON in the spelling that `jsonb` gives back, so that every database returns these bytes.
    pub payload: String,
}

impl Row {
    pub fn new(aggregate_type: &str, key: &str) -> Self {
        // Random, so that a relay which sorted by id would be caught.
        let hex = format!("{:032x}", fastrand::u128(..));
        let id = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-");
        Self {
            payload: format!(r#"{{"event": "{id}"}}"#),
            id,
            aggregate_type: aggregate_type.to_owned(),
            key: key.to_owned(),
            event_type: "order.paid".to_owned(),
        }
    }

    /// Replaces the payload with one of about `bytes` that doesn't compress to nothing.
    pub fn with_size(mut self, bytes: usize) -> Self {
        let mut random = fastrand::Rng::new();
        let filler: String = (0..bytes).map(|_| random.alphanumeric()).collect();
        self.payload = format!(r#"{{"filler": "{filler}"}}"#);
        self
    }

    /// The values of `id`, `aggregate_type`, `aggregate_id`, `event_type` and `payload`.
    pub fn values(&self) -> [&str; 5] {
        [&self.id, &self.aggregate_type, &self.key, &self.event_type, &self.payload]
    }
}

/// What the row becomes under the default topic template.
impl From<&Row> for Event {
    fn from(row: &Row) -> Self {
        Self {
            id: row.id.clone(),
            topic: format!("outbox.event.{}", row.aggregate_type),
            key: Some(row.key.clone().into_bytes()),
            value: Some(row.payload.clone().into_bytes()),
        }
    }
}

/// One statement that inserts `rows`, in order, into `table`, which must be quoted already.
pub fn insert_sql(table: &str, rows: &[Row]) -> String {
    let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
    let tuples: Vec<_> = rows.iter().map(|row| row.values().map(literal).join(", ")).collect();
    let columns = "id, aggregate_type, aggregate_id, event_type, payload";
    format!("INSERT INTO {table} ({columns}) VALUES ({})", tuples.join("), ("))
}
