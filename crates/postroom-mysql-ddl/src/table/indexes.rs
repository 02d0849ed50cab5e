//! A table's indexes: which survive a statement, and what new ones are called.

use postroom_model::mysql::{
    ColumnDefinition, Index, IndexKind, IndexOrigin, KeyPart, TableDefinition, UniqueKey,
};

use super::index_names::{
    PRIMARY, choose_name, claim_name, exists, name_to_check, refuse_doubtful_name,
};
use super::types::{self, Class};
use super::{Columns, Dropped, Rules, has_name, missing};
use crate::compare::are_types_alike;
use crate::parse::{Alteration, KeyClause};
use crate::{NotUnderstood, Result, is_same_name};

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

pub(super) fn build(
    old: &TableDefinition,
    new: &mut TableDefinition,
    alteration: &Alteration,
    keys: &[&KeyClause],
    dropped: &Dropped,
    columns: &Columns,
    rules: &Rules,
) -> Result<()> {
    let mut indexes = kept(old, alteration, dropped, columns, rules)?;
    for clause in keys.iter().filter(|clause| !(rules.is_catalog && clause.foreign_key.is_some())) {
        let mut index = Index { is_long_unique: clause.uses_hash, ..clause.index.clone() };
        for name in index.parts.iter_mut().filter_map(|part| part.column.as_mut()) {
            *name = columns.named(name)?.name.clone();
        }
        if let Some(period) = new.system_time().filter(|_| is_unique(&index))
            && !index.parts.iter().any(|part| part.column.as_ref() == Some(&period.end))
        {
            index.parts.push(KeyPart { column: Some(period.end.clone()), ..KeyPart::default() });
        }
        indexes.push(index);
    }
    indexes.iter_mut().try_for_each(|index| fit_to_engine(index, new, columns, rules))?;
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
                *part = part_on(columns.named(name)?, part);
            }
        }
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
    rules: &Rules,
) -> Result<Vec<Index>> {
    let is_old = |name: &str| old.indexes.iter().any(|index| is_same_name(&index.name, name));
    let renames = &alteration.index_renames;
    if let Some(rename) = renames.iter().find(|rename| !rename.if_exists && !is_old(&rename.from)) {
        return Err(missing("index", &rename.from));
    }
    renames.iter().try_for_each(|rename| refuse_doubtful_name(&old.indexes, &rename.from))?;
    let mut indexes = Vec::new();
    for index in old.indexes.iter().filter(|index| !has_name(&dropped.indexes, &index.name)) {
        let parts = index
            .parts
            .iter()
            .filter_map(|part| carry_over(part, index, old, columns, rules).transpose());
        let parts = parts.collect::<Result<_>>()?;
        let mut index = Index { parts, is_long_unique: false, ..index.clone() };
        if let Some(rename) = renames.iter().find(|rename| is_same_name(&rename.from, &index.name))
        {
            index.name = rename.to.clone();
        }
        if index.origin == IndexOrigin::ForeignKey {
            index.origin = IndexOrigin::Unknown;
        }
        if !index.parts.is_empty() {
            indexes.push(index);
        }
    }
    Ok(indexes)
}

/// None if the part's column is dropped.
fn carry_over(
    part: &KeyPart,
    index: &Index,
    old: &TableDefinition,
    columns: &Columns,
    rules: &Rules,
) -> Result<Option<KeyPart>> {
    let Some(name) = &part.column else { return Ok(Some(part.clone())) };
    let Some(column) = columns.succeeding(name) else { return Ok(None) };
    let data_type = &column.definition.data_type;
    let is_same_type =
        |old: &ColumnDefinition| old.name == *name && are_types_alike(&old.data_type, data_type);
    // In these cases, the bytes that the old column took may become a prefix of the new one.
    let is_namesake = column.old_name.is_none() && !old.columns.iter().any(is_same_type);
    let may_gain_prefix = match Class::of(data_type) {
        Class::Fixed | Class::Varying => is_namesake,
        Class::Blob { .. } => {
            is_namesake || part.prefix_length.is_none() && !rules.context.is_mariadb()
        }
        _ => false,
    };
    if may_gain_prefix && index.kind <= IndexKind::Plain {
        return Err(NotUnderstood::new(format!("the index {:.64} may gain a prefix", index.name)));
    }
    Ok(Some(part_on(&column.definition, part)))
}

/// A prefix counts only if it is shorter than the column.
fn part_on(column: &ColumnDefinition, part: &KeyPart) -> KeyPart {
    let is_prefix = |length: &u32| match Class::of(&column.data_type) {
        Class::Fixed | Class::Varying => Some(*length) < column.data_type.length,
        Class::Blob { .. } | Class::Spatial => true,
        _ => false,
    };
    KeyPart {
        column: Some(column.name.clone()),
        prefix_length: part.prefix_length.filter(is_prefix),
        ..*part
    }
}

fn may_serve(index: &Index, in_place_of: &Index) -> bool {
    let leading = index.parts.iter().take(in_place_of.parts.len());
    index.kind <= IndexKind::Plain
        && leading.map(|part| &part.column).eq(in_place_of.parts.iter().map(|part| &part.column))
}

/// Drops each index that was made for a foreign key and that another serves for. Of two equal ones
/// that were both made so, the later stays. Servers differ on prefixes, order and hashes.
fn drop_needless(indexes: &mut Vec<Index>) {
    let all = indexes.clone();
    let mut places = 0..;
    indexes.retain_mut(|index| {
        let place = places.next();
        let (mut is_served, mut may_be_served) = (false, false);
        for (other_place, other) in all.iter().enumerate() {
            let is_earlier_twin =
                Some(other_place) < place && other.parts.len() == index.parts.len();
            if Some(other_place) == place
                || !may_serve(other, index)
                || is_earlier_twin && other.origin == IndexOrigin::ForeignKey
            {
                continue;
            }
            may_be_served = true;
            is_served |= other.parts.starts_with(&index.parts)
                && !other.is_long_unique
                && (!is_earlier_twin || other.origin == IndexOrigin::Declared);
        }
        match index.origin {
            IndexOrigin::ForeignKey if is_served => return false,
            IndexOrigin::ForeignKey | IndexOrigin::Unknown if may_be_served => {
                index.origin = IndexOrigin::PerhapsDropped;
            }
            _ => {}
        }
        true
    });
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
    let has_row_end = table.is_system_versioned && table.system_time().is_none();
    let mut total_bytes: u64 = if has_row_end { 7 } else { 0 };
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
