//! A table's name, with or without its schema.

use std::fmt;
use std::str::FromStr;

use crate::Dialect;

/// PostgreSQL cuts longer names short without saying so.
const MAX_NAME_BYTES: usize = 63;

/// `name` or `schema.name`, taken literally: letter case is kept.
///
/// A part that holds a dot is written in double quotes.
///
/// ```
/// let table: postroom::TableName = r#"shop."events.v2""#.parse()?;
/// assert_eq!((table.schema(), table.name()), (Some("shop"), "events.v2"));
/// # Ok::<(), postroom::InvalidTableName>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TableName {
    schema: Option<String>,
    name: String,
}

/// Why some text is not a [`TableName`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a table name: {problem}")]
pub struct InvalidTableName {
    text: String,
    problem: &'static str,
}

impl TableName {
    /// A name from its parts, which are not parsed.
    pub fn new(schema: Option<&str>, name: &str) -> Self {
        Self { schema: schema.map(str::to_owned), name: name.to_owned() }
    }

    /// The schema, or on MySQL the database, if one was given.
    pub fn schema(&self) -> Option<&str> {
        self.schema.as_deref()
    }

    /// The name without its schema.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name as it goes into SQL.
    pub fn quoted(&self, dialect: Dialect) -> String {
        let name = dialect.identifier(&self.name);
        match &self.schema {
            Some(schema) => format!("{}.{name}", dialect.identifier(schema)),
            None => name,
        }
    }

    /// Another object in the same schema.
    #[doc(hidden)]
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.schema(), name)
    }

    /// A name for an index or a sequence of this table, short enough for any database.
    #[doc(hidden)]
    pub fn with_suffix(&self, suffix: &str) -> String {
        let whole = format!("{}_{suffix}", self.name);
        if whole.len() <= MAX_NAME_BYTES {
            return whole;
        }
        // Long names often differ only at their end, so the cut-off part must leave a trace.
        let trace = self.name.bytes().fold(0u32, |sum, b| sum.wrapping_mul(31) ^ u32::from(b));
        let ending = format!("_{trace:08x}_{suffix}");
        let kept = self.name.floor_char_boundary(MAX_NAME_BYTES.saturating_sub(ending.len()));
        format!("{}{ending}", &self.name[..kept])
    }
}

impl FromStr for TableName {
    type Err = InvalidTableName;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let invalid = |problem| InvalidTableName { text: text.to_owned(), problem };
        let mut parts = Vec::new();
        let mut rest = Some(text);
        while let Some(unread) = rest {
            let (part, after) = split_first_part(unread);
            parts.push(part);
            rest = after;
        }
        if parts.iter().any(|part| part.is_empty() || part.contains('\0')) {
            return Err(invalid("a part is empty or holds a NUL"));
        }
        if parts.iter().any(|part| part.len() > MAX_NAME_BYTES) {
            return Err(invalid("a part is longer than 63 bytes"));
        }
        match parts.as_slice() {
            [name] => Ok(Self::new(None, name)),
            [schema, name] => Ok(Self::new(Some(schema), name)),
            _ => Err(invalid("it has several dots; put a name that holds one in double quotes")),
        }
    }
}

/// The first part, and what follows its dot. Quotes count only where they enclose a whole part.
fn split_first_part(text: &str) -> (String, Option<&str>) {
    let dots = text.match_indices('.').map(|(at, _)| at);
    let quoted = dots.chain([text.len()]).find_map(|end| {
        let inner = text[..end].strip_prefix('"')?.strip_suffix('"')?;
        let only_doubled_quotes = !inner.replace("\"\"", "").contains('"');
        only_doubled_quotes.then(|| (inner.replace("\"\"", "\""), text.get(end + 1..)))
    });
    quoted.unwrap_or_else(|| match text.split_once('.') {
        Some((part, rest)) => (part.to_owned(), Some(rest)),
        None => (text.to_owned(), None),
    })
}

/// The parts joined by a dot, for people to read.
impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{schema}.{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_taken_literally() {
        for (text, schema, name) in [
            ("Outbox", None, "Outbox"),
            ("shop.outbox", Some("shop"), "outbox"),
            (r#""a.b"."c""d""#, Some("a.b"), r#"c"d"#),
            (r#"x"; DROP TABLE y; --"#, None, r#"x"; DROP TABLE y; --"#),
        ] {
            assert_eq!(text.parse(), Ok(TableName::new(schema, name)));
        }
    }

    #[test]
    fn names_that_no_database_would_keep_are_refused() {
        for text in ["", "a.", ".a", "a.b.c", "\"\"", &"x".repeat(64)] {
            assert!(text.parse::<TableName>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn suffixed_names_fit_and_stay_distinct() {
        let [a, b] = ["a", "b"]
            .map(|end| TableName::new(None, &("é".repeat(31) + end)).with_suffix("unsent"));
        assert!(a.len() <= MAX_NAME_BYTES && a.ends_with("_unsent"));
        assert_ne!(a, b);
    }
}
