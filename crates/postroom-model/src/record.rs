//! The unit that a sink delivers.

use std::sync::Arc;

use bytes::Bytes;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Record {
    pub topic: Arc<str>,
    /// `None` leaves the choice to the sink.
    pub partition: Option<i32>,
    /// Records that share a topic and a key are kept in order.
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
    /// Milliseconds since the Unix epoch. `None` leaves the choice to the sink.
    pub timestamp_ms: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Header {
    pub name: std::borrow::Cow<'static, str>,
    pub value: Option<Bytes>,
}

impl Record {
    /// The value of the last header of this name.
    pub fn header(&self, name: &str) -> Option<&Bytes> {
        self.headers.iter().rfind(|header| header.name == name)?.value.as_ref()
    }

    /// The bytes of the key, the value and the headers, without any framing.
    pub fn size_bytes(&self) -> usize {
        let size = |bytes: &Option<Bytes>| bytes.as_ref().map_or(0, Bytes::len);
        let headers: usize = self.headers.iter().map(|h| h.name.len() + size(&h.value)).sum();
        size(&self.key) + size(&self.value) + headers
    }
}
