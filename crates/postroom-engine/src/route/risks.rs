//! What weakens a promise or endangers the database, in how the server and the table are set up.

use std::time::Duration;

use postroom::Dialect;
use sqlx::postgres::PgListener;

use crate::config::{Mode, OnSent};
use crate::db::{Database, Pool, postgres};
use crate::outbox::Outbox;
use crate::outbox::catalog::Column;
use crate::watch::slot::{WAL_END, no_cap};
use crate::watch::spell_bytes;
use crate::{Finding, Result};

const MAX_SLOTS_NAMED: usize = 3;
const NOTIFICATION_TIME_LIMIT: Duration = Duration::from_secs(3);

/// An event can be read, and sent, before a commit that a crash then takes back is on disk.
pub(super) async fn of_durability(db: &Database) -> Result<Vec<Finding>> {
    let sql = match db.dialect() {
        Dialect::Postgres => {
            "SELECT 'fsync is off', 'ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();'
             WHERE current_setting('fsync') = 'off'
             UNION ALL
             SELECT 'synchronous_commit is off' || coalesce(' for role ' || own.role, ''),
                    CASE WHEN own.role IS NULL THEN '' ELSE 'if that role writes events, ' END
                    || 'run SET LOCAL synchronous_commit = on; in the transactions that write events'
             FROM (SELECT min(setrole::regrole::text) AS role FROM pg_db_role_setting
                   WHERE setrole <> 0 AND 'synchronous_commit=off' = ANY (setconfig) AND setdatabase
                         IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))) own
             WHERE own.role IS NOT NULL OR current_setting('synchronous_commit') = 'off'"
        }
        Dialect::MySql => {
            "SELECT concat('innodb_flush_log_at_trx_commit is ', @@innodb_flush_log_at_trx_commit),
                    'SET GLOBAL innodb_flush_log_at_trx_commit = 1; and keep that in the server''s config'
             FROM dual WHERE @@innodb_flush_log_at_trx_commit IN (0, 2)"
        }
        // Each of SQLite's writers chooses for itself, and leaves no trace of it.
        _ => return Ok(Vec::new()),
    };
    let outcome = "so a crash can undo a commit whose event was sent";
    let rows = db.query(sql.to_owned()).await?;
    Ok(rows
        .iter()
        .map(|r| Finding::warning(format!("{}, {outcome}", r.text(0)), r.text(1)))
        .collect())
}

/// PostgreSQL's WAL: what may fill the disk with it, and what a failover does to its reader.
pub(super) async fn of_wal(db: &Database, mode: Mode, own_slot: &str) -> Result<Vec<Finding>> {
    let mut found = Vec::from_iter(abandoned_slots(db, own_slot).await?);
    if mode != Mode::Tail {
        return Ok(found);
    }
    let sql = format!(
        "SELECT current_setting('max_slot_wal_keep_size') = '-1',
                current_setting('synchronized_standby_slots', true) = ''
                AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical')
                AND EXISTS (SELECT FROM pg_replication_slots s
                            WHERE slot_name = {} AND to_jsonb(s) ->> 'failover' = 'true')",
        db.literal(own_slot)
    );
    let row = db.query_one(sql).await?;
    found.extend(row.is_true(0).then(no_cap));
    found.extend(row.is_true(1).then(|| {
        Finding::warning(
            "synchronized_standby_slots is empty, so an event can be sent that a promoted standby never had",
            "ALTER SYSTEM SET synchronized_standby_slots = 'SLOT_OF_THE_STANDBY'; SELECT pg_reload_conf();",
        )
    }));
    Ok(found)
}

async fn abandoned_slots(db: &Database, own_slot: &str) -> Result<Option<Finding>> {
    let sql = format!(
        "SELECT slot_name, greatest({WAL_END} - restart_lsn, 0) FROM pg_replication_slots
         WHERE NOT active AND slot_name <> {} AND restart_lsn IS NOT NULL ORDER BY 2 DESC, 1",
        db.literal(own_slot)
    );
    let slots = db.query(sql).await?;
    let Some(worst) = slots.first() else { return Ok(None) };
    let names: Vec<_> =
        slots.iter().take(MAX_SLOTS_NAMED).map(|s| format!("{:?}", s.text(0))).collect();
    let (names, held) = (names.join(", "), spell_bytes(worst.parse(1)?));
    let message = match slots.len() {
        1 => format!("nothing is reading slot {names}, which holds back {held} of WAL"),
        count => format!(
            "nothing is reading {count} slots, such as {names}, which hold back {held} of WAL"
        ),
    };
    let name = db.literal(worst.text(0));
    let fix = format!(
        "start its reader or, if it is abandoned, SELECT pg_drop_replication_slot({name});"
    );
    Ok(Some(Finding::warning(message, fix)))
}

