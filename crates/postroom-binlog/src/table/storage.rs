//! How a column's values are laid out in a row.

use crate::Malformed;
use crate::cursor::{Cursor, Parsed};

/// `length_bytes` is the size of the length before each value. `digits` are those of a second's fraction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Integer {
        bytes: u8,
    },
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Bit {
        bits: u32,
    },
    Year,
    Date,
    Time {
        digits: u8,
    },
    DateTime {
        digits: u8,
    },
    Timestamp {
        digits: u8,
    },
    /// The three forms from before MySQL 5.6 and MariaDB 10.1.
    OldTime,
    OldDateTime,
    OldTimestamp,
    /// `char` and `binary`, and MariaDB's `uuid`, `inet4` and `inet6`.
    Char {
        max_bytes: u32,
    },
    /// `varchar` and `varbinary`, and MariaDB's `vector`.
    VarChar {
        max_bytes: u32,
        is_compressed: bool,
    },
    /// Every `blob` and `text`, and so MariaDB's `json`.
    Blob {
        length_bytes: u8,
        is_compressed: bool,
    },
    Enum {
        bytes: u8,
    },
    Set {
        bytes: u8,
    },
    Json {
        length_bytes: u8,
    },
    Geometry {
        length_bytes: u8,
    },
    Vector {
        length_bytes: u8,
    },
}

const ENUM: u8 = 247;
const SET: u8 = 248;
const STRING: u8 = 254;

impl Storage {
    /// From a type's code and its share of the map's `details`. `None` for an unknown type.
    pub(super) fn parse(code: u8, details: &mut Cursor<'_>) -> Parsed<Option<Self>> {
        let storage = match code {
            1 => Self::Integer { bytes: 1 },
            2 => Self::Integer { bytes: 2 },
            9 => Self::Integer { bytes: 3 },
            3 => Self::Integer { bytes: 4 },
            8 => Self::Integer { bytes: 8 },
            4 => details.skip(1).map(|()| Self::Float)?,
            5 => details.skip(1).map(|()| Self::Double)?,
            246 => Self::Decimal { precision: details.u8()?, scale: details.u8()? },
            16 => Self::Bit { bits: u32::from(details.u8()?) + 8 * u32::from(details.u8()?) },
            13 => Self::Year,
            10 | 14 => Self::Date,
            19 => Self::Time { digits: details.u8()? },
            18 => Self::DateTime { digits: details.u8()? },
            17 => Self::Timestamp { digits: details.u8()? },
            11 => Self::OldTime,
            12 => Self::OldDateTime,
            7 => Self::OldTimestamp,
            15 | 141 => {
                Self::VarChar { max_bytes: details.u16()?.into(), is_compressed: code == 141 }
            }
            252 | 140 => Self::Blob { length_bytes: details.u8()?, is_compressed: code == 140 },
            245 => Self::Json { length_bytes: details.u8()? },
            255 => Self::Geometry { length_bytes: details.u8()? },
            242 => Self::Vector { length_bytes: details.u8()? },
            STRING => match (details.u8()?, details.u8()?) {
                (ENUM, bytes) => Self::Enum { bytes },
                (SET, bytes) => Self::Set { bytes },
                // A length's ninth and tenth bits are hidden in the type's code, inverted.
                (real, low) if real | 0x30 == STRING => {
                    Self::Char { max_bytes: u32::from(!real & 0x30) << 4 | u32::from(low) }
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        };
        storage
            .is_possible()
            .then_some(Some(storage))
            .ok_or(Malformed("a column has an impossible size"))
    }

    /// The decoders rely on these bounds.
    pub(crate) fn is_possible(self) -> bool {
        match self {
            Self::Integer { bytes } | Self::Set { bytes } => (1..=8).contains(&bytes),
            Self::Enum { bytes } => (1..=2).contains(&bytes),
            Self::Decimal { precision, scale } => {
                (1..=65).contains(&precision) && scale <= precision
            }
            Self::Bit { bits } => (1..=64).contains(&bits),
            Self::Time { digits } | Self::DateTime { digits } | Self::Timestamp { digits } => {
                digits <= 6
            }
            Self::Blob { length_bytes, .. }
            | Self::Json { length_bytes }
            | Self::Geometry { length_bytes }
            | Self::Vector { length_bytes } => (1..=4).contains(&length_bytes),
            _ => true,
        }
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Integer { .. } | Self::Float | Self::Double | Self::Decimal { .. })
    }

    pub(crate) fn is_string(self) -> bool {
        matches!(self, Self::Char { .. } | Self::VarChar { .. } | Self::Blob { .. })
    }

    pub(crate) fn has_labels(self) -> bool {
        matches!(self, Self::Enum { .. } | Self::Set { .. })
    }

    pub(crate) fn is_old_temporal(self) -> bool {
        matches!(self, Self::OldTime | Self::OldDateTime | Self::OldTimestamp)
    }

    pub(crate) fn is_compressed(self) -> bool {
        matches!(
            self,
            Self::VarChar { is_compressed: true, .. } | Self::Blob { is_compressed: true, .. }
        )
    }
}
