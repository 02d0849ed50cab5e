//! What differs between the databases, for an inbox.

use postroom::Dialect;

use crate::sql::postgres::briefly_locking;
use crate::sql::{Database, DialectExt, Table};
use crate::{Error, Result};

const FLUSH_AT_COMMIT: &str =
    "SET GLOBAL innodb_flush_log_at_trx_commit = 1, and keep that in the server's config";

pub(super) fn of(dialect: Dialect) -> &'static InboxDialect {
    dialect.pick(&POSTGRES, &MYSQL, &SQLITE)
}

pub(super) struct InboxDialect {
    position_table_ids: Option<&'static str>,
    deferrable_keys: Option<fn(&Table) -> String>,
    /// Run on each of the workers' connections.
    pub(super) session_limits: Option<&'static str>,
    /// Instead of the driver's own BEGIN.
    pub(super) begin: Option<&'static str>,
    /// Goes before each transaction's first statement.
    pub(super) transaction_limits: &'static str,
    pub(super) before_rollback: Option<&'static str>,
    /// Whether the server refuses all else after an error. Others may end the transaction and go on.
    pub(super) fails_after_an_error: bool,
    pub(super) lax_settings: &'static [LaxSetting],
    pub(super) weak_tables: Option<WeakTables>,
    /// For a quoted table: gives a row, or fails for another reason than a missing right, if this
    /// role may alter it. It changes nothing.
    pub(super) may_alter_sql: fn(&str) -> String,
    /// Keeps DDL from waiting long for its lock, where a migration doesn't do that by itself.
    pub(super) briefly: fn(String) -> String,
    pub(super) trial: Trial,
    pub(super) batch: Batch,
    pub(super) lexicon: Lexicon,
}

/// A setting under which a commit is acknowledged before it is on disk, and that a session can't change.
pub(super) struct LaxSetting {
    pub(super) condition: &'static str,
    pub(super) description: &'static str,
    pub(super) fix: &'static str,
    /// Whether the operating system has the commit, so that only its own crash can lose it.
    pub(super) outlasts_the_server: bool,
}

/// How to find tables that don't keep or undo a write together with its claim. Both queries give a
/// `kind`, a `name`, a `schema_name`, and whether it `is_visible` without that.
pub(super) struct WeakTables {
    pub(super) tables_sql: &'static str,
    /// Routines, views, and triggers under their table's name, each with its `body`.
    pub(super) code_sql: &'static str,
    pub(super) problem: &'static str,
    pub(super) fix: &'static str,
}

/// How the server is made to look at a statement without running it.
pub(super) enum Trial {
    /// `PREPARE NAME (TYPES) AS …`, which is then how the statement is run too.
    TypedPrepare,
    /// `PREPARE NAME FROM '…'`.
    PrepareFromText,
    Explain,
}

/// How a DELETE is kept to one batch.
pub(super) enum Batch {
    TupleId,
    /// Left to itself the server might scan, and so wait for every claim that is under way.
    Limit,
    /// The search is done first, so that it doesn't hold the one write lock.
    RowId,
}

/// How a statement is split into tokens.
pub(super) struct Lexicon {
    /// `$1` and not `?`. Such a server also has `E'…'` and `$$…$$`.
    pub(super) has_dollar_syntax: bool,
    /// `$name` and `@name`.
    pub(super) has_named_placeholders: bool,
    /// With `#`. Such a server also wants a space after `--`.
    pub(super) has_hash_comments: bool,
    pub(super) has_nested_comments: bool,
    /// `a[1:n]`.
    pub(super) has_slices: bool,
    /// `[name]`.
    pub(super) has_bracket_quotes: bool,
    pub(super) has_backslash_escapes: bool,
}

const STANDARD: Lexicon = Lexicon {
    has_dollar_syntax: false,
    has_named_placeholders: false,
    has_hash_comments: false,
    has_nested_comments: false,
    has_slices: false,
    has_bracket_quotes: false,
    has_backslash_escapes: false,
};

