//! `CREATE TABLE` and `CREATE SEQUENCE`, after the name.

use postroom_model::mysql::{IndexKind, Period};

use super::{Alteration, Body, ColumnClause, column, key, options, partition};
use crate::cursor::Cursor;
use crate::lexer::tokenize;
use crate::{Context, NotUnderstood, Result, TableName};

const SEQUENCE_COLUMNS: &str = "(
    next_not_cached_value bigint(21) NOT NULL, minimum_value bigint(21) NOT NULL,
    maximum_value bigint(21) NOT NULL, start_value bigint(21) NOT NULL,
    increment bigint(21) NOT NULL, cache_size bigint(21) unsigned NOT NULL,
    cycle_option tinyint(1) unsigned NOT NULL, cycle_count bigint(21) NOT NULL)";

/// Whether it is `CREATE TABLE … SELECT`, which only the statement format logs as it was written.
pub(super) fn has_query(cursor: Cursor) -> bool {
    let is_query = |place: Cursor| {
        place.is_at("SELECT") || place.is_at("VALUES (") || place.is_at("VALUES ROW")
    };
    // The first TABLE may be that of CREATE TABLE.
    let after_name = cursor.places().skip(if cursor.is_at("CREATE") { 5 } else { 0 });
    cursor.places().any(is_query) || after_name.into_iter().any(|place| place.is_at("TABLE"))
}

pub(super) fn body(cursor: &mut Cursor, table: &TableName) -> Result<Body> {
    if let Some(opening) = cursor.eat_first(&["LIKE", "( LIKE"]) {
        let source = cursor.table_name()?;
        if opening != "LIKE" {
            cursor.expect(")")?;
        }
        cursor.expect_end()?;
        return Ok(Body::Like(source));
    }
    let mut elements = Alteration::default();
    cursor.list_in_parentheses(|cursor| element(cursor, table, false, &mut elements))?;
    while options::table_option(cursor, &mut elements)? {
        cursor.eat(",");
    }
    if cursor.eat("PARTITION BY") {
        partition::skip_scheme(cursor)?;
        elements.is_partitioned = Some(true);
    }
    cursor.expect_end()?;
    Ok(Body::Elements(Box::new(elements)))
}

/// A column, a key, a check or a period.
pub(super) fn element(
    cursor: &mut Cursor,
    table: &TableName,
    is_conditional: bool,
    alteration: &mut Alteration,
) -> Result<()> {
    if constraint(cursor, table, alteration)? {
        return Ok(());
    }
    let clause = ColumnClause { is_conditional, ..ColumnClause::default() };
    column::definition(cursor, table, clause, alteration)
}

/// Returns false, having taken nothing, if a column comes next.
pub(super) fn constraint(
    cursor: &mut Cursor,
    table: &TableName,
    alteration: &mut Alteration,
) -> Result<bool> {
    if cursor.eat("PERIOD FOR") {
        let name = cursor.identifier()?;
        let columns = <[String; 2]>::try_from(cursor.list_in_parentheses(Cursor::identifier)?);
        let [start, end] = columns.map_err(|_| cursor.unexpected())?;
        alteration.periods.push(Period { name, start, end });
        return Ok(true);
    }
    let is_constraint = cursor.eat("CONSTRAINT");
    let mut name = None;
    if is_constraint {
        cursor.eat("IF NOT EXISTS");
        if !cursor.is_at_any("PRIMARY UNIQUE FOREIGN CHECK") {
            name = Some(cursor.identifier()?);
        }
    }
    if cursor.eat("CHECK") {
        cursor.parentheses()?;
        cursor.eat_first(&["ENFORCED", "NOT ENFORCED"]);
        alteration.checks.extend(name);
    } else if cursor.eat("FOREIGN KEY") {
        alteration.keys.push(key::foreign_key(cursor, table, name)?);
    } else if let Some(kind) = key::kind(cursor) {
        let name = name.filter(|_| kind != IndexKind::Primary);
        alteration.keys.push(key::index(cursor, kind, name)?);
    } else if is_constraint {
        return Err(cursor.unexpected());
    } else {
        return Ok(false);
    }
    Ok(true)
}

pub(super) fn sequence(cursor: &mut Cursor, table: &TableName) -> Result<Body> {
    refuse_typed_sequence(cursor)?;
    let context = Context::new(cursor.context.flavor, cursor.context.version);
    let tokens = tokenize(SEQUENCE_COLUMNS, &context);
    let mut elements = Alteration { is_sequence: Some(true), ..Alteration::default() };
    Cursor { rest: &tokens, context: &context }
        .list_in_parentheses(|cursor| element(cursor, table, false, &mut elements))?;
    while !cursor.is_at_end() {
        // The sequence's own options are values of its row.
        if !options::table_option(cursor, &mut elements)? {
            cursor.take();
        }
    }
    Ok(Body::Elements(Box::new(elements)))
}

pub(super) fn refuse_typed_sequence(cursor: &Cursor) -> Result<()> {
    match cursor.contains("AS") {
        true => Err(NotUnderstood::new("the sequence has a type of its own")),
        false => Ok(()),
    }
}
