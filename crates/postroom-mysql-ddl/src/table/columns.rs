//! The new list of columns, and where each of them comes from.

use postroom_model::mysql::{ColumnDefault, ColumnDefinition, TableDefinition};

use super::{Class, Rules, has_name, missing, types};
use crate::parse::{Alteration, ColumnClause, ColumnEdit, Droppable, Edit, Position};
use crate::{NotUnderstood, Result, is_same_name};

/// More than either server allows. It bounds the work that a statement can cause.
const MAX_COLUMNS: usize = 8192;

pub(super) struct Columns(pub(super) Vec<Column>);

pub(super) struct Column {
    pub(super) definition: ColumnDefinition,
    /// The name of the column whose values it gets.
    pub(super) old_name: Option<String>,
    /// A clause defines it anew.
    pub(super) is_redefined: bool,
}

impl Columns {
    pub(super) fn build(
        old: &TableDefinition,
        alteration: &Alteration,
        charset: &str,
        convert_to: Option<&str>,
        rules: &Rules,
    ) -> Result<Self> {
        if alteration.columns.len() + alteration.column_edits.len() > MAX_COLUMNS {
            return Err(NotUnderstood::new("the statement has too many columns"));
        }
        let is_old = |name: &str| old.columns.iter().any(|column| is_same_name(&column.name, name));
        let drops = alteration.drops.iter().filter(|drop| drop.kind == Droppable::Column);
        if let Some(drop) = { drops }.find(|drop| !drop.if_exists && !is_old(&drop.name)) {
            return Err(missing("column", &drop.name));
        }
        let clauses = effective_clauses(alteration, is_old);
        let mut edits: Vec<_> = alteration.column_edits.iter().collect();
        edits.retain(|edit| !edit.if_exists || is_old(&edit.name));
        let define = |clause: &ColumnClause| {
            let mut definition = clause.column.clone();
            types::resolve(&mut definition.data_type, &clause.labels, charset, convert_to, rules)?;
            imply_timestamp_not_null(&mut definition, clause, rules)?;
            if definition.is_auto_increment && definition.nullable && !rules.is_catalog {
                return Err(NotUnderstood::new("versions differ on AUTO_INCREMENT NULL"));
            }
            // MySQL then sizes it by the old column, and not by the clause.
            let is_blob = matches!(Class::of(&definition.data_type), Class::Blob { .. });
            if is_blob && convert_to.is_some() && clause.old_name.is_some() {
                return Err(NotUnderstood::new("a text column is changed and converted at once"));
            }
            Ok(Column { definition, old_name: clause.old_name.clone(), is_redefined: true })
        };

        // First the old columns, each in its old place.
        let mut columns = Self(Vec::new());
        for column in &old.columns {
            let replaces = |clause: &&&ColumnClause| is_some_name(&clause.old_name, &column.name);
            if alteration.drops(Droppable::Column, &column.name) {
                continue;
            }
            if let Some(clause) = clauses.iter().find(replaces) {
                columns.0.push(define(clause)?);
                continue;
            }
            let mut definition = column.clone();
            if let Some(to) = convert_to {
                types::convert(&mut definition.data_type, to, rules.context)?;
            }
            edit(&mut definition, &mut edits)?;
            let old_name = Some(column.name.clone());
            columns.0.push(Column { definition, old_name, is_redefined: false });
        }

        // Then additions and moves, in the statement's order. AFTER takes a new name.
        let mut replaced = Vec::new();
        for clause in clauses {
            let column = match &clause.old_name {
                None => define(clause)?,
                Some(name) => {
                    let at =
                        columns.0.iter().position(|column| is_some_name(&column.old_name, name));
                    let at = at.filter(|_| !has_name(&replaced, name));
                    let at = at.ok_or_else(|| missing("column", name))?;
                    replaced.push(name.clone());
                    if clause.position.is_none() {
                        continue;
                    }
                    columns.0.remove(at)
                }
            };
            let at = match &clause.position {
                None => columns.0.len(),
                Some(Position::First) => 0,
                Some(Position::After(name)) => columns.position(name)? + 1,
            };
            columns.0.insert(at, column);
        }

        // What is left may set the default of a column that the statement defines.
        if let Some(left) = edits.iter().find(|left| matches!(left.edit, Edit::Rename(_))) {
            return Err(missing("column", &left.name));
        }
        for column in columns.0.iter_mut().filter(|column| column.is_redefined) {
            edit(&mut column.definition, &mut edits)?;
        }
        if let Some(left) = edits.first() {
            return Err(missing("column", &left.name));
        }
        columns.refuse_duplicates()?;
        if rules.context.is_mysql_since(80030) && old.has_generated_primary_key() {
            columns.keep_row_id_first(alteration);
        }
        Ok(columns)
    }

    /// `FIRST` means second in a table with MySQL's generated key, while the table can have one.
    fn keep_row_id_first(&mut self, alteration: &Alteration) {
        let at = self.0.iter().position(|column| is_some_name(&column.old_name, "my_row_id"));
        if alteration.engine.as_deref().is_none_or(|engine| engine == "innodb")
            && alteration.is_partitioned != Some(true)
            && let Some(leading) = at.and_then(|at| self.0.get_mut(..=at))
        {
            leading.rotate_right(1);
        }
    }

    fn refuse_duplicates(&self) -> Result<()> {
        let mut names = std::collections::HashSet::new();
        let mut all = self.0.iter().map(|column| &column.definition.name);
        match all.find(|name| !names.insert(name.to_lowercase())) {
            Some(name) => Err(NotUnderstood::new(format!("it would have two columns {name:.64}"))),
            None if self.0.is_empty() => Err(NotUnderstood::new("it would have no column")),
            None => Ok(()),
        }
    }

