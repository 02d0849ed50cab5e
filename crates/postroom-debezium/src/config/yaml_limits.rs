//! Refusing YAML that would take far more time or memory than its size suggests.

use std::cell::Cell;
use std::fmt;

use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor,
};

use crate::Error;
use crate::error::Result;

/// The parser's time grows with the square of their nesting. Only it can tell which are nested.
const MAX_BRACKETS: usize = 5000;
/// What aliases may add to a file.
const MAX_EXPANSION_BYTES: usize = 4 << 20;
/// A file without aliases has at most one value to a byte.
const BYTES_PER_VALUE: usize = 4;

/// Any other fault of the text is left for its reader to find.
pub(super) fn require_modest(text: &str) -> Result<()> {
    const HELP: &str = "keep only the KafkaConnector and its KafkaConnect in the file";
    if text.matches(['[', '{']).count() > MAX_BRACKETS {
        return Err(
            Error::new(format!("this YAML has over {MAX_BRACKETS} brackets")).with_help(HELP)
        );
    }
    let left_bytes = Cell::new(Some(2 * BYTES_PER_VALUE * text.len() + MAX_EXPANSION_BYTES));
    _ = serde_norway::Deserializer::from_str(text)
        .try_for_each(|it| Budget(&left_bytes).deserialize(it));
    left_bytes.get().map(drop).ok_or_else(|| {
        Error::new("the aliases in this YAML expand to far more than a config holds")
            .with_help(HELP)
    })
}

/// Walks a document, and keeps nothing. `None` once it is spent.
#[derive(Clone, Copy)]
struct Budget<'a>(&'a Cell<Option<usize>>);

impl Budget<'_> {
    fn spend<E: de::Error>(self, text_bytes: usize) -> Result<(), E> {
        self.0.set(self.0.get().and_then(|left| left.checked_sub(BYTES_PER_VALUE + text_bytes)));
        self.0.get().map(drop).ok_or_else(|| E::custom("the budget is spent"))
    }
}

impl<'de> DeserializeSeed<'de> for Budget<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        self.spend(0)?;
        value.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($visit:ident($($value:ty)?)),+) => {
        $(fn $visit<E>(self $(, _: $value)?) -> Result<(), E> { Ok(()) })+
    };
}

impl<'de> Visitor<'de> for Budget<'_> {
    type Value = ();

    pass_over!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_f64(f64),
        visit_i64(i64),
        visit_u64(u64),
        visit_i128(i128),
        visit_u128(u128)
    );

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        self.spend(text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        while members.next_entry_seed(self, self)?.is_some() {}
        Ok(())
    }

    /// A value with a tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<(), A::Error> {
        tagged.variant_seed(self)?.1.newtype_variant_seed(self)
    }
}

#[cfg(test)]
mod tests {
    use super::super::forms::read;

    const CONNECTOR: &str = "kind: KafkaConnector\nspec: {class: &c !t c, config: {a: *c, b: 1}}\n";

    #[test]
    fn bombs_are_refused_before_they_are_built() {
        let aliases = |anchored: String| format!("x: &x {anchored}\ny: [{}]", "*x,".repeat(50_000));
        for (bomb, named) in [
            (aliases("x".repeat(100_000)), "aliases"),
            (aliases(format!("!tag [{}]", "1,".repeat(10_000))), "aliases"),
            (format!("x: {}", "[".repeat(80_000)), "brackets"),
            (format!("x:\n{}1", "- ".repeat(80_000)), "not valid YAML"),
        ] {
            let error = read(&format!("{CONNECTOR}{bomb}")).unwrap_err();
            assert!(error.message.contains(named), "{}", error.message);
        }
    }

    #[test]
    fn ordinary_aliases_are_read() {
        assert_eq!(read(&CONNECTOR.replace("!t ", "")).unwrap().0["a"], "c");
    }
}
