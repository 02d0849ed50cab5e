//! Where an event is: waiting in the outbox, sent, or parked.

use postroom::{Dialect, TableName};
use serde::Serialize;

use super::backlog::age_sql;
use super::{TIME_LIMIT, survey};
use crate::config::OnSent;
use crate::db::{Database, Fields};
use crate::outbox::Outbox;
use crate::outbox::catalog::{self, Column, Kind, Table};
use crate::sink::inbox::ID_COLUMNS;
use crate::state;
use crate::state::{DROPPED, PARKED};
use crate::{Result, Route, event_id};

const MAX_SIGHTINGS: usize = 50;
const MAX_PAYLOAD_CHARS: usize = 4000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// Committed, and not sent yet.
    Waiting,
    Sent,
    /// Rejected, for its `reason`.
    Parked,
    /// Parked behind another event of its key, or about to be retried.
    Held,
    /// Parked, and then given up.
    Dropped,
    /// In the table, on which this route leaves no mark.
    Written,
    /// In the inbox.
    Received,
}

#[derive(Debug, Clone, Serialize)]
pub struct Sighting {
    pub id: String,
    pub key: Option<String>,
    pub event_type: Option<String>,
    pub fate: Fate,
    pub reason: Option<String>,
    /// Since it was written or, if it has no row in the outbox, since it was parked.
    pub age_seconds: Option<f64>,
    /// Its beginning, with bytes that aren't UTF-8 replaced.
    pub payload: Option<String>,
    pub is_payload_cut: bool,
}

/// A table that holds events.
struct Shelf<'a> {
    table: &'a Table,
    id: &'a Column,
    key: Option<&'a Column>,
    event_type: Option<&'a Column>,
    payloads: [Option<&'a Column>; 2],
    reason: Option<&'a Column>,
    time: Option<&'a Column>,
    order: Option<&'a Column>,
    /// The condition for a row being this route's.
    is_own: String,
    /// A condition, and the fates of the rows that meet it and that don't.
    fates: (String, Fate, Fate),
}

/// Newest first.
pub(super) async fn find(db: &Database, route: &Route, text: &str) -> Result<Vec<Sighting>> {
    let (home, mut found) = if !route.reads_outbox() {
        let inbox = survey::inbox(db, route).await?;
        let found = in_inbox(db, route, &inbox, text).await?;
        (inbox.name, found)
    } else {
        let outbox = Outbox::find(db, route).await?;
        let found = in_outbox(db, route, &outbox, text).await?;
        (outbox.table.name, found)
    };
    mark_dropped(db, route, &home, &mut found).await?;
    let mut rowless = Vec::new();
    for parked in in_parking_lot(db, route, &home, text).await? {
        match found.iter_mut().find(|row| row.id == parked.id) {
            Some(row) => (row.fate, row.reason) = (parked.fate, parked.reason),
            None => rowless.push(parked),
        }
    }
    // What still waits is newer than what is parked, and what got through is older.
    let place = found.iter().take_while(|row| row.fate == Fate::Waiting).count();
    found.splice(place..place, rowless);
    Ok(found)
}

async fn in_outbox(
    db: &Database,
    route: &Route,
    outbox: &Outbox,
    text: &str,
) -> Result<Vec<Sighting>> {
    let layout = &outbox.layout;
    let state = state::recorded(db, &outbox.table.name, route).await?;
    let fates = match survey::on_sent(route, state.as_ref(), outbox) {
        OnSent::Keep => ("1 = 1".to_owned(), Fate::Written, Fate::Written),
        _ => (outbox.unsent_sql(), Fate::Waiting, Fate::Sent),
    };
    let shelf = Shelf {
        table: &outbox.table,
        id: &layout.id,
        key: layout.key.as_ref(),
        event_type: layout.event_type.as_ref(),
        payloads: [layout.payload_bytes.as_ref(), Some(&layout.payload)],
        reason: None,
        time: layout.created_at.as_ref(),
        order: layout.seq.as_ref().or(layout.created_at.as_ref()),
        is_own: "1 = 1".to_owned(),
        fates,
    };
    shelf.find(db, text).await
}

async fn in_inbox(
    db: &Database,
    route: &Route,
    table: &Table,
    text: &str,
) -> Result<Vec<Sighting>> {
    let id = ID_COLUMNS.into_iter().find_map(|name| table.column(name));
    let Some(id) = id else { return Ok(Vec::new()) };
    let consumer = db.literal(route.consumer_name());
    let shelf = Shelf {
        table,
        id,
        key: table.column("key"),
        event_type: table.column("event_type"),
        payloads: [table.column("payload_bytes"), table.column("payload")],
        reason: None,
        time: table.column("received_at"),
        order: table.column("seq"),
        is_own: table
            .column("consumer")
            .map_or("1 = 1".to_owned(), |_| format!("consumer = {consumer}")),
        fates: ("1 = 1".to_owned(), Fate::Received, Fate::Received),
    };
    shelf.find(db, text).await
}

async fn in_parking_lot(
    db: &Database,
    route: &Route,
    home: &TableName,
    text: &str,
) -> Result<Vec<Sighting>> {
    let table = catalog::describe(db, &home.sibling(PARKED)).await?;
    let Some((table, id)) =
        table.as_ref().and_then(|table| Some((table, table.column("event_id")?)))
    else {
        return Ok(Vec::new());
    };
    let shelf = Shelf {
        table,
        id,
        key: table.column("record_key"),
        event_type: None,
        payloads: [table.column("record_value"), None],
        reason: table.column("reason"),
        time: table.column("parked_at"),
        order: table.column("n"),
        is_own: format!("route = {}", db.literal(&route.state_key())),
        fates: ("reason IS NOT NULL".to_owned(), Fate::Parked, Fate::Held),
    };
    shelf.find(db, text).await
}

