//! Where in the log a record comes from: its `source` block, and transaction metadata.

use std::sync::Arc;

use indexmap::IndexMap;
use postroom_model::{Snapshot, SnapshotPlace};

use super::layout::Layout;
use super::{Settings, schemas};
use crate::connect::{Datum, Draft, Typed};
use crate::java::sort_as_hash_map;

/// The release whose output this is. Consumers may parse it, so it isn't postroom's own.
const VERSION: &str = "3.6.3.Final";

/// Where the block has `lsn`.
const LSN_FIELD: usize = 12;

pub(super) fn now_ns() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}

pub(super) struct Source {
    name: Datum,
    database: Datum,
    has_metadata: bool,
    last_commit_lsn: Option<u64>,
    open: Option<Transaction>,
}

struct Transaction {
    xid: u32,
    time_us: i64,
    origin: [Datum; 2],
    total: i64,
    counts: IndexMap<String, i64>,
}

impl Source {
    pub(super) fn new(settings: &Settings, database: &str) -> Self {
        Self {
            name: Datum::text(&settings.prefix),
            database: Datum::text(database),
            has_metadata: settings.has_transactions,
            last_commit_lsn: None,
            open: None,
        }
    }

    /// A transaction that is still open was cut off by a reconnection, and will come again.
    pub(super) fn begin(&mut self, xid: u32, time_us: i64) {
        let origin = [Datum::Null, Datum::Null];
        self.open = Some(Transaction { xid, time_us, origin, total: 0, counts: IndexMap::new() });
    }

    pub(super) fn set_origin(&mut self, name: &str, lsn: u64) {
        if let Some(open) = &mut self.open {
            open.origin = [Datum::text(name), Datum::Int(lsn.cast_signed())];
        }
    }

    pub(super) fn commit(&mut self, end_lsn: u64) {
        self.open = None;
        self.last_commit_lsn = Some(end_lsn);
    }

    /// The BEGIN or END record of the open transaction, if those are wanted.
    pub(super) fn boundary(
        &self,
        topic: &Arc<str>,
        status: &'static str,
        lsn: u64,
    ) -> Option<Draft> {
        let open = self.open.as_ref().filter(|_| self.has_metadata)?;
        let id = Datum::text(format!("{}:{lsn}", open.xid));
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
        let time = Datum::Int(open.time_us.div_euclid(1000));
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
        let id = Datum::text(format!("{}:{lsn}", open.xid));
        Datum::Struct(vec![id, Datum::Int(open.total), Datum::Int(open.counts[index])])
    }

    pub(super) fn of_read(
        &self,
        layout: &Layout,
        snapshot: &Snapshot,
        place: SnapshotPlace,
    ) -> Datum {
        if place.is_incremental {
            let (names, marker) = (layout.names.clone(), Datum::literal("incremental"));
            let mut block = self.block(names, marker, snapshot.time_us, Datum::Null, snapshot.lsn);
            // Such a row has no place in the log, but for what `sequence` says.
            block.take_field(LSN_FIELD);
            return block;
        }
        let marker = match place {
            SnapshotPlace { last: true, .. } => "last",
            SnapshotPlace { first: true, .. } => "first",
            SnapshotPlace { last_in_table: true, .. } => "last_in_data_collection",
            SnapshotPlace { first_in_table: true, .. } => "first_in_data_collection",
            _ => "true",
        };
        let xid = Datum::Int(snapshot.xid.cast_signed());
        self.block(
            layout.names.clone(),
            Datum::literal(marker),
            snapshot.time_us,
            xid,
            snapshot.lsn,
        )
    }

    pub(super) fn of_change(&self, layout: &Layout, lsn: u64) -> Datum {
        self.streamed(layout.names.clone(), lsn)
    }

    pub(super) fn of_message(&self, lsn: u64) -> Datum {
        self.streamed([Datum::literal(""), Datum::literal("")], lsn)
    }

    /// The marker is null, which most converters write as its default, "false".
    fn streamed(&self, names: [Datum; 2], lsn: u64) -> Datum {
        match &self.open {
            Some(open) => {
                self.block(names, Datum::Null, open.time_us, Datum::Int(open.xid.into()), lsn)
            }
            None => self.block(names, Datum::Null, now_ns() / 1000, Datum::Null, lsn),
        }
    }

    fn block(
        &self,
        [schema, table]: [Datum; 2],
        marker: Datum,
        time_us: i64,
        xid: Datum,
        lsn: u64,
    ) -> Datum {
        let (mut last, mut this) = (itoa::Buffer::new(), itoa::Buffer::new());
        let sequence = match self.last_commit_lsn {
            Some(last_lsn) => {
                ["[\"", last.format(last_lsn), "\",\"", this.format(lsn), "\"]"].concat()
            }
            None => ["[null,\"", this.format(lsn), "\"]"].concat(),
        };
        let [origin, origin_lsn] =
            self.open.as_ref().map(|open| open.origin.clone()).unwrap_or_default();
        Datum::Struct(vec![
            Datum::literal(VERSION),
            Datum::literal("postgresql"),
            self.name.clone(),
            Datum::Int(time_us.div_euclid(1000)),
            marker,
            self.database.clone(),
            Datum::text(sequence),
            Datum::Int(time_us),
            Datum::Int(time_us.saturating_mul(1000)),
            schema,
            table,
            xid,
            Datum::Int(lsn.cast_signed()),
            Datum::Null,
            origin,
            origin_lsn,
        ])
    }
}
