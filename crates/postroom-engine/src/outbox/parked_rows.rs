//! The rows whose events are parked. They stay unsent, and are left out of every reading.
//!
//! So a parked event outlives the state tables: without them its row is simply read again.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Handle, MAX_ROWS_PER_SETTLEMENT, Outbox};
use crate::Result;
use crate::base::threads::lock;
use crate::log::postgres::wait_until_visible;
use crate::pipeline::{Entry, SourceRow};
use crate::spec::OnSent;
use crate::sql::{Column, Database, Fields, Kind};
use crate::store::{ParkedTable, RowLink, SourceRows, Unlinked};

const ROWS_LINKED_AT_ONCE: usize = 500;

pub(super) struct ParkedRows {
    db: Database,
    outbox: Arc<Outbox>,
    on_sent: OnSent,
    parked: ParkedTable,
    may_be_linked: AtomicBool,
    /// Parked in this session, from batches that aren't settled yet. Such an event may be retried or
    /// dropped first, and its row's handle then be another's.
    just_parked: Mutex<HashSet<Handle>>,
}

impl ParkedRows {
    pub(super) fn new(
        db: &Database,
        outbox: &Arc<Outbox>,
        on_sent: OnSent,
        parked: ParkedTable,
    ) -> Self {
        let (db, outbox, may_be_linked) =
            (db.clone(), outbox.clone(), (on_sent != OnSent::Keep).into());
        Self { db, outbox, on_sent, parked, may_be_linked, just_parked: Mutex::default() }
    }

    /// A row's [`RowLink`], as two expressions that hold within a subquery too.
    fn link_sql(&self) -> Result<(String, String)> {
        let outbox = &self.outbox;
        let qualified =
            |column: &Column| format!("{}.{}", outbox.quoted_name(), outbox.quote(column));
        let (sql, handle, layout) = (outbox.sql(), outbox.handle_column()?, &outbox.layout);
        // After a truncate or a restore, a counter gives its ids to other events.
        let is_id_enough =
            layout.id.kind == Kind::Uuid || layout.created_at.is_some() && !outbox.may_reuse_ids();
        let content = layout.key.iter().chain([&layout.payload]).filter(|_| !is_id_enough);
        let columns = [&layout.id].into_iter().chain(&layout.created_at).chain(content);
        let parts: Vec<_> = columns.map(|c| sql.digest_sql(&qualified(c), c.kind)).collect();
        Ok((sql.handle_text_sql(&qualified(handle), handle.kind), sql.join_sql(&parts)))
    }

    /// The condition for a row's event being parked. `None` if none is.
    pub(super) async fn is_parked_sql(&self) -> Result<Option<String>> {
        if !self.may_be_linked() || self.outbox.layout.handle.is_none() {
            return Ok(None);
        }
        let (handle, row_id) = self.link_sql()?;
        match self.parked.is_linked_sql(&handle, &row_id) {
            Some(sql) => Ok(Some(sql)),
            None => self.is_among_sql(&self.parked.links().await?),
        }
    }

    /// The condition for an unsent row whose event isn't parked.
    pub(super) async fn is_waiting_sql(&self) -> Result<String> {
        let parked = self.is_parked_sql().await?.map(|sql| format!(" AND ({sql}) IS NOT TRUE"));
        Ok(self.outbox.unsent_sql() + &parked.unwrap_or_default())
    }

    fn is_among_sql(&self, links: &[RowLink]) -> Result<Option<String>> {
        let (known, unknown): (Vec<_>, Vec<_>) =
            links.iter().partition(|link| link.row_id.is_some());
        let among =
            |links: &[&RowLink]| self.outbox.is_among(links.iter().map(|link| &link.handle));
        let mut terms = Vec::new();
        if !known.is_empty() {
            let ids: Vec<_> =
                known.iter().flat_map(|link| &link.row_id).map(|id| self.db.literal(id)).collect();
            terms.push(format!(
                "{} AND {} IN ({})",
                among(&known)?,
                self.link_sql()?.1,
                ids.join(", ")
            ));
        }
        if !unknown.is_empty() {
            terms.push(among(&unknown)?);
        }
        Ok((!terms.is_empty()).then(|| format!("({})", terms.join(" OR "))))
    }

    /// Those of a settled batch's rows that are to be marked or deleted.
    pub(super) async fn unless_parked(&self, handles: &[Handle]) -> Result<Vec<Handle>> {
        let mut handles = handles.to_vec();
        {
            let just_parked = &mut *lock(&self.just_parked);
            if !just_parked.is_empty() {
                handles.retain(|handle| !just_parked.remove(handle));
            }
        }
        // An earlier run may have parked what this one only passes over.
        if !handles.is_empty()
            && let Some(is_parked) = self.is_parked_sql().await?
        {
            let condition = format!("{} AND {is_parked}", self.outbox.is_among(handles.iter())?);
            let parked = self.rows_where(&condition).await?;
            let parked: HashSet<_> = parked.into_iter().map(|(link, _)| link.handle).collect();
            handles.retain(|handle| !parked.contains(handle));
        }
        Ok(handles)
    }

