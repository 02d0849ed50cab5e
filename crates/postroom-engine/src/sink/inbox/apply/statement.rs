//! The user's statement, with its named parameters found.

use postroom::{Dialect, Received};

use crate::sink::inbox::dialect::{self, Lexicon};
use postroom_model::Value;

use crate::sink::inbox::text::{as_value, key_text};
use crate::spec::keyword;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Parameter {
    Id,
    Key,
    Type,
    Payload,
    Topic,
    Sequence,
}

/// Other statements may commit, which would part an effect from its claim.
const OPENING_WORDS: [&str; 9] =
    ["INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "WITH", "SELECT", "CALL", "("];

/// A statement with the database's own placeholders, one for each use of a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::sink::inbox) struct Statement {
    pub(in crate::sink::inbox) sql: String,
    pub(super) parameters: Vec<Parameter>,
}

impl Statement {
    pub(in crate::sink::inbox) fn parse(sql: &str, dialect: Dialect) -> Result<Self> {
        let lexicon = &dialect::of(dialect).lexicon;
        let bad = |error: Error| error.context("bad `apply`");
        let mut statement = Self { sql: String::new(), parameters: Vec::new() };
        let (mut rest, mut has_ended, mut open_brackets) = (sql, false, 0_usize);
        while !rest.is_empty() {
            let (token, after) = rest.split_at(
                token_length(rest, lexicon)
                    .ok_or_else(|| bad(Error::config("a quote or a comment is not closed")))?,
            );
            rest = after;
            let is_blank = token.trim().is_empty() || is_comment(token, lexicon);
            open_brackets = (open_brackets + usize::from(token == "["))
                .saturating_sub(usize::from(token == "]"));
            let may_be_slice = lexicon.has_slices && open_brackets > 0;
            let name = token.strip_prefix(':').filter(|name| {
                name.starts_with(char::is_alphabetic)
                    && !(may_be_slice && is_upper_bound(&statement.sql, name))
            });
            match name {
                _ if is_blank => statement.sql.push(' '),
                _ if token == ";" => has_ended = true,
                _ if has_ended => {
                    return Err(bad(Error::config("it has several statements").with_fix(
                        "give one; a trigger, a procedure or a WITH clause can do more",
                    )));
                }
                _ if statement.sql.trim().is_empty()
                    && !OPENING_WORDS.contains(&&*token.to_uppercase()) =>
                {
                    return Err(bad(Error::config(format!(
                        "{token:.40} can't run in the claim's transaction"
                    ))
                    .with_fix("give an INSERT, UPDATE, DELETE or SELECT")));
                }
                // It would be NULL, or take a named parameter's value.
                _ if is_placeholder(token, rest, lexicon) => {
                    return Err(bad(Error::config("it has a parameter that is given no value")
                        .with_fix("write :id, :key, :type, :payload or :topic")));
                }
                Some(name) => {
                    statement
                        .parameters
                        .push(keyword(name).map_err(|e| bad(e.context("a parameter")))?);
                    statement.sql += &match lexicon.has_dollar_syntax {
                        true => format!("${}", statement.parameters.len()),
                        _ => "?".to_owned(),
                    };
                }
                None => statement.sql += token,
            }
        }
        if statement.sql.trim().is_empty() {
            Err(bad(Error::config("it has no statement")))
        } else {
            Ok(statement)
        }
    }

    pub(super) fn values(&self, event: &Received) -> Vec<Value> {
        let value = |parameter: &Parameter| match parameter {
            Parameter::Id => as_value(Some(event.id().as_bytes())),
            Parameter::Key => as_value(event.key().map(key_text).as_ref().map(String::as_bytes)),
            Parameter::Type => as_value(event.event_type().map(str::as_bytes)),
            Parameter::Payload => as_value(event.payload()),
            Parameter::Topic => as_value(Some(event.topic().as_bytes())),
            Parameter::Sequence => as_value(event.header(postroom::header::SEQUENCE)),
        };
        self.parameters.iter().map(value).collect()
    }
}

/// For a name after a colon within brackets, as in `a[1:id]` and `a[:n]`, but not `ARRAY[:id]`.
fn is_upper_bound(before: &str, name: &str) -> bool {
    before.ends_with(|c: char| c.is_alphanumeric() || "_)]'\"".contains(c))
        || keyword::<Parameter>(name).is_err()
}

fn is_placeholder(token: &str, rest: &str, lexicon: &Lexicon) -> bool {
    match token {
        "?" => !lexicon.has_dollar_syntax,
        "$" | "@" if lexicon.has_named_placeholders => true,
        "$" => rest.starts_with(|c: char| c.is_ascii_digit()),
        _ => false,
    }
}

fn is_comment(sql: &str, lexicon: &Lexicon) -> bool {
    let is_spaced = |rest: &str| rest.chars().next().is_none_or(char::is_whitespace);
    sql.strip_prefix("--").is_some_and(|rest| !lexicon.has_hash_comments || is_spaced(rest))
        || sql.starts_with("/*")
        || lexicon.has_hash_comments && sql.starts_with('#')
}

fn nested_comment_length(sql: &str) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match sql.as_bytes().get(at..at + 2)? {
            b"/*" => (depth + 1, at + 2),
            b"*/" => (depth - 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// The length of a string, a comment, a word or a sign. A colon inside the first two is just text.
fn token_length(sql: &str, lexicon: &Lexicon) -> Option<usize> {
    let word =
        |text: &str| text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    let through = |from: usize, end: &str| sql[from..].find(end).map(|at| from + at + end.len());
    let quoted = |from: usize, quote: char, has_escapes: bool| {
        let mut is_escaped = false;
        let closes = |c: char| {
            let closes = c == quote && !is_escaped;
            is_escaped = has_escapes && c == '\\' && !is_escaped;
            closes
        };
        sql[from..].find(closes).map(|at| from + at + 1)
    };

    match sql.chars().next()? {
        '/' if sql.starts_with("/*") && lexicon.has_nested_comments => nested_comment_length(sql),
        '[' if lexicon.has_bracket_quotes => through(1, "]"),
        '/' if sql.starts_with("/*") => through(2, "*/"),
        _ if is_comment(sql, lexicon) => through(1, "\n").or(Some(sql.len())),
        'e' | 'E' if lexicon.has_dollar_syntax && sql[1..].starts_with('\'') => {
            // Escapes go on after a doubled quote.
            let mut end = quoted(2, '\'', true)?;
            while sql[end..].starts_with('\'') {
                end = quoted(end + 1, '\'', true)?;
            }
            Some(end)
        }
        quote @ ('\'' | '"' | '`') => {
            quoted(1, quote, lexicon.has_backslash_escapes && quote != '`')
        }
        '$' if lexicon.has_dollar_syntax && sql[1 + word(&sql[1..])..].starts_with('$') => {
            let tag = &sql[..2 + word(&sql[1..])];
            through(tag.len(), tag)
        }
        ':' if sql.starts_with("::") => Some(2),
        ':' => Some(1 + word(&sql[1..])),
        first => Some(word(sql).max(first.len_utf8())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_names_are_parameters() {
        let sql = "SELECT :id::uuid, ':key', E'\\':key', $a$:key$a$, \":key\", a[1:2], :id /* :key */; -- :key";
        let statement = Statement::parse(sql, Dialect::Postgres).unwrap();
        let expected = "SELECT $1::uuid, ':key', E'\\':key', $a$:key$a$, \":key\", a[1:2], $2";
        assert_eq!(
            (statement.sql.trim(), statement.parameters),
            (expected, vec![Parameter::Id; 2])
        );
        let statement =
            Statement::parse(r"SELECT 'it\'s :key', `:key`, :type", Dialect::MySql).unwrap();
        assert_eq!(statement.parameters, [Parameter::Type]);
    }

    #[test]
    fn slices_comments_and_quotes_are_read_as_each_server_does() {
        for (dialect, sql, expected) in [
            (
                Dialect::Postgres,
                "a[1:n], a[:n], a[i:id], a[f(1):key], :id",
                "a[1:n], a[:n], a[i:id], a[f(1):key], $1",
            ),
            (
                Dialect::Postgres,
                "ARRAY[:id, :key], a[1: :type::int]",
                "ARRAY[$1, $2], a[1: $3::int]",
            ),
            (Dialect::Postgres, "/* a /* :b */ ':c */:id", " $1"),
            (Dialect::Postgres, r"E'a''\':b', :id", r"E'a''\':b', $1"),
            (Dialect::MySql, "/* /* */5--:id -- :key", " 5--?  "),
            (Dialect::Sqlite, "[a:b'], :id --:key", "[a:b'], ?  "),
        ] {
            let statement = Statement::parse(&format!("SELECT {sql}"), dialect).unwrap();
            assert_eq!(statement.sql, format!("SELECT {expected}"));
        }
        assert!(Statement::parse("SELECT /* /* */ 1", Dialect::Postgres).is_err());
    }

    #[test]
    fn mistakes_are_named() {
        for (sql, named) in [
            ("SELECT :paylod", "did you mean `payload`"),
            ("SELECT 1; SELECT 2", "several"),
            ("SELECT 'x", "not closed"),
            (" ;", "no statement"),
        ] {
            assert!(
                Statement::parse(sql, Dialect::Sqlite).unwrap_err().to_string().contains(named),
                "{sql}"
            );
        }
    }
}
