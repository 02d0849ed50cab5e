//! Telling the row that was read from any later one with the same handle.
//!
//! # Why a handle isn't enough
//!
//! A counter gives its numbers out again after a truncate, a restore or an asynchronous failover,
//! and behind a pooler no connection need break. So a row is read with a witness: its id if that is
//! a UUID, and otherwise a digest of its content. The statement that settles it asks for both.
//!
//! A log has no witness, and the WAL has a `seq` that the order trigger may have replaced. A row from
//! there is looked up again unless its handle and its UUID find it.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use postroom_model::Record;

use super::{Outbox, OutboxRow, tail};
use crate::Result;
use crate::pipeline::{Proof, RowRef};
use crate::sql::{Column, Database, Kind};

const UUID_PATTERN: &str = "________-____-____-____-____________";

/// Lasts only as long as the process.
pub(super) fn digest(record: &Record) -> u64 {
    let mut hasher = DefaultHasher::new();
    let id = record.header(postroom::header::ID);
    (id, record.header(postroom::header::TYPE), &record.key, &record.value).hash(&mut hasher);
    hasher.finish()
}

/// `None` for a row that has to be looked up first.
pub(super) fn witness(RowRef(_, proof): &RowRef) -> Option<&str> {
    match proof {
        Proof::Witness(witness) | Proof::Logged(Some(witness), None, _) => Some(witness),
        Proof::Logged(..) => None,
    }
}

impl Outbox {
    /// As [`Self::witness_sql`] decides it, for an id from the WAL.
    pub(super) fn is_own_witness(&self, id: &str) -> bool {
        let fits = |(c, place): (u8, u8)| place == b'_' || c == place;
        matches!(self.layout.id.kind, Kind::Uuid | Kind::Text)
            && id.len() == UUID_PATTERN.len()
            && id.bytes().zip(UUID_PATTERN.bytes()).all(fits)
    }

    pub(super) fn is_uuid_sql(&self) -> String {
        let id = self.quote(&self.layout.id);
        match self.layout.id.kind {
            Kind::Text => format!("{id} LIKE '{UUID_PATTERN}'"),
            Kind::Uuid => self.sql().is_uuid_sql(&id, UUID_PATTERN),
            Kind::Bytes => format!("length({id}) = 16"),
            _ => "1 = 0".to_owned(),
        }
    }

    pub(super) fn witness_sql(&self) -> String {
        let (layout, sql) = (&self.layout, self.sql());
        let optional = [&layout.created_at, &layout.key, &layout.event_type, &layout.payload_bytes];
        let columns =
            [&layout.id, &layout.payload].into_iter().chain(optional.into_iter().flatten());
        let digest = |column: &Column| sql.whole_digest_sql(&self.quote(column), column.kind);
        let id = sql.id_text_sql(&self.quote(&layout.id), layout.id.kind);
        let content = sql.join_sql(&Vec::from_iter(columns.map(digest)));
        format!("CASE WHEN {} THEN {} ELSE {content} END", self.is_uuid_sql(), sql.join_sql(&[id]))
    }

    /// The condition for being one of these rows, of which at least one has a [`witness`].
    pub(super) fn is_one_of<'r>(
        &self,
        rows: impl IntoIterator<Item = &'r RowRef>,
    ) -> Result<String> {
        let known = rows.into_iter().filter_map(|row| Some((&row.0, witness(row)?)));
        let (handles, witnesses): (Vec<_>, Vec<_>) = known.unzip();
        let is_witnessed = self.sql().is_among_texts(&self.witness_sql(), &witnesses);
        Ok(format!("{} AND {is_witnessed}", self.is_among(handles.into_iter())?))
    }

    pub(super) fn has_seq_as_handle(&self) -> bool {
        let both = self.layout.handle.as_ref().zip(self.layout.seq.as_ref());
        both.is_some_and(|(handle, seq)| handle.name == seq.name)
    }

    /// Whether the WAL may have another handle for a row than the table.
    pub(super) fn has_moving_handle(&self) -> bool {
        let layout = &self.layout;
        self.sql().may_renumber()
            && self.has_seq_as_handle()
            && layout.handle.as_ref().is_some_and(|handle| handle.name != layout.id.name)
    }

    /// These rows as a statement can ask for them. One from the WAL is left out unless it is still
    /// there and meets `condition`. `started` is when the server that logged it was.
    pub(super) async fn locate<'r>(
        &self,
        db: &Database,
        rows: impl IntoIterator<Item = &'r RowRef>,
        condition: &str,
        started: &str,
    ) -> Result<Vec<(&'r RowRef, RowRef)>> {
        let (mut found, mut logged, mut xids) =
            (Vec::new(), HashMap::<_, Vec<_>>::new(), Vec::new());
        for row in rows {
            match &row.1 {
                Proof::Witness(_) => found.push((row, row.clone())),
                Proof::Logged(id, digest, xid) => {
                    logged.entry(id.clone()).or_default().push((row, *digest, *xid));
                    xids.push(*xid);
                }
            }
        }
        if logged.is_empty() {
            return Ok(found);
        }
        xids.dedup();
        tail::log_of(db)?.wait_until_visible(db, &xids).await?;

        let handles = || logged.values().flatten().map(|(row, ..)| &row.0);
        let mut candidates = self.is_among(handles())?;
        let lowest = handles().filter_map(|handle| handle.parse::<i64>().ok()).min();
        if let Some(lowest) = lowest.filter(|_| self.has_moving_handle()) {
            let (id, handle) = (self.quote(&self.layout.id), self.quote(self.handle_column()?));
            let has_id = self.sql().is_among(&id, &mut logged.keys().flatten());
            candidates += &format!(" OR {handle} > {lowest} AND {has_id}");
        }
        let writer = self.sql().last_writer_sql(started);
        let condition = format!("({candidates}) AND {condition}");
        let select = self.select_with(&condition, &self.order_terms().join(", "), None, &[writer]);
        for row in db.query(db.reading_bytes(&select)).await? {
            let OutboxRow { entry, row: Some(now), id, extras, .. } =
                self.read_selected(row.into_values())?
            else {
                continue;
            };
            // The transaction may have gone on to update the row that it inserted.
            let writer = extras.first().and_then(|writer| writer.as_str()?.parse().ok());
            let is_same = |(row, logged, xid): &(&RowRef, Option<u64>, u32)| {
                (row.0 == now.0 || self.has_moving_handle())
                    && (writer == Some(*xid) || logged.is_none_or(|d| d == digest(&entry.record)))
            };
            let Some(alike) = logged.get_mut(&id) else { continue };
            if let Some(at) = alike.iter().position(is_same) {
                found.push((alike.remove(at).0, now));
            }
        }
        Ok(found)
    }
}
