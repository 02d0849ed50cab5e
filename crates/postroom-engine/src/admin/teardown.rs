//! Removing what postroom created for a route. The outbox, the inbox and their rows stay.
//!
//! The slot goes first, since it is what fills a disk, and the route's record of it last. So a
//! teardown that is interrupted can be run again.

use postroom::Dialect;

use super::{Admin, Selection};
use crate::db::Database;
use crate::db::postgres::do_block;
use crate::outbox::catalog;
use crate::source::capture::Capture;
use crate::source::names;
use crate::source::tail::unread;
use crate::source::wal::slot;
use crate::state::{self, FORMATS, Leases, ROUTES, RouteState, Routes, WRITTEN_TABLES};
use crate::{Error, Result};

const PARKED_EVENTS_NAMED: u32 = 10;
const OWNER: &str = "the role that ran `postroom init`";
const REPLICATOR: &str = "a role with REPLICATION, such as the relay's";

/// What a teardown would do, in words for the operator.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Teardown {
    steps: Vec<Step>,
    /// The events that would never be delivered.
    pub losses: Vec<String>,
    /// What it leaves, and why.
    pub leftovers: Vec<String>,
}

#[derive(Debug, PartialEq, Eq)]
struct Step {
    removes: String,
    sql: String,
    /// Who may do it.
    role: &'static str,
    /// Whether it is done in the database that a capture reads, which may not hold its state.
    is_captures: bool,
}

impl Teardown {
    pub fn removals(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().map(|step| step.removes.as_str())
    }

    fn remove(&mut self, removes: String, sql: String) {
        self.steps.push(Step { removes, sql, role: OWNER, is_captures: false });
    }
}

impl Admin {
    /// Changes nothing. Fails while a relay is running the route.
    pub async fn plan_teardown(&self) -> Result<Teardown> {
        let (own, mut others) = (self.recorded().await?, self.all_routes().await?);
        others.retain(|other| other.name != self.route_name());
        let mut plan = Teardown::default();
        let has_parked = self.plan_parked(&mut plan).await?;
        if self.route.is_capture() {
            self.plan_capture(&mut plan).await?;
            return Ok(plan);
        }
        if self.route.reads_kafka() {
            self.plan_consumer(&mut plan).await?;
            return Ok(plan);
        }
        let co_reader = others.iter().find(|other| other.outbox == self.home.name());
        if own.is_none()
            && !has_parked
            && (co_reader.is_some() || self.table.is_none() && !others.is_empty())
        {
            return Err(self.never_ran("or has been removed").await?);
        }
        self.require_no_relay().await?;
        if self.db.dialect() == Dialect::Postgres {
            self.plan_slot(own.as_ref(), &mut plan).await?;
            match co_reader {
                None => self.plan_publication_and_trigger(&mut plan).await?,
                Some(other) => plan.leftovers.push(format!(
                    "the table's publication and trigger, for route \"{}\"",
                    other.name
                )),
            }
        }
        self.plan_state(&others, &mut plan).await?;
        self.plan_unsent(own.as_ref(), &mut plan).await?;
        Ok(plan)
    }

    /// Does what was shown, unless more would be lost or removed by now.
    pub async fn tear_down(&self, shown: &Teardown) -> Result<()> {
        let plan = self.plan_teardown().await?;
        if plan.steps != shown.steps || !plan.losses.iter().all(|loss| shown.losses.contains(loss))
        {
            return Err(Error::failed("the route has changed since the plan was shown")
                .with_help("run `postroom teardown` again"));
        }
        for Step { removes, sql, role, is_captures } in plan.steps {
            let db = match is_captures {
                true => Database::connect(&Capture::new(&self.route)?.address).await?,
                false => self.db.clone(),
            };
            let done = db.execute_atomically(sql).await;
            done.map_err(|error| {
                error
                    .context(format_args!("cannot remove {removes}"))
                    .with_help(format!("run `postroom teardown` again, as {role}"))
            })?;
            tracing::info!("removed {removes}");
        }
        Ok(())
    }

