//! `column.propagate.source.type` and `datatype.propagate.source.type`: a column's type, length and
//! scale in its schema, as PostgreSQL's JDBC driver or MySQL's DDL gives them.

use postroom_model::{Table, TableColumn, TypeKind};

use super::{Declared, FIRST_USER_OID, HEADER_BYTES, base_of};
use crate::config::Scope;
use crate::connect::Schema;
use crate::error::Result;
use crate::java::Pattern;

const COLUMNS: &str = "column.propagate.source.type";
const TYPES: &str = "datatype.propagate.source.type";
/// The driver's length for a type that has none.
const UNBOUNDED: i32 = i32::MAX;

#[derive(Clone)]
pub(crate) struct SourceTypes {
    /// Of `schema.table.column`.
    columns: Vec<Pattern>,
    /// Of `schema.table.type`.
    types: Vec<Pattern>,
}

impl SourceTypes {
    pub(crate) fn read(options: &Scope<'_>) -> Result<Self> {
        Ok(Self { columns: options.patterns(COLUMNS)?, types: options.patterns(TYPES)? })
    }

    /// Debezium asks the driver in two ways, so a snapshot and the stream differ in places.
    pub(crate) fn note(
        &self,
        (table, column): (&Table, &TableColumn),
        declared: Option<&Declared>,
        is_snapshot: bool,
        schema: &mut Schema,
    ) -> Result<()> {
        let counts =
            is_snapshot && column.default.as_ref().is_some_and(|it| it.contains("nextval("));
        let name = match column.data_type.name.as_str() {
            "int2" if counts => "smallserial",
            "int4" if counts => "serial",
            "int8" if counts => "bigserial",
            name => declared.map_or(name, |declared| &declared.type_name),
        };
        let matches = |option: &str, patterns: &[Pattern], last: &str| {
            Pattern::any_matches(patterns, &format!("{table}.{last}")).map_err(|e| e.within(option))
        };
        if !matches(COLUMNS, &self.columns, &column.name)? && !matches(TYPES, &self.types, name)? {
            return Ok(());
        }
        let (length, scale) = match (declared, name) {
            (Some(declared), _) => (declared.length, declared.scale),
            (_, "numeric") if is_snapshot && column.type_modifier < 0 => (Some(0), None),
            _ => {
                let (length, scale) = size_of(column);
                (Some(length), Some(scale))
            }
        };
        let comment = declared.and_then(|it| it.comment.clone()).filter(|it| !it.is_empty());
        let parameters = &mut schema.parameters;
        parameters.push(("__debezium.source.column.type", name.to_uppercase()));
        parameters.extend(length.map(|it| ("__debezium.source.column.length", it.to_string())));
        parameters.extend(scale.map(|scale| ("__debezium.source.column.scale", scale.to_string())));
        parameters.extend(comment.map(|comment| ("__debezium.source.column.comment", comment)));
        parameters.push(("__debezium.source.column.name", column.name.clone()));
        Ok(())
    }
}

/// The length and the scale. An array has its element's.
fn size_of(column: &TableColumn) -> (i32, i32) {
    let (mut data_type, modifier) = base_of(&column.data_type, column.type_modifier);
    if let TypeKind::Array { element } = &data_type.kind {
        data_type = element;
    }
    // The width of a time's text, given its width without a fraction.
    let time = |width: i32| match modifier {
        ..0 => (width + 7, 6),
        0 => (width, 0),
        digits => (width + 1 + digits.clamp(2, 6), digits),
    };
    match data_type.name.as_str() {
        _ if data_type.oid >= FIRST_USER_OID => (UNBOUNDED, 0),
        "bool" | "char" => (1, 0),
        "int2" => (5, 0),
        "int4" | "oid" => (10, 0),
        "int8" => (19, 0),
        "float4" => (8, 8),
        "float8" => (17, 17),
        "numeric" if modifier < HEADER_BYTES => (131_089, 0),
        "numeric" => ((modifier - HEADER_BYTES) >> 16, (modifier - HEADER_BYTES) & 0xffff),
        "varchar" | "bpchar" if modifier >= HEADER_BYTES => (modifier - HEADER_BYTES, 0),
        "bit" | "varbit" if modifier >= 0 => (modifier, 0),
        "date" => (13, 0),
        "time" => time(8),
        "timetz" => time(14),
        "timestamp" => time(22),
        "timestamptz" => time(28),
        "interval" => (49, if modifier < 0 { 6 } else { modifier & 0xffff }),
        _ => (UNBOUNDED, 0),
    }
}
