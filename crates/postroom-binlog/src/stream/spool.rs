//! Bytes that are appended and later read back: in memory while they are few, then in a file.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use bytes::Bytes;

const MEMORY_BYTES: usize = 2 << 20;
/// Values keep the piece that they came from alive, so pieces are small.
const PIECE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Spool {
    /// It has no name, so it is gone however the process ends.
    file: Option<File>,
    file_bytes: u64,
    /// What follows the file's contents.
    tail: Vec<u8>,
}

/// Reads a finished spool from its start.
#[derive(Default)]
pub(super) struct SpoolReader {
    file: Option<File>,
    /// What follows `offset`, as far as it has been read.
    piece: Bytes,
    offset: u64,
    size_bytes: u64,
}

impl Spool {
    pub(super) fn size_bytes(&self) -> u64 {
        self.file_bytes + self.tail.len() as u64
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.tail.capacity()
    }

    /// The two go to the same place, so that neither is ever split between file and memory.
    pub(super) fn append(&mut self, head: &[u8], body: &[u8]) -> io::Result<()> {
        let size = head.len() + body.len();
        if self.tail.len() + size > MEMORY_BYTES {
            self.flush()?;
        }
        if size > MEMORY_BYTES {
            return self.write(head).and_then(|()| self.write(body));
        }
        let needed = self.tail.len() + size;
        if needed > self.tail.capacity() {
            self.tail
                .reserve_exact(needed.max(self.tail.len() * 2).min(MEMORY_BYTES) - self.tail.len());
        }
        self.tail.extend_from_slice(head);
        self.tail.extend_from_slice(body);
        Ok(())
    }

    /// Moves everything to the file.
    pub(super) fn free_memory(&mut self) -> io::Result<()> {
        self.flush()?;
        self.tail = Vec::new();
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut tail = std::mem::take(&mut self.tail);
        if !tail.is_empty() {
            self.write(&tail)?;
        }
        tail.clear();
        self.tail = tail;
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.write_all_at(bytes, self.file_bytes)?;
        self.file_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Reads from within what one call appended.
    pub(super) fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match (&self.file, offset.checked_sub(self.file_bytes)) {
            (Some(file), None) => file.read_exact_at(into, offset),
            (_, start) => {
                let mut tail = self.tail.get(start.unwrap_or(0) as usize..).unwrap_or_default();
                io::Read::read_exact(&mut tail, into)
            }
        }
    }

    pub(super) fn into_reader(mut self) -> io::Result<SpoolReader> {
        if self.file.is_some() {
            self.free_memory()?;
        }
        let size_bytes = self.size_bytes();
        Ok(SpoolReader { file: self.file, piece: self.tail.into(), offset: 0, size_bytes })
    }
}

impl SpoolReader {
    pub(super) fn offset(&self) -> u64 {
        self.offset
    }

    pub(super) fn left_bytes(&self) -> u64 {
        self.size_bytes - self.offset
    }

    pub(super) fn take(&mut self, count: usize) -> io::Result<Bytes> {
        if count > self.piece.len() {
            let has_enough = count as u64 <= self.left_bytes();
            let file =
                self.file.as_ref().filter(|_| has_enough).ok_or(io::ErrorKind::UnexpectedEof)?;
            let mut piece = vec![0; self.left_bytes().min(count.max(PIECE_BYTES) as u64) as usize];
            file.read_exact_at(&mut piece, self.offset)?;
            self.piece = piece.into();
        }
        self.offset += count as u64;
        Ok(self.piece.split_to(count))
    }
}
