//! A column's definition: its name, type and attributes.

use postroom_model::mysql::{ColumnDefault, IndexKind};

use super::{
    Alteration, ColumnClause, KeyClause, Position, data_type, key, options::skip_value,
    refuse_foreign_dialect,
};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::{Result, TableName, is_same_name, sql_mode};

/// The attributes that change nothing of a definition, without and with a value.
const IDLE_PHRASES: [&str; 7] = [
    "VIRTUAL",
    "STORED",
    "PERSISTENT",
    "ENFORCED",
    "NOT ENFORCED",
    "NOT SECONDARY",
    "WITHOUT SYSTEM VERSIONING",
];
const IDLE_OPTIONS: &str = "ENGINE_ATTRIBUTE REF_SYSTEM_ID SECONDARY_ENGINE_ATTRIBUTE SRID STORAGE";

/// MySQL 5.7 and MariaDB let a database and a table come before it.
pub(super) fn name(cursor: &mut Cursor) -> Result<String> {
    cursor.eat(".");
    let mut name = cursor.identifier()?;
    while cursor.eat(".") {
        name = cursor.identifier()?;
    }
    Ok(name)
}

/// Completes the clause, and adds it and the keys that it declares to the alteration.
pub(super) fn definition(
    cursor: &mut Cursor,
    table: &TableName,
    mut clause: ColumnClause,
    alteration: &mut Alteration,
) -> Result<()> {
    refuse_foreign_dialect(cursor.context)?;
    clause.column.name = name(cursor)?;
    clause.column.nullable = true;
    let is_serial = cursor.is_at("SERIAL");
    data_type::read(cursor, &mut clause)?;
    let mut declared = Declared::default();
    if is_serial {
        make_serial(&mut clause, &mut declared);
    }
    while data_type::attribute(cursor, &mut clause.column.data_type)?
        || attribute(cursor, &mut clause, &mut declared)?
        || constraint(cursor, table, &mut clause, &mut declared)?
    {}
    if cursor.eat("FIRST") {
        clause.position = Some(Position::First);
    } else if cursor.eat("AFTER") {
        clause.position = Some(Position::After(cursor.identifier()?));
    }
    let mut kinds = vec![];
    kinds.extend(declared.is_primary.then_some(IndexKind::Primary));
    // MariaDB makes one index of a column's attributes.
    if declared.is_unique && !(declared.is_primary && cursor.context.is_mariadb()) {
        kinds.push(IndexKind::Unique);
    }
    let columns = [clause.column.name.clone()];
    let keys = kinds.into_iter().map(|kind| KeyClause::on_columns(kind, &columns));
    for key in keys.chain(declared.foreign_key) {
        alteration.keys.push(KeyClause { if_not_exists: clause.is_conditional, ..key });
    }
    alteration.checks.extend(declared.checks);
    if declared.is_system_versioned {
        alteration.is_system_versioned = Some(true);
    }
    alteration.columns.push(clause);
    Ok(())
}

/// What a column's attributes say of its table.
#[derive(Default)]
struct Declared {
    is_primary: bool,
    is_unique: bool,
    foreign_key: Option<KeyClause>,
    checks: Vec<String>,
    is_system_versioned: bool,
}

fn make_serial(clause: &mut ColumnClause, declared: &mut Declared) {
    (clause.column.is_auto_increment, clause.column.nullable) = (true, false);
    declared.is_unique = true;
}

/// Returns false, having taken nothing, if none of these attributes comes next.
fn attribute(
    cursor: &mut Cursor,
    clause: &mut ColumnClause,
    declared: &mut Declared,
) -> Result<bool> {
    let column = &mut clause.column;
    if cursor.eat("NOT NULL") {
        cursor.eat("ENABLE");
        column.nullable = false;
    } else if cursor.eat("NULL") {
        (column.nullable, clause.says_null) = (true, true);
    } else if column.default.is_none() && cursor.eat("DEFAULT") {
        column.default = Some(default(cursor)?);
    } else if cursor.eat("ON UPDATE") {
        if !eat_current_timestamp(cursor)? {
            return Err(cursor.unexpected());
        }
        column.on_update_current_timestamp = true;
    } else if cursor.eat("AUTO_INCREMENT") {
        (column.is_auto_increment, column.nullable) = (true, false);
    } else if cursor.eat("SERIAL DEFAULT VALUE") {
        make_serial(clause, declared);
    } else if cursor.eat("COMMENT") {
        column.comment = Some(cursor.text()?).filter(|comment| !comment.is_empty());
    } else if cursor.eat("GENERATED ALWAYS AS") || cursor.eat("AS") {
        column.is_generated = true;
        if cursor.eat("ROW START") || cursor.eat("ROW END") {
            column.nullable = false;
        } else {
            cursor.parentheses()?;
        }
    } else if let Some(visibility) = cursor.eat_first(&["VISIBLE", "INVISIBLE"]) {
        column.is_invisible = visibility == "INVISIBLE";
    } else if cursor.eat("COMPRESSED") {
        column.is_compressed = true;
        if cursor.is_at("=") {
            skip_value(cursor)?;
        }
    } else if cursor.eat("WITH SYSTEM VERSIONING") {
        declared.is_system_versioned = true;
    } else if cursor.eat("COLUMN_FORMAT") {
        // Not Percona's COMPRESSED, which changes what is logged.
        cursor.expect_any("FIXED DYNAMIC DEFAULT")?;
    } else if cursor.eat_any(IDLE_OPTIONS) {
        skip_value(cursor)?;
    } else {
        return Ok(cursor.eat_first(&IDLE_PHRASES).is_some());
    }
    Ok(true)
}

