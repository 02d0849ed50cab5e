//! An event's bytes, in forms that every database can hold.

use bytes::Bytes;
use postroom_model::Value;

pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| !bytes.contains(&0))
}

/// Text if it can be.
pub(super) fn as_value(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes.map(Bytes::copy_from_slice) else { return Value::Null };
    if as_text(&bytes).is_some() { Value::Text(bytes) } else { Value::Binary(bytes) }
}

/// A key that isn't text is written in hexadecimal.
pub(super) fn key_text(key: &[u8]) -> String {
    as_text(key).map_or_else(|| format!("\\x{}", hex::encode(key)), str::to_owned)
}
