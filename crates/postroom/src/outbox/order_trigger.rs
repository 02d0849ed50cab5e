//! The trigger that makes `seq` follow commit order on PostgreSQL, for writers that conflict.
//!
//! # Why it keeps order, and blocks nobody
//!
//! `seq` is drawn at the insert, which an ORM may flush before it locks the entity's row. So the
//! trigger is deferred to the commit. By then the writer holds its locks, and every rival that held
//! them first has committed. If a rival's row of the same key has a higher number, all the
//! transaction's rows draw new ones, in their order. It locks and changes only its own rows.
//!
//! A stricter isolation level may hide the rival's rows, and a renamed column breaks the query for
//! them. Numbers are then drawn again without looking. No error of the trigger's reaches the writer.
//!
//! Under SERIALIZABLE any search of the table would conflict with other writers' inserts. There it
//! runs for each row, and finds that by its address.
//!
//! `SET CONSTRAINTS ALL IMMEDIATE` would have it run too early. So if a statement other than the
//! commit may have set it off, it defers itself, and a new number queues it once more.
//!
//! Locking the key at the insert would deadlock with writers that lock the entity first. Drawing
//! again at every commit would double the WAL.

use crate::{Dialect, TableName};

/// The trigger's name. Its arguments are the names of the table and of the key that it compares.
pub const NAME: &str = "postroom_order";
/// The trigger that runs it once more. Its column is the one that is drawn again.
pub const AGAIN: &str = "postroom_order_again";

/// One event stands for all of a transaction's rows, so a large insert queues no more.
const IS_FIRST_ROW: &str = "current_setting('postroom.queued', true) IS DISTINCT FROM \
    set_config('postroom.queued', NEW.tableoid::text, true)";

const IS_SERIALIZABLE: &str = "current_setting('transaction_isolation') = 'serializable'";

/// The transaction's own rows are the only visible ones whose writer is still in progress.
const IS_OWN: &str = "CASE WHEN age(xmin) <= age(pg_current_xact_id()::xid) THEN pg_xact_status(\
    (txid_current() + age(pg_current_xact_id()::xid) - age(xmin))::text::xid8) = 'in progress' \
    ELSE false END";

/// The trigger's function, as SQL names it.
pub fn function(table: &TableName) -> String {
    table.sibling(&table.with_suffix(NAME)).quoted(Dialect::Postgres)
}

/// Creates or replaces it. With no `key`, every commit draws again.
pub fn create(table: &TableName, seq: &str, key: Option<&str>) -> String {
    let postgres = Dialect::Postgres;
    let (function, quoted) = (function(table), table.quoted(postgres));
    let arguments = [table.name()].into_iter().chain(key).map(|name| postgres.literal(name));
    // A definer's rights must be no more than the table's own triggers would have, and the caller
    // must have no say in what the function's names mean.
    let confine = format!(
        "DECLARE
    outbox pg_class := (SELECT c FROM pg_class c WHERE oid = to_regclass({}));
    change text := {};
BEGIN
    EXECUTE change || format('SET search_path = pg_catalog, %s, pg_temp', outbox.relnamespace::regnamespace);
    EXECUTE change || format('OWNER TO %s', outbox.relowner::regrole);
END",
        postgres.literal(&quoted),
        postgres.literal(&format!("ALTER FUNCTION {function}() ")),
    );
    format!(
        "CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS {};
REVOKE ALL ON FUNCTION {function}() FROM PUBLIC;
DO {};
{}
CREATE CONSTRAINT TRIGGER {NAME} AFTER INSERT ON {quoted} INITIALLY DEFERRED
FOR EACH ROW WHEN ({IS_FIRST_ROW} OR {IS_SERIALIZABLE})
EXECUTE FUNCTION {function}({});
CREATE CONSTRAINT TRIGGER {AGAIN} AFTER UPDATE OF {} ON {quoted} INITIALLY DEFERRED
FOR EACH ROW WHEN (current_setting('postroom.again', true) = 'on')
EXECUTE FUNCTION {function}();",
        postgres.dollar_quoted(&body(table, seq, key)),
        postgres.dollar_quoted(&confine),
        drop_triggers(table),
        arguments.collect::<Vec<_>>().join(", "),
        postgres.identifier(seq),
    )
}

