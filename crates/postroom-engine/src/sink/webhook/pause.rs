//! Leaving a receiver alone for as long as it has asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use postroom_model::Record;
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::base::threads::lock;

/// A wrong clock at the receiver must not stop a route for days.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
const MAX_KEYS: usize = 100_000;

/// A record's topic, with its key or else its id.
type Key = (Arc<str>, Option<Bytes>);

/// It holds for every key, since a receiver that is overloaded is so for all of them. But a key that is
/// told to wait a second time waits alone, or one throttled tenant would stop the route for good.
#[derive(Default)]
pub(super) struct Pause {
    of_all: Mutex<Option<(Instant, Error)>>,
    of_keys: Mutex<HashMap<Key, (Instant, Error)>>,
}

fn key_of(record: &Record) -> Key {
    (record.topic.clone(), record.key.as_ref().or(record.header(postroom::header::ID)).cloned())
}

impl Pause {
    /// Heeds a `Retry-After` header, if it can be read.
    pub(super) fn extend(&self, record: &Record, retry_after: &str, cause: &Error) {
        let Some(delay) = delay(retry_after, Timestamp::now()) else { return };
        let (until, mut keys, mut pause) =
            (Instant::now() + delay, lock(&self.of_keys), lock(&self.of_all));
        if keys.len() >= MAX_KEYS {
            keys.clear();
        }
        let is_first_time = keys.insert(key_of(record), (until, cause.clone())).is_none();
        if is_first_time && pause.as_ref().is_none_or(|(current, _)| *current < until) {
            *pause = Some((until, cause.clone()));
        }
    }

    /// Why the record's key has to wait longer than the others, if it has.
    pub(super) fn of_key(&self, record: &Record) -> Option<Error> {
        let all_go_on = self.current().map_or_else(Instant::now, |(until, _)| until);
        let (until, cause) = lock(&self.of_keys).get(&key_of(record))?.clone();
        (until > all_go_on).then_some(cause)
    }

    pub(super) fn forget_key(&self, record: &Record) {
        lock(&self.of_keys).remove(&key_of(record));
    }

    /// Until when, and why.
    pub(super) fn current(&self) -> Option<(Instant, Error)> {
        lock(&self.of_all).clone().filter(|(until, _)| Instant::now() < *until)
    }

    pub(super) async fn end(&self) {
        while let Some((until, _)) = self.current() {
            sleep_until(until).await;
        }
    }
}

fn delay(retry_after: &str, now: Timestamp) -> Option<Duration> {
    let delay = match retry_after.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = DateTimeParser::new().parse_timestamp(retry_after).ok()?;
            date.duration_since(now).try_into().ok()?
        }
    };
    Some(delay.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seconds_and_dates_are_read_and_bounded() {
        let now = "2024-01-01T00:00:00Z".parse().unwrap();
        for (header, seconds) in [
            ("7", Some(7)),
            ("18446744073709551615", Some(3600)),
            ("Mon, 01 Jan 2024 00:01:30 GMT", Some(90)),
            ("Sun, 31 Dec 2023 00:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            assert_eq!(delay(header, now), seconds.map(Duration::from_secs), "{header}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_request_is_waited_out() {
        let (pause, began) = (Pause::default(), Instant::now());
        pause.extend(&of_key("a"), "60", &Error::outage("busy"));
        pause.extend(&of_key("b"), "5", &Error::outage("busy"));
        pause.end().await;
        assert_eq!(began.elapsed().as_secs(), 60);
        assert_eq!(pause.current(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_that_is_told_again_waits_alone() {
        let (pause, busy) = (Pause::default(), Error::outage("busy"));
        pause.extend(&of_key("a"), "60", &busy);
        pause.end().await;
        pause.extend(&of_key("a"), "60", &busy);
        assert_eq!((pause.current(), pause.of_key(&of_key("b"))), (None, None));
        assert_eq!(pause.of_key(&of_key("a")), Some(busy));
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!(pause.of_key(&of_key("a")), None);
    }

    fn of_key(key: &'static str) -> Record {
        Record { key: Some(key.into()), ..Record::default() }
    }
}
