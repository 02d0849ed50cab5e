//! Events that hold a statement's text.

use std::borrow::Cow;
use std::fmt;

use postroom_model::mysql::Flavor;

use super::code;
use crate::cursor::{Cursor, Parsed, lossy, utf8};
use crate::error::Fault;
use crate::inflate::inflate;
use crate::{FilePosition, Malformed, Server};

/// What `LOAD DATA` has between the usual fields and the session's variables.
const LOAD_FIELDS_BYTES: usize = 13;
/// Among MariaDB's session flags, from 10.10 on.
const EXPLICIT_DEFAULTS_FLAG: u32 = 1 << 24;
/// Among an event's flags.
const THREAD_SPECIFIC_FLAG: u16 = 0x04;
/// Stands for a list of databases that was too long to log.
const MANY_DATABASES: u8 = 254;

/// A statement as its session sent it, or as the server rewrote it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    /// Converted from the session's character set. Bytes that are no characters become U+FFFD.
    pub text: String,
    /// The default database. For `CREATE`, `ALTER` and `DROP DATABASE`, the one that they name.
    pub database: Option<String>,
    /// The server's bits: 1 is `REAL_AS_FLOAT`, 4 `ANSI_QUOTES` and 1 << 20 `NO_BACKSLASH_ESCAPES`.
    pub sql_mode: u64,
    /// `character_set_server`, which a new database gets.
    pub server_charset: Option<String>,
    /// MySQL logs it only with statements that it affects, and MariaDB only from 10.10 on.
    pub explicit_defaults_for_timestamp: Option<bool>,
    /// Logged only with statements that use it.
    pub time_zone: Option<String>,
    /// Not 0 if the statement failed after it had changed something.
    pub error_number: u16,
    /// It was rolled back, which leaves its effect on temporary and non-transactional tables.
    pub is_rolled_back: bool,
    /// A name in it may mean a temporary table of its session.
    pub is_thread_specific: bool,
    /// Of the server that logged it, as in a versioned comment: 80402, 101106.
    pub server_version: u32,
    pub thread: u32,
    /// When it started.
    pub time_us: i64,
    /// Where its event starts, or the compressed payload around that.
    pub at: FilePosition,
}

/// The id of an XA transaction.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Xid {
    pub format: u32,
    pub gtrid: Vec<u8>,
    pub bqual: Vec<u8>,
}

/// What a statement's event doesn't say in its body.
pub(crate) struct Origin {
    pub(crate) at: FilePosition,
    pub(crate) time_seconds: u32,
    pub(crate) flags: u16,
    pub(crate) server_version: u32,
}

pub(crate) struct Query<'e> {
    pub(crate) thread: u32,
    error_number: u16,
    variables: &'e [u8],
    database: &'e [u8],
    text: Cow<'e, [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StatementKind {
    Definition,
    /// What the server logs before the rows of `CREATE TABLE … SELECT`. It is always in UTF-8.
    Generated,
    Write,
}

/// A statement that steers a transaction. The server writes these itself, always in the same words.
pub(crate) enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaEnd,
    XaCommit(Xid),
    XaRollback(Xid),
}

impl<'e> Query<'e> {
    pub(crate) fn parse(code: u8, body: &'e [u8]) -> Parsed<Self> {
        let mut body = Cursor(body);
        let (thread, _duration, database_bytes) = (body.u32()?, body.u32()?, body.u8()?);
        let (error_number, variables_bytes) = (body.u16()?, body.u16()?);
        if code == code::EXECUTE_LOAD_QUERY {
            body.skip(LOAD_FIELDS_BYTES)?;
        }
        let (variables, database) =
            (body.take(variables_bytes.into())?, body.take(database_bytes.into())?);
        body.skip(1)?;
        let text =
            if code == code::COMPRESSED_QUERY { inflate(body.0)?.into() } else { body.0.into() };
        Ok(Self { thread, error_number, variables, database, text })
    }

    pub(crate) fn control(&self) -> Parsed<Option<Control>> {
        let after = |words: &str| self.text.strip_prefix(words.as_bytes());
        Ok(Some(match &*self.text {
            b"BEGIN" => Control::Begin,
            b"COMMIT" => Control::Commit,
            b"ROLLBACK" => Control::Rollback,
            _ if after("XA START ").is_some() => Control::Begin,
            _ if after("XA END ").is_some() => Control::XaEnd,
            _ => {
                if let Some(name) = after("SAVEPOINT ") {
                    Control::Savepoint(unquote(name)?)
                } else if let Some(name) = after("ROLLBACK TO ") {
                    Control::RollbackTo(unquote(name)?)
                } else if let Some(xid) = after("XA COMMIT ") {
                    Control::XaCommit(Xid::from_text(xid)?)
                } else if let Some(xid) = after("XA ROLLBACK ") {
                    Control::XaRollback(Xid::from_text(xid)?)
                } else {
                    return Ok(None);
                }
            }
        }))
    }

