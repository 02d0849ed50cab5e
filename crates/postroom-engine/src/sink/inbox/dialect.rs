//! What differs between the databases, for an inbox.

use postroom::Dialect;

pub(super) fn of(dialect: Dialect) -> &'static InboxDialect {
    dialect.pick(&POSTGRES, &MYSQL, &SQLITE)
}

pub(super) struct InboxDialect {
    /// Run on each of the workers' connections.
    pub(super) session_limits: Option<&'static str>,
    /// Instead of the driver's own BEGIN.
    pub(super) begin: Option<&'static str>,
    /// Goes before each transaction's first statement.
    pub(super) transaction_limits: &'static str,
    pub(super) before_rollback: Option<&'static str>,
    /// Whether the server refuses all else after an error. Others may end the transaction and go on.
    pub(super) fails_after_an_error: bool,
    /// Whether a statement draws its rows' numbers before it inserts any.
    pub(super) numbers_rows_ahead: bool,
    pub(super) trial: Trial,
    pub(super) batch: Batch,
    pub(super) lexicon: Lexicon,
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
    pub(super) has_hash_comments: bool,
    pub(super) has_backslash_escapes: bool,
}

const STANDARD: Lexicon = Lexicon {
    has_dollar_syntax: false,
    has_named_placeholders: false,
    has_hash_comments: false,
    has_backslash_escapes: false,
};

const POSTGRES: InboxDialect = InboxDialect {
    session_limits: None,
    begin: None,
    // A statement or a connection that is given up on would otherwise stay, and hold its claims.
    transaction_limits: "SELECT set_config(name, '65s', true) \
        FROM (VALUES ('statement_timeout'), ('idle_in_transaction_session_timeout')) AS limits (name) \
        WHERE current_setting(name) = '0';",
    before_rollback: None,
    fails_after_an_error: true,
    numbers_rows_ahead: false,
    trial: Trial::TypedPrepare,
    batch: Batch::TupleId,
    lexicon: Lexicon { has_dollar_syntax: true, ..STANDARD },
};

const MYSQL: InboxDialect = InboxDialect {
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
    numbers_rows_ahead: true,
    trial: Trial::PrepareFromText,
    batch: Batch::Limit,
    lexicon: Lexicon { has_hash_comments: true, has_backslash_escapes: true, ..STANDARD },
};

const SQLITE: InboxDialect = InboxDialect {
    session_limits: None,
    // A transaction that starts by reading can't wait for the write lock later.
    begin: Some("BEGIN IMMEDIATE"),
    transaction_limits: "",
    // SQLite refuses to roll back what has ended already, and sqlx would then take the connection to
    // be in a transaction for good. A savepoint begins one if there is none.
    before_rollback: Some("SAVEPOINT postroom"),
    fails_after_an_error: false,
    numbers_rows_ahead: false,
    trial: Trial::Explain,
    batch: Batch::RowId,
    lexicon: Lexicon { has_named_placeholders: true, ..STANDARD },
};
