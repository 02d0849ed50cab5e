//! MariaDB's `uuid`, `inet4` and `inet6`, as it prints them.

use super::number::write_whole;

const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

pub(super) fn write_uuid(bytes: [u8; 16], out: &mut Vec<u8>) {
    for (index, byte) in bytes.into_iter().enumerate() {
        out.extend(matches!(index, 4 | 6 | 8 | 10).then_some(b'-'));
        out.extend([byte >> 4, byte & 15].map(|digit| HEX_DIGITS[usize::from(digit)]));
    }
}

pub(super) fn write_inet4(bytes: [u8; 4], out: &mut Vec<u8>) {
    for (index, byte) in bytes.into_iter().enumerate() {
        out.extend((index > 0).then_some(b'.'));
        write_whole(byte, out);
    }
}

/// Unlike RFC 5952, it shortens even a single zero, and keeps the old form `::1.2.3.4`.
pub(super) fn write_inet6(bytes: [u8; 16], out: &mut Vec<u8>) {
    let words: [u16; 8] =
        std::array::from_fn(|index| u16::from_be_bytes([bytes[2 * index], bytes[2 * index + 1]]));
    let zeros_at = |start: usize| words[start..].iter().take_while(|word| **word == 0).count();
    // The first of the longest runs.
    let start = (0..words.len()).rev().max_by_key(|start| zeros_at(*start)).unwrap_or(0);
    let [.., a, b, c, d] = bytes;
    match (start, zeros_at(start), words[5]) {
        (_, 0, _) => write_words(&words, out),
        (0, 6, _) | (0, 5, 0xffff) => {
            out.extend_from_slice(if words[5] == 0 { b"::" } else { b"::ffff:" });
            write_inet4([a, b, c, d], out);
        }
        (_, zeros, _) => {
            write_words(&words[..start], out);
            out.extend_from_slice(b"::");
            write_words(&words[start + zeros..], out);
        }
    }
}

fn write_words(words: &[u16], out: &mut Vec<u8>) {
    for (index, word) in words.iter().enumerate() {
        out.extend((index > 0).then_some(b':'));
        let shifts = [12, 8, 4, 0].into_iter().filter(|shift| *shift == 0 || word >> shift != 0);
        out.extend(shifts.map(|shift| HEX_DIGITS[usize::from(word >> shift & 15)]));
    }
}
