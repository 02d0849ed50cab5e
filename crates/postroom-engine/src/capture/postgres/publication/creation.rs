//! Creating a capture's publication.

use postroom_debezium::PublicationMode;

use super::hazard::WITH_GENERATED;
use super::{OWN_COMMENT, Publisher, Settings, may, quoted};
use crate::capture::postgres::fitness::complain;
use crate::capture::postgres::survey::{Candidate, Survey};
use crate::sql::postgres::BEFORE_PUBLISHING;
use crate::{Error, Result};

pub(super) const MAY_CREATE: &str = "has_database_privilege(current_database(), 'CREATE')";

/// `tables` follows the name, and `operations` is empty for all of them.
pub(super) fn create_sql(name: &str, tables: &str, operations: &str, settings: Settings) -> String {
    let operations = match operations {
        "" => String::new(),
        list => format!("publish = '{list}', "),
    };
    let generated =
        if settings.has_generated { format!("{WITH_GENERATED}, ") } else { String::new() };
    format!(
        "CREATE PUBLICATION {}{tables} WITH ({operations}{generated}publish_via_partition_root = {});",
        quoted(name),
        settings.is_via_root
    )
}

pub(super) fn comment_sql(name: &str) -> String {
    format!("COMMENT ON PUBLICATION {} IS '{OWN_COMMENT}';", quoted(name))
}

impl Publisher<'_> {
    pub(super) async fn plan_creation(&mut self) -> Result<Settings> {
        let (capture, name) = (self.capture, &self.capture.publication);
        let mode = capture.publication_mode;
        let logged =
            Vec::from_iter(self.survey.captured.iter().filter(|it| it.unlogged().is_none()));
        let has_hazard = match mode {
            Some(PublicationMode::AllTables) => self.survey.any_hazard.is_some(),
            _ => logged.iter().any(|table| table.hazard.is_some()),
        };
        let has_old_rows = !(has_hazard && capture.needs_only_inserts());
        let has_all_tables =
            mode == Some(PublicationMode::AllTables) && !(has_hazard && has_old_rows);
        // Through the root, a partition's changes keep their table even after it has been dropped.
        let has_root = logged.iter().any(|it| it.is_partitioned && !it.is_published_by_parts)
            && logged.iter().all(|it| it.captured_ancestor.is_none());
        let settings = Settings {
            is_managed: !has_all_tables && mode != Some(PublicationMode::NoTables),
            has_old_rows,
            is_via_root: has_root
                || capture.connector.as_ref().is_none_or(|it| it.publishes_via_partition_root),
            has_generated: has_old_rows && self.survey.can_publish_generated(),
        };
        let is_listed = |table: &&Candidate| {
            let is_unfit = capture.is_plain() && table.layout.unlogged_identity.is_some();
            settings.is_managed && !is_unfit && (table.hazard.is_none() || !has_old_rows)
        };
        let mut listed =
            Vec::from_iter(logged.iter().flat_map(|it| it.members()).filter(is_listed));
        listed.sort_by_key(|table| (&table.schema, &table.name));
        listed.dedup_by_key(|table| table.oid);
        // Without ONLY, the tables that inherit from one would be published too.
        let names = Vec::from_iter(listed.iter().map(|table| format!("ONLY {}", table.quoted())));
        let tables = match &names[..] {
            _ if has_all_tables => " FOR ALL TABLES".to_owned(),
            [] => String::new(),
            names => format!(" FOR TABLE {}", names.join(", ")),
        };
        let sql = create_sql(name, &tables, if has_old_rows { "" } else { "insert" }, settings);
        let oids = Vec::from_iter(listed.iter().map(|table| table.oid));

        for table in &mut self.survey.captured {
            let hazard = table.hazard.as_ref().filter(|_| capture.is_plain());
            let is_left_out = capture.is_plain() || settings.is_managed && has_old_rows;
            table.is_published = table.hazard.is_none() || !is_left_out;
            if let Some(refusal) = hazard.map(|hazard| hazard.refusal(&quoted(name))) {
                complain(self.plan, "publication", capture, self.ledger, table, refusal);
            }
        }
        let fix = format!("as the tables' owner, run {sql}");
        let obstacle = if capture.is_shadow {
            Some("--shadow forbids creating it")
        } else if mode == Some(PublicationMode::Disabled) {
            Some("publication.autocreate.mode forbids creating it")
        } else {
            let may_create = match has_all_tables {
                true => self.may_publish_all().await?,
                false => may(self.db, MAY_CREATE, &oids).await?,
            };
            (!may_create).then_some("this role may not create it")
        };
        if let Some(obstacle) = obstacle {
            let problem = format!("there is no publication \"{name}\", and {obstacle}");
            return Err(Error::failed(problem).with_fix(fix));
        }
        let (db, capture, name) = (self.db.clone(), capture.clone(), name.clone());
        self.plan.step(format!("create publication \"{name}\""), async move {
            let script = format!("{BEFORE_PUBLISHING}{sql}{}", comment_sql(&name));
            match db.execute_atomically(script).await {
                Ok(()) => tracing::info!("created publication \"{name}\""),
                // Another relay may have been quicker.
                Err(_) if Survey::take(&db, &capture, true).await?.publication.is_some() => {}
                Err(error) => return Err(error.with_fix(fix)),
            }
            Ok(())
        });
        Ok(settings)
    }

    /// Hosted servers grant more than the catalog shows, so this is found out by a dry run.
    async fn may_publish_all(&mut self) -> Result<bool> {
        let name = uuid::Uuid::new_v4().simple();
        let trial = format!("BEGIN; CREATE PUBLICATION postroom_{name} FOR ALL TABLES; ROLLBACK");
        if !may(self.db, "true", &[]).await? {
            return Ok(false);
        }
        match self.db.execute(trial).await {
            Err(error) if error.is_outage() => Err(error),
            outcome => Ok(outcome.is_ok()),
        }
    }
}