    async fn require_no_relay(&self) -> Result<()> {
        if !self.has_state_tables().await? {
            return Ok(());
        }
        let lanes = Leases::new(&self.db, &self.home, self.route_name()).lanes().await?;
        lanes.into_iter().find_map(|lane| lane.holder).map_or(Ok(()), |relay| {
            Err(Error::failed(format!("relay {relay} is running route \"{}\"", self.route_name()))
                .with_help(
                    "stop all of its relays; the lease of one that was killed runs out in seconds",
                ))
        })
    }

    /// Returns whether there are any.
    async fn plan_parked(&self, plan: &mut Teardown) -> Result<bool> {
        let parked = self.list_parked(&Selection::All, PARKED_EVENTS_NAMED).await?;
        let count = parked.rejected + parked.waiting;
        if count > 0 {
            let ids: Vec<_> = parked.events.iter().map(|event| event.id.as_str()).collect();
            let more = if count > ids.len() as u64 { ", …" } else { "" };
            plan.losses.push(format!("parked events ({count}): {}{more}", ids.join(", ")));
        }
        Ok(count > 0)
    }

    /// Consumers hold no lease and aren't recorded, so none is known to be the last.
    async fn plan_consumer(&self, plan: &mut Teardown) -> Result<()> {
        if self.has_state_tables().await? {
            self.plan_own_rows(plan);
            let tables = "postroom's own tables, which other consumers may be using";
            plan.leftovers.push(tables.to_owned());
        }
        plan.leftovers.push("the inbox, and the group's offsets in Kafka".to_owned());
        Ok(())
    }

    async fn plan_capture(&self, plan: &mut Teardown) -> Result<()> {
        let capture = Capture::new(&self.route)?;
        let db = Database::connect(&capture.address).await?;
        for name in capture.slot_names() {
            let Some(found) = slot::find(&db, &name).await? else { continue };
            if !found.is_lost {
                found.require_free()?;
            }
            let (removes, sql) =
                (format!("replication slot \"{name}\""), slot::drop_sql(&db, &name));
            plan.steps.push(Step { removes, sql, role: REPLICATOR, is_captures: true });
            plan.losses.push(format!("any changes that slot \"{name}\" holds unread"));
        }
        if let Some(sql) = capture.drop_debts_sql(&db).await? {
            let removes = "the slots that stand for unfinished snapshots".to_owned();
            plan.steps.push(Step { removes, sql, role: REPLICATOR, is_captures: true });
        }
        let removes = format!("publication \"{}\"", capture.publication);
        match capture.drop_publication_sql(&db).await? {
            Some(sql) => {
                plan.steps.push(Step { removes, sql, role: "its owner", is_captures: true })
            }
            None => plan
                .leftovers
                .push("the tables, and any publication that others made or use".to_owned()),
        }
        db.close().await;
        if self.has_state_tables().await? {
            self.plan_own_rows(plan);
        }
        Ok(())
    }

    async fn plan_slot(&self, own: Option<&RouteState>, plan: &mut Teardown) -> Result<()> {
        let Some(name) = own.and_then(|own| own.slot.as_ref()).map(|slot| &slot.name) else {
            return Ok(());
        };
        let Some(found) = slot::find(&self.db, name).await? else { return Ok(()) };
        if !found.is_lost {
            found.require_free()?;
        }
        plan.steps.push(Step {
            removes: format!("replication slot \"{name}\""),
            sql: slot::drop_sql(&self.db, name),
            role: REPLICATOR,
            is_captures: false,
        });
        let also = match own.is_some_and(RouteState::is_owner) {
            true => "; those whose rows the application has deleted are nowhere else",
            false => "",
        };
        // A slot that is too broken to read is the one that most needs to be dropped.
        match unread::count(&self.db, &self.home, name, None).await {
            Ok(unread) if unread.events == 0 && unread.is_all => {}
            Ok(unread) => plan.losses.push(format!(
                "unread events in the slot ({}{}){also}",
                if unread.is_all { "" } else { "at least " },
                unread.events
            )),
            Err(error) => {
                let cause = error.to_string();
                let cause = cause.lines().next().unwrap_or_default();
                plan.losses
                    .push(format!("any unread events in the slot, which can't be read: {cause}"));
            }
        }
        Ok(())
    }

