//! A slot's stream on one side and batches on the other, while the server is kept informed.
//!
//! Batches end between transactions, unless one is large or slow to arrive. A position can be
//! confirmed only there, so a stop after part of a transaction would repeat that part.

use std::time::{Duration, Instant};

use postroom_pgwal::{Lsn, Message, ReplicationStream};

use super::link::{FINISH_TIME_LIMIT, ReaderLink, WAKE_INTERVAL};
use super::silence::StreamSilence;
use crate::log::batch::BatchBuilder;
use crate::pipeline::BATCH_BYTES;
use crate::pipeline::ReaderMessage;
use crate::sql::postgres::explain_replication;
use crate::{Error, Result};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// A new position is told sooner than that, and progress without events is passed on this often.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
/// After this much silence the server is asked for a sign of life.
const SILENCE_BEFORE_ASKING: Duration = Duration::from_secs(2);
/// What is waiting in the socket joins the batch, unless the last one left longer ago than this.
const GATHERING_TIME: Duration = Duration::from_millis(25);
/// How long a batch waits for the rest of its last transaction.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// With fewer events than this in hand, that rest is read without a nap, which would only delay them.
const FEW_EVENTS: usize = 16;
/// How long a reader that has other work waits for the server.
const HURRIED_WAIT: Duration = Duration::from_millis(2);
const NO_TIME_TO_NAP: Duration = Duration::from_micros(10);

/// The connection, and what the server has been told over it.
struct Server {
    stream: ReplicationStream,
    /// The last position that was reported as flushed.
    told: Lsn,
    told_at: Instant,
    silence: StreamSilence,
}

pub(crate) struct Feed<'a> {
    link: &'a ReaderLink,
    server: Server,
    /// When the transaction that is being read began to arrive.
    transaction_began_at: Option<Instant>,
    /// Everything before this is in the batch or was handed over.
    position: Lsn,
    pub(crate) batch: BatchBuilder,
    handed_over_at: Instant,
    is_position_withheld: bool,
    is_in_a_hurry: bool,
    skips_wait: bool,
}

impl<'a> Feed<'a> {
    /// `position` is the slot's confirmed one.
    pub(crate) fn new(stream: ReplicationStream, link: &'a ReaderLink, position: Lsn) -> Self {
        link.begin_streaming(position);
        let now = Instant::now();
        let silence = StreamSilence::new(&link.db, &link.runtime, stream.backend_pid());
        Self {
            link,
            server: Server { stream, told: position, told_at: now, silence },
            transaction_began_at: None,
            position,
            batch: BatchBuilder::default(),
            handed_over_at: now,
            is_position_withheld: false,
            is_in_a_hurry: false,
            skips_wait: false,
        }
    }

    /// Hands over what the last read gave, and waits a moment for more. False once the route stops.
    pub(crate) fn read(&mut self) -> Result<bool> {
        let waited = self.handed_over_at.elapsed();
        let is_gathering = self.server.stream.may_have_more() && waited < GATHERING_TIME;
        let has_progress = self.batch.checkpoint.lsn.is_some() && waited >= PROGRESS_INTERVAL;
        let is_midway = !self.batch.is_empty()
            && self.transaction_began_at.is_some_and(|at| at.elapsed() < LONGEST_HOLD);
        if !is_gathering && !is_midway && (!self.batch.is_empty() || has_progress) {
            self.hand_over()?;
        }
        self.server.keep_informed(self.link)?;
        if self.link.is_stopping() {
            return Ok(false);
        }
        self.server.read(match std::mem::take(&mut self.skips_wait) || is_gathering {
            true => Duration::ZERO,
            false if is_midway && self.batch.len() < FEW_EVENTS => NO_TIME_TO_NAP,
            false if self.is_in_a_hurry => HURRIED_WAIT,
            false => WAKE_INTERVAL,
        })?;
        Ok(true)
    }

    /// The next message of the last read. A keepalive has been acted on, but a commit is for the
    /// caller to [`advance`](Self::advance) to, once its events are in the batch.
    pub(crate) fn next_message(&mut self) -> Result<Option<Message>> {
        let message = self.server.stream.next_buffered().map_err(lost)?;
        match message {
            Some(Message::Begin { .. }) => {
                let is_due =
                    self.batch.is_full() || self.handed_over_at.elapsed() >= GATHERING_TIME;
                if is_due && !self.batch.is_empty() {
                    self.hand_over()?;
                }
                self.transaction_began_at = Some(Instant::now());
            }
            Some(Message::Commit { .. }) => self.transaction_began_at = None,
            Some(Message::Keepalive { wal_end, reply_requested }) => {
                // This is what lets the slot of an idle route follow other tables' WAL.
                if self.transaction_began_at.is_none() {
                    self.advance(wal_end);
                }
                if reply_requested && self.server.told_at.elapsed() >= PROGRESS_INTERVAL {
                    self.server.tell(self.link)?;
                }
            }
            _ => {}
        }
        Ok(message)
    }

