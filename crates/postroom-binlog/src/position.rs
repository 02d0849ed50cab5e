//! Places in a binlog, and what a reader stores to go on from one.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Gtids, ParseError};

const REPLAY: &str = " replaying from ";

/// `binlog.000003:1234`. It means nothing on another server.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct FilePosition {
    pub name: Arc<str>,
    pub offset: u64,
}

/// A place between two transactions: `binlog.000003:1234[0-1-57]`.
///
/// Where it has GTIDs, they alone decide, and the file only tells people where to look.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub file: FilePosition,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gtids: Option<Gtids>,
}

/// A dump from here yields exactly the transactions that commit after `read`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub read: Point,
    /// Lies before the oldest XA transaction that was prepared and still awaits its verdict. Its
    /// rows are only there, so the server must keep its binlog from this point on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay_from: Option<Point>,
}

impl FilePosition {
    pub fn new(name: &str, offset: u64) -> Self {
        Self { name: name.into(), offset }
    }

    pub(crate) fn with_offset(&self, offset: u64) -> Self {
        Self { name: self.name.clone(), offset }
    }

    /// The name's stem and its number, which may outgrow its six digits.
    fn numbered(&self) -> Option<(&str, u64)> {
        let (stem, number) = self.name.rsplit_once('.')?;
        Some((stem, number.parse().ok()?))
    }
}

/// Files whose names have different stems have no order.
impl PartialOrd for FilePosition {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        if self.name == other.name {
            return Some(self.offset.cmp(&other.offset));
        }
        let ((stem, number), (other_stem, other_number)) = (self.numbered()?, other.numbered()?);
        (stem == other_stem && number != other_number).then(|| number.cmp(&other_number))
    }
}

impl Point {
    /// Whether every transaction before `other` lies before this too. It goes by GTIDs if both have
    /// them, and otherwise takes both to be of one server.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.gtids, &other.gtids) {
            (Some(own), Some(others)) => own.covers(others),
            _ => self.file >= other.file,
        }
    }
}

impl Position {
    /// Whether a reader at this position has had every transaction that one at `other` has had.
    pub fn covers(&self, other: &Self) -> bool {
        self.read.covers(&other.read)
    }

    /// Where a dump starts.
    pub fn oldest_needed(&self) -> &Point {
        self.replay_from.as_ref().unwrap_or(&self.read)
    }
}

impl From<Point> for Position {
    fn from(read: Point) -> Self {
        Self { read, replay_from: None }
    }
}

impl fmt::Display for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.offset)
    }
}

impl fmt::Debug for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Point {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file)?;
        self.gtids.iter().try_for_each(|gtids| write!(f, "[{gtids}]"))
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.read)?;
        self.replay_from.iter().try_for_each(|point| write!(f, "{REPLAY}{point}"))
    }
}

impl FromStr for FilePosition {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parsed = text
            .rsplit_once(':')
            .and_then(|(name, offset)| Some(Self::new(name, offset.parse().ok()?)));
        parsed.ok_or_else(|| ParseError::new("binlog file and offset", text))
    }
}

impl FromStr for Point {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Ok(match text.strip_suffix(']').and_then(|text| text.rsplit_once('[')) {
            Some((file, gtids)) => Self { file: file.parse()?, gtids: Some(gtids.parse()?) },
            None => Self { file: text.parse()?, gtids: None },
        })
    }
}

impl FromStr for Position {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        Ok(match text.split_once(REPLAY) {
            Some((read, from)) => Self { read: read.parse()?, replay_from: Some(from.parse()?) },
            None => text.parse::<Point>()?.into(),
        })
    }
}

impl TryFrom<String> for FilePosition {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

impl From<FilePosition> for String {
    fn from(position: FilePosition) -> Self {
        position.to_string()
    }
}
