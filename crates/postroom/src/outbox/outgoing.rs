//! An event on its way into the outbox.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Serialize;
use uuid::Uuid;

use crate::{Error, TraceContext, header};

/// The start of the year 9999. Past its end, MySQL and SQLite would store NULL, which means now.
const LATEST_TIME: Duration = Duration::from_secs(253_370_764_800);

/// A type whose values are events. Its JSON form is the payload.
///
/// ```
/// #[derive(serde::Serialize)]
/// struct OrderPaid {
///     order: u64,
///     total: u32,
/// }
///
/// impl postroom::Event for OrderPaid {
///     fn aggregate_type(&self) -> &str { "order" }
///     fn key(&self) -> String { self.order.to_string() }
///     fn event_type(&self) -> &str { "order.paid" }
/// }
/// ```
pub trait Event: Serialize {
    /// The kind of thing that changed, such as `order`. It picks the topic.
    fn aggregate_type(&self) -> &str;

    /// The id of the thing that changed. Events with one key keep their order.
    fn key(&self) -> String;

    /// What happened, such as `order.paid`.
    fn event_type(&self) -> &str;

    /// The version of the payload's schema, which travels as the header `schema-version`.
    fn schema_version(&self) -> Option<u32> {
        None
    }
}

/// What an [`Outbox`](crate::Outbox) takes: an [`Outgoing`], or a reference to an [`Event`].
pub trait IntoOutgoing {
    /// Gives an [`Event`] its id and its JSON, after which headers can be added.
    fn into_outgoing(self) -> Result<Outgoing, Error>;
}

impl<E: Event> IntoOutgoing for &E {
    fn into_outgoing(self) -> Result<Outgoing, Error> {
        let event = Outgoing::new(self.aggregate_type(), self.key(), self.event_type());
        Outgoing { schema_version: self.schema_version(), ..event }.with_json(self)
    }
}

impl IntoOutgoing for Outgoing {
    fn into_outgoing(self) -> Result<Outgoing, Error> {
        Ok(self)
    }
}

impl IntoOutgoing for &Outgoing {
    fn into_outgoing(self) -> Result<Outgoing, Error> {
        Ok(self.clone())
    }
}

/// One row of the outbox.
///
/// ```
/// use postroom::Outgoing;
///
/// let paid = Outgoing::new("order", "8812", "order.paid")
///     .with_json(&serde_json::json!({"total": 240}))?
///     .with_schema_version(2)
///     .with_header("tenant", "eu");
/// let scanned = Outgoing::new("receipt", "8812", "receipt.scanned").with_bytes(b"\x89PNG");
/// # Ok::<(), postroom::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outgoing {
    pub(crate) id: Uuid,
    pub(crate) aggregate_type: String,
    pub(crate) key: String,
    pub(crate) event_type: String,
    pub(crate) payload: Option<Payload>,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) schema_version: Option<u32>,
    pub(crate) not_before: Option<SystemTime>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Payload {
    Json(String),
    Bytes(Vec<u8>),
}

impl Outgoing {
    /// An event with a new UUIDv7 for its id, and no payload yet. [`Event`] explains the arguments.
    pub fn new(
        aggregate_type: impl Into<String>,
        key: impl Into<String>,
        event_type: impl Into<String>,
    ) -> Self {
        Self {
            id: Uuid::now_v7(),
            aggregate_type: aggregate_type.into(),
            key: key.into(),
            event_type: event_type.into(),
            payload: None,
            headers: BTreeMap::new(),
            schema_version: None,
            not_before: None,
        }
    }

    /// Sets the payload to a value's JSON. A `jsonb` column respells it, but keeps its meaning.
    pub fn with_json(self, payload: &(impl Serialize + ?Sized)) -> Result<Self, Error> {
        let json = serde_json::to_string(payload).map_err(Error::Serialize)?;
        Ok(Self { payload: Some(Payload::Json(json)), ..self })
    }

    /// Sets the payload to bytes, which reach the consumer untouched.
    #[must_use]
    pub fn with_bytes(self, payload: impl Into<Vec<u8>>) -> Self {
        Self { payload: Some(Payload::Bytes(payload.into())), ..self }
    }

    /// Replaces the id.
    #[must_use]
    pub fn with_id(self, id: Uuid) -> Self {
        Self { id, ..self }
    }

    /// Sets the version of the payload's schema.
    #[must_use]
    pub fn with_schema_version(self, version: u32) -> Self {
        Self { schema_version: Some(version), ..self }
    }

    /// Delays the event until this time, by the database's clock. Deleting its row before then
    /// cancels it.
    #[must_use]
    pub fn with_not_before(self, time: SystemTime) -> Self {
        Self { not_before: Some(time), ..self }
    }

    /// Sets a header. Enqueueing refuses the names that the relay sets: `id`, `type`, `source` and
    /// `schema-version`, in any letter case.
    #[must_use]
    pub fn with_header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets the headers `traceparent` and `tracestate`.
    #[must_use]
    pub fn with_trace_context(mut self, trace: &TraceContext) -> Self {
        self.headers.remove(header::TRACESTATE);
        self.headers.extend(trace.state().map(|state| (header::TRACESTATE.into(), state.into())));
        self.with_header(header::TRACEPARENT, trace.parent())
    }

    /// The id, by which consumers tell a repeat.
    pub fn id(&self) -> Uuid {
        self.id
    }

    /// The kind of thing that changed.
    pub fn aggregate_type(&self) -> &str {
        &self.aggregate_type
    }

    /// The id of the thing that changed.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// What happened.
    pub fn event_type(&self) -> &str {
        &self.event_type
    }

    /// The payload's bytes.
    pub fn payload(&self) -> Option<&[u8]> {
        self.payload.as_ref().map(|payload| match payload {
            Payload::Json(json) => json.as_bytes(),
            Payload::Bytes(bytes) => bytes,
        })
    }

    /// The version of the payload's schema.
    pub fn schema_version(&self) -> Option<u32> {
        self.schema_version
    }

    /// The time until which it is delayed.
    pub fn not_before(&self) -> Option<SystemTime> {
        self.not_before
    }

    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// Every text of the event but its payload.
    pub(super) fn texts(&self) -> impl Iterator<Item = &String> {
        let headers = self.headers.iter().flat_map(|(name, value)| [name, value]);
        [&self.aggregate_type, &self.key, &self.event_type].into_iter().chain(headers)
    }

    /// Refuses on every database what any of them, or the relay, would.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let is_reserved =
            |name: &&String| header::RESERVED.iter().any(|own| own.eq_ignore_ascii_case(name));
        let problem = if let Some(name) = self.headers.keys().find(is_reserved) {
            format!("the relay sets the header {name:?}, so give yours another name")
        } else if self.aggregate_type.is_empty() || self.event_type.is_empty() {
            "its aggregate type or its event type is empty".to_owned()
        } else if self.texts().any(|text| text.contains('\0')) {
            "its types, key or headers hold a NUL".to_owned()
        } else if self.schema_version.is_some_and(|version| i32::try_from(version).is_err()) {
            format!("its schema version is above {}", i32::MAX)
        } else if self.not_before > Some(UNIX_EPOCH + LATEST_TIME) {
            "it is delayed past the year 9998".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(format!("can't enqueue the event {:?}: {problem}", self.event_type)))
    }
}
