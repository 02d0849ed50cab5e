//! From a relation of the stream to the captured table that its changes are sent under.

use postroom::{Dialect, TableName};
use postroom_model::{Relation, Table};

use super::Capture;
use super::catalog::Catalog;
use super::ledger::is_followable;
use super::snapshot::fit_key;
use super::survey::{Candidate, Publication, Survey};
use crate::Result;
use crate::sql::{Database, Fields};

pub(super) struct Resolved {
    pub(super) table: Table,
    /// The table's, where the catalog still has it or the stream says.
    pub(super) oid: u32,
    /// The table as it was last surveyed.
    pub(super) candidate: Option<Candidate>,
    /// Whether the relation is only a partition of it.
    pub(super) is_part: bool,
    /// Whether it is one that is left out, unless it was captured before.
    pub(super) is_unfit: bool,
    /// The positions of the columns that are published only to keep the application's writes working.
    pub(super) hidden: Vec<usize>,
}

/// An oid, a name, and whether the relation is only a part of that table.
type Owner = (Option<u32>, TableName, bool);

pub(super) async fn resolve(
    db: &Database,
    capture: &Capture,
    survey: &Survey,
    relation: &Relation,
) -> Result<Option<Resolved>> {
    let is_surveyed = survey.all.iter().any(|table| table.oid == relation.oid);
    let fresh = match capture.is_plain() && !is_surveyed {
        true => Some(Survey::take(db, capture, true).await?),
        false => None,
    };
    let survey = fresh.as_ref().unwrap_or(survey);
    let owner = match capture.is_plain() {
        true => by_present_name(capture, survey, relation)?,
        false => by_logged_name(db, capture, relation).await?,
    };
    let Some((oid, name, is_part)) = owner else { return Ok(None) };
    let types = relation.columns.iter().map(|column| column.type_oid);
    let described = db.query_one(Catalog::sql(oid, types)).await.map_err(|error| {
        error.context(format_args!("cannot describe {}", name.quoted(Dialect::Postgres)))
    })?;
    let (catalog, mut relation) = (Catalog::parse(&described)?, relation.clone());
    let candidate = survey.captured.iter().find(|table| Some(table.oid) == oid);
    let hides_generated = survey.publication.as_ref().is_some_and(Publication::is_own);
    let is_hidden = |position: &usize| {
        let (table, column) = (catalog.tables.first(), &relation.columns[*position].name);
        let is_in_key =
            candidate.is_some_and(|it| capture.is_plain() && it.layout.key.contains(column));
        hides_generated
            && !is_in_key
            && table.is_some_and(|t| t.is_generated(column) && !t.is_in_key(column))
    };
    let hidden: Vec<_> = (0..relation.columns.len()).filter(is_hidden).collect();
    remove_all(&hidden, &mut relation.columns);
    let mut table =
        catalog.streamed_table(&relation, name.schema().unwrap_or_default(), name.name());
    candidate.inspect(|candidate| fit_key(capture, candidate, &mut table));
    let is_unfit = capture.is_plain() && candidate.is_some_and(|it| !is_followable(capture, it));
    let (oid, candidate) = (oid.unwrap_or(relation.oid), candidate.cloned());
    Ok(Some(Resolved { table, oid, candidate, is_part, is_unfit, hidden }))
}

/// A table's changes come under the name that it has now, so that they add up to that table.
fn by_present_name(
    capture: &Capture,
    survey: &Survey,
    relation: &Relation,
) -> Result<Option<Owner>> {
    let Relation { oid, schema, name, .. } = relation;
    Ok(match survey.owner_of(*oid) {
        Some(it) => {
            Some((Some(it.oid), TableName::new(Some(&it.schema), &it.name), it.oid != *oid))
        }
        None => capture
            .captures(schema, name)?
            .then(|| (Some(*oid), TableName::new(Some(schema), name), false)),
    })
}

/// As in Debezium, but a partition that isn't captured itself counts for the nearest table that is.
async fn by_logged_name(
    db: &Database,
    capture: &Capture,
    relation: &Relation,
) -> Result<Option<Owner>> {
    let oid = match relation.replica_identity {
        Some(_) => relation.oid.to_string(),
        None => format!(
            "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              WHERE (nspname, relname) = ({}, {}))",
            db.literal(&relation.schema),
            db.literal(&relation.name)
        ),
    };
    let lineage = format!(
        "SELECT c.oid, nspname, relname FROM (
             SELECT {oid}::oid, 0 UNION ALL SELECT * FROM pg_partition_ancestors({oid}::oid) WITH ORDINALITY
         ) a(oid, place) JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace ORDER BY place"
    );
    let read = |row: &Fields| {
        Ok((
            row.get::<u32>("oid")?,
            TableName::new(Some(row.text("nspname")?), row.text("relname")?),
        ))
    };
    let lineage = db.query(lineage).await?.iter().map(read).collect::<Result<Vec<_>>>()?;
    let own_oid = lineage.first().map(|(oid, _)| *oid);
    if capture.captures(&relation.schema, &relation.name)? {
        return Ok(Some((own_oid, TableName::new(Some(&relation.schema), &relation.name), false)));
    }
    for (oid, name) in lineage.into_iter().filter(|(oid, _)| Some(*oid) != own_oid) {
        if capture.captures(name.schema().unwrap_or_default(), name.name())? {
            return Ok(Some((Some(oid), name, true)));
        }
    }
    Ok(None)
}

pub(super) fn remove_all<T>(positions: &[usize], list: &mut Vec<T>) {
    if !positions.is_empty() {
        let mut all = 0..;
        list.retain(|_| all.next().is_none_or(|position| !positions.contains(&position)));
    }
}
