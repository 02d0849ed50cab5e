//! Topic templates, such as `outbox.event.{aggregate_type}`.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Template(pub(crate) Vec<Part>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Part {
    Text(String),
    Placeholder(String),
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(template: &str) -> Result<Self> {
        let unbalanced = || {
            Error::config(format!("the braces in {template:?} don't enclose a name"))
                .with_fix("write a placeholder as in orders.{event_type}")
        };
        let mut pieces = template.split('{');
        let mut parts = vec![Part::Text(pieces.next().unwrap_or_default().to_owned())];
        for piece in pieces {
            let (name, text) = piece.split_once('}').ok_or_else(unbalanced)?;
            parts.extend([Part::Placeholder(name.to_owned()), Part::Text(text.to_owned())]);
        }
        let is_broken = |part: &Part| match part {
            Part::Text(text) => text.contains('}'),
            Part::Placeholder(name) => name.is_empty(),
        };
        if parts.iter().any(is_broken) { Err(unbalanced()) } else { Ok(Self(parts)) }
    }
}

impl Template {
    pub(crate) fn fill(&self, value_of: impl Fn(&str) -> Result<String>) -> Result<String> {
        let text = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Placeholder(name) => value_of(name),
        };
        self.0.iter().map(text).collect()
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(text),
            Part::Placeholder(name) => write!(f, "{{{name}}}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn braces_must_pair_around_a_name() {
        for good in ["orders", "{a}", "x.{a}{b}.y"] {
            assert_eq!(good.parse::<Template>().unwrap().to_string(), good);
        }
        for bad in ["{", "}", "a{}", "{a", "{a}}", "{{a}}"] {
            assert!(bad.parse::<Template>().is_err(), "{bad}");
        }
    }
}
