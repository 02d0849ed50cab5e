//! Reading tables in a slot's snapshot, and sending their rows. Each has a thread of its own.

use std::sync::Arc;

use postroom_model::{Snapshot, Table};
use postroom_pgwal::{Connection, Lsn};

use super::table::{NO_POLICIES, TableReader, source_sql};
use crate::Result;
use crate::base::threads::lock;
use crate::capture::backend::LedgerHome;
use crate::capture::postgres::reader::Reader;
use crate::capture::snapshot::{Sender, in_snapshot};
use crate::log::postgres::link::ReaderLink;
use crate::log::postgres::query_one;
use crate::log::postgres::read_ahead::{Consumer, Item, Producer};
use crate::sql::postgres::explain_replication;

/// The point of the WAL that a snapshot shows.
pub(in crate::capture) struct Moment {
    pub(in crate::capture) position: Lsn,
    /// As `pg_current_snapshot` gives it.
    pub(in crate::capture) transactions: String,
    stamp: Snapshot,
}

impl Moment {
    pub(in crate::capture) fn of(connection: &mut Connection, position: Lsn) -> Result<Self> {
        let sql = "SELECT pg_current_snapshot() AS transactions, pg_snapshot_xmax(pg_current_snapshot()) AS xid,
                          (extract(epoch FROM clock_timestamp()) * 1000000)::bigint AS time_us";
        let row = query_one(connection, sql)?;
        let stamp =
            Snapshot { lsn: position.0, xid: row.get("xid")?, time_us: row.get("time_us")? };
        Ok(Self { position, transactions: row.get("transactions")?, stamp })
    }
}

/// Whether the tables are read in the order of their keys, so that chunks can go on after a crash.
fn is_resumable(reader: &Reader) -> bool {
    reader.capture.is_plain() && reader.keeper.home.store().is_some()
}

/// Closing the connection at the end gives up the snapshot, and a temporary slot.
pub(in crate::capture) fn read(
    reader: &Reader,
    mut connection: Connection,
    rows: &mut Producer<'_, Arc<Table>>,
) -> Result<()> {
    connection.query(&format!("{NO_POLICIES}; SAVEPOINT postroom")).map_err(explain_replication)?;
    let (capture, has_generated_keys) =
        (&reader.capture, reader.keeper.survey().publishes_generated());
    for (candidate, _) in reader.plan.snapshot.iter().flatten() {
        let table_reader = TableReader { capture, candidate, has_generated_keys };
        let mut read = || {
            let table = Arc::new(table_reader.describe(&mut connection)?);
            rows.heading(table.clone())?;
            // Debezium's has the rows of the tables that inherit from it, too.
            let source =
                if capture.is_plain() { source_sql(candidate) } else { candidate.quoted() };
            let order = match is_resumable(reader) && !candidate.layout.key.is_empty() {
                true => format!(" ORDER BY {}", table_reader.key_sql("")),
                false => String::new(),
            };
            table_reader.read_all(&mut connection, (&table, &source, &order), |row| rows.row(row))
        };
        read().map_err(|error| in_snapshot(error, candidate))?;
        // This lets go of the table's lock, and keeps the snapshot.
        connection.ask("ROLLBACK TO postroom").map_err(explain_replication)?;
    }
    Ok(())
}

/// Sends what [`read`] gives.
pub(in crate::capture) fn send(
    reader: &Reader,
    rows: &mut Consumer<'_, Arc<Table>>,
    link: &ReaderLink,
    moment: &Moment,
) -> Result<()> {
    let Reader { capture, keeper, plan, .. } = reader;
    let (shaper, tables) = (&mut *lock(&capture.shaper), plan.snapshot.as_deref());
    let mut sender =
        Sender::new((capture, keeper), shaper, link, tables.unwrap_or_default(), moment.stamp);
    sender.is_resumable = is_resumable(reader);
    let mut send_all = || {
        while let Some(item) = rows.next()? {
            match item {
                Item::Heading(table) => sender.begin_table(table)?,
                Item::Row(row) => sender.send_row(row)?,
            }
        }
        if link.is_stopping() { Ok(()) } else { sender.end() }
    };
    let outcome = send_all();
    sender.hand_over().and(outcome)
}
