//! Character sets: their names, and how many bytes their characters take.

use crate::{NotUnderstood, Result};

pub(crate) const BINARY: &str = "binary";

/// By the most bytes that a character takes.
const CHARSETS: [(u64, &str); 4] = [
    (
        1,
        "armscii8 ascii binary cp1250 cp1251 cp1256 cp1257 cp850 cp852 cp866 dec8 geostd8 greek \
         hebrew hp8 keybcs2 koi8r koi8u latin1 latin2 latin5 latin7 macce macroman swe7 tis620",
    ),
    (2, "big5 cp932 euckr gb2312 gbk sjis ucs2"),
    (3, "eucjpms ujis utf8mb3"),
    (4, "gb18030 utf16 utf16le utf32 utf8mb4"),
];

/// In lower case, and `utf8mb3` for `utf8`.
pub(crate) fn canonical_name(name: &str) -> String {
    if name.eq_ignore_ascii_case("utf8") { "utf8mb3".to_owned() } else { name.to_ascii_lowercase() }
}

pub(crate) fn named(name: &str) -> Result<String> {
    let name = canonical_name(name);
    max_bytes_per_character(&name).map(|_| name)
}

/// None for the collations of MariaDB that fit several character sets.
pub(crate) fn of_collation(collation: &str) -> Result<Option<String>> {
    match collation.split('_').next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "uca1400" | "default" => Ok(None),
        charset => named(charset).map(Some),
    }
}

pub(crate) fn max_bytes_per_character(charset: &str) -> Result<u64> {
    let found = CHARSETS.iter().find(|(_, names)| names.split(' ').any(|name| name == charset));
    let unknown = || NotUnderstood::new(format!("unknown character set {charset:.64}"));
    found.map(|(bytes, _)| *bytes).ok_or_else(unknown)
}

/// Whether the character set is known to hold all of the text. A server stores `?` for the rest.
pub(crate) fn surely_holds(charset: &str, text: &str) -> bool {
    text.chars().all(|character| match charset {
        _ if character == char::REPLACEMENT_CHARACTER => false,
        "utf8mb4" | "utf16" | "utf16le" | "utf32" | "gb18030" => true,
        "utf8mb3" | "ucs2" => character <= '\u{ffff}',
        "latin1" => matches!(character, '\0'..='\x7f' | '\u{a0}'..='\u{ff}' | '€'),
        "swe7" => character.is_ascii_alphanumeric(),
        _ => character.is_ascii(),
    })
}

/// The text of a hex literal, whose bytes are in that character set.
pub(crate) fn decode(charset: &str, bytes: &[u8]) -> Option<String> {
    let text = match charset {
        "ucs2" | "utf16" | "utf16le" | "utf32" => return None,
        "utf8mb3" | "utf8mb4" => String::from_utf8(bytes.to_vec()).ok()?,
        _ if charset == "latin1" || bytes.is_ascii() => {
            bytes.iter().copied().map(char::from).collect()
        }
        _ => return None,
    };
    surely_holds(charset, &text).then_some(text)
}
