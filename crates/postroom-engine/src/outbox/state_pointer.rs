//! Keeps all the routes of an outbox to one store. In two, each could take itself for the owner.
//!
//! Routes whose state is in another database say so in the state tables beside the outbox, if there
//! are some that they may write to.

use postroom::TableName;

use super::origin::OutboxOrigin;
use crate::client::url::share_a_host;
use crate::contract::{Plan, Teardown};
use crate::spec::Risk;
use crate::sql::Address;
use crate::store::{Home, RouteRecord, StateTables, Store};
use crate::{Error, Result};

/// A record of no route, whose `source` is the address of the database with the state.
struct Pointer {
    beside: StateTables,
    key: String,
    record: Option<RouteRecord>,
}

impl Pointer {
    /// `None` if this role can't read the tables beside the outbox.
    async fn find(origin: &OutboxOrigin, table: &TableName) -> Result<Option<Self>> {
        let find = async {
            let beside = Home::beside(&origin.db.get().await?, table, None).find().await?;
            let key = format!("state:{}", table.name());
            Ok::<_, Error>(Self { record: beside.record(&key).await?, beside, key })
        };
        match find.await {
            Err(error) if error.is_setup() => Ok(None),
            found => found.map(Some),
        }
    }

    fn address(&self) -> Option<&str> {
        self.record.as_ref()?.source.as_deref()
    }

    async fn is_writable(&self) -> bool {
        let is_ready = self.beside.exist() && self.beside.migration_sql().is_empty();
        is_ready && self.beside.require_rights().await.is_ok()
    }

    async fn erase(self) -> Result<()> {
        self.beside.forget(&self.key).await
    }
}

pub(super) async fn plan(
    origin: &OutboxOrigin,
    table: &TableName,
    state: &StateTables,
    plan: &mut Plan,
) -> Result<()> {
    let Some(pointer) = Pointer::find(origin, table).await? else { return Ok(()) };
    let own = origin.route.state.as_ref().filter(|_| !state.are_with_own_table());
    let own = own.map(Address::identity);
    if own.is_some()
        && let Some(other) = pointer.beside.readers_of(table.name()).await?.first()
        && other.key != origin.route.key
    {
        return Err(Error::failed(format!(
            "route \"{}\" reads \"{table}\" too, with its state in {}",
            other.key, pointer.beside
        ))
        .with_fix("leave out --state, since the routes of one outbox share their state"));
    }
    // A store that knows the table is the one, at whichever address it is now.
    let is_known = own.is_some() && !state.readers_of(table.name()).await?.is_empty();
    if let Some(address) = pointer.address()
        && !is_known
        && own.as_deref().is_none_or(|own| !share_a_host(address, own))
    {
        let problem = format!("the routes of \"{table}\" keep their state in {address}");
        plan.risk("state", Risk::LostState, problem, "name that database with --state");
    }
    if pointer.address() == own.as_deref() || !pointer.is_writable().await {
        return Ok(());
    }
    let purpose = format!("record in {} where the route's state is", pointer.beside);
    plan.step(purpose, async move {
        let Some(address) = own else { return pointer.erase().await };
        let Pointer { beside, key, record } = pointer;
        let base = record.clone().unwrap_or_else(|| RouteRecord::new(&key));
        let now = RouteRecord { source: Some(address), ..base };
        Store::Tables(beside).save(record.as_ref(), &now).await
    });
    Ok(())
}

/// For a teardown that was given no `--state`.
pub(super) async fn require_none(origin: &OutboxOrigin, table: &TableName) -> Result<()> {
    let pointer = Pointer::find(origin, table).await?;
    match pointer.as_ref().and_then(Pointer::address) {
        Some(address) if !origin.route.accepts(Risk::LostState) => {
            Err(Error::failed(format!("the routes of \"{table}\" keep their state in {address}"))
                .with_fix(
                    "name that database with --state; if it is gone, pass --accept-risk lost-state",
                ))
        }
        _ => Ok(()),
    }
}

/// For the last of the routes whose state is in another database.
pub(super) async fn plan_removal(
    origin: &OutboxOrigin,
    table: &TableName,
    plan: &mut Teardown,
) -> Result<()> {
    if let Some(pointer) = Pointer::find(origin, table).await?.filter(|p| p.record.is_some()) {
        let what = format!("the address of the route's state, from {}", pointer.beside);
        plan.remove(what, Teardown::OWNER, pointer.erase());
    }
    Ok(())
}
