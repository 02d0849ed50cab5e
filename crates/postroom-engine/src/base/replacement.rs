//! U+FFFD, which stands in a record for each character that couldn't be read.

use postroom_model::Record;

const UTF8: &[u8] = "\u{fffd}".as_bytes();

pub(crate) fn is_in(record: &Record) -> bool {
    let headers = record.headers.iter().flat_map(|h| [Some(h.name.as_bytes()), h.value.as_deref()]);
    let parts = [Some(record.topic.as_bytes()), record.key.as_deref(), record.value.as_deref()];
    // The search for one byte is by far the quicker.
    let holds = |part: &[u8]| {
        part.contains(&UTF8[0]) && part.windows(UTF8.len()).any(|bytes| bytes == UTF8)
    };
    parts.into_iter().chain(headers).flatten().any(holds)
}