    pub(crate) fn position(&self) -> Lsn {
        self.position
    }

    /// While the server reads up to the slot's position, its keepalives are from before that.
    pub(crate) fn advance(&mut self, position: Lsn) {
        if position > self.position {
            self.position = position;
            if !self.is_position_withheld {
                self.batch.checkpoint.lsn = Some(position.0);
            }
        }
    }

    /// Keeps the slot from moving on, while some of what was read is in no batch.
    pub(crate) fn withhold_position(&mut self, is_withheld: bool) {
        if std::mem::replace(&mut self.is_position_withheld, is_withheld) && !is_withheld {
            self.batch.checkpoint.lsn = Some(self.position.0);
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

    /// A server that passes over other databases' WAL says how far it is only now and then.
    pub(crate) fn ask_for_position(&mut self) -> Result<()> {
        if self.server.told_at.elapsed() < 2 * HURRIED_WAIT {
            return Ok(());
        }
        self.server.tell_and_ask(self.link, true)
    }

    /// To be called after each event, so that no transaction's size can make a batch grow without bound.
    pub(crate) fn hand_over_if_overfull(&mut self) -> Result<()> {
        if self.batch.weight_bytes() >= BATCH_BYTES { self.hand_over() } else { Ok(()) }
    }

    /// After its last report the reader stays, to pass on the positions that are still to settle.
    pub(crate) fn conclude(mut self, outcome: Result<()>) -> Result<()> {
        let last_report = match outcome {
            Ok(()) => ReaderMessage::End,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => ReaderMessage::Failure(error),
        };
        self.hand_over()?;
        self.report(last_report)?;
        // Nobody may be listening for an error by now; the watchdog notices a lost server.
        self.hold_until(|| false)?;
        let (cleared, confirmed) = (self.link.cleared(), self.link.confirmed());
        self.server.stream.finish(confirmed, cleared, FINISH_TIME_LIMIT).map_err(lost)
    }

    /// Keeps the slot without reading it, until `is_done` or the route stops.
    pub(crate) fn hold_until(&mut self, is_done: impl Fn() -> bool) -> Result<()> {
        while !self.link.is_stopping() && !is_done() {
            self.server.keep_informed(self.link)?;
            std::thread::park_timeout(WAKE_INTERVAL);
        }
        Ok(())
    }

    pub(crate) fn hand_over(&mut self) -> Result<()> {
        let batch = self.batch.take()?;
        self.handed_over_at = Instant::now();
        self.report(ReaderMessage::Batch(batch))
    }

    /// While the route has no room the socket isn't read, so the silence is ours.
    fn report(&mut self, report: ReaderMessage) -> Result<()> {
        self.link.report(report, || {
            self.server.silence.end();
            self.server.keep_informed(self.link)
        })
    }
}

impl Server {
    fn read(&mut self, timeout: Duration) -> Result<()> {
        if self.stream.fill(timeout).map_err(lost)? > 0 {
            self.silence.end();
        }
        self.silence.require_bearable()
    }

    fn keep_informed(&mut self, link: &ReaderLink) -> Result<()> {
        let interval = if link.cleared() > self.told { PROGRESS_INTERVAL } else { STATUS_INTERVAL };
        if self.told_at.elapsed() >= interval { self.tell(link) } else { Ok(()) }
    }

    fn tell(&mut self, link: &ReaderLink) -> Result<()> {
        self.tell_and_ask(link, self.silence.duration() >= SILENCE_BEFORE_ASKING)
    }

    fn tell_and_ask(&mut self, link: &ReaderLink, ask: bool) -> Result<()> {
        let flushed = Some(link.cleared()).filter(|cleared| *cleared > self.told);
        (self.told, self.told_at) = (flushed.unwrap_or(self.told), Instant::now());
        self.stream.send_status(link.confirmed(), flushed, ask).map_err(lost)
    }
}

fn lost(error: postroom_pgwal::Error) -> Error {
    explain_replication(error).context("cannot read the slot")
}
