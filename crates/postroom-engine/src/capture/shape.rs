//! From events to a batch's entries, in Debezium's format or in postroom's own.

use std::sync::Arc;

use postroom_debezium::{Connector, Shaped};
use postroom_model::{Event, Table};

use super::plain::Plain;
use super::unreadable;
use crate::base::now_ms;
use crate::log::batch::BatchBuilder;
use crate::pipeline::{Entry, LogPlace};
use crate::spec::Template;
use crate::{Error, Result};

/// Keeps a shadow's records out of the topics that the real reader writes to.
const SHADOW_PREFIX: &str = "shadow.";

enum Format {
    Debezium(Box<postroom_debezium::Shaper>),
    Plain(Box<Plain>),
}

pub(super) struct Shaper {
    format: Format,
    prefixes_topics: bool,
    shaped: Vec<Shaped>,
    /// Of the next record, if its change is at the same position as the last.
    place: LogPlace,
}

impl Shaper {
    pub(super) fn new(
        connector: Option<&Arc<Connector>>,
        topic: Option<&Template>,
        database: &str,
        prefixes_topics: bool,
    ) -> Result<Self> {
        let format = match connector {
            Some(connector) => Format::Debezium(Box::new(connector.shaper(database))),
            None => Format::Plain(Box::new(Plain::new(database, topic)?)),
        };
        Ok(Self { format, prefixes_topics, shaped: Vec::new(), place: LogPlace::default() })
    }

    pub(super) fn check(&mut self, table: &Arc<Table>) -> Result<()> {
        match &mut self.format {
            Format::Debezium(shaper) => shaper.check(table).map_err(explain),
            Format::Plain(_) => Ok(()),
        }
    }

    /// What was shaped before an error is in the batch too.
    pub(super) fn shape(&mut self, event: &Event, batch: &mut BatchBuilder) -> Result<()> {
        let unreadable = unreadable::Column::find(event);
        let readable = unreadable.as_ref().map(|_| unreadable::with_replacements(event));
        let event = readable.as_ref().unwrap_or(event);
        let outcome = match &mut self.format {
            Format::Debezium(shaper) => shaper.shape(event, &mut self.shaped).map_err(explain),
            Format::Plain(plain) => plain.shape(event, &mut self.shaped),
        };
        let is_logged = self.move_to(event);
        for Shaped { mut record, refusal } in self.shaped.drain(..) {
            let refusal = refusal.or_else(|| unreadable.as_ref()?.refusal(&record));
            if self.prefixes_topics {
                record.topic = format!("{SHADOW_PREFIX}{}", record.topic).into();
            }
            let (log_place, read_at_ms) = (is_logged.then_some(self.place), Some(now_ms()));
            self.place.index += u32::from(is_logged);
            batch.push(Entry { log_place, read_at_ms, ..Entry::new(record, refusal) }, None);
        }
        outcome
    }

    /// False for an event that has no place in the log.
    fn move_to(&mut self, event: &Event) -> bool {
        let place = &mut self.place;
        match *event {
            Event::Begin { lsn, commit_lsn, commit_time_us, .. } => {
                *place = LogPlace { commit: commit_lsn, change: lsn, index: 0, commit_time_us };
            }
            Event::Message { lsn, transactional: false, .. } => {
                *place = LogPlace { change: lsn, ..LogPlace::default() };
            }
            Event::Change { lsn, .. }
            | Event::Truncate { lsn, .. }
            | Event::Message { lsn, .. }
            | Event::Commit { end_lsn: lsn } => {
                if lsn != place.change {
                    (place.change, place.index) = (lsn, 0);
                }
            }
            Event::Read { .. } | Event::Origin { .. } | Event::Heartbeat => return false,
        }
        true
    }
}

fn explain(error: postroom_debezium::Error) -> Error {
    Error::from(error).given_up()
}
