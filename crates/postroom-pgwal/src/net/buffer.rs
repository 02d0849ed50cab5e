//! Received bytes, handed out as slices without copying.
//!
//! A slice keeps its whole allocation alive. So each allocation is filled nearly to its end,
//! however many reads that takes, before the next is made: the memory that a run of values holds
//! then stays close to their size. An allocation is zeroed once, when it is made.

use bytes::{Buf, Bytes, BytesMut};

pub(super) const CHUNK_BYTES: usize = 256 * 1024;

/// Every read has this much room, so one that gives less has emptied the socket.
pub(crate) const MIN_ROOM_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct ReadBuffer {
    /// The received bytes, followed by room for more.
    storage: BytesMut,
    received_bytes: usize,
}

impl ReadBuffer {
    pub(super) fn received(&self) -> &[u8] {
        &self.storage[..self.received_bytes]
    }

    /// Lets `total_bytes`, counting those already received, arrive in one piece.
    pub(super) fn reserve(&mut self, total_bytes: usize) {
        let needed_bytes = total_bytes.max(self.received_bytes + MIN_ROOM_BYTES);
        if self.storage.len() < needed_bytes {
            // The margin saves moving a large value again when only its end is missing.
            let size = (total_bytes + MIN_ROOM_BYTES).max(self.received_bytes + CHUNK_BYTES);
            let mut storage = BytesMut::zeroed(size);
            storage[..self.received_bytes].copy_from_slice(self.received());
            self.storage = storage;
        }
    }

    /// Offers room to `read`, which returns how much of it was filled.
    pub(super) fn fill<E>(
        &mut self,
        read: impl FnOnce(&mut [u8]) -> Result<usize, E>,
    ) -> Result<usize, E> {
        self.reserve(0);
        let count = read(&mut self.storage[self.received_bytes..])?;
        self.received_bytes += count;
        Ok(count)
    }

    pub(super) fn take(&mut self, count: usize) -> Bytes {
        self.received_bytes -= count;
        self.storage.split_to(count).freeze()
    }

    pub(super) fn discard(&mut self, count: usize) {
        self.received_bytes -= count;
        self.storage.advance(count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(buffer: &mut ReadBuffer, bytes: &[u8]) {
        let count = buffer.fill(|room| std::io::Write::write(&mut &mut *room, bytes)).unwrap();
        assert_eq!(count, bytes.len());
    }

    #[test]
    fn small_reads_share_an_allocation() {
        let mut buffer = ReadBuffer::default();
        let values: Vec<Bytes> = (0..1000)
            .map(|_| {
                receive(&mut buffer, &[7; 100]);
                buffer.take(100)
            })
            .collect();
        assert!(values.windows(2).all(|pair| pair[0].as_ptr_range().end == pair[1].as_ptr()));
    }

    #[test]
    fn a_reserved_value_is_moved_only_once() {
        let mut buffer = ReadBuffer::default();
        receive(&mut buffer, b"head");
        buffer.reserve(1_000_004);
        let start = buffer.received().as_ptr();
        for _ in 0..1000 {
            buffer.reserve(1_000_004);
            receive(&mut buffer, &[7; 1000]);
        }
        let value = buffer.take(1_000_004);
        assert_eq!((value.as_ptr(), &value[..5]), (start, &b"head\x07"[..]));
    }
}
