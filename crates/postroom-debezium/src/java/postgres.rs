//! Java's regular expressions in PostgreSQL's dialect, where the two agree.

use std::iter::Peekable;
use std::str::Chars;

/// PostgreSQL refuses a greater bound in `{m,n}`.
const MAX_REPEATS: u32 = 255;

/// Translates a valid pattern that is matched against a whole text. The result matches at least
/// what the pattern does. `None` for any syntax that isn't known to.
pub(crate) fn to_postgres(java: &str) -> Option<String> {
    let mut chars = java.strip_prefix('^').unwrap_or(java).chars().peekable();
    let (mut regex, mut can_repeat) = (String::new(), false);
    while let Some(c) = chars.next() {
        match c {
            '$' if chars.peek().is_none() => {}
            '*' | '+' | '?' | '{' if can_repeat => {
                regex.push(c);
                if c == '{' {
                    regex += &bounds(&mut chars)?;
                }
                // Laziness makes no difference to whether the whole text matches.
                chars.next_if_eq(&'?');
            }
            '(' => {
                if chars.next_if_eq(&'?').is_some() && chars.next()? != ':' {
                    return None;
                }
                regex += "(?:";
            }
            '[' => regex += &class(&mut chars)?,
            '\\' => match chars.next()? {
                'd' => regex += "[0-9]",
                'w' => regex += "[0-9A-Za-z_]",
                mark if mark.is_ascii_punctuation() => regex.extend(['\\', mark]),
                _ => return None,
            },
            _ if c.is_ascii_alphanumeric() || "_- .|)".contains(c) => regex.push(c),
            _ => return None,
        }
        can_repeat = !"*+?{(|".contains(c);
    }
    Some(regex)
}

/// What follows a `{`, up to its `}`.
fn bounds(chars: &mut Peekable<Chars<'_>>) -> Option<String> {
    let inside: String = chars.by_ref().take_while(|c| *c != '}').collect();
    let number = |text: &str| {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse::<u32>().ok().filter(|count| is_plain && *count <= MAX_REPEATS)
    };
    let (least, most) = inside.split_once(',').unwrap_or((&inside, ""));
    let least = number(least)?;
    (most.is_empty() || number(most)? >= least).then(|| format!("{inside}}}"))
}

/// What follows a `[`, up to its `]`.
fn class(chars: &mut Peekable<Chars<'_>>) -> Option<String> {
    let inside: String = chars.by_ref().take_while(|c| *c != ']').collect();
    let inside = inside.replace(r"\d", "0-9").replace(r"\w", "0-9A-Za-z_").replace(r"\.", ".");
    let members = inside.strip_prefix('^').unwrap_or(&inside);
    let mut rest = members.as_bytes();
    loop {
        rest = match rest {
            [] | [b'-'] => break,
            [from, b'-', to, rest @ ..] if from.is_ascii_alphanumeric() && from <= to => {
                to.is_ascii_alphanumeric().then_some(rest)?
            }
            [byte, rest @ ..] if byte.is_ascii_alphanumeric() || b"_.$".contains(byte) => rest,
            _ => return None,
        };
    }
    // PostgreSQL reads `[.` as the start of a collating element only inside a class.
    (!members.is_empty()).then(|| format!("[{inside}]"))
}

#[cfg(test)]
mod tests {
    use super::to_postgres;

    #[test]
    fn only_what_both_dialects_read_alike_is_translated() {
        for (java, postgres) in [
            (r"^public\.orders$", r"public\.orders"),
            (r"t_\d{1,3}?\.(a|b)+", r"t_[0-9]{1,3}\.(?:a|b)+"),
            (r"[^.]*\.[\w-]+", r"[^.]*\.[0-9A-Za-z_-]+"),
        ] {
            assert_eq!(to_postgres(java).as_deref(), Some(postgres));
        }
        for java in [
            "(?!a).*", r"\Qa\E", r"a\b", "a*+", "a{256}", "a{,2}", "[a&&b]", "[[a]b]", "[]a]", "é",
            "a$|b",
        ] {
            assert_eq!(to_postgres(java), None, "{java}");
        }
    }
}
