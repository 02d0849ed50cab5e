//! A table's indexes: which survive a statement, and what new ones are called.

use postroom_model::mysql::{
    ColumnDefinition, Index, IndexKind, IndexOrigin, KeyPart, TableDefinition, UniqueKey,
};

use super::types::{self, Class};
use super::{Columns, Dropped, Rules, has_name, missing};
use crate::parse::{Alteration, KeyClause};
use crate::{NotUnderstood, Result, is_same_name};

const PRIMARY: &str = "PRIMARY";
/// Far more than either server allows. It bounds the work that a statement can cause.
const MAX_KEYS: usize = 512;

pub(super) fn is_unique(index: &Index) -> bool {
    index.kind <= IndexKind::Unique
}

/// The clauses that `IF NOT EXISTS` leaves.
pub(super) fn added_keys<'a>(
    old: &TableDefinition,
    alteration: &'a Alteration,
    dropped: &Dropped,
) -> Result<Vec<&'a KeyClause>> {
    if alteration.keys.len() > MAX_KEYS {
        return Err(NotUnderstood::new("the statement has too many keys"));
    }
    let mut keys: Vec<&KeyClause> = Vec::new();
    for clause in &alteration.keys {
        let name = name_to_check(&clause.index);
        let exists = match clause.foreign_key {
            _ if !clause.if_not_exists => false,
            Some(_) => old.foreign_keys.iter().any(|key| is_same_name(&key.name, name)),
            None => exists(&old.indexes, name, &clause.index)?,
        };
        let is_repeated = clause.if_not_exists
            && keys.iter().any(|earlier| {
                earlier.index.kind == clause.index.kind
                    && earlier.foreign_key.is_some() == clause.foreign_key.is_some()
                    && is_same_name(name_to_check(&earlier.index), name)
            });
        if exists && (has_name(&dropped.indexes, name) || has_name(&dropped.foreign_keys, name)) {
            return Err(NotUnderstood::new(format!(
                "{name:.64} is dropped and added IF NOT EXISTS"
            )));
        }
        if !exists && !is_repeated {
            keys.push(clause);
        }
    }
    Ok(keys)
}

fn name_to_check(index: &Index) -> &str {
    match index.parts.first().and_then(|part| part.column.as_ref()) {
        _ if index.kind == IndexKind::Primary => PRIMARY,
        Some(column) if index.name.is_empty() => column,
        _ => &index.name,
    }
}

/// Whether `IF NOT EXISTS` finds the name. For a plain index, a doubt has no consequence.
fn exists(indexes: &[Index], name: &str, new: &Index) -> Result<bool> {
    refuse_doubtful_name(indexes, name)?;
    match is_unique(new) && is_in_doubt(indexes, name) {
        true => Err(NotUnderstood::new(format!("it isn't known whether {name:.64} is an index"))),
        false => Ok(indexes.iter().any(|index| is_same_name(&index.name, name))),
    }
}

/// Whether it is unknown if an index has that name.
fn is_in_doubt(indexes: &[Index], name: &str) -> bool {
    indexes.iter().any(|index| {
        index.origin == IndexOrigin::PerhapsDropped && is_same_name(&index.name, name)
            || may_be_named(index, name)
    })
}

fn may_be_named(index: &Index, name: &str) -> bool {
    let stem =
        |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_').to_owned();
    index.is_name_doubtful && is_same_name(&stem(&index.name), &stem(name))
}

/// To confuse plain indexes does no harm, but a unique one may key the rows.
pub(super) fn refuse_doubtful_name(indexes: &[Index], name: &str) -> Result<()> {
    match indexes.iter().any(|index| is_unique(index) && may_be_named(index, name)) {
        true => Err(NotUnderstood::new(format!("it isn't known which index is {name:.64}"))),
        false => Ok(()),
    }
}

