//! A transaction's events while they await its verdict, and its parts afterwards.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

use super::Part;
use super::spool::{Spool, SpoolReader};
use crate::cursor::{Cursor, Parsed, lossy};
use crate::error::{Fault, Result};
use crate::event::{Header, Origin, Query, StatementKind};
use crate::{Error, FilePosition, Malformed, Rows, Server, TableMap};

/// The kinds of records.
const ROWS: u8 = 0;
/// The statement of the rows that follow, or nothing.
const ROWS_QUERY: u8 = 1;
const SAVEPOINT: u8 = 2;
/// Stands within a transaction, so its text decides its kind.
const INNER_STATEMENT: u8 = 3;
const LONE_STATEMENT: u8 = 4;

const RECORD_BYTES: usize = 28;
const NO_SAVEPOINT: u64 = u64::MAX;

/// What precedes each body in the spool.
#[derive(Default)]
struct Record {
    kind: u8,
    code: u8,
    time_seconds: u32,
    /// An event's offset in its file. For a savepoint, the previous savepoint's in the spool: a
    /// transaction can set millions, so they form a chain there and take no memory.
    offset: u64,
    table: u64,
    body_bytes: u32,
    flags: u16,
}

#[derive(Default)]
pub(super) struct Held {
    spool: Spool,
    tables: Vec<Arc<TableMap>>,
    /// The index of each table id's latest map.
    table_indexes: HashMap<u64, usize>,
    last_savepoint: Option<u64>,
    /// The stretches of the spool that were rolled back, in order.
    undone: Vec<Range<u64>>,
    has_statements: bool,
}

/// A transaction's parts, in order. They don't depend on the stream, and may be left unread.
pub struct Parts {
    reader: SpoolReader,
    tables: Vec<Arc<TableMap>>,
    undone: VecDeque<Range<u64>>,
    query: Option<Bytes>,
    at: FilePosition,
    server: Arc<Server>,
    server_version: u32,
}

impl Record {
    fn of(kind: u8, header: &Header, offset: u64) -> Self {
        let Header { code, time_seconds, flags, .. } = *header;
        Self { kind, code, time_seconds, offset, flags, ..Self::default() }
    }

    fn encode(&self) -> [u8; RECORD_BYTES] {
        let mut bytes = [0; RECORD_BYTES];
        (bytes[0], bytes[1]) = (self.kind, self.code);
        bytes[2..6].copy_from_slice(&self.time_seconds.to_le_bytes());
        bytes[6..14].copy_from_slice(&self.offset.to_le_bytes());
        bytes[14..22].copy_from_slice(&self.table.to_le_bytes());
        bytes[22..26].copy_from_slice(&self.body_bytes.to_le_bytes());
        bytes[26..].copy_from_slice(&self.flags.to_le_bytes());
        bytes
    }

    fn decode(bytes: &[u8]) -> Parsed<Self> {
        let mut bytes = Cursor(bytes);
        let (kind, code, time_seconds) = (bytes.u8()?, bytes.u8()?, bytes.u32()?);
        let (offset, table, body_bytes) = (bytes.u64()?, bytes.u64()?, bytes.u32()?);
        Ok(Self { kind, code, time_seconds, offset, table, body_bytes, flags: bytes.u16()? })
    }
}

impl Held {
    pub(super) fn add_rows(
        &mut self,
        header: &Header,
        offset: u64,
        table: &Arc<TableMap>,
        body: &[u8],
    ) -> Result<()> {
        // Most transactions change one table, and are spared the index.
        let is_same =
            |index: &usize| self.tables.get(*index).is_some_and(|it| Arc::ptr_eq(it, table));
        let known = Some(0)
            .filter(is_same)
            .or_else(|| self.table_indexes.get(&table.id).copied().filter(is_same));
        let index = known.unwrap_or(self.tables.len());
        if known.is_none() {
            self.tables.push(table.clone());
            if index > 0 {
                self.table_indexes.insert(table.id, index);
            }
        }
        self.add(Record { table: index as u64, ..Record::of(ROWS, header, offset) }, body)
    }

    pub(super) fn add_rows_query(&mut self, text: &[u8]) -> Result<()> {
        self.add(Record { kind: ROWS_QUERY, ..Record::default() }, text)
    }

    pub(super) fn add_statement(
        &mut self,
        header: &Header,
        offset: u64,
        is_lone: bool,
        body: &[u8],
    ) -> Result<()> {
        self.has_statements = true;
        self.add(
            Record::of(if is_lone { LONE_STATEMENT } else { INNER_STATEMENT }, header, offset),
            body,
        )
    }

    pub(super) fn add_savepoint(&mut self, name: &str) -> Result<()> {
        let offset = self.last_savepoint.replace(self.spool.size_bytes()).unwrap_or(NO_SAVEPOINT);
        self.add(Record { kind: SAVEPOINT, offset, ..Record::default() }, name.as_bytes())
    }