    /// Adds what follows for the table's columns, which are these, from the rest of it.
    pub(super) fn imply_attributes(
        &self,
        table: &mut TableDefinition,
        rules: &Rules,
    ) -> Result<()> {
        let mut is_first_timestamp = true;
        for (column, source) in table.columns.iter_mut().zip(&self.0) {
            let name = &column.name;
            if table.primary_key.contains(name)
                || table.periods.iter().any(|period| period.start == *name || period.end == *name)
            {
                column.nullable = false;
            }
            if !column.nullable {
                column.default.take_if(|default| {
                    matches!(default, ColumnDefault::Literal(text) if text.eq_ignore_ascii_case("NULL"))
                });
            }
            if column.data_type.name == "timestamp" {
                imply_timestamp_default(column, is_first_timestamp, source.is_redefined, rules)?;
                is_first_timestamp = false;
            }
        }
        Ok(())
    }

    pub(super) fn definitions(&self) -> Vec<ColumnDefinition> {
        self.0.iter().map(|column| column.definition.clone()).collect()
    }

    fn position(&self, name: &str) -> Result<usize> {
        let at = self.0.iter().position(|column| is_same_name(&column.definition.name, name));
        at.ok_or_else(|| missing("column", name))
    }

    pub(super) fn named(&self, name: &str) -> Result<&ColumnDefinition> {
        let mut all = self.0.iter().map(|column| &column.definition);
        all.find(|column| is_same_name(&column.name, name)).ok_or_else(|| missing("column", name))
    }

    /// The column that takes an old one's place in keys. It may be a new one of the same name.
    pub(super) fn successor(&self, old_name: &str) -> Option<&ColumnDefinition> {
        self.succeeding(old_name).map(|column| &column.definition)
    }

    pub(super) fn succeeding(&self, old_name: &str) -> Option<&Column> {
        let succeeds = |column: &&Column| {
            is_same_name(column.old_name.as_ref().unwrap_or(&column.definition.name), old_name)
        };
        self.0.iter().find(succeeds)
    }
}

fn is_some_name(name: &Option<String>, other: &str) -> bool {
    name.as_ref().is_some_and(|name| is_same_name(name, other))
}

/// MariaDB judges `IF [NOT] EXISTS` by the old table, whatever the statement drops or renames.
fn effective_clauses(alteration: &Alteration, is_old: impl Fn(&str) -> bool) -> Vec<&ColumnClause> {
    let mut clauses: Vec<&ColumnClause> = Vec::new();
    for clause in &alteration.columns {
        let name = &clause.column.name;
        let is_effective = match &clause.old_name {
            _ if !clause.is_conditional => true,
            Some(old_name) => is_old(old_name),
            None => !is_old(name) && !clauses.iter().any(|c| is_same_name(&c.column.name, name)),
        };
        if is_effective {
            clauses.push(clause);
        }
    }
    clauses
}

/// Applies the edit that names the column, if there is one, and takes it off the list.
fn edit(column: &mut ColumnDefinition, edits: &mut Vec<&ColumnEdit>) -> Result<()> {
    let own: Vec<_> = edits.extract_if(.., |edit| is_same_name(&edit.name, &column.name)).collect();
    match own.as_slice() {
        [] => {}
        [only] => match &only.edit {
            Edit::Rename(name) => column.name = name.clone(),
            Edit::Default(_) if column.is_generated => {}
            Edit::Default(default) => column.default = default.clone(),
            Edit::IsInvisible(is_invisible) => column.is_invisible = *is_invisible,
        },
        _ => return Err(NotUnderstood::new(format!("several clauses alter {:.64}", column.name))),
    }
    Ok(())
}

fn has_explicit_defaults(rules: &Rules) -> Result<bool> {
    let unknown = || NotUnderstood::new("explicit_defaults_for_timestamp is unknown");
    rules.context.explicit_defaults_for_timestamp.ok_or_else(unknown)
}

fn imply_timestamp_not_null(
    column: &mut ColumnDefinition,
    clause: &ColumnClause,
    rules: &Rules,
) -> Result<()> {
    let is_open = column.nullable && !clause.says_null;
    if column.data_type.name == "timestamp" && is_open && !column.is_generated {
        column.nullable = has_explicit_defaults(rules)?;
    }
    Ok(())
}

fn imply_timestamp_default(
    column: &mut ColumnDefinition,
    is_first: bool,
    is_redefined: bool,
    rules: &Rules,
) -> Result<()> {
    let lacks_default = !column.nullable && column.default.is_none() && !column.is_generated;
    // An event has the setting only if the statement depends on it.
    let is_concerned = is_redefined || rules.context.explicit_defaults_for_timestamp.is_some();
    if is_concerned && lacks_default && !has_explicit_defaults(rules)? {
        if !is_redefined && rules.context.is_mariadb() {
            let reason = format!("the timestamp {:.64} may have gained a default", column.name);
            return Err(NotUnderstood::new(reason));
        }
        let is_promoted = is_first && !column.on_update_current_timestamp;
        column.on_update_current_timestamp |= is_promoted;
        column.default = Some(match is_promoted {
            true => ColumnDefault::CurrentTimestamp,
            false => ColumnDefault::Literal("'0000-00-00 00:00:00'".to_owned()),
        });
    }
    Ok(())
}
