//! The names of indexes, which later statements drop and rename them by.
//!
//! A server may silently drop an index that it made for a foreign key, which frees its name for the
//! next unnamed index. Where that can't be told, the doubt is kept, and a statement is refused only
//! once the doubt could confuse a unique key with another.

use postroom_model::mysql::{Index, IndexKind, IndexOrigin};

use super::indexes::is_unique;
use crate::{NotUnderstood, Result, is_same_name};

pub(super) const PRIMARY: &str = "PRIMARY";

pub(super) fn name_to_check(index: &Index) -> &str {
    match index.parts.first().and_then(|part| part.column.as_ref()) {
        _ if index.kind == IndexKind::Primary => PRIMARY,
        Some(column) if index.name.is_empty() => column,
        _ => &index.name,
    }
}

/// Whether `IF NOT EXISTS` finds the name. For a plain index, a doubt has no consequence.
pub(super) fn exists(indexes: &[Index], name: &str, new: &Index) -> Result<bool> {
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

/// An unnamed index takes its first column's name, with a number if an earlier index has that.
pub(super) fn choose_name(index: &mut Index, earlier: &[Index]) {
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
pub(super) fn claim_name(index: &Index, earlier: &mut Vec<Index>) -> Result<bool> {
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
