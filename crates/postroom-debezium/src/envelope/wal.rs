//! Where in PostgreSQL's log a record comes from.

use postroom_model::Snapshot;

use crate::connect::Datum;

/// The release whose output this is. Consumers may parse it, so it isn't postroom's own.
const VERSION: &str = "3.6.3.Final";

/// Where the block has `lsn`.
const LSN_FIELD: usize = 12;

pub(super) struct WalSource {
    database: Datum,
    pub(super) last_commit_lsn: Option<u64>,
    /// Of the open transaction: a name and a position.
    pub(super) origin: [Datum; 2],
}

impl WalSource {
    pub(super) fn new(database: &str) -> Self {
        Self { database: Datum::text(database), last_commit_lsn: None, origin: Default::default() }
    }

    /// `names` are the connector's, the schema's and the table's.
    pub(super) fn streamed(
        &self,
        names: [Datum; 3],
        time_us: i64,
        xid: Option<u32>,
        lsn: u64,
    ) -> Datum {
        let xid = xid.map_or(Datum::Null, |xid| Datum::Int(xid.into()));
        self.block(names, Datum::Null, time_us, xid, lsn)
    }

    pub(super) fn of_snapshot(
        &self,
        names: [Datum; 3],
        marker: Datum,
        snapshot: &Snapshot,
        is_incremental: bool,
    ) -> Datum {
        let xid = if is_incremental { Datum::Null } else { Datum::Int(snapshot.xid.cast_signed()) };
        let mut block = self.block(names, marker, snapshot.time_us, xid, snapshot.lsn);
        if is_incremental {
            // Such a row has no place in the log, but for what `sequence` says.
            block.take_field(LSN_FIELD);
        }
        block
    }

    fn block(
        &self,
        [name, schema, table]: [Datum; 3],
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
        let [origin, origin_lsn] = self.origin.clone();
        Datum::Struct(vec![
            Datum::literal(VERSION),
            Datum::literal("postgresql"),
            name,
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
