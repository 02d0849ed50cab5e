//! Where in the log a record comes from: its `source` block, and transaction metadata.

use std::sync::Arc;

use indexmap::IndexMap;
use postroom_model::{BinlogPlace, Snapshot, SnapshotPlace};

use super::binlog::BinlogSource;
use super::layout::Layout;
use super::wal::WalSource;
use super::{Settings, schemas};
use crate::connect::{Datum, Draft, Typed};
use crate::error::Result;
use crate::java::sort_as_hash_map;

pub(super) fn now_ns() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}

pub(super) struct Source {
    name: Datum,
    log: Log,
    has_metadata: bool,
    open: Option<Transaction>,
}

enum Log {
    Wal(Box<WalSource>),
    Binlog(Box<BinlogSource>),
}

struct Transaction {
    xid: u32,
    /// A binlog's, which is the same throughout.
    id: Option<Datum>,
    time_us: i64,
    total: i64,
    counts: IndexMap<String, i64>,
}

impl Transaction {
    fn id(&self, lsn: u64) -> Datum {
        self.id.clone().unwrap_or_else(|| Datum::text(format!("{}:{lsn}", self.xid)))
    }
}

impl Source {
    pub(super) fn new(settings: &Settings, database: &str) -> Self {
        let log = match &settings.binlog {
            Some(binlog) => Log::Binlog(BinlogSource::new(binlog.clone()).into()),
            None => Log::Wal(WalSource::new(database).into()),
        };
        let (name, has_metadata) = (Datum::text(&settings.prefix), settings.has_transactions);
        Self { name, log, has_metadata, open: None }
    }

    /// A transaction that is still open was cut off by a reconnection, and will come again.
    pub(super) fn begin(&mut self, xid: u32, time_us: i64) {
        let id = match &mut self.log {
            Log::Wal(wal) => {
                wal.origin = Default::default();
                None
            }
            Log::Binlog(binlog) => self.has_metadata.then(|| binlog.transaction_id()),
        };
        self.open = Some(Transaction { xid, id, time_us, total: 0, counts: IndexMap::new() });
    }

    pub(super) fn set_origin(&mut self, name: &str, lsn: u64) {
        if let (Log::Wal(wal), Some(_)) = (&mut self.log, &self.open) {
            wal.origin = [Datum::text(name), Datum::Int(lsn.cast_signed())];
        }
    }

    pub(super) fn move_to(&mut self, place: &BinlogPlace) -> Result<()> {
        if let Log::Binlog(binlog) = &mut self.log { binlog.move_to(place) } else { Ok(()) }
    }

    /// Moves on to the next change, and says whether that is to be sent.
    pub(super) fn next_change(&mut self) -> bool {
        if let Log::Binlog(binlog) = &mut self.log { binlog.next_row() } else { true }
    }

    pub(super) fn commit(&mut self, end_lsn: u64) {
        self.open = None;
        if let Log::Wal(wal) = &mut self.log {
            (wal.last_commit_lsn, wal.origin) = (Some(end_lsn), Default::default());
        }
    }

    /// The BEGIN or END record of the open transaction, if those are wanted.
    pub(super) fn boundary(
        &self,
        topic: &Arc<str>,
        status: &'static str,
        lsn: u64,
    ) -> Option<Draft> {
        let open = self.open.as_ref().filter(|_| self.has_metadata)?;
        let id = open.id(lsn);
        let (total, counts) = if status == "END" {
            let mut counts: Vec<_> = open.counts.iter().collect();
            sort_as_hash_map(&mut counts);
            let entry = |(name, count): (&String, &i64)| {
                Datum::Struct(vec![Datum::text(name), Datum::Int(*count)])
            };
            (Datum::Int(open.total), Datum::Array(counts.into_iter().map(entry).collect()))
        } else {
            (Datum::Null, Datum::Null)
        };
        let time_us = if let Log::Binlog(it) = &self.log { it.time_us() } else { open.time_us };
        let time = Datum::Int(time_us.div_euclid(1000));
        let value = Datum::Struct(vec![Datum::literal(status), id.clone(), total, counts, time]);
        let [key_schema, value_schema] = &*schemas::TRANSACTION;
        Some(Draft::new(
            topic,
            Typed::new(key_schema, Datum::Struct(vec![id])),
            Typed::new(value_schema, value),
        ))
    }

