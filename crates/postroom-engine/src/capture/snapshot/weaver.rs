//! Which pending snapshot is read beside the stream, and when. One that fails or waits holds up no other.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use postroom_model::{Change, Table};

use super::ProgressLog;
use super::attempt::{Attempt, Outcome};
use super::piece::{ChunkSource, Method, Spare, WorkerHandle};
use crate::capture::backend::{Backend, CapturedTable};
use crate::capture::ledger::{Extent, Keeper, Ledger, Snapshot};
use crate::capture::shape::Shaper;
use crate::log::chunks::Progress;
use crate::log::feed::{Feed, Upstream};
use crate::pipeline::Entry;
use crate::{Error, Result};

/// How long a table is read, or at first waited for, before another has its turn.
const TURN: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// A migration can make an attempt or two fail, which is nobody's concern.
const QUIET_FAILURES: u32 = 2;

/// What a snapshot's rows are woven into.
pub(in crate::capture) struct Stream<'s, 'link, U> {
    pub(in crate::capture) feed: &'s mut Feed<'link, U>,
    pub(in crate::capture) shaper: &'s mut Shaper,
    /// As records give it, for rows that follow every transaction that has been read.
    pub(in crate::capture) position: u64,
}

pub(in crate::capture) struct Weaver<'a, S: ChunkSource> {
    reader: &'a S,
    attempt: Option<Attempt<'a, S>>,
    spare: Option<Spare<S>>,
    is_ahead: bool,
    /// By the snapshots' ids.
    courses: HashMap<String, Course>,
    /// The ledger's version when it was last looked at, and when to look again regardless.
    looked: (u64, Option<Instant>),
    has_pending: bool,
    latest_commit_us: i64,
    log: ProgressLog,
}

/// What this session has done about a snapshot.
#[derive(Default)]
struct Course {
    /// Of what was sent, which the ledger has only once it is settled.
    progress: Option<Progress>,
    is_sent: bool,
    /// When it may go on. The one that has been due for longest goes first.
    due: Option<Instant>,
    setbacks: u32,
}

impl<'a, S: ChunkSource> Weaver<'a, S> {
    pub(in crate::capture) fn new(reader: &'a S) -> Self {
        Self {
            reader,
            attempt: None,
            spare: None,
            is_ahead: false,
            courses: HashMap::new(),
            looked: (0, None),
            has_pending: true,
            latest_commit_us: 0,
            log: ProgressLog(Instant::now()),
        }
    }

    /// Whether every snapshot that isn't paused has been sent, and no other is in doubt.
    pub(in crate::capture) fn is_done(&self) -> bool {
        let keeper = self.reader.keeper();
        !self.has_pending
            && !keeper.look(|ledger, _| ledger.awaits_survey())
            && self.looked.0 == keeper.version()
    }

    /// Whether it should get its next [`Self::step`] soon.
    pub(in crate::capture) fn is_busy(&self) -> bool {
        match &self.attempt {
            Some(attempt) => !attempt.is_waiting,
            None => self.looked.1.is_some_and(|next_look| next_look <= Instant::now()),
        }
    }

    /// Whether its last step had to wait for the stream to get further.
    pub(in crate::capture) fn is_ahead(&self) -> bool {
        self.is_ahead
    }

    /// For DDL in the stream. What has been read of this table and not yet sent is given up.
    pub(in crate::capture) fn note_altered(&mut self, name: &str) {
        self.attempt.iter_mut().for_each(|attempt| attempt.was_altered |= attempt.name == name);
    }

    /// For a new survey, which may have a table whose snapshot is pending.
    pub(in crate::capture) fn look_again(&mut self) {
        (self.looked.1, self.has_pending) = (Some(Instant::now()), true);
    }

    pub(in crate::capture) fn note_commit_time(&mut self, time_us: i64) {
        self.latest_commit_us = self.latest_commit_us.max(time_us);
    }

    /// For each streamed change, or with none for a truncate. Returns whether to [hold](Self::hold) it.
    pub(in crate::capture) fn note(
        &mut self,
        name: &str,
        transaction: S::Transaction,
        table: &Table,
        change: Option<&Change>,
    ) -> bool {
        self.attempt.iter_mut().for_each(|attempt| attempt.streamed += 1);
        let Some(attempt) = self.attempt.as_mut().filter(|it| it.name == name) else {
            return false;
        };
        attempt.note(transaction, table, change);
        attempt.must_hold(transaction)
    }

