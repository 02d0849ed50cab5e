//! A log's stream on one side and batches on the other.
//!
//! Batches end between transactions, unless one is large or slow to arrive. A position can be
//! kept only there, so a stop after part of a transaction would repeat that part.
//!
//! A position here is an *offset*: a number that rises through the log of the server being read.

use std::time::{Duration, Instant};

use super::batch::BatchBuilder;
use super::link::{Link, WAKE_INTERVAL};
use crate::Result;
use crate::pipeline::{BATCH_BYTES, ReaderMessage};

/// Progress without events is passed on this often.
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// What is waiting in the socket joins the batch, unless the last one left longer ago than this.
const GATHERING_TIME: Duration = Duration::from_millis(25);
/// How long a batch waits for the rest of its last transaction.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// With fewer events than this in hand, that rest is read without a nap, which would only delay them.
const FEW_EVENTS: usize = 16;
/// How long a reader that has other work waits for the server.
pub(super) const HURRIED_WAIT: Duration = Duration::from_millis(2);
const NO_TIME_TO_NAP: Duration = Duration::from_micros(10);

/// The connection on which a server streams its log.
pub(crate) trait Upstream {
    /// Whether the last read left more in the socket.
    fn may_have_more(&self) -> bool;

    /// Waits this long for more of the stream.
    fn read(&mut self, timeout: Duration) -> Result<()>;

    /// Says to the server what is due. It is called often.
    fn keep_informed(&mut self) -> Result<()> {
        Ok(())
    }

    /// The socket isn't being read, so the silence is ours.
    fn excuse_silence(&mut self);

    /// A batch is leaving, with which all before this offset has left.
    fn note_hand_over(&mut self, _offset: u64) {}
}

pub(crate) struct Feed<'a, U> {
    link: &'a Link,
    /// When the transaction that is being read began to arrive.
    transaction_began_at: Option<Instant>,
    /// Everything before this is in the batch or was handed over.
    offset: u64,
    pub(crate) batch: BatchBuilder,
    handed_over_at: Instant,
    is_position_withheld: bool,
    is_in_a_hurry: bool,
    skips_wait: bool,
    pub(super) upstream: U,
}

impl<'a, U: Upstream> Feed<'a, U> {
    pub(super) fn on(upstream: U, link: &'a Link, offset: u64) -> Self {
        Self {
            link,
            transaction_began_at: None,
            offset,
            batch: BatchBuilder::default(),
            handed_over_at: Instant::now(),
            is_position_withheld: false,
            is_in_a_hurry: false,
            skips_wait: false,
            upstream,
        }
    }

    /// Hands over what the last read gave, and waits a moment for more. False once the route stops.
    pub(crate) fn read(&mut self) -> Result<bool> {
        let waited = self.handed_over_at.elapsed();
        let is_gathering = self.upstream.may_have_more() && waited < GATHERING_TIME;
        let has_progress = self.batch.checkpoint.lsn.is_some() && waited >= PROGRESS_INTERVAL;
        let is_midway = !self.batch.is_empty()
            && self.transaction_began_at.is_some_and(|at| at.elapsed() < LONGEST_HOLD);
        if !is_gathering && !is_midway && (!self.batch.is_empty() || has_progress) {
            self.hand_over()?;
        }
        self.upstream.keep_informed()?;
        if self.link.is_stopping() {
            return Ok(false);
        }
        self.upstream.read(match std::mem::take(&mut self.skips_wait) || is_gathering {
            true => Duration::ZERO,
            false if is_midway && self.batch.len() < FEW_EVENTS => NO_TIME_TO_NAP,
            false if self.is_in_a_hurry => HURRIED_WAIT,
            false => WAKE_INTERVAL,
        })?;
        Ok(true)
    }

    pub(super) fn begin_transaction(&mut self) -> Result<()> {
        let is_due = self.batch.is_full() || self.handed_over_at.elapsed() >= GATHERING_TIME;
        if is_due && !self.batch.is_empty() {
            self.hand_over()?;
        }
        self.transaction_began_at = Some(Instant::now());
        Ok(())
    }

    pub(super) fn end_transaction(&mut self) {
        self.transaction_began_at = None;
    }

    pub(crate) fn is_between_transactions(&self) -> bool {
        self.transaction_began_at.is_none()
    }

    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Everything before `offset` is in the batch. An earlier one than before is passed over.
    pub(crate) fn advance_to(&mut self, offset: u64) {
        if offset > self.offset {
            self.offset = offset;
            if !self.is_position_withheld {
                self.batch.checkpoint.lsn = Some(offset);
            }
        }
    }

    /// Keeps the position from moving on, while some of what was read is in no batch.
    pub(crate) fn withhold_position(&mut self, is_withheld: bool) {
        if std::mem::replace(&mut self.is_position_withheld, is_withheld) && !is_withheld {
            self.batch.checkpoint.lsn = Some(self.offset);
        }
    }

    /// Has [`Self::read`] return soon, even if the server says nothing.
    pub(crate) fn set_hurry(&mut self, is_in_a_hurry: bool) {
        self.is_in_a_hurry = is_in_a_hurry;
    }

    /// Has the next [`Self::read`] take only what has arrived.
    pub(crate) fn skip_wait(&mut self) {
        self.skips_wait = true;
    }

    /// To be called after each event, so that no transaction's size can make a batch grow without bound.
    pub(crate) fn hand_over_if_overfull(&mut self) -> Result<()> {
        if self.batch.weight_bytes() >= BATCH_BYTES { self.hand_over() } else { Ok(()) }
    }

    /// Hands over what is left, and says how the reading ended.
    pub(super) fn report_ending(&mut self, outcome: Result<()>) -> Result<()> {
        let last_report = match outcome {
            Ok(()) => ReaderMessage::End,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => ReaderMessage::Failure(error),
        };
        self.hand_over()?;
        self.report(last_report)
    }

    /// Keeps the stream without reading it, until `is_done` or the route stops.
    pub(crate) fn hold_until(&mut self, is_done: impl Fn() -> bool) -> Result<()> {
        while !self.link.is_stopping() && !is_done() {
            self.upstream.keep_informed()?;
            std::thread::park_timeout(WAKE_INTERVAL);
        }
        Ok(())
    }

    pub(crate) fn hand_over(&mut self) -> Result<()> {
        if let Some(offset) = self.batch.checkpoint.lsn {
            self.upstream.note_hand_over(offset);
        }
        let batch = self.batch.take()?;
        self.handed_over_at = Instant::now();
        self.report(ReaderMessage::Batch(batch))
    }

    fn report(&mut self, report: ReaderMessage) -> Result<()> {
        self.link.report(report, || {
            self.upstream.excuse_silence();
            self.upstream.keep_informed()
        })
    }
}
