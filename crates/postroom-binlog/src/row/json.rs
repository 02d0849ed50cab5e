//! MySQL's binary JSON, as the server prints it, but for [`JSON_TYPE_MARK`]s.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use postroom_model::JSON_TYPE_MARK;

use super::number::{write_decimal, write_double, write_integer};
use super::temporal::{write_packed_date, write_packed_datetime, write_packed_time};
use crate::Malformed;
use crate::cursor::{Cursor, Parsed};

pub(super) const INVALID: Malformed = Malformed("a JSON document is not valid");
/// The server allows 100.
pub(super) const MAX_DEPTH: usize = 150;
/// The server breaks base64 into lines of 76 characters.
const BASE64_LINE_BYTES: usize = 57;

/// The kinds of values. A large object or array has offsets of four bytes instead of two.
const SMALL_OBJECT: u8 = 0;
const LARGE_OBJECT: u8 = 1;
const LARGE_ARRAY: u8 = 3;
const LITERAL: u8 = 4;
const INT16: u8 = 5;
const UINT16: u8 = 6;
const INT32: u8 = 7;
const UINT32: u8 = 8;
const INT64: u8 = 9;
const UINT64: u8 = 10;
const DOUBLE: u8 = 11;
const STRING: u8 = 12;
/// A value of an SQL type.
const OPAQUE: u8 = 15;

/// A value within a document. Its data may run on past its end.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    kind: u8,
    data: &'a [u8],
}

/// An object or an array: a count, a size, entries for the keys and for the values, and their data.
pub(super) struct Container<'a> {
    pub(super) is_object: bool,
    pub(super) count: usize,
    data: &'a [u8],
    offset_bytes: usize,
}

/// Offsets could make a damaged document use its bytes over and over, and so grow without bound.
/// No valid one has more values, or more bytes of strings, than it has bytes.
pub(super) struct Budget(pub(super) usize);

pub(super) fn write(document: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    Stored::document(document).write(0, &mut Budget(document.len() + 1), out)
}

impl Budget {
    pub(super) fn spend(&mut self, bytes: usize) -> Parsed<()> {
        self.0 = self.0.checked_sub(bytes).ok_or(INVALID)?;
        Ok(())
    }
}

impl<'a> Stored<'a> {
    pub(super) fn document(bytes: &'a [u8]) -> Self {
        match bytes.split_first() {
            Some((kind, data)) => Self { kind: *kind, data },
            // What a NOT NULL column gets when it has no value, which the server reads as null.
            None => Self { kind: LITERAL, data: &[0] },
        }
    }

    pub(super) fn container(self) -> Parsed<Option<Container<'a>>> {
        if self.kind > LARGE_ARRAY {
            return Ok(None);
        }
        let offset_bytes = if matches!(self.kind, LARGE_OBJECT | LARGE_ARRAY) { 4 } else { 2 };
        let mut header = Cursor(self.data);
        let (count, size) = (
            header.little_endian(offset_bytes)? as usize,
            header.little_endian(offset_bytes)? as usize,
        );
        let data = self.data.get(..size).filter(|_| count <= size / 3).ok_or(INVALID)?;
        Ok(Some(Container {
            is_object: matches!(self.kind, SMALL_OBJECT | LARGE_OBJECT),
            count,
            data,
            offset_bytes,
        }))
    }

    pub(super) fn write(self, depth: usize, budget: &mut Budget, out: &mut Vec<u8>) -> Parsed<()> {
        budget.spend(1)?;
        if let Some(container) = self.container()? {
            return container.write(depth, budget, out);
        }
        let mut data = Cursor(self.data);
        match self.kind {
            LITERAL => {
                let word = ["null", "true", "false"].get(usize::from(data.u8()?)).ok_or(INVALID)?;
                out.extend_from_slice(word.as_bytes());
            }
            INT16 | UINT16 => write_integer(data.take(2)?, self.kind == UINT16, out)?,
            INT32 | UINT32 => write_integer(data.take(4)?, self.kind == UINT32, out)?,
            INT64 | UINT64 => write_integer(data.take(8)?, self.kind == UINT64, out)?,
            DOUBLE => {
                out.push(JSON_TYPE_MARK);
                let start = out.len();
                write_double(f64::from_le_bytes(data.array()?), None, out)?;
                if !out[start..].iter().any(|byte| matches!(byte, b'.' | b'e')) {
                    out.extend_from_slice(b".0");
                }
            }
            STRING => write_string(sized(data, budget)?, out),
            OPAQUE => write_opaque(data.u8()?, sized(data, budget)?, out)?,
            _ => return Err(INVALID),
        }
        Ok(())
    }
}