/// Leaves their function.
pub fn drop_triggers(table: &TableName) -> String {
    let table = table.quoted(Dialect::Postgres);
    format!("DROP TRIGGER IF EXISTS {NAME} ON {table};\nDROP TRIGGER IF EXISTS {AGAIN} ON {table};")
}

/// Nearly every commit returns after the first query, so all before that is kept small.
fn body(table: &TableName, seq: &str, key: Option<&str>) -> String {
    let postgres = Dialect::Postgres;
    let (outbox, seq) = (postgres.identifier(table.name()), postgres.identifier(seq));
    let look = key.map(|key| postgres.identifier(key)).map_or(String::new(), |key| {
        format!(
            "
    IF is_early IS NOT TRUE AND current_setting('transaction_isolation') = 'read committed' THEN
        BEGIN
            PERFORM FROM {outbox} o WHERE o.{seq} > NEW.{seq}
                AND (o.{key}::text = NEW.{key}::text OR {IS_OWN}) LIMIT 1;
            IF NOT FOUND THEN RETURN NULL; END IF;
            {UNLESS_DONE}
            PERFORM FROM (SELECT o.{seq} AS n, o.{key}::text AS k, {IS_OWN} AS is_own
                FROM {outbox} o WHERE o.{seq} >= NEW.{seq} OFFSET 0) later
            GROUP BY k HAVING min(n) FILTER (WHERE is_own) < max(n) FILTER (WHERE NOT is_own) LIMIT 1;
            IF NOT FOUND THEN {NOTE_DONE} RETURN NULL; END IF;
        EXCEPTION WHEN OTHERS THEN NULL;
        END;
    END IF;"
        )
    });
    let own_rows = format!("SELECT %2$I FROM %1$s WHERE %2$I >= ($1).%2$I AND {IS_OWN} ORDER BY 1");
    format!(
        "DECLARE
    is_early boolean;
    root regclass;
    column_name name;
    number bigint;
BEGIN
    IF current_query() <> ALL ('{{COMMIT,COMMIT;,commit,commit;}}') THEN
        is_early := current_setting('postroom.deferred_at', true) IS DISTINCT FROM statement_timestamp()::text
            AND (current_query() ~* 'set[[:space:]]+constraints'
                OR statement_timestamp() > now() AND current_query() !~* '^(commit|end|prepare)');
    END IF;{look}
    BEGIN
        SELECT tgrelid, attname INTO root, column_name
        FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid AND attnum = tgattr[0]
        WHERE tgrelid = coalesce(pg_partition_root(TG_RELID), TG_RELID) AND tgname = '{AGAIN}';
        IF {IS_SERIALIZABLE} THEN
            EXECUTE format('UPDATE %s SET %I = DEFAULT WHERE tableoid = $1 AND ctid = $2', root, column_name)
            USING TG_RELID, currtid2(TG_RELID::regclass::text, NEW.ctid);
            RETURN NULL;
        END IF;
        {UNLESS_DONE}
        IF is_early THEN
            PERFORM set_config('postroom.deferred_at', statement_timestamp()::text, true),
                set_config('postroom.again', 'on', true);
            EXECUTE format('SET CONSTRAINTS %1$s.{NAME}, %1$s.{AGAIN} DEFERRED',
                (SELECT relnamespace::regnamespace FROM pg_class WHERE oid = root));
        ELSE
            {NOTE_DONE}
        END IF;
        FOR number IN EXECUTE format({}, root, column_name) USING NEW LOOP
            EXECUTE format('UPDATE %s SET %2$I = DEFAULT WHERE %2$I = $1', root, column_name) USING number;
            PERFORM set_config('postroom.again', '', true);
        END LOOP;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'postroom cannot put the events of % in commit order: %', TG_TABLE_NAME, SQLERRM;
    END;
    RETURN NULL;
END",
        postgres.literal(&own_rows),
    )
}

/// Further partitions queue further events, which the first has seen to.
const UNLESS_DONE: &str = "IF current_setting('postroom.done_' || coalesce(pg_partition_root(TG_RELID)::oid, \
    TG_RELID), true) = statement_timestamp()::text THEN RETURN NULL; END IF;";
const NOTE_DONE: &str = "PERFORM set_config('postroom.done_' || coalesce(pg_partition_root(TG_RELID)::oid, \
    TG_RELID), statement_timestamp()::text, true);";
