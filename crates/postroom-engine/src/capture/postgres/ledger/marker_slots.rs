//! Marks a pending snapshot with an empty slot, when the route has no store and its role can't comment
//! on the publication.
//!
//! The slot is a physical one, which such a role may create. One that is never read holds back no WAL.

use sha2::{Digest, Sha256};

use crate::Result;
use crate::capture::postgres::Capture;
use crate::capture::postgres::survey::Candidate;
use crate::sql::Database;

/// Stands for a table's oid if several are pending, since slots are scarce.
const ALL_TABLES: u32 = 0;

/// The oids that the slots name.
#[derive(Clone, Default)]
pub(in crate::capture) struct MarkerSlots(Vec<u32>);

/// Servers have slots of this name, so it never changes.
fn prefix(capture: &Capture) -> String {
    format!("postroom_snapshot_owed_{}_", hex::encode(&Sha256::digest(&capture.slot)[..8]))
}

fn own_slots(capture: &Capture) -> String {
    format!("pg_replication_slots WHERE starts_with(slot_name, '{}')", prefix(capture))
}

impl MarkerSlots {
    pub(in crate::capture) async fn find(db: &Database, capture: &Capture) -> Result<Self> {
        let names: Vec<String> =
            db.values(format!("SELECT slot_name FROM {}", own_slots(capture))).await?;
        Ok(Self(names.iter().filter_map(|name| name.rsplit('_').next()?.parse().ok()).collect()))
    }

    pub(in crate::capture) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(in crate::capture) fn include(&self, table: &Candidate) -> bool {
        self.0.contains(&table.oid) || self.0.contains(&ALL_TABLES)
    }

    pub(in crate::capture) async fn add(
        &self,
        db: &Database,
        capture: &Capture,
        pending: impl Iterator<Item = &Candidate>,
    ) -> Result<()> {
        let oid = match pending.filter(|table| !self.include(table)).collect::<Vec<_>>()[..] {
            [] => return Ok(()),
            [table] => table.oid,
            _ => ALL_TABLES,
        };
        let sql = format!("SELECT pg_create_physical_replication_slot('{}{oid}')", prefix(capture));
        let created = db.execute(sql).await;
        created.map(drop).map_err(|error| error.context("cannot note that a snapshot is pending"))
    }

    pub(in crate::capture) fn clear_sql(capture: &Capture) -> String {
        format!("SELECT pg_drop_replication_slot(slot_name) FROM {};", own_slots(capture))
    }
}
