//! The rows whose events are parked. They stay unsent, and are left out of every reading.
//!
//! So a parked event outlives the state tables: without them its row is simply read again.

mod deleted;
mod recent_links;
mod upgrade;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use self::deleted::Deletion;
use self::recent_links::RecentLinks;
use super::{MAX_ROWS_PER_SETTLEMENT, Outbox, OutboxRow};
use crate::Result;
use crate::base::threads::lock;
use crate::pipeline::{Entry, RowRef};
use crate::spec::OnSent;
use crate::sql::{Column, Database, Fields, Kind};
use crate::store::{Deferred, ParkedTable, RowLink, SourceRows};

const MAX_LINKS_LISTED: usize = 50;
const MANY_ROWS: usize = 20_000;

pub(super) struct ParkedRows {
    db: Database,
    outbox: Arc<Outbox>,
    on_sent: OnSent,
    parked: ParkedTable,
    may_be_linked: AtomicBool,
    /// Parked in this session, from batches that aren't settled yet. Such an event may be retried or
    /// dropped first, and its row then be settled already.
    just_parked: Mutex<HashMap<RowRef, Option<RowLink>>>,
    recent_links: Mutex<RecentLinks>,
    /// As [`Outbox::locate`] takes it.
    started: String,
    are_logged: bool,
    /// How many events were given up in this session, for their deleted rows.
    given_up: AtomicUsize,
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
        Self {
            db,
            outbox,
            on_sent,
            parked,
            may_be_linked,
            just_parked: Mutex::default(),
            recent_links: Mutex::default(),
            started: String::new(),
            are_logged: false,
            given_up: AtomicUsize::new(0),
        }
    }

    pub(super) fn for_reading(self, server_started: &str, are_logged: bool) -> Self {
        Self { started: server_started.to_owned(), are_logged, ..self }
    }

    /// A row's [`RowLink`], as expressions that hold within a subquery too: its handle, its id, and
    /// any id that it had before its event was given one.
    fn link_sql(&self) -> Result<(String, Vec<String>)> {
        let outbox = &self.outbox;
        let qualified =
            |column: &Column| format!("{}.{}", outbox.quoted_name(), outbox.quote(column));
        let (sql, handle, layout) = (outbox.sql(), outbox.handle_column()?, &outbox.layout);
        // After a truncate or a restore, a counter gives its ids to other events.
        let is_id_enough =
            layout.id.kind == Kind::Uuid || layout.created_at.is_some() && !outbox.may_reuse_ids();
        let content = layout.key.iter().chain([&layout.payload]).filter(|_| !is_id_enough);
        let digest = |columns: Vec<&Column>| {
            sql.join_sql(&Vec::from_iter(
                columns.iter().map(|c| sql.digest_sql(&qualified(c), c.kind)),
            ))
        };
        let own =
            digest([&layout.id].into_iter().chain(&layout.created_at).chain(content).collect());
        let handle = sql.handle_text_sql(&qualified(handle), handle.kind);
        if !layout.id.nullable {
            return Ok((handle, vec![own]));
        }
        let without_id =
            digest(layout.created_at.iter().chain(&layout.key).chain([&layout.payload]).collect());
        let id = qualified(&layout.id);
        let own = format!("CASE WHEN {id} IS NULL THEN {without_id} ELSE {own} END");
        Ok((handle, vec![own, without_id]))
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

    /// Goes after another condition. Empty if no event is parked.
    pub(super) async fn and_is_not_parked_sql(&self) -> Result<String> {
        self.is_parked_sql().await.map(and_not)
    }

    /// The condition for a row that is to be sent, now or later, and whose event isn't parked.
    pub(super) async fn is_waiting_sql(&self) -> Result<String> {
        Ok(self.outbox.to_send_sql() + &self.and_is_not_parked_sql().await?)
    }

    /// Whether a statement on the outbox has to be told of each link.
    fn has_remote_links(&self) -> bool {
        self.may_be_linked() && !self.parked.can_be_joined()
    }

    /// As [`Self::and_is_not_parked_sql`], for the rows with these handles.
    pub(super) async fn and_is_not_parked_among_sql(
        &self,
        handles: &[impl AsRef<str>],
    ) -> Result<String> {
        match self.has_remote_links() {
            true => self.is_among_sql(&self.parked.links_among(handles).await?).map(and_not),
            false => self.and_is_not_parked_sql().await,
        }
    }

    /// As [`Self::is_waiting_sql`], for the untimed rows with numbers above `bottom`.
    pub(super) async fn is_waiting_above_sql(&self, bottom: Option<i64>) -> Result<String> {
        let outbox = &self.outbox;
        let Some(bottom) = bottom.filter(|_| outbox.has_seq_as_handle() && self.may_be_linked())
        else {
            *lock(&self.recent_links) = RecentLinks::Unknown;
            return self.is_waiting_sql().await;
        };
        // What is parked from here on joins the list, and so does what is being parked.
        if lock(&self.recent_links).move_to(bottom) {
            let mut links = Vec::from_iter(lock(&self.just_parked).values().flatten().cloned());
            links.extend(self.stored_links_above(bottom).await?);
            lock(&self.recent_links).add(links);
        }
        let most = if self.has_remote_links() { usize::MAX } else { MAX_LINKS_LISTED };
        let Some(links) = lock(&self.recent_links).list(most) else {
            return self.is_waiting_sql().await;
        };
        Ok(outbox.to_send_sql() + &and_not(self.is_among_sql(&links)?))
    }

    /// If the links are beside the outbox, it stops once there are too many to list.
    async fn stored_links_above(&self, bottom: i64) -> Result<Vec<RowLink>> {
        let (outbox, (handle, row_id)) = (&self.outbox, self.link_sql()?);
        let Some(is_linked) = self.parked.is_linked_sql(&handle, &row_id) else {
            return self.parked.links().await;
        };
        let condition = format!(
            "{} > {bottom} AND {} AND {} AND {is_linked} LIMIT {}",
            outbox.quote(outbox.handle_column()?),
            outbox.to_send_sql(),
            outbox.is_untimed_sql(),
            MAX_LINKS_LISTED + 1,
        );
        Ok(self.rows_where(&condition).await?.into_iter().map(|(link, _)| link).collect())
    }

    /// The condition for a row that is part of the backlog, and whether it leaves out those of deferred events.
    pub(super) async fn is_backlog_sql(&self) -> Result<(String, bool)> {
        match self.parked.has_parked().await? {
            true => Ok((self.is_waiting_sql().await?, true)),
            false => Ok((self.outbox.to_send_sql(), false)),
        }
    }

    /// Whether passing over them is most of the work of reading the table.
    pub(super) async fn are_many(&self) -> Result<bool> {
        Ok(self.may_be_linked() && self.parked.has_more_than(MANY_ROWS).await?)
    }

    pub(super) async fn deferred(&self) -> Result<Deferred> {
        self.parked.deferred().await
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
            let (row_ids, ids) = (self.link_sql()?.1, ids.join(", "));
            let has_id =
                Vec::from_iter(row_ids.iter().map(|row_id| format!("{row_id} IN ({ids})")));
            terms.push(format!("{} AND ({})", among(&known)?, has_id.join(" OR ")));
        }
        if !unknown.is_empty() {
            terms.push(among(&unknown)?);
        }
        Ok((!terms.is_empty()).then(|| format!("({})", terms.join(" OR "))))
    }

    pub(super) fn unless_just_parked<'r>(&self, rows: &'r [RowRef]) -> Vec<&'r RowRef> {
        let just_parked = &mut *lock(&self.just_parked);
        rows.iter()
            .filter(|row| just_parked.is_empty() || just_parked.remove(row).is_none())
            .collect()
    }

    /// Each with its event's id.
    async fn rows_where(&self, condition: &str) -> Result<Vec<(RowLink, Option<String>)>> {
        let (outbox, row_id) = (&self.outbox, self.link_sql()?.1.swap_remove(0));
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

    /// By their handles.
    async fn unsent_entries(&self, condition: &str) -> Result<HashMap<String, Entry>> {
        let Self { db, outbox, .. } = self;
        let select =
            outbox.select(&format!("{condition} AND ({}) IS TRUE", outbox.to_send_sql()), None);
        let mut entries = HashMap::new();
        for row in db.query(db.reading_bytes(&select)).await? {
            let OutboxRow { entry, row, .. } = outbox.read_selected(row.into_values())?;
            entries.insert(outbox.require_handle(row)?.0, entry);
        }
        Ok(entries)
    }
}

