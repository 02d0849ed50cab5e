//! The W3C trace context, which joins a consumer's span to the writer's.

use crate::Error;

/// A [W3C trace context](https://www.w3.org/TR/trace-context/). It travels in the headers
/// `traceparent` and `tracestate`, where OpenTelemetry's propagators look for it.
///
/// ```
/// let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
/// let trace = postroom::TraceContext::new(parent)?.with_state("shop=eu");
/// assert_eq!((trace.parent(), trace.state()), (parent, Some("shop=eu")));
/// # Ok::<(), postroom::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TraceContext {
    parent: String,
    state: Option<String>,
}

impl TraceContext {
    /// A context from a `traceparent` value, which must be well formed.
    pub fn new(traceparent: impl Into<String>) -> Result<Self, Error> {
        let parent = traceparent.into();
        if !is_traceparent(&parent) {
            return Err(Error::Invalid(format!(
                "{parent:?} is not a traceparent, which reads 00-TRACE-SPAN-FLAGS in lower-case hex"
            )));
        }
        Ok(Self { parent, state: None })
    }

    /// Adds a `tracestate` value. An empty one counts as none.
    #[must_use]
    pub fn with_state(self, tracestate: impl Into<String>) -> Self {
        Self { state: Some(tracestate.into()).filter(|state| !state.is_empty()), ..self }
    }

    /// The `traceparent` value.
    pub fn parent(&self) -> &str {
        &self.parent
    }

    /// The `tracestate` value.
    pub fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }
}

fn is_traceparent(text: &str) -> bool {
    let fields: Vec<_> = text.split('-').collect();
    let [version, trace, span, flags, later @ ..] = fields.as_slice() else { return false };
    let is_hex = |field: &str, digits| {
        field.len() == digits && field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |field: &str, digits| is_hex(field, digits) && field.bytes().any(|b| b != b'0');
    // Later versions may add fields.
    let fits_version = *version != "ff" && (*version != "00" || later.is_empty());
    is_hex(version, 2) && fits_version && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_parents_are_taken() {
        let (trace, span) = ("a".repeat(32), "b".repeat(16));
        assert!(is_traceparent(&format!("00-{trace}-{span}-01")));
        assert!(is_traceparent(&format!("01-{trace}-{span}-01-more")));
        for text in [
            String::new(),
            format!("00-{trace}-{span}-01-more"),
            format!("ff-{trace}-{span}-01"),
            format!("00-{}-{span}-01", "0".repeat(32)),
            format!("00-{}-{span}-01", trace.to_uppercase()),
        ] {
            assert!(!is_traceparent(&text), "{text}");
        }
    }
}