const POSTGRES: InboxDialect = InboxDialect {
    position_table_ids: Some("SELECT oid FROM pg_class WHERE relname = 'postroom_positions' ORDER BY 1"),
    deferrable_keys: Some(|table| {
        format!("SELECT 1 FROM pg_index WHERE indrelid = {} AND indisunique AND NOT indimmediate", table.oid)
    }),
    session_limits: None,
    begin: None,
    // A statement or a connection that is given up on would otherwise stay, and hold its claims.
    // An event is acknowledged after its commit, so a crash must not take that back.
    transaction_limits: "SELECT set_config(name, '65s', true) \
        FROM (VALUES ('statement_timeout'), ('idle_in_transaction_session_timeout')) AS limits (name) \
        WHERE current_setting(name) = '0' UNION ALL \
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';",
    before_rollback: None,
    fails_after_an_error: true,
    lax_settings: &[LaxSetting {
        condition: "current_setting('fsync') = 'off'",
        description: "fsync off",
        fix: "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();",
        outlasts_the_server: true,
    }],
    weak_tables: Some(WeakTables {
        tables_sql: "SELECT DISTINCT 'table' AS kind, c.relname AS name, nspname AS schema_name,
                pg_table_is_visible(c.oid) AS is_visible
            FROM pg_class weak, pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE weak.relpersistence = 'u' AND weak.relkind = 'r'
              AND c.oid IN (weak.oid, pg_partition_root(weak.oid))",
        code_sql: "SELECT 'routine' AS kind, proname AS name, nspname AS schema_name,
                pg_function_is_visible(p.oid) AS is_visible, pg_get_functiondef(p.oid) AS body
            FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace
            WHERE prokind IN ('f', 'p') AND nspname NOT IN ('pg_catalog', 'information_schema')
            UNION ALL SELECT kind, relname, nspname, pg_table_is_visible(c.oid), body FROM (
                SELECT 'trigger', tgrelid, pg_get_functiondef(tgfoid) FROM pg_trigger WHERE NOT tgisinternal
                UNION ALL SELECT 'view', ev_class, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class >= 16384
            ) code (kind, owner, body) JOIN pg_class c ON c.oid = owner JOIN pg_namespace n ON n.oid = relnamespace",
        problem: "which is UNLOGGED, so a crash would lose effects and keep their claims",
        fix: "make it logged, with ALTER TABLE … SET LOGGED",
    }),
    may_alter_sql: |table| {
        let table = Dialect::Postgres.literal(table);
        format!("SELECT 1 FROM pg_class WHERE oid = {table}::regclass AND pg_has_role(relowner, 'USAGE')")
    },
    briefly: |statement| briefly_locking(&[statement]),
    trial: Trial::TypedPrepare,
    batch: Batch::TupleId,
    lexicon: Lexicon { has_dollar_syntax: true, has_nested_comments: true, has_slices: true, ..STANDARD },
};

