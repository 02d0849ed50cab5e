//! Getting the captured tables published, without harm to the application.
//!
//! Once a table's updates and deletes are published, PostgreSQL refuses them unless the table has a
//! replica identity, all of which is published. So no other table is ever published in that way.
//! Generated columns are published wherever the server can, since a migration may add one at any time.

use postroom::Dialect;
use postroom_debezium::PublicationMode;

use super::Capture;
use super::comment::Note;
use super::hazard::WITH_GENERATED;
use super::survey::{Candidate, Publication, Survey};
use crate::contract::{Plan, PlanContext};
use crate::sql::Database;
use crate::sql::postgres::BEFORE_PUBLISHING;
use crate::{Error, Result};

/// Tells a publication that may be extended from one that someone else looks after.
pub(super) const OWN_COMMENT: &str = "Created by postroom, which adds the tables that it captures.";

pub(super) fn quoted(capture: &Capture) -> String {
    Dialect::Postgres.identifier(&capture.publication)
}

fn needs_only_inserts(capture: &Capture) -> bool {
    capture.connector.as_ref().is_some_and(|connector| connector.needs_only_inserts())
}

fn create_sql(capture: &Capture, survey: &Survey) -> Result<String> {
    let logged: Vec<_> = survey.captured.iter().filter(|t| t.unlogged.is_none()).collect();
    let (tables, hazard) = match capture.publication_mode {
        Some(PublicationMode::AllTables) => {
            (" FOR ALL TABLES".to_owned(), survey.any_hazard.as_ref())
        }
        mode if mode == Some(PublicationMode::NoTables) || logged.is_empty() => {
            (String::new(), None)
        }
        _ => {
            // Without ONLY, the tables that inherit from one would be published too.
            let names: Vec<_> = logged.iter().map(|t| format!("ONLY {}", t.quoted())).collect();
            let hazard = logged.iter().find_map(|t| t.hazard.as_ref());
            (format!(" FOR TABLE {}", names.join(", ")), hazard)
        }
    };
    let operations = match hazard {
        Some(_) if needs_only_inserts(capture) => "publish = 'insert', ".to_owned(),
        Some(hazard) => return Err(hazard.refusal(&quoted(capture))),
        None if survey.can_publish_generated => format!("{WITH_GENERATED}, "),
        None => String::new(),
    };
    // Through the root, a partition's changes keep their table even after it has been dropped.
    let has_root = logged.iter().any(|t| t.is_partitioned)
        && logged.iter().all(|t| t.captured_ancestor.is_none());
    let via_root = capture.connector.as_ref().is_none_or(|c| c.publishes_via_partition_root);
    Ok(format!(
        "CREATE PUBLICATION {}{tables} WITH ({operations}publish_via_partition_root = {});",
        quoted(capture),
        via_root || has_root
    ))
}

/// Adds the steps that publish the captured tables, and leaves `survey` as it will be after them.
/// `followed` is what the slot has followed so far.
pub(super) async fn plan(
    db: &Database,
    capture: &Capture,
    context: &PlanContext<'_>,
    survey: &mut Survey,
    followed: Option<&Note>,
    plan: &mut Plan,
) -> Result<()> {
    let Some(publication) = survey.publication.clone() else {
        let planned = plan_creation(db, capture, survey, plan).await;
        survey.captured.iter_mut().for_each(|table| table.is_published = true);
        let has_every_change = !needs_only_inserts(capture)
            && capture.publication_mode != Some(PublicationMode::NoTables);
        if plan.require("publication", planned)?.is_none() && has_every_change {
            // The creation stops at the first.
            let logged = survey.captured.iter().filter(|table| table.unlogged.is_none());
            for hazard in logged.filter_map(|table| table.hazard.as_ref()) {
                plan.refuse("publication", hazard.refusal(&quoted(capture)));
            }
        }
        return Ok(());
    };
    if let Some(followed) = followed {
        let planned =
            plan_release(db, capture, survey, followed, context.takes_over(&capture.route), plan)
                .await;
        plan.require("publication", planned)?;
        // The note comes first, or a crash would leave an added table looking as if taken over.
        if publication.is_writable
            && Note::find(&publication.comment, &capture.slot).as_ref() != Some(followed)
        {
            let (db, capture, note) = (db.clone(), capture.clone(), followed.clone());
            plan.step("note which tables the slot has followed", async move {
                note.write(&db, &capture).await
            });
        }
    }
    let planned = plan_additions(db, capture, survey, &publication, plan).await;
    plan.require("publication", planned).map(drop)
}

