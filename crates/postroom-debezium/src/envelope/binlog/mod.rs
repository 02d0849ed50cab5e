//! Where in a binlog a record comes from.

mod schema_change;
mod statement;

use postroom_model::BinlogPlace;
use postroom_model::mysql::Flavor;

pub(super) use schema_change::SchemaChanges;

use crate::Binlog;
use crate::connect::Datum;
use crate::error::Result;

/// The release whose output this is.
const VERSION: &str = "3.6.1.Final";

/// As records name the connector.
pub(super) fn connector_name(flavor: Flavor) -> &'static str {
    match flavor {
        Flavor::MySql => "mysql",
        Flavor::MariaDb => "mariadb",
    }
}

/// The last [`BinlogPlace`], as records show it.
pub(super) struct BinlogSource {
    options: Binlog,
    place: BinlogPlace,
    /// Made once for each file and transaction, and shared by their records.
    file: Datum,
    gtid: Datum,
    query: Datum,
    /// Of the last change. Debezium leaves it in the statements that follow.
    row: u32,
    sends_rows: bool,
}

impl BinlogSource {
    pub(super) fn new(options: Binlog) -> Self {
        let (place, gtid, query) = Default::default();
        Self { options, place, file: Datum::literal(""), gtid, query, row: 0, sends_rows: true }
    }

    pub(super) fn move_to(&mut self, place: &BinlogPlace) -> Result<()> {
        if place.file != self.place.file {
            (self.file, self.row) = (Datum::text(&*place.file), 0);
        }
        if place.gtid != self.place.gtid {
            self.sends_rows = self.options.sends_rows_of(place.gtid.as_deref())?;
            self.gtid = place.gtid.as_deref().map(Datum::text).unwrap_or_default();
        }
        // A statement is in its client's character set, and may hold binary strings.
        self.query = match place.query.as_ref().filter(|_| self.options.sends_queries) {
            Some(query) if str::from_utf8(query).is_ok() => Datum::Text(query.clone()),
            Some(query) => Datum::text(String::from_utf8_lossy(query)),
            None => Datum::Null,
        };
        self.place.clone_from(place);
        Ok(())
    }

    /// Moves on to the event's next row, and says whether that is to be sent.
    pub(super) fn next_row(&mut self) -> bool {
        self.row = self.place.row;
        self.place.row = self.row.saturating_add(1);
        self.sends_rows
    }

    /// Of the transaction that begins here.
    pub(super) fn transaction_id(&self) -> Datum {
        match &self.gtid {
            Datum::Null => {
                Datum::text(format!("file={},pos={}", self.place.file, self.place.position))
            }
            gtid => gtid.clone(),
        }
    }

    pub(super) fn time_us(&self) -> i64 {
        self.place.time_us
    }

    /// `names` are the connector's, the database's and the table's. The row of an incremental snapshot
    /// has a marker, and stands where the stream does.
    pub(super) fn streamed(&self, names: [Datum; 3], marker: Datum, time_us: i64) -> Datum {
        let thread = self.place.thread.filter(|_| self.options.flavor == Flavor::MySql);
        let origin = [
            Datum::Int(self.place.server_id.into()),
            self.gtid.clone(),
            Datum::Int(self.row.into()),
            thread.map_or(Datum::Null, |thread| Datum::Int(thread.into())),
            if marker.is_null() { self.query.clone() } else { Datum::Null },
        ];
        self.block(names, marker, time_us, origin)
    }

    pub(super) fn of_snapshot(&self, names: [Datum; 3], marker: Datum, time_us: i64) -> Datum {
        let origin = [Datum::Int(0), Datum::Null, Datum::Int(0), Datum::Null, Datum::Null];
        self.block(names, marker, time_us, origin)
    }

    fn block(
        &self,
        [name, database, table]: [Datum; 3],
        marker: Datum,
        time_us: i64,
        [server_id, gtid, row, thread, query]: [Datum; 5],
    ) -> Datum {
        Datum::Struct(vec![
            Datum::literal(VERSION),
            Datum::literal(connector_name(self.options.flavor)),
            name,
            Datum::Int(time_us.div_euclid(1000)),
            marker,
            database,
            Datum::Null,
            Datum::Int(time_us),
            Datum::Int(time_us.saturating_mul(1000)),
            table,
            server_id,
            gtid,
            self.file.clone(),
            Datum::Int(self.place.position.cast_signed()),
            row,
            thread,
            query,
        ])
    }
}
