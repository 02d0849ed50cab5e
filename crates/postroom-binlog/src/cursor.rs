//! Reading the protocol's numbers and strings, with every length checked.

use crate::Malformed;

pub(crate) type Parsed<T> = Result<T, Malformed>;

const TOO_SHORT: Malformed = Malformed("a field runs past the end of its data");

#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a>(pub(crate) &'a [u8]);

impl<'a> Cursor<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn take(&mut self, count: usize) -> Parsed<&'a [u8]> {
        self.0.split_off(..count).ok_or(TOO_SHORT)
    }

    pub(crate) fn skip(&mut self, count: usize) -> Parsed<()> {
        self.take(count).map(drop)
    }

    pub(crate) fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or(TOO_SHORT)?;
        self.0 = rest;
        Ok(*array)
    }

    pub(crate) fn u8(&mut self) -> Parsed<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub(crate) fn u16(&mut self) -> Parsed<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Parsed<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Parsed<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A number of up to 8 bytes.
    pub(crate) fn little_endian(&mut self, bytes: usize) -> Parsed<u64> {
        Ok(self.take(bytes)?.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A number of up to 8 bytes.
    pub(crate) fn big_endian(&mut self, bytes: usize) -> Parsed<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
    }

    /// A length-encoded integer.
    pub(crate) fn packed(&mut self) -> Parsed<u64> {
        match self.u8()? {
            small @ ..=250 => Ok(small.into()),
            252 => self.little_endian(2),
            253 => self.little_endian(3),
            254 => self.u64(),
            _ => Err(Malformed("a length is not valid")),
        }
    }

    /// A length-encoded integer that counts things in memory.
    pub(crate) fn count(&mut self) -> Parsed<usize> {
        self.packed()?.try_into().map_err(|_| TOO_SHORT)
    }

    /// A length-encoded string.
    pub(crate) fn packed_bytes(&mut self) -> Parsed<&'a [u8]> {
        let length = self.count()?;
        self.take(length)
    }

    /// A string whose length comes first, in this many bytes.
    pub(crate) fn prefixed(&mut self, length_bytes: usize) -> Parsed<&'a [u8]> {
        let length = self.little_endian(length_bytes)?;
        self.take(length.try_into().map_err(|_| TOO_SHORT)?)
    }

    pub(crate) fn until_nul(&mut self) -> Parsed<&'a [u8]> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0).ok_or(TOO_SHORT)?)?;
        self.skip(1).map(|()| text)
    }

    /// A bitmap of `count` bits.
    pub(crate) fn bits(&mut self, count: usize) -> Parsed<Bits<'a>> {
        self.take(count.div_ceil(8)).map(Bits)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Bits<'a>(&'a [u8]);

impl Bits<'_> {
    /// Counts from each byte's lowest bit.
    pub(crate) fn has(self, index: usize) -> bool {
        self.0.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
    }

    /// Counts from each byte's highest bit, as a table map's optional metadata does.
    pub(crate) fn has_from_top(self, index: usize) -> bool {
        self.has(index ^ 7)
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Parsed<&str> {
    std::str::from_utf8(bytes).map_err(|_| Malformed("a name is not UTF-8"))
}

pub(crate) fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
