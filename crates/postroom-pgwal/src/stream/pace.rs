//! When to leave the socket alone, so that messages gather.
//!
//! The server makes a system call for each message. If the reader is waiting, each one also travels
//! as a packet of its own and wakes the reader, which costs both sides more than the bytes do. A
//! short nap saves the wake-ups. A long one saves the packets too: once the receive buffer is full,
//! the server's kernel only appends to what it has queued, and later sends that in large pieces.
//!
//! A long nap is taken only while the changes are late anyway, and only over loopback. On a network
//! the small buffer that it needs would limit the rate to one bufferful for each round trip.

use std::time::Duration;

use crate::net::MIN_ROOM_BYTES;

/// A read that was answered this fast means a steady flow of messages.
const BUSY_WAIT: Duration = Duration::from_micros(500);
const SHORT_NAP: Duration = Duration::from_millis(1);
/// The server's send buffer has room for several times what it can decode meanwhile.
const LONG_NAP: Duration = Duration::from_millis(10);
/// A change that is sent this long after its commit is part of a backlog.
const BACKLOG_AGE_US: i64 = 100_000;

#[derive(Default)]
pub(super) struct Pace {
    has_small_buffer: bool,
    /// Both by the server's clock. There is no commit while the server has nothing to send.
    committed_us: Option<i64>,
    sent_us: i64,
    last_read: Read,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Read {
    #[default]
    Quiet,
    /// It emptied the socket, but more is about to come.
    Trickle,
    Large,
    /// Small, but perhaps only the rest of a large one, with more queued at the server.
    Remainder,
}

impl Pace {
    pub(super) fn new(has_small_buffer: bool) -> Self {
        Self { has_small_buffer, ..Self::default() }
    }

    /// How long to sleep before the next read.
    pub(super) fn nap(&self) -> Duration {
        let age_us = self.committed_us.map_or(0, |at| self.sent_us.saturating_sub(at));
        match self.last_read {
            Read::Quiet | Read::Large | Read::Remainder => Duration::ZERO,
            Read::Trickle if self.has_small_buffer && age_us >= BACKLOG_AGE_US => LONG_NAP,
            Read::Trickle => SHORT_NAP,
        }
    }

    pub(super) fn may_have_more(&self) -> bool {
        matches!(self.last_read, Read::Large | Read::Remainder)
    }

    pub(super) fn note_read(&mut self, bytes: usize, waited: Duration) {
        self.last_read = match bytes {
            MIN_ROOM_BYTES.. => Read::Large,
            1.. if self.last_read == Read::Large => Read::Remainder,
            1.. if waited < BUSY_WAIT => Read::Trickle,
            _ => Read::Quiet,
        };
    }

    pub(super) fn note_commit(&mut self, committed_us: Option<i64>) {
        self.committed_us = committed_us;
    }

    pub(super) fn note_sent(&mut self, sent_us: i64) {
        self.sent_us = sent_us;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nap(has_small_buffer: bool, age_us: i64, bytes: usize, waited: Duration) -> Duration {
        let mut pace = Pace::new(has_small_buffer);
        pace.note_commit(Some(7));
        pace.note_sent(7 + age_us);
        pace.note_read(bytes, waited);
        pace.nap()
    }

    #[test]
    fn only_a_backlog_over_loopback_gets_a_long_nap() {
        assert_eq!(nap(true, BACKLOG_AGE_US, 100, Duration::ZERO), LONG_NAP);
        assert_eq!(nap(true, 2000, 100, Duration::ZERO), SHORT_NAP);
        assert_eq!(nap(false, BACKLOG_AGE_US, 100, Duration::ZERO), SHORT_NAP);
    }

    #[test]
    fn there_is_no_nap_while_more_may_be_waiting_or_events_are_rare() {
        for (bytes, waited) in
            [(MIN_ROOM_BYTES, Duration::ZERO), (100, BUSY_WAIT), (0, Duration::ZERO)]
        {
            assert_eq!(nap(true, BACKLOG_AGE_US, bytes, waited), Duration::ZERO);
        }
    }

    #[test]
    fn the_first_small_read_after_a_large_one_does_not_count_as_the_end() {
        let mut pace = Pace::new(true);
        let naps = [MIN_ROOM_BYTES, 100, 100].map(|bytes| {
            pace.note_read(bytes, Duration::ZERO);
            pace.nap()
        });
        assert_eq!(naps, [Duration::ZERO, Duration::ZERO, SHORT_NAP]);
    }
}
