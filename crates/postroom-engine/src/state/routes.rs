//! What each route has recorded about itself.

use postroom::TableName;
use postroom_pgwal::Lsn;

use super::{DROPPED, PARKED, ROUTES};
use crate::config::{Mode, OnSent, Retention, keywords};
use crate::db::{Database, Fields};
use crate::outbox::catalog;
use crate::{Error, Result, Route};

keywords!(
    /// How far a tailing route's first start has got: the rows in the table are still to be sent,
    /// are to be passed over, or need no more thought.
    Phase { Drain = "drain", Skip = "skip", Stream = "stream" }
);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RouteState {
    pub(crate) name: String,
    /// Random, since routes of different databases may share both a name and a broker.
    pub(crate) id: String,
    /// The system id and timeline of the PostgreSQL on which it last ran.
    pub(crate) cluster: Option<String>,
    pub(crate) outbox: String,
    pub(crate) mode: Mode,
    pub(crate) on_sent: OnSent,
    pub(crate) destination: String,
    /// Until something has reached it, a destination may be a typing error, and can be changed.
    pub(crate) delivered: bool,
    /// Recorded before the slot is created, and until it is dropped, so none is ever forgotten.
    pub(crate) slot: Option<SlotState>,
    /// The last that was asked for, by this route or by the one whose place it took. Saving the state
    /// leaves it alone, since another relay of the route may have just been given a new one.
    pub(crate) retention: Option<Retention>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SlotState {
    pub(crate) name: String,
    pub(crate) phase: Phase,
    /// Stands for the table's unbroken membership of the publication, as `TABLE/PUBLICATION.XMIN/ENTRY`:
    /// three catalog rows' oids, and the publication's version. Cut at the dot, it records a break.
    pub(crate) published: String,
    /// The slot has never been told of a position after this one.
    pub(crate) position: Option<Lsn>,
}

impl RouteState {
    /// Whether it marks or deletes the table's rows, which only one route may.
    pub(crate) fn is_owner(&self) -> bool {
        self.on_sent != OnSent::Keep
    }

    fn from_row(row: &Fields) -> Result<Self> {
        let slot = row.optional_text(6).map(|name| {
            Ok::<_, Error>(SlotState {
                name: name.to_owned(),
                phase: row.parse(7)?,
                published: row.text(8).to_owned(),
                position: row.parse_optional(9)?,
            })
        });
        Ok(Self {
            name: row.text(0).to_owned(),
            id: row.text(10).to_owned(),
            cluster: row.optional_text(11).map(str::to_owned),
            outbox: row.text(1).to_owned(),
            mode: row.parse(2)?,
            on_sent: row.parse(3)?,
            destination: row.text(4).to_owned(),
            delivered: row.is_true(5),
            slot: slot.transpose()?,
            retention: row.parse_optional(12)?,
        })
    }
}

/// The route as it last ran.
pub(crate) async fn recorded(
    db: &Database,
    beside: &TableName,
    route: &Route,
) -> Result<Option<RouteState>> {
    if !catalog::exists(db, &beside.sibling(ROUTES)).await? {
        return Ok(None);
    }
    Routes::new(db, beside).named(route.name()).await
}

/// The table of routes beside one outbox.
#[derive(Clone)]
pub(crate) struct Routes {
    db: Database,
    table: String,
    parked_tables: [String; 2],
}

impl Routes {
    pub(crate) fn new(db: &Database, outbox: &TableName) -> Self {
        let quoted = |table| outbox.sibling(table).quoted(db.dialect());
        Self { db: db.clone(), table: quoted(ROUTES), parked_tables: [PARKED, DROPPED].map(quoted) }
    }

    pub(crate) async fn all(&self) -> Result<Vec<RouteState>> {
        let sql = format!(
            "SELECT name, outbox, mode, on_sent, destination, delivered, slot, slot_phase, published, slot_position,
                    id, cluster, retention
             FROM {}",
            self.table
        );
        self.db.query(sql).await?.iter().map(RouteState::from_row).collect()
    }

    pub(crate) async fn named(&self, name: &str) -> Result<Option<RouteState>> {
        Ok(self.all().await?.into_iter().find(|state| state.name == name))
    }

    pub(crate) async fn of_table(&self, outbox: &str) -> Result<Vec<RouteState>> {
        Ok(self.all().await?.into_iter().filter(|state| state.outbox == outbox).collect())
    }

    /// A WAL position after every commit so far. A stream is sure to pass it, since this statement's
    /// own commit comes after it.
    pub(crate) async fn present_position(&self, route: &str) -> Result<Lsn> {
        let write = self.update_sql(route, "delivered = delivered");
        let sql = format!(
            "SET LOCAL synchronous_commit = local; {write} SELECT pg_current_wal_insert_lsn()"
        );
        self.db.query_one(sql).await?.parse(0)
    }

    /// Of two routes that both set out to own a table, the unique `owns` column lets one through.
    pub(crate) fn save_sql(&self, route: &RouteState) -> String {
        let db = &self.db;
        let slot = route.slot.as_ref();
        let columns = [
            ("id", db.literal(&route.id)),
            ("cluster", db.optional_literal(route.cluster.as_deref())),
            ("outbox", db.literal(&route.outbox)),
            ("owns", db.optional_literal(route.is_owner().then_some(&route.outbox))),
            ("mode", format!("'{}'", route.mode)),
            ("on_sent", format!("'{}'", route.on_sent)),
            ("destination", db.literal(&route.destination)),
            ("delivered", route.delivered.to_string()),
            ("slot", db.optional_literal(slot.map(|slot| &*slot.name))),
            ("slot_phase", slot.map_or("NULL".to_owned(), |slot| format!("'{}'", slot.phase))),
            ("published", db.optional_literal(slot.map(|slot| &*slot.published))),
            (
                "slot_position",
                db.optional_literal(
                    slot.and_then(|slot| slot.position).map(|lsn| lsn.to_string()).as_deref(),
                ),
            ),
            ("started_at", db.dialect().now().to_owned()),
        ];
        let list = |item: fn(&(&str, String)) -> String| columns.each_ref().map(item).join(", ");
        let (table, name) = (&self.table, db.literal(&route.name));
        // MySQL's upsert would answer a clash of `owns` by changing the other route's row.
        format!(
            "{} INSERT INTO {table} (name, {}) SELECT {name}, {} FROM (SELECT 1) AS one \
             WHERE NOT EXISTS (SELECT 1 FROM {table} WHERE name = {name}) {};",
            self.update_sql(&route.name, &list(|(name, value)| format!("{name} = {value}"))),
            list(|(name, _)| (*name).to_owned()),
            list(|(_, value)| value.clone()),
            if db.dialect() == postroom::Dialect::Postgres {
                "ON CONFLICT (name) DO NOTHING"
            } else {
                ""
            },
        )
    }

    pub(crate) fn retention_sql(&self, route: &str, retention: Retention) -> String {
        self.update_sql(route, &format!("retention = '{retention}'"))
    }

    pub(crate) fn delete_sql(&self, route: &str) -> String {
        format!("DELETE FROM {} WHERE name = {};", self.table, self.db.literal(route))
    }

    /// Parked rows count as sent in the outbox, so they must follow its ownership.
    pub(crate) fn hand_over_parked_sql(&self, from: &str, to: &str) -> String {
        let (from, to) = (self.db.literal(from), self.db.literal(to));
        let update = |table| format!("UPDATE {table} SET route = {to} WHERE route = {from};");
        self.parked_tables.each_ref().map(update).concat()
    }

    fn update_sql(&self, route: &str, assignments: &str) -> String {
        format!("UPDATE {} SET {assignments} WHERE name = {};", self.table, self.db.literal(route))
    }

    async fn update(&self, route: &str, assignments: &str) -> Result<()> {
        self.db.execute(self.update_sql(route, assignments)).await.map(|_| ())
    }

    pub(crate) async fn note_delivery(&self, route: &str) -> Result<()> {
        self.update(route, "delivered = true").await
    }

    /// The drain is over, and everything before `position` is settled. It mustn't wait for a
    /// synchronous standby, whose absence would then keep the slot from moving.
    pub(crate) async fn note_streaming(&self, route: &str, position: Lsn) -> Result<()> {
        let assignments = format!("slot_phase = '{}', slot_position = '{position}'", Phase::Stream);
        let sql = format!(
            "SET LOCAL synchronous_commit = local; {}",
            self.update_sql(route, &assignments)
        );
        self.db.execute(sql).await.map(|_| ())
    }

    pub(crate) async fn note_unpublished(&self, route: &str) -> Result<()> {
        self.update(route, "published = split_part(published, '.', 1)").await
    }

    pub(crate) async fn note_polling(&self, route: &str) -> Result<()> {
        self.update(route, &format!("mode = '{}'", Mode::Poll)).await
    }

    pub(crate) async fn note_slot_dropped(&self, route: &str) -> Result<()> {
        self.update(route, "slot = NULL, slot_phase = NULL, slot_position = NULL, published = NULL")
            .await
    }
}