async fn plan_creation(
    db: &Database,
    capture: &Capture,
    survey: &Survey,
    plan: &mut Plan,
) -> Result<()> {
    let (name, sql) = (capture.publication.clone(), create_sql(capture, survey)?);
    let fix = format!("as the tables' owner, run {sql}");
    if capture.is_shadow || capture.publication_mode == Some(PublicationMode::Disabled) {
        let reason = if capture.is_shadow { "--shadow" } else { "publication.autocreate.mode" };
        let problem =
            format!("there is no publication \"{name}\", and {reason} forbids creating it");
        return Err(Error::failed(problem).with_fix(fix));
    }
    let may_create = match capture.publication_mode {
        // Hosted servers grant more than the catalog shows, so this is found out by a dry run.
        Some(PublicationMode::AllTables) => {
            let trial = format!(
                "BEGIN; CREATE PUBLICATION postroom_{} FOR ALL TABLES; ROLLBACK",
                uuid::Uuid::new_v4().simple()
            );
            may_publish(db, "true", &[]).await?
                && db
                    .execute(trial)
                    .await
                    .map(|_| true)
                    .or_else(|e| if e.is_outage() { Err(e) } else { Ok(false) })?
        }
        _ => {
            may_publish(
                db,
                "has_database_privilege(current_database(), 'CREATE')",
                &survey.captured,
            )
            .await?
        }
    };
    if !may_create {
        let problem =
            format!("there is no publication \"{name}\", and this role may not create it");
        return Err(Error::failed(problem).with_fix(fix));
    }
    let (db, capture) = (db.clone(), capture.clone());
    plan.step(format!("create publication \"{name}\""), async move {
        let comment = format!("COMMENT ON PUBLICATION {} IS '{OWN_COMMENT}';", quoted(&capture));
        match db.execute_atomically(format!("{BEFORE_PUBLISHING}{sql}{comment}")).await {
            Ok(()) => tracing::info!("created publication \"{name}\""),
            // Another relay may have been quicker.
            Err(_) if Survey::take(&db, &capture, true).await?.publication.is_some() => {}
            Err(error) => return Err(error.with_fix(fix)),
        }
        Ok(())
    });
    Ok(())
}

/// Whether the condition holds, and this role may write here and owns the tables.
async fn may_publish(db: &Database, condition: &str, tables: &[Candidate]) -> Result<bool> {
    let oids: Vec<_> = tables.iter().map(|table| table.oid.to_string()).collect();
    let sql = format!(
        "SELECT {condition} AND current_setting('transaction_read_only') = 'off' AND NOT EXISTS (
            SELECT FROM pg_class WHERE oid = ANY('{{{}}}') AND NOT pg_has_role(relowner, 'USAGE'))",
        oids.join(",")
    );
    db.is_true(sql).await
}

/// Unpublishes the tables that have left a `--capture`, so that they can lose their key unharmed.
/// If all have, this is more likely another route under the same name, and would consume its changes.
async fn plan_release(
    db: &Database,
    capture: &Capture,
    survey: &Survey,
    noted: &Note,
    takes_over: bool,
    plan: &mut Plan,
) -> Result<()> {
    let is_captured = |token: &&u32| survey.captured.iter().any(|table| table.token() == **token);
    let left: Vec<_> =
        noted.tables.iter().filter(|t| !is_captured(t)).map(u32::to_string).collect();
    if !capture.is_plain() || left.is_empty() {
        return Ok(());
    }
    let sql = format!(
        "SELECT prrelid::regclass FROM pg_publication_rel WHERE oid IN ({})",
        left.join(",")
    );
    let tables: Vec<String> = db.values(sql).await?;
    if let Some(table) = tables.first().filter(|_| left.len() == noted.tables.len() && !takes_over)
    {
        let slot = &capture.slot;
        return Err(Error::failed(format!(
            "slot \"{slot}\" captures other tables, such as {table}"
        ))
        .with_fix(
            "give this route a name of its own with --name, or pass --take-over to give them up",
        ));
    }
    let may_drop = survey.publication.as_ref().is_some_and(|p| p.is_own() && p.is_writable);
    for table in tables.into_iter().filter(|_| may_drop) {
        let (db, name) = (db.clone(), capture.publication.clone());
        let sql = format!("ALTER PUBLICATION {} DROP TABLE ONLY {table}", quoted(capture));
        plan.step(format!("take table {table} out of publication \"{name}\""), async move {
            db.execute(format!("{BEFORE_PUBLISHING}{sql}"))
                .await
                .map(|_| tracing::info!("took table {table} out of publication \"{name}\""))
        });
    }
    Ok(())
}

