//! A table's foreign keys, and how they follow the tables that they reference.

use postroom_model::mysql::{ForeignKey, TableDefinition};

use super::{Columns, Dropped, Rules, has_name, missing};
use crate::parse::{Alteration, Edit, KeyClause};
use crate::{Context, NotUnderstood, Result, TableName, is_same_name};

/// Other engines read a foreign key, make its index and forget it.
pub(super) fn are_kept_by(engine: &str) -> bool {
    matches!(engine, "innodb" | "ndbcluster")
}

/// When MariaDB copies the table, its `DROP CONSTRAINT` may succeed and leave the foreign key.
pub(super) fn refuse_unsure_drop(
    table: &TableDefinition,
    alteration: &Alteration,
    context: &Context,
) -> Result<()> {
    let is_done_in_place = alteration.only_drops_constraints()
        && table.hidden_columns().is_empty()
        && !table.columns.iter().any(|column| column.is_generated);
    match context.is_mariadb() && !is_done_in_place {
        true => Err(NotUnderstood::new("DROP CONSTRAINT may have left the foreign key")),
        false => Ok(()),
    }
}

pub(super) fn build(
    old: &TableDefinition,
    new: &TableDefinition,
    alteration: &Alteration,
    clauses: &[&KeyClause],
    dropped: &Dropped,
    columns: &Columns,
    rules: &Rules,
) -> Result<Vec<ForeignKey>> {
    if !are_kept_by(&new.engine) && !rules.is_catalog {
        return Ok(Vec::new());
    }
    let mut keys = old.foreign_keys.clone();
    keys.retain(|key| !has_name(&dropped.foreign_keys, &key.name));
    for key in &mut keys {
        for name in &mut key.columns {
            *name = columns.successor(name).ok_or_else(|| missing("column", name))?.name.clone();
        }
        rename_referenced_columns(key, &TableName::of(old), alteration);
    }
    // MariaDB 12.1 leaves the table's name out.
    let prefix = match rules.context.is_mariadb_since(120_100) {
        true => String::new(),
        false => generated_prefix(&old.name),
    };
    let numbers =
        old.foreign_keys.iter().filter_map(|key| key.name.strip_prefix(&prefix)?.parse().ok());
    let mut number = u64::from(numbers.max().unwrap_or(0_u32));
    for mut key in clauses.iter().filter_map(|clause| clause.foreign_key.clone()) {
        if key.name.is_empty() {
            number += 1;
            key.name = format!("{prefix}{number}");
        }
        for name in &mut key.columns {
            *name = columns.named(name)?.name.clone();
        }
        keys.push(key);
    }
    Ok(keys)
}

fn generated_prefix(table: &str) -> String {
    format!("{table}_ibfk_")
}

/// A name that looks generated changes with the table's.
pub(super) fn rename_with_table(table: &mut TableDefinition, new_name: &str) {
    for key in &mut table.foreign_keys {
        if let Some(rest) = key.name.strip_prefix(&generated_prefix(&table.name)) {
            key.name = generated_prefix(new_name) + rest;
        }
    }
}

fn references(key: &ForeignKey, parent: &TableName) -> bool {
    key.referenced_database == parent.database && key.referenced_table == parent.name
}

pub(crate) fn follow_renamed_table(child: &mut TableDefinition, from: &TableName, to: &TableName) {
    for key in child.foreign_keys.iter_mut().filter(|key| references(key, from)) {
        (key.referenced_database, key.referenced_table) = (to.database.clone(), to.name.clone());
    }
}

pub(crate) fn follow_renamed_columns(
    child: &mut TableDefinition,
    parent: &TableName,
    alteration: &Alteration,
) {
    child
        .foreign_keys
        .iter_mut()
        .for_each(|key| rename_referenced_columns(key, parent, alteration));
}

fn rename_referenced_columns(key: &mut ForeignKey, parent: &TableName, alteration: &Alteration) {
    if !references(key, parent) {
        return;
    }
    for name in &mut key.referenced_columns {
        let changes = alteration.columns.iter();
        let changes =
            changes.filter_map(|change| Some((change.old_name.as_ref()?, &change.column.name)));
        let renames = alteration.column_edits.iter().filter_map(|edit| match &edit.edit {
            Edit::Rename(new_name) => Some((&edit.name, new_name)),
            _ => None,
        });
        if let Some((_, new_name)) = changes.chain(renames).find(|(old, _)| is_same_name(old, name))
        {
            name.clone_from(new_name);
        }
    }
}
