//! Tells statements apart, and reads those that name whole tables or databases.

mod alter;
mod column;
mod create;
mod data_type;
mod key;
mod options;
mod partition;
mod syntax;
mod write;

pub(crate) use syntax::*;

use crate::cursor::Cursor;
use crate::lexer::{Kind, tokenize};
use crate::{Context, NotUnderstood, Result, StatementKind, TableName, sql_mode};

/// The first words of statements that change no table.
const HARMLESS_STATEMENTS: &str = "ANALYZE BEGIN CACHE CHECK CHECKSUM COMMIT FLUSH GRANT INSTALL \
    LOCK OPTIMIZE PURGE RELEASE REPAIR RESET REVOKE ROLLBACK SAVEPOINT SET SHOW START UNINSTALL \
    UNLOCK USE XA";
/// What may be created, altered or dropped with no effect on a table.
const HARMLESS_OBJECTS: &str = "AGGREGATE EVENT FUNCTION INSTANCE LIBRARY LOGFILE PACKAGE PROCEDURE \
    RESOURCE ROLE SERVER TABLESPACE TRIGGER UNDO USER";

pub(crate) struct Parsed {
    pub(crate) kind: StatementKind,
    pub(crate) statement: Statement,
    /// It runs what may be a stored function.
    pub(crate) calls_functions: bool,
    /// If `SET STATEMENT` changes it.
    pub(crate) context: Option<Context>,
}

pub(crate) fn statement(text: &str, context: &Context) -> Parsed {
    let tokens = tokenize(text, context);
    let mut cursor = Cursor { rest: &tokens, context };
    let mut own_context = None;
    let mut doubt = None;
    while cursor.eat("SET STATEMENT") {
        let settings = cursor.take_until(|cursor| cursor.is_at("FOR"));
        cursor.eat("FOR");
        let own_context = own_context.get_or_insert_with(|| context.clone());
        doubt = doubt.or(apply_settings(settings, text, own_context).err());
    }
    let whole = cursor;
    let read = classify(&mut cursor).and_then(|(kind, statement)| {
        let is_broken =
            tokens.iter().any(|token| token.kind == Kind::Unterminated || token.is(";"));
        match (statement, doubt) {
            (Statement::Nothing, _) => Ok((kind, Statement::Nothing)),
            _ if is_broken => Err(NotUnderstood::new("the statement's end can't be found")),
            (_, Some(doubt)) if text.contains('\\') => Err(doubt),
            (statement, Some(doubt)) => Ok((kind, statement.into_unclear(doubt))),
            (statement, None) if context.is_thread_specific && may_mean_temporary(&statement) => {
                let doubt = NotUnderstood::new("the statement may mean a temporary table");
                Ok((kind, statement.into_unclear(doubt)))
            }
            (statement, None) => Ok((kind, statement)),
        }
    });
    let (kind, statement) =
        read.unwrap_or_else(|reason| (StatementKind::Unknown, Statement::Unknown(reason)));
    let runs_expressions = match kind {
        StatementKind::Write => true,
        StatementKind::CreateTable | StatementKind::TemporaryTable => create::has_query(whole),
        _ => false,
    };
    let calls_functions = runs_expressions && write::may_call_routines(whole);
    Parsed { kind, statement, calls_functions, context: own_context }
}

/// MariaDB reads the text under the session's `sql_mode`, and logs the statement's.
fn apply_settings(settings: Cursor, text: &str, context: &mut Context) -> Result<()> {
    let sets = |variable: &str| {
        settings
            .rest
            .iter()
            .any(|token| token.unquoted(settings.context).eq_ignore_ascii_case(variable))
    };
    if sets("explicit_defaults_for_timestamp") {
        context.explicit_defaults_for_timestamp = None;
    }
    let has_real =
        || text.split(|c: char| !c.is_alphanumeric()).any(|w| w.eq_ignore_ascii_case("REAL"));
    if sets("sql_mode") && (text.contains(['"', '\\']) || has_real()) {
        return Err(NotUnderstood::new(
            "SET STATEMENT hides the sql_mode that the text was read in",
        ));
    }
    Ok(())
}

/// A temporary table hides the table of its name. Only its `CREATE` and `DROP` say which is meant.
fn may_mean_temporary(statement: &Statement) -> bool {
    matches!(
        statement,
        Statement::AlterTable { .. }
            | Statement::Rename { .. }
            | Statement::Truncate(_)
            | Statement::CreateTable { body: Ok(Body::Like(_)), .. }
    )
}