    pub(in crate::capture) fn hold(
        &mut self,
        (transaction, entries): (S::Transaction, Vec<Entry>),
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<()> {
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        stream.feed.withhold_position(true);
        entries.into_iter().for_each(|entry| attempt.held.push(transaction, entry));
        if attempt.held.is_full() { self.step_attempt(stream) } else { Ok(()) }
    }

    /// Between two transactions.
    pub(in crate::capture) fn step(
        &mut self,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<()> {
        let (version, (seen, next_look)) = (self.reader.keeper().version(), self.looked);
        if version != seen || next_look.is_some_and(|at| Instant::now() >= at) {
            self.looked = (version, None);
            self.choose(stream)?;
        }
        self.step_attempt(stream)
    }

    /// Each table's next snapshot, the one that has been due for longest first.
    fn pending<'l>(
        &self,
        ledger: &'l Ledger<S::Backend>,
    ) -> Vec<(Option<Instant>, &'l String, &'l Snapshot)> {
        let next = |(name, entry): (&'l String, &'l crate::capture::ledger::Entry<S::Backend>)| {
            let course = |snapshot: &Snapshot| self.courses.get(&snapshot.id);
            let snapshot =
                entry.snapshots.iter().find(|it| course(it).is_none_or(|it| !it.is_sent))?;
            Some((course(snapshot).and_then(|course| course.due), name, snapshot))
        };
        let mut all = Vec::from_iter(
            ledger.tables.iter().filter(|_| !ledger.header.is_paused).filter_map(next),
        );
        all.sort_by_key(|(due, ..)| *due);
        all
    }

    fn choose(&mut self, stream: &mut Stream<'_, '_, impl Upstream>) -> Result<()> {
        let (keeper, now) = (self.reader.keeper(), Instant::now());
        let current = self.attempt.as_ref().map(|attempt| attempt.snapshot.id.clone());
        let (is_wanted, other) = keeper.look(|ledger, survey| {
            let all = ledger.tables.values().flat_map(|entry| &entry.snapshots);
            let ids = std::collections::HashSet::<_>::from_iter(all.map(|snapshot| &snapshot.id));
            self.courses.retain(|id, _| ids.contains(id));
            let pending = self.pending(ledger);
            let is_current = |snapshot: &Snapshot| Some(&snapshot.id) == current.as_ref();
            let mut others = pending.iter().filter(|(.., snapshot)| !is_current(snapshot));
            let other = others.find_map(|(due, name, it)| {
                let mut tables = S::Backend::captured(survey).iter();
                Some((*due, tables.find(|it| it.ledger_name() == **name)?.clone(), (*it).clone()))
            });
            (pending.iter().any(|(.., snapshot)| is_current(snapshot)), other)
        });
        self.has_pending = is_wanted || other.is_some();
        if !is_wanted {
            self.end_attempt(stream)?;
        }
        let Some((due, table, mut snapshot)) = other else {
            self.spare = None;
            return Ok(());
        };
        let turn_ends = self.attempt.as_ref().map(|attempt| {
            let setbacks =
                self.courses.get(&attempt.snapshot.id).map_or(0, |course| course.setbacks);
            // Each wait begins anew, so it has to get longer.
            attempt.began
                + TURN * if attempt.is_waiting { 2_u32.saturating_pow(setbacks.min(10)) } else { 1 }
        });
        let is_indivisible = |it: &Attempt<'_, S>| it.method == Method::Whole && !it.is_waiting;
        if let Some(later) = due.max(turn_ends).filter(|at| *at > now) {
            self.looked.1 = Some(later);
            return Ok(());
        } else if self.attempt.as_ref().is_some_and(is_indivisible) {
            self.looked.1 = Some(now + TURN);
            return Ok(());
        }
        if let Some(attempt) = self.end_attempt(stream)? {
            let course = self.courses.entry(attempt.snapshot.id.clone()).or_default();
            (course.due, course.setbacks) =
                (Some(now), course.setbacks + u32::from(attempt.is_waiting));
        }
        let is_new = !self.courses.contains_key(&snapshot.id);
        let course = self.courses.entry(snapshot.id.clone()).or_default();
        snapshot.progress = course.progress.clone().unwrap_or(snapshot.progress);
        if is_new {
            let how = match (snapshot.progress.after.is_some(), snapshot.truncates) {
                (true, _) => {
                    format!("going on after {} rows of \"{table}\"", snapshot.progress.rows)
                }
                (false, true) => format!("sending a truncate and the rows of \"{table}\""),
                (false, false) => format!("reading \"{table}\""),
            };
            tracing::info!("snapshot: {how}, because {}", snapshot.reason);
        }
        keeper.edit_entry(&table.ledger_name(), |entry| {
            entry.snapshot_mut(&snapshot.id).into_iter().for_each(|it| it.has_begun = true)
        });
        self.attempt = Some(Attempt::start(self.reader, table, snapshot, self.spare.take())?);
        Ok(())
    }

    fn end_attempt(
        &mut self,
        stream: &mut Stream<'_, '_, impl Upstream>,
    ) -> Result<Option<Attempt<'a, S>>> {
        let Some(mut attempt) = self.attempt.take() else { return Ok(None) };
        attempt.held.release(stream.feed, |_| true)?;
        self.spare = attempt.worker.take_connection();
        let course = self.courses.entry(attempt.snapshot.id.clone()).or_default();
        let progress = Some(attempt.snapshot.progress.clone());
        course.progress = progress.filter(|_| attempt.method != Method::Whole);
        self.looked.1 = Some(Instant::now());
        Ok(Some(attempt))
    }

