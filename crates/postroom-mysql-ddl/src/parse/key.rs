//! Indexes and foreign keys.

use postroom_model::mysql::{ForeignKey, IndexKind, IndexOrigin, KeyPart, ReferentialAction};

use super::{KeyClause, options::skip_value};
use crate::cursor::Cursor;
use crate::{Result, TableName};

/// Takes the words that start an index, if they come next.
pub(super) fn kind(cursor: &mut Cursor) -> Option<IndexKind> {
    let mut ahead = *cursor;
    let starts = ["PRIMARY KEY", "UNIQUE", "FULLTEXT", "SPATIAL", "VECTOR", "INDEX", "KEY"];
    let kind = match ahead.eat_first(&starts)? {
        "PRIMARY KEY" => IndexKind::Primary,
        "UNIQUE" => IndexKind::Unique,
        "FULLTEXT" => IndexKind::Fulltext,
        "SPATIAL" => IndexKind::Spatial,
        // It is also a fine name for a column.
        "VECTOR" if !ahead.is_at_any("INDEX KEY (") => return None,
        "VECTOR" => IndexKind::Vector,
        _ => IndexKind::Plain,
    };
    ahead.eat_any("INDEX KEY");
    *cursor = ahead;
    Some(kind)
}

pub(super) fn index(
    cursor: &mut Cursor,
    kind: IndexKind,
    constraint_name: Option<String>,
) -> Result<KeyClause> {
    let mut clause = KeyClause { if_not_exists: cursor.eat("IF NOT EXISTS"), ..Default::default() };
    clause.index.kind = kind;
    clause.index.name = optional_name(cursor)?.or(constraint_name).unwrap_or_default();
    options(cursor, &mut clause)?;
    parts(cursor, &mut clause)?;
    options(cursor, &mut clause)?;
    Ok(clause)
}

fn optional_name(cursor: &mut Cursor) -> Result<Option<String>> {
    if cursor.is_at_any("( USING") { Ok(None) } else { cursor.identifier().map(Some) }
}

pub(super) fn parts(cursor: &mut Cursor, clause: &mut KeyClause) -> Result<()> {
    clause.index.parts = cursor.list_in_parentheses(|cursor| {
        let mut part = KeyPart::default();
        if cursor.is_at("(") {
            cursor.parentheses()?;
        } else {
            // A period is no column, and counts as an expression.
            part.column = Some(cursor.identifier()?).filter(|_| !cursor.eat("WITHOUT OVERLAPS"));
            if cursor.eat("(") {
                part.prefix_length = Some(cursor.number()?);
                cursor.expect(")")?;
            }
        }
        let context = cursor.context;
        part.is_descending = cursor.eat_first(&["ASC", "DESC"]) == Some("DESC")
            && (context.is_mysql_since(80000) || context.is_mariadb_since(100_800));
        Ok(part)
    })?;
    Ok(())
}

pub(super) fn options(cursor: &mut Cursor, clause: &mut KeyClause) -> Result<()> {
    loop {
        let is_for_vectors = clause.index.kind == IndexKind::Vector
            && cursor.rest.get(1).is_some_and(|second| second.is("="));
        if cursor.eat_any("USING TYPE") {
            clause.uses_hash = cursor.is_at("HASH");
            cursor.expect_any("BTREE HASH RTREE")?;
        } else if cursor
            .eat_any("KEY_BLOCK_SIZE COMMENT ENGINE_ATTRIBUTE SECONDARY_ENGINE_ATTRIBUTE")
            || cursor.eat("WITH PARSER")
            || is_for_vectors && cursor.take().is_some()
        {
            skip_value(cursor)?;
        } else if cursor.eat_first(&["VISIBLE", "INVISIBLE", "IGNORED", "NOT IGNORED"]).is_none() {
            return Ok(());
        }
    }
}

/// What follows `FOREIGN KEY`.
pub(super) fn foreign_key(
    cursor: &mut Cursor,
    table: &TableName,
    constraint_name: Option<String>,
) -> Result<KeyClause> {
    let if_not_exists = cursor.eat("IF NOT EXISTS");
    let index_name = optional_name(cursor)?;
    let columns = cursor.list_in_parentheses(|cursor| {
        let name = cursor.identifier()?;
        cursor.eat_any("ASC DESC");
        Ok(name)
    })?;
    cursor.expect("REFERENCES")?;
    let name = match constraint_name.clone() {
        None if cursor.context.is_mariadb() => index_name.clone(),
        name => name,
    };
    let mut clause = references(cursor, table, name, columns)?;
    clause.index.name = constraint_name.or(index_name).unwrap_or_default();
    Ok(KeyClause { if_not_exists, ..clause })
}

/// What follows `REFERENCES`.
pub(super) fn references(
    cursor: &mut Cursor,
    table: &TableName,
    name: Option<String>,
    columns: Vec<String>,
) -> Result<KeyClause> {
    let parent = cursor.table_name_in(Some(&table.database))?;
    let mut clause = KeyClause::on_columns(IndexKind::Plain, &columns);
    clause.index.origin = IndexOrigin::ForeignKey;
    clause.index.name = name.unwrap_or_default();
    let key = clause.foreign_key.insert(ForeignKey {
        name: clause.index.name.clone(),
        columns,
        referenced_database: parent.database,
        referenced_table: parent.name,
        ..ForeignKey::default()
    });
    if cursor.is_at("(") {
        key.referenced_columns = cursor.list_in_parentheses(Cursor::identifier)?;
    }
    if cursor.eat("MATCH") {
        cursor.expect_any("FULL PARTIAL SIMPLE")?;
    }
    while let Some(event) = cursor.eat_first(&["ON DELETE", "ON UPDATE"]) {
        let actions = ["CASCADE", "SET NULL", "RESTRICT", "NO ACTION", "SET DEFAULT"];
        let action = match cursor.eat_first(&actions).ok_or_else(|| cursor.unexpected())? {
            "CASCADE" => ReferentialAction::Cascade,
            "SET NULL" => ReferentialAction::SetNull,
            _ => ReferentialAction::Restrict,
        };
        *(if event == "ON DELETE" { &mut key.on_delete } else { &mut key.on_update }) = action;
    }
    Ok(clause)
}
