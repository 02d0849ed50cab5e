//! Getting the captured tables published, without harm to the application.
//!
//! Once a table's updates and deletes are published, PostgreSQL refuses them unless the table has a
//! replica identity, all of which is published. So no other table is ever published in that way, and one
//! that loses its identity is taken out. A connector gets such a table's inserts from a second publication.
//! Generated columns are published wherever the server can, since a migration may add one at any time.

mod amendment;
mod creation;
mod hazard;
mod identity;
mod new_tables;

use postroom::Dialect;
use postroom_debezium::PublicationMode;

pub(super) use self::amendment::Amendment;
use self::hazard::WITH_GENERATED;
pub(super) use self::hazard::{Cause, Hazard};
pub(super) use self::new_tables::{plan_teardown, stale_marks};
use super::Capture;
use super::catalog::oid_array;
use super::fitness::complain;
use super::ledger::Ledger;
use super::survey::{Candidate, Publication, Survey};
use crate::contract::Plan;
use crate::sql::Database;
use crate::{Error, Finding, Result};

/// Tells a publication that may be extended from one that someone else looks after.
pub(super) const OWN_COMMENT: &str = "Created by postroom, which adds the tables that it captures.";

pub(super) fn quoted(name: &str) -> String {
    Dialect::Postgres.identifier(name)
}

/// Whether the condition holds, and this role may write here and owns the tables.
async fn may(db: &Database, condition: &str, tables: &[u32]) -> Result<bool> {
    let sql = format!(
        "SELECT {condition} AND current_setting('transaction_read_only') = 'off' AND NOT EXISTS (
            SELECT FROM pg_class WHERE oid = ANY({}) AND NOT pg_has_role(relowner, 'USAGE'))",
        oid_array(tables.iter().copied())
    );
    db.is_true(sql).await
}

/// Works out what to change, and leaves `survey` as it will be then.
pub(super) struct Publisher<'a> {
    pub(super) db: &'a Database,
    pub(super) capture: &'a Capture,
    pub(super) survey: &'a mut Survey,
    /// What the slot has followed so far.
    pub(super) ledger: &'a mut Ledger,
    pub(super) takes_over: bool,
    pub(super) plan: &'a mut Plan,
    pub(super) amendments: Vec<Amendment>,
}

/// What the second publication has to agree with.
#[derive(Clone, Copy)]
struct Settings {
    /// Whether postroom adds tables to it.
    is_managed: bool,
    has_old_rows: bool,
    is_via_root: bool,
    has_generated: bool,
}

