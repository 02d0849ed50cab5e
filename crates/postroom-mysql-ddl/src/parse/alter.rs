//! `ALTER TABLE`, and `CREATE INDEX` and `DROP INDEX`, which are forms of it.

use super::{
    Alteration, ColumnClause, ColumnEdit, DropClause, Droppable, Edit, IndexRename, KeyClause,
    Statement, column, create, key, options, partition, skip_lock_wait,
};
use crate::cursor::Cursor;
use crate::{Change, Result, TableName};

/// The clauses that take no argument and change nothing of a definition.
const IDLE_CLAUSES: [&str; 6] = [
    "ENABLE KEYS",
    "DISABLE KEYS",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];

pub(super) fn table(cursor: &mut Cursor, ignores_errors: bool) -> Result<Statement> {
    let if_exists = cursor.eat("IF EXISTS");
    let table = cursor.table_name()?;
    let start = *cursor;
    let mut alteration = Box::new(Alteration { ignores_errors, ..Alteration::default() });
    if ignores_errors {
        alteration.row_changes.push(Change::RowsRemoved { by: "ALTER IGNORE" });
    }
    Ok(match clauses(cursor, &table, &mut alteration) {
        Ok(()) => Statement::AlterTable { table, if_exists, alteration },
        Err(reason) => Statement::Unclear([vec![table], other_tables(start)?].concat(), reason),
    })
}

/// The tables, besides its own, that a statement which can't be read may change.
fn other_tables(clauses: Cursor) -> Result<Vec<TableName>> {
    let mut tables = Vec::new();
    for mut place in clauses.places() {
        if place.eat("RENAME") && !place.is_at_any("COLUMN INDEX KEY") || place.eat("TABLE") {
            place.eat_any("TO AS =");
            tables.push(place.table_name()?);
        }
    }
    Ok(tables)
}

fn clauses(cursor: &mut Cursor, table: &TableName, alteration: &mut Alteration) -> Result<()> {
    skip_lock_wait(cursor);
    while !cursor.is_at_end() {
        if partition::clause(cursor, alteration)? {
            // These need no comma before or after them.
        } else if clause(cursor, table, alteration)? {
            if !cursor.is_at_end() && !cursor.is_at_any(", PARTITION REMOVE") {
                return Err(cursor.unexpected());
            }
        } else if !options::table_option(cursor, alteration)? {
            return Err(cursor.unexpected());
        }
        cursor.eat(",");
    }
    if alteration.engine.as_deref() == Some("blackhole") {
        alteration.row_changes.push(Change::RowsRemoved { by: "ENGINE=BLACKHOLE" });
    }
    Ok(())
}

/// Returns false, having taken nothing, if none of these clauses comes next.
fn clause(cursor: &mut Cursor, table: &TableName, alteration: &mut Alteration) -> Result<bool> {
    if cursor.eat("ADD") {
        add(cursor, table, alteration)?;
    } else if cursor.eat("DROP") {
        drop(cursor, alteration)?;
    } else if let Some(verb) = cursor.eat_first(&["CHANGE", "MODIFY"]) {
        cursor.eat("COLUMN");
        let is_conditional = cursor.eat("IF EXISTS");
        let old_name = match verb {
            "CHANGE" => column::name(cursor)?,
            _ => column::name(&mut { *cursor })?,
        };
        let clause =
            ColumnClause { old_name: Some(old_name), is_conditional, ..Default::default() };
        column::definition(cursor, table, clause, alteration)?;
    } else if cursor.eat("ALTER") {
        alter(cursor, alteration)?;
    } else if cursor.eat("RENAME") {
        rename(cursor, alteration)?;
    } else if cursor.eat("CONVERT TO") {
        while options::charset_option(cursor, &mut alteration.convert_to)? {}
        if alteration.convert_to.is_none() {
            return Err(cursor.unexpected());
        }
    } else if cursor.eat("ORDER BY") {
        cursor.list(|cursor| column::name(cursor).map(|_| cursor.eat_any("ASC DESC")))?;
    } else if cursor.eat_first(&["FORCE", "ALGORITHM = COPY", "ALGORITHM COPY"]).is_some() {
        alteration.rebuilds = true;
    } else {
        return Ok(cursor.eat_first(&IDLE_CLAUSES).is_some() || skip_algorithm_or_lock(cursor));
    }
    Ok(true)
}

fn skip_algorithm_or_lock(cursor: &mut Cursor) -> bool {
    cursor.eat_any("ALGORITHM LOCK") && {
        cursor.eat("=");
        cursor.identifier().is_ok()
    }
}

fn add(cursor: &mut Cursor, table: &TableName, alteration: &mut Alteration) -> Result<()> {
    if cursor.eat("SYSTEM VERSIONING") {
        alteration.is_system_versioned = Some(true);
        return Ok(());
    }
    if !cursor.eat("COLUMN") && create::constraint(cursor, table, alteration)? {
        return Ok(());
    }
    let is_conditional = cursor.eat("IF NOT EXISTS");
    if cursor.is_at("(") {
        cursor.list_in_parentheses(|c| create::element(c, table, is_conditional, alteration))?;
        return Ok(());
    }
    let clause = ColumnClause { is_conditional, ..ColumnClause::default() };
    column::definition(cursor, table, clause, alteration)
}

