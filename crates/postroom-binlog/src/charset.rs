//! Converting a character set to UTF-8, exactly as the server would.
//!
//! The servers' tables differ from the web's and from each other's in dozens of characters. So only
//! Unicode's own forms and latin1 are built in, and any other table is read from the server when it
//! is first needed. A character with no Unicode form becomes `?`, as in a `SELECT`.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use postroom_model::Value;

use crate::error::Result;
use crate::query::Session;

/// MySQL's latin1 is cp1252, whose five gaps keep their own numbers. These are 0x80 to 0x9f.
const LATIN1_EXTRAS: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

#[derive(Clone)]
pub(crate) enum Charset {
    Utf8,
    Utf16 {
        is_little_endian: bool,
    },
    /// UCS-2 and UTF-32.
    Fixed {
        char_bytes: usize,
    },
    Table(Arc<Table>),
}

pub(crate) struct Table {
    single: [char; 256],
    /// By their bytes as one number. None starts with a byte that is a character by itself.
    longer: HashMap<u32, char>,
    max_char_bytes: usize,
    keeps_ascii: bool,
}

impl Charset {
    pub(crate) fn built_in(name: &str) -> Option<Self> {
        static LATIN1: LazyLock<Charset> = LazyLock::new(|| {
            let mut single = std::array::from_fn(|byte| char::from(byte as u8));
            single[0x80..].iter_mut().zip(LATIN1_EXTRAS.chars()).for_each(|(to, from)| *to = from);
            Charset::table(single, HashMap::new(), 1)
        });
        Some(match name {
            // The server sends the bytes of binary labels and statements as they are.
            "utf8mb4" | "utf8mb3" | "binary" => Self::Utf8,
            "utf16" => Self::Utf16 { is_little_endian: false },
            "utf16le" => Self::Utf16 { is_little_endian: true },
            "ucs2" => Self::Fixed { char_bytes: 2 },
            "utf32" => Self::Fixed { char_bytes: 4 },
            "latin1" => LATIN1.clone(),
            "ascii" => {
                let ascii = |byte: usize| if byte < 0x80 { char::from(byte as u8) } else { '?' };
                Self::table(std::array::from_fn(ascii), HashMap::new(), 1)
            }
            _ => return None,
        })
    }

    /// Has the server convert every sequence of bytes that may be one character.
    pub(crate) fn learn(session: &mut Session, name: &str, max_char_bytes: u32) -> Result<Self> {
        let (any, high, digit) = (0..=0xff, 0x81..=0xfe, 0x30..=0x39);
        let mut forms = vec![vec![any]];
        if max_char_bytes > 1 {
            forms.push(vec![high.clone(), 0x40..=0xfe]);
        }
        match max_char_bytes {
            // The Japanese EUCs' third set.
            3 => forms.push(vec![0x8f..=0x8f, high.clone(), high]),
            // GB 18030, as far as the basic plane.
            4 => forms.push(vec![0x81..=0x84, digit.clone(), high, digit]),
            _ => {}
        }
        let (mut single, mut longer) = (['?'; 256], HashMap::new());
        for form in forms {
            let (mut bytes, mut tables) = (Vec::new(), Vec::new());
            for (index, range) in form.into_iter().enumerate() {
                let numbers: Vec<_> = range.map(|byte| format!("SELECT {byte} n")).collect();
                tables.push(format!("({}) t{index}", numbers.join(" UNION ALL ")));
                bytes.push(format!("t{index}.n"));
            }
            let code = format!("CHAR({})", bytes.join(", "));
            let own = format!("CONVERT({code} USING {name})");
            // MySQL cuts off what is no character, and MariaDB replaces it.
            for row in session.query(&format!(
                "SELECT {code}, CONVERT({own} USING utf8mb4) FROM {} \
                 WHERE CAST({own} AS BINARY) = {code} AND CHAR_LENGTH({own}) = 1",
                tables.join(", ")
            ))? {
                let row = row?;
                let character = row.get(1).and_then(Value::as_str).and_then(|it| it.parse().ok());
                match (row.first().and_then(Value::bytes).map(|code| &code[..]), character) {
                    (Some(&[byte]), Some(character)) => single[usize::from(byte)] = character,
                    (Some(code), Some(character)) => drop(longer.insert(number(code), character)),
                    _ => {}
                }
            }
        }
        Ok(Self::table(single, longer, max_char_bytes.min(4) as usize))
    }

