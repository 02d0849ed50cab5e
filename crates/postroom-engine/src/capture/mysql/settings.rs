//! A capture's settings, with what it wants of a binlog.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Mutex, Weak};

use postroom_debezium::Binlog;

use super::lock::RouteLock;
use super::take_over::Predecessor;
use crate::capture::CaptureSpec;
use crate::capture::ledger::nonce;
use crate::contract::DestinationTraits;
use crate::log::mysql::{Bookmark, Scope, Server};
use crate::log::postgres::names;
use crate::spec::{RouteSpec, Settings};
use crate::sql::Database;
use crate::{Error, Result};

const BUILT_IN_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

/// One run's settings and memory, shared with its reader's thread.
#[derive(Clone)]
pub(in crate::capture) struct Capture(Arc<BinlogSpec>);

pub(in crate::capture) struct BinlogSpec {
    spec: CaptureSpec,
    /// Tells the route from the server's others. It names its lock, and its topic of state.
    pub(super) label: String,
    /// Tells this run from the route's others.
    pub(super) run: String,
    pub(super) predecessor: Option<Predecessor>,
    pub(super) memory: Mutex<RunMemory>,
}

/// What lasts from one session to the next.
#[derive(Default)]
pub(super) struct RunMemory {
    /// Whether the snapshots that each start asks for have been seen to.
    pub(super) has_repeated: bool,
    pub(super) lock: Weak<RouteLock>,
    /// The connection that last held the lock for this run, whose end the server may not have seen yet.
    pub(super) last_holder: Option<u32>,
    /// After the last transaction of which anything may have been sent.
    pub(super) sent: Option<Bookmark>,
    /// The position of a route that has no store.
    pub(super) settled: Option<Bookmark>,
    /// Whether it is to take over from a Debezium that was still running.
    pub(super) awaits_debezium: bool,
}

impl Deref for Capture {
    type Target = BinlogSpec;

    fn deref(&self) -> &BinlogSpec {
        &self.0
    }
}

impl Deref for BinlogSpec {
    type Target = CaptureSpec;

    fn deref(&self) -> &CaptureSpec {
        &self.spec
    }
}

impl Capture {
    /// `database` is the one that the URL names.
    pub(in crate::capture) fn new(
        settings: &Settings,
        route: &Arc<RouteSpec>,
        destination: DestinationTraits,
        database: &str,
    ) -> Result<Self> {
        let address = settings.source_address()?;
        let spec =
            CaptureSpec::new(settings, route, destination, address, (None, database.to_owned()))?;
        let label = match spec.is_plain() {
            true => names::of_capture(database, &route.name).1,
            false => {
                let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
                route.name.chars().map(|c| if is_legal(c) { c } else { '_' }).take(200).collect()
            }
        };
        let (predecessor, memory) = (Predecessor::of(settings), Mutex::default());
        Ok(Self(Arc::new(BinlogSpec { spec, label, run: nonce(), predecessor, memory })))
    }

    pub(super) fn binlog(&self) -> Option<&Binlog> {
        self.connector.as_ref()?.binlog.as_ref()
    }

    pub(super) fn sends_schema_changes(&self) -> bool {
        self.binlog().is_some_and(|binlog| binlog.sends_schema_changes)
    }

    /// Whether the records of schema changes tell of this table.
    pub(super) fn describes(&self, database: &str, table: &str) -> Result<bool> {
        match &self.connector {
            Some(connector) if !crate::store::is_own_table(table) => {
                Ok(connector.describes(database, table)?)
            }
            _ => Ok(false),
        }
    }

    /// As [`CaptureSpec::captures`]. No pattern stands for the server's own tables.
    pub(super) fn follows(&self, database: &str, table: &str) -> Result<bool> {
        Ok(self.may_capture_in(database) && self.captures(database, table)?)
    }

    fn may_capture_in(&self, database: &str) -> bool {
        match &self.connector {
            Some(connector) => connector.may_capture_in(database),
            None => !BUILT_IN_DATABASES.contains(&database) && self.tables.reaches(database),
        }
    }

    /// Only the captured tables.
    pub(super) fn narrow_scope(&self) -> Scope {
        self.scope_with(false)
    }

    pub(super) fn scope(&self) -> Scope {
        self.scope_with(self.sends_schema_changes())
    }

    fn scope_with(&self, describes_all: bool) -> Scope {
        let (one, other) = (self.clone(), self.clone());
        let mut scope = Scope::new(
            move |database| {
                one.may_capture_in(database)
                    || describes_all && one.describes(database, "").unwrap_or(true)
            },
            // A pattern that can't tell stops the route when it surveys that table.
            move |database, table| other.follows(database, table).unwrap_or(true),
        );
        scope.describes_all = describes_all;
        scope.wants_only_inserts = self.needs_only_inserts();
        scope.wants_queries = self.binlog().is_some_and(|binlog| binlog.sends_queries);
        scope.marks_json_types = !self.is_plain();
        scope.accepted_gaps.clone_from(&self.route.accepted_gaps);
        scope
    }
}

pub(super) fn server_of(db: &Database) -> Result<Server> {
    Server::of(db).ok_or_else(|| Error::failed("the database has no binlog"))
}

impl fmt::Display for Capture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.spec.fmt(f)
    }
}