fn drop(cursor: &mut Cursor, alteration: &mut Alteration) -> Result<()> {
    if cursor.eat("SYSTEM VERSIONING") {
        alteration.is_system_versioned = Some(false);
        return Ok(());
    }
    if cursor.eat("PRIMARY KEY") {
        let name = "PRIMARY".to_owned();
        alteration.drops.push(DropClause { kind: Droppable::Index, name, if_exists: false });
        return Ok(());
    }
    let objects = ["INDEX", "KEY", "FOREIGN KEY", "CHECK", "CONSTRAINT", "PERIOD FOR", "COLUMN"];
    let kind = match cursor.eat_first(&objects) {
        Some("INDEX" | "KEY") => Droppable::Index,
        Some("FOREIGN KEY") => Droppable::ForeignKey,
        Some("CHECK") => Droppable::Check,
        Some("CONSTRAINT") => Droppable::Constraint,
        Some("PERIOD FOR") => Droppable::Period,
        _ => Droppable::Column,
    };
    let if_exists = cursor.eat("IF EXISTS");
    alteration.drops.push(DropClause { kind, name: column::name(cursor)?, if_exists });
    cursor.eat_any("RESTRICT CASCADE");
    Ok(())
}

fn alter(cursor: &mut Cursor, alteration: &mut Alteration) -> Result<()> {
    if cursor.eat_any("INDEX KEY CHECK CONSTRAINT") {
        cursor.eat("IF EXISTS");
        cursor.identifier()?;
        cursor.eat("NOT");
        return cursor.expect_any("VISIBLE INVISIBLE IGNORED ENFORCED");
    }
    cursor.eat("COLUMN");
    let if_exists = cursor.eat("IF EXISTS");
    let name = column::name(cursor)?;
    let edit =
        match cursor.eat_first(&["SET DEFAULT", "DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE"]) {
            Some("SET DEFAULT") => Edit::Default(Some(column::default(cursor)?)),
            Some("DROP DEFAULT") => Edit::Default(None),
            Some(visibility) => Edit::IsInvisible(visibility == "SET INVISIBLE"),
            None => return Err(cursor.unexpected()),
        };
    alteration.column_edits.push(ColumnEdit { name, if_exists, edit });
    Ok(())
}

fn rename(cursor: &mut Cursor, alteration: &mut Alteration) -> Result<()> {
    let Some(object) = cursor.eat_first(&["COLUMN", "INDEX", "KEY"]) else {
        cursor.eat_any("TO AS =");
        alteration.new_name = Some(cursor.table_name()?);
        return Ok(());
    };
    let if_exists = cursor.eat("IF EXISTS");
    let from = cursor.identifier()?;
    cursor.expect("TO")?;
    let to = cursor.identifier()?;
    match object {
        "COLUMN" => {
            alteration.column_edits.push(ColumnEdit {
                name: from,
                if_exists,
                edit: Edit::Rename(to),
            });
        }
        _ => alteration.index_renames.push(IndexRename { from, to, if_exists }),
    }
    Ok(())
}

pub(super) fn create_index(cursor: &mut Cursor, or_replace: bool) -> Result<Statement> {
    cursor.eat_any("ONLINE OFFLINE");
    let mut clause = KeyClause::default();
    clause.index.kind = key::kind(cursor).ok_or_else(|| cursor.unexpected())?;
    clause.if_not_exists = cursor.eat("IF NOT EXISTS");
    clause.index.name = cursor.identifier()?;
    key::options(cursor, &mut clause)?;
    cursor.expect("ON")?;
    let table = cursor.table_name()?;
    let mut alteration = Alteration::default();
    if or_replace {
        let name = clause.index.name.clone();
        alteration.drops.push(DropClause { kind: Droppable::Index, name, if_exists: true });
    }
    let read = key::parts(cursor, &mut clause).and_then(|()| {
        skip_lock_wait(cursor);
        key::options(cursor, &mut clause)
    });
    alteration.keys.push(clause);
    Ok(index_statement(cursor, table, alteration, read))
}

pub(super) fn drop_index(cursor: &mut Cursor) -> Result<Statement> {
    let if_exists = cursor.eat("IF EXISTS");
    let drop = DropClause { kind: Droppable::Index, name: cursor.identifier()?, if_exists };
    cursor.expect("ON")?;
    let table = cursor.table_name()?;
    skip_lock_wait(cursor);
    let alteration = Alteration { drops: vec![drop], ..Alteration::default() };
    Ok(index_statement(cursor, table, alteration, Ok(())))
}

fn index_statement(
    cursor: &mut Cursor,
    table: TableName,
    alteration: Alteration,
    read: Result<()>,
) -> Statement {
    while skip_algorithm_or_lock(cursor) {}
    match read.and_then(|()| cursor.expect_end()) {
        Ok(()) => {
            Statement::AlterTable { table, if_exists: false, alteration: Box::new(alteration) }
        }
        Err(reason) => Statement::Unclear(vec![table], reason),
    }
}
