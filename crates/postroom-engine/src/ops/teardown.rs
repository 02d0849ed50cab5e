//! Removing what postroom created for a route. The outbox, the inbox and their rows stay.
//!
//! The slot goes first, since it is what fills a disk, and the route's record of it last. So a
//! teardown that is interrupted can be run again.

use super::Admin;
use crate::contract::Teardown;
use crate::route::FoundState;
use crate::route::registry::describe_key;
use crate::store::{Page, Selection, StateTables, Store};
use crate::{Error, Result};

const PARKED_EVENTS_NAMED: u32 = 10;

impl Admin {
    /// Changes nothing. Fails while a relay is running the route.
    pub async fn plan_teardown(&self) -> Result<Teardown> {
        let (route, key, mut plan) = (&self.route, &self.route.spec.key, Teardown::default());
        route.origin.connect().await?;
        let state = match route.find_state_with(route.destination.as_deref()).await {
            // A store that is gone must not keep a slot alive.
            Err(error) if route.origin.may_have_a_slot() && route.origin.traits().shares_itself => {
                plan.losses.push(format!(
                    "any parked events, since the route's state can't be read: {}",
                    error.message()
                ));
                FoundState::default()
            }
            state => state?,
        };
        route.require_own_record(&state).await?;
        if state.store.is_none() && route.destination.is_none() {
            plan.leftovers
                .push("any state at the route's destination, which --to would name".to_owned());
        }
        if let Some(tables) = state.tables() {
            self.require_no_relay(tables).await?;
            let parked =
                tables.parked(key).list(&Selection::All, Page::first(PARKED_EVENTS_NAMED)).await?;
            let (count, ids) = (
                parked.rejected + parked.waiting,
                Vec::from_iter(parked.events.iter().map(|event| &*event.id)),
            );
            let more = if count > ids.len() as u64 { ", …" } else { "" };
            plan.losses.extend(
                (count > 0).then(|| format!("parked events ({count}): {}{more}", ids.join(", "))),
            );
            let deferred = tables.parked(key).deferred().await?.count;
            plan.losses.extend(
                (deferred > 0).then(|| format!("stuck events that were set aside ({deferred})")),
            );
        }
        route.origin.teardown(state.outlook(), &mut plan).await?;
        self.plan_tenants(&state, &mut plan).await?;
        match state.store {
            Some(Store::Tables(tables)) if tables.exist() => {
                self.plan_tables(
                    tables,
                    state.is_in_destination || route.state.is_some(),
                    &mut plan,
                )
                .await?;
            }
            Some(Store::Log(log)) if state.record.is_some() => {
                plan.leftovers.push(format!("{log}, which routes of other databases may be using"));
                let (what, key) = (format!("the route's record in {log}"), key.clone());
                plan.remove(what, "a user that may write there", async move {
                    Store::Log(log.clone()).give_up_documents(&key, None).await?;
                    log.put(&key, None).await
                });
            }
            _ => {}
        }
        Ok(plan)
    }

    /// Does what was shown, unless more would be lost or removed by now.
    pub async fn tear_down(&self, shown: &Teardown) -> Result<()> {
        let plan = self.plan_teardown().await?;
        if !plan.removals().eq(shown.removals())
            || !plan.losses.iter().all(|loss| shown.losses.contains(loss))
        {
            return Err(Error::failed("the route has changed since the plan was shown")
                .with_fix("run `postroom teardown` again"));
        }
        plan.apply().await
    }

    async fn require_no_relay(&self, tables: &StateTables) -> Result<()> {
        let lanes = tables.leases(&self.route.spec.key).lanes().await?;
        lanes.into_iter().find_map(|lane| lane.holder).map_or(Ok(()), |relay| {
            Err(Error::failed(format!("relay {relay} is running route \"{}\"", self.route_name()))
                .with_fix(
                    "stop all of its relays; the lease of one that was killed runs out in seconds",
                ))
        })
    }

    /// Tables that are `shared` may have users that have yet to start.
    async fn plan_tables(
        &self,
        tables: StateTables,
        shared: bool,
        plan: &mut Teardown,
    ) -> Result<()> {
        let key = self.route.spec.key.clone();
        let other_route = tables
            .other_keys(&key)
            .await?
            .first()
            .map(|other| format!("for {}", describe_key(other)));
        let other_user = match other_route {
            None if shared => Some("which other consumers may be using".to_owned()),
            None => tables
                .other_table()
                .await?
                .map(|table| format!("for the routes of table \"{table}\"")),
            route => route,
        };
        let Some(other_user) = other_user else {
            let what = format!("postroom's own tables ({})", tables.present_tables().join(", "));
            plan.remove(what, Teardown::OWNER, async move { tables.drop_all().await });
            return Ok(());
        };
        plan.leftovers.push(format!("postroom's own tables, {other_user}"));
        if tables.knows(&key).await? {
            plan.remove("the route's rows in postroom's own tables", Teardown::OWNER, async move {
                tables.forget(&key).await
            });
        }
        Ok(())
    }
}