    /// Counts a record, and gives its `transaction` block.
    pub(super) fn count(&mut self, collection: &str, lsn: u64) -> Datum {
        let Some(open) = self.open.as_mut().filter(|_| self.has_metadata) else {
            return Datum::Null;
        };
        let index = open.counts.get_index_of(collection);
        let index = index.unwrap_or_else(|| open.counts.insert_full(collection.to_owned(), 0).0);
        open.counts[index] += 1;
        open.total += 1;
        Datum::Struct(vec![open.id(lsn), Datum::Int(open.total), Datum::Int(open.counts[index])])
    }

    pub(super) fn of_read(
        &self,
        layout: &Layout,
        snapshot: &Snapshot,
        place: SnapshotPlace,
    ) -> Datum {
        let names = self.names(layout.names.clone());
        match &self.log {
            Log::Wal(wal) => wal.of_snapshot(names, marker(place), snapshot, place.is_incremental),
            Log::Binlog(binlog) if place.is_incremental => {
                binlog.streamed(names, marker(place), snapshot.time_us)
            }
            Log::Binlog(binlog) => binlog.of_snapshot(names, marker(place), snapshot.time_us),
        }
    }

    pub(super) fn of_change(&self, layout: &Layout, lsn: u64) -> Datum {
        self.streamed(layout.names.clone(), lsn)
    }

    pub(super) fn of_truncate(&self, layout: &Layout, lsn: u64) -> Datum {
        match &self.log {
            Log::Wal(_) => self.of_change(layout, lsn),
            Log::Binlog(_) => self.of_statement(layout.names.clone(), None),
        }
    }

    pub(super) fn of_message(&self, lsn: u64) -> Datum {
        self.streamed([Datum::literal(""), Datum::literal("")], lsn)
    }

    /// Of a binlog's statement, whose time Debezium cuts to milliseconds.
    pub(super) fn of_statement(&self, names: [Datum; 2], place: Option<SnapshotPlace>) -> Datum {
        match (&self.log, place) {
            (Log::Wal(_), _) => self.streamed(names, 0),
            (Log::Binlog(binlog), Some(place)) => {
                binlog.of_snapshot(self.names(names), marker(place), now_ns() / 1000)
            }
            (Log::Binlog(binlog), None) => {
                binlog.streamed(self.names(names), Datum::Null, binlog.time_us() / 1000 * 1000)
            }
        }
    }

    fn streamed(&self, names: [Datum; 2], lsn: u64) -> Datum {
        let names = self.names(names);
        match (&self.log, &self.open) {
            (Log::Binlog(binlog), _) => binlog.streamed(names, Datum::Null, binlog.time_us()),
            (Log::Wal(wal), Some(open)) => wal.streamed(names, open.time_us, Some(open.xid), lsn),
            (Log::Wal(wal), None) => wal.streamed(names, now_ns() / 1000, None, lsn),
        }
    }

    fn names(&self, [schema, table]: [Datum; 2]) -> [Datum; 3] {
        [self.name.clone(), schema, table]
    }
}

/// A streamed record's marker is null, which most converters write as its default, "false".
fn marker(place: SnapshotPlace) -> Datum {
    Datum::literal(match place {
        SnapshotPlace { is_incremental: true, .. } => "incremental",
        SnapshotPlace { last: true, .. } => "last",
        SnapshotPlace { first: true, .. } => "first",
        SnapshotPlace { last_in_table: true, .. } => "last_in_data_collection",
        SnapshotPlace { first_in_table: true, .. } => "first_in_data_collection",
        _ => "true",
    })
}