pub(super) fn build(
    old: &TableDefinition,
    new: &mut TableDefinition,
    alteration: &Alteration,
    keys: &[&KeyClause],
    dropped: &Dropped,
    columns: &Columns,
    rules: &Rules,
) -> Result<()> {
    let mut indexes = kept(old, alteration, dropped, columns)?;
    for clause in keys.iter().filter(|clause| !(rules.is_catalog && clause.foreign_key.is_some())) {
        let mut index = Index { is_long_unique: clause.uses_hash, ..clause.index.clone() };
        for name in index.parts.iter_mut().filter_map(|part| part.column.as_mut()) {
            *name = columns.named(name)?.name.clone();
        }
        if let Some(period) = new.system_time().filter(|_| is_unique(&index))
            && !index.parts.iter().any(|part| part.column.as_ref() == Some(&period.end))
        {
            index.parts.push(KeyPart { column: Some(period.end.clone()), prefix_length: None });
        }
        indexes.push(index);
    }
    drop_needless(&mut indexes);
    for mut index in indexes {
        if index.kind == IndexKind::Primary {
            index.name = PRIMARY.to_owned();
        } else if index.name.is_empty() {
            choose_name(&mut index, &new.indexes);
        } else if !claim_name(&index, &mut new.indexes)? {
            continue;
        }
        for part in &mut index.parts {
            if let Some(name) = &part.column {
                *part = part_on(columns.named(name)?, part.prefix_length);
            }
        }
        fit_to_engine(&mut index, new, columns, rules)?;
        // The catalog shows an index that was made for a foreign key, even a dropped one, like any.
        if rules.is_catalog && index.kind == IndexKind::Plain {
            index.origin = IndexOrigin::Unknown;
        }
        new.indexes.push(index);
    }
    if new.indexes.iter().filter(|index| index.kind == IndexKind::Primary).count() > 1 {
        return Err(NotUnderstood::new("it would have two primary keys"));
    }
    summarize(new, columns);
    Ok(())
}

fn kept(
    old: &TableDefinition,
    alteration: &Alteration,
    dropped: &Dropped,
    columns: &Columns,
) -> Result<Vec<Index>> {
    let is_old = |name: &str| old.indexes.iter().any(|index| is_same_name(&index.name, name));
    let renames = &alteration.index_renames;
    if let Some(rename) = renames.iter().find(|rename| !rename.if_exists && !is_old(&rename.from)) {
        return Err(missing("index", &rename.from));
    }
    renames.iter().try_for_each(|rename| refuse_doubtful_name(&old.indexes, &rename.from))?;
    let mut indexes = Vec::new();
    for index in old.indexes.iter().filter(|index| !has_name(&dropped.indexes, &index.name)) {
        let carry_over = |part: &KeyPart| match &part.column {
            Some(name) => Some(part_on(columns.successor(name)?, part.prefix_length)),
            None => Some(part.clone()),
        };
        let parts = index.parts.iter().filter_map(carry_over).collect();
        let mut index = Index { parts, is_long_unique: false, ..index.clone() };
        if let Some(rename) = renames.iter().find(|rename| is_same_name(&rename.from, &index.name))
        {
            index.name = rename.to.clone();
            if !(rename.if_exists && index.origin == IndexOrigin::PerhapsDropped) {
                index.origin = IndexOrigin::Declared;
            }
        }
        if !index.parts.is_empty() {
            indexes.push(index);
        }
    }
    Ok(indexes)
}

/// A prefix counts only if it is shorter than the column.
fn part_on(column: &ColumnDefinition, prefix_length: Option<u32>) -> KeyPart {
    let is_prefix = |length: &u32| match Class::of(&column.data_type) {
        Class::Fixed | Class::Varying => Some(*length) < column.data_type.length,
        Class::Blob { .. } | Class::Spatial => true,
        _ => false,
    };
    KeyPart { column: Some(column.name.clone()), prefix_length: prefix_length.filter(is_prefix) }
}

fn serves(index: &Index, in_place_of: &Index) -> bool {
    index.kind <= IndexKind::Plain && index.parts.starts_with(&in_place_of.parts)
}

/// Drops each index that was made for a foreign key and that another can serve for. Of two equal
/// ones that were both made so, the later stays.
fn drop_needless(indexes: &mut Vec<Index>) {
    let all = indexes.clone();
    let mut places = 0..;
    indexes.retain_mut(|index| {
        let place = places.next();
        let replaces = |(other_place, other): (usize, &Index)| {
            let is_equal_and_made =
                other.parts == index.parts && other.origin != IndexOrigin::Declared;
            Some(other_place) != place
                && serves(other, index)
                && (!is_equal_and_made || Some(other_place) > place)
        };
        let has_unknown_twin = |other: &Index| {
            matches!(other.origin, IndexOrigin::Unknown | IndexOrigin::PerhapsDropped)
                && other.parts == index.parts
        };
        let is_served = all.iter().enumerate().any(replaces);
        match index.origin {
            IndexOrigin::ForeignKey if is_served => return false,
            IndexOrigin::ForeignKey if all.iter().any(has_unknown_twin) => {
                index.origin = IndexOrigin::PerhapsDropped;
            }
            IndexOrigin::Unknown if is_served => index.origin = IndexOrigin::PerhapsDropped,
            _ => {}
        }
        true
    });
}

