//! That a later snapshot is unfinished, for a role that can write no [`note`](super::note).
//!
//! It is told by the name of a physical slot, which such a role may create. One that is never read
//! holds back no WAL.

use sha2::{Digest, Sha256};

use super::Capture;
use super::survey::Candidate;
use crate::Result;
use crate::db::Database;

/// Stands for a table's oid if several are owed, since slots are scarce.
const ALL_TABLES: u32 = 0;

/// The oids that the slots name.
#[derive(Clone, Default)]
pub(super) struct Debts(Vec<u32>);

fn prefix(capture: &Capture) -> String {
    format!("postroom_snapshot_owed_{}_", hex::encode(&Sha256::digest(&capture.slot)[..8]))
}

fn own_slots(capture: &Capture) -> String {
    format!("pg_replication_slots WHERE starts_with(slot_name, '{}')", prefix(capture))
}

impl Debts {
    pub(super) async fn find(db: &Database, capture: &Capture) -> Result<Self> {
        let slots = db.query(format!("SELECT slot_name FROM {}", own_slots(capture))).await?;
        let oids = slots.iter().filter_map(|slot| slot.text(0).rsplit('_').next()?.parse().ok());
        Ok(Self(oids.collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn include(&self, table: &Candidate) -> bool {
        self.0.contains(&table.oid) || self.0.contains(&ALL_TABLES)
    }

    pub(super) async fn add(
        &self,
        db: &Database,
        capture: &Capture,
        owed: &[Candidate],
    ) -> Result<()> {
        let oid = match owed.iter().filter(|table| !self.include(table)).collect::<Vec<_>>()[..] {
            [] => return Ok(()),
            [table] => table.oid,
            _ => ALL_TABLES,
        };
        let sql = format!("SELECT pg_create_physical_replication_slot('{}{oid}')", prefix(capture));
        let created = db.execute(sql).await;
        created.map(drop).map_err(|error| error.context("cannot note that a snapshot is owed"))
    }

    pub(super) fn clear_sql(capture: &Capture) -> String {
        format!("SELECT pg_drop_replication_slot(slot_name) FROM {};", own_slots(capture))
    }
}
