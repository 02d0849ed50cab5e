//! `postroom init`: the SQL that makes a database ready, to print or to run.

mod adopt;
mod grants;
mod inbox;
mod plan;

use std::time::Duration;

use postroom::Dialect;

use self::plan::Step;
use crate::db::{Address, Database};
use crate::retry::{Backoff, Trouble};
use crate::state::POSTGRES_DDL_LOCK;
use crate::{Error, Result, Route};

/// With a lock timeout of its own, a step that can't get its lock fails quickly, and is tried again.
const LOCK_PATIENCE: Duration = Duration::from_secs(60);

/// What to prepare: the route's table, for its mode or, if it has none, for both.
#[derive(Debug, Clone, Default)]
pub struct Init {
    pub route: Route,
    /// Prepares an inbox instead of an outbox.
    pub inbox: bool,
    /// Creates the outbox with a partition for each day.
    pub daily_partitions: bool,
    pub app_role: Option<String>,
    pub relay_role: Option<String>,
}

impl Init {
    fn table(&self) -> postroom::TableName {
        let table = &self.route.table;
        if self.inbox { self.route.inbox_table_or(Some(table)) } else { table.clone() }
    }

    /// The SQL, for a migration tool. Changes nothing.
    pub async fn script(&self) -> Result<String> {
        let bare_dialect = match self.route.from.as_ref().map(|url| url.exposed()) {
            Some("postgres" | "postgresql") => Some(Dialect::Postgres),
            Some("sqlite") => Some(Dialect::Sqlite),
            Some("mysql" | "mariadb") => Some(Dialect::MySql),
            _ => None,
        };
        let steps = match bare_dialect {
            Some(dialect) => plan::for_empty_database(self, dialect)?,
            None => match Address::of_source(&self.route)? {
                Address::Sqlite(file) if !file.exists() => {
                    plan::for_empty_database(self, Dialect::Sqlite)?
                }
                address => plan::for_database(self, &connect_to_print(&address).await?).await?,
            },
        };
        Ok(steps.iter().map(Step::to_string).collect::<Vec<_>>().join("\n"))
    }

    /// Runs the steps that are still needed. It is safe to repeat, and to interrupt.
    pub async fn apply(&self) -> Result<()> {
        let address = Address::of_source(&self.route)?;
        grants::require_settings_apply(self, address.dialect())?;
        let db = Database::connect_or_create(&address).await?.without_time_limit();
        grants::require_roles_exist(self, &db).await?;
        let mut changed = false;
        for step in plan::for_database(self, &db).await?.iter().filter(|step| !step.is_done) {
            step.caveat.inspect(|caveat| tracing::warn!("{caveat}"));
            match (run_step(&db, step).await, step.if_refused) {
                (Ok(()), _) => tracing::info!("{}", step.purpose),
                (Err(error), Some(consequence)) if !error.is_outage() => {
                    let help =
                        format!("{consequence}, have someone who may do so run: {}", step.sql);
                    tracing::warn!("{}", error.context("skipped a step").with_help(help));
                }
                (Err(error), _) => {
                    return Err(error.context(format_args!("cannot {}", step.purpose)));
                }
            }
            changed = true;
        }
        let (kind, table) = (if self.inbox { "inbox" } else { "outbox" }, self.table());
        tracing::info!(
            "{kind} \"{table}\" in {address} is {}ready",
            if changed { "" } else { "already " }
        );
        db.close().await;
        Ok(())
    }
}

async fn connect_to_print(address: &Address) -> Result<Database> {
    Database::connect(address).await.map_err(|error| match error.is_outage() {
        true => error.with_help(
            "check the host and the port; `postroom init postgres --print` needs no server",
        ),
        false => error,
    })
}

async fn run_step(db: &Database, step: &Step) -> Result<()> {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(3));
    let mut trouble = Trouble::new("database");
    loop {
        let result = match db.dialect() {
            _ if step.outside_transaction => db.execute(step.sql.clone()).await.map(|_| ()),
            Dialect::MySql => db
                .execute(format!("SET SESSION lock_wait_timeout = 1; {}", step.sql))
                .await
                .map(|_| ()),
            Dialect::Postgres => {
                db.execute_atomically(format!("{POSTGRES_DDL_LOCK}{}", step.sql)).await
            }
            _ => db.execute_atomically(step.sql.clone()).await,
        };
        let error: Error = match result {
            Err(error) if error.is_outage() && !step.outside_transaction => error,
            result => return result,
        };
        let error = error.with_help("a long transaction is using the table; end it, or try later");
        if trouble.report(&error) >= LOCK_PATIENCE {
            return Err(error);
        }
        tokio::time::sleep(backoff.next_delay()).await;
    }
}
