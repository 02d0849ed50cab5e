//! A column as Debezium's parser of DDL describes it, which shows in schema changes and decides what
//! converters and masks do.

use postroom_model::mysql::{ColumnDefault, ColumnDefinition, Flavor};

/// The numbers of `java.sql.Types`.
const CHAR: i32 = 1;
const VARCHAR: i32 = 12;
const NCHAR: i32 = -15;
const NVARCHAR: i32 = -9;
const OTHER: i32 = 1111;
pub(super) const REAL: i32 = 7;
pub(super) const BOOLEAN: i32 = 16;

/// What Debezium makes of `CURRENT_TIMESTAMP`.
pub(super) const EPOCH: &str = "1970-01-01 00:00:00";

pub(crate) struct Declared {
    /// In upper case, with `UNSIGNED` and `ZEROFILL`.
    pub(crate) type_name: String,
    pub(crate) jdbc_type: i32,
    pub(crate) length: Option<i32>,
    pub(crate) scale: Option<i32>,
    pub(crate) charset: Option<String>,
    /// A literal without its quotes and its prefix, but with its escapes.
    pub(crate) default: Option<String>,
    pub(crate) comment: Option<String>,
}

impl Declared {
    pub(super) fn of(column: &ColumnDefinition, flavor: Flavor, has_comments: bool) -> Self {
        let data_type = &column.data_type;
        let word = match data_type.synonym.as_deref() {
            None | Some("SERIAL") => data_type.name.to_ascii_uppercase(),
            Some(synonym) => synonym.to_owned(),
        };
        let is_national = ["NATIONAL", "NCHAR", "NVARCHAR"].iter().any(|it| word.starts_with(it));
        let jdbc_type = match (word.as_str(), data_type.name.as_str()) {
            ("BOOL" | "BOOLEAN", _) => BOOLEAN,
            ("REAL", _) => REAL,
            ("NUMERIC", _) => 2,
            ("FLOAT", _) | (_, "float") => 6,
            ("JSON", _) => OTHER,
            (_, "char") if is_national => NCHAR,
            (_, "varchar") if is_national => NVARCHAR,
            (_, "char" | "enum" | "set") => CHAR,
            (_, "varchar" | "tinytext" | "text" | "mediumtext" | "longtext") => VARCHAR,
            (_, "tinyint" | "smallint") => 5,
            (_, "mediumint" | "int" | "year") => 4,
            (_, "bigint") => -5,
            (_, "decimal") => 3,
            (_, "double") => 8,
            (_, "bit") => -7,
            (_, "date") => 91,
            (_, "time") => 92,
            (_, "datetime") => 93,
            (_, "timestamp") => 2014,
            (_, "binary") => -2,
            (_, "varbinary") => -3,
            (_, "tinyblob" | "blob" | "mediumblob" | "longblob") => 2004,
            _ => OTHER,
        };
        let number = |number: u32| i32::try_from(number).unwrap_or(i32::MAX);
        let (length, scale) = (data_type.length.map(number), data_type.scale.map(number));
        let (length, scale) = match data_type.name.as_str() {
            _ if jdbc_type == BOOLEAN => (None, None),
            "decimal" => (length.or(Some(10)), scale.or(Some(0))),
            "enum" => (Some(1), None),
            "set" => (Some(data_type.labels.len().min(64) as i32 * 2 - 1), None),
            _ if data_type.name == "bit" || jdbc_type == NCHAR => (length.or(Some(1)), None),
            _ => (length, scale),
        };
        let sign = match (data_type.is_zerofill, data_type.is_unsigned) {
            (true, _) => " UNSIGNED ZEROFILL",
            (_, true) => " UNSIGNED",
            _ => "",
        };
        Self {
            type_name: word + sign,
            jdbc_type,
            length,
            scale,
            charset: match jdbc_type {
                NCHAR | NVARCHAR => Some("utf8".to_owned()),
                CHAR | VARCHAR => data_type.charset.clone(),
                _ => None,
            },
            default: default_expression(column, flavor).map(str::to_owned),
            comment: column.comment.as_deref().filter(|_| has_comments).map(escaped),
        }
    }

    pub(crate) fn is_text(&self) -> bool {
        [CHAR, VARCHAR, NCHAR, NVARCHAR].contains(&self.jdbc_type)
    }
}

fn default_expression(column: &ColumnDefinition, flavor: Flavor) -> Option<&str> {
    let is_hex = |literal: &str| ["0x", "x'", "X'"].iter().any(|it| literal.starts_with(it));
    let literal = match column.default.as_ref()? {
        ColumnDefault::Literal(literal) if flavor == Flavor::MariaDb && is_hex(literal) => {
            return None;
        }
        ColumnDefault::Literal(literal) if !literal.eq_ignore_ascii_case("NULL") => literal,
        ColumnDefault::CurrentTimestamp => return Some(EPOCH),
        _ => return None,
    };
    let quoted = literal.split_once(['\'', '"']).and_then(|(_, it)| it.strip_suffix(['\'', '"']));
    Some(quoted.or(literal.strip_prefix("0x")).or(literal.strip_prefix("0b")).unwrap_or(literal))
}

/// A label or a comment as `SHOW CREATE TABLE` writes it between quotes, which is how Debezium keeps it.
pub(crate) fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('\'', "''").replace('\n', r"\n")
}
