//! Which retained events a replay is about.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use crate::{Error, Result};

/// An event must meet every part that is given.
#[derive(Debug, Clone)]
pub struct ReplayFilter {
    pub(crate) since: Option<Timestamp>,
    pub(crate) until: Option<Timestamp>,
    pub(crate) keys: Vec<String>,
    pub(crate) event_types: Vec<String>,
}

impl ReplayFilter {
    /// `since` is included and `until` is not. An empty list leaves nothing out.
    pub fn new(
        since: Option<&str>,
        until: Option<&str>,
        keys: Vec<String>,
        event_types: Vec<String>,
    ) -> Result<Self> {
        let now = Timestamp::now();
        let parse = |flag: &str, text: Option<&str>| {
            let time = text.map(|text| parse_time(text, now)).transpose();
            time.map_err(|error| error.context(format_args!("bad {flag}")))
        };
        let (since, until) = (parse("--since", since)?, parse("--until", until)?);
        if let Some((since, until)) = since.zip(until).filter(|(since, until)| since >= until) {
            return Err(Error::config(format!(
                "--since ({since}) is not before --until ({until})"
            ))
            .with_fix("swap them; a time such as 2h means that long ago"));
        }
        Ok(Self { since, until, keys, event_types })
    }
}

/// A time of day without its zone is refused, as a guess could be hours off.
fn parse_time(text: &str, now: Timestamp) -> Result<Timestamp> {
    let day = || Offset::UTC.to_timestamp(Date::strptime("%Y-%m-%d", text).ok()?.into()).ok();
    let ago = || now.checked_sub(humantime::parse_duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(day).or_else(ago);
    time.filter(|time| *time >= Timestamp::UNIX_EPOCH).ok_or_else(|| {
        Error::config(format!("{text:?} is not a time since 1970")).with_fix(
            "write 2026-03-01T14:30:00Z or 2026-03-01T15:30+01:00, a day in UTC such as 2026-03-01, \
             or how long ago, such as 90min",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_instant_a_day_or_an_age() {
        let now = "2026-03-01T12:00:00Z".parse().unwrap();
        let parse = |text| parse_time(text, now).ok().map(|time| time.to_string());
        assert_eq!(parse("2026-03-01T15:30+01:00").unwrap(), "2026-03-01T14:30:00Z");
        assert_eq!(parse("2026-02-01").unwrap(), "2026-02-01T00:00:00Z");
        assert_eq!(parse("90min").unwrap(), "2026-03-01T10:30:00Z");
        for bad in ["2026-03-01T15:30", "2026-02-30", "90", "yesterday", "9999999y", ""] {
            assert_eq!(parse(bad), None, "{bad}");
        }
    }
}
