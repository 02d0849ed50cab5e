//! A sequence number below which no unsent row can appear, so that polls need not look there.
//!
//! While any old transaction is open, PostgreSQL keeps the index entries of sent rows, and a poll
//! from the bottom wades through all of them. It does the same with the rows of parked events.
//!
//! # Why the floor is safe
//!
//! Take the highest number seen. Every lower one was drawn before it, and a transaction that draws
//! from a sequence holds a lock on it until it ends. So list the holders of that lock. Once they
//! have all ended, every row up to that number that will ever exist is visible. When a poll that
//! began after this has reached the number, all such rows are sent or on their way. In SQLite,
//! writers take turns, and there are no holders to wait for.
//!
//! People can still break the argument, by resetting the sequence, choosing numbers themselves or
//! making an old row unsent again. So the floor is only a way to save time: polls ignore it as often
//! as they can afford to, and one that finds a row beneath it takes it down. While events are parked,
//! a [`Sweep`] does that instead, since a poll from the bottom would keep every key waiting.

use std::collections::HashSet;
use std::time::Duration;

use tokio::time::Instant;

use super::holes::Holes;
use super::sweep::Sweep;
use crate::Result;
use crate::outbox::Outbox;
use crate::outbox::dialect::{self, PREPARED};
use crate::outbox::reading::OpenOutbox;
use crate::store::SourceRows;

const LOCK_LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Polls from the bottom get one part in this many of the time.
const SWEEP_TIME_SHARE: u32 = 20;
const LONGEST_SWEEP_GAP: Duration = Duration::from_secs(30);

pub(super) struct Floor {
    /// The column, and its sequence's id. `None` if numbers may come out of order.
    sequence: Option<(String, u32)>,
    height: Option<i64>,
    highest_seen: Option<i64>,
    /// The next height, and the transactions that it waits for.
    candidate: Option<(i64, HashSet<String>)>,
    next_lock_look: Instant,
    next_sweep: Instant,
    /// With their column, in place of a `sequence`.
    holes: Option<(String, Holes)>,
    sweep: Sweep,
    /// Whether the last poll found all the rows that there were.
    has_seen_all: bool,
}

pub(super) struct Attempt {
    /// `None` for a poll from the bottom.
    pub(super) condition: Option<String>,
    /// The condition leaves out this number, and all lower ones.
    pub(super) bottom: Option<i64>,
    began: Instant,
}

impl Floor {
    pub(super) fn new(outbox: &Outbox) -> Self {
        let sequence = outbox.layout.seq.as_ref().and_then(|column| {
            let sequence = column.sequence.as_ref().filter(|sequence| sequence.always_rises)?;
            Some((outbox.quote(column), sequence.oid))
        });
        let has_holes = sequence.is_none() && outbox.sql().before_dirty_read().is_some();
        let counter = outbox.layout.seq.as_ref().filter(|seq| has_holes && seq.sequence.is_some());
        let now = Instant::now();
        Self {
            holes: counter.map(|seq| (outbox.quote(seq), Holes::new())),
            sweep: Sweep::new(),
            has_seen_all: false,
            sequence,
            height: None,
            highest_seen: None,
            candidate: None,
            next_lock_look: now,
            next_sweep: now,
        }
    }

    pub(super) fn take_down(&mut self) {
        (self.height, self.highest_seen, self.candidate) = (None, None, None);
        self.holes.iter_mut().for_each(|(_, holes)| *holes = Holes::new());
    }

    /// Keeps polls from the rows of parked events. `is_new` is the condition for a row that is this
    /// relay's and isn't on its way.
    pub(super) async fn maintain(&mut self, open: &OpenOutbox, is_new: &str) -> Result<()> {
        let OpenOutbox { db, outbox, rows, .. } = open;
        let (column, height, is_asked) = match (&self.sequence, &self.holes) {
            (Some((column, _)), _) => (column.clone(), self.height, None),
            (None, Some((column, holes))) => (column.clone(), holes.top(), holes.condition(column)),
            (None, None) => return Ok(()),
        };
        let Some(height) = height else {
            if !self.has_seen_all {
                return Ok(());
            }
            // Polls never show the numbers of parked rows, so the floor couldn't rise past those.
            let sql = format!(
                "{}SELECT {column} FROM {} WHERE {} AND {} ORDER BY {} DESC LIMIT 1",
                outbox.sql().before_polling(),
                outbox.quoted_name(),
                outbox.to_send_sql(),
                outbox.is_untimed_sql(),
                outbox.untimed_order_terms().join(" DESC, "),
            );
            let highest = db.optional_value(db.reading_bytes(&sql)).await?;
            self.highest_seen = self.highest_seen.max(highest);
            self.holes.iter_mut().zip(highest).for_each(|((_, holes), it)| holes.note_drawn(it));
            return Ok(());
        };
        if let Some(((_, holes), dirty)) = self.holes.as_mut().zip(outbox.sql().before_dirty_read())
            && let Some((count, is_within)) = holes.old_enough(&column)
        {
            let (table, is_waiting) = (outbox.quoted_name(), rows.is_waiting_sql().await?);
            let untimed = outbox.is_untimed_sql();
            let sql = format!(
                "{dirty}SELECT 1 FROM {table} WHERE {is_waiting} AND {untimed} AND {is_within} AND {is_new} LIMIT 1"
            );
            if !db.without_time_limit().has_rows(sql).await? {
                holes.close(count);
            }
        }
        let is_missed = is_asked.map_or(is_new.to_owned(), |it| format!("{is_new} AND NOT {it}"));
        if self.sweep.is_due() && self.sweep.finds_row(open, (&column, height), &is_missed).await? {
            self.take_down();
        }
        Ok(())
    }