fn classify(cursor: &mut Cursor) -> Result<(StatementKind, Statement)> {
    // MariaDB's ANALYZE runs the statement after it.
    if cursor.is_at("ANALYZE") {
        let mut analyzed = *cursor;
        analyzed.take();
        if analyzed.eat("FORMAT =") {
            analyzed.take();
        }
        if write::is_at_start(&analyzed) {
            *cursor = analyzed;
        }
    }
    if cursor.eat("CREATE") {
        create(cursor)
    } else if cursor.eat("ALTER") {
        alter(cursor)
    } else if cursor.eat("DROP") {
        drop(cursor)
    } else if cursor.eat("RENAME TABLE") || cursor.eat("RENAME TABLES") {
        Ok((StatementKind::RenameTable, rename(cursor)?))
    } else if cursor.eat("TRUNCATE") {
        cursor.eat("TABLE");
        let table = cursor.table_name()?;
        skip_lock_wait(cursor);
        Ok((
            StatementKind::TruncateTable,
            match cursor.expect_end() {
                Ok(()) => Statement::Truncate(table),
                Err(reason) => Statement::Unclear(vec![table], reason),
            },
        ))
    } else if write::is_at_start(cursor) {
        Ok((StatementKind::Write, Statement::Write(write::targets(*cursor)?)))
    } else if cursor.is_at_end()
        || cursor.is_at_any(HARMLESS_STATEMENTS)
        || cursor.eat("RENAME USER")
    {
        Ok((StatementKind::Other, Statement::Nothing))
    } else {
        Err(cursor.unexpected())
    }
}

fn create(cursor: &mut Cursor) -> Result<(StatementKind, Statement)> {
    let or_replace = cursor.eat("OR REPLACE");
    let existing = |cursor: &mut Cursor| match cursor.eat("IF NOT EXISTS") {
        true => Existing::Keep,
        false if or_replace => Existing::Replace,
        false => Existing::Refuse,
    };
    if cursor.eat("TEMPORARY") {
        Ok((StatementKind::TemporaryTable, Statement::Nothing))
    } else if let Some(object) = cursor.eat_first(&["TABLE", "SEQUENCE"]) {
        let (existing, table) = (existing(cursor), cursor.table_name()?);
        let body = match object {
            "TABLE" if create::has_query(*cursor) => {
                let reason = NotUnderstood::new("its columns and rows come from a query");
                return Ok((StatementKind::CreateTable, Statement::Unclear(vec![table], reason)));
            }
            "TABLE" => create::body(cursor, &table),
            _ => create::sequence(cursor, &table),
        };
        Ok((StatementKind::CreateTable, Statement::CreateTable { table, existing, body }))
    } else if cursor.eat_any("DATABASE SCHEMA") {
        let (existing, name) = (existing(cursor), cursor.database_name()?);
        let charset = options::database_charset(cursor);
        Ok((StatementKind::CreateDatabase, Statement::CreateDatabase { name, existing, charset }))
    } else if cursor.is_at_any("INDEX UNIQUE FULLTEXT SPATIAL VECTOR ONLINE OFFLINE")
        && !cursor.is_at("SPATIAL REFERENCE")
    {
        Ok((StatementKind::CreateIndex, alter::create_index(cursor, or_replace)?))
    } else {
        let kind = other_object(cursor)?;
        if kind != StatementKind::View {
            return Ok((kind, Statement::Nothing));
        }
        cursor.eat("IF NOT EXISTS");
        Ok((kind, cursor.table_name().map_or(Statement::Nothing, Statement::CreateView)))
    }
}

