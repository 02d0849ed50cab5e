//! As much of a logged statement's words as decides its records.

use std::ops::Range;

/// Objects whose statements have no record. Those about accounts can hold a password's hash.
const UNSENT_OBJECTS: [&str; 6] = ["USER", "ROLE", "VIEW", "FUNCTION", "PROCEDURE", "TRIGGER"];
const SENT_OBJECTS: [&str; 9] = [
    "TABLE",
    "DATABASE",
    "SCHEMA",
    "INDEX",
    "EVENT",
    "SEQUENCE",
    "TABLESPACE",
    "SERVER",
    "PACKAGE",
];
const UNSENT_VERBS: &str = "BEGIN END COMMIT ROLLBACK SAVEPOINT XA INSERT UPDATE DELETE REPLACE \
    TRUNCATE GRANT REVOKE ANALYZE OPTIMIZE REPAIR";

pub(super) struct Statement<'a> {
    text: &'a str,
    /// Words, quoted names and strings, and marks. They begin after MariaDB's `SET STATEMENT … FOR`.
    tokens: Vec<Range<usize>>,
}

impl<'a> Statement<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let text = text.trim();
        let mut statement = Self { text, tokens: tokens(text) };
        if statement.starts_with(&["SET", "STATEMENT"]) {
            let end = statement.position(&["FOR"]).map_or(0, |at| at + 1);
            statement.tokens.drain(..end);
        }
        statement
    }

    /// As it was logged.
    pub(super) fn whole(&self) -> &'a str {
        self.text
    }

    /// Without the comments around it.
    pub(super) fn bare(&self) -> &'a str {
        self.span(0..self.tokens.len())
    }

    pub(super) fn is_sent(&self) -> bool {
        let is_unsent = UNSENT_VERBS.split_whitespace().any(|verb| self.is(0, verb))
            || UNSENT_OBJECTS.iter().any(|object| self.is_about(object))
            || self.starts_with(&["SET", "PASSWORD"])
            || self.starts_with(&["FLUSH", "RELAY"])
            || self.starts_with(&["DROP", "TEMPORARY"])
            || self.text == "FLUSH PRIVILEGES";
        !self.tokens.is_empty() && !is_unsent
    }

    /// Whether it creates, alters or drops this kind of object.
    pub(super) fn is_about(&self, object: &str) -> bool {
        let objects = [&UNSENT_OBJECTS[..], &SENT_OBJECTS].concat();
        ["CREATE", "ALTER", "DROP"].iter().any(|verb| self.is(0, verb))
            && self.position(&objects).is_some_and(|at| self.is(at, object))
    }

    pub(super) fn starts_with(&self, words: &[&str]) -> bool {
        words.iter().enumerate().all(|(at, word)| self.is(at, word))
    }

    /// A `DROP TABLE`, as it would be for this table alone.
    pub(super) fn drop_of(&self, database: &str, table: &str) -> String {
        let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
        let last = self.tokens.len().saturating_sub(1);
        let option = ["RESTRICT", "CASCADE"].into_iter().find(|option| self.is(last, option));
        let option = option.map(|option| format!(" {option}")).unwrap_or_default();
        format!("{}{}.{}{option}", self.before_tables().0, quoted(database), quoted(table))
    }

    /// A `RENAME TABLE`, as one statement for each of its pairs.
    pub(super) fn renames(&self) -> Vec<String> {
        let (prefix, mut start) = self.before_tables();
        let ends =
            (start..=self.tokens.len()).filter(|at| self.is(*at, ",") || *at == self.tokens.len());
        let pair =
            |end| format!("{prefix}{}", self.span(std::mem::replace(&mut start, end + 1)..end));
        ends.map(pair).collect()
    }

    /// The text before a list of tables, and the list's first token.
    fn before_tables(&self) -> (&'a str, usize) {
        let mut first = self.position(&["TABLE", "TABLES"]).map_or(0, |at| at + 1);
        if self.is(first, "IF") {
            first += 2;
        }
        let ends = self.tokens.first().zip(self.tokens.get(first));
        (ends.map_or("", |(from, to)| &self.text[from.start..to.start]), first)
    }

    fn is(&self, at: usize, word: &str) -> bool {
        self.span(at..at + 1).eq_ignore_ascii_case(word)
    }

    fn position(&self, words: &[&str]) -> Option<usize> {
        (0..self.tokens.len()).find(|at| words.iter().any(|word| self.is(*at, word)))
    }

    fn span(&self, tokens: Range<usize>) -> &'a str {
        let tokens = self.tokens.get(tokens).unwrap_or_default();
        tokens
            .first()
            .zip(tokens.last())
            .map_or("", |(first, last)| &self.text[first.start..last.end])
    }
}

/// What a comment such as `/*!80016 … */` holds is part of the statement.
fn tokens(text: &str) -> Vec<Range<usize>> {
    let is_word = |c: char| c.is_alphanumeric() || "_$".contains(c) || !c.is_ascii();
    let (mut tokens, mut at) = (Vec::new(), 0);
    while let Some(first) = text[at..].chars().next() {
        let rest = &text[at..];
        let until = |end: &str| rest[1..].find(end).map_or(rest.len(), |at| at + 1 + end.len());
        let versioned = rest.strip_prefix("/*!").or(rest.strip_prefix("/*M!"));
        let (length, is_token) = match (first, versioned) {
            (_, Some(inside)) => {
                (rest.len() - inside.trim_start_matches(|c: char| c.is_ascii_digit()).len(), false)
            }
            _ if rest.starts_with("/*") => (until("*/"), false),
            _ if first == '#' || rest.starts_with("-- ") => (until("\n"), false),
            ('\'' | '"' | '`', _) => (quoted_length(rest, first), true),
            _ if is_word(first) => (rest.find(|c| !is_word(c)).unwrap_or(rest.len()), true),
            _ => (1, !first.is_whitespace() && first != ';'),
        };
        tokens.extend(is_token.then_some(at..at + length));
        at += length;
    }
    tokens
}

/// A doubled quote makes two tokens, which does no harm here.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut is_escaped = false;
    let end = text.char_indices().skip(1).find(|(_, c)| {
        let is_end = *c == quote && !is_escaped;
        is_escaped = *c == '\\' && quote != '`' && !is_escaped;
        is_end
    });
    end.map_or(text.len(), |(at, _)| at + 1)
}