/// Goes after another condition.
fn and_not(condition: Option<String>) -> String {
    condition.map(|sql| format!(" AND ({sql}) IS NOT TRUE")).unwrap_or_default()
}

#[async_trait]
impl SourceRows for ParkedRows {
    fn may_reuse_ids(&self) -> bool {
        self.outbox.may_reuse_ids()
    }

    async fn link(&self, rows: &[&RowRef]) -> Result<HashMap<RowRef, RowLink>> {
        if self.on_sent != OnSent::Keep {
            self.may_be_linked.store(true, SeqCst);
            lock(&self.just_parked).extend(rows.iter().map(|row| ((*row).clone(), None)));
        }
        let (outbox, mut links) = (&self.outbox, HashMap::new());
        for rows in rows.chunks(MAX_ROWS_PER_SETTLEMENT) {
            let found =
                outbox.locate(&self.db, rows.iter().copied(), "1 = 1", &self.started).await?;
            if found.is_empty() {
                continue;
            }
            let asked: HashMap<_, _> = found.iter().map(|(asked, now)| (&now.0, *asked)).collect();
            for (link, _) in
                self.rows_where(&outbox.is_one_of(found.iter().map(|(_, now)| now))?).await?
            {
                links.extend(asked.get(&link.handle).map(|asked| ((*asked).clone(), link)));
            }
        }
        for (row, link) in &links {
            lock(&self.just_parked).entry(row.clone()).and_modify(|it| *it = Some(link.clone()));
        }
        lock(&self.recent_links).add(links.values().cloned());
        Ok(links)
    }