fn alter(cursor: &mut Cursor) -> Result<(StatementKind, Statement)> {
    let mut ignores_errors = false;
    while let Some(modifier) = cursor.eat_first(&["ONLINE", "OFFLINE", "IGNORE"]) {
        ignores_errors |= modifier == "IGNORE";
    }
    if cursor.eat("TABLE") {
        Ok((StatementKind::AlterTable, alter::table(cursor, ignores_errors)?))
    } else if cursor.eat("SEQUENCE") {
        cursor.eat("IF EXISTS");
        let table = cursor.table_name()?;
        Ok((
            StatementKind::AlterTable,
            match create::refuse_typed_sequence(cursor) {
                Ok(()) => {
                    Statement::AlterTable { table, if_exists: true, alteration: Box::default() }
                }
                Err(reason) => Statement::Unclear(vec![table], reason),
            },
        ))
    } else if cursor.eat_any("DATABASE SCHEMA") {
        let is_unnamed = cursor.is_at_any("DEFAULT CHARACTER CHAR COLLATE READ")
            || cursor.rest.get(1).is_some_and(|second| second.is("=") || second.kind == Kind::Text);
        let name = match &cursor.context.default_database {
            Some(name) if is_unnamed => cursor.context.fold_case(name),
            _ => cursor.database_name()?,
        };
        let charset = options::database_charset(cursor);
        Ok((StatementKind::AlterDatabase, Statement::AlterDatabase { name, charset }))
    } else {
        Ok((other_object(cursor)?, Statement::Nothing))
    }
}

fn drop(cursor: &mut Cursor) -> Result<(StatementKind, Statement)> {
    if cursor.eat("TEMPORARY") {
        Ok((StatementKind::TemporaryTable, Statement::Nothing))
    } else if let Some(object) = cursor.eat_first(&["TABLE", "TABLES", "SEQUENCE"]) {
        let if_exists = cursor.eat("IF EXISTS");
        let tables = cursor.list(Cursor::table_name)?;
        skip_lock_wait(cursor);
        cursor.eat_any("RESTRICT CASCADE");
        cursor.expect_end()?;
        let only_sequences = object == "SEQUENCE";
        Ok((StatementKind::DropTable, Statement::Drop { tables, if_exists, only_sequences }))
    } else if cursor.eat_any("DATABASE SCHEMA") {
        cursor.eat("IF EXISTS");
        let name = cursor.database_name()?;
        cursor.expect_end()?;
        Ok((StatementKind::DropDatabase, Statement::DropDatabase(name)))
    } else if cursor.eat_first(&["INDEX", "ONLINE INDEX", "OFFLINE INDEX"]).is_some() {
        Ok((StatementKind::DropIndex, alter::drop_index(cursor)?))
    } else {
        Ok((other_object(cursor)?, Statement::Nothing))
    }
}

fn rename(cursor: &mut Cursor) -> Result<Statement> {
    let if_exists = cursor.eat("IF EXISTS");
    let pairs: Vec<(TableName, TableName)> = cursor.list(|cursor| {
        let from = cursor.table_name()?;
        skip_lock_wait(cursor);
        cursor.expect("TO")?;
        Ok((from, cursor.table_name()?))
    })?;
    cursor.expect_end()?;
    Ok(Statement::Rename { pairs, if_exists })
}

/// Takes the words up to the name of a view, a routine or the like.
fn other_object(cursor: &mut Cursor) -> Result<StatementKind> {
    if cursor.eat("ALGORITHM =") {
        cursor.take();
    }
    if cursor.eat("DEFINER =") {
        cursor.take();
        cursor.eat("( )");
        if cursor.eat("@") {
            cursor.take();
            while cursor.take_if(|token| !token.follows_space).is_some() {}
        }
    }
    if cursor.eat("SQL SECURITY") {
        cursor.take();
    }
    if cursor.eat("VIEW")
        || cursor.eat("JSON DUALITY VIEW")
        || cursor.eat("JSON RELATIONAL DUALITY VIEW")
    {
        Ok(StatementKind::View)
    } else if cursor.eat_any(HARMLESS_OBJECTS) || cursor.eat("SPATIAL REFERENCE") {
        Ok(StatementKind::Other)
    } else {
        Err(cursor.unexpected())
    }
}

fn skip_lock_wait(cursor: &mut Cursor) {
    if !cursor.eat("NOWAIT") && cursor.eat("WAIT") {
        cursor.take_if(|token| token.kind == Kind::Number);
    }
}

/// These modes give types and defaults other meanings.
fn refuse_foreign_dialect(context: &Context) -> Result<()> {
    let is_foreign = context.has_mode(sql_mode::MAXDB)
        || context.is_mariadb()
            && context.has_mode(sql_mode::ORACLE | sql_mode::EMPTY_STRING_IS_NULL);
    match is_foreign {
        true => Err(NotUnderstood::new("sql_mode has ORACLE, MAXDB or EMPTY_STRING_IS_NULL")),
        false => Ok(()),
    }
}