impl<'a> Container<'a> {
    pub(super) fn key(&self, index: usize, budget: &mut Budget) -> Parsed<&'a [u8]> {
        let mut entry = self.at(2 * self.offset_bytes + index * (self.offset_bytes + 2))?;
        let (offset, length) =
            (entry.little_endian(self.offset_bytes)? as usize, entry.u16()?.into());
        budget.spend(length)?;
        self.at(offset)?.take(length)
    }

    pub(super) fn value(&self, index: usize) -> Parsed<Stored<'a>> {
        let keys_bytes = if self.is_object { self.count * (self.offset_bytes + 2) } else { 0 };
        let mut entry =
            self.at(2 * self.offset_bytes + keys_bytes + index * (1 + self.offset_bytes))?;
        let kind = entry.u8()?;
        // A value that fits stands in place of its offset.
        let data = match (kind, self.offset_bytes) {
            (LITERAL | INT16 | UINT16, _) | (INT32 | UINT32, 4) => entry.0,
            _ => self.at(entry.little_endian(self.offset_bytes)? as usize)?.0,
        };
        Ok(Stored { kind, data })
    }

    fn at(&self, offset: usize) -> Parsed<Cursor<'a>> {
        self.data.get(offset..).map(Cursor).ok_or(INVALID)
    }

    fn write(&self, depth: usize, budget: &mut Budget, out: &mut Vec<u8>) -> Parsed<()> {
        if depth > MAX_DEPTH {
            return Err(INVALID);
        }
        out.push(if self.is_object { b'{' } else { b'[' });
        for index in 0..self.count {
            begin_member(index, self.is_object.then(|| self.key(index, budget)).transpose()?, out);
            self.value(index)?.write(depth + 1, budget, out)?;
        }
        out.push(if self.is_object { b'}' } else { b']' });
        Ok(())
    }
}

pub(super) fn begin_member(index: usize, key: Option<&[u8]>, out: &mut Vec<u8>) {
    if index > 0 {
        out.extend_from_slice(b", ");
    }
    if let Some(key) = key {
        write_string(key, out);
        out.extend_from_slice(b": ");
    }
}

/// Bytes after their length, which has seven bits in each byte, the lowest first.
fn sized<'a>(mut data: Cursor<'a>, budget: &mut Budget) -> Parsed<&'a [u8]> {
    let mut length = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = data.u8()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return budget.spend(length).and_then(|()| data.take(length));
        }
    }
    Err(INVALID)
}

fn write_string(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    while let Some(at) = text.iter().position(|byte| matches!(byte, ..0x20 | b'"' | b'\\')) {
        out.extend_from_slice(&text[..at]);
        out.push(b'\\');
        match text[at] {
            0x08 => out.push(b'b'),
            0x0c => out.push(b'f'),
            b'\n' => out.push(b'n'),
            b'\r' => out.push(b'r'),
            b'\t' => out.push(b't'),
            control @ ..0x20 => out.extend_from_slice(format!("u{control:04x}").as_bytes()),
            quoted => out.push(quoted),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'"');
}

fn write_opaque(sql_type: u8, bytes: &[u8], out: &mut Vec<u8>) -> Parsed<()> {
    const TIMESTAMP: u8 = 7;
    const DATE: u8 = 10;
    const TIME: u8 = 11;
    const DATETIME: u8 = 12;
    const DECIMAL: u8 = 246;
    const VAR_STRING: u8 = 253;
    let mut data = Cursor(bytes);
    match sql_type {
        DECIMAL => {
            let (precision, scale) = (data.u8()?, data.u8()?);
            write_decimal(data.0, precision, scale, out)?;
        }
        DATE | TIME | DATETIME | TIMESTAMP => {
            let packed = data.u64()?.cast_signed();
            out.extend([JSON_TYPE_MARK, b'"']);
            match sql_type {
                DATE => write_packed_date(packed, out),
                TIME => write_packed_time(packed, out)?,
                _ => write_packed_datetime(packed, out)?,
            }
            out.push(b'"');
        }
        VAR_STRING => write_string(bytes, out),
        _ => {
            let lines: Vec<_> =
                bytes.chunks(BASE64_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line)).collect();
            out.push(JSON_TYPE_MARK);
            write_string(format!("base64:type{sql_type}:{}", lines.join("\n")).as_bytes(), out);
        }
    }
    Ok(())
}
