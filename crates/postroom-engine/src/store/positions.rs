//! How far a route has read each partition of its source's streams, and of which streams.

use std::collections::BTreeMap;

use super::StateTables;
use super::schema::POSITIONS;
use crate::Result;
use crate::sql::Fields;

/// A stream's name, and a partition's number.
pub(crate) type Place = (String, i32);
pub(crate) type Positions = BTreeMap<Place, Position>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Position {
    /// The offset after the last record that was settled.
    pub(crate) next_offset: i64,
    /// What tells the stream from a later one of its name, where the broker has that.
    pub(crate) stream_id: Option<String>,
    /// The same, of the first stream that the route knew by this name.
    pub(crate) first_stream_id: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum PositionChange {
    /// Where there is a position already, this only fills in its stream's id.
    Add(Place, Position),
    Set(Place, Position),
    /// Moves it on, and never back. It leaves the position in a later stream of that name alone.
    Advance(Place, Position),
    /// Removes all of a stream's.
    Forget(String),
}

impl StateTables {
    pub(crate) async fn positions(&self, key: &str) -> Result<Positions> {
        if !self.has(POSITIONS) {
            return Ok(Positions::new());
        }
        let [id, first_id] =
            ["stream_id", "first_stream_id"].map(|column| self.column_or_null(POSITIONS, column));
        let sql = format!(
            "SELECT stream, partition_number, next_offset, {id}, {first_id} FROM {} WHERE route = {}",
            self.quoted(POSITIONS),
            self.key_sql(key)
        );
        let read = |row: &Fields| {
            let position = Position {
                next_offset: row.get("next_offset")?,
                stream_id: row.optional("stream_id")?,
                first_stream_id: row.optional("first_stream_id")?,
            };
            Ok(((row.get("stream")?, row.get("partition_number")?), position))
        };
        self.db.query(sql).await?.iter().map(read).collect()
    }

    pub(crate) async fn change_positions(
        &self,
        key: &str,
        changes: &[PositionChange],
    ) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        self.db.execute_atomically(self.positions_sql(key, changes)).await
    }

    /// A script that makes the changes.
    pub(crate) fn positions_sql(&self, key: &str, changes: &[PositionChange]) -> String {
        use PositionChange::{Add, Advance, Forget, Set};
        let (db, table, route) = (&self.db, self.quoted(POSITIONS), self.key_sql(key));
        // Losing an advance costs only repeats.
        let mut script = match changes.iter().all(|change| matches!(change, Advance(..))) {
            true => db.syntax().relaxed_commit(true).to_owned(),
            false => self.sql().durable_commit().to_owned(),
        };
        for change in changes {
            let ((stream, partition), position) = match change {
                Add(place, position) | Set(place, position) | Advance(place, position) => {
                    (place, position)
                }
                Forget(stream) => {
                    let stream = db.literal(stream);
                    script += &format!(
                        "DELETE FROM {table} WHERE route = {route} AND stream = {stream};"
                    );
                    continue;
                }
            };
            let (stream, offset) = (db.literal(stream), position.next_offset);
            let [id, first_id] = [&position.stream_id, &position.first_stream_id]
                .map(|id| db.optional_literal(id.as_deref()));
            if !matches!(change, Advance(..)) {
                script += &format!(
                    "INSERT INTO {table} (route, stream, partition_number, next_offset)
                     VALUES ({route}, {stream}, {partition}, {offset}) {};",
                    db.syntax().unless_present("route, stream, partition_number")
                );
            }
            let ids = format!("stream_id = {id}, first_stream_id = {first_id}");
            let (assignments, condition) = match change {
                Add(..) => (ids, "stream_id IS NULL".to_owned()),
                Advance(..) => (
                    format!("next_offset = {offset}"),
                    format!("next_offset < {offset} AND coalesce(stream_id = {id}, TRUE)"),
                ),
                Set(..) | Forget(_) => {
                    (format!("next_offset = {offset}, {ids}"), "TRUE".to_owned())
                }
            };
            script += &format!(
                "UPDATE {table} SET {assignments} WHERE route = {route} AND stream = {stream}
                 AND partition_number = {partition} AND {condition};"
            );
        }
        script
    }

    /// The condition that no position is before the one that is given for it.
    pub(crate) fn has_reached_sql(&self, key: &str, offsets: &BTreeMap<Place, i64>) -> String {
        if offsets.is_empty() {
            return super::nothing_else();
        }
        let least = |((stream, partition), offset): (&Place, &i64)| {
            let stream = self.db.literal(stream);
            format!(" WHEN partition_number = {partition} AND stream = {stream} THEN {offset}")
        };
        format!(
            "(SELECT count(*) FROM {} WHERE route = {} AND next_offset >= CASE{} END) = {}",
            self.quoted(POSITIONS),
            self.key_sql(key),
            offsets.iter().map(least).collect::<String>(),
            offsets.len()
        )
    }
}
