//! How many partitions each topic had when the route last sent to it. The route records this.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::Finding;
use crate::base::threads::lock;
use crate::client::kafka::repartitioned;

/// So many of the longest names fit a column of MySQL's.
const MAX_TOPICS: usize = 200;

#[derive(Default)]
pub(super) struct PartitionCounts(Mutex<BTreeMap<String, usize>>);

impl PartitionCounts {
    /// Takes what [`Self::to_json`] gave in an earlier run.
    pub(super) fn recall(&self, json: Option<&str>) {
        let recorded = json.and_then(|json| serde_json::from_str::<BTreeMap<_, _>>(json).ok());
        let mut counts = lock(&self.0);
        recorded.into_iter().flatten().for_each(|(topic, n)| _ = counts.entry(topic).or_insert(n));
    }

    /// A key's partition depends on the count.
    pub(super) fn compare(&self, topic: &str, count: usize) -> Option<Finding> {
        lock(&self.0).get(topic).filter(|old| **old != count).map(|_| repartitioned(topic))
    }

    pub(super) fn note(&self, topic: &str, count: usize) {
        self.compare(topic, count).inspect(Finding::warn);
        let mut counts = lock(&self.0);
        if counts.len() < MAX_TOPICS || counts.contains_key(topic) {
            counts.insert(topic.to_owned(), count);
        }
    }

    pub(super) fn to_json(&self) -> Option<String> {
        let counts = lock(&self.0);
        (!counts.is_empty()).then(|| serde_json::json!(*counts).to_string())
    }
}
