//! The SQL dialects, and how text stays text in each.

/// A family of databases that share their SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    Postgres,
    Sqlite,
}

impl Dialect {
    /// Quotes a name, so that it means itself whatever it holds.
    #[doc(hidden)]
    pub fn identifier(self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    /// Quotes a string. A NUL, which would end the statement, becomes U+FFFD.
    #[doc(hidden)]
    pub fn literal(self, text: &str) -> String {
        let quoted = text.replace('\'', "''").replace('\0', "\u{fffd}");
        match self {
            // The E form reads the same under either setting of standard_conforming_strings.
            Self::Postgres if text.contains('\\') => format!("E'{}'", quoted.replace('\\', "\\\\")),
            Self::Postgres | Self::Sqlite => format!("'{quoted}'"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_stay_text() {
        assert_eq!(Dialect::Postgres.identifier(r#"a"; --"#), r#""a""; --""#);
        assert_eq!(Dialect::Postgres.literal("it's"), "'it''s'");
        assert_eq!(Dialect::Postgres.literal(r"\'"), r"E'\\'''");
        assert_eq!(Dialect::Sqlite.literal(r"\'"), r"'\'''");
    }
}
