//! The tables that `--capture` and `--snapshot` name. A `*` stands for any characters.

use std::fmt;

use postroom::TableName;

#[derive(Default)]
pub(super) struct Selection(Vec<TableName>);

/// How a table is known to the ledger and to people. It reads back as a [`TableName`].
pub(super) fn name_of(schema: &str, table: &str) -> String {
    let part = |text: &str| match text.contains(['.', '"']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.to_owned(),
    };
    format!("{}.{}", part(schema), part(table))
}

fn is_pattern(name: &TableName) -> bool {
    name.to_string().contains('*')
}

fn fits(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split('*');
    let rest = parts.next().and_then(|first| text.strip_prefix(first));
    let Some(last) = parts.next_back() else { return rest == Some("") };
    let after = |rest: &'_ str, part| rest.find(part).map(|at| at + str::len(part));
    let rest =
        rest.and_then(|rest| parts.try_fold(rest, |rest, it| Some(&rest[after(rest, it)?..])));
    rest.is_some_and(|rest| rest.ends_with(last))
}

impl Selection {
    /// A name with no schema is in `schema`.
    pub(super) fn new<'n>(names: impl IntoIterator<Item = &'n TableName>, schema: &str) -> Self {
        let qualify =
            |name: &TableName| TableName::new(name.schema().or(Some(schema)), name.name());
        Self(names.into_iter().map(qualify).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each of its names or patterns, by itself.
    pub(super) fn items(&self) -> impl Iterator<Item = Self> {
        self.0.iter().map(|name| Self(vec![name.clone()]))
    }

    pub(super) fn includes(&self, schema: &str, table: &str) -> bool {
        self.0
            .iter()
            .any(|it| fits(it.schema().unwrap_or_default(), schema) && fits(it.name(), table))
    }

    /// Whether it may include a table of this schema.
    pub(super) fn reaches(&self, schema: &str) -> bool {
        self.0.iter().any(|it| fits(it.schema().unwrap_or_default(), schema))
    }

    /// For a name as [`name_of`] gives it.
    pub(super) fn includes_name(&self, name: &str) -> bool {
        let name = name.parse::<TableName>();
        name.is_ok_and(|name| self.includes(name.schema().unwrap_or_default(), name.name()))
    }

    /// The tables that it names in full.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        let names = self.0.iter().filter(|name| !is_pattern(name));
        names.map(|name| name_of(name.schema().unwrap_or_default(), name.name()))
    }

    pub(super) fn has_patterns(&self) -> bool {
        self.0.iter().any(is_pattern)
    }

    /// For PostgreSQL to match `schema.table` with.
    pub(super) fn regex(&self) -> String {
        let character = |c: char| match c {
            '*' => ".*".to_owned(),
            _ if c.is_ascii_punctuation() && c != '_' => format!("\\{c}"),
            _ => c.to_string(),
        };
        let one = |name: &TableName| name.to_string().chars().map(character).collect::<String>();
        format!("^({})$", self.0.iter().map(one).collect::<Vec<_>>().join("|"))
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_characters() {
        for (pattern, fitting, other) in [
            ("a", "a", "ab"),
            ("a*", "a", "ba"),
            ("*a*a", "aa", "a"),
            ("t_*_log", "t_é_log", "t_log"),
        ] {
            assert!(fits(pattern, fitting) && !fits(pattern, other), "{pattern}");
        }
        let selection = Selection::new(&["s*.\"a.b\"".parse().unwrap()], "public");
        assert!(selection.includes_name(&name_of("shop", "a.b")));
        assert_eq!(selection.regex(), r"^(s.*\.a\.b)$");
    }
}
