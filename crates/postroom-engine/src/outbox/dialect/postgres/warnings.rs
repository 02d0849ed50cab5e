//! What PostgreSQL does to an outbox without a word.

use std::time::Duration;

use crate::contract::Plan;
use crate::log::postgres::{names, risks};
use crate::outbox::dialect::Advice;
use crate::spec::{Mode, Risk};
use crate::sql::Database;
use crate::{Finding, Result};

const NOTIFICATION_TIME_LIMIT: Duration = Duration::from_secs(3);

pub(super) async fn advise(advice: &Advice<'_>, plan: &mut Plan) -> Result<()> {
    let Advice { db, spec, slot, .. } = advice;
    plan.advise("table", of_table(advice).await)?;
    plan.advise("WAL", risks::of_other_slots(db, *slot).await)?;
    if let Some(slot) = slot.filter(|_| advice.mode == Mode::Tail) {
        plan.advise("WAL", risks::of_own_slot(db, slot).await)?;
    }
    if spec.notify {
        plan.advise("database", of_notifications(db).await)?;
    }
    Ok(())
}

pub(super) async fn risks(
    Advice { db, outbox, mode, .. }: &Advice<'_>,
) -> Result<Vec<(Risk, String, String)>> {
    let sql = format!(
        "SELECT quote_ident(current_user) AS role, EXISTS (SELECT FROM pg_policy WHERE polrelid = {oid}) AS has_policy,
            (SELECT min(oid::regclass::text) FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'
             AND oid IN (SELECT relid FROM pg_partition_tree({oid}) UNION ALL SELECT {oid})) AS unlogged",
        oid = outbox.table.oid,
    );
    let (row, table, mut found) = (db.query_one(sql).await?, outbox.quoted_name(), Vec::new());
    // With no policy at all, no risk can be accepted.
    if row.is_true("has_policy")? && db.catalog().hides_rows(db, &outbox.table).await? {
        found.push((
            Risk::HiddenRows,
            format!("row-level security applies to {table}, and rows that it hides would never be sent"),
            format!("CREATE POLICY postroom ON {table} TO {} USING (true), and exempt that role from any restrictive policy", row.text("role")?),
        ));
    }
    // Tailing refuses such a table.
    if let Some(unlogged) = row.optional_text("unlogged")?.filter(|_| *mode == Mode::Poll) {
        found.push((
            Risk::Durability,
            format!("table {unlogged} is UNLOGGED, so a crash empties it of unsent events"),
            format!("ALTER TABLE {unlogged} SET LOGGED"),
        ));
    }
    Ok(found)
}

async fn of_table(Advice { db, spec, outbox, .. }: &Advice<'_>) -> Result<Vec<Finding>> {
    let (name, own) = (&outbox.table.name, names::of_table(&outbox.table.name));
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{own}') AS notifies,
            (SELECT min(quote_ident(p.pubname)) FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
                 WHERE (schemaname, tablename) = ({}, {}) AND (pubupdate OR pubdelete)
                   AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = {oid}
                       AND (indisreplident OR indisprimary AND relreplident = 'd'))) AS harmful_publication
         FROM pg_class WHERE oid = {oid}",
        db.optional_literal(name.schema()),
        db.literal(name.name()),
        oid = outbox.table.oid,
    );
    let (row, table, mut found) = (db.query_one(sql).await?, outbox.quoted_name(), Vec::new());
    let mut warn = |problem: String, fix: &str| found.push(Finding::warning(problem, fix));
    if spec.notify && !row.is_true("notifies")? {
        warn(
            format!("table \"{name}\" has no trigger to NOTIFY the relay"),
            "run `postroom init URL --notify`",
        );
    }
    if let Some(publication) = row.optional_text("harmful_publication")? {
        warn(
            format!(
                "publication {publication} includes changes of {table}, which has no replica \
                 identity, so updating or deleting its rows fails"
            ),
            &format!("give it a primary key, or ALTER TABLE {table} REPLICA IDENTITY FULL;"),
        );
    }
    Ok(found)
}

/// A pooler in transaction mode accepts LISTEN, and then never passes a notification on.
async fn of_notifications(db: &Database) -> Result<Option<Finding>> {
    let channel = format!("postroom_{}", uuid::Uuid::new_v4().simple());
    let Some(mut listener) = db.listen(&channel).await? else { return Ok(None) };
    db.execute(format!("NOTIFY {channel}")).await?;
    let is_lost = tokio::time::timeout(NOTIFICATION_TIME_LIMIT, listener.next()).await.is_err();
    Ok(is_lost.then(|| {
        Finding::warning(
            "a notification didn't arrive, so a pooler seems to be in the way of --notify",
            "connect to PostgreSQL directly, or leave out --notify",
        )
    }))
}
