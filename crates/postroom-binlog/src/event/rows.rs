//! Events that hold rows.

use std::sync::Arc;

use bytes::Bytes;

use super::code;
use crate::cursor::{Cursor, Parsed};
use crate::inflate::inflate;
use crate::{FilePosition, Malformed, TableMap};

const ENDS_STATEMENT: u16 = 0x01;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RowsKind {
    Insert,
    Update,
    Delete,
}

/// One event's rows, which a [`RowDecoder`](crate::RowDecoder) reads.
#[derive(Debug, Clone)]
pub struct Rows {
    /// Mostly the same `Arc` until the table is altered, so that a decoder can be kept beside it.
    pub table: Arc<TableMap>,
    pub kind: RowsKind,
    /// Where the event starts, or the compressed payload around it.
    pub at: FilePosition,
    /// When the statement started.
    pub time_seconds: u32,
    /// The statement, in its session's character set, if that was asked for and the server logs it.
    pub query: Option<Bytes>,
    pub(crate) has_all_columns: bool,
    pub(crate) may_hold_json_diffs: bool,
    pub(crate) images: Bytes,
}

pub(crate) struct RowsHeader {
    pub(crate) table_id: u64,
    pub(crate) ends_statement: bool,
}

impl RowsHeader {
    pub(crate) fn parse(body: &[u8]) -> Parsed<Self> {
        let mut body = Cursor(body);
        Ok(Self {
            table_id: body.little_endian(6)?,
            ends_statement: body.u16()? & ENDS_STATEMENT != 0,
        })
    }
}

impl RowsKind {
    pub(crate) fn of(code: u8) -> Option<Self> {
        use code::*;
        match code {
            WRITE_ROWS | WRITE_ROWS_V1 | COMPRESSED_WRITE_ROWS | COMPRESSED_WRITE_ROWS_V1 => {
                Some(Self::Insert)
            }
            UPDATE_ROWS
            | UPDATE_ROWS_V1
            | COMPRESSED_UPDATE_ROWS
            | COMPRESSED_UPDATE_ROWS_V1
            | PARTIAL_UPDATE_ROWS => Some(Self::Update),
            DELETE_ROWS | DELETE_ROWS_V1 | COMPRESSED_DELETE_ROWS | COMPRESSED_DELETE_ROWS_V1 => {
                Some(Self::Delete)
            }
            _ => None,
        }
    }
}

impl Rows {
    pub(crate) fn parse(
        code: u8,
        body: &Bytes,
        table: Arc<TableMap>,
        at: FilePosition,
        time_seconds: u32,
    ) -> Parsed<Self> {
        use code::*;
        let kind = RowsKind::of(code).ok_or(Malformed("an event holds no rows"))?;
        let mut rest = Cursor(body);
        rest.skip(8)?;
        if !matches!(code, WRITE_ROWS_V1..=DELETE_ROWS_V1 | COMPRESSED_WRITE_ROWS_V1..=COMPRESSED_DELETE_ROWS_V1)
        {
            // The partition's number and the like. The length counts itself.
            let extra_bytes = rest.u16()?.saturating_sub(2);
            rest.skip(extra_bytes.into())?;
        }
        let count = table.columns.len();
        if rest.count()? != count {
            return Err(Malformed("rows have other columns than their table map"));
        }
        let mut has_all_columns = true;
        for _ in 0..if kind == RowsKind::Update { 2 } else { 1 } {
            let present = rest.bits(count)?;
            has_all_columns &= (0..count).all(|index| present.has(index));
        }
        let images = match code >= COMPRESSED_WRITE_ROWS_V1 {
            true => inflate(rest.0)?.into(),
            false => body.slice_ref(rest.0),
        };
        let may_hold_json_diffs = code == PARTIAL_UPDATE_ROWS;
        Ok(Self {
            table,
            kind,
            at,
            time_seconds,
            query: None,
            has_all_columns,
            may_hold_json_diffs,
            images,
        })
    }

    /// The size of the rows as they were logged, but inflated.
    pub fn size_bytes(&self) -> usize {
        self.images.len()
    }
}
