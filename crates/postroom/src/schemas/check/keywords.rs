//! The kinds of JSON values, and the keywords that the proof can only compare as text.

use std::fmt;

use serde_json::Value;

use super::document::Node;

/// Every value is of exactly one kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Boolean,
    Integer,
    Fraction,
    String,
    Array,
    Object,
}

impl Kind {
    pub(super) const ALL: [Self; 7] = [
        Self::Null,
        Self::Boolean,
        Self::Integer,
        Self::Fraction,
        Self::String,
        Self::Array,
        Self::Object,
    ];

    /// `false` is certain. `true` says only that the schema's own `type` has no objection.
    pub(super) fn passes(self, schema: &Node<'_>) -> bool {
        let names: &[&str] = match self {
            Self::Null => &["null"],
            Self::Boolean => &["boolean"],
            Self::Integer => &["integer", "number"],
            Self::Fraction => &["number"],
            Self::String => &["string"],
            Self::Array => &["array"],
            Self::Object => &["object"],
        };
        let is_named = |name: &Value| names.iter().any(|own| name == own);
        match schema.get("type") {
            Some(Value::Array(listed)) => listed.iter().any(is_named),
            Some(name) => is_named(name),
            None => *schema.json != false,
        }
    }

    /// The keywords for this kind that are not reasoned about.
    pub(super) fn opaque_rules(self) -> impl Iterator<Item = &'static OpaqueRule> {
        let own = match self {
            Self::Null | Self::Boolean => &[],
            Self::Integer | Self::Fraction => NUMBER_RULES,
            Self::String => STRING_RULES,
            Self::Array => ARRAY_RULES,
            Self::Object => OBJECT_RULES,
        };
        GENERAL_RULES.iter().chain(own)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Integer => "an integer",
            Self::Fraction => "a number with a fraction",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        })
    }
}

/// A keyword that the new schema keeps only by repeating it.
pub(super) struct OpaqueRule {
    pub(super) keyword: &'static str,
    /// The keywords beside it that its meaning depends on, or `None` if it depends on all.
    pub(super) context: Option<&'static [&'static str]>,
}

impl OpaqueRule {
    const fn alone(keyword: &'static str) -> Self {
        Self::with(keyword, &[])
    }

    const fn with(keyword: &'static str, context: &'static [&'static str]) -> Self {
        Self { keyword, context: Some(context) }
    }

    pub(super) fn is_in(&self, schema: &Node<'_>) -> bool {
        match (self.keyword, schema.get(self.keyword)) {
            ("items", Some(items)) => items.is_array(),
            ("uniqueItems", Some(unique)) => *unique == true,
            (_, value) => value.is_some(),
        }
    }

    pub(super) fn is_repeated(&self, old: &Node<'_>, new: &Node<'_>) -> bool {
        self.context.is_some_and(|context| old.agrees_on(new, &[&[self.keyword], context].concat()))
    }
}

const GENERAL_RULES: &[OpaqueRule] =
    &[OpaqueRule::alone("not"), OpaqueRule::with("if", &["then", "else"])];

const NUMBER_RULES: &[OpaqueRule] = &[OpaqueRule::alone("multipleOf")];

const STRING_RULES: &[OpaqueRule] = &[
    OpaqueRule::alone("pattern"),
    OpaqueRule::alone("format"),
    OpaqueRule::alone("contentEncoding"),
    OpaqueRule::with("contentMediaType", &["contentEncoding"]),
];

const ARRAY_RULES: &[OpaqueRule] = &[
    OpaqueRule::alone("uniqueItems"),
    OpaqueRule::with("prefixItems", &["items"]),
    // Only as a list, which is how earlier drafts write prefixItems.
    OpaqueRule::with("items", &["additionalItems"]),
    OpaqueRule::with("contains", &["minContains", "maxContains"]),
    OpaqueRule { keyword: "unevaluatedItems", context: None },
];

const OBJECT_RULES: &[OpaqueRule] = &[
    OpaqueRule::with("patternProperties", &["properties", "additionalProperties"]),
    OpaqueRule::alone("propertyNames"),
    OpaqueRule::alone("minProperties"),
    OpaqueRule::alone("maxProperties"),
    OpaqueRule::alone("dependencies"),
    OpaqueRule::alone("dependentRequired"),
    OpaqueRule::alone("dependentSchemas"),
    OpaqueRule { keyword: "unevaluatedProperties", context: None },
];
