//! Whether `ALTER TABLE` may have changed the values of existing rows.
//!
//! Values are safe if the new type holds every value of the old one and shows it alike. They are
//! also safe if the only danger is one that strict mode makes an error of, since the statement
//! succeeded. Rounding and the loss of trailing spaces are no such errors.

use postroom_model::mysql::{ColumnDefinition, DataType, IndexKind, TableDefinition};

use super::{Class, Columns};
use crate::parse::Alteration;
use crate::{Change, Context, compare, is_same_name, sql_mode};

/// For a table whose definition is unknown.
pub(crate) fn worst_change(alteration: &Alteration) -> Change {
    Change::Altered {
        may_change_values: alteration.convert_to.is_some()
            || alteration.columns.iter().any(|clause| clause.old_name.is_some())
            || alteration.keys.iter().any(|key| key.index.kind == IndexKind::Primary),
        adds_columns: alteration.columns.iter().any(|clause| clause.old_name.is_none()),
    }
}

pub(super) fn change(
    old: &TableDefinition,
    new: &TableDefinition,
    columns: &Columns,
    alteration: &Alteration,
    context: &Context,
) -> Change {
    // STRICT_TRANS_TABLES spares the later rows of other engines.
    let is_strict = !alteration.ignores_errors
        && (context.has_mode(sql_mode::STRICT_ALL_TABLES)
            || context.has_mode(sql_mode::STRICT_TRANS_TABLES) && new.engine == "innodb");
    let (mut may_change_values, mut adds_columns) = (false, false);
    for (column, after) in columns.0.iter().zip(&new.columns) {
        let old_name = column.old_name.as_ref();
        // A column that takes the name of another brings other values under that name.
        may_change_values |= !old_name.is_some_and(|name| is_same_name(name, &after.name))
            && old.columns.iter().any(|c| is_same_name(&c.name, &after.name));
        match old_name.and_then(|name| old.columns.iter().find(|c| is_same_name(&c.name, name))) {
            None => adds_columns = true,
            Some(before) => {
                may_change_values |= column.is_redefined && after.is_generated
                    || !keeps_values(before, after, is_strict);
            }
        }
    }
    Change::Altered { may_change_values, adds_columns }
}

fn keeps_values(before: &ColumnDefinition, after: &ColumnDefinition, is_strict: bool) -> bool {
    // These two replace NULL, or zero, in any mode.
    let replaces_null = after.is_auto_increment || after.data_type.name == "timestamp";
    let keeps_null = !before.nullable || after.nullable || is_strict && !replaces_null;
    let gains_numbers = after.is_auto_increment && !before.is_auto_increment;
    keeps_null && !gains_numbers && holds(&after.data_type, &before.data_type, is_strict)
}

fn holds(new: &DataType, old: &DataType, is_strict: bool) -> bool {
    if compare::are_types_alike(old, new) {
        return true;
    }
    let keeps_characters = old.charset == new.charset
        || new.charset.as_deref() == Some("utf8mb4")
            && matches!(old.charset.as_deref(), Some("ascii" | "latin1" | "utf8mb3"));
    let width = |data_type| super::types::bytes_per_character(data_type).unwrap_or(4);
    let growth = if old.charset == new.charset { 1 } else { width(new).div_ceil(width(old)) };
    let digits = |t: &DataType| t.length.unwrap_or(0).saturating_sub(t.scale.unwrap_or(0));
    if !keeps_characters || old.is_zerofill || new.is_zerofill {
        return false;
    }
    match (Class::of(old), Class::of(new)) {
        (Class::Integer { bytes: from }, Class::Integer { bytes: to }) => {
            is_strict
                || old.is_unsigned == new.is_unsigned && to >= from
                || old.is_unsigned && to > from
        }
        (Class::Decimal, Class::Decimal) => {
            old.scale == new.scale
                && (is_strict
                    || digits(new) >= digits(old) && (old.is_unsigned || !new.is_unsigned))
        }
        // `binary` is padded to its length.
        (Class::Fixed, Class::Fixed) => old.charset.is_some() && new.length >= old.length,
        (Class::Fixed | Class::Varying, Class::Varying) => new.length >= old.length,
        (Class::Fixed | Class::Varying, Class::Blob { max_bytes }) => {
            u64::from(old.length.unwrap_or(0)) * width(new) <= max_bytes
        }
        (Class::Blob { max_bytes: from }, Class::Blob { max_bytes: to }) => {
            to >= from * growth || new.name == "longtext"
        }
        // Values are carried over by label. A set shows its labels in the type's order.
        (Class::Labels, Class::Labels) if old.name == new.name => {
            new.labels.starts_with(&old.labels)
                || old.name == "enum" && {
                    let labels: std::collections::HashSet<_> = new.labels.iter().collect();
                    old.labels.iter().all(|label| labels.contains(label))
                }
        }
        _ => false,
    }
}