/// The row of a dropped event looks sent.
async fn mark_dropped(
    db: &Database,
    route: &Route,
    home: &TableName,
    found: &mut [Sighting],
) -> Result<()> {
    let table = home.sibling(DROPPED);
    if found.is_empty() || !catalog::exists(db, &table).await? {
        return Ok(());
    }
    let ids: Vec<_> = found.iter().map(|row| db.literal(&row.id)).collect();
    let sql = format!(
        "SELECT event_id FROM {} WHERE route = {} AND event_id IN ({})",
        table.quoted(db.dialect()),
        db.literal(&route.state_key()),
        ids.join(", ")
    );
    for dropped in db.query(sql).await? {
        let rows = found.iter_mut().filter(|row| row.id == dropped.text(0));
        rows.for_each(|row| row.fate = Fate::Dropped);
    }
    Ok(())
}

impl Shelf<'_> {
    /// An id has an index, and a key may take a scan of the table. A number may well be both.
    async fn find(&self, db: &Database, text: &str) -> Result<Vec<Sighting>> {
        let mut found = self.select(db, equals_sql(db, self.id, text)).await?;
        if found.is_empty() || self.id.kind == Kind::Integer {
            let by_key =
                self.select(db, self.key.and_then(|key| equals_sql(db, key, text))).await?;
            found.retain(|row| by_key.iter().all(|other| other.id != row.id));
            found.extend(by_key);
        }
        Ok(found)
    }

    async fn select(&self, db: &Database, condition: Option<String>) -> Result<Vec<Sighting>> {
        let Some(condition) = condition else { return Ok(Vec::new()) };
        let dialect = db.dialect();
        let shown = [
            Some(self.id),
            self.key,
            self.event_type,
            self.reason,
            self.payloads[0],
            self.payloads[1],
        ];
        let beginning = |column: &Column| {
            format!("substr({}, 1, {})", as_text_sql(dialect, column), MAX_PAYLOAD_CHARS + 1)
        };
        let values = shown.map(|column| column.map_or("NULL".to_owned(), beginning));
        let age = self.time.and_then(|time| age_sql(dialect, time));
        let order =
            self.order.map(|order| format!("ORDER BY {} DESC", dialect.identifier(&order.name)));
        // The server would go on scanning for a client that has given up.
        let bound = format!("SET LOCAL statement_timeout = {};", TIME_LIMIT.as_millis() * 2 / 3);
        let sql = db.reading_bytes(&format!(
            "{} SELECT {}, {}, {} FROM {} WHERE {} AND {condition} {} LIMIT {MAX_SIGHTINGS}",
            if dialect == Dialect::Postgres { &bound } else { "" },
            values.join(", "),
            age.as_deref().unwrap_or("NULL"),
            self.fates.0,
            self.table.name.quoted(dialect),
            self.is_own,
            order.unwrap_or_default(),
        ));
        let read = |row: &Fields| {
            let bytes = |index: usize| match shown[index].map(|column| column.kind) {
                Some(Kind::Bytes) => row.binary(index, dialect),
                _ => Ok(row.0.get(index).and_then(|value| value.bytes()).cloned()),
            };
            let text =
                |index| bytes(index).map(|b| b.map(|b| String::from_utf8_lossy(&b).into_owned()));
            let payload = text(4)?.or(text(5)?);
            Ok(Sighting {
                id: event_id::as_text(&bytes(0)?.unwrap_or_default()),
                key: text(1)?,
                event_type: text(2)?,
                reason: text(3)?,
                is_payload_cut: payload
                    .as_ref()
                    .is_some_and(|p| p.chars().count() > MAX_PAYLOAD_CHARS),
                payload: payload.map(|payload| payload.chars().take(MAX_PAYLOAD_CHARS).collect()),
                age_seconds: row.parse_optional(6)?,
                fate: if row.is_true(7) { self.fates.1 } else { self.fates.2 },
            })
        };
        let rows = db.query(sql).await.map_err(|error| error.context("cannot search"))?;
        rows.iter().map(read).collect()
    }
}

fn as_text_sql(dialect: Dialect, column: &Column) -> String {
    let name = dialect.identifier(&column.name);
    match (dialect, column.kind) {
        (_, Kind::Text | Kind::Bytes) | (Dialect::Sqlite, _) => name,
        (Dialect::MySql, _) => format!("CAST({name} AS CHAR)"),
        _ => format!("{name}::text"),
    }
}

/// A comparison that an index can serve. `None` if the column can't hold such a value.
fn equals_sql(db: &Database, column: &Column, text: &str) -> Option<String> {
    let name = db.dialect().identifier(&column.name);
    let uuid = uuid::Uuid::try_parse(text).ok();
    let mut values = vec![db.literal(text)];
    match (db.dialect(), column.kind) {
        (_, Kind::Integer) => values = vec![text.parse::<i64>().ok()?.to_string()],
        (Dialect::Postgres | Dialect::MySql, Kind::Uuid) => {
            values = vec![db.literal(&uuid?.to_string())]
        }
        // Any column of SQLite's may hold any kind of value.
        (Dialect::Sqlite, _) | (_, Kind::Bytes) => {
            values.retain(|_| db.dialect() == Dialect::Sqlite);
            values.push(db.bytes_literal(Some(text.as_bytes())));
            values.extend(uuid.map(|uuid| db.bytes_literal(Some(uuid.as_bytes()))));
        }
        _ => return Some(format!("{} = {}", as_text_sql(db.dialect(), column), values[0])),
    }
    Some(format!("{name} IN ({})", values.join(", ")))
}