/// Returns false, having taken nothing, if no key or check comes next.
fn constraint(
    cursor: &mut Cursor,
    table: &TableName,
    clause: &mut ColumnClause,
    declared: &mut Declared,
) -> Result<bool> {
    let column = &mut clause.column;
    let has_name = cursor.eat("CONSTRAINT") && !cursor.is_at_any("CHECK REFERENCES");
    let name = has_name.then(|| cursor.identifier()).transpose()?;
    if cursor.eat("CHECK") {
        let mut condition = cursor.parentheses()?;
        // It takes the place of the check that JSON implies.
        column.has_json_check = cursor.context.is_mariadb()
            && condition.eat("JSON_VALID (")
            && condition.identifier().is_ok_and(|name| is_same_name(&name, &column.name))
            && condition.eat(")")
            && condition.is_at_end();
        declared.checks.extend(name);
    } else if cursor.eat("REFERENCES") {
        let key = key::references(cursor, table, name, vec![column.name.clone()])?;
        // Older servers read it and do nothing.
        if cursor.context.is_mariadb_since(100_500) || cursor.context.is_mysql_since(90000) {
            declared.foreign_key = Some(key);
        }
    } else if has_name {
        return Err(cursor.unexpected());
    } else if cursor.eat("UNIQUE") {
        cursor.eat("KEY");
        declared.is_unique = true;
    } else if cursor.eat("PRIMARY KEY") || cursor.eat("KEY") {
        (declared.is_primary, column.nullable) = (true, false);
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn eat_current_timestamp(cursor: &mut Cursor) -> Result<bool> {
    let is_there = cursor.eat_any("CURRENT_TIMESTAMP LOCALTIME LOCALTIMESTAMP")
        || cursor.is_at("NOW (") && cursor.eat("NOW");
    if is_there && cursor.is_at("(") {
        cursor.parentheses()?;
    }
    Ok(is_there)
}

/// What follows `DEFAULT`.
pub(super) fn default(cursor: &mut Cursor) -> Result<ColumnDefault> {
    let start = *cursor;
    if eat_current_timestamp(cursor)? {
        return Ok(ColumnDefault::CurrentTimestamp);
    }
    if let Some(literal) = literal(cursor) {
        return Ok(ColumnDefault::Literal(literal));
    }
    if cursor.is_at("(") {
        let mut inside = cursor.parentheses()?;
        // To MariaDB, parentheses make no expression of what is none.
        if cursor.context.is_mariadb() {
            let plain = match eat_current_timestamp(&mut inside)? {
                true => Some(ColumnDefault::CurrentTimestamp),
                false => literal(&mut inside).map(ColumnDefault::Literal),
            };
            if let Some(plain) = plain.filter(|_| inside.is_at_end()) {
                return Ok(plain);
            }
        }
    } else {
        // MariaDB needs no parentheses around a call or a column.
        cursor.eat_first(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR"]);
        name(cursor)?;
        if cursor.is_at("(") {
            cursor.parentheses()?;
        }
    }
    Ok(ColumnDefault::Expression(cursor.since(start).source()))
}

/// Takes a literal, if one comes next. Its text reads the same in the default `sql_mode`.
fn literal(cursor: &mut Cursor) -> Option<String> {
    let mut ahead = *cursor;
    let is_constant = ahead.eat_any("NULL TRUE FALSE");
    let mut strings = Vec::new();
    let mut prefix = String::new();
    if !is_constant {
        ahead.take_if(|token| {
            token.is_any("- + N DATE TIME TIMESTAMP")
                || token.kind == Kind::Word && token.text.starts_with('_')
        });
        prefix = ahead.since(*cursor).source();
        strings.extend(std::iter::from_fn(|| ahead.text().ok()));
        if strings.is_empty() {
            ahead.take_if(|token| matches!(token.kind, Kind::Number | Kind::Hex | Kind::Bits))?;
        }
    }
    let source = ahead.since(*cursor).source();
    *cursor = ahead;
    let has_plain_backslash =
        cursor.context.has_mode(sql_mode::NO_BACKSLASH_ESCAPES) && source.contains('\\');
    if strings.len() > 1 || has_plain_backslash {
        return Some(format!(
            "{prefix}'{}'",
            strings.concat().replace('\\', r"\\").replace('\'', "''")
        ));
    }
    Some(source)
}
