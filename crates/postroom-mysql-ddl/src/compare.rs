//! Compares two definitions of a table, such as the one from the log and the one from the catalog.

use postroom_model::mysql::{
    ColumnDefault, ColumnDefinition, DataType, Flavor, ReferentialAction, TableDefinition, as_shown,
};

use crate::lexer::{Kind, tokenize};
use crate::table::Class;
use crate::{Context, is_same_name};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct Difference {
    pub reason: String,
    /// A row would be read or keyed differently. Otherwise they differ in a default, in a
    /// constraint, or in what a new column gets.
    pub affects_rows: bool,
}

/// The first difference, where those that affect rows come first. None if the two are alike.
///
/// Spelling doesn't count: synonyms, display widths with no effect, and the form of a default. Nor
/// do the names of the table and its keys, plain indexes, comments or the engine. Two defaults
/// differ only if both are plain numbers or strings, since a server rewrites the others.
pub fn difference(one: &TableDefinition, other: &TableDefinition) -> Option<Difference> {
    let found = |affects_rows| move |reason| Difference { reason, affects_rows };
    let of_rows = row_difference(one, other).err().map(found(true));
    of_rows.or_else(|| other_difference(one, other).err().map(found(false)))
}

fn same<T: PartialEq + std::fmt::Debug>(what: &str, one: T, other: T) -> Result<(), String> {
    if one == other { Ok(()) } else { Err(format!("{what}: {one:?} against {other:?}")) }
}

fn row_difference(one: &TableDefinition, other: &TableDefinition) -> Result<(), String> {
    let names = |columns: &[ColumnDefinition]| -> Vec<String> {
        columns.iter().map(|column| column.name.clone()).collect()
    };
    same("the columns", names(&one.columns), names(&other.columns))?;
    for (one, other) in one.columns.iter().zip(&other.columns) {
        let of = |property| format!("{property} of column {}", one.name);
        let (own, others) = (&one.data_type, &other.data_type);
        if !are_types_alike(own, others) {
            same(&of("the type"), plain_type(own), plain_type(others))?;
            same(&of("the labels"), &own.labels, &others.labels)?;
        }
        same(&of("the nullability"), one.nullable, other.nullable)?;
        same(&of("the compression"), one.is_compressed, other.is_compressed)?;
    }
    same("the primary key", &one.primary_key, &other.primary_key)?;
    same("system versioning", one.is_system_versioned, other.is_system_versioned)?;
    same("the period of system versioning", one.system_time(), other.system_time())?;
    same("being a sequence", one.is_sequence, other.is_sequence)?;
    same("the hidden columns", names(&one.hidden_columns()), names(&other.hidden_columns()))
}

fn other_difference(one: &TableDefinition, other: &TableDefinition) -> Result<(), String> {
    for (one, other) in one.columns.iter().zip(&other.columns) {
        let of = |property| format!("{property} of column {}", one.name);
        if let (Some(own), Some(others)) = (default_value(one), default_value(other)) {
            same(&of("the default"), own, others)?;
        }
        same(&of("ON UPDATE"), one.on_update_current_timestamp, other.on_update_current_timestamp)?;
        same(&of("AUTO_INCREMENT"), one.is_auto_increment, other.is_auto_increment)?;
        same(&of("the generation"), one.is_generated, other.is_generated)?;
        same(&of("the invisibility"), one.is_invisible, other.is_invisible)?;
        same(&of("the JSON check"), one.has_json_check, other.has_json_check)?;
    }
    if !one.is_sequence {
        same("the default character set", &one.charset, &other.charset)?;
    }
    same("the unique keys", unique_keys(one), unique_keys(other))?;
    same("the foreign keys", foreign_keys(one), foreign_keys(other))
}

fn unique_keys(table: &TableDefinition) -> Vec<&[String]> {
    let mut keys: Vec<_> = table.unique_keys.iter().map(|key| key.columns.as_slice()).collect();
    keys.sort();
    keys
}

fn foreign_keys(table: &TableDefinition) -> Vec<String> {
    let action = |action| match action {
        ReferentialAction::Restrict => "RESTRICT",
        ReferentialAction::Cascade => "CASCADE",
        ReferentialAction::SetNull => "SET NULL",
    };
    let mut keys = Vec::new();
    for key in &table.foreign_keys {
        let (columns, database, parent) =
            (key.columns.join(", "), &key.referenced_database, &key.referenced_table);
        let (on_delete, on_update) = (action(key.on_delete), action(key.on_update));
        keys.push(format!(
            "({columns}) to {database}.{parent} ON DELETE {on_delete} ON UPDATE {on_update}"
        ));
    }
    keys.sort();
    keys
}

