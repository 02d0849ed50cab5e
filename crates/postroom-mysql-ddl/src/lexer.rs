//! Splits a statement into tokens, as its server did.
//!
//! Which comments are code depends on the server's flavor and version, and where a string ends
//! depends on `sql_mode`.

use crate::{Context, sql_mode};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A keyword or a name.
    Word,
    /// Quoted, or next to a dot, so no keyword.
    Name,
    Text,
    Number,
    Hex,
    Bits,
    Symbol,
    /// A quote or a comment with no end. It is the last token.
    Unterminated,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Token<'a> {
    pub(crate) kind: Kind,
    /// With its quotes.
    pub(crate) text: &'a str,
    pub(crate) follows_space: bool,
}

impl Token<'_> {
    pub(crate) fn is(&self, keyword_or_symbol: &str) -> bool {
        matches!(self.kind, Kind::Word | Kind::Symbol)
            && self.text.eq_ignore_ascii_case(keyword_or_symbol)
    }

    /// `choices` are separated by spaces.
    pub(crate) fn is_any(&self, choices: &str) -> bool {
        choices.split_ascii_whitespace().any(|choice| self.is(choice))
    }

    pub(crate) fn is_identifier(&self) -> bool {
        matches!(self.kind, Kind::Word | Kind::Name)
    }

    /// A name or a string, without its quotes and escapes.
    pub(crate) fn unquoted(&self, context: &Context) -> String {
        let mut characters = self.text.chars();
        let Some(quote @ ('`' | '"' | '\'')) = characters.next() else {
            return self.text.to_owned();
        };
        characters.next_back();
        let has_escapes =
            self.kind == Kind::Text && !context.has_mode(sql_mode::NO_BACKSLASH_ESCAPES);
        let mut value = String::new();
        while let Some(character) = characters.next() {
            match character {
                '\\' if has_escapes => match characters.next() {
                    Some('0') => value.push('\0'),
                    Some('b') => value.push('\x08'),
                    Some('n') => value.push('\n'),
                    Some('r') => value.push('\r'),
                    Some('t') => value.push('\t'),
                    Some('Z') => value.push('\x1a'),
                    Some(wildcard @ ('%' | '_')) => value.extend(['\\', wildcard]),
                    other => value.extend(other),
                },
                _ if character == quote => value.extend(characters.next()),
                _ => value.push(character),
            }
        }
        value
    }
}

pub(crate) fn tokenize<'a>(statement: &'a str, context: &Context) -> Vec<Token<'a>> {
    let mut tokens: Vec<Token> = Vec::new();
    let mut rest = statement;
    let mut is_in_versioned_comment = false;
    loop {
        let length_before = rest.len();
        let Some(code) = skip_to_code(rest, &mut is_in_versioned_comment, context) else {
            tokens.push(Token { kind: Kind::Unterminated, text: rest, follows_space: true });
            return tokens;
        };
        if code.is_empty() {
            break;
        }
        let follows_space = code.len() < length_before;
        let touched = tokens.last().filter(|_| !follows_space);
        let (kind, length) = measure(code, touched, context);
        let (text, after) = code.split_at_checked(length).unwrap_or((code, ""));
        tokens.push(Token { kind, text, follows_space });
        rest = after;
    }
    while tokens.pop_if(|last| last.is(";")).is_some() {}
    tokens
}

/// Skips spaces and comments. Returns None if a comment has no end.
fn skip_to_code<'a>(
    mut rest: &'a str,
    is_in_versioned_comment: &mut bool,
    context: &Context,
) -> Option<&'a str> {
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
        if matches!(rest.as_bytes(), [b'#', ..] | b"--" | [b'-', b'-', ..=b' ' | 0x7f, ..]) {
            rest = rest.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some(after) = rest.strip_prefix("*/").filter(|_| *is_in_versioned_comment) {
            *is_in_versioned_comment = false;
            rest = after;
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = match versioned_comment(comment, context) {
                Some((true, code)) => {
                    *is_in_versioned_comment = true;
                    code
                }
                Some((false, code)) => skip_versioned_comment(code)?,
                None => comment.split_once("*/")?.1,
            };
        } else {
            return Some(rest);
        }
    }
}

