//! Reads DER, the encoding of certificates, without copying. `None` means malformed.

use jiff::civil::DateTime;

pub(crate) const BOOLEAN: u8 = 0x01;
pub(crate) const INTEGER: u8 = 0x02;
pub(crate) const BIT_STRING: u8 = 0x03;
pub(crate) const OCTET_STRING: u8 = 0x04;
pub(crate) const OID: u8 = 0x06;
const UTC_TIME: u8 = 0x17;
const GENERALIZED_TIME: u8 = 0x18;
pub(crate) const SEQUENCE: u8 = 0x30;

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    pub(crate) tag: u8,
    pub(crate) contents: &'a [u8],
    /// With its tag and length.
    pub(crate) whole: &'a [u8],
}

/// The elements that are yet to be read.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl<'a> Reader<'a> {
    pub(crate) fn any(&mut self) -> Option<Element<'a>> {
        let (&[tag, first], rest) = self.0.split_first_chunk()?;
        let (length, rest) = match first {
            0..=0x7f => (first.into(), rest),
            0x81..=0x84 => {
                let (digits, rest) = rest.split_at_checked((first - 0x80).into())?;
                (digits.iter().fold(0, |length, &digit| length << 8 | usize::from(digit)), rest)
            }
            _ => return None,
        };
        let (contents, rest) = rest.split_at_checked(length)?;
        let whole = &self.0[..self.0.len() - rest.len()];
        self.0 = rest;
        Some(Element { tag, contents, whole })
    }

    /// Reads nothing if the next element has another tag.
    pub(crate) fn element(&mut self, tag: u8) -> Option<Element<'a>> {
        self.0.first().filter(|next| **next == tag).and_then(|_| self.any())
    }

    pub(crate) fn contents(&mut self, tag: u8) -> Option<&'a [u8]> {
        self.element(tag).map(|element| element.contents)
    }

    pub(crate) fn sequence(&mut self) -> Option<Self> {
        self.contents(SEQUENCE).map(Self)
    }

    /// All that is left, or `None` if any of it is malformed.
    pub(crate) fn all(mut self) -> Option<Vec<Element<'a>>> {
        let elements = std::iter::from_fn(|| self.any()).collect();
        self.0.is_empty().then_some(elements)
    }

    /// In UTC.
    pub(crate) fn time(&mut self) -> Option<DateTime> {
        let (century, digits) = match self.contents(UTC_TIME) {
            Some(digits) => (if *digits.first()? < b'5' { "20" } else { "19" }, digits),
            None => ("", self.contents(GENERALIZED_TIME)?),
        };
        let text = format!("{century}{}", str::from_utf8(digits).ok()?);
        DateTime::strptime("%Y%m%d%H%M%SZ", text).ok()
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    #[test]
    fn both_forms_of_time_are_read() {
        let mut times =
            Reader(b"\x17\x0d491231235959Z\x17\x0d500101000000Z\x18\x0f99991231235959Z");
        assert_eq!(times.time(), Some(date(2049, 12, 31).at(23, 59, 59, 0)));
        assert_eq!(times.time(), Some(date(1950, 1, 1).at(0, 0, 0, 0)));
        assert_eq!(times.time(), Some(date(9999, 12, 31).at(23, 59, 59, 0)));
        assert_eq!(times.time(), None);
    }

    #[test]
    fn a_length_beyond_the_input_is_malformed() {
        for bytes in [&b"\x30"[..], b"\x30\x02a", b"\x30\x80", b"\x30\x84\xff\xff\xff\xffa"] {
            assert!(Reader(bytes).all().is_none());
        }
    }
}
