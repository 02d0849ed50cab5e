//! The steps that take a database from what it has to what a route needs.

use std::fmt;

use postroom::{Dialect, TableName, ddl};

use super::grants::{self, Rights};
use super::{Init, adopt, inbox};
use crate::chores::partitions;
use crate::config::Mode;
use crate::db::Database;
use crate::db::postgres::do_block;
use crate::outbox::{Outbox, catalog};
use crate::source::names;
use crate::source::tail::publication;
use crate::state::{self, Formats};
use crate::{Error, Result};

/// Every step is safe to repeat.
#[derive(Debug, Default)]
pub(super) struct Step {
    /// Goes into a comment, so it holds no name of the user's.
    pub(super) purpose: &'static str,
    pub(super) sql: String,
    pub(super) outside_transaction: bool,
    /// It is printed, but needn't be run.
    pub(super) is_done: bool,
    /// Set if a route can do without the step: when it will be needed.
    pub(super) if_refused: Option<&'static str>,
    /// What the application's owner should know before it is run.
    pub(super) caveat: Option<&'static str>,
}

impl Step {
    pub(super) fn new(purpose: &'static str, sql: String) -> Self {
        Self { purpose, sql, ..Self::default() }
    }

    pub(super) fn for_tailing(self) -> Self {
        Self { if_refused: Some("before using --mode tail"), ..self }
    }

    pub(super) fn for_speed(self) -> Self {
        Self { if_refused: Some("to keep polls quick on a large table"), ..self }
    }

    /// DDL that waits for a lock makes every insert wait behind it, so it doesn't wait long.
    pub(super) fn briefly_locking(purpose: &'static str, statements: &[String]) -> Self {
        let body = format!("SET LOCAL lock_timeout = '500ms';\n    {}", statements.join("\n    "));
        Self::new(purpose, do_block(&body))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, rest) = self.purpose.split_at(1);
        writeln!(f, "-- {}{rest}.", first.to_uppercase())?;
        self.caveat.iter().try_for_each(|caveat| writeln!(f, "-- Note: {caveat}."))?;
        if self.outside_transaction {
            writeln!(f, "-- Run this step outside a transaction.")?;
        }
        writeln!(f, "{}", self.sql)
    }
}

/// What of the plan is in place already.
#[derive(Default)]
struct Present {
    /// Its name, if it was connected to.
    database: Option<String>,
    state_tables: bool,
    publication: bool,
    trigger: bool,
}

pub(super) fn for_empty_database(init: &Init, dialect: Dialect) -> Result<Vec<Step>> {
    grants::require_settings_apply(init, dialect)?;
    let (table, present) = (&init.table(), Present::default());
    let own = match init.inbox {
        true => inbox::steps(init, dialect, table, None, None),
        false => {
            let outbox = new_outbox(dialect, table, init.daily_partitions, false);
            complete_outbox(init, dialect, table, outbox, &present)
        }
    };
    Ok(after_state_tables(dialect, table, &present, own))
}

pub(super) async fn for_database(init: &Init, db: &Database) -> Result<Vec<Step>> {
    let dialect = db.dialect();
    grants::require_settings_apply(init, dialect)?;
    let found = catalog::describe(db, &init.table()).await?;
    let table = &match &found {
        Some(table) => table.name.clone(),
        None => with_schema(db, &init.table()).await?,
    };
    let formats = Formats::read(db, table).await?;
    let mut present =
        Present { state_tables: state::tables_exist(db, table).await?, ..Present::default() };
    if dialect == Dialect::Postgres {
        present.database =
            Some(db.query_one("SELECT current_database()".to_owned()).await?.text(0).to_owned());
        if let Some(found) = &found {
            (present.publication, present.trigger) = published_and_notifying(db, found).await?;
        }
    }
    let own = if init.inbox {
        inbox::steps(init, dialect, table, found.as_ref(), present.database.as_deref())
    } else {
        let found = found.map(|found| Outbox::new(found, &init.route)).transpose()?;
        let is_daily = has_daily_partitions(init, db, found.as_ref()).await?;
        let outbox = match found {
            Some(outbox) if !is_daily && !outbox.was_made_by_init(&formats) => {
                adopt::steps(db, outbox).await?
            }
            own => {
                let is_done = own.is_some_and(|own| own.was_made_by_init(&formats));
                new_outbox(dialect, table, is_daily, is_done)
            }
        };
        complete_outbox(init, dialect, table, outbox, &present)
    };
    Ok(after_state_tables(dialect, table, &present, own))
}