/// Returns whether the server runs the comment, and the text after its version.
fn versioned_comment<'a>(comment: &'a str, context: &Context) -> Option<(bool, &'a str)> {
    let for_mariadb = comment.strip_prefix("M!").filter(|_| context.is_mariadb());
    let code = for_mariadb.or_else(|| comment.strip_prefix('!'))?;
    let digits = match code.bytes().take(6).take_while(u8::is_ascii_digit).count() {
        ..=4 => return Some((true, code)),
        6 if context.is_mariadb() => 6,
        6 if context.is_mysql_since(80034)
            && code.as_bytes().get(6).is_some_and(u8::is_ascii_whitespace) =>
        {
            6
        }
        _ => 5,
    };
    let (version, code) = code.split_at_checked(digits)?;
    let version: u32 = version.parse().ok()?;
    let is_only_for_mysql =
        context.is_mariadb() && for_mariadb.is_none() && (50700..100_000).contains(&version);
    Some((version <= context.version && !is_only_for_mysql, code))
}

/// Unlike an ordinary comment, it may hold others.
fn skip_versioned_comment(mut rest: &str) -> Option<&str> {
    loop {
        let (inside, after) = rest.split_once("*/")?;
        if !inside.contains("/*") {
            return Some(after);
        }
        rest = after;
    }
}

/// The kind and length of the token that `code` starts with. `touched` is the one right before it.
fn measure(code: &str, touched: Option<&Token>, context: &Context) -> (Kind, usize) {
    let bytes = code.as_bytes();
    let has_escapes = !context.has_mode(sql_mode::NO_BACKSLASH_ESCAPES);
    let quoted = |kind, start, has_escapes| match quoted_length(bytes, start, has_escapes) {
        Some(length) => (kind, length),
        None => (Kind::Unterminated, bytes.len()),
    };
    let word = run(bytes, 0, is_word_byte);
    match bytes {
        [b'`', ..] => quoted(Kind::Name, 0, false),
        [b'"', ..] if context.has_mode(sql_mode::ANSI_QUOTES) => quoted(Kind::Name, 0, false),
        [b'"' | b'\'', ..] => quoted(Kind::Text, 0, has_escapes),
        _ if word > 0 && touched.is_some_and(|token| token.is(".")) => (Kind::Name, word),
        [b'x' | b'X', b'\'', ..] => quoted(Kind::Hex, 1, false),
        [b'b' | b'B', b'\'', ..] => quoted(Kind::Bits, 1, false),
        [b'0', b'x', ..] if word > 2 && run(bytes, 2, u8::is_ascii_hexdigit) == word => {
            (Kind::Hex, word)
        }
        [b'0', b'b', ..] if word > 2 && run(bytes, 2, |byte| b"01".contains(byte)) == word => {
            (Kind::Bits, word)
        }
        [b'.', b'0'..=b'9', ..] if !touched.is_some_and(Token::is_identifier) => {
            (Kind::Number, number_length(bytes))
        }
        // A name may start with digits, unless they go on as an exponent.
        [b'0'..=b'9', ..]
            if number_length(bytes) >= word
                || number_length(bytes) > run(bytes, 0, u8::is_ascii_digit) =>
        {
            (Kind::Number, number_length(bytes))
        }
        _ if word == 0 => (Kind::Symbol, 1),
        _ => match bytes.get(word..) {
            Some([b'.', next, ..]) if is_word_byte(next) => (Kind::Name, word),
            _ => (Kind::Word, word),
        },
    }
}

fn is_word_byte(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// Where the bytes that fit, from `start` on, end.
fn run(bytes: &[u8], start: usize, fits: impl Fn(&u8) -> bool) -> usize {
    start + bytes.iter().skip(start).take_while(|byte| fits(byte)).count()
}

fn number_length(bytes: &[u8]) -> usize {
    let mut end = run(bytes, 0, u8::is_ascii_digit);
    if bytes.get(end) == Some(&b'.') {
        end = run(bytes, end + 1, u8::is_ascii_digit);
    }
    match bytes.get(end..) {
        Some([b'e' | b'E', b'0'..=b'9', ..] | [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..]) => {
            run(bytes, end + 2, u8::is_ascii_digit)
        }
        _ => end,
    }
}

/// Up to and with the quote that closes the one at `start`.
fn quoted_length(bytes: &[u8], start: usize, has_escapes: bool) -> Option<usize> {
    let quote = bytes.get(start)?;
    let mut at = start + 1;
    loop {
        at += match bytes.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != quote => 1,
            _ if bytes.get(at + 1) == Some(quote) => 2,
            _ => return Some(at + 1),
        };
    }
}
