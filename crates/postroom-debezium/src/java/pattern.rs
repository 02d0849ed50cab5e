//! Regular expressions and replacements in Java's syntax.

use std::collections::HashMap;
use std::sync::Arc;

use fancy_regex::Regex;

use crate::Error;
use crate::connect::MAX_CACHE_ENTRIES;

/// In Java, `\p{…}` with one of these names is ASCII. Rust takes some of them for Unicode's properties.
const POSIX_CLASSES: [&str; 12] = [
    "Alnum", "Alpha", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space",
    "Upper", "XDigit",
];

/// A pattern that must match the whole text. Errors say what is wrong with it.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    regex: Regex,
    written: Box<str>,
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.regex.as_str() == other.regex.as_str()
    }
}

impl Eq for Pattern {}

impl Pattern {
    pub(crate) fn new(java: &str) -> Result<Self, String> {
        let pattern = translate(java);
        // Alone first, since the group around it would pair up the parentheses of `a)|(b`.
        compile(&pattern)?;
        compile(&format!(r"\A(?:{pattern})\z")).map(|regex| Self { regex, written: java.into() })
    }

    pub(crate) fn ignoring_case(java: &str) -> Result<Self, String> {
        Ok(Self { written: java.into(), ..Self::new(&format!("(?i){java}"))? })
    }

    pub(crate) fn written(&self) -> &str {
        &self.written
    }

    /// Fails if the search gives up. Either answer could then send what must be left out.
    pub(crate) fn matches(&self, text: &str) -> Result<bool, Error> {
        self.regex.is_match(text).map_err(|_| undecided(text))
    }

    pub(crate) fn any_matches(patterns: &[Self], text: &str) -> Result<bool, Error> {
        let mut answers = patterns.iter().map(|pattern| pattern.matches(text));
        answers.find(|answer| *answer != Ok(false)).unwrap_or(Ok(false))
    }
}

fn undecided(text: &str) -> Error {
    let shown: String = text.chars().take(200).collect();
    Error::new(format!("a pattern backtracks too much to tell whether it matches {shown:?}"))
        .with_help(
            "write it without look-arounds and back-references, or without nested repetition",
        )
}

fn compile(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| format!("it is not a regular expression ({error})"))
}

