//! A column's type, under the name that the catalog gives it.

use postroom_model::mysql::DataType;

use super::{ColumnClause, Label, options::eat_charset_keyword};
use crate::cursor::Cursor;
use crate::lexer::{Kind, Token};
use crate::{NotUnderstood, Result, charset, sql_mode};

/// Each name with its synonyms. A phrase comes before those that it starts with.
const SYNONYMS: [(&str, &[&str]); 14] = [
    ("tinyint", &["INT1", "BOOLEAN", "BOOL"]),
    ("smallint", &["INT2"]),
    ("mediumint", &["INT3", "MIDDLEINT"]),
    ("int", &["INTEGER", "INT4"]),
    ("bigint", &["INT8", "SERIAL"]),
    ("decimal", &["NUMERIC", "DEC", "FIXED"]),
    ("float", &["FLOAT4"]),
    ("double", &["DOUBLE PRECISION", "FLOAT8", "REAL"]),
    (
        "varchar",
        &[
            "CHARACTER VARYING",
            "CHAR VARYING",
            "VARCHARACTER",
            "NATIONAL CHARACTER VARYING",
            "NATIONAL CHAR VARYING",
            "NATIONAL VARCHARACTER",
            "NATIONAL VARCHAR",
            "NCHAR VARCHARACTER",
            "NCHAR VARCHAR",
            "NCHAR VARYING",
            "NVARCHAR",
        ],
    ),
    ("char", &["CHARACTER", "NATIONAL CHARACTER", "NATIONAL CHAR", "NCHAR"]),
    ("mediumblob", &["LONG VARBINARY"]),
    (
        "mediumtext",
        &[
            "LONG VARCHARACTER",
            "LONG VARCHAR",
            "LONG CHARACTER VARYING",
            "LONG CHAR VARYING",
            "LONG",
        ],
    ),
    ("year", &["SQL_TSI_YEAR"]),
    ("geometrycollection", &["GEOMCOLLECTION"]),
];
const NAMES: &str = "tinyint smallint mediumint int bigint decimal float double bit date time \
    datetime timestamp year char varchar binary varbinary tinytext text mediumtext longtext \
    tinyblob blob mediumblob longblob enum set json geometry point linestring polygon multipoint \
    multilinestring multipolygon geometrycollection vector uuid inet4 inet6";

/// The most bits of precision that `FLOAT(p)` has without being a `double`.
const FLOAT_PRECISION: u32 = 24;

/// Reads the name and its parentheses. What may follow them is an [`attribute`].
pub(super) fn read(cursor: &mut Cursor, clause: &mut ColumnClause) -> Result<()> {
    let synonym = SYNONYMS.iter().find_map(|(name, words)| Some((*name, cursor.eat_first(words)?)));
    let (name, written) = match synonym {
        Some((name, written)) => (name, written.to_owned()),
        None => {
            let name = NAMES.split(' ').find(|name| cursor.eat(name));
            let name = name.ok_or_else(|| cursor.unexpected())?;
            (name, name.to_uppercase())
        }
    };
    let mut data_type = DataType::default();
    if matches!(name, "enum" | "set") {
        clause.labels = cursor.list_in_parentheses(label)?;
    } else if cursor.eat("(") {
        data_type.length = Some(cursor.number()?);
        data_type.scale = cursor.eat(",").then(|| cursor.number()).transpose()?;
        cursor.expect(")")?;
    }
    let context = cursor.context;
    data_type.name = match name {
        "double" if written == "REAL" && context.has_mode(sql_mode::REAL_AS_FLOAT) => "float",
        "float" if data_type.scale.is_none() => match data_type.length.take() {
            Some(precision) if precision > FLOAT_PRECISION => "double",
            _ => "float",
        },
        "geometrycollection" if context.is_mysql_since(80011) => "geomcollection",
        "json" if context.is_mariadb() => {
            clause.column.has_json_check = true;
            data_type.charset = Some("utf8mb4".to_owned());
            "longtext"
        }
        _ => name,
    }
    .to_owned();
    match name {
        "tinyint" if written.starts_with("BOOL") => data_type.length = Some(1),
        "bigint" if written == "SERIAL" => data_type.is_unsigned = true,
        "char" | "binary" => data_type.length = data_type.length.or(Some(1)),
        "bit" => data_type.length = data_type.length.max(Some(1)),
        "vector" => data_type.length = data_type.length.or(Some(2048)),
        "decimal" => {
            data_type.length = data_type.length.filter(|length| *length > 0).or(Some(10));
            data_type.scale = data_type.scale.or(Some(0));
        }
        _ => {}
    }
    if matches!(name, "char" | "varchar") && written.starts_with('N') {
        data_type.charset = Some("utf8mb3".to_owned());
    }
    data_type.synonym = Some(written).filter(|word| !word.eq_ignore_ascii_case(&data_type.name));
    clause.column.data_type = data_type;
    Ok(())
}

/// Returns false, having taken nothing, if no attribute of a type comes next.
pub(super) fn attribute(cursor: &mut Cursor, data_type: &mut DataType) -> Result<bool> {
    if eat_charset_keyword(cursor) {
        data_type.charset = Some(charset::named(&cursor.identifier_or_text()?)?);
    } else if cursor.eat("COLLATE") {
        let implied = charset::of_collation(&cursor.identifier_or_text()?)?;
        data_type.charset = data_type.charset.take().or(implied);
    } else {
        let words = ["UNSIGNED", "ZEROFILL", "ASCII", "UNICODE", "BYTE", "SIGNED", "BINARY"];
        match cursor.eat_first(&words) {
            Some("UNSIGNED") => data_type.is_unsigned = true,
            Some("ZEROFILL") => (data_type.is_unsigned, data_type.is_zerofill) = (true, true),
            Some("ASCII") => data_type.charset = Some("latin1".to_owned()),
            Some("UNICODE") => data_type.charset = Some("ucs2".to_owned()),
            Some("BYTE") => data_type.charset = Some(charset::BINARY.to_owned()),
            // BINARY here picks a collation, not the character set of that name.
            Some(_) => {}
            None => return Ok(false),
        }
    }
    Ok(true)
}

fn label(cursor: &mut Cursor) -> Result<Label> {
    match cursor.take_if(|token| matches!(token.kind, Kind::Hex | Kind::Bits)) {
        Some(token) => bytes_of(token)
            .map(Label::Bytes)
            .ok_or_else(|| NotUnderstood::new("a label is malformed")),
        None => cursor.text().map(Label::Text),
    }
}

/// Of a hex or bit literal.
fn bytes_of(token: &Token) -> Option<Vec<u8>> {
    let digits = token.text.get(2..)?.trim_end_matches('\'');
    let per_byte = if token.kind == Kind::Hex { 2 } else { 8 };
    let padded = "0".repeat(digits.len().next_multiple_of(per_byte) - digits.len()) + digits;
    if token.kind == Kind::Hex {
        return hex::decode(padded).ok();
    }
    let byte = |bits: &[u8]| u8::from_str_radix(str::from_utf8(bits).ok()?, 2).ok();
    padded.as_bytes().chunks(per_byte).map(byte).collect()
}
