//! A slot's stream of changes, and the positions that are confirmed in return.
//!
//! Reading the socket and decoding are separate calls, so that the caller decides when to wait,
//! and can go on sending its status while it takes no more changes.

mod pace;
#[cfg(test)]
mod tests;

use std::io;
use std::time::{Duration, Instant, SystemTime};

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend::{self, CopyData};

use self::pace::Pace;
use crate::message::POSTGRES_EPOCH_UNIX_US;
use crate::net::{Frame, Patience, Wire};
use crate::{Error, Lsn, Message, Plugin, decoderbufs, pgoutput, quote};

/// The server has a whole message ready before it sends any of it, so a pause within one is a fault.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// The server ending the stream is [`Error::Io`], unless it gives a reason.
pub struct ReplicationStream {
    wire: Wire,
    pub(crate) slot: String,
    pub(crate) backend_pid: i32,
    /// `None` for pgoutput, whose messages stand alone.
    decoderbufs: Option<decoderbufs::Decoder>,
    pace: Pace,
}

impl ReplicationStream {
    pub(crate) fn new(mut wire: Wire, plugin: &Plugin, has_small_buffer: bool) -> Self {
        wire.patience = Patience::EachRead(STALL_LIMIT);
        let decoderbufs = (*plugin == Plugin::Decoderbufs)
            .then(|| decoderbufs::Decoder::new(wire.charset.clone()));
        let pace = Pace::new(has_small_buffer);
        Self { wire, slot: String::new(), backend_pid: 0, decoderbufs, pace }
    }

    /// The server process that sends it.
    pub fn backend_pid(&self) -> i32 {
        self.backend_pid
    }

    /// Reads from the socket once, and returns the number of bytes: 0 if none came within
    /// `timeout`, which may be zero. While messages flow steadily, it first lets some gather.
    ///
    /// Call this once [`next_buffered`](Self::next_buffered) gives `None`; otherwise the buffer
    /// grows.
    pub fn fill(&mut self, timeout: Duration) -> Result<usize, Error> {
        std::thread::sleep(self.pace.nap().min(timeout));
        let began = Instant::now();
        let read_bytes = self.wire.fill(Some(timeout))?;
        self.pace.note_read(read_bytes, began.elapsed());
        Ok(read_bytes)
    }

    /// Whether the last read may have left something in the socket.
    pub fn may_have_more(&self) -> bool {
        self.pace.may_have_more()
    }

    /// The next message that has been read, or `None` if more must be read first.
    ///
    /// This blocks only on a message that is larger than the limit for values, which is decoded as
    /// it arrives.
    pub fn next_buffered(&mut self) -> Result<Option<Message>, Error> {
        if let Some(message) = self.decoderbufs.as_mut().and_then(|decoder| decoder.queued.take()) {
            return Ok(Some(message));
        }
        let max_value_bytes = self.wire.max_value_bytes;
        let mut decode = |frame: &mut Frame<'_>, lsn| match &mut self.decoderbufs {
            Some(decoder) => decoder.decode(frame.rest()?, lsn, max_value_bytes),
            None => pgoutput::decode(frame, lsn),
        };
        while let Some(mut frame) = self.wire.buffered_frame()? {
            match frame.tag {
                b'd' => {
                    if let Some(message) = copy_data(&mut frame, &mut self.pace, &mut decode)? {
                        return Ok(Some(message));
                    }
                }
                // A server that shuts down sends CommandComplete without CopyDone.
                b'c' | b'C' => return Err(Error::closed("the server ended the stream")),
                b'E' => return Err(frame.server_error()?.into()),
                tag => return Err(Error::unexpected(tag, "in the replication stream")),
            }
        }
        Ok(None)
    }

    /// Shows that the client is alive, and has got to `received`. With `flushed`, the server also
    /// moves the slot on: nothing before that is needed again.
    ///
    /// A client that has reported a flushed position can be taken for a synchronous standby, so the
    /// same write withdraws it. The server may still release the commits up to that position.
    pub fn send_status(
        &mut self,
        received: Lsn,
        flushed: Option<Lsn>,
        request_reply: bool,
    ) -> Result<(), Error> {
        self.wire.send(|out| {
            if let Some(flushed) = flushed {
                write_status([flushed; 3], false, out)?;
            }
            write_status([received, Lsn(0), received], request_reply, out)
        })
    }

    /// Reports a last flushed position and closes the connection.
    ///
    /// `Ok` means that the server has taken the position and released the slot. It first sends the
    /// rest of the transaction that it is on; if that outlasts `timeout`, the connection is closed
    /// all the same, and the result is an [`Error::Io`] of kind `TimedOut`.
    ///
    /// If `received` is further on, the slot is then advanced to that. This releases no commit, but
    /// has the server read the slot's WAL once more.
    pub fn finish(mut self, received: Lsn, flushed: Lsn, timeout: Duration) -> Result<(), Error> {
        self.wire.patience =
            Instant::now().checked_add(timeout).map_or(Patience::Unlimited, Patience::Until);
        self.send_status(received, Some(flushed), false)?;
        self.wire.send_fixed(frontend::copy_done)?;
        let mut outcome = self.discard_until_ready();
        if outcome.is_ok() && received > flushed {
            let slot = quote::literal(&self.slot);
            let sql = format!("SELECT pg_replication_slot_advance({slot}, '{received}')");
            self.wire.send(|out| frontend::query(&sql, out))?;
            outcome = self.discard_until_ready();
        }
        // A courtesy to the server's log: closing the socket ends the session anyway.
        let _ = self.wire.send_fixed(frontend::terminate);
        outcome
    }

    fn discard_until_ready(&mut self) -> Result<(), Error> {
        loop {
            let mut frame = self.wire.next_frame()?;
            match frame.tag {
                b'Z' => return Ok(()),
                b'E' => return Err(frame.server_error()?.into()),
                _ => {}
            }
        }
    }
}

/// The positions are those written, flushed and applied.
fn write_status(positions: [Lsn; 3], request_reply: bool, out: &mut BytesMut) -> io::Result<()> {
    let mut status = BytesMut::new();
    status.put_u8(b'r');
    positions.iter().for_each(|position| status.put_u64(position.0));
    status.put_i64(now_postgres_us());
    status.put_u8(request_reply.into());
    CopyData::new(status).map(|message| message.write(out))
}

fn copy_data(
    frame: &mut Frame<'_>,
    pace: &mut Pace,
    decode: &mut impl FnMut(&mut Frame<'_>, Lsn) -> Result<Option<Message>, Error>,
) -> Result<Option<Message>, Error> {
    match frame.u8()? {
        b'w' => {
            let lsn = frame.lsn()?;
            let (_wal_end, send_time) = (frame.lsn()?, frame.i64()?);
            pace.note_sent(send_time.saturating_add(POSTGRES_EPOCH_UNIX_US));
            let message = decode(frame, lsn)?;
            if let Some(Message::Begin { commit_time_us, .. }) = message {
                pace.note_commit(Some(commit_time_us));
            }
            Ok(message)
        }
        b'k' => {
            let (wal_end, _send_time) = (frame.lsn()?, frame.i64()?);
            let reply_requested = frame.u8()? != 0;
            frame.expect_end()?;
            pace.note_commit(None);
            Ok(Some(Message::Keepalive { wal_end, reply_requested }))
        }
        tag => Err(Error::unexpected(tag, "as the kind of a replication message")),
    }
}

fn now_postgres_us() -> i64 {
    let unix_us = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    i64::try_from(unix_us).unwrap_or(i64::MAX) - POSTGRES_EPOCH_UNIX_US
}
