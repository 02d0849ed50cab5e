//! A slot's stream as a [feed](crate::log::feed), while the server is kept informed.

use std::time::{Duration, Instant};

use postroom_pgwal::{Lsn, Message, ReplicationStream};

use super::link::{FINISH_TIME_LIMIT, ReaderLink};
use super::silence::StreamSilence;
use crate::log::feed::{self, HURRIED_WAIT, PROGRESS_INTERVAL, Upstream};
use crate::sql::postgres::explain_replication;
use crate::{Error, Result};

/// A new position is told sooner than that.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// After this much silence the server is asked for a sign of life.
const SILENCE_BEFORE_ASKING: Duration = Duration::from_secs(2);

pub(crate) type Feed<'a> = feed::Feed<'a, Server<'a>>;

/// The connection, and what the server has been told over it.
pub(crate) struct Server<'a> {
    stream: ReplicationStream,
    link: &'a ReaderLink,
    /// The last position that was reported as flushed.
    told: Lsn,
    told_at: Instant,
    silence: StreamSilence,
}

impl<'a> Feed<'a> {
    /// `position` is the slot's confirmed one.
    pub(crate) fn new(stream: ReplicationStream, link: &'a ReaderLink, position: Lsn) -> Self {
        link.begin_streaming(position);
        let silence = StreamSilence::new(&link.db, &link.runtime, stream.backend_pid());
        let server = Server { stream, link, told: position, told_at: Instant::now(), silence };
        Self::on(server, link, position.0)
    }

    /// The next message of the last read. A keepalive has been acted on, but a commit is for the
    /// caller to [`advance`](Self::advance) to, once its events are in the batch.
    pub(crate) fn next_message(&mut self) -> Result<Option<Message>> {
        let message = self.upstream.stream.next_buffered().map_err(lost)?;
        match message {
            Some(Message::Begin { .. }) => self.begin_transaction()?,
            Some(Message::Commit { .. }) => self.end_transaction(),
            Some(Message::Keepalive { wal_end, reply_requested }) => {
                // This is what lets the slot of an idle route follow other tables' WAL.
                if self.is_between_transactions() {
                    self.advance(wal_end);
                }
                if reply_requested && self.upstream.told_at.elapsed() >= PROGRESS_INTERVAL {
                    self.upstream.tell()?;
                }
            }
            _ => {}
        }
        Ok(message)
    }

    pub(crate) fn position(&self) -> Lsn {
        Lsn(self.offset())
    }

    /// While the server reads up to the slot's position, its keepalives are from before that.
    pub(crate) fn advance(&mut self, position: Lsn) {
        self.advance_to(position.0);
    }

    /// A server that passes over other databases' WAL says how far it is only now and then.
    pub(crate) fn ask_for_position(&mut self) -> Result<()> {
        if self.upstream.told_at.elapsed() < 2 * HURRIED_WAIT {
            return Ok(());
        }
        self.upstream.tell_and_ask(true)
    }

    /// After its last report the reader stays, to pass on the positions that are still to settle.
    pub(crate) fn conclude(mut self, outcome: Result<()>) -> Result<()> {
        self.report_ending(outcome)?;
        // Nobody may be listening for an error by now; the watchdog notices a lost server.
        self.hold_until(|| false)?;
        let Server { stream, link, .. } = self.upstream;
        let (cleared, confirmed) = (link.cleared(), link.confirmed());
        stream.finish(confirmed, cleared, FINISH_TIME_LIMIT).map_err(lost)
    }
}

impl Upstream for Server<'_> {
    fn may_have_more(&self) -> bool {
        self.stream.may_have_more()
    }

    fn read(&mut self, timeout: Duration) -> Result<()> {
        if self.stream.fill(timeout).map_err(lost)? > 0 {
            self.silence.end();
        }
        self.silence.require_bearable()
    }

    fn keep_informed(&mut self) -> Result<()> {
        let has_news = self.link.cleared() > self.told;
        let interval = if has_news { PROGRESS_INTERVAL } else { STATUS_INTERVAL };
        if self.told_at.elapsed() >= interval { self.tell() } else { Ok(()) }
    }

    fn excuse_silence(&mut self) {
        self.silence.end();
    }
}

impl Server<'_> {
    fn tell(&mut self) -> Result<()> {
        self.tell_and_ask(self.silence.duration() >= SILENCE_BEFORE_ASKING)
    }

    fn tell_and_ask(&mut self, ask: bool) -> Result<()> {
        let flushed = Some(self.link.cleared()).filter(|cleared| *cleared > self.told);
        (self.told, self.told_at) = (flushed.unwrap_or(self.told), Instant::now());
        self.stream.send_status(self.link.confirmed(), flushed, ask).map_err(lost)
    }
}

fn lost(error: postroom_pgwal::Error) -> Error {
    explain_replication(error).context("cannot read the slot")
}
