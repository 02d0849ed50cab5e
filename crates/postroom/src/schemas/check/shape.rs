//! All that is known of the values in one place of a payload.

use serde_json::Value;

use super::document::Node;
use super::keywords::{Kind, OpaqueRule};

/// The values that pass several schemas at once.
///
/// Leaving a schema out only admits more values, so a proof about a shape stays sound.
#[derive(Clone, Default)]
pub(super) struct Shape<'a> {
    /// With every `$ref` and `allOf` followed.
    pub(super) parts: Vec<Node<'a>>,
    /// Each `anyOf` and `oneOf` of the parts whose branches have not been taken one by one yet.
    choices: Vec<Vec<Node<'a>>>,
    /// A keyword, here or further up, that may rule out more than the proof can see.
    pub(super) doubt: Option<&'static str>,
}

impl<'a> Shape<'a> {
    pub(super) fn of(schema: Node<'a>) -> Self {
        Self::default().and(schema)
    }

    fn and(mut self, schema: Node<'a>) -> Self {
        let mut unread = vec![schema];
        while let Some(part) = unread.pop() {
            if self.parts.iter().all(|known| known.pointer != part.pointer) {
                unread.extend(part.target());
                unread.extend(part.children("allOf").unwrap_or_default());
                self.choices.extend(["anyOf", "oneOf"].iter().filter_map(|k| part.children(k)));
                self.parts.push(part);
            }
        }
        self
    }

    /// Narrower shapes that together hold all of its values, if it has a choice left.
    pub(super) fn branches(&self) -> Option<Vec<Self>> {
        let mut rest = self.clone();
        let choice = rest.choices.pop()?;
        Some(choice.into_iter().map(|branch| rest.clone().and(branch)).collect())
    }

    pub(super) fn admits(&self, kind: Kind) -> bool {
        self.parts.iter().all(|part| kind.passes(part))
    }

    /// A list that holds all of its values, if it has one.
    pub(super) fn listed_values(&self) -> Option<&'a [Value]> {
        self.parts.iter().find_map(|part| match part.get("const") {
            Some(value) => Some(std::slice::from_ref(value)),
            None => part.get("enum")?.as_array().map(Vec::as_slice),
        })
    }

    pub(super) fn refuses(&self, value: &Value) -> bool {
        self.parts.iter().filter_map(Node::validator).any(|validator| !validator.is_valid(value))
    }

    /// The same shape, with the doubt that applies to values of one kind.
    pub(super) fn for_kind(&self, kind: Kind) -> Self {
        let is_used = |rule: &&OpaqueRule| self.parts.iter().any(|p| rule.is_in(p));
        // Distinct items can still be of any shape.
        let rules = kind.opaque_rules().filter(|rule| rule.keyword != "uniqueItems");
        let opaque = rules.filter(is_used).map(|rule| rule.keyword).next();
        let has_overlap = self.parts.iter().filter_map(|part| part.children("oneOf")).any(|all| {
            all.into_iter().filter(|branch| Self::of(branch.clone()).admits(kind)).count() > 1
        });
        Self { doubt: self.doubt.or(opaque).or(has_overlap.then_some("oneOf")), ..self.clone() }
    }

    /// The shape of what is inside its values, where `pick` gives each part's schema for that.
    pub(super) fn inside(&self, pick: impl Fn(&Node<'a>) -> Option<Node<'a>>) -> Self {
        let empty = Self { doubt: self.doubt, ..Self::default() };
        self.parts.iter().filter_map(pick).fold(empty, Self::and)
    }
}

/// The schema for a property, or with no name, for those that the schema doesn't list.
pub(super) fn property_schema<'a>(schema: &Node<'a>, name: Option<&str>) -> Option<Node<'a>> {
    // A pattern takes some of the unlisted names away from additionalProperties.
    let unlisted =
        || schema.child("additionalProperties").filter(|_| !schema.has("patternProperties"));
    name.and_then(|name| schema.property(name)).or_else(unlisted)
}

/// The schema for every item of an array, unless it is a tuple.
pub(super) fn item_schema<'a>(schema: &Node<'a>) -> Option<Node<'a>> {
    schema.child("items").filter(|items| !items.json.is_array() && !schema.has("prefixItems"))
}
