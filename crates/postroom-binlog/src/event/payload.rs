//! MySQL's compressed transactions, inflated as they arrive: neither form is ever held whole.

use zstd_safe::{DCtx, InBuffer, OutBuffer, ResetDirective};

use super::{EventReader, HEADER_BYTES, Header};
use crate::cursor::Cursor;
use crate::error::Fault;
use crate::{Error, Malformed};

const INVALID: Malformed = Malformed("a compressed transaction can't be inflated");
const END_OF_FIELDS: u64 = 0;
const COMPRESSION_FIELD: u64 = 2;
const ZSTD: u64 = 0;
const UNCOMPRESSED: u64 = 255;
/// Far more than the fields before the data take.
const FIELDS_BYTES: usize = 1024;
const STEP_BYTES: usize = 64 << 10;

/// Kept from one transaction to the next, since zstd's tables are dear to set up.
#[derive(Default)]
pub(crate) struct Payload {
    zstd: Option<DCtx<'static>>,
    is_compressed: bool,
    is_within_frame: bool,
    input: Vec<u8>,
    used_bytes: usize,
}

impl Payload {
    /// Starts on the event whose header `reader` has just read.
    pub(crate) fn begin(&mut self, reader: &mut EventReader) -> Result<(), Fault> {
        self.input.clear();
        while self.input.len() < FIELDS_BYTES && reader.append_piece(&mut self.input)? {}
        let (mut fields, mut compression) = (Cursor(&self.input), UNCOMPRESSED);
        loop {
            match fields.packed()? {
                END_OF_FIELDS => break,
                COMPRESSION_FIELD => compression = Cursor(fields.packed_bytes()?).packed()?,
                _ => drop(fields.packed_bytes()?),
            }
        }
        if ![ZSTD, UNCOMPRESSED].contains(&compression) {
            let problem = format!("a transaction has the unknown compression {compression}");
            return Err(Error::Unsupported(problem).into());
        }
        self.used_bytes = self.input.len() - fields.0.len();
        (self.is_compressed, self.is_within_frame) = (compression == ZSTD, false);
        let zstd = self.zstd.get_or_insert_with(DCtx::create);
        zstd.reset(ResetDirective::SessionOnly).map_err(|_| INVALID)?;
        Ok(())
    }

    /// The next event inside. `None` says that the payload has ended, and that its checksum is right.
    pub(crate) fn next(
        &mut self,
        reader: &mut EventReader,
        body: &mut Vec<u8>,
    ) -> Result<Option<Header>, Fault> {
        self.read(reader, HEADER_BYTES, body)?;
        if body.is_empty() && !self.is_within_frame {
            return reader.verify().map(|()| None);
        }
        let header = Header::parse(body)?;
        let body_bytes = header.body_bytes(0)?;
        self.read(reader, body_bytes, body)?;
        if body.len() == body_bytes { Ok(Some(header)) } else { Err(INVALID.into()) }
    }

    /// Gives fewer than `count` bytes only at the payload's end.
    fn read(
        &mut self,
        reader: &mut EventReader,
        count: usize,
        into: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        into.clear();
        while into.len() < count {
            if self.used_bytes == self.input.len() {
                self.input.clear();
                self.used_bytes = 0;
                reader.append_piece(&mut self.input)?;
            }
            let (input, filled) = (&self.input[self.used_bytes..], into.len());
            let room = (count - filled).min(STEP_BYTES);
            let used = match &mut self.zstd {
                Some(zstd) if self.is_compressed => {
                    into.resize(filled + room, 0);
                    let (mut from, mut to) =
                        (InBuffer::around(input), OutBuffer::around(&mut into[filled..]));
                    let hint = zstd.decompress_stream(&mut to, &mut from).map_err(|_| INVALID)?;
                    let (used, made) = (from.pos(), to.pos());
                    into.truncate(filled + made);
                    if used + made > 0 {
                        self.is_within_frame = hint != 0;
                    }
                    used
                }
                _ => {
                    into.extend_from_slice(&input[..room.min(input.len())]);
                    into.len() - filled
                }
            };
            self.used_bytes += used;
            if used == 0 && into.len() == filled {
                return if input.is_empty() { Ok(()) } else { Err(INVALID.into()) };
            }
        }
        Ok(())
    }
}
