//! Who is running a route: one lease for each of its lanes, on the database's clock.
//!
//! Every change is one statement, so it works through a pooler, and a frozen process holds no lock.
//! A session's advisory lock would do neither. The number of rows is the route's number of lanes.

use super::StateTables;
use super::schema::{LEASES, RELAYS};
use crate::base::StuckEvent;
use crate::sql::{Database, Fields};
use crate::{Error, Finding, Result, Severity};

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

#[derive(Clone)]
pub(crate) struct Leases {
    tables: StateTables,
    db: Database,
    table: String,
    relays_table: String,
    route: String,
}

/// The lanes that one relay has taken.
#[derive(Clone)]
pub(crate) struct HeldLanes {
    pub(crate) leases: Leases,
    pub(crate) relay: String,
    pub(crate) lanes: Vec<Lane>,
    /// How many the route has.
    pub(crate) lane_count: usize,
}

impl StateTables {
    pub(crate) fn leases(&self, key: &str) -> Leases {
        let [table, relays_table] = [LEASES, RELAYS].map(|name| self.quoted(name));
        let (tables, db) = (self.clone(), self.db.clone());
        Leases { tables, db, table, relays_table, route: self.key_sql(key) }
    }

    /// A relay that is running any route of these tables' schema.
    pub(crate) async fn any_relay(&self) -> Result<Option<String>> {
        if !self.has(LEASES) {
            return Ok(None);
        }
        let (table, now) = (self.quoted(LEASES), self.sql().now_ms());
        let sql = format!("SELECT route, holder FROM {table} WHERE expires_ms > {now}");
        for row in self.db.query(sql).await? {
            if self.unqualified(row.text("route")?).is_some() {
                return row.optional("holder");
            }
        }
        Ok(None)
    }
}

impl HeldLanes {
    fn held_sql(&self) -> String {
        let (db, route) = (&self.leases.db, &self.leases.route);
        let each =
            self.lanes.iter().map(|l| format!("lane = {} AND epoch = {}", l.number, l.epoch));
        let each = each.collect::<Vec<_>>().join(" OR ");
        format!("route = {route} AND holder = {} AND ({each})", db.literal(&self.relay))
    }

    /// Fails if another relay has taken any of the lanes. The rest is for `status` to read.
    pub(crate) async fn renew(&self, problem: Option<&Error>, stuck: &[StuckEvent]) -> Result<()> {
        let Leases { db, table, .. } = &self.leases;
        let literal = |text: Option<&str>| {
            db.lenient_literal(text.map(|text| format!("{text:.MAX_PROBLEM_CHARS$}")).as_deref())
        };
        let sql = format!(
            "UPDATE {table} SET expires_ms = {} + {LEASE_MS}, problem = {}, fix = {}, stuck = {} WHERE {}",
            self.leases.now_ms(),
            literal(problem.map(Error::message)),
            literal(problem.and_then(Error::fix)),
            db.lenient_literal(
                (!stuck.is_empty()).then(|| serde_json::json!(stuck).to_string()).as_deref()
            ),
            self.held_sql()
        );
        require_held(self.leases.write(sql).await? == self.lanes.len() as u64)
    }

    /// A condition that is true in any snapshot in which nobody has taken any of the lanes since.
    pub(crate) fn fence_sql(&self) -> String {
        let (table, count) = (&self.leases.table, self.lanes.len());
        format!("(SELECT count(*) FROM {table} WHERE {}) = {count}", self.held_sql())
    }

    /// The same test, for what was read from another database. It holds for all that was read before.
    pub(crate) async fn check_fence(&self) -> Result<()> {
        require_held(self.leases.db.is_true(format!("SELECT {}", self.fence_sql())).await?)
    }
}

fn require_held(is_held: bool) -> Result<()> {
    let lost = || Error::outage("this relay was silent for too long, and another took its place");
    is_held.then_some(()).ok_or_else(lost)
}