    async fn plan_publication_and_trigger(&self, plan: &mut Teardown) -> Result<()> {
        let name = names::of_table(&self.home);
        let function = format!("{}()", self.home.sibling(&name).quoted(Dialect::Postgres));
        let sql = format!(
            "SELECT EXISTS (SELECT FROM pg_publication WHERE pubname = '{name}'), to_regprocedure({}) IS NOT NULL",
            self.db.literal(&function)
        );
        let present = self.db.query_one(sql).await?;
        if present.is_true(0) {
            plan.remove(format!("publication \"{name}\""), format!("DROP PUBLICATION {name};"));
        }
        if present.is_true(1) {
            // While this waits for its lock, so do the application's inserts.
            let sql = do_block(&format!(
                "SET LOCAL lock_timeout = '500ms'; DROP TRIGGER IF EXISTS {name} ON {}; DROP FUNCTION {function};",
                self.home.quoted(Dialect::Postgres)
            ));
            plan.remove(format!("NOTIFY trigger \"{name}\" and its function"), sql);
        }
        Ok(())
    }

    async fn plan_state(&self, others: &[RouteState], plan: &mut Teardown) -> Result<()> {
        if self.has_state_tables().await?
            && let Some(user) = self.other_user_of_state(others).await?
        {
            self.plan_own_rows(plan);
            plan.leftovers.push(format!("postroom's own tables, for {user}"));
            return Ok(());
        }
        let mut present = Vec::new();
        for name in state::all_tables() {
            if catalog::exists(&self.db, &self.home.sibling(name)).await? {
                present.push(name);
            }
        }
        if !present.is_empty() {
            let drop = |name: &&str| format!("DROP TABLE {};", self.state_table(name));
            let sql = present.iter().map(drop).collect();
            plan.remove(format!("postroom's own tables ({})", present.join(", ")), sql);
        }
        Ok(())
    }

    async fn other_user_of_state(&self, others: &[RouteState]) -> Result<Option<String>> {
        let with_parked = self.others_with_parked().await?;
        let others = others.iter().map(|other| format!("route \"{}\"", other.name));
        if let Some(route) = others.chain(with_parked).next() {
            return Ok(Some(route));
        }
        // An inbox that `init` created may have consumers, of which there is no other record.
        let sql = format!("SELECT table_name FROM {}", self.state_table(FORMATS));
        for row in self.db.query(sql).await? {
            let table = catalog::describe(&self.db, &self.home.sibling(row.text(0))).await?;
            if table.is_some_and(|table| table.column("consumer").is_some()) {
                return Ok(Some(format!("the consumers of inbox \"{}\"", row.text(0))));
            }
        }
        Ok(None)
    }

    fn plan_own_rows(&self, plan: &mut Teardown) {
        let delete = |table| match table {
            ROUTES => Routes::new(&self.db, &self.home).delete_sql(&self.route.state_key()),
            _ => format!("DELETE FROM {} WHERE {};", self.state_table(table), self.is_own_sql()),
        };
        let removes = "the route's rows in postroom's own tables".to_owned();
        plan.remove(removes, WRITTEN_TABLES.map(delete).concat());
    }

    async fn plan_unsent(&self, own: Option<&RouteState>, plan: &mut Teardown) -> Result<()> {
        if self.table.is_none() {
            return Ok(());
        }
        let mut table = format!("table \"{}\" and all its rows", self.home);
        // A table that can't be made sense of any more must not keep its slot alive.
        if own.is_some_and(RouteState::is_owner)
            && let Ok(outbox) = self.outbox().await
        {
            let sql = format!(
                "SELECT count(*) FROM {} WHERE {}",
                outbox.quoted_name(),
                outbox.unsent_sql()
            );
            let unsent = self.db.without_time_limit().query_one(sql).await?;
            table += &format!(" ({} unsent)", unsent.text(0));
        }
        plan.leftovers.push(table);
        Ok(())
    }
}
