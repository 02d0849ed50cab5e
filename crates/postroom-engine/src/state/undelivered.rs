//! The events whose rows look sent, though no sink has taken them.
//!
//! An event is parked before its row is settled. So this, read after some settled rows were listed,
//! has each of them that hasn't been delivered.

use std::collections::HashSet;

use super::{DROPPED, PARKED};
use crate::Result;
use crate::db::Database;
use crate::outbox::{Handle, Listed, Outbox};

#[derive(Default)]
pub(crate) struct Undelivered {
    event_ids: HashSet<String>,
    rows: HashSet<Handle>,
}

impl Undelivered {
    /// By any route.
    pub(crate) async fn parked(db: &Database, outbox: &Outbox) -> Result<Self> {
        let parked = outbox.table.name.sibling(PARKED).quoted(db.dialect());
        Self::read(db, format!("SELECT event_id, outbox_row FROM {parked}")).await
    }

    /// In one statement, since dropping moves an event from the one table to the other.
    pub(crate) async fn parked_or_dropped(
        db: &Database,
        outbox: &Outbox,
        route: &str,
    ) -> Result<Self> {
        let [parked, dropped] =
            [PARKED, DROPPED].map(|name| outbox.table.name.sibling(name).quoted(db.dialect()));
        let route = db.literal(route);
        let sql = format!(
            "SELECT event_id, outbox_row FROM {parked} WHERE route = {route}
             UNION ALL SELECT event_id, NULL FROM {dropped} WHERE route = {route}"
        );
        Self::read(db, sql).await
    }

    async fn read(db: &Database, sql: String) -> Result<Self> {
        let mut all = Self::default();
        for row in db.query(sql).await? {
            all.event_ids.extend(row.optional_text(0).map(str::to_owned));
            all.rows.extend(row.optional_text(1).map(str::to_owned));
        }
        Ok(all)
    }

    pub(crate) fn has(&self, row: &Listed) -> bool {
        self.rows.contains(&row.handle)
            || row.event_id.as_ref().is_some_and(|id| self.event_ids.contains(id))
    }
}
