//! What PostgreSQL does to an outbox without a word.

use std::time::Duration;

use sqlx::postgres::PgListener;

use crate::contract::Plan;
use crate::log::postgres::{names, risks};
use crate::outbox::dialect::Advice;
use crate::spec::Mode;
use crate::sql::{Database, Pool, postgres};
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

async fn of_table(Advice { db, spec, outbox, mode, .. }: &Advice<'_>) -> Result<Vec<Finding>> {
    let (name, own) = (&outbox.table.name, names::of_table(&outbox.table.name));
    let sql = format!(
        "SELECT row_security_active({oid}::oid) AS has_policies,
                EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {oid} AND tgname = '{own}') AS notifies,
                (SELECT min(oid::regclass::text) FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'
                   AND oid IN (SELECT relid FROM pg_partition_tree({oid}) UNION ALL SELECT {oid})) AS unlogged,
                (SELECT min(quote_ident(p.pubname)) FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
                 WHERE (schemaname, tablename) = ({}, {}) AND (pubupdate OR pubdelete)
                   AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = {oid}
                       AND (indisreplident OR indisprimary AND relreplident = 'd'))) AS harmful_publication,
                EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                        WHERE prrelid = {oid} AND pubname = '{own}' AND to_jsonb(r) ->> 'prattrs' IS NOT NULL) AS lists_columns
         FROM pg_class WHERE oid = {oid}",
        db.optional_literal(name.schema()),
        db.literal(name.name()),
        oid = outbox.table.oid,
    );
    let (row, table, mut found) = (db.query_one(sql).await?, outbox.quoted_name(), Vec::new());
    let mut warn = |problem: String, fix: &str| found.push(Finding::warning(problem, fix));
    let sequence = outbox.layout.seq.as_ref().and_then(|seq| seq.sequence.as_ref());
    if let Some(sequence) =
        sequence.filter(|sequence| !sequence.always_rises && *mode == Mode::Poll)
    {
        warn(
            format!(
                "sequence {} hands out numbers out of order, so order is best effort",
                sequence.name
            ),
            "run `postroom init URL`, which adds a sequence of its own online, or use --mode tail",
        );
    }
    if row.is_true("has_policies")? {
        warn(
            format!(
                "row-level security applies to \"{name}\", and rows that it hides are never sent"
            ),
            "give the relay's role a policy for all rows",
        );
    }
    if spec.notify && !row.is_true("notifies")? {
        warn(
            format!("table \"{name}\" has no trigger to NOTIFY the relay"),
            "run `postroom init URL --notify`",
        );
    }
    // Tailing refuses such a table.
    if let Some(unlogged) = row.optional_text("unlogged")?.filter(|_| *mode == Mode::Poll) {
        warn(
            format!("table {unlogged} is UNLOGGED, so a crash empties it of unsent events"),
            &format!("ALTER TABLE {unlogged} SET LOGGED;"),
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
    if row.is_true("lists_columns")? && *mode == Mode::Tail {
        warn(
            format!("publication \"{own}\" lists columns, so events lack what the others hold"),
            &format!("ALTER PUBLICATION {own} SET TABLE {table};"),
        );
    }
    Ok(found)
}

/// A pooler in transaction mode accepts LISTEN, and then never passes a notification on.
async fn of_notifications(db: &Database) -> Result<Option<Finding>> {
    let Pool::Postgres(pool) = db.pool() else { return Ok(None) };
    let channel = format!("postroom_{}", uuid::Uuid::new_v4().simple());
    let mut listener = PgListener::connect_with(pool).await.map_err(postgres::explain)?;
    listener.listen(&channel).await.map_err(postgres::explain)?;
    db.execute(format!("NOTIFY {channel}")).await?;
    let is_lost = tokio::time::timeout(NOTIFICATION_TIME_LIMIT, listener.recv()).await.is_err();
    Ok(is_lost.then(|| {
        Finding::warning(
            "a notification didn't arrive, so a pooler seems to be in the way of --notify",
            "connect to PostgreSQL directly, or leave out --notify",
        )
    }))
}
