//! Publishing the tables that are created later, and the inserts of those that have no replica identity.
//!
//! # Why a new table loses no change, and no migration fails
//!
//! An event trigger publishes a matching table within the transaction that creates it, or that gives it a
//! key while it is empty. It adds the table to both publications at once, which is how a survey knows that
//! the table had no rows then. It also takes out a table that loses its key. It waits only briefly
//! for a lock, and swallows every error: the relay then adds the table, with a snapshot.
//!
//! `FOR ALL TABLES` would need no trigger, but fails the updates of every keyless table. With only inserts
//! it fails none, but misses a new table's updates and deletes until a relay comes by.

use postroom::{Dialect, TableName};
use sha2::{Digest, Sha256};

use super::creation::{MAY_CREATE, comment_sql, create_sql};
use super::{Amendment, Publisher, Settings, may, quoted};
use crate::Result;
use crate::capture::postgres::Capture;
use crate::capture::postgres::fitness::is_named_by_connector;
use crate::capture::postgres::survey::{Candidate, Survey};
use crate::contract::Teardown;
use crate::spec::Risk;
use crate::sql::Database;
use crate::sql::postgres::do_block;
use crate::store::table_names;

const SCHEMA: &str = "postroom_triggers";

struct Trigger {
    name: String,
    /// Its function's, if it is there and enabled.
    body: Option<String>,
    exists: bool,
    may_be_changed: bool,
}

impl Trigger {
    async fn find(db: &Database, capture: &Capture) -> Result<Self> {
        let name = format!("postroom_publish_{}", hex::encode(&Sha256::digest(&capture.slot)[..8]));
        let sql = format!(
            "SELECT CASE evtenabled WHEN 'A' THEN prosrc END AS body, evtname IS NOT NULL AS exists,
                 current_setting('transaction_read_only') = 'off' AND (current_setting('is_superuser') = 'on'
                 OR EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_superuser' AND pg_has_role(oid, 'USAGE'))
                 ) AS may_be_changed
             FROM (SELECT) one LEFT JOIN pg_event_trigger ON evtname = '{name}' LEFT JOIN pg_proc p ON p.oid = evtfoid"
        );
        let row = db.query_one(sql).await?;
        let (exists, may_be_changed) = (row.is_true("exists")?, row.is_true("may_be_changed")?);
        Ok(Self { name, body: row.optional("body")?, exists, may_be_changed })
    }

    fn body(db: &Database, capture: &Capture) -> String {
        let own_tables = Vec::from_iter(table_names().map(|name| db.literal(name)));
        format!(
            include_str!("new_tables.sql"),
            publication = db.literal(&capture.publication),
            inserts = db.literal(&capture.inserts_publication()),
            own_tables = own_tables.join(", "),
            pattern = db.literal(&capture.table_regex()),
        )
    }

    fn function(&self) -> String {
        TableName::new(Some(SCHEMA), &self.name).quoted(Dialect::Postgres)
    }

    fn create_sql(&self, db: &Database, capture: &Capture, body: &str) -> String {
        // Another migration may hold the publication. No snapshot makes up for an outbox's first events.
        let patience = if capture.needs_only_inserts() { "1min" } else { "100ms" };
        let (name, function) = (&self.name, self.function());
        format!(
            "CREATE SCHEMA IF NOT EXISTS {SCHEMA}; DROP FUNCTION IF EXISTS {function} CASCADE;
             CREATE FUNCTION {function}() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER
                 SET search_path = pg_catalog, pg_temp SET jit = off SET lock_timeout = '{patience}' AS {};
             CREATE EVENT TRIGGER {name} ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA', 'DROP INDEX')
                 EXECUTE FUNCTION {function}();
             ALTER EVENT TRIGGER {name} ENABLE ALWAYS;",
            db.literal(body)
        )
    }

    fn drop_sql(&self) -> String {
        let schema = format!(
            "DROP SCHEMA {SCHEMA}; EXCEPTION WHEN dependent_objects_still_exist THEN NULL;"
        );
        format!("DROP FUNCTION {} CASCADE; {}", self.function(), do_block(&schema))
    }
}

