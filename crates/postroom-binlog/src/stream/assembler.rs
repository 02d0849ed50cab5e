//! Gathering events into groups, and acting on each group's verdict. There is no network here.

use std::sync::Arc;

use super::held::Held;
use super::progress::Progress;
use super::tables::Tables;
use super::{Event, Prepare, Transaction};
use crate::cursor::{Cursor, lossy};
use crate::error::Fault;
use crate::event::{
    Control, GroupStart, Header, Query, RowsHeader, code, mariadb_gtid_list, server_version,
};
use crate::{
    Error, FilePosition, Gtid, Gtids, Malformed, Point, Position, PositionFault, RowsKind, Server,
    Xid,
};

/// What all prepared transactions together may keep in memory.
const PREPARED_MEMORY_BYTES: usize = 4 << 20;
/// Rows of this table id are none, and only end a statement.
const NO_TABLE: u64 = 0x00ff_ffff;

pub(super) struct Assembler {
    pub(super) progress: Progress,
    pub(super) tables: Tables,
    pub(super) server: Arc<Server>,
    /// Of the server that wrote the current file.
    server_version: u32,
    with_queries: bool,
    group: Option<Group>,
    has_seen_group: bool,
    /// The oldest first.
    prepared: Vec<Prepared>,
}

struct Group {
    start: GroupStart,
    begin: FilePosition,
    server_id: u32,
    thread: Option<u32>,
    /// Of its latest event.
    time_seconds: u32,
    held: Held,
    /// The text of the running statement, until one of its rows is wanted.
    rows_query: Option<Vec<u8>>,
    holds_rows_query: bool,
}

struct Prepared {
    prepare: Prepare,
    before: Point,
    held: Held,
}

/// How a group ends.
pub(super) enum Verdict {
    Commit,
    Rollback,
    Prepare { xid: Xid, before: Point },
    OnPrepared { xid: Xid, commits: bool },
}

impl Assembler {
    pub(super) fn new(
        server: Arc<Server>,
        from: Position,
        has_gtids: bool,
        with_queries: bool,
    ) -> Self {
        Self {
            progress: Progress::new(from, has_gtids),
            tables: Tables::new(),
            server,
            server_version: 0,
            with_queries,
            group: None,
            has_seen_group: false,
            prepared: Vec::new(),
        }
    }

    pub(super) fn position(&self) -> Position {
        self.progress.position(self.prepared.first().map(|oldest| &oldest.before))
    }

    pub(super) fn is_between_groups(&self) -> bool {
        self.group.is_none()
    }

    /// A verdict must be passed to [`Self::conclude`] before the next event.
    pub(super) fn take(&mut self, header: &Header, body: &[u8]) -> Result<Option<Verdict>, Fault> {
        use code::*;
        match header.code {
            GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID => {
                self.open(header, GroupStart::parse(header, body)?)?;
            }
            QUERY | COMPRESSED_QUERY | EXECUTE_LOAD_QUERY => return self.take_query(header, body),
            TABLE_MAP => {
                self.open_group(header)?;
                self.tables.map(body, &self.server)?;
            }
            code if RowsKind::of(code).is_some() => self.take_rows(header, body)?,
            ROWS_QUERY | ANNOTATE_ROWS if self.with_queries => {
                // MySQL's starts with a length of one byte, which means nothing.
                let text = body.get(usize::from(header.code == ROWS_QUERY)..).unwrap_or_default();
                self.open_group(header)?.rows_query = Some(text.to_vec());
            }
            XID => return self.open_group(header).map(|_| Some(Verdict::Commit)),
            XA_PREPARE => {
                self.open_group(header)?;
                let (xid, is_one_phase) = Xid::from_prepare(body)?;
                let prepare = Verdict::Prepare { xid, before: self.progress.cursor().clone() };
                return Ok(Some(if is_one_phase { Verdict::Commit } else { prepare }));
            }
            FORMAT_DESCRIPTION => {
                // No group spans two files. One that a crash cut short was never committed.
                self.group = None;
                self.server_version = server_version(body)?;
            }
            HEARTBEAT if self.group.is_none() => self.progress.settle(),
            PREVIOUS_GTIDS => self.progress.learn_gtids(|| Gtids::decode(Cursor(body)))?,
            GTID_LIST if !header.is_artificial() => {
                self.progress.learn_gtids(|| mariadb_gtid_list(Cursor(body)))?;
            }
            INCIDENT => {
                let mut body = Cursor(body);
                let message =
                    lossy(body.skip(2).and_then(|()| body.prefixed(1)).unwrap_or_default());
                return Err(
                    Error::Incident { at: self.progress.event_start().clone(), message }.into()
                );
            }
            // What only a statement that follows needs.
            INTVAR | RAND | USER_VAR | BEGIN_LOAD_QUERY | APPEND_BLOCK | DELETE_FILE => {}
            ROTATE | STOP | HEARTBEAT | IGNORABLE | ROWS_QUERY | ANNOTATE_ROWS | GTID_LIST
            | BINLOG_CHECKPOINT | START_ENCRYPTION | TRANSACTION_CONTEXT | VIEW_CHANGE => {}
            _ if header.is_ignorable() => {}
            code => {
                return Err(
                    Error::UnknownEvent { at: self.progress.event_start().clone(), code }.into()
                );
            }
        }
        Ok(None)
    }

