//! Getting the captured tables published, without harm to the application.
//!
//! Once a table's updates and deletes are published, PostgreSQL refuses them unless the table has a
//! replica identity. So no table without one is ever published in that way.

use postroom::Dialect;
use postroom_debezium::PublicationMode;

use super::Capture;
use super::note::Note;
use super::survey::{Candidate, Publication, Survey};
use crate::db::Database;
use crate::{Error, Result};

/// Tells a publication that may be extended from one that someone else looks after.
pub(super) const OWN_COMMENT: &str = "Created by postroom, which adds the tables that it captures.";

pub(super) fn quoted(capture: &Capture) -> String {
    Dialect::Postgres.identifier(&capture.publication)
}

fn needs_only_inserts(capture: &Capture) -> bool {
    capture.connector.as_ref().is_some_and(|connector| connector.needs_only_inserts())
}

fn would_break(table: &str) -> Error {
    Error::failed(format!(
        "table {table} has no replica identity, so publishing it would make the application's \
         UPDATE and DELETE fail"
    ))
    .with_help(format!(
        "give it a primary key, or leave it out, or unless it is partitioned run ALTER TABLE {table} \
         REPLICA IDENTITY FULL;"
    ))
}

fn create_sql(capture: &Capture, survey: &Survey) -> Result<String> {
    let logged: Vec<_> = survey.captured.iter().filter(|t| t.unlogged.is_none()).collect();
    let (tables, without_identity) = match capture.publication_mode {
        Some(PublicationMode::AllTables) => {
            (" FOR ALL TABLES".to_owned(), survey.any_without_identity.as_ref())
        }
        mode if mode == Some(PublicationMode::NoTables) || logged.is_empty() => {
            (String::new(), None)
        }
        _ => {
            // Without ONLY, the tables that inherit from one would be published too.
            let names: Vec<_> = logged.iter().map(|t| format!("ONLY {}", t.quoted())).collect();
            let without_identity = logged.iter().find_map(|t| t.without_identity.as_ref());
            (format!(" FOR TABLE {}", names.join(", ")), without_identity)
        }
    };
    let operations = match without_identity {
        Some(_) if needs_only_inserts(capture) => "publish = 'insert', ",
        Some(table) => return Err(would_break(table)),
        None => "",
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

pub(super) async fn create(db: &Database, capture: &Capture, survey: &Survey) -> Result<()> {
    let (name, sql) = (&capture.publication, create_sql(capture, survey)?);
    let help = format!("as the tables' owner, run {sql}");
    if capture.is_shadow || capture.publication_mode == Some(PublicationMode::Disabled) {
        let reason = if capture.is_shadow { "--shadow" } else { "publication.autocreate.mode" };
        let problem =
            format!("there is no publication \"{name}\", and {reason} forbids creating it");
        return Err(Error::failed(problem).with_help(help));
    }
    // Hosted servers grant more than the catalog shows, so a real start finds its rights by trying.
    let (has_right, tables) = match capture.publication_mode {
        _ if !capture.is_rehearsal() => ("true", &[][..]),
        Some(PublicationMode::AllTables) => ("current_setting('is_superuser') = 'on'", &[][..]),
        _ => ("has_database_privilege(current_database(), 'CREATE')", &survey.captured[..]),
    };
    if !may_publish(db, has_right, tables).await? {
        let problem =
            format!("there is no publication \"{name}\", and this role may not create it");
        return Err(Error::failed(problem).with_help(help));
    }
    if capture.is_rehearsal() {
        return Ok(());
    }
    let comment = format!("COMMENT ON PUBLICATION {} IS '{OWN_COMMENT}';", quoted(capture));
    let Err(error) = db.execute_atomically(sql + &comment).await else {
        tracing::info!("created publication \"{name}\"");
        return Ok(());
    };
    // Another relay may have been quicker.
    match Survey::take(db, capture, true).await?.publication {
        Some(_) => Ok(()),
        None => Err(error.context("cannot create the publication").with_help(help)),
    }
}

/// Whether the condition holds, and this role may write here and owns the tables.
async fn may_publish(db: &Database, condition: &str, tables: &[Candidate]) -> Result<bool> {
    let oids: Vec<_> = tables.iter().map(|table| table.oid.to_string()).collect();
    let sql = format!(
        "SELECT {condition} AND current_setting('transaction_read_only') = 'off' AND NOT EXISTS (
            SELECT FROM pg_class WHERE oid = ANY('{{{}}}') AND NOT pg_has_role(relowner, 'USAGE'))",
        oids.join(",")
    );
    Ok(db.query_one(sql).await?.is_true(0))
}

/// Unpublishes the tables that have left a `--capture`, so that they can lose their key unharmed.
/// If all have, this is more likely another route under the same name, and would consume its changes.
pub(super) async fn release(
    db: &Database,
    capture: &Capture,
    survey: &Survey,
    noted: &Note,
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
    let tables = db.query(sql).await?;
    if let Some(table) =
        tables.first().filter(|_| left.len() == noted.tables.len() && !capture.takes_over)
    {
        let (slot, table) = (&capture.slot, table.text(0));
        return Err(Error::failed(format!(
            "slot \"{slot}\" captures other tables, such as {table}"
        ))
        .with_help(
            "give this route a name of its own with --name, or pass --take-over to give them up",
        ));
    }
    let may_drop = survey.publication.as_ref().is_some_and(|p| p.is_own() && p.is_writable);
    for table in
        tables.iter().map(|row| row.text(0)).filter(|_| may_drop && !capture.is_rehearsal())
    {
        db.execute(format!("ALTER PUBLICATION {} DROP TABLE ONLY {table}", quoted(capture)))
            .await?;
        tracing::info!("took table {table} out of publication \"{}\"", capture.publication);
    }
    Ok(())
}

/// Adds what is missing, where that is allowed, and reports what is left. True if it added any.
pub(super) async fn complete(
    db: &Database,
    capture: &Capture,
    survey: &Survey,
    publication: &Publication,
) -> Result<bool> {
    let (name, mode) = (&capture.publication, capture.publication_mode);
    let may_add = !capture.is_shadow
        && match mode {
            None => publication.is_own(),
            Some(mode) => mode == PublicationMode::Filtered,
        };
    let needs_identity = publication.updates || publication.deletes;
    let add = async |table: &Candidate| {
        if let Some(table) = table.without_identity.as_ref().filter(|_| needs_identity) {
            return Err(would_break(table));
        }
        let sql =
            format!("ALTER PUBLICATION {} ADD TABLE ONLY {};", quoted(capture), table.quoted());
        let missing = format!(
            "table \"{table}\" is not in publication \"{name}\", so its changes would never be sent"
        );
        if !may_add {
            return Err(Error::failed(missing).with_help(sql));
        }
        let is_writable = publication.is_writable.to_string();
        if !may_publish(db, &is_writable, std::slice::from_ref(table)).await? {
            return Err(Error::failed(missing).with_help(format!("as its owner, run {sql}")));
        }
        if capture.is_rehearsal() {
            return Ok(());
        }
        let added = db.execute(sql.clone()).await;
        added.map_err(|e| {
            e.context(missing).with_help(format!("as the table's owner, run {sql}"))
        })?;
        tracing::info!("added table \"{table}\" to publication \"{name}\"");
        Ok(())
    };
    let has_changes = publication.updates && publication.deletes || needs_only_inserts(capture);
    if !has_changes && publication.is_own() {
        let problem =
            format!("publication \"{name}\" was created for an outbox, and has only inserts");
        return Err(
            Error::failed(problem).with_help("give this connector its own publication.name")
        );
    }
    for table in survey.captured.iter().filter(|table| table.is_published && needs_identity) {
        if let Some(table) = &table.without_identity {
            let problem = format!(
                "table {table} is published and has no replica identity, so its UPDATE and DELETE fail"
            );
            let fix =
                format!("give it a primary key, or run ALTER TABLE {table} REPLICA IDENTITY FULL;");
            capture.warn(&Error::failed(problem).with_help(fix));
        }
    }
    let (mut has_added, mut problems) = (false, Vec::new());
    for table in survey.captured.iter().filter(|t| !t.is_published && t.unlogged.is_none()) {
        match add(table).await {
            Ok(()) => has_added = true,
            Err(error) if error.is_outage() => return Err(error),
            Err(error) => problems.push(error),
        }
    }
    let lacks_operations = (!publication.inserts || !has_changes).then(|| {
        Error::failed(format!("publication \"{name}\" leaves out inserts, updates or deletes"))
            .with_help(format!(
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
        if capture.is_plain() || sends_nothing {
            return Err(problem);
        }
        capture.warn(&problem);
    }
    Ok(has_added)
}
