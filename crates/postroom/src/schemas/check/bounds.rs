//! Limits on a number, or on the length of a string or an array.

use serde_json::Value;

use super::document::Node;
use super::keywords::Kind;
use super::shape::Shape;

/// From here on, an `f64` stands for several integers.
const FIRST_INEXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The lower or the upper limit of one kind of value.
pub(super) struct Side {
    inclusive: &'static str,
    exclusive: Option<&'static str>,
    /// Turns an upper limit into a lower one, so that a greater limit is always a tighter one.
    sign: f64,
    kind: Kind,
}

/// Ordered from loose to tight.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Limit {
    value: f64,
    is_exclusive: bool,
}

impl Side {
    pub(super) fn of(kind: Kind) -> Vec<Self> {
        let [lower, upper] = match kind {
            Kind::Integer | Kind::Fraction => {
                [("minimum", Some("exclusiveMinimum")), ("maximum", Some("exclusiveMaximum"))]
            }
            Kind::String => [("minLength", None), ("maxLength", None)],
            Kind::Array => [("minItems", None), ("maxItems", None)],
            Kind::Null | Kind::Boolean | Kind::Object => return Vec::new(),
        };
        let side = |(inclusive, exclusive), sign| Self { inclusive, exclusive, sign, kind };
        vec![side(lower, 1.0), side(upper, -1.0)]
    }

    /// The old limits that don't follow from the new ones, each with whether that is certain.
    pub(super) fn loosened(&self, new: &Shape<'_>, old: &Node<'_>) -> Vec<(String, bool)> {
        let stated = new.parts.iter().flat_map(|part| self.limits(part)).map(|(_, _, limit)| limit);
        let is_length = self.exclusive.is_none();
        let natural =
            (is_length && self.sign > 0.0).then_some(Limit { value: 0.0, is_exclusive: false });
        let new_limits: Vec<_> = stated.chain(natural).collect();
        let mut loosened = Vec::new();
        for (keyword, json, old_limit) in self.limits(old) {
            let is_exact = old_limit.value.abs() < FIRST_INEXACT;
            let implies =
                |new: &Limit| new.value > old_limit.value || is_exact && *new >= old_limit;
            let is_repeated = new.parts.iter().any(|part| part.get(keyword) == Some(json));
            if !is_repeated && !new_limits.iter().any(implies) {
                let is_certain =
                    is_exact || new_limits.iter().all(|new| new.value < old_limit.value);
                loosened.push((format!("{keyword} {json}"), is_certain));
            }
        }
        loosened
    }

    fn limits<'a>(&self, schema: &Node<'a>) -> Vec<(&'static str, &'a Value, Limit)> {
        let keywords = [Some(self.inclusive), self.exclusive].into_iter().flatten();
        let limits = keywords.filter_map(|keyword| {
            let json = schema.get(keyword)?;
            // Only a number beyond any f64 fails here, and NaN neither implies nor is implied.
            let value = json.as_f64().unwrap_or(f64::NAN) * self.sign;
            Some((keyword, json, self.limit(value, keyword != self.inclusive)))
        });
        limits.collect()
    }

    /// Among integers, "above 0" and "at least 1" are the same limit.
    fn limit(&self, value: f64, is_exclusive: bool) -> Limit {
        if self.kind == Kind::Integer && value.abs() < FIRST_INEXACT {
            let value = if is_exclusive { value.floor() + 1.0 } else { value.ceil() };
            return Limit { value, is_exclusive: false };
        }
        Limit { value, is_exclusive }
    }
}
