//! The one check in which every delivery test ends: what was committed against what was read.
//!
//! A record is the delivery of a committed event only if its id, topic, key and value all match.
//! So a record that was damaged on its way counts twice: as invented, and its original as lost.

use std::collections::{HashMap, HashSet};
use std::fmt;

use anyhow::{Result, ensure};

use crate::Record;

/// An event as its consumer should see it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Event {
    pub id: String,
    pub topic: String,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}

/// The committed events, each key's in commit order.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    committed: Vec<Event>,
}

/// The ids of the events that went wrong, by what went wrong.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// Committed, but never read.
    pub lost: Vec<String>,
    /// Read, but never committed.
    pub invented: Vec<String>,
    /// First read after a later event of the same topic and key. Keyless events have no order.
    pub reordered: Vec<String>,
    /// Read again, which delivery at least once allows.
    pub repeated: Vec<String>,
}

impl Ledger {
    /// Notes events that were committed after all those noted so far.
    pub fn commit(&mut self, events: impl IntoIterator<Item = impl Into<Event>>) {
        self.committed.extend(events.into_iter().map(Into::into));
    }

    pub fn len(&self) -> usize {
        self.committed.len()
    }

    pub fn is_empty(&self) -> bool {
        self.committed.is_empty()
    }

    /// Judges `records`, each key's in the order they were read.
    pub fn compare(&self, records: &[Record]) -> Verdict {
        let positions: HashMap<&Event, usize> = self.committed.iter().zip(0..).collect();
        let mut delivered = HashSet::new();
        let mut furthest = HashMap::new();
        let mut verdict = Verdict::default();
        for record in records {
            let event = Event::from(record);
            match positions.get(&event) {
                None => verdict.invented.push(event.id),
                Some(&position) if !delivered.insert(position) => verdict.repeated.push(event.id),
                Some(_) if record.key.is_none() => {}
                Some(&position) => {
                    let furthest = furthest.entry((&record.topic, &record.key)).or_insert(position);
                    if position < *furthest {
                        verdict.reordered.push(event.id);
                    }
                    *furthest = position.max(*furthest);
                }
            }
        }
        let lost = self.committed.iter().zip(0..).filter(|(_, at)| !delivered.contains(at));
        verdict.lost = lost.map(|(event, _)| event.id.clone()).collect();
        verdict
    }

    /// Fails if anything was lost, invented or reordered.
    pub fn check(&self, records: &[Record]) -> Result<Verdict> {
        ensure!(!self.is_empty(), "nothing was committed, so the ledger would prove nothing");
        let verdict = self.compare(records);
        let faults = verdict.lost.len() + verdict.invented.len() + verdict.reordered.len();
        ensure!(faults == 0, "of {} committed events: {verdict}", self.len());
        Ok(verdict)
    }

    /// Fails on repeats too, for a run in which nothing gave cause for any.
    pub fn check_exactly_once(&self, records: &[Record]) -> Result<()> {
        let verdict = self.check(records)?;
        ensure!(verdict.repeated.is_empty(), "of {} committed events: {verdict}", self.len());
        Ok(())
    }
}

impl From<&Record> for Event {
    fn from(record: &Record) -> Self {
        Self {
            id: record.header("id").unwrap_or("(no id)").to_owned(),
            topic: record.topic.clone(),
            key: record.key.clone(),
            value: record.value.clone(),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |what: &str, ids: &[String]| match ids.first() {
            Some(first) => format!("{} {what} (first: {first})", ids.len()),
            None => format!("0 {what}"),
        };
        let counts = [
            count("lost", &self.lost),
            count("invented", &self.invented),
            count("reordered", &self.reordered),
            count("repeated", &self.repeated),
        ];
        f.write_str(&counts.join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Records from ids such as `a1`, whose first letter is the key.
    fn records(ids: &str) -> Vec<Record> {
        let record = |id: &str| Record {
            topic: "orders".to_owned(),
            partition: None,
            key: Some(id[..1].into()),
            value: Some(id.into()),
            headers: vec![("id".to_owned(), Some(id.into()))],
        };
        ids.split_whitespace().map(record).collect()
    }

    fn ledger(committed: &[Record]) -> Ledger {
        let mut ledger = Ledger::default();
        ledger.commit(committed);
        ledger
    }

    /// The lost, invented, reordered and repeated ids, when `a1 b1 a2 b2 a3` were committed.
    fn faults(read: &[Record]) -> [String; 4] {
        let ledger = ledger(&records("a1 b1 a2 b2 a3"));
        let Verdict { lost, invented, reordered, repeated } = ledger.compare(read);
        let sound = lost.is_empty() && invented.is_empty() && reordered.is_empty();
        assert_eq!(ledger.check(read).is_ok(), sound);
        assert_eq!(ledger.check_exactly_once(read).is_ok(), sound && repeated.is_empty());
        [lost, invented, reordered, repeated].map(|ids| ids.join(" "))
    }

    #[test]
    fn keys_may_pass_each_other() {
        assert_eq!(faults(&records("b1 b2 a1 a2 a3")), ["", "", "", ""]);
    }

    #[test]
    fn catches_a_lost_event() {
        assert_eq!(faults(&records("a1 b1 b2 a3")), ["a2", "", "", ""]);
    }

    #[test]
    fn catches_an_invented_event() {
        assert_eq!(faults(&records("a1 b1 a2 b2 a3 a4")), ["", "a4", "", ""]);
    }

    #[test]
    fn catches_reordered_events() {
        assert_eq!(faults(&records("a3 b1 a1 b2 a2")), ["", "", "a1 a2", ""]);
    }

    #[test]
    fn counts_repeats_without_calling_them_reordered() {
        assert_eq!(faults(&records("a1 a2 a1 a2 a3 b1 b2")), ["", "", "", "a1 a2"]);
    }

    #[test]
    fn a_repeat_in_order_does_not_excuse_a_first_delivery_out_of_order() {
        assert_eq!(faults(&records("a2 a1 a2 a3 b1 b2")), ["", "", "a1", "a2"]);
    }

    #[test]
    fn a_damaged_record_is_lost_and_invented() {
        let damages: [fn(&mut Record); 3] =
            [|r| r.value = None, |r| r.key = Some("b".into()), |r| r.topic.push('s')];
        for damage in damages {
            let mut read = records("a1 b1 a2 b2 a3");
            damage(&mut read[0]);
            assert_eq!(faults(&read), ["a1", "a1", "", ""]);
        }
    }

    #[test]
    fn order_holds_only_within_a_topic_and_for_events_with_a_key() {
        let mut events = records("a1 a2 b1 b2");
        events[1].topic = "refunds".to_owned();
        events[2].key = None;
        events[3].key = None;
        let ledger = ledger(&events);
        events.reverse();
        assert_eq!(ledger.compare(&events), Verdict::default());
    }

    #[test]
    fn an_empty_ledger_proves_nothing() {
        assert!(Ledger::default().check(&[]).is_err());
    }
}