    /// Each with its event's id.
    async fn rows_where(&self, condition: &str) -> Result<Vec<(RowLink, Option<String>)>> {
        let (outbox, (_, row_id)) = (&self.outbox, self.link_sql()?);
        let (listing, table) = (outbox.listing_sql()?, outbox.quoted_name());
        let sql =
            format!("SELECT {listing}, {row_id} AS postroom_row_id FROM {table} WHERE {condition}");
        let read = |row: &Fields| {
            let listed = outbox.read_listed(row)?;
            Ok((
                RowLink { handle: listed.handle, row_id: Some(row.get("postroom_row_id")?) },
                listed.event_id,
            ))
        };
        self.db.query(self.db.reading_bytes(&sql)).await?.iter().map(read).collect()
    }

    /// Format 1 marked a row as sent when it parked its event. This links each such row, and makes
    /// it unsent again. State tables of that format are always beside the outbox.
    pub(super) async fn link_marked_rows(&self) -> Result<()> {
        if self.on_sent == OnSent::Keep {
            return Ok(());
        }
        loop {
            let events = self.parked.unlinked(ROWS_LINKED_AT_ONCE).await?;
            if events.is_empty() {
                return Ok(());
            }
            let (mut script, mut linked) = (String::new(), Vec::new());
            for (event, link) in events.iter().zip(self.rows_of(&events).await?) {
                script += &self.parked.link_sql(event.place, link.as_ref());
                linked.extend(link);
            }
            let (handle, row_id) = self.link_sql()?;
            let Some(is_linked) = self.parked.is_linked_sql(&handle, &row_id) else {
                return Ok(());
            };
            if self.on_sent == OnSent::Mark && !linked.is_empty() {
                let among = self.outbox.is_among(linked.iter().map(|link| &link.handle))?;
                script += &self.outbox.mark_sql(false, &format!("{among} AND {is_linked}"));
            }
            self.db.execute_atomically(self.db.reading_bytes(&script)).await?;
        }
    }

    /// For each event, its row, if only one can be.
    async fn rows_of(&self, events: &[Unlinked]) -> Result<Vec<Option<RowLink>>> {
        let (outbox, mut terms) = (&self.outbox, vec!["1 = 0".to_owned()]);
        for event in events {
            terms.extend(match (&event.handle, &event.event_id) {
                (Some(handle), _) => Some(outbox.is_among([handle].into_iter())?),
                (None, Some(id)) if !outbox.may_reuse_ids() => {
                    self.db.syntax().equals(&outbox.layout.id, id)
                }
                _ => None,
            });
        }
        let rows = self.rows_where(&terms.join(" OR ")).await?;
        let only_row = |event: &Unlinked| {
            let mut own = rows.iter().filter(|(link, id)| {
                *id == event.event_id
                    && event.handle.as_ref().is_none_or(|handle| *handle == link.handle)
            });
            own.next().filter(|_| own.next().is_none()).map(|(link, _)| link.clone())
        };
        Ok(events.iter().map(only_row).collect())
    }
}

#[async_trait]
impl SourceRows for ParkedRows {
    fn may_reuse_ids(&self) -> bool {
        self.outbox.may_reuse_ids()
    }

    async fn link(&self, rows: &[&SourceRow]) -> Result<Vec<RowLink>> {
        let transactions: Vec<_> = rows.iter().filter_map(|row| row.transaction).collect();
        if !transactions.is_empty() {
            wait_until_visible(&self.db, &transactions).await?;
        }
        if self.on_sent != OnSent::Keep {
            self.may_be_linked.store(true, SeqCst);
            lock(&self.just_parked).extend(rows.iter().map(|row| row.handle.clone()));
        }
        let mut links = Vec::new();
        for rows in rows.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let among = self.outbox.is_among(rows.iter().map(|row| &row.handle))?;
            links.extend(self.rows_where(&among).await?.into_iter().map(|(link, _)| link));
        }
        Ok(links)
    }

    async fn load(&self, handle: &str) -> Result<Option<Entry>> {
        self.outbox.read_one(&self.db, handle).await
    }

    async fn settle(&self, links: Vec<RowLink>) -> Result<()> {
        let among = self.is_among_sql(&links)?.filter(|_| self.on_sent != OnSent::Keep);
        let Some(among) = among else { return Ok(()) };
        let settled = self.db.execute(self.outbox.settle_sql(self.on_sent, &among)).await;
        settled.map(drop).map_err(|error| error.context("cannot settle the rows of parked events"))
    }

    fn may_be_linked(&self) -> bool {
        self.may_be_linked.load(SeqCst)
    }

    fn note_none_linked(&self) {
        self.may_be_linked.store(false, SeqCst);
    }
}
