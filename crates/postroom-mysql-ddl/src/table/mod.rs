//! Works out a table's definition from its old one and a statement's clauses.
//!
//! A server doesn't run the clauses of `ALTER TABLE` one after another. It makes one new list of
//! columns from the old list, in which every clause names columns by their old names, and then
//! carries the keys over. The same is done here. `CREATE TABLE` is that, from a table of nothing.

mod columns;
mod foreign_keys;
mod index_names;
mod indexes;
mod types;
mod values;

pub(crate) use foreign_keys::{follow_renamed_columns, follow_renamed_table};
use postroom_model::mysql::{Period, TableDefinition};
pub(crate) use types::Class;
pub(crate) use values::worst_change;

use self::columns::Columns;
use crate::parse::{self, Alteration, Body, CharsetOption, Droppable, Statement};
use crate::{Change, Context, NotUnderstood, Result, TableName, is_same_name};

/// Reads the text of `SHOW CREATE TABLE`. Of the context, only the server's properties count.
///
/// The session that asks should have an empty `sql_mode`, since some modes leave options out, and
/// on MySQL `show_gipk_in_create_table_and_information_schema` must be on, as it is by default.
pub fn parse_create_table(
    database: &str,
    text: &str,
    context: &Context,
) -> Result<TableDefinition> {
    let context = Context {
        default_database: Some(database.to_owned()),
        // The text has its strings in single quotes and with escapes, whatever the mode.
        sql_mode: crate::sql_mode::ANSI_QUOTES,
        explicit_defaults_for_timestamp: Some(true),
        is_thread_specific: false,
        ..context.clone()
    };
    let (name, elements) = match parse::statement(text, &context).statement {
        Statement::CreateTable { table, body: Ok(Body::Elements(elements)), .. } => {
            (table, elements)
        }
        Statement::CreateTable { body: Err(reason), .. }
        | Statement::Unclear(_, reason)
        | Statement::Unknown(reason) => return Err(reason),
        _ => return Err(NotUnderstood::new("the text doesn't define a table")),
    };
    let rules = Rules { context: &context, database_charset: None, is_catalog: true };
    Ok(build(&empty(&name, &context), &elements, &rules)?.0)
}

/// What decides a definition, besides the clauses.
struct Rules<'a> {
    context: &'a Context,
    database_charset: Option<&'a str>,
    /// The clauses are the server's own account of a table, which leaves nothing to imply.
    is_catalog: bool,
}

impl Rules<'_> {
    fn charset(&self, option: &CharsetOption) -> Result<String> {
        match option {
            CharsetOption::Named(charset) => Ok(charset.clone()),
            CharsetOption::Inherited if self.context.is_mariadb() => self.inherited_charset(),
            // MySQL takes it from the session, and not from the table's database.
            CharsetOption::Inherited => Err(NotUnderstood::new("the character set is DEFAULT")),
        }
    }

    fn inherited_charset(&self) -> Result<String> {
        let unknown = || NotUnderstood::new("the character set of its database is unknown");
        self.database_charset.map(str::to_owned).ok_or_else(unknown)
    }
}

fn empty(name: &TableName, context: &Context) -> TableDefinition {
    TableDefinition {
        database: name.database.clone(),
        name: name.name.clone(),
        engine: context.default_engine.to_lowercase(),
        ..TableDefinition::default()
    }
}

pub(crate) fn create(
    name: &TableName,
    elements: &Alteration,
    database_charset: Option<&str>,
    context: &Context,
) -> Result<TableDefinition> {
    let rules = Rules { context, database_charset, is_catalog: false };
    Ok(build(&empty(name, context), elements, &rules)?.0)
}

pub(crate) fn like(source: &TableDefinition, name: &TableName) -> TableDefinition {
    renamed(TableDefinition { foreign_keys: Vec::new(), ..source.clone() }, name)
}

pub(crate) fn renamed(mut table: TableDefinition, name: &TableName) -> TableDefinition {
    foreign_keys::rename_with_table(&mut table, &name.name);
    TableDefinition { database: name.database.clone(), name: name.name.clone(), ..table }
}

pub(crate) fn alter(
    old: &TableDefinition,
    alteration: &Alteration,
    database_charset: Option<&str>,
    context: &Context,
) -> Result<(TableDefinition, Change)> {
    let rules = Rules { context, database_charset, is_catalog: false };
    let (new, columns) = build(old, alteration, &rules)?;
    let change = values::change(old, &new, &columns, alteration, context);
    Ok((new, change))
}