    /// For a statement that stands between `BEGIN` and a verdict.
    pub(crate) fn kind_within_transaction(&self) -> StatementKind {
        let first_word =
            self.text.trim_ascii_start().split(|byte| !byte.is_ascii_alphabetic()).next();
        let is_first =
            |word: &&str| first_word.is_some_and(|it| it.eq_ignore_ascii_case(word.as_bytes()));
        if self.text.starts_with(b"CREATE TABLE ")
            || self.text.starts_with(b"CREATE OR REPLACE TABLE ")
        {
            StatementKind::Generated
        } else if ["CREATE", "DROP", "ALTER", "RENAME", "TRUNCATE"].iter().any(is_first) {
            StatementKind::Definition
        } else {
            StatementKind::Write
        }
    }

    pub(crate) fn statement(
        &self,
        kind: StatementKind,
        server: &Server,
        Origin { at, time_seconds, flags, server_version }: Origin,
    ) -> Result<Statement, Fault> {
        let mut statement = Statement {
            text: String::new(),
            database: Some(lossy(self.database)).filter(|name| !name.is_empty()),
            sql_mode: 0,
            server_charset: None,
            explicit_defaults_for_timestamp: None,
            time_zone: None,
            error_number: self.error_number,
            is_rolled_back: false,
            is_thread_specific: flags & THREAD_SPECIFIC_FLAG != 0,
            server_version,
            thread: self.thread,
            time_us: i64::from(time_seconds) * 1_000_000,
            at,
        };
        statement.text = match self.read_variables(server, &mut statement)? {
            // The server's parser reads ASCII as ASCII in every character set that a client can have.
            Some(collation) if kind != StatementKind::Generated && !self.text.is_ascii() => {
                server.charset(server.require_charset_of(collation)?)?.string(&self.text)
            }
            _ => lossy(&self.text),
        };
        Ok(statement)
    }

    /// Returns the collation of the client's character set.
    fn read_variables(&self, server: &Server, statement: &mut Statement) -> Parsed<Option<u32>> {
        let (mut rest, mut client_collation) = (Cursor(self.variables), None);
        while !rest.is_empty() {
            match rest.u8()? {
                0 => {
                    let flags = rest.u32()?;
                    if server.flavor() == Flavor::MariaDb && statement.server_version >= 10_10_00 {
                        statement.explicit_defaults_for_timestamp =
                            Some(flags & EXPLICIT_DEFAULTS_FLAG != 0);
                    }
                }
                1 => statement.sql_mode = rest.u64()?,
                4 => {
                    let (client, _connection, of_server) = (rest.u16()?, rest.u16()?, rest.u16()?);
                    client_collation = Some(client.into());
                    statement.server_charset =
                        server.charset_of(of_server.into()).map(str::to_owned);
                }
                5 => statement.time_zone = Some(lossy(rest.prefixed(1)?)),
                // Microseconds, for MySQL and for MariaDB.
                13 | 128 => statement.time_us += rest.little_endian(3)?.cast_signed(),
                16 => statement.explicit_defaults_for_timestamp = Some(rest.u8()? != 0),
                // The others are of no use here, and have these lengths.
                19 | 20 => rest.skip(1)?,
                7 | 8 | 18 => rest.skip(2)?,
                3 | 10 => rest.skip(4)?,
                9 | 17 | 129 => rest.skip(8)?,
                6 => drop(rest.prefixed(1)?),
                11 => drop((rest.prefixed(1)?, rest.prefixed(1)?)),
                12 => {
                    let count = rest.u8()?;
                    for _ in 0..if count == MANY_DATABASES { 0 } else { count } {
                        rest.until_nul()?;
                    }
                }
                // New variables come last, so that a replica can stop at the first it doesn't know.
                _ => break,
            }
        }
        Ok(client_collation)
    }
}

fn unquote(name: &[u8]) -> Parsed<String> {
    let name = utf8(name)?;
    let within = |quote: &str| {
        Some(name.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
    };
    Ok(within("`").or_else(|| within("\"")).unwrap_or_else(|| name.to_owned()))
}

impl Xid {
    /// From the event that ends a prepared transaction, which also says whether it commits at once.
    pub(crate) fn from_prepare(body: &[u8]) -> Parsed<(Self, bool)> {
        let mut body = Cursor(body);
        let (is_one_phase, format) = (body.u8()? != 0, body.u32()?);
        let (gtrid_bytes, bqual_bytes) = (body.u32()? as usize, body.u32()? as usize);
        let (gtrid, bqual) = (body.take(gtrid_bytes)?.to_vec(), body.take(bqual_bytes)?.to_vec());
        Ok((Self { format, gtrid, bqual }, is_one_phase))
    }

    fn from_text(text: &[u8]) -> Parsed<Self> {
        let bytes = |part: &str| hex::decode(part.strip_prefix("X'")?.strip_suffix('\'')?).ok();
        let parse = |text: &str| {
            let mut parts = text.split([',', ' ']);
            let (gtrid, bqual) = (bytes(parts.next()?)?, bytes(parts.next()?)?);
            // The event of the prepare has only the low half of the format.
            Some(Self { gtrid, bqual, format: parts.next()?.parse::<i128>().ok()? as u32 })
        };
        parse(utf8(text)?).ok_or(Malformed("an XA transaction's id is not valid"))
    }
}

/// As `XA COMMIT` takes it.
impl fmt::Display for Xid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "X'{}',X'{}',{}", hex::encode(&self.gtrid), hex::encode(&self.bqual), self.format)
    }
}
