//! What a type becomes once its character set is known.

use postroom_model::mysql::DataType;

use super::Rules;
use crate::parse::Label;
use crate::{Context, NotUnderstood, Result, charset};

/// The prefixes of `text` and `blob`, with the most bytes that each holds.
const BLOB_SIZES: [(&str, u64); 4] =
    [("tiny", 0xff), ("", 0xffff), ("medium", 0xff_ffff), ("long", 0xffff_ffff)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Integer {
        bytes: u64,
    },
    Decimal,
    Float,
    /// `char` and `binary`.
    Fixed,
    /// `varchar` and `varbinary`.
    Varying,
    /// Also `text`.
    Blob {
        max_bytes: u64,
    },
    Labels,
    /// With a precision for its seconds.
    Time,
    Spatial,
    Other,
}

impl Class {
    pub(crate) fn of(data_type: &DataType) -> Self {
        let name = data_type.name.as_str();
        let size = name.strip_suffix("text").or_else(|| name.strip_suffix("blob"));
        if let Some((_, max_bytes)) = BLOB_SIZES.iter().find(|(prefix, _)| Some(*prefix) == size) {
            return Self::Blob { max_bytes: *max_bytes };
        }
        match name {
            "tinyint" => Self::Integer { bytes: 1 },
            "smallint" => Self::Integer { bytes: 2 },
            "mediumint" => Self::Integer { bytes: 3 },
            "int" => Self::Integer { bytes: 4 },
            "bigint" => Self::Integer { bytes: 8 },
            "decimal" => Self::Decimal,
            "float" | "double" => Self::Float,
            "char" | "binary" => Self::Fixed,
            "varchar" | "varbinary" => Self::Varying,
            "enum" | "set" => Self::Labels,
            "time" | "datetime" | "timestamp" => Self::Time,
            _ if ["geom", "point", "linestring", "polygon"].iter().any(|w| name.contains(w)) => {
                Self::Spatial
            }
            _ => Self::Other,
        }
    }
}

fn has_characters(data_type: &DataType) -> bool {
    matches!(data_type.name.as_str(), "char" | "varchar" | "enum" | "set")
        || data_type.name.ends_with("text")
}

pub(super) fn bytes_per_character(data_type: &DataType) -> Result<u64> {
    data_type.charset.as_deref().map_or(Ok(1), charset::max_bytes_per_character)
}

/// Completes a type as a clause has it. `convert_to` overrides the column's own character set.
pub(super) fn resolve(
    data_type: &mut DataType,
    labels: &[Label],
    table_charset: &str,
    convert_to: Option<&str>,
    rules: &Rules,
) -> Result<()> {
    let own = data_type.charset.take();
    if has_characters(data_type) {
        let charset = match own.as_deref() {
            Some(charset::BINARY) => charset::BINARY,
            own => convert_to.or(own).unwrap_or(table_charset),
        };
        let label = |label| resolve_label(label, charset, rules);
        data_type.labels = labels.iter().map(label).collect::<Result<_>>()?;
        set_charset(data_type, charset);
    }
    // To MariaDB, a length of 0 is none.
    if let Class::Blob { .. } = Class::of(data_type)
        && let Some(length) = data_type.length.take()
        && (length > 0 || !rules.context.is_mariadb())
    {
        resize_blob(data_type, u64::from(length) * bytes_per_character(data_type)?);
    }
    fit_varying(data_type, rules.context)
}

fn resolve_label(label: &Label, charset: &str, rules: &Rules) -> Result<String> {
    let text = match label {
        Label::Text(text) => Some(text.clone())
            .filter(|text| rules.is_catalog || charset::surely_holds(charset, text)),
        Label::Bytes(bytes) => charset::decode(charset, bytes),
    };
    let unsure = || NotUnderstood::new(format!("it isn't known how {charset} stores a label"));
    let text = text.ok_or_else(unsure)?;
    Ok(if charset == charset::BINARY { text } else { text.trim_end_matches(' ').to_owned() })
}

