//! What decoding needs to know of a server: its flavor, its collations and its character sets.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use postroom_model::mysql::Flavor;

use crate::charset::Charset;
use crate::error::Result;
use crate::query::{Session, texts};
use crate::{ConnectConfig, Error};

pub(crate) const BINARY_COLLATION: u32 = 63;

/// Each with the bytes of its longest character, and its usual collations.
const USUAL_CHARSETS: [(&str, u32, &[u32]); 4] = [
    ("binary", 1, &[BINARY_COLLATION]),
    ("latin1", 1, &[8, 47]),
    ("utf8mb3", 3, &[33, 83, 192]),
    ("utf8mb4", 4, &[45, 46, 224, 255]),
];

pub struct Server {
    flavor: Flavor,
    version: (u32, u32, u32),
    charset_by_collation: HashMap<u32, Arc<str>>,
    max_char_bytes: HashMap<Arc<str>, u32>,
    /// For the rare questions that come up during a dump, each on a brief connection of its own.
    config: Option<ConnectConfig>,
    learnt: Mutex<HashMap<String, Charset>>,
}

impl Server {
    /// For reading a file with no server at hand. It knows only the usual collations.
    pub fn offline(flavor: Flavor) -> Self {
        let version = if flavor == Flavor::MariaDb { (10, 11, 0) } else { (8, 4, 0) };
        let mut server = Self::empty(flavor, version, None);
        for (charset, max_char_bytes, collations) in USUAL_CHARSETS {
            collations.iter().for_each(|id| server.add_collation(*id, charset, max_char_bytes));
        }
        server
    }

    pub(crate) fn describe(session: &mut Session, config: &ConnectConfig) -> Result<Self> {
        let [text] = session.texts("SELECT VERSION()")?.unwrap_or_default();
        let flavor = if text.contains("MariaDB") { Flavor::MariaDb } else { Flavor::MySql };
        let mut numbers = text.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        let [major, minor, patch] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
        let mut server = Self::empty(flavor, (major, minor, patch), Some(config.clone()));

        // MariaDB's newer collations serve several character sets, under an id for each.
        let collations = match flavor == Flavor::MariaDb && server.version >= (10, 10, 0) {
            true => "COLLATION_CHARACTER_SET_APPLICABILITY",
            false => "COLLATIONS",
        };
        for row in session.query(&format!(
            "SELECT ID, CHARACTER_SET_NAME, MAXLEN FROM information_schema.{collations} \
             JOIN information_schema.CHARACTER_SETS USING (CHARACTER_SET_NAME)"
        ))? {
            let [id, charset, max_char_bytes] = texts(&row?);
            if let (Ok(id), Ok(max_char_bytes)) = (id.parse(), max_char_bytes.parse()) {
                server.add_collation(id, &charset, max_char_bytes);
            }
        }
        Ok(server)
    }

    fn empty(flavor: Flavor, version: (u32, u32, u32), config: Option<ConnectConfig>) -> Self {
        let (charset_by_collation, max_char_bytes, learnt) = Default::default();
        Self { flavor, version, charset_by_collation, max_char_bytes, config, learnt }
    }

    fn add_collation(&mut self, id: u32, charset: &str, max_char_bytes: u32) {
        let charset: Arc<str> = canonical(charset).into();
        self.max_char_bytes.insert(charset.clone(), max_char_bytes.max(1));
        self.charset_by_collation.insert(id, charset);
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    pub fn version(&self) -> (u32, u32, u32) {
        self.version
    }

    /// The character set of the collation with this id. The old `utf8` is called `utf8mb3`.
    pub fn charset_of(&self, collation: u32) -> Option<&str> {
        self.charset_by_collation.get(&collation).map(|name| &**name)
    }

    pub(crate) fn require_charset_of(&self, collation: u32) -> Result<&str> {
        self.charset_of(collation).ok_or_else(|| {
            Error::Unsupported(format!("the server lists no collation with id {collation}"))
        })
    }

    pub(crate) fn max_char_bytes(&self, charset: &str) -> Option<u32> {
        self.max_char_bytes.get(canonical(charset)).copied()
    }

    pub(crate) fn charset(&self, name: &str) -> Result<Charset> {
        let name = canonical(name);
        if let Some(charset) = Charset::built_in(name) {
            return Ok(charset);
        }
        let mut learnt = self.learnt.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(charset) = learnt.get(name) {
            return Ok(charset.clone());
        }
        // Only a name from the server's own list goes into SQL.
        let max_char_bytes = self.max_char_bytes(name).ok_or_else(|| {
            Error::Unsupported(format!("the server has no character set {name:?}"))
        })?;
        let charset = Charset::learn(&mut self.ask()?, name, max_char_bytes)?;
        learnt.insert(name.to_owned(), charset.clone());
        Ok(charset)
    }

    /// Whether two names mean one savepoint. The server ignores case and accents.
    pub(crate) fn is_same_name(&self, one: &str, other: &str) -> Result<bool> {
        let differ =
            |(a, b): (char, char)| a.is_ascii() && b.is_ascii() && !a.eq_ignore_ascii_case(&b);
        if one.eq_ignore_ascii_case(other) {
            return Ok(true);
        }
        if one.chars().count() != other.chars().count()
            || one.chars().zip(other.chars()).any(differ)
        {
            return Ok(false);
        }
        let (one, other) = (hex::encode(one), hex::encode(other));
        let sql =
            format!("SELECT _utf8mb4 x'{one}' = _utf8mb4 x'{other}' COLLATE utf8mb4_general_ci");
        Ok(self.ask()?.texts(&sql)?.is_some_and(|[same]| same == "1"))
    }

    pub(crate) fn ask(&self) -> Result<Session> {
        let offline = || Error::Unsupported("only a server can interpret this text".into());
        Session::open(self.config.as_ref().ok_or_else(offline)?)
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.flavor, self.version)
    }
}

pub(crate) fn canonical(charset: &str) -> &str {
    if charset == "utf8" { "utf8mb3" } else { charset }
}