const MYSQL: InboxDialect = InboxDialect {
    position_table_ids: None,
    deferrable_keys: None,
    // MySQL would wait a day or more for a locked table, and eight hours for a client that has vanished.
    // The second limit applies to idle connections too, so it is longer than the pool keeps one.
    // Without the casts MySQL refuses the values' type, though MariaDB takes it.
    session_limits: Some(
        "SET SESSION lock_wait_timeout = CAST(LEAST(@@lock_wait_timeout, 50) AS UNSIGNED), \
         wait_timeout = CAST(LEAST(@@wait_timeout, 180) AS UNSIGNED)",
    ),
    begin: None,
    transaction_limits: "",
    before_rollback: None,
    fails_after_an_error: false,
    lax_settings: &[
        LaxSetting {
            condition: "@@innodb_flush_log_at_trx_commit = 0",
            description: "innodb_flush_log_at_trx_commit = 0",
            fix: FLUSH_AT_COMMIT,
            outlasts_the_server: false,
        },
        LaxSetting {
            condition: "@@innodb_flush_log_at_trx_commit = 2",
            description: "innodb_flush_log_at_trx_commit = 2",
            fix: FLUSH_AT_COMMIT,
            outlasts_the_server: true,
        },
    ],
    weak_tables: Some(WeakTables {
        tables_sql: "SELECT 'table' AS kind, table_name AS name, table_schema AS schema_name,
                table_schema = DATABASE() AS is_visible
            FROM information_schema.tables
            WHERE table_schema NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')
              AND engine IN ('MyISAM', 'MRG_MyISAM', 'Aria', 'MEMORY', 'CSV', 'ARCHIVE')",
        code_sql: "SELECT 'routine' AS kind, routine_name AS name, routine_schema AS schema_name,
                routine_schema = DATABASE() AS is_visible, routine_definition AS body
            FROM information_schema.routines WHERE routine_schema <> 'sys';
            SELECT 'trigger' AS kind, event_object_table AS name, trigger_schema AS schema_name,
                trigger_schema = DATABASE() AS is_visible, action_statement AS body
            FROM information_schema.triggers;
            SELECT 'view' AS kind, table_name AS name, table_schema AS schema_name,
                table_schema = DATABASE() AS is_visible, view_definition AS body
            FROM information_schema.views WHERE table_schema <> 'sys'",
        problem: "which takes no part in transactions, so an effect that is rolled back would stay",
        fix: "convert it, with ALTER TABLE … ENGINE = InnoDB",
    }),
    // Grants may come through roles and patterns, so the server is asked. It checks the right first.
    may_alter_sql: |table| {
        Dialect::MySql
            .syntax()
            .migration(&format!("ALTER TABLE {table} DROP COLUMN postroom_absent;"))
    },
    briefly: |statement| statement,
    trial: Trial::PrepareFromText,
    batch: Batch::Limit,
    lexicon: Lexicon { has_hash_comments: true, has_backslash_escapes: true, ..STANDARD },
};

const SQLITE: InboxDialect = InboxDialect {
    position_table_ids: None,
    deferrable_keys: None,
    session_limits: None,
    // A transaction that starts by reading can't wait for the write lock later.
    begin: Some("BEGIN IMMEDIATE"),
    transaction_limits: "",
    // SQLite refuses to roll back what has ended already, and sqlx would then take the connection to
    // be in a transaction for good. A savepoint begins one if there is none.
    before_rollback: Some("SAVEPOINT postroom"),
    fails_after_an_error: false,
    lax_settings: &[],
    weak_tables: None,
    may_alter_sql: |_| "SELECT 1".to_owned(),
    briefly: |statement| statement,
    trial: Trial::Explain,
    batch: Batch::RowId,
    lexicon: Lexicon { has_named_placeholders: true, has_bracket_quotes: true, ..STANDARD },
};

/// The inbox's id, and then those of the tables that hold positions. Only PostgreSQL has any, and
/// only there can those be in another schema, which a backup may leave out.
pub(super) async fn table_ids(db: &Database, inbox: &Table) -> Result<Vec<u32>> {
    let Some(sql) = of(db.dialect()).position_table_ids else { return Ok(Vec::new()) };
    Ok([inbox.oid].into_iter().chain(db.values(sql).await?).collect())
}

/// A claim must fail at its insert, and not at the commit.
pub(super) async fn require_immediate_keys(db: &Database, inbox: &Table) -> Result<()> {
    let Some(deferrable) = of(db.dialect()).deferrable_keys else { return Ok(()) };
    if !db.has_rows(deferrable(inbox)).await? {
        return Ok(());
    }
    let problem = format!(
        "inbox table \"{}\" has a deferrable key, which can't tell a repeat in time",
        inbox.name
    );
    Err(Error::failed(problem).with_fix("create that key anew, without DEFERRABLE"))
}