fn build(
    old: &TableDefinition,
    alteration: &Alteration,
    rules: &Rules,
) -> Result<(TableDefinition, Columns)> {
    let convert_to = alteration.convert_to.as_ref().map(|to| rules.charset(to)).transpose()?;
    let charset = match (&alteration.charset, &convert_to) {
        (Some(option), Some(to)) if rules.charset(option)? != *to => {
            return Err(NotUnderstood::new("the statement names two character sets"));
        }
        (Some(option), _) => rules.charset(option)?,
        (None, Some(to)) => to.clone(),
        (None, None) if !old.charset.is_empty() => old.charset.clone(),
        // MariaDB shows none for a sequence, which has no characters.
        (None, None) if alteration.is_sequence.unwrap_or(old.is_sequence) => String::new(),
        (None, None) => rules.inherited_charset()?,
    };
    let columns = Columns::build(old, alteration, &charset, convert_to.as_deref(), rules)?;
    let mut new = TableDefinition {
        database: old.database.clone(),
        name: old.name.clone(),
        columns: columns.definitions(),
        charset,
        engine: alteration.engine.as_ref().unwrap_or(&old.engine).clone(),
        comment: alteration.comment.clone().or(old.comment.clone()).filter(|text| !text.is_empty()),
        is_system_versioned: alteration.is_system_versioned.unwrap_or(old.is_system_versioned),
        is_sequence: alteration.is_sequence.unwrap_or(old.is_sequence),
        is_partitioned: alteration.is_partitioned.unwrap_or(old.is_partitioned),
        periods: periods(old, alteration, &columns)?,
        ..TableDefinition::default()
    };
    if new.system_time() != old.system_time() && !old.indexes.is_empty()
        || new.system_time().is_some() && !new.is_system_versioned
    {
        return Err(NotUnderstood::new("the columns of its system versioning change"));
    }
    let dropped = Dropped::find(old, alteration, rules.context)?;
    let kept_checks = old.checks.iter().filter(|name| !has_name(&dropped.checks, name));
    new.checks = kept_checks.chain(&alteration.checks).cloned().collect();
    let keys = indexes::added_keys(old, alteration, &dropped)?;
    new.foreign_keys =
        foreign_keys::build(old, &new, alteration, &keys, &dropped, &columns, rules)?;
    indexes::build(old, &mut new, alteration, &keys, &dropped, &columns, rules)?;
    columns.imply_attributes(&mut new, rules)?;
    Ok((new, columns))
}

fn periods(
    old: &TableDefinition,
    alteration: &Alteration,
    columns: &Columns,
) -> Result<Vec<Period>> {
    let mut periods = Vec::new();
    for period in
        old.periods.iter().filter(|period| !alteration.drops(Droppable::Period, &period.name))
    {
        let [start, end] = [&period.start, &period.end].map(|name| columns.successor(name));
        let (start, end) =
            start.zip(end).ok_or_else(|| missing("column of period", &period.name))?;
        periods.push(Period {
            name: period.name.clone(),
            start: start.name.clone(),
            end: end.name.clone(),
        });
    }
    for period in &alteration.periods {
        let [start, end] = [&period.start, &period.end].map(|name| columns.named(name));
        let name = period.name.to_lowercase();
        periods.push(Period { name, start: start?.name.clone(), end: end?.name.clone() });
    }
    Ok(periods)
}

/// The names of the indexes and constraints that a statement drops.
#[derive(Default)]
struct Dropped {
    indexes: Vec<String>,
    foreign_keys: Vec<String>,
    checks: Vec<String>,
}

impl Dropped {
    fn find(old: &TableDefinition, alteration: &Alteration, context: &Context) -> Result<Self> {
        let mut dropped = Self::default();
        for drop in &alteration.drops {
            let name = &drop.name;
            if matches!(drop.kind, Droppable::Index | Droppable::Constraint) {
                index_names::refuse_doubtful_name(&old.indexes, name)?;
            }
            let index = old.indexes.iter().find(|index| is_same_name(&index.name, name));
            let is_foreign_key = old.foreign_keys.iter().any(|key| is_same_name(&key.name, name));
            let names = match drop.kind {
                Droppable::Column | Droppable::Period => continue,
                Droppable::Index if index.is_some() => &mut dropped.indexes,
                Droppable::ForeignKey if is_foreign_key => &mut dropped.foreign_keys,
                Droppable::Index | Droppable::ForeignKey if drop.if_exists => continue,
                Droppable::ForeignKey if !foreign_keys::are_kept_by(&old.engine) => continue,
                Droppable::Index => return Err(missing("index", name)),
                Droppable::ForeignKey => return Err(missing("foreign key", name)),
                Droppable::Check => &mut dropped.checks,
                Droppable::Constraint if has_name(&old.checks, name) => &mut dropped.checks,
                Droppable::Constraint if is_foreign_key => {
                    foreign_keys::refuse_unsure_drop(old, alteration, context)?;
                    &mut dropped.foreign_keys
                }
                Droppable::Constraint if index.is_some_and(|index| index.is_long_unique) => {
                    return Err(NotUnderstood::new("DROP CONSTRAINT may have left the unique key"));
                }
                Droppable::Constraint if index.is_some_and(indexes::is_unique) => {
                    &mut dropped.indexes
                }
                Droppable::Constraint
                    if drop.if_exists || is_generated_check_name(name, context) =>
                {
                    continue;
                }
                Droppable::Constraint => return Err(missing("constraint", name)),
            };
            names.push(name.clone());
        }
        Ok(dropped)
    }
}

fn is_generated_check_name(name: &str, context: &Context) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit()).to_lowercase();
    if context.is_mariadb() { stem == "constraint_" } else { stem.ends_with("_chk_") }
}

fn has_name(names: &[String], name: &str) -> bool {
    names.iter().any(|other| is_same_name(other, name))
}

fn missing(what: &str, name: &str) -> NotUnderstood {
    NotUnderstood::new(format!("the known definition has no {what} {name:.64}"))
}