    pub(super) fn note_found(&mut self, number: i64) {
        self.holes.iter_mut().for_each(|(_, holes)| holes.note_found(number));
    }

    pub(super) async fn before_poll(&mut self, open: &OpenOutbox) -> Result<Attempt> {
        let (db, has_parked) = (&open.db, open.rows.may_be_linked());
        let Some((column, oid)) = &self.sequence else {
            let holes = self.holes.as_ref().filter(|_| has_parked);
            let condition = holes.and_then(|(column, holes)| holes.condition(column));
            let bottom = holes.and_then(|(_, holes)| holes.bottom());
            return Ok(Attempt { condition, bottom, began: Instant::now() });
        };
        let height = self.height.filter(|_| has_parked || Instant::now() < self.next_sweep);
        let condition = height.map(|height| format!("{column} > {height}"));
        let is_waiting = self.candidate.as_ref().is_none_or(|(_, holders)| !holders.is_empty());
        if is_waiting && self.highest_seen > self.height && Instant::now() >= self.next_lock_look {
            let holders = dialect::of(db.dialect()).sequence_holders(db, *oid).await?;
            self.note_holders(holders);
            self.next_lock_look = Instant::now() + LOCK_LOOK_INTERVAL;
        }
        Ok(Attempt { condition, bottom: height, began: Instant::now() })
    }

    fn note_holders(&mut self, now: HashSet<String>) {
        match &mut self.candidate {
            None => self.candidate = self.highest_seen.map(|seq| (seq, now)),
            Some(_) if now.contains(PREPARED) => {}
            Some((_, holders)) => holders.retain(|holder| now.contains(holder)),
        }
    }

    /// `first` and `last` are the numbers of the rows found, and `complete` says that no more were.
    pub(super) fn after_poll(
        &mut self,
        attempt: Attempt,
        first: Option<i64>,
        last: Option<i64>,
        complete: bool,
    ) {
        if attempt.condition.is_none() {
            let gap = attempt.began.elapsed() * SWEEP_TIME_SHARE;
            self.next_sweep = Instant::now() + gap.min(LONGEST_SWEEP_GAP);
        }
        if first.is_some() && first <= self.height {
            self.take_down();
        }
        let is_reached = |(seq, holders): &mut (i64, HashSet<String>)| {
            holders.is_empty() && (complete || last >= Some(*seq))
        };
        if let Some((seq, _)) = self.candidate.take_if(is_reached) {
            self.height = Some(seq);
        }
        (self.highest_seen, self.has_seen_all) = (self.highest_seen.max(last), complete);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floor_that_saw(seq: i64) -> Floor {
        let now = Instant::now();
        Floor {
            sequence: None,
            holes: None,
            sweep: Sweep::new(),
            has_seen_all: false,
            height: None,
            highest_seen: Some(seq),
            candidate: None,
            next_lock_look: now,
            next_sweep: now,
        }
    }

    fn look(floor: &mut Floor, holders: &[&str]) {
        floor.note_holders(holders.iter().map(|holder| holder.to_string()).collect());
    }

    fn poll(floor: &mut Floor, found: Option<i64>, complete: bool) -> Option<i64> {
        let attempt = Attempt { condition: None, bottom: None, began: Instant::now() };
        floor.after_poll(attempt, found, found, complete);
        floor.height
    }

    #[test]
    fn it_rises_only_after_the_holders_ended_and_a_poll_got_there() {
        let mut floor = floor_that_saw(10);
        look(&mut floor, &["3/7"]);
        assert_eq!(poll(&mut floor, Some(20), true), None);
        look(&mut floor, &["4/1"]);
        assert_eq!(poll(&mut floor, Some(5), false), None);
        assert_eq!(poll(&mut floor, None, true), Some(10));
    }

    #[test]
    fn a_holder_that_was_prepared_still_holds_it_down() {
        let mut floor = floor_that_saw(10);
        look(&mut floor, &["3/7"]);
        look(&mut floor, &[PREPARED]);
        assert_eq!(poll(&mut floor, None, true), None);
        look(&mut floor, &[]);
        assert_eq!(poll(&mut floor, None, true), Some(10));
    }

    #[test]
    fn a_row_beneath_it_takes_it_down() {
        let mut floor = floor_that_saw(10);
        look(&mut floor, &[]);
        assert_eq!(poll(&mut floor, None, true), Some(10));
        assert_eq!(poll(&mut floor, Some(1), true), None);
    }
}