    fn step_attempt(&mut self, stream: &mut Stream<'_, '_, impl Upstream>) -> Result<()> {
        self.is_ahead = false;
        let Some(attempt) = &mut self.attempt else { return Ok(()) };
        let outcome = attempt.step(stream, self.latest_commit_us)?;
        self.is_ahead = matches!(outcome, Outcome::IsAhead);
        let (name, snapshot) = (&attempt.name, &attempt.snapshot);
        match outcome {
            Outcome::GoesOn | Outcome::IsAhead => self.log.note(name, &snapshot.progress),
            Outcome::Waits(reason) => note_problem(self.reader.keeper(), name, snapshot, reason),
            Outcome::Truncated => _ = self.end_attempt(stream)?,
            Outcome::Sent => {
                tracing::info!("snapshot: read {} rows of \"{name}\"", snapshot.progress.rows);
                self.courses.entry(snapshot.id.clone()).or_default().is_sent = true;
                self.end_attempt(stream)?;
            }
            Outcome::Failed(error)
                if self.reader.capture().route.once
                    && !error.is_outage()
                    && !error.is_conflict() =>
            {
                let error = error.context(format_args!("in the snapshot of \"{name}\""));
                return self.end_attempt(stream).and(Err(error));
            }
            Outcome::Failed(error) => {
                let course = self.courses.entry(snapshot.id.clone()).or_default();
                let has_got_on =
                    course.progress.as_ref().is_some_and(|it| it.rows < snapshot.progress.rows);
                course.setbacks = if has_got_on { 1 } else { course.setbacks + 1 };
                let rest = FIRST_RETRY
                    .saturating_mul(2_u32.saturating_pow(course.setbacks))
                    .min(LONGEST_RETRY);
                course.due = Some(Instant::now() + rest);
                if course.setbacks > QUIET_FAILURES {
                    note_problem(self.reader.keeper(), name, snapshot, error);
                }
                self.end_attempt(stream)?;
            }
        }
        Ok(())
    }
}

fn note_problem<B: Backend>(keeper: &Keeper<B>, name: &str, snapshot: &Snapshot, error: Error) {
    let problem = Some((error.message().to_owned(), error.fix().map(str::to_owned)));
    keeper.edit_entry(name, |entry| {
        let Some(stored) = entry.snapshot_mut(&snapshot.id) else { return };
        if std::mem::replace(&mut stored.problem, problem.clone()) != problem {
            error.context(format_args!("the snapshot of \"{name}\" is held up")).warn();
        }
        // Its condition may be at fault, which must not keep the table's other snapshots waiting.
        if entry
            .snapshots
            .first()
            .is_some_and(|it| it.id == snapshot.id && it.extent != Extent::All)
        {
            entry.snapshots.rotate_left(1);
        }
    });
}
