//! How long rows are kept once they have served.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

/// Every database can count this far back.
const LONGEST: Duration = Duration::from_secs(50 * 366 * 24 * 60 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Retention {
    /// Nothing is ever deleted.
    Off,
    For(Duration),
}

impl Retention {
    pub(crate) fn age(self) -> Option<Duration> {
        match self {
            Self::Off => None,
            Self::For(age) => Some(age),
        }
    }
}

impl FromStr for Retention {
    type Err = Error;

    /// Zero is refused: to some it means at once, and to others never.
    fn from_str(text: &str) -> Result<Self> {
        match humantime::parse_duration(text) {
            _ if text == "off" => Ok(Self::Off),
            Ok(age) if (Duration::from_secs(1)..=LONGEST).contains(&age) => Ok(Self::For(age)),
            _ => Err(Error::config(format!("{text:?} is not a time between 1s and 50y"))
                .with_fix("write a number with its unit, such as 12h or 30d, or `off`")),
        }
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Off => f.write_str("off"),
            Self::For(age) => humantime::format_duration(*age).fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_retention_has_a_unit_and_reads_back_as_it_is_stored() {
        for text in ["off", "1s", "36h", "90d", "50y"] {
            let retention: Retention = text.parse().unwrap();
            assert_eq!(retention.to_string().parse(), Ok(retention));
        }
        for text in ["7", "0", "0s", "500ms", "-1d", "51y", "forever"] {
            assert!(text.parse::<Retention>().is_err(), "{text}");
        }
    }
}
