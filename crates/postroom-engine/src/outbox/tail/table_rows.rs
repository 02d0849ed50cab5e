//! The rows that a tailing route takes from the table: delayed ones, and those with no insert in the log.
//!
//! # Why none is missed, and none comes twice
//!
//! Unsent rows are listed now and then, and a position of the log is read afterwards. Each listed row that
//! the stream sends is struck off. Once the stream has passed that position it has shown every
//! insert of a listed row, so what is left will never come: the rows of an attached partition, rows
//! that were made unsent, and rows that the stream passed over because they weren't due.
//!
//! A delayed row, which the stream never sends, doesn't wait for that. It goes before the first
//! event that was committed after it fell due, unless a row that was written before it is still to come.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::errand::Errand;
use super::listing::{ListedRow, Listing};
use super::reader::Reader;
use crate::Result;
use crate::log::feed::{Feed, Upstream};
use crate::outbox::row_queue::RowQueue;

const SHORTEST_REST: Duration = Duration::from_secs(1);

/// A look that is under way, and the rows that the stream has sent since it began.
type Look = (Errand<Listing>, HashSet<String>);

pub(super) struct TableRows<'a> {
    reader: &'a Reader,
    look: Option<Look>,
    ordinary: VecDeque<ListedRow>,
    /// The locators of those of them that aren't struck off.
    unsent: HashSet<String>,
    delayed: VecDeque<ListedRow>,
    listed_up_to: Option<f64>,
    has_more_delayed: bool,
    barrier: u64,
    /// The database's clock at the last look, and ours.
    looked_at: (f64, Instant),
    next_due: Option<f64>,
    /// What [`Self::first_due`] was when the look under way began.
    due_before_look: Option<f64>,
    next_look: Instant,
    /// Whether all that was due at some look has been sent.
    has_caught_up: bool,
    /// Whether the last look found any row that the stream lacked.
    has_found_rows: bool,
}

impl<'a> TableRows<'a> {
    pub(super) fn new(reader: &'a Reader) -> Self {
        Self {
            reader,
            look: None,
            ordinary: VecDeque::new(),
            unsent: HashSet::new(),
            delayed: VecDeque::new(),
            listed_up_to: Some(f64::NEG_INFINITY),
            has_more_delayed: false,
            barrier: 0,
            looked_at: (0.0, Instant::now()),
            // Any event may have a delayed one to go before it.
            next_due: reader.open.outbox.layout.not_before.as_ref().map(|_| f64::NEG_INFINITY),
            due_before_look: None,
            next_look: Instant::now(),
            has_caught_up: false,
            has_found_rows: false,
        }
    }

    pub(super) fn strike_off(&mut self, locator: &str) {
        match &mut self.look {
            Some((_, sent)) => _ = sent.insert(locator.to_owned()),
            None if self.unsent.is_empty() => {}
            None => _ = self.unsent.remove(locator),
        }
    }

    /// The stream has passed over a row that is due at this time.
    pub(super) fn expect(&mut self, due: f64) {
        if due > self.looked_at.0 {
            self.next_due = Some(self.next_due.map_or(due, |next| next.min(due)));
        }
    }

    /// Sends the delayed rows that go before an event which was committed at this time.
    pub(super) fn send_due_by(
        &mut self,
        committed: f64,
        feed: &mut Feed<'_, impl Upstream>,
    ) -> Result<()> {
        let mut has_looked = false;
        loop {
            // Or every event would wait for a look, though no row may be due.
            if self.look.is_some() && self.due_before_look.is_some_and(|due| due <= committed)
                || has_looked
            {
                self.finish_look(feed)?;
            }
            let Some(first) = self.first_due() else { return Ok(()) };
            if first > committed {
                return Ok(());
            }
            let still_to_come = self.first_unsent().or(self.listed_up_to).unwrap_or(f64::INFINITY);
            let may_go = |row: &&ListedRow| row.due <= committed && row.place < still_to_come;
            let count = self.delayed.iter().take_while(may_go).count();
            if count > 0 {
                let rows = Vec::from_iter(self.delayed.drain(..count));
                self.send(rows, feed)?;
                has_looked = false;
            } else if has_looked || !self.delayed.is_empty() && !self.unsent.is_empty() {
                return Ok(());
            } else {
                self.begin_look();
                has_looked = true;
            }
        }
    }

    /// Whether the stream has got to where [`Self::tick`] has something to send.
    pub(super) fn is_at_barrier(&self, position: u64) -> bool {
        position >= self.barrier && !self.is_empty()
    }