    fn open(&mut self, header: &Header, start: GroupStart) -> Result<(), Fault> {
        if self.group.is_some() {
            return Err(Malformed("a transaction starts within another").into());
        }
        self.tables.trim();
        self.has_seen_group = true;
        self.group = Some(Group {
            start,
            begin: self.progress.event_start().clone(),
            server_id: header.server_id,
            thread: None,
            time_seconds: header.time_seconds,
            held: Held::default(),
            rows_query: None,
            holds_rows_query: false,
        });
        Ok(())
    }

    /// The group that this event must be part of.
    fn open_group(&mut self, header: &Header) -> Result<&mut Group, Fault> {
        match &mut self.group {
            Some(group) => {
                group.time_seconds = header.time_seconds;
                Ok(group)
            }
            None if self.has_seen_group => {
                Err(Malformed("an event is outside any transaction").into())
            }
            None => {
                let detail = format!("{} lies within a transaction", self.progress.event_start());
                Err(Error::Position { fault: PositionFault::Invalid, detail }.into())
            }
        }
    }

    fn take_query(&mut self, header: &Header, body: &[u8]) -> Result<Option<Verdict>, Fault> {
        let query = Query::parse(header.code, body)?;
        let control = query.control()?;
        // Debezium's offsets point at MySQL's BEGIN or lone statement, which is after the GTID event.
        let is_first = !self.has_seen_group && matches!(control, None | Some(Control::Begin));
        if is_first {
            self.open(header, GroupStart::default())?;
        }
        let (at, server) = (self.progress.event_start().offset, self.server.clone());
        let group = self.open_group(header)?;
        let has_begun = group.start.begins;
        if !has_begun {
            group.thread = Some(query.thread);
            if !matches!(group.start.gtid, Some(Gtid::MariaDb(_))) {
                group.begin.offset = at;
            }
        }
        match control {
            Some(Control::Begin) => group.start.begins = true,
            Some(Control::XaEnd) => {}
            Some(Control::Savepoint(name)) => group.held.add_savepoint(&name)?,
            Some(Control::RollbackTo(name)) => group.held.roll_back_to(&name, &server)?,
            Some(Control::XaCommit(xid)) if !has_begun => {
                return Ok(Some(Verdict::OnPrepared { xid, commits: true }));
            }
            Some(Control::XaRollback(xid)) if !has_begun => {
                return Ok(Some(Verdict::OnPrepared { xid, commits: false }));
            }
            Some(Control::Commit | Control::XaCommit(_)) => return Ok(Some(Verdict::Commit)),
            Some(Control::Rollback | Control::XaRollback(_)) => return Ok(Some(Verdict::Rollback)),
            None if group.start.has_no_effect => {
                return Ok((!has_begun).then_some(Verdict::Rollback));
            }
            None => {
                group.held.add_statement(header, at, !has_begun, body)?;
                return Ok((!has_begun).then_some(Verdict::Commit));
            }
        }
        Ok(None)
    }

