//! The SQL dialects, and how text stays text in each.

/// A family of databases that share their SQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// PostgreSQL.
    Postgres,
    /// MySQL 8 and MariaDB.
    MySql,
    /// SQLite 3.35 or later.
    Sqlite,
}

impl Dialect {
    /// The one of these that is this dialect's. It is an exhaustive `match` for other crates.
    #[doc(hidden)]
    pub fn pick<T>(self, postgres: T, mysql: T, sqlite: T) -> T {
        match self {
            Self::Postgres => postgres,
            Self::MySql => mysql,
            Self::Sqlite => sqlite,
        }
    }

    /// Quotes a name, so that it means itself whatever it holds.
    #[doc(hidden)]
    pub fn identifier(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::Postgres | Self::Sqlite => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// Quotes a string. A NUL becomes U+FFFD, except on MySQL, whose text can hold one.
    #[doc(hidden)]
    pub fn literal(self, text: &str) -> String {
        let quoted = text.replace('\'', "''").replace('\0', "\u{fffd}");
        match self {
            // The E form reads the same under either setting of standard_conforming_strings.
            Self::Postgres if text.contains('\\') => format!("E'{}'", quoted.replace('\\', "\\\\")),
            // What a backslash means depends on sql_mode; what hex digits mean doesn't.
            Self::MySql if text.contains(['\\', '\0']) => {
                format!("_utf8mb4 x'{}'", hex::encode(text))
            }
            Self::Postgres | Self::MySql | Self::Sqlite => format!("'{quoted}'"),
        }
    }

    /// Quotes a PL/pgSQL body that may hold users' names.
    #[doc(hidden)]
    pub fn dollar_quoted(self, body: &str) -> String {
        let mut tag = "$$".to_owned();
        while body.contains(&tag) {
            tag.insert(1, 'q');
        }
        format!("{tag} {body} {tag}")
    }

    /// A number of seconds, milliseconds, microseconds or nanoseconds since 1970, as that unit's
    /// share of a second. No two units overlap between 1974 and the year 5000.
    #[doc(hidden)]
    pub fn units_per_second(self, number: &str) -> String {
        format!(
            "CASE WHEN {number} < 1e11 THEN 1 WHEN {number} < 1e14 THEN 1000 \
             WHEN {number} < 1e17 THEN 1000000 ELSE 1000000000 END"
        )
    }

    /// A SQLite value as seconds since 1970, or NULL if it is no time. Indexes hold this, so it
    /// never changes, and needs no recent SQLite.
    #[doc(hidden)]
    pub fn sqlite_seconds(value: &str) -> String {
        let number = format!("({value} + 0.0)");
        format!(
            "CASE WHEN instr({value}, '-') > 1 OR {number} BETWEEN 1e6 AND 1e7 \
             THEN (julianday({value}) - 2440587.5) * 86400 \
             WHEN {value} NOT GLOB '*[^0-9.]*' THEN {number} / {} END",
            Self::Sqlite.units_per_second(&number)
        )
    }

    /// The current time, as postroom's tables store it: in UTC, where the type has no zone.
    #[doc(hidden)]
    pub fn now(self) -> &'static str {
        match self {
            Self::Postgres => "now()",
            Self::MySql => "UTC_TIMESTAMP(6)",
            Self::Sqlite => "strftime('%Y-%m-%dT%H:%M:%fZ', 'now')",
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
        assert_eq!(Dialect::MySql.identifier("a`; --"), "`a``; --`");
        assert_eq!(Dialect::MySql.literal("it's"), "'it''s'");
        assert_eq!(Dialect::MySql.literal("\\'\0"), "_utf8mb4 x'5c2700'");
    }
}
