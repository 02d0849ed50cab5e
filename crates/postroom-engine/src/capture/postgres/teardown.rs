//! What postroom created for a capture. The tables stay.

use super::comment;
use super::ledger::{Ledger, MarkerSlots};
use super::slot::Slots;
use super::survey::Survey;
use super::{Capture, publication};
use crate::Result;
use crate::contract::Teardown;
use crate::log::postgres::slot::{self, Peek};
use crate::sql::Database;
use crate::store::Store;

const MESSAGES_LOOKED_AT: u32 = 1000;

pub(super) async fn plan(
    db: &Database,
    capture: &Capture,
    store: Option<&Store>,
    plan: &mut Teardown,
) -> Result<()> {
    let Slots { own, provisional } = Slots::find(db, capture).await?;
    let (survey, name) = (Survey::take(db, capture, true).await?, &capture.publication);
    for found in own.into_iter().chain(provisional) {
        // A slot that is too broken to read is the one that most needs to be dropped.
        if found.name != capture.slot || is_drained(db, capture, &survey).await != Ok(true) {
            plan.losses.push(format!("any changes that slot \"{}\" holds unread", found.name));
        }
        plan.remove_slot(db, found)?;
    }
    if let Some(store) = store
        && let Ok(Some(ledger)) = Ledger::read(store, &capture.route.key).await
    {
        plan.losses.extend(
            ledger.pending().map(|(table, _)| format!("the rest of the snapshot of \"{table}\"")),
        );
    }
    if !MarkerSlots::find(db, capture).await?.is_empty() {
        let what = "the slots that stand for unfinished snapshots";
        plan.remove_by_sql(what, Teardown::REPLICATOR, db, MarkerSlots::clear_sql(capture));
    }
    publication::plan_teardown(db, capture, plan).await?;
    let comment = survey.publication.as_ref().map_or("", |found| &found.comment);
    if !has_other_readers(db, capture, comment).await? {
        for (found, name) in
            [(&survey.inserts, &capture.inserts_publication()), (&survey.publication, name)]
        {
            if found.as_ref().is_some_and(|found| found.is_own()) {
                let sql = format!("DROP PUBLICATION {};", publication::quoted(name));
                plan.remove_by_sql(format!("publication \"{name}\""), "its owner", db, sql);
            }
        }
        if survey.publication.as_ref().is_some_and(|found| found.is_own()) {
            return Ok(());
        }
    }
    if survey
        .writable_comment()
        .is_some_and(|comment| comment::slots(comment).contains(&*capture.slot))
    {
        let (db, capture) = (db.clone(), capture.clone());
        let what = format!("the route's lines in the comment on publication \"{name}\"");
        plan.remove(what, "its owner", async move { comment::erase(&db, &capture).await });
    }
    plan.leftovers.push("the tables, and any publication that others made or use".to_owned());
    Ok(())
}

async fn is_drained(db: &Database, capture: &Capture, survey: &Survey) -> Result<bool> {
    let publications =
        Vec::from_iter(survey.publications(capture).iter().map(|it| publication::quoted(it)));
    let peek = Peek {
        slot: &capture.slot,
        publications: &publications.join(","),
        before: None,
        most: MESSAGES_LOOKED_AT,
        has_logical_messages: !capture.is_plain(),
    };
    let is_empty = format!(
        "count(*) < {MESSAGES_LOOKED_AT} AND count(*) FILTER (WHERE kind NOT IN ('B', 'C')) = 0"
    );
    db.is_true(slot::peek_sql(db, &is_empty, peek)).await
}

async fn has_other_readers(db: &Database, capture: &Capture, comment: &str) -> Result<bool> {
    for other in
        comment::slots(comment).into_iter().filter(|name| *name != capture.slot).collect::<Vec<_>>()
    {
        if slot::find(db, other).await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