/// Adds what is missing, where that is allowed, and reports what is left.
async fn plan_additions(
    db: &Database,
    capture: &Capture,
    survey: &mut Survey,
    publication: &Publication,
    plan: &mut Plan,
) -> Result<()> {
    let (name, mode) = (&capture.publication, capture.publication_mode);
    let may_add = !capture.is_shadow
        && match mode {
            None => publication.is_own(),
            Some(mode) => mode == PublicationMode::Filtered,
        };
    let needs_identity = publication.updates || publication.deletes;
    let addition_sql = async |table: &Candidate| {
        if let Some(hazard) = table.hazard.as_ref().filter(|_| needs_identity) {
            return Err(hazard.refusal(&quoted(capture)));
        }
        let sql =
            format!("ALTER PUBLICATION {} ADD TABLE ONLY {};", quoted(capture), table.quoted());
        let missing = format!(
            "table \"{table}\" is not in publication \"{name}\", so its changes would never be sent"
        );
        if !may_add {
            return Err(Error::failed(missing).with_fix(sql));
        }
        let is_writable = publication.is_writable.to_string();
        if !may_publish(db, &is_writable, std::slice::from_ref(table)).await? {
            return Err(Error::failed(missing).with_fix(format!("as its owner, run {sql}")));
        }
        Ok(sql)
    };
    let has_changes = publication.updates && publication.deletes || needs_only_inserts(capture);
    if !has_changes && publication.is_own() {
        let problem =
            format!("publication \"{name}\" was created for an outbox, and has only inserts");
        return Err(Error::failed(problem).with_fix("give this connector its own publication.name"));
    }
    let lacks_generated = survey.can_publish_generated && !publication.has_generated;
    if needs_identity && lacks_generated && publication.may_gain_generated(capture) {
        let (db, name) = (db.clone(), quoted(capture));
        plan.step(format!("have publication {name} send generated columns"), async move {
            let sql = format!("{BEFORE_PUBLISHING}ALTER PUBLICATION {name} SET ({WITH_GENERATED})");
            db.execute(sql).await.map(drop)
        });
    }
    let published = survey.captured.iter().filter(|table| table.is_published && needs_identity);
    let hazards = published.filter_map(|table| table.hazard.as_ref());
    plan.note("publication", hazards.map(|hazard| hazard.warning(&quoted(capture))));
    let (mut has_added, mut problems) = (false, Vec::new());
    for table in survey.captured.iter_mut().filter(|t| !t.is_published && t.unlogged.is_none()) {
        match addition_sql(table).await {
            Ok(sql) => {
                (has_added, table.is_published) = (true, true);
                let (db, what) =
                    (db.clone(), format!("table \"{table}\" to publication \"{name}\""));
                plan.step(format!("add {what}"), async move {
                    let fix = format!("as the table's owner, run {sql}");
                    db.execute(format!("{BEFORE_PUBLISHING}{sql}"))
                        .await
                        .map(|_| tracing::info!("added {what}"))
                        .map_err(|e| e.with_fix(fix))
                });
            }
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => problems.push(error),
        }
    }
    let lacks_operations = (!publication.inserts || !has_changes).then(|| {
        Error::failed(format!("publication \"{name}\" leaves out inserts, updates or deletes"))
            .with_fix(format!(
                "once all its tables have a replica identity, run ALTER PUBLICATION {} SET \
                 (publish = 'insert, update, delete, truncate');",
                quoted(capture)
            ))
    });
    // A connector's filters are often wider than its publication on purpose.
    let sends_nothing = !has_added
        && !problems.is_empty()
        && survey.captured.iter().all(|table| !table.is_published)
        && mode != Some(PublicationMode::NoTables);
    for problem in problems.into_iter().chain(lacks_operations) {
        plan.refuse_or_warn("publication", capture.is_plain() || sends_nothing, problem);
    }
    Ok(())
}
