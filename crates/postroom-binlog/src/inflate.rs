//! MariaDB's compressed events and columns: a header, the inflated length, and zlib's data.

use miniz_oxide::inflate::{decompress_to_vec_with_limit, decompress_to_vec_zlib_with_limit};

use crate::Malformed;
use crate::cursor::{Cursor, Parsed};

const ZLIB: u8 = 0x80;
/// Only columns use it.
const WITHOUT_WRAPPER: u8 = 0x08;
const LENGTH_BYTES: u8 = 0x07;
/// The most that `max_allowed_packet` can be.
const MAX_BYTES: u64 = 1 << 30;

pub(crate) fn inflate(data: &[u8]) -> Parsed<Vec<u8>> {
    const INVALID: Malformed = Malformed("compressed data can't be inflated");
    let mut data = Cursor(data);
    let header = data.u8()?;
    let length = data.big_endian((header & LENGTH_BYTES).into())?;
    if header & 0xf0 != ZLIB || length > MAX_BYTES {
        return Err(INVALID);
    }
    let inflated = match header & WITHOUT_WRAPPER {
        0 => decompress_to_vec_zlib_with_limit(data.0, length as usize),
        _ => decompress_to_vec_with_limit(data.0, length as usize),
    };
    inflated.ok().filter(|inflated| inflated.len() as u64 == length).ok_or(INVALID)
}
