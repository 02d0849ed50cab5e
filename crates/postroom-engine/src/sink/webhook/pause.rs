//! Leaving a receiver alone for as long as it has asked.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::base::threads::lock;

/// A wrong clock at the receiver must not stop a route for days.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// It holds for every key: a receiver that is overloaded is so for all of them.
#[derive(Default)]
pub(super) struct Pause(Mutex<Option<(Instant, Error)>>);

impl Pause {
    /// Heeds a `Retry-After` header, if it can be read.
    pub(super) fn extend(&self, retry_after: &str, cause: &Error) {
        let Some(delay) = delay(retry_after, Timestamp::now()) else { return };
        let (until, mut pause) = (Instant::now() + delay, lock(&self.0));
        if pause.as_ref().is_none_or(|(current, _)| *current < until) {
            *pause = Some((until, cause.clone()));
        }
    }

    /// Until when, and why.
    pub(super) fn current(&self) -> Option<(Instant, Error)> {
        lock(&self.0).clone().filter(|(until, _)| Instant::now() < *until)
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
        pause.extend("60", &Error::outage("busy"));
        pause.extend("5", &Error::outage("busy"));
        pause.end().await;
        assert_eq!(began.elapsed().as_secs(), 60);
        assert_eq!(pause.current(), None);
    }
}
