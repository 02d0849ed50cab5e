//! Which captured tables have a topic that keeps only the last record of each key.

use std::collections::BTreeSet;

use super::CaptureSpec;
use super::backend::{Backend, CapturedTable};
use super::ledger::Ledger;
use crate::base::threads::lock;
use crate::contract::Destination;
use crate::{Error, Result};

/// Tells the shaper of the tables that are set apart, and returns those whose topics are compacted.
pub(super) async fn prepare_topics<B: Backend>(
    capture: &CaptureSpec,
    ledger: &Ledger<B>,
    survey: &B::Survey,
    destination: &dyn Destination,
) -> Result<Vec<String>> {
    let topics: Vec<_> = {
        let shaper = &mut *lock(&capture.shaper);
        let apart = ledger.tables.iter().filter(|(_, entry)| entry.is_set_apart);
        apart.for_each(|(name, _)| shaper.set_apart(name));
        let topic = |table: &B::Table| {
            Some((shaper.topic(table.schema(), table.name())?, table.ledger_name()))
        };
        B::captured(survey).iter().filter_map(topic).collect()
    };
    let names = BTreeSet::from_iter(topics.iter().map(|(topic, _)| topic.clone()));
    let compacted = match names.is_empty() {
        true => Vec::new(),
        false => destination.compacted(names.into_iter().collect()).await?,
    };
    let mut tables = Vec::new();
    for topic in compacted {
        let mut sharing =
            topics.iter().filter(|(its, _)| *its == topic).map(|(_, table)| table.clone());
        tables.extend(sharing.next());
        if let Some(other) = sharing.next() {
            let problem = format!(
                "Kafka topic {topic:?} is compacted, so rows of \"{other}\" would take the place of another \
                 table's that have the same key"
            );
            return Err(Error::failed(problem).with_fix("put {schema} and {table} in --topic"));
        }
    }
    Ok(tables)
}
