//! `postroom inbox`: the events that are stored for the application's workers.

use postroom::TableName;

use crate::contract::{InboxEvent, InboxEventState, InboxPage, InboxRecord, InboxSelection};
use crate::route::{Route, registry};
use crate::sink::inbox::StoredEvents;
use crate::spec::{DestinationSpec, keys};
use crate::sql::{Address, LazyDatabase};
use crate::{Error, Result};

/// A route's inbox. It needs neither the route's source nor its state.
pub struct InboxAdmin {
    db: LazyDatabase,
    table: TableName,
    /// `None` if the settings name only the inbox, and so mean all of its consumers.
    consumer: Option<String>,
}

impl InboxAdmin {
    /// `None` unless the route sends to a database's URL. Connects only when it is first asked something.
    pub fn new(route: &Route) -> Result<Option<Self>> {
        let settings = &route.settings;
        let Some(to) = DestinationSpec::resolve(settings)? else { return Ok(None) };
        let Some(address) = Address::parse(&to.url, &to.options)? else { return Ok(None) };
        let (spec, has_source) = (registry::inbox_spec(route), settings.get(keys::FROM).is_some());
        let is_named = [keys::NAME, keys::CONSUMER, keys::GROUP].map(|key| settings.get(key));
        Ok(Some(Self {
            db: LazyDatabase::new(address),
            table: if has_source { spec.table } else { settings.inbox_table(true) },
            consumer: (has_source || is_named.iter().any(Option::is_some)).then_some(spec.consumer),
        }))
    }

    pub fn of_consumer(self, name: &str) -> Self {
        Self { consumer: Some(name.to_owned()), ..self }
    }

    pub async fn list(
        &self,
        selection: &InboxSelection,
        page: InboxPage,
    ) -> Result<Vec<InboxEvent>> {
        self.after(async { self.events().await?.list(selection, page).await }.await)
    }

    /// With their headers and payloads. Fails if an id or a key selects nothing.
    pub async fn show(
        &self,
        selection: &InboxSelection,
        page: InboxPage,
    ) -> Result<Vec<InboxRecord>> {
        self.after(async { self.holding(selection).await?.show(selection, page).await }.await)
    }

    /// Lets the workers take the failing ones of these events at once, and returns how many those are.
    pub async fn retry(&self, selection: &InboxSelection) -> Result<u64> {
        self.after(async { self.of_one_consumer(selection).await?.retry(selection).await }.await)
    }

    /// Gives events up for good, and returns how many. Those that only wait are left, unless they are
    /// selected by id or `with_waiting` is set. Fails if it is too late for one that is selected by id.
    pub async fn skip(&self, selection: &InboxSelection, with_waiting: bool) -> Result<u64> {
        let skip = async {
            let events = self.of_one_consumer(selection).await?;
            let InboxSelection::Ids(_) = selection else {
                return events.skip(selection, !with_waiting).await;
            };
            let skipped = events.skip(selection, false).await?;
            let mut chosen = events.list(selection, InboxPage::first(u32::MAX)).await?;
            chosen.retain(|event| event.state == InboxEventState::Processed);
            let Some(done) = chosen.first() else { return Ok(skipped) };
            Err(Error::failed(format!(
                "it is too late to skip event {:?}, which a worker has processed; events skipped: {skipped}",
                done.id
            ))
            .with_fix("its work is committed, so only the application can undo that"))
        };
        self.after(skip.await)
    }

    /// The other consumers that have unprocessed events here, in case this one was misnamed.
    pub async fn other_consumers(&self) -> Result<Vec<String>> {
        let Some(own) = &self.consumer else { return Ok(Vec::new()) };
        let all = async { self.events_of(None).await?.consumers(&InboxSelection::All).await };
        Ok(self.after(all.await)?.into_iter().filter(|name| name != own).collect())
    }

    /// Says goodbye to the database. The next question connects again.
    pub async fn close(&self) {
        if let Some(db) = self.db.forget() {
            db.close().await;
        }
    }

    fn after<T>(&self, answer: Result<T>) -> Result<T> {
        answer.inspect_err(|error| _ = error.is_outage().then(|| self.db.forget()))
    }

    async fn events(&self) -> Result<StoredEvents> {
        self.events_of(self.consumer.clone()).await
    }

    async fn events_of(&self, consumer: Option<String>) -> Result<StoredEvents> {
        let (db, name) = (self.db.get().await?, &self.table);
        let table = db.describe(name).await?.ok_or_else(|| {
            Error::failed(format!("inbox table \"{name}\" does not exist"))
                .with_fix("check --to, or name the table with --inbox-table")
        })?;
        StoredEvents::of(db, table, consumer).ok_or_else(|| {
            Error::failed(format!("inbox table \"{name}\" holds only claims, and no events"))
                .with_fix("`postroom parked list` shows the events that could not be applied")
        })
    }

    /// Fails if an id or a key selects nothing.
    async fn holding(&self, selection: &InboxSelection) -> Result<StoredEvents> {
        let events = self.events().await?;
        let one = |id: &String| (format!("event {id:?}"), InboxSelection::Ids(vec![id.clone()]));
        let parts = match selection {
            InboxSelection::All => Vec::new(),
            InboxSelection::Ids(ids) => ids.iter().map(one).collect(),
            InboxSelection::Key(key) => {
                vec![(format!("unprocessed event with key {key:?}"), selection.clone())]
            }
        };
        for (description, part) in parts {
            if events.list(&part, InboxPage::first(1)).await?.is_empty() {
                let whose = self.consumer.as_ref().map(|name| format!(" for consumer \"{name}\""));
                let (table, whose) = (&self.table, whose.unwrap_or_default());
                return Err(Error::failed(format!(
                    "inbox \"{table}\" has no {description}{whose}"
                ))
                .with_fix("`postroom inbox list` shows those that wait"));
            }
        }
        Ok(events)
    }

    /// Each consumer has its own row for an event, and a change must not reach the others' unasked.
    async fn of_one_consumer(&self, selection: &InboxSelection) -> Result<StoredEvents> {
        let events = self.holding(selection).await?;
        if self.consumer.is_some() {
            return Ok(events);
        }
        match &events.consumers(selection).await?[..] {
            [] => Ok(events),
            [only] => self.events_of(Some(only.clone())).await,
            several => Err(Error::config("several consumers have such events")
                .with_fix(format!("pick one with --consumer: {}", several.join(", ")))),
        }
    }
}