/// An unnamed index takes its first column's name, with a number if an earlier index has that.
fn choose_name(index: &mut Index, earlier: &[Index]) {
    let stem = index.parts.first().and_then(|part| part.column.as_deref());
    let stem = stem.unwrap_or("functional_index");
    let numbered = (2_u32..).map(|number| format!("{stem:.60}_{number}"));
    for name in [stem.to_owned()].into_iter().chain(numbered) {
        index.is_name_doubtful |= is_in_doubt(earlier, &name);
        let mut taken = earlier.iter().map(|other| other.name.as_str()).chain([PRIMARY]);
        if !taken.any(|taken| is_same_name(taken, &name)) {
            index.name = name;
            return;
        }
    }
}

/// No two indexes share a name, which settles a doubt. Returns false if it is this one that is gone.
fn claim_name(index: &Index, earlier: &mut Vec<Index>) -> Result<bool> {
    let is_namesake = |other: &Index| is_same_name(&other.name, &index.name);
    if index.origin == IndexOrigin::PerhapsDropped {
        return Ok(!earlier.iter().any(is_namesake));
    }
    earlier.retain(|other| !(other.origin == IndexOrigin::PerhapsDropped && is_namesake(other)));
    match earlier.iter().any(is_namesake) {
        true => Err(NotUnderstood::new(format!("it would have two indexes {:.64}", index.name))),
        false => Ok(true),
    }
}

/// For a key that is too long, a server shortens a plain index, and MariaDB hashes a unique one.
fn fit_to_engine(
    index: &mut Index,
    table: &TableDefinition,
    columns: &Columns,
    rules: &Rules,
) -> Result<()> {
    let max_bytes: u64 = match table.engine.as_str() {
        "myisam" => 1000,
        "aria" => 2300,
        _ => 3072,
    };
    // The hidden `row_end` of system versioning is part of every unique key.
    let mut total_bytes: u64 =
        if table.hidden_columns().iter().any(|c| c.name == "row_end") { 7 } else { 0 };
    for part in &mut index.parts {
        let Some(name) = &part.column else { continue };
        let data_type = &columns.named(name)?.data_type;
        let bytes = types::key_bytes(data_type, part.prefix_length)?.unwrap_or(u64::MAX);
        total_bytes = total_bytes.saturating_add(bytes);
        match index.kind {
            IndexKind::Spatial | IndexKind::Fulltext => part.prefix_length = None,
            IndexKind::Plain if bytes > max_bytes && !rules.is_catalog => {
                let own_max = match Class::of(data_type) {
                    Class::Blob { max_bytes: own_max } => own_max,
                    _ => max_bytes,
                };
                let characters = max_bytes.min(own_max) / types::bytes_per_character(data_type)?;
                part.prefix_length = characters.try_into().ok();
            }
            _ => {}
        }
    }
    let may_hash = index.kind == IndexKind::Unique
        && rules.context.is_mariadb_since(100_403)
        && table.engine != "memory";
    index.is_long_unique =
        may_hash && (index.is_long_unique || total_bytes > max_bytes && !rules.is_catalog);
    Ok(())
}

/// Sorts the indexes as the server does, and fills in the table's short forms of them.
fn summarize(table: &mut TableDefinition, columns: &Columns) {
    let names = |index: &Index| -> Vec<String> {
        index.parts.iter().filter_map(|part| part.column.clone()).collect()
    };
    let primary = table.indexes.iter().find(|index| index.kind == IndexKind::Primary);
    table.primary_key = primary.map(names).unwrap_or_default();
    let is_nullable = |name: &String| {
        !table.primary_key.contains(name) && columns.named(name).is_ok_and(|column| column.nullable)
    };
    table.indexes.sort_by_cached_key(|index| {
        let weaknesses = [
            index.is_long_unique,
            names(index).iter().any(is_nullable),
            index.parts.iter().any(|part| part.prefix_length.is_some()),
        ];
        (index.kind, weaknesses.map(|weakness| weakness && is_unique(index)))
    });
    let unique = table.indexes.iter().filter(|index| index.kind == IndexKind::Unique);
    table.unique_keys = unique
        .map(|index| UniqueKey {
            name: index.name.clone(),
            columns: names(index),
            has_expression: index.parts.iter().any(|part| part.column.is_none()),
        })
        .collect();
}
