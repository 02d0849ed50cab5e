//! Who is running a route: one lease for each of its lanes, on the database's clock.
//!
//! Every change is one statement, so it works through a pooler, and a frozen process holds no lock.
//! A session's advisory lock would do neither. The number of rows is the route's number of lanes.

use postroom::{Dialect, TableName};

use super::{LEASES, RELAYS};
use crate::db::{Database, Fields, unless_present};
use crate::{Error, Result};

/// A relay that is silent for this long is replaced.
const LEASE_MS: u32 = 6000;
const MAX_PROBLEM_CHARS: usize = 2000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lane {
    pub(crate) number: u32,
    /// `None` if it was released, or its lease has run out.
    pub(crate) holder: Option<String>,
    /// Goes up each time the lane is taken.
    pub(crate) epoch: i64,
}

pub(crate) struct Leases {
    db: Database,
    table: String,
    relays_table: String,
    route: String,
}

impl Leases {
    pub(crate) fn new(db: &Database, outbox: &TableName, route: &str) -> Self {
        let [table, relays_table] =
            [LEASES, RELAYS].map(|name| outbox.sibling(name).quoted(db.dialect()));
        Self { db: db.clone(), table, relays_table, route: db.literal(route) }
    }

    fn now_ms(&self) -> &'static str {
        match self.db.dialect() {
            Dialect::Postgres => "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
            Dialect::MySql => {
                "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)"
            }
            _ => "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
        }
    }

    /// A lease needn't wait for a disk or a standby: a crash that loses it ends its session too.
    async fn write(&self, sql: String) -> Result<u64> {
        let is_postgres = self.db.dialect() == Dialect::Postgres;
        let settings = if is_postgres { "SET LOCAL synchronous_commit = off;" } else { "" };
        self.db.execute(format!("{settings}{sql}")).await
    }

    pub(crate) async fn lanes(&self) -> Result<Vec<Lane>> {
        let sql = format!(
            "SELECT lane, CASE WHEN expires_ms > {} THEN holder END, epoch FROM {} WHERE route = {} ORDER BY lane",
            self.now_ms(),
            self.table,
            self.route
        );
        let lane = |row: &Fields| {
            Ok(Lane {
                number: row.parse(0)?,
                holder: row.optional_text(1).map(str::to_owned),
                epoch: row.parse(2)?,
            })
        };
        self.db.query(sql).await?.iter().map(lane).collect()
    }

    /// What the lanes' relays last said was holding them up, and whether each is still running.
    pub(crate) async fn problems(&self) -> Result<Vec<(String, bool)>> {
        let (Self { table, route, .. }, now) = (self, self.now_ms());
        let sql = format!(
            "SELECT problem, expires_ms > {now} FROM {table} WHERE route = {route} AND problem IS NOT NULL ORDER BY lane"
        );
        let rows = self.db.query(sql).await?;
        Ok(rows.iter().map(|row| (row.text(0).to_owned(), row.is_true(1))).collect())
    }

    pub(crate) async fn set_lane_count(&self, count: u32) -> Result<()> {
        let Self { table, route, .. } = self;
        let rows: Vec<_> = (0..count).map(|lane| format!("({route}, {lane}, 0, 0)")).collect();
        let script = format!(
            "DELETE FROM {table} WHERE route = {route} AND lane >= {count};
             INSERT INTO {table} (route, lane, epoch, expires_ms) VALUES {} {};",
            rows.join(", "),
            unless_present(self.db.dialect(), "route, lane")
        );
        self.db.execute_atomically(script).await
    }

    /// Takes up to `count` of the lanes that nobody holds.
    pub(crate) async fn take(&self, relay: &str, count: usize) -> Result<()> {
        let (Self { table, route, .. }, now) = (self, self.now_ms());
        let free = format!("route = {route} AND expires_ms <= {now} ORDER BY lane LIMIT {count}");
        let chosen = match self.db.dialect() {
            Dialect::Postgres => format!(
                "route = {route} AND lane = ANY (ARRAY(SELECT lane FROM {table} WHERE {free} FOR UPDATE SKIP LOCKED))"
            ),
            Dialect::MySql => free,
            _ => format!("route = {route} AND lane IN (SELECT lane FROM {table} WHERE {free})"),
        };
        let holder = self.db.literal(relay);
        let sql = format!(
            "UPDATE {table} SET holder = {holder}, problem = NULL, epoch = epoch + 1, expires_ms = {now} + {LEASE_MS} WHERE {chosen}"
        );
        self.write(sql).await.map(|_| ())
    }

    fn held_sql(&self, relay: &str, lanes: &[Lane]) -> String {
        let each: Vec<_> =
            lanes.iter().map(|l| format!("lane = {} AND epoch = {}", l.number, l.epoch)).collect();
        format!(
            "route = {} AND holder = {} AND ({})",
            self.route,
            self.db.literal(relay),
            each.join(" OR ")
        )
    }

    /// Returns whether nobody has taken any of the lanes since. `problem` is for `status` to read.
    pub(crate) async fn renew(
        &self,
        relay: &str,
        lanes: &[Lane],
        problem: Option<&Error>,
    ) -> Result<bool> {
        let (now, held) = (self.now_ms(), self.held_sql(relay, lanes));
        let problem = problem.map(|error| format!("{:.MAX_PROBLEM_CHARS$}", error.to_string()));
        let sql = format!(
            "UPDATE {} SET expires_ms = {now} + {LEASE_MS}, problem = {} WHERE {held}",
            self.table,
            self.db.optional_literal(problem.as_deref())
        );
        Ok(self.write(sql).await? == lanes.len() as u64)
    }

    /// A condition that is true in any snapshot in which nobody has taken any of the lanes since.
    pub(crate) fn fence_sql(&self, relay: &str, lanes: &[Lane]) -> String {
        format!(
            "(SELECT count(*) FROM {} WHERE {}) = {}",
            self.table,
            self.held_sql(relay, lanes),
            lanes.len()
        )
    }

    pub(crate) async fn release(&self, relay: &str) -> Result<()> {
        let (Self { table, route, .. }, relay) = (self, self.db.literal(relay));
        let sql = format!(
            "UPDATE {table} SET holder = NULL, expires_ms = 0 WHERE route = {route} AND holder = {relay}"
        );
        self.write(sql).await.map(|_| ())
    }

    /// Says that this relay wants a share of the lanes. Returns all that do, in one order for all.
    pub(crate) async fn attend(&self, relay: &str) -> Result<Vec<String>> {
        let (Self { relays_table: table, route, .. }, now) = (self, self.now_ms());
        let (relay, expiry) = (self.db.literal(relay), format!("{now} + {LEASE_MS}"));
        let renewal = format!(
            "UPDATE {table} SET expires_ms = {expiry} WHERE route = {route} AND relay = {relay}"
        );
        if self.write(renewal).await? == 0 {
            self.write(format!(
                "DELETE FROM {table} WHERE route = {route} AND expires_ms <= {now}"
            ))
            .await?;
            self.write(format!(
                "INSERT INTO {table} (route, relay, expires_ms) VALUES ({route}, {relay}, {expiry})"
            ))
            .await?;
        }
        let sql = format!("SELECT relay FROM {table} WHERE route = {route} AND expires_ms > {now}");
        let mut relays: Vec<_> =
            self.db.query(sql).await?.iter().map(|row| row.text(0).to_owned()).collect();
        relays.sort();
        Ok(relays)
    }

    pub(crate) async fn leave(&self, relay: &str) -> Result<()> {
        let (Self { relays_table: table, route, .. }, relay) = (self, self.db.literal(relay));
        self.write(format!("DELETE FROM {table} WHERE route = {route} AND relay = {relay}"))
            .await
            .map(|_| ())
    }
}