    /// To be called often. Rows are sent only `between` transactions.
    pub(super) fn tick(&mut self, feed: &mut Feed<'_, impl Upstream>, between: bool) -> Result<()> {
        if self.look.as_ref().is_some_and(|(errand, _)| errand.is_done()) {
            self.finish_look(feed)?;
        }
        if between && self.is_at_barrier(feed.offset()) {
            let unsent = std::mem::take(&mut self.unsent);
            let left = self.ordinary.drain(..).filter(|row| unsent.contains(&row.locator));
            let rows = Vec::from_iter(left.chain(self.delayed.drain(..)));
            self.send(rows, feed)?;
            if self.has_more() {
                self.next_look = Instant::now();
            }
        }
        if self.look.is_some() || !self.is_empty() {
            return Ok(());
        }
        if !self.has_more() && !std::mem::replace(&mut self.has_caught_up, true) {
            feed.batch.checkpoint.is_exhaustive = true;
        }
        let now = self.looked_at.0 + self.looked_at.1.elapsed().as_secs_f64();
        if Instant::now() >= self.next_look || self.next_due.is_some_and(|due| due <= now) {
            self.begin_look();
        }
        Ok(())
    }

    /// For a bounded run whose stream is at its end: whether the table has nothing more either.
    /// Rows from before the run are listed first, so a list that the stream has all of ends it too.
    pub(super) fn finish(
        &mut self,
        feed: &mut Feed<'_, impl Upstream>,
        has_looked: &mut bool,
    ) -> Result<bool> {
        loop {
            if !std::mem::replace(has_looked, true) {
                self.begin_look();
            }
            self.finish_look(feed)?;
            self.next_look = Instant::now() + SHORTEST_REST;
            let (had_more, was_at_barrier) = (self.has_more(), self.is_at_barrier(feed.offset()));
            if !self.is_empty() && !was_at_barrier {
                return Ok(false);
            }
            let has_found_rows = self.has_found_rows || was_at_barrier;
            self.tick(feed, true)?;
            if !had_more || !has_found_rows {
                return Ok(true);
            }
            *has_looked = false;
        }
    }

    fn is_empty(&self) -> bool {
        self.unsent.is_empty() && self.delayed.is_empty()
    }

    fn has_more(&self) -> bool {
        self.listed_up_to.is_some() || self.has_more_delayed
    }

    fn first_due(&self) -> Option<f64> {
        self.delayed.front().map(|row| row.due).or(self.next_due)
    }

    fn first_unsent(&mut self) -> Option<f64> {
        while self.ordinary.pop_front_if(|row| !self.unsent.contains(&row.locator)).is_some() {}
        self.ordinary.front().map(|row| row.place)
    }

    fn begin_look(&mut self) {
        let (open, on_its_way) = (self.reader.open.clone(), self.reader.on_its_way.copy());
        let look = async move { Listing::take(&open, on_its_way).await };
        self.look = Some((Errand::start(&self.reader.runtime, look), HashSet::new()));
        self.due_before_look = self.first_due();
        (self.ordinary, self.unsent, self.delayed, self.next_due) = Default::default();
    }

    fn finish_look(&mut self, feed: &mut Feed<'_, impl Upstream>) -> Result<()> {
        let Some((errand, sent)) = self.look.take() else { return Ok(()) };
        let listing = errand.wait(feed)?;
        let locators = listing.ordinary.iter().map(|row| &row.locator);
        self.unsent = locators.filter(|locator| !sent.contains(*locator)).cloned().collect();
        (self.ordinary, self.delayed) = (listing.ordinary.into(), listing.delayed.into());
        (self.listed_up_to, self.has_more_delayed) =
            (listing.listed_up_to, listing.has_more_delayed);
        (self.barrier, self.looked_at) = (listing.barrier, (listing.now, Instant::now()));
        let expected = std::mem::replace(&mut self.next_due, listing.next_due);
        expected.into_iter().for_each(|due| self.expect(due));
        self.next_look = Instant::now() + SHORTEST_REST.max(listing.rest);
        self.has_found_rows = false;
        Ok(())
    }

    fn send(&mut self, rows: Vec<ListedRow>, feed: &mut Feed<'_, impl Upstream>) -> Result<()> {
        let mut queue = RowQueue::new(rows.into_iter().map(|row| row.handle));
        while !queue.is_empty() {
            let open = Arc::clone(&self.reader.open);
            let load = async move {
                let (is_waiting, is_due) =
                    (open.rows.is_waiting_sql().await?, open.outbox.is_due_sql());
                let condition = format!("({is_waiting} AND {is_due}) IS TRUE");
                let rows = queue.load(&open.db, &open.outbox, &condition).await?;
                open.require_unchanged().await.map(|()| (queue, rows))
            };
            let rows;
            (queue, rows) = Errand::start(&self.reader.runtime, load).wait(feed)?;
            for row in rows {
                self.reader.push_from_table(&mut feed.batch, row)?;
                feed.hand_over_if_overfull()?;
            }
            self.has_found_rows = true;
        }
        Ok(())
    }
}
