//! Polling only where a table's numbers follow the commits of each key's writers.

use super::Start;
use crate::contract::Plan;
use crate::outbox::Outbox;
use crate::outbox::dialect::OrderFault;
use crate::spec::{Mode, Risk};
use crate::sql::Database;
use crate::store::Phase;
use crate::{Error, Finding, Result};

/// Events with no key have no order to keep.
async fn fault(db: &Database, outbox: &Outbox) -> Result<Option<OrderFault>> {
    if outbox.layout.has_key() { outbox.sql().order_fault(db, outbox).await } else { Ok(None) }
}

pub(crate) async fn is_kept(db: &Database, outbox: &Outbox) -> Result<bool> {
    Ok(fault(db, outbox).await?.is_none())
}

impl Start<'_> {
    /// `phase` is that of a route that tails.
    pub(super) async fn plan_order(&self, phase: Option<Phase>, plan: &mut Plan) -> Result<()> {
        let Self { db, outbox, claim, .. } = *self;
        let table = &outbox.table.name;
        let mode = if self.spec.is_tailed_tenant() { Mode::Tail } else { claim.mode };
        let Some(OrderFault { cause, fix, cure }) = fault(db, outbox).await? else {
            // The WAL has a row's first number, and the table its last.
            let layout = &outbox.layout;
            let is_renumbered = layout.has_key()
                && layout.seq.as_ref().is_some_and(|seq| seq.name == layout.id.name);
            let error = Error::failed(format!("the order trigger may give a row of \"{table}\" another \"{}\", which is its id too", layout.id.name))
                .with_fix("give events an id of their own, and name it with --column id=NAME, or use --mode poll");
            plan.require(
                "order",
                if is_renumbered && mode == Mode::Tail { Err(error) } else { Ok(()) },
            )?;
            return Ok(());
        };
        let problem =
            format!("table \"{table}\" may not have a key's events in commit order: {cause}");
        match cure.filter(|_| self.was_made_by_init) {
            Some(sql) => {
                let is_needed = mode == Mode::Poll && !self.route.accepts(Risk::Order);
                let db = db.clone();
                plan.step(format!("add the order trigger to \"{table}\""), async move {
                    match db.execute(db.syntax().migration(&sql)).await {
                        Err(error) if is_needed => return Err(error),
                        Err(error) => error.context("cannot add the order trigger").warn(),
                        Ok(_) => {}
                    }
                    Ok(())
                });
            }
            None if mode == Mode::Poll => plan.risk("order", Risk::Order, problem, fix),
            // Nothing can tell in which order the rows that are there were committed.
            None if phase == Some(Phase::Drain)
                && outbox.has_rows(db, &outbox.to_send_sql()).await? =>
            {
                let (start, fix) = match outbox.sql().may_renumber() {
                    true => ("the slot", "`postroom init URL` cures it for any later drain"),
                    false => {
                        ("tailing begins", "none is possible, as no order of commits was kept")
                    }
                };
                let problem = format!("{problem}; that concerns only the rows from before {start}");
                plan.note("order", [Finding::warning(problem, fix)]);
            }
            None => {}
        }
        Ok(())
    }
}