impl Publisher<'_> {
    pub(super) async fn plan(mut self) -> Result<Vec<Amendment>> {
        self.plan_identities().await?;
        let settings = match self.survey.publication.clone() {
            None => self.plan_creation().await,
            Some(publication) => self.plan_changes(&publication).await,
        };
        if let Some(settings) = self.plan.require("publication", settings)? {
            self.plan_new_tables(settings).await?;
        }
        Ok(self.amendments)
    }

    async fn plan_changes(&mut self, publication: &Publication) -> Result<Settings> {
        let (capture, name) = (self.capture, &self.capture.publication);
        let has_old_rows = publication.updates || publication.deletes;
        let is_managed = !capture.is_shadow
            && !publication.has_all_tables
            && match capture.publication_mode {
                None | Some(PublicationMode::AllTables) => publication.is_own(),
                Some(mode) => mode == PublicationMode::Filtered,
            };
        self.require_operations(publication)?;
        self.plan_release(publication)?;
        let gains_generated = has_old_rows
            && self.survey.can_publish_generated()
            && !publication.has_generated
            && publication.may_gain_generated(capture);
        if gains_generated {
            let sql = format!("ALTER PUBLICATION {} SET ({WITH_GENERATED});", quoted(name));
            let purpose = format!("have publication \"{name}\" send generated columns");
            self.amendments.push(Amendment::new(purpose, sql).needed());
            self.ledger.header.notes.publication = None;
        }
        let has_generated = publication.has_generated || gains_generated;
        let settings = Settings {
            is_managed,
            has_old_rows,
            is_via_root: publication.is_via_root,
            has_generated,
        };

        let (mut tables, mut problems) = (std::mem::take(&mut self.survey.captured), Vec::new());
        for table in tables.iter_mut().filter(|table| table.unlogged().is_none()) {
            let mut is_published = true;
            for member in table.members().to_vec() {
                match self.plan_member(publication, settings, &member).await {
                    Ok(has_it) => is_published &= has_it,
                    Err(error) if error.is_outage() => return Err(error),
                    Err(error) => {
                        is_published = false;
                        problems.push((table.clone(), error));
                    }
                }
            }
            table.is_published = is_published;
        }
        // A connector's filters are often wider than its publication on purpose.
        let sends_nothing =
            tables.iter().all(|table| !table.is_published && table.hazard.is_none())
                && capture.publication_mode != Some(PublicationMode::NoTables)
                && !(capture.is_plain() && tables.iter().any(|table| self.knows(table)));
        self.survey.captured = tables;
        for (table, problem) in problems {
            match sends_nothing {
                true => self.plan.refuse("publication", problem),
                false => complain(self.plan, "publication", capture, self.ledger, &table, problem),
            }
        }
        Ok(settings)
    }

    fn require_operations(&mut self, publication: &Publication) -> Result<()> {
        let (capture, name) = (self.capture, &self.capture.publication);
        let has_changes =
            publication.updates && publication.deletes || capture.needs_only_inserts();
        let is_an_outboxs = !publication.updates && !publication.deletes && !publication.truncates;
        if !has_changes && is_an_outboxs && publication.is_own() && !capture.is_plain() {
            let problem =
                format!("publication \"{name}\" was created for an outbox, and has only inserts");
            return Err(
                Error::failed(problem).with_fix("give this connector its own publication.name")
            );
        }
        if !publication.inserts || !has_changes || capture.is_plain() && !publication.truncates {
            let problem =
                format!("publication \"{name}\" leaves out inserts, updates, deletes or truncates");
            let fix = format!(
                "once all its tables have a replica identity, run ALTER PUBLICATION {} SET \
                 (publish = 'insert, update, delete, truncate');",
                quoted(name)
            );
            let error = Error::failed(problem).with_fix(fix);
            self.plan.refuse_or_warn("publication", capture.is_plain(), error);
        }
        Ok(())
    }

    /// Unpublishes the tables that have left a `--capture`, so that they can lose their key unharmed.
    /// If all have, this is more likely another route under the same name, and would consume its changes.
    fn plan_release(&mut self, publication: &Publication) -> Result<()> {
        let Self { capture, survey, ledger, .. } = self;
        let followed = ledger.tables.iter().filter(|(_, entry)| entry.is_followed());
        let left = followed.clone().filter_map(|(_, entry)| {
            let oid = entry.oid().filter(|oid| survey.owner_of(*oid).is_none())?;
            survey.all.iter().find(|table| table.oid == oid && table.membership.is_some())
        });
        let left = Vec::from_iter(left.filter(|_| capture.is_plain()));
        let is_kept =
            |name: &String| capture.tables.includes_name(name) || survey.named(name).is_some();
        let is_another_route = !ledger.tables.keys().any(is_kept) && !self.takes_over;
        if let Some(table) = left.first().filter(|_| is_another_route) {
            let problem =
                format!("slot \"{}\" captures other tables, such as {table}", capture.slot);
            return Err(Error::failed(problem).with_fix(
                "give this route a name of its own with --name, or pass --take-over to give them up",
            ));
        }
        if publication.is_own() && publication.is_writable && !capture.is_shadow {
            let removals =
                left.into_iter().map(|table| Amendment::removal(&capture.publication, table));
            self.amendments.extend(removals);
        }
        Ok(())
    }

    /// Returns whether the table will be published. A connector's may yet get into the second publication.
    async fn plan_member(
        &mut self,
        publication: &Publication,
        settings: Settings,
        table: &Candidate,
    ) -> Result<bool> {
        let (capture, name) = (self.capture, &self.capture.publication);
        let is_writable = publication.is_writable.to_string();
        let is_in_it = table.is_published && !table.is_insert_only;
        if let Some(hazard) = table.hazard.as_ref().filter(|_| settings.has_old_rows) {
            let is_removable =
                settings.is_managed && publication.is_own() && table.membership.is_some();
            if is_in_it && !(is_removable && may(self.db, &is_writable, &[table.oid]).await?) {
                self.plan.note("publication", [hazard.warning(&quoted(name))]);
                return Ok(true);
            }
            self.amendments.extend(is_in_it.then(|| Amendment::removal(name, table)));
            return match capture.is_plain() || !settings.is_managed && !table.is_insert_only {
                true => Err(hazard.refusal(&quoted(name))),
                false => Ok(table.is_insert_only),
            };
        }
        if table.is_published || capture.is_plain() && table.layout.unlogged_identity.is_some() {
            return Ok(table.is_published);
        }
        let addition = Amendment::addition(name, table);
        let missing = Error::failed(format!(
            "table \"{table}\" is not in publication \"{name}\", so its changes would never be sent"
        ));
        if !settings.is_managed {
            return Err(missing.with_fix(addition.sql));
        }
        if !may(self.db, &is_writable, &[table.oid]).await? {
            return Err(missing.with_fix(format!("as its owner, run {}", addition.sql)));
        }
        self.amendments.push(addition);
        Ok(true)
    }

    fn knows(&self, table: &Candidate) -> bool {
        self.ledger.tables.contains_key(&table.ledger_name())
    }

    fn warn(&mut self, problem: Error) {
        self.plan.note("publication", [Finding::from(problem).into_warning()]);
    }
}
