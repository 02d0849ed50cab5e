//! Going through a table in the order of its key.
//!
//! A place in that order is selected as *tokens*, one for each column, which go back into the next query as
//! literals that compare as the column sorts. Characters stay bytes of their own character set, since not
//! all survive a conversion, and the column's collation then rules. An `enum` sorts by its labels' numbers.

use postroom::Dialect;
use postroom_model::mysql::ColumnDefinition;

use crate::capture::mysql::survey::Captured;
use crate::{Error, Result};

pub(in crate::capture::mysql) struct Cursor(Vec<Part>);

struct Part {
    /// Quoted.
    column: String,
    form: Form,
}

enum Form {
    Decimal,
    /// A `bit` or a `year`.
    Unsigned,
    /// With so many labels.
    Enum(usize),
    /// With what goes before a literal.
    Bytes(String),
    Quoted,
}

impl Form {
    /// `None` for a type whose order a range can't follow, or whose text in a query isn't the binlog's.
    fn of(column: &ColumnDefinition) -> Option<Self> {
        let data_type = &column.data_type;
        Some(match data_type.name.as_str() {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" => Self::Decimal,
            "bit" | "year" => Self::Unsigned,
            "enum" => Self::Enum(data_type.labels.len()),
            "binary" | "varbinary" => Self::Bytes(String::new()),
            "char" | "varchar" => {
                let is_word =
                    |name: &&String| name.bytes().all(|byte| byte.is_ascii_alphanumeric());
                Self::Bytes(format!("_{} ", data_type.charset.as_ref().filter(is_word)?))
            }
            "date" | "time" | "datetime" | "timestamp" | "uuid" | "inet4" | "inet6" => Self::Quoted,
            _ => return None,
        })
    }
}

impl Cursor {
    /// `None` unless an index has the table's rows in the order of their whole keys.
    pub(in crate::capture::mysql) fn new(table: &Captured) -> Option<Self> {
        let (definition, key) = (&table.definition, &table.table.key);
        let columns = Vec::from_iter(key.iter().filter_map(|index| definition.columns.get(*index)));
        let is_whole = |index: &postroom_model::mysql::Index| {
            let is_same =
                |(part, column): (&postroom_model::mysql::KeyPart, &&ColumnDefinition)| {
                    let name = part.column.as_ref().filter(|_| part.prefix_length.is_none());
                    name.is_some_and(|name| name.to_lowercase() == column.name.to_lowercase())
                };
            !index.is_long_unique
                && index.parts.len() == columns.len()
                && index.parts.iter().zip(&columns).all(is_same)
        };
        // A definition that was made from a table map lists no indexes.
        if columns.is_empty()
            || !definition.indexes.is_empty() && !definition.indexes.iter().any(is_whole)
        {
            return None;
        }
        let part = |column: &&ColumnDefinition| {
            Some(Part { column: Dialect::MySql.identifier(&column.name), form: Form::of(column)? })
        };
        columns.iter().map(part).collect::<Option<_>>().map(Self)
    }

    pub(super) fn width(&self) -> usize {
        self.0.len()
    }

    fn list(&self, each: impl Fn(&Part) -> String) -> String {
        Vec::from_iter(self.0.iter().map(each)).join(", ")
    }

    pub(super) fn tokens_sql(&self) -> String {
        self.list(|Part { column, form }| match form {
            Form::Decimal | Form::Quoted => format!("CAST({column} AS CHAR)"),
            Form::Unsigned | Form::Enum(_) => format!("CAST({column} AS UNSIGNED)"),
            Form::Bytes(_) => format!("HEX({column})"),
        })
    }

    /// Each column, followed by `direction`. `table` keeps a selected expression of that name from being meant.
    pub(super) fn order_sql(&self, table: &str, direction: &str) -> String {
        self.list(|part| format!("{table}.{}{direction}", part.column))
    }

    pub(super) fn after_sql(&self, tokens: &[String]) -> Result<String> {
        self.bound_sql(tokens, ">", ">")
    }

    pub(super) fn until_sql(&self, tokens: &[String]) -> Result<String> {
        self.bound_sql(tokens, "<", "<=")
    }

    /// Spelt out, since neither server finds a range in a comparison of rows.
    fn bound_sql(&self, tokens: &[String], operator: &str, last_operator: &str) -> Result<String> {
        let malformed = || Error::failed("the stored key of its last row is malformed");
        let (mut ranges, mut equal) = (Vec::new(), String::new());
        if tokens.len() != self.width() {
            return Err(malformed());
        }
        for (number, (part, token)) in (1..).zip(self.0.iter().zip(tokens)) {
            let operator = if number == self.width() { last_operator } else { operator };
            ranges.push(equal.clone() + &part.comparison(operator, token).ok_or_else(malformed)?);
            equal += &(part.comparison("=", token).ok_or_else(malformed)? + " AND ");
        }
        Ok(format!("({})", ranges.join(" OR ")))
    }
}

impl Part {
    fn comparison(&self, operator: &str, token: &str) -> Option<String> {
        let column = &self.column;
        let consists_of = |is_legal: fn(&u8) -> bool| token.bytes().all(|byte| is_legal(&byte));
        let literal = match &self.form {
            Form::Decimal | Form::Unsigned => {
                consists_of(|byte| byte.is_ascii_digit() || b"-.".contains(byte))
                    .then(|| token.to_owned())?
            }
            Form::Bytes(introducer) => {
                consists_of(u8::is_ascii_hexdigit).then(|| format!("{introducer}x'{token}'"))?
            }
            Form::Quoted => Dialect::MySql.literal(token),
            // An index serves only equalities of an `enum`.
            Form::Enum(labels) => {
                let own: usize = token.parse().ok()?;
                let is_in = |number: &usize| match operator {
                    ">" => *number > own,
                    "<" => *number < own,
                    "<=" => *number <= own,
                    _ => *number == own,
                };
                let numbers = Vec::from_iter((0..=*labels).filter(is_in).map(|it| it.to_string()));
                return Some(match numbers.is_empty() {
                    true => "FALSE".to_owned(),
                    false => format!("{column} IN ({})", numbers.join(", ")),
                });
            }
        };
        Some(format!("{column} {operator} {literal}"))
    }
}