    fn add(&mut self, record: Record, body: &[u8]) -> Result<()> {
        let record = Record { body_bytes: body.len() as u32, ..record };
        self.spool.append(&record.encode(), body).map_err(Error::TemporaryFile)
    }

    /// Goes back to the latest savepoint of this name, and forgets those that were set after it.
    pub(super) fn roll_back_to(&mut self, name: &str, server: &Server) -> Result<(), Fault> {
        while let Some(start) = self.last_savepoint {
            let mut record = [0; RECORD_BYTES];
            self.spool.read_at(start, &mut record).map_err(file_fault)?;
            let record = Record::decode(&record)?;
            let mut own_name = vec![0; record.body_bytes as usize];
            self.spool.read_at(start + RECORD_BYTES as u64, &mut own_name).map_err(file_fault)?;
            if server.is_same_name(&lossy(&own_name), name)? {
                self.undo_from(start);
                return Ok(());
            }
            self.last_savepoint = Some(record.offset).filter(|offset| *offset != NO_SAVEPOINT);
        }
        Err(Malformed("a transaction goes back to a savepoint that it never set").into())
    }

    /// Returns whether anything is left to tell: a statement may have had an effect all the same.
    pub(super) fn roll_back(&mut self) -> bool {
        self.undo_from(0);
        self.has_statements
    }

    fn undo_from(&mut self, start: u64) {
        self.undone.truncate(self.undone.partition_point(|undone| undone.start < start));
        self.undone.push(start..self.spool.size_bytes());
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.spool.memory_bytes()
    }

    pub(super) fn free_memory(&mut self) -> Result<()> {
        self.spool.free_memory().map_err(Error::TemporaryFile)
    }

    /// `file` is any place in the file that holds the events.
    pub(super) fn into_parts(
        self,
        file: FilePosition,
        server: Arc<Server>,
        server_version: u32,
    ) -> Result<Parts> {
        let reader = self.spool.into_reader().map_err(Error::TemporaryFile)?;
        Ok(Parts {
            reader,
            tables: self.tables,
            undone: self.undone.into(),
            query: None,
            at: file,
            server,
            server_version,
        })
    }
}

impl Parts {
    /// The maps of the wanted tables that the transaction changed, even if it undid that.
    pub fn tables(&self) -> &[Arc<TableMap>] {
        &self.tables
    }

    /// Reads one record, which need not be a part.
    fn read(&mut self) -> Result<Option<Part>, Fault> {
        let start = self.reader.offset();
        while self.undone.pop_front_if(|undone| undone.end <= start).is_some() {}
        let is_undone = self.undone.front().is_some_and(|undone| undone.contains(&start));
        let record = Record::decode(&self.reader.take(RECORD_BYTES).map_err(file_fault)?)?;
        let body = self.reader.take(record.body_bytes as usize).map_err(file_fault)?;
        match record.kind {
            ROWS if !is_undone => {
                self.at.offset = record.offset;
                let table = self
                    .tables
                    .get(record.table as usize)
                    .ok_or(Malformed("rows have no table map"))?;
                let rows = Rows::parse(
                    record.code,
                    &body,
                    table.clone(),
                    self.at.clone(),
                    record.time_seconds,
                )?;
                Ok(Some(Part::Rows(Rows { query: self.query.clone(), ..rows })))
            }
            INNER_STATEMENT | LONE_STATEMENT => {
                self.at.offset = record.offset;
                let query = Query::parse(record.code, &body)?;
                let kind = match record.kind {
                    LONE_STATEMENT => StatementKind::Definition,
                    _ => query.kind_within_transaction(),
                };
                let Record { time_seconds, flags, .. } = record;
                let (at, server_version) = (self.at.clone(), self.server_version);
                let origin = Origin { at, time_seconds, flags, server_version };
                let mut statement = query.statement(kind, &self.server, origin)?;
                statement.is_rolled_back = is_undone;
                Ok(Some(match kind {
                    StatementKind::Write => Part::StatementWrite(statement),
                    _ => Part::Statement(statement),
                }))
            }
            ROWS_QUERY => {
                self.query = Some(body).filter(|text| !text.is_empty());
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}

impl Iterator for Parts {
    type Item = Result<Part>;

    /// Ends after an error.
    fn next(&mut self) -> Option<Self::Item> {
        while self.reader.left_bytes() > 0 {
            match self.read() {
                Ok(None) => {}
                Ok(Some(part)) => return Some(Ok(part)),
                Err(fault) => {
                    self.reader = SpoolReader::default();
                    return Some(Err(fault.at(&self.at)));
                }
            }
        }
        None
    }
}

impl fmt::Debug for Parts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Parts({} bytes)", self.reader.left_bytes())
    }
}

fn file_fault(error: io::Error) -> Fault {
    Error::TemporaryFile(error).into()
}