/// Java's classes are ASCII, it has `\Q…\E`, and any escaped punctuation stands for itself.
fn translate(java: &str) -> String {
    let mut pattern = String::new();
    let mut rest = java;
    while let Some((before, escape)) = rest.split_once('\\') {
        pattern.push_str(before);
        let Some(letter) = escape.chars().next() else { return pattern + "\\" };
        let (escaped, after) = escape.split_at(letter.len_utf8());
        rest = after;
        match letter {
            'Q' => {
                let (quoted, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                pattern.push_str(&fancy_regex::escape(quoted));
                rest = after;
            }
            'd' => pattern.push_str("[0-9]"),
            'D' => pattern.push_str("[^0-9]"),
            'w' => pattern.push_str("[0-9A-Za-z_]"),
            'W' => pattern.push_str("[^0-9A-Za-z_]"),
            's' => pattern.push_str(r"[ \t-\r]"),
            'S' => pattern.push_str(r"[^ \t-\r]"),
            'h' => pattern.push_str(r"[\t\p{Zs}]"),
            'p' | 'P' => match rest.strip_prefix('{').and_then(|rest| rest.split_once('}')) {
                Some((name, after)) if POSIX_CLASSES.contains(&name) => {
                    let negation = if letter == 'P' { "^" } else { "" };
                    pattern.push_str(&format!("[[:{negation}{}:]]", name.to_ascii_lowercase()));
                    rest = after;
                }
                _ => pattern.extend(["\\", escaped]),
            },
            _ if letter.is_ascii_alphanumeric() => pattern.extend(["\\", escaped]),
            _ => pattern.push_str(&format!(r"\x{{{:x}}}", u32::from(letter))),
        }
    }
    pattern + rest
}

/// Splits a list of patterns at the commas that are neither escaped nor in brackets.
pub(crate) fn split_patterns(list: &str) -> Vec<&str> {
    let (mut depth, mut escaped) = (0_usize, false);
    let separates = |c: char| {
        let is_literal = escaped;
        escaped = !is_literal && c == '\\';
        match c {
            _ if is_literal => {}
            '(' | '[' | '{' => depth += 1,
            ')' | ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        c == ',' && depth == 0 && !is_literal
    };
    list.split(separates).map(str::trim).filter(|pattern| !pattern.is_empty()).collect()
}

/// Renames what matches a pattern as a whole, and remembers its answers.
#[derive(Clone)]
pub(crate) struct Rewrite {
    whole: Pattern,
    /// Java searches again to replace, and may then find less than the whole.
    first: Regex,
    parts: Vec<Part>,
    known: HashMap<Box<str>, Option<Arc<str>>>,
}

#[derive(Clone)]
enum Part {
    Literal(char),
    Group(usize),
}

impl Rewrite {
    pub(crate) fn new(java: &str, replacement: &str) -> Result<Self, String> {
        let first = compile(&translate(java))?;
        let mut parts = Vec::new();
        let mut chars = replacement.chars();
        while let Some(c) = chars.next() {
            parts.push(match c {
                '\\' => Part::Literal(chars.next().ok_or("it ends in a backslash")?),
                '$' => {
                    let (group, rest) = group_reference(&first, chars.as_str())?;
                    chars = rest.chars();
                    Part::Group(group)
                }
                _ => Part::Literal(c),
            });
        }
        Ok(Self { whole: Pattern::new(java)?, first, parts, known: HashMap::new() })
    }

    /// `None` if the pattern doesn't match.
    pub(crate) fn apply(&mut self, text: &str) -> Result<Option<Arc<str>>, Error> {
        if let Some(known) = self.known.get(text) {
            return Ok(known.clone());
        }
        let rewritten = self.rewrite(text)?;
        if self.known.len() >= MAX_CACHE_ENTRIES {
            self.known.clear();
        }
        // No topic is longer, so longer texts would only take up memory.
        if text.len() < 256 {
            self.known.insert(text.into(), rewritten.clone());
        }
        Ok(rewritten)
    }

    fn rewrite(&self, text: &str) -> Result<Option<Arc<str>>, Error> {
        if !self.whole.matches(text)? {
            return Ok(None);
        }
        let groups = self.first.captures(text).map_err(|_| undecided(text))?;
        let Some((found, groups)) = groups.and_then(|groups| Some((groups.get(0)?, groups))) else {
            return Ok(None);
        };
        let mut result = text[..found.start()].to_owned();
        for part in &self.parts {
            match part {
                Part::Literal(c) => result.push(*c),
                Part::Group(group) => result.extend(groups.get(*group).map(|group| group.as_str())),
            }
        }
        Ok(Some((result + &text[found.end()..]).into()))
    }
}

/// Reads what follows a `$`: a name in braces, or as many digits as name a group.
fn group_reference<'a>(regex: &Regex, text: &'a str) -> Result<(usize, &'a str), String> {
    if let Some((name, rest)) = text.strip_prefix('{').and_then(|text| text.split_once('}')) {
        let group = regex.capture_names().position(|group| group == Some(name));
        return Ok((group.ok_or(format!("the regex has no group named {name:?}"))?, rest));
    }
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let group = |length: usize| {
        let group = text[..length].parse().ok().filter(|group| *group < regex.captures_len())?;
        Some((group, &text[length..]))
    };
    let help = "a $ must be followed by the number or {name} of one of the regex's groups";
    (1..=digits).rev().find_map(group).ok_or_else(|| help.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(regex: &str, replacement: &str, text: &str) -> Option<String> {
        Rewrite::new(regex, replacement).unwrap().apply(text).unwrap().map(|text| text.to_string())
    }

    #[test]
    fn replacements_follow_java() {
        assert_eq!(rewritten(r"(\w+)\.(.*)", r"$2_$10\$", "a.b").unwrap(), "b_a0$");
        assert_eq!(rewritten(r"\Qa.\E(?<x>b)?", "<${x}>", "a.").unwrap(), "<>");
        assert_eq!(rewritten("(.+?)", "[$1]", "abc").unwrap(), "[a]bc");
        assert_eq!(rewritten(r"[\w\-]+", "x", "a-b").unwrap(), "x");
        assert_eq!(rewritten(r"\w+", "x", "é"), None);
        for bad in ["$2", "$", "${y}", "$${x}", "\\"] {
            assert!(Rewrite::new("(?<x>.)", bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn lists_split_between_patterns() {
        assert_eq!(split_patterns(r" a{1,2}, b\,c ,[,],"), ["a{1,2}", r"b\,c", "[,]"]);
    }
}