    fn take_rows(&mut self, header: &Header, body: &[u8]) -> Result<(), Fault> {
        self.open_group(header)?;
        let Some(group) = &mut self.group else { return Ok(()) };
        let RowsHeader { table_id, ends_statement } = RowsHeader::parse(body)?;
        let table = match self.tables.if_wanted(table_id) {
            Err(_) if table_id == NO_TABLE => None,
            table => table?,
        };
        if let Some(table) = table {
            if let Some(text) = group.rows_query.take() {
                group.held.add_rows_query(&text)?;
                group.holds_rows_query = true;
            }
            group.held.add_rows(header, self.progress.event_start().offset, table, body)?;
        }
        if ends_statement {
            group.rows_query = None;
            if std::mem::take(&mut group.holds_rows_query) {
                group.held.add_rows_query(&[])?;
            }
        }
        Ok(())
    }

    /// Ends the open group. There is nothing to tell of one that is replayed.
    pub(super) fn conclude(&mut self, verdict: Verdict) -> Result<Option<Event>, Fault> {
        let group = self.group.take().ok_or(Malformed("a transaction ends that never began"))?;
        let Group { start, begin, server_id, thread, time_seconds, mut held, .. } = group;
        let (gtid, mut prepare) = (start.gtid, None);
        let is_new = self.progress.end_group(gtid.as_ref())?;
        let has_effect = match verdict {
            Verdict::Commit => true,
            Verdict::Rollback => held.roll_back(),
            Verdict::Prepare { xid, before } => {
                let prepare = Prepare { xid, gtid, begin, thread };
                self.hold(Prepared { prepare, before, held })?;
                return Ok(is_new.then(|| Event::Progress(self.position())));
            }
            Verdict::OnPrepared { xid, commits } => match self.take_prepared(&xid) {
                Some(prepared) => {
                    (held, prepare) = (prepared.held, Some(Box::new(prepared.prepare)));
                    commits || held.roll_back()
                }
                None if commits && is_new => {
                    return Ok(Some(Event::CommitWithoutPrepare {
                        xid,
                        gtid,
                        position: self.position(),
                    }));
                }
                None => false,
            },
        };
        if !is_new || !has_effect {
            return Ok(is_new.then(|| Event::Progress(self.position())));
        }
        let file = prepare.as_ref().map_or(&begin, |prepare| &prepare.begin).clone();
        Ok(Some(Event::Transaction(Transaction {
            gtid,
            begin,
            server_id,
            thread,
            commit_time_us: start.commit_time_us.unwrap_or(i64::from(time_seconds) * 1_000_000),
            original_commit_time_us: start.original_commit_time_us,
            prepare,
            position: self.position(),
            parts: held.into_parts(file, self.server.clone(), self.server_version)?,
        })))
    }

    fn hold(&mut self, mut new: Prepared) -> Result<(), Fault> {
        // The earlier one of that id must have ended with sql_log_bin off.
        self.take_prepared(&new.prepare.xid);
        let all = self.prepared.iter().chain([&new]);
        if all.map(|it| it.held.memory_bytes()).sum::<usize>() > PREPARED_MEMORY_BYTES {
            // The largest, so that few files are open.
            let all = self.prepared.iter_mut().chain([&mut new]);
            all.max_by_key(|it| it.held.memory_bytes())
                .map(|it| it.held.free_memory())
                .transpose()?;
        }
        self.prepared.push(new);
        Ok(())
    }

    fn take_prepared(&mut self, xid: &Xid) -> Option<Prepared> {
        let index = self.prepared.iter().position(|prepared| prepared.prepare.xid == *xid)?;
        Some(self.prepared.remove(index))
    }
}