fn after_state_tables(
    dialect: Dialect,
    table: &TableName,
    present: &Present,
    own: Vec<Step>,
) -> Vec<Step> {
    let state_tables = Step::new("create postroom's own tables", state::tables_sql(dialect, table));
    [Step { is_done: present.state_tables, ..state_tables }].into_iter().chain(own).collect()
}

fn complete_outbox(
    init: &Init,
    dialect: Dialect,
    table: &TableName,
    (mut steps, rights): (Vec<Step>, Rights),
    present: &Present,
) -> Vec<Step> {
    if init.route.notify {
        steps.push(Step { is_done: present.trigger, ..notify_trigger(table) });
    }
    if dialect == Dialect::Postgres && init.route.mode != Some(Mode::Poll) {
        steps.push(Step { is_done: present.publication, ..publish(table) });
    }
    steps.extend(grants::for_outbox(init, dialect, table, present.database.as_deref(), &rights));
    steps
}

/// Where CREATE TABLE would put it, so that the script means the same to whoever runs it.
async fn with_schema(db: &Database, table: &TableName) -> Result<TableName> {
    if db.dialect() != Dialect::Postgres {
        return Ok(TableName::new(
            table.schema().filter(|_| db.dialect() == Dialect::MySql),
            table.name(),
        ));
    }
    let current = db.query_one("SELECT current_schema()".to_owned()).await?;
    Ok(TableName::new(table.schema().or(current.optional_text(0)), table.name()))
}

async fn published_and_notifying(db: &Database, table: &catalog::Table) -> Result<(bool, bool)> {
    let (name, oid) = (names::of_table(&table.name), table.oid);
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
                        WHERE pubname = '{name}' AND prrelid = {oid}),
                EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{name}')"
    );
    let row = db.query_one(sql).await?;
    Ok((row.is_true(0), row.is_true(1)))
}

async fn has_daily_partitions(init: &Init, db: &Database, found: Option<&Outbox>) -> Result<bool> {
    let Some(outbox) = found else { return Ok(init.daily_partitions) };
    let is_daily = partitions::are_postrooms(db, outbox).await?;
    if init.daily_partitions && !is_daily {
        return Err(Error::failed(format!(
            "table \"{}\" exists, and only a new outbox can be given partitions",
            outbox.table.name
        ))
        .with_help("name a new one with --table, or leave out --partition and use --retention"));
    }
    Ok(is_daily)
}

fn new_outbox(
    dialect: Dialect,
    table: &TableName,
    is_daily: bool,
    is_done: bool,
) -> (Vec<Step>, Rights) {
    let mut parts = match is_daily {
        true => vec![ddl::partitioned_outbox(table), partitions::setup_sql(table)],
        false => vec![ddl::outbox(dialect, table)],
    };
    parts.extend((dialect == Dialect::MySql).then(|| ddl::mysql_key_locks(table)));
    parts.push(state::record_formats_sql(dialect, table, &[(table.name(), ddl::OUTBOX_FORMAT)]));
    let mut rights = Rights::of_new_outbox();
    rights.has_daily_partitions = is_daily;
    (vec![Step { is_done, ..Step::new("create the outbox", parts.join("\n")) }], rights)
}

fn publish(table: &TableName) -> Step {
    let name = names::of_table(table);
    let body = format!(
        "IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = '{name}') THEN
        {}
    ELSIF NOT EXISTS (SELECT FROM pg_publication_tables WHERE pubname = '{name}' AND tablename = {}) THEN
        {}
    END IF;",
        publication::create_sql(table),
        Dialect::Postgres.literal(table.name()),
        publication::add_table_sql(table),
    );
    Step::new("publish the outbox's inserts, which only --mode tail needs", do_block(&body))
        .for_tailing()
}

fn notify_trigger(table: &TableName) -> Step {
    let name = names::of_table(table);
    let function = table.sibling(&name).quoted(Dialect::Postgres);
    let statements = [
        format!(
            "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NOTIFY {name}; RETURN NULL; END';"
        ),
        format!(
            "CREATE OR REPLACE TRIGGER {name} AFTER INSERT ON {}
        FOR EACH STATEMENT EXECUTE FUNCTION {function}();",
            table.quoted(Dialect::Postgres)
        ),
    ];
    Step::briefly_locking(
        "wake the relay on each insert, which makes writers commit in turn",
        &statements,
    )
}
