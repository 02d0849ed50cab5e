//! Quantities as people read them.

use std::time::Duration;

/// Such as `1.5 GiB`.
pub fn format_bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}

/// In its two largest units, such as `3h 20m`.
pub fn format_seconds(seconds: f64) -> String {
    let text = humantime::format_duration(Duration::from_secs(seconds as u64)).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ")
}