    fn table(single: [char; 256], longer: HashMap<u32, char>, max_char_bytes: usize) -> Self {
        let keeps_ascii = ('\0'..='\x7f').eq(single.into_iter().take(0x80));
        Self::Table(Arc::new(Table { single, longer, max_char_bytes, keeps_ascii }))
    }

    /// Whether converting this text would change nothing.
    pub(crate) fn leaves_alone(&self, text: &[u8]) -> bool {
        match self {
            Self::Utf8 => true,
            Self::Table(table) => table.keeps_ascii && text.is_ascii(),
            _ => false,
        }
    }

    pub(crate) fn convert(&self, text: &[u8], out: &mut Vec<u8>) {
        match *self {
            Self::Utf8 => out.extend_from_slice(text),
            Self::Utf16 { is_little_endian } => {
                let unit = if is_little_endian { u16::from_le_bytes } else { u16::from_be_bytes };
                let units = text.as_chunks().0.iter().map(|pair| unit(*pair));
                char::decode_utf16(units).for_each(|found| push(found.unwrap_or('?'), out));
            }
            Self::Fixed { char_bytes } => {
                for code in text.chunks(char_bytes).map(number) {
                    match code {
                        // These columns can hold a lone surrogate, and the server passes it on.
                        0xd800..=0xdfff => {
                            out.extend([
                                0xed,
                                0x80 | (code >> 6) as u8 & 0x3f,
                                0x80 | code as u8 & 0x3f,
                            ]);
                        }
                        _ => push(char::from_u32(code).unwrap_or('?'), out),
                    }
                }
            }
            Self::Table(ref table) => {
                let mut rest = text;
                while let Some(first) = rest.first() {
                    let longer = if first.is_ascii() { None } else { table.longer_at(rest) };
                    let (character, length) =
                        longer.unwrap_or((table.single[usize::from(*first)], 1));
                    push(character, out);
                    rest = &rest[length..];
                }
            }
        }
    }

    /// For names and statements, in which a byte that is no character is only a blemish.
    pub(crate) fn string(&self, text: &[u8]) -> String {
        let mut out = Vec::with_capacity(text.len());
        self.convert(text, &mut out);
        String::from_utf8(out).unwrap_or_else(|error| crate::cursor::lossy(error.as_bytes()))
    }
}

impl Table {
    /// The character of several bytes that `text` starts with, and their number.
    fn longer_at(&self, text: &[u8]) -> Option<(char, usize)> {
        let listed = |length| Some((*self.longer.get(&number(text.get(..length)?))?, length));
        (2..=self.max_char_bytes).find_map(listed).or_else(|| match *text {
            // GB 18030 counts through the other planes in order.
            [a @ 0x81..=0xfe, b @ b'0'..=b'9', c @ 0x81..=0xfe, d @ b'0'..=b'9', ..]
                if self.max_char_bytes == 4 =>
            {
                let [a, b, c, d] = [a, b - b'0', c - 0x81, d - b'0'].map(u32::from);
                let code =
                    a.checked_sub(0x90).map(|a| 0x1_0000 + ((a * 10 + b) * 126 + c) * 10 + d);
                Some((code.and_then(char::from_u32).unwrap_or('?'), 4))
            }
            _ => None,
        })
    }
}

fn number(bytes: &[u8]) -> u32 {
    bytes.iter().fold(0, |number, byte| number << 8 | u32::from(*byte))
}

fn push(character: char, out: &mut Vec<u8>) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}