impl Publisher<'_> {
    pub(super) async fn plan_new_tables(&mut self, settings: Settings) -> Result<()> {
        let (db, capture) = (self.db, self.capture);
        if capture.is_shadow {
            return Ok(());
        }
        let trigger = Trigger::find(db, capture).await?;
        let is_open = settings.is_managed && capture.may_gain_tables(self.survey);
        let has_all_inserts = self.survey.inserts.as_ref().is_some_and(|it| it.has_all_tables);
        let wants_trigger = is_open && !has_all_inserts;
        let gets_trigger = wants_trigger && trigger.may_be_changed;

        let is_keyless = |table: &&Candidate| {
            let is_in_main =
                table.is_published && !table.is_insert_only && table.membership.is_none();
            table.hazard.is_some() && table.is_logged && !is_in_main
        };
        let has_keyless = !capture.is_plain() && settings.is_managed && settings.has_old_rows;
        let members =
            self.survey.captured.iter().flat_map(Candidate::members).filter(|_| has_keyless);
        let mut keyless = Vec::from_iter(members.filter(is_keyless).cloned());
        keyless.sort_by_key(|table| table.oid);
        keyless.dedup_by_key(|table| table.oid);
        // A slot can't be read with a publication that is younger, so it is made before it is needed.
        let may_need_inserts = has_keyless && is_open && !capture.needs_only_inserts();
        let mut has_inserts = self.survey.inserts.is_some();
        if !has_inserts && (gets_trigger || may_need_inserts || !keyless.is_empty()) {
            has_inserts = self.plan_inserts_publication(settings).await?;
        }
        for table in keyless {
            self.plan_inserts(&table, has_inserts).await?;
        }

        let body = Trigger::body(db, capture);
        if gets_trigger && trigger.body.as_ref() != Some(&body) {
            let purpose =
                format!("create event trigger \"{}\", which publishes new tables", trigger.name);
            self.amendments.push(
                Amendment::new(purpose, trigger.create_sql(db, capture, &body)).dispensable(),
            );
        } else if trigger.exists && trigger.may_be_changed && !wants_trigger && !is_open {
            let purpose = format!("drop event trigger \"{}\"", trigger.name);
            self.amendments.push(Amendment::new(purpose, trigger.drop_sql()).dispensable());
        } else if wants_trigger && !gets_trigger && trigger.body != Some(body) {
            self.require_no_new_outboxes(settings);
        }
        Ok(())
    }

    /// Returns whether it will be there.
    async fn plan_inserts_publication(&mut self, settings: Settings) -> Result<bool> {
        let name = self.capture.inserts_publication();
        let may_create = may(self.db, MAY_CREATE, &[]).await?;
        let sql = create_sql(&name, "", "insert, truncate", settings) + &comment_sql(&name);
        let creation = Amendment::new(format!("create publication \"{name}\""), sql);
        self.amendments.extend(may_create.then(|| creation.dispensable()));
        Ok(may_create)
    }

    async fn plan_inserts(&mut self, table: &Candidate, has_publication: bool) -> Result<()> {
        let Some(hazard) = &table.hazard else { return Ok(()) };
        let capture = self.capture;
        let wants_all_changes =
            is_named_by_connector(capture, table) && !capture.needs_only_inserts();
        if wants_all_changes && !self.knows(table) {
            self.plan.refuse("publication", hazard.refusal(&quoted(&capture.publication)));
            return Ok(());
        }
        let inserts = self.survey.inserts.as_ref();
        let mut is_in =
            table.inserts_membership.is_some() || inserts.is_some_and(|it| it.has_all_tables);
        let is_writable = inserts.map_or(has_publication, |found| found.is_writable);
        if !is_in && may(self.db, &is_writable.to_string(), &[table.oid]).await? {
            self.amendments.push(Amendment::addition(&self.capture.inserts_publication(), table));
            is_in = true;
        }
        self.warn(hazard.shortfall(&quoted(&self.capture.publication), is_in));
        Ok(())
    }

    /// A snapshot can't make up for an outbox's first inserts, whose rows may have been deleted since.
    fn require_no_new_outboxes(&mut self, settings: Settings) {
        let Some(connector) = self.capture.connector.as_ref() else { return };
        let has_patterns = connector.has_table_list() && connector.named_tables().is_none();
        if !connector.needs_only_inserts() || !has_patterns {
            return;
        }
        let name = self.capture.inserts_publication();
        let sql = create_sql(&name, " FOR ALL TABLES", "insert", settings);
        let problem = "table.include.list matches outboxes that are yet to be created, and this role can't \
                       have those published from their first event";
        let fix =
            format!("as a superuser, run DROP PUBLICATION IF EXISTS {}; {sql}", quoted(&name));
        self.plan.risk("publication", Risk::NewTables, problem.to_owned(), &fix);
    }
}

/// A table that stayed in both would get round a row filter or a column list that is given to it later.
pub(in crate::capture) fn stale_marks(capture: &Capture, survey: &Survey) -> Vec<Amendment> {
    let is_writable = survey.inserts.as_ref().is_some_and(|it| it.is_writable && it.is_own());
    let is_in_both = |it: &&Candidate| it.membership.is_some() && it.inserts_membership.is_some();
    let tables =
        survey.all.iter().filter(|_| is_writable && survey.reads_inserts).filter(is_in_both);
    tables.map(|table| Amendment::removal(&capture.inserts_publication(), table)).collect()
}

pub(in crate::capture) async fn plan_teardown(
    db: &Database,
    capture: &Capture,
    plan: &mut Teardown,
) -> Result<()> {
    let trigger = Trigger::find(db, capture).await?;
    if trigger.exists {
        plan.remove_by_sql(
            format!("event trigger \"{}\"", trigger.name),
            "a superuser",
            db,
            trigger.drop_sql(),
        );
    }
    Ok(())
}