/// `CONVERT TO CHARACTER SET`, for a column that the statement doesn't name.
pub(super) fn convert(data_type: &mut DataType, to: &str, context: &Context) -> Result<()> {
    let Some(from) = data_type.charset.clone().filter(|from| from != charset::BINARY && from != to)
    else {
        return Ok(());
    };
    // Some versions keep a label's bytes rather than its characters.
    let has_wide_ascii = |name| matches!(name, "ucs2" | "utf16" | "utf16le" | "utf32");
    let keeps_bytes = |label: &String| match (from.as_str(), to) {
        ("utf8mb3", "utf8mb4") => true,
        _ => label.is_ascii() && !has_wide_ascii(from.as_str()) && !has_wide_ascii(to),
    };
    if !data_type.labels.iter().all(keeps_bytes) {
        return Err(NotUnderstood::new(format!("it isn't known how labels are converted to {to}")));
    }
    let old_width = bytes_per_character(data_type)?;
    set_charset(data_type, to);
    if let Class::Blob { max_bytes } = Class::of(data_type) {
        resize_blob(data_type, max_bytes / old_width * bytes_per_character(data_type)?);
    }
    fit_varying(data_type, context)
}

fn set_charset(data_type: &mut DataType, charset: &str) {
    if charset == charset::BINARY && Class::of(data_type) != Class::Labels {
        let name = data_type.name.replace("char", "binary").replace("text", "blob");
        rename(data_type, name);
        data_type.charset = None;
    } else {
        data_type.charset = Some(charset.to_owned());
    }
}

/// A `varchar` that is too long becomes a `text`, where that is no error.
fn fit_varying(data_type: &mut DataType, context: &Context) -> Result<()> {
    let bytes = u64::from(data_type.length.unwrap_or(0)) * bytes_per_character(data_type)?;
    let max_bytes = if context.is_mariadb() { 65532 } else { 65535 };
    if Class::of(data_type) == Class::Varying && bytes > max_bytes {
        data_type.length = None;
        resize_blob(data_type, bytes);
    }
    Ok(())
}

fn resize_blob(data_type: &mut DataType, bytes: u64) {
    let size = BLOB_SIZES.iter().find(|(_, max)| bytes <= *max).map_or("long", |(size, _)| size);
    rename(
        data_type,
        format!("{size}{}", if data_type.charset.is_some() { "text" } else { "blob" }),
    );
}

fn rename(data_type: &mut DataType, name: String) {
    if data_type.name != name {
        (data_type.name, data_type.synonym) = (name, None);
    }
}

/// How many bytes of an index a column takes. None if that has no bound.
pub(super) fn key_bytes(data_type: &DataType, prefix_length: Option<u32>) -> Result<Option<u64>> {
    let has_prefixes = matches!(
        Class::of(data_type),
        Class::Fixed | Class::Varying | Class::Blob { .. } | Class::Spatial
    );
    let length =
        u64::from(prefix_length.filter(|_| has_prefixes).or(data_type.length).unwrap_or(0));
    let packed = |digits: u64| digits / 9 * 4 + (digits % 9).div_ceil(2);
    let scale = u64::from(data_type.scale.unwrap_or(0));
    Ok(Some(match (Class::of(data_type), data_type.name.as_str()) {
        (_, "point") => 25,
        (Class::Blob { .. } | Class::Spatial, _) if prefix_length.is_none() => return Ok(None),
        _ if has_prefixes => length * bytes_per_character(data_type)?,
        (Class::Integer { bytes }, _) => bytes,
        (Class::Decimal, _) => packed(length.saturating_sub(scale)) + packed(scale),
        (_, "enum") => 1 + u64::from(data_type.labels.len() > 255),
        (_, "set") => match data_type.labels.len().div_ceil(8) {
            bytes @ ..=4 => bytes as u64,
            _ => 8,
        },
        (_, "bit") => length.div_ceil(8),
        (_, "year") => 1,
        (_, "date" | "time") => 3 + length.div_ceil(2),
        (_, "timestamp") => 4 + length.div_ceil(2),
        (_, "datetime") => 5 + length.div_ceil(2),
        (_, "float" | "inet4") => 4,
        (_, "double") => 8,
        _ => 16,
    }))
}
