//! The reader's course: stream, or else stream up to a snapshot and send that.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use postroom_model::Table;
use postroom_pgwal::{Connection, Lsn};

use super::ledger::Keeper;
use super::snapshot::first::{self as snapshot, Moment};
use super::stream::{Streamer, Until};
use super::{Capture, ReadPlan, slot};
use crate::Result;
use crate::base::threads::lock;
use crate::log::postgres::feed::Feed;
use crate::log::postgres::link::ReaderLink;
use crate::log::postgres::read_ahead::{self, Consumer, Producer};
use crate::pipeline::ReaderMessage;
use crate::sql::Database;
use crate::sql::postgres::explain_replication;

const DUPLICATE_OBJECT: &str = "42710";
const UNDEFINED_FILE: &str = "58P01";

pub(in crate::capture) struct Reader {
    pub(super) db: Database,
    pub(super) runtime: tokio::runtime::Handle,
    pub(super) capture: Capture,
    pub(super) plan: ReadPlan,
    pub(super) keeper: Arc<Keeper>,
    /// The tables whose topics are.
    pub(super) compacted: Vec<String>,
}

impl Reader {
    /// A snapshot is read on the `first` connection, while the `second` holds the slot.
    pub(super) fn run(
        self,
        mut first: Connection,
        second: Option<Connection>,
        link: &ReaderLink,
    ) -> Result<()> {
        if self.plan.snapshot.is_none() {
            return self.stream(first, link);
        }
        for statement in self.capture.initial_statements() {
            let failed = |error| explain_replication(error).context("an initial statement failed");
            first.query(statement).map_err(failed)?;
        }
        let is_temporary = self.capture.is_temporary() || self.plan.confirmed.is_some();
        let (_, position) = self.create_slot(&mut first, is_temporary)?;
        let moment = Moment::of(&mut first, position)?;
        let read = |first, rows: &mut Producer<'_, _>| snapshot::read(&self, first, rows);
        let Some(second) = second else {
            link.report(ReaderMessage::Ready, || Ok(()))?;
            let send = |rows: &mut Consumer<'_, _>| snapshot::send(&self, rows, link, &moment);
            read_ahead::run(first, link, read, send)?;
            return link.report(ReaderMessage::End, || Ok(()));
        };
        let confirmed = self.plan.confirmed.unwrap_or(position);
        let mut feed = self.open_feed(second, &self.plan.slot, confirmed, link)?;
        // The changes that go first may wait for the sink too, so the tables are read meanwhile.
        let outcome = read_ahead::run(first, link, read, |rows| {
            Streamer::new(&self, &mut feed).run(Until::Snapshot(&moment))?;
            self.snapshot(&mut feed, rows, link, &moment)
        });
        feed.conclude(outcome.map(drop))
    }

    fn stream(&self, mut connection: Connection, link: &ReaderLink) -> Result<()> {
        let (slot, confirmed) = match self.plan.confirmed {
            Some(confirmed) => (self.plan.slot.clone(), confirmed),
            None => {
                let created = self.create_slot(&mut connection, self.capture.is_temporary())?;
                connection.ask("COMMIT").map_err(explain_replication)?;
                created
            }
        };
        let connector = self.capture.connector.as_ref();
        if !self.capture.is_temporary() && connector.is_none_or(|it| it.failover_slot) {
            let allowed = connection.allow_failover(&slot);
            allowed
                .map_err(|e| explain_replication(e).context("cannot make it a failover slot"))?;
        }
        let mut feed = self.open_feed(connection, &slot, confirmed, link)?;
        let until = self.plan.end.map_or(Until::Stopped, Until::Position);
        let outcome = Streamer::new(self, &mut feed).run(until);
        feed.conclude(outcome)
    }

    fn snapshot(
        &self,
        feed: &mut Feed<'_>,
        rows: &mut Consumer<'_, Arc<Table>>,
        link: &ReaderLink,
        moment: &Moment,
    ) -> Result<()> {
        feed.hand_over()?;
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            // Without the slot, another reader may be sending newer changes: the session must end.
            let holder = scope.spawn(|| {
                let held = feed.hold_until(|| is_done.load(SeqCst));
                held.inspect_err(|error| {
                    _ = link.report(ReaderMessage::Failure(error.clone()), || Ok(()))
                })
            });
            let sent = snapshot::send(self, rows, link, moment);
            is_done.store(true, SeqCst);
            holder.thread().unpark();
            sent.and(holder.join().unwrap_or(Ok(())))
        })
    }

    /// Leaves the slot's snapshot open.
    fn create_slot(
        &self,
        connection: &mut Connection,
        is_temporary: bool,
    ) -> Result<(String, Lsn)> {
        let name = match is_temporary {
            true => slot::beside(&self.capture, &format!("temporary_{}", connection.backend_pid())),
            false => self.plan.slot.clone(),
        };
        let created = connection.create_slot_with_snapshot(&name, &self.plan.plugin, is_temporary);
        let position = created.map_err(|error| {
            let code = match &error {
                postroom_pgwal::Error::Server(error) => error.code.clone(),
                _ => String::new(),
            };
            let error = explain_replication(error).context("cannot create the slot");
            match code.as_str() {
                // Another relay was quicker.
                DUPLICATE_OBJECT => error.worth_waiting(),
                UNDEFINED_FILE => {
                    error.given_up().with_fix("install the plugin on the server, or use pgoutput")
                }
                _ => error,
            }
        })?;
        Ok((name, position))
    }

    fn open_feed<'a>(
        &self,
        connection: Connection,
        slot: &str,
        confirmed: Lsn,
        link: &'a ReaderLink,
    ) -> Result<Feed<'a>> {
        let stream = connection.start_replication(slot, &self.plan.plugin);
        let stream = stream.map_err(|e| explain_replication(e).context("cannot read the slot"))?;
        lock(&self.capture.memory).has_seen_slot = true;
        let feed = Feed::new(stream, link, confirmed);
        link.report(ReaderMessage::Ready, || Ok(()))?;
        Ok(feed)
    }
}