pub(crate) fn are_types_alike(one: &DataType, other: &DataType) -> bool {
    let is_shown_as = |label: &str, other: &str| as_shown(label) == other;
    plain_type(one) == plain_type(other)
        && one.labels.len() == other.labels.len()
        && one
            .labels
            .iter()
            .zip(&other.labels)
            .all(|(one, other)| one == other || is_shown_as(one, other) || is_shown_as(other, one))
}

/// The type, but for its labels, in one spelling.
fn plain_type(data_type: &DataType) -> String {
    let DataType { name, length, scale, is_unsigned, is_zerofill, .. } = data_type;
    let length = match Class::of(data_type) {
        Class::Integer { bytes } if *is_zerofill => {
            let widest = u64::MAX >> (64 - 8 * bytes);
            length.filter(|width| *width > 0).or(Some(widest.ilog10() + 1))
        }
        // MySQL 8 keeps this one width, by which clients know a boolean.
        Class::Integer { bytes } => {
            length.filter(|width| (bytes, *width, *is_unsigned) == (1, 1, false))
        }
        Class::Time | Class::Float => length.filter(|precision| *precision > 0),
        _ if name == "year" => {
            return if *length == Some(2) { "year(2)" } else { "year" }.to_owned();
        }
        _ => *length,
    };
    let mut text = name.replace("geomcollection", "geometrycollection");
    match (length, scale) {
        (Some(length), Some(scale)) => text += &format!("({length},{scale})"),
        (Some(length), None) => text += &format!("({length})"),
        (None, _) => {}
    }
    let flags = [(is_unsigned, " unsigned"), (is_zerofill, " zerofill")];
    text.extend(flags.iter().filter(|(is_set, _)| **is_set).map(|(_, word)| *word));
    text.extend(data_type.charset.iter().map(|charset| format!(" character set {charset}")));
    text
}

/// The default in one spelling, or None if only a server can tell what it comes to.
fn default_value(column: &ColumnDefinition) -> Option<String> {
    let data_type = &column.data_type;
    let literal = match &column.default {
        // Servers disagree on whether this one has a default of zero or none.
        None if !column.nullable && column.on_update_current_timestamp => return None,
        None => return Some("none".to_owned()),
        Some(ColumnDefault::CurrentTimestamp) => return Some("CURRENT_TIMESTAMP".to_owned()),
        Some(ColumnDefault::Expression(_)) => return None,
        Some(ColumnDefault::Literal(literal)) => literal,
    };
    let context = Context::new(Flavor::MySql, 0);
    let (text, is_quoted) = match tokenize(literal, &context).as_slice() {
        [word] if word.is("NULL") => return Some("none".to_owned()),
        [word] if word.is_any("TRUE FALSE") => (u8::from(word.is("TRUE")).to_string(), false),
        [text] if text.kind == Kind::Text => (text.unquoted(&context), true),
        _ => (literal.replace(' ', ""), false),
    };
    match Class::of(data_type) {
        Class::Integer { .. } | Class::Decimal => plain_number(&text, data_type.scale.unwrap_or(0)),
        Class::Fixed | Class::Varying
            if is_quoted
                && data_type.charset.is_some()
                && text.is_ascii()
                && !text.contains('?') =>
        {
            Some(format!("'{}'", text.trim_end_matches(' ')))
        }
        _ if data_type.name == "enum" && is_quoted && !text.contains('?') => {
            let mut labels = data_type.labels.iter().filter(|label| is_same_name(label, &text));
            labels.next().filter(|_| labels.next().is_none()).map(|label| format!("'{label}'"))
        }
        _ => None,
    }
}

/// Without needless signs and zeros. None if it has an exponent, or if the column would round it.
fn plain_number(text: &str, scale: u32) -> Option<String> {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    if !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        || fraction.len() > scale as usize
    {
        return None;
    }
    let is_negative = text.starts_with('-') && !(whole.is_empty() && fraction.is_empty());
    let (sign, point) =
        (if is_negative { "-" } else { "" }, if fraction.is_empty() { "" } else { "." });
    Some(format!("{sign}{whole:0>1}{point}{fraction}"))
}