/// Without an index, each poll or mark reads the whole table.
pub(super) async fn of_indexes(
    db: &Database,
    outbox: &Outbox,
    (mode, on_sent): (Mode, OnSent),
) -> Result<Vec<Finding>> {
    let (layout, table, mut found) = (&outbox.layout, &outbox.table.name, Vec::new());
    if let (Some(marker), Mode::Poll, OnSent::Mark) = (layout.markers.first(), mode, on_sent)
        && !is_indexed(db, outbox, &marker.column).await?
    {
        found.push(Finding::warning(
            format!("no index finds the unsent rows of \"{table}\", so each poll reads the sent ones too"),
            "run `postroom init URL`, which adds one online",
        ));
    }
    if let Some(handle) = layout.handle.as_ref().filter(|_| on_sent != OnSent::Keep)
        && !outbox.table.is_unique(handle)
        && !outbox.table.has_rowid
        && !is_indexed(db, outbox, handle).await?
    {
        let (index, column) = (table.with_suffix("postroom_row"), outbox.quote(handle));
        let online = if db.dialect() == Dialect::Postgres { " CONCURRENTLY" } else { "" };
        found.push(Finding::warning(
            format!("no index on {column} finds the rows of \"{table}\" that are to be settled"),
            format!(
                "CREATE INDEX{online} {} ON {} ({column});",
                db.dialect().identifier(&index),
                outbox.quoted_name()
            ),
        ));
    }
    Ok(found)
}

/// Whether an index begins with the column, or picks its rows by it.
async fn is_indexed(db: &Database, outbox: &Outbox, column: &Column) -> Result<bool> {
    let (table, name) = (&outbox.table, db.literal(&column.name));
    let sql = match db.dialect() {
        Dialect::Postgres => format!(
            "SELECT 1 FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attname = {name}
             WHERE indrelid = {} AND indisvalid
               AND (indkey[0] = attnum OR strpos(pg_get_expr(indpred, indrelid), {name}) > 0)",
            table.oid
        ),
        Dialect::MySql => format!(
            "SELECT 1 FROM information_schema.statistics
             WHERE table_schema = coalesce({}, DATABASE()) AND table_name = {}
               AND seq_in_index = 1 AND column_name = {name}",
            db.optional_literal(table.name.schema()),
            db.literal(table.name.name())
        ),
        _ => format!(
            "SELECT 1 FROM sqlite_master WHERE type = 'index' AND tbl_name = {} COLLATE NOCASE
               AND instr(lower(substr(sql, instr(sql, '('))), lower({name})) > 0",
            db.literal(table.name.name())
        ),
    };
    Ok(db.query_optional(sql).await?.is_some())
}

/// What PostgreSQL does to a table without a word.
pub(super) async fn of_storage(db: &Database, outbox: &Outbox, mode: Mode) -> Result<Vec<Finding>> {
    let sql = format!(
        "SELECT (SELECT min(oid::regclass::text) FROM pg_class WHERE relpersistence = 'u' AND relkind = 'r'
                 AND oid IN (SELECT relid FROM pg_partition_tree({oid}) UNION ALL SELECT {oid})),
                (SELECT min(quote_ident(p.pubname)) FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
                 WHERE format('%I.%I', schemaname, tablename) = format('%I.%I', {}, {}) AND (pubupdate OR pubdelete)
                   AND relreplident <> 'f' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = {oid}
                       AND (indisreplident OR indisprimary AND relreplident = 'd'))),
                EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid
                        WHERE prrelid = {oid} AND pubname = '{own}' AND to_jsonb(r) ->> 'prattrs' IS NOT NULL)
         FROM pg_class WHERE oid = {oid}",
        db.literal(outbox.table.name.schema().unwrap_or("public")),
        db.literal(outbox.table.name.name()),
        oid = outbox.table.oid,
        own = crate::source::names::of_table(&outbox.table.name),
    );
    let (row, table) = (db.query_one(sql).await?, outbox.quoted_name());
    // Tailing refuses such a table.
    let unlogged = row.optional_text(0).filter(|_| mode == Mode::Poll).map(|unlogged| {
        Finding::warning(
            format!("table {unlogged} is UNLOGGED, so a crash empties it of unsent events"),
            format!("ALTER TABLE {unlogged} SET LOGGED;"),
        )
    });
    let unidentified = row.optional_text(1).map(|publication| {
        Finding::warning(
            format!(
                "publication {publication} includes changes of {table}, which has no replica \
                 identity, so updating or deleting its rows fails"
            ),
            format!("give it a primary key, or ALTER TABLE {table} REPLICA IDENTITY FULL;"),
        )
    });
    let narrowed = (row.is_true(2) && mode == Mode::Tail).then(|| {
        let own = crate::source::names::of_table(&outbox.table.name);
        Finding::warning(
            format!("publication \"{own}\" lists columns, so events lack what the others hold"),
            format!("ALTER PUBLICATION {own} SET TABLE {table};"),
        )
    });
    Ok([unlogged, unidentified, narrowed].into_iter().flatten().collect())
}

/// A pooler in transaction mode accepts LISTEN, and then never passes a notification on.
pub(super) async fn of_notifications(db: &Database) -> Result<Option<Finding>> {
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