impl Leases {
    fn now_ms(&self) -> &'static str {
        self.tables.sql().now_ms()
    }

    /// A lease needn't wait for a disk or a standby: a crash that loses it ends its session too.
    async fn write(&self, sql: String) -> Result<u64> {
        self.db.execute(format!("{}{sql}", self.db.syntax().relaxed_commit(true))).await
    }

    pub(crate) async fn lanes(&self) -> Result<Vec<Lane>> {
        if !self.tables.has(LEASES) {
            return Ok(Vec::new());
        }
        let (Self { table, route, .. }, now) = (self, self.now_ms());
        let sql = format!(
            "SELECT lane, CASE WHEN expires_ms > {now} THEN holder END AS holder, epoch
             FROM {table} WHERE route = {route} ORDER BY lane"
        );
        let lane = |row: &Fields| {
            let (number, epoch) = (row.get("lane")?, row.get("epoch")?);
            Ok(Lane { number, holder: row.optional("holder")?, epoch })
        };
        self.db.query(sql).await?.iter().map(lane).collect()
    }

    /// What the lanes' relays last said was holding them up, and whether each is still running.
    pub(crate) async fn problems(&self) -> Result<Vec<(Finding, bool)>> {
        if !self.tables.has(LEASES) {
            return Ok(Vec::new());
        }
        let (Self { table, route, .. }, now) = (self, self.now_ms());
        let sql = format!(
            "SELECT problem, {}, expires_ms > {now} AS is_running FROM {table}
             WHERE route = {route} AND problem IS NOT NULL ORDER BY lane",
            self.tables.column_or_null(LEASES, "fix")
        );
        let problem = |row: &Fields| {
            let (message, fix) = (row.get("problem")?, row.optional("fix")?);
            Ok((Finding { severity: Severity::Failure, message, fix }, row.is_true("is_running")?))
        };
        self.db.query(sql).await?.iter().map(problem).collect()
    }

    /// The stuck events that the running relays have in memory.
    pub(crate) async fn stuck(&self) -> Result<Vec<StuckEvent>> {
        if !self.tables.has_part(LEASES, "stuck") {
            return Ok(Vec::new());
        }
        let (Self { table, route, .. }, now) = (self, self.now_ms());
        let sql = format!(
            "SELECT DISTINCT stuck FROM {table} WHERE route = {route} AND stuck IS NOT NULL AND expires_ms > {now}"
        );
        let lists = self.db.values::<String>(sql).await?;
        Ok(lists
            .iter()
            .flat_map(|list| serde_json::from_str::<Vec<_>>(list).unwrap_or_default())
            .collect())
    }

    /// Adds a lane of this number, unless it is there.
    pub(crate) async fn add_lane(&self, lane: u32) -> Result<()> {
        self.write(self.insert_sql(lane..lane + 1)).await.map(drop)
    }

    fn insert_sql(&self, lanes: std::ops::Range<u32>) -> String {
        let Self { table, route, .. } = self;
        let rows: Vec<_> = lanes.map(|lane| format!("({route}, {lane}, 0, 0)")).collect();
        format!(
            "INSERT INTO {table} (route, lane, epoch, expires_ms) VALUES {} {};",
            rows.join(", "),
            self.db.syntax().unless_present("route, lane")
        )
    }

    pub(crate) async fn set_lane_count(&self, count: u32) -> Result<()> {
        let Self { table, route, .. } = self;
        let delete = format!("DELETE FROM {table} WHERE route = {route} AND lane >= {count};");
        self.db.execute_atomically(delete + &self.insert_sql(0..count)).await
    }

    /// Takes up to `count` of the lanes that nobody holds, and returns all that the relay has.
    pub(crate) async fn take(&self, relay: &str, count: usize) -> Result<HeldLanes> {
        let (Self { table, route, .. }, now) = (self, self.now_ms());
        let sql = format!(
            "UPDATE {table} SET holder = {}, problem = NULL, fix = NULL, stuck = NULL, epoch = epoch + 1,
                 expires_ms = {now} + {LEASE_MS} WHERE route = {route} AND {}",
            self.db.literal(relay),
            self.tables.sql().some_lanes(table, route, &format!("expires_ms <= {now}"), count)
        );
        self.write(sql).await?;
        let mut lanes = self.lanes().await?;
        let lane_count = lanes.len();
        lanes.retain(|lane| lane.holder.as_deref() == Some(relay));
        Ok(HeldLanes { leases: self.clone(), relay: relay.to_owned(), lanes, lane_count })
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
        let mut relays: Vec<String> = self.db.values(sql).await?;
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