    async fn load(&self, handle: &str) -> Result<Option<Entry>> {
        self.outbox.read_one(&self.db, handle).await
    }

    async fn reload(&self, links: &[RowLink]) -> Result<Option<HashMap<String, Entry>>> {
        match self.is_among_sql(links)?.filter(|_| self.on_sent != OnSent::Keep) {
            Some(among) => self.unsent_entries(&among).await.map(Some),
            None => Ok(None),
        }
    }

    async fn reread(&self, rows: &[RowRef]) -> Result<Option<HashMap<RowRef, Entry>>> {
        let Self { db, outbox, started, .. } = self;
        if self.on_sent == OnSent::Keep {
            return Ok(None);
        }
        let found = outbox.locate(db, rows, "1 = 1", started).await?;
        if found.is_empty() {
            return Ok(Some(HashMap::new()));
        }
        let mut entries =
            self.unsent_entries(&outbox.is_among(found.iter().map(|(_, now)| &now.0))?).await?;
        let entry =
            |(asked, now): (&RowRef, RowRef)| Some((asked.clone(), entries.remove(&now.0)?));
        Ok(Some(found.into_iter().filter_map(entry).collect()))
    }

    async fn are_given_up(&self, handles: &[&str], are_stored: bool) -> Result<bool> {
        // An application that leaves the deleting to the relay has no cleanup.
        if !self.are_logged || self.on_sent == OnSent::Delete {
            return Ok(true);
        }
        let in_memory = if are_stored { 0 } else { handles.len() };
        let unstored = (self.given_up.load(SeqCst) + in_memory) as u64;
        let deletion = Deletion {
            handles,
            stuck_events: self.parked.count().await? + unstored,
            is_not_stored: "1 = 1".to_owned() + &self.and_is_not_parked_sql().await?,
        };
        self.outbox.is_aimed(&self.db, deletion).await
    }

    fn note_given_up(&self, count: usize) {
        self.given_up.fetch_add(count, SeqCst);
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
